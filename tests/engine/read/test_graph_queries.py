"""Graph queries: each step, and each edge type's rule for reading."""

import random

import pytest

from stores import texts
from worlddb import Edge, EdgeType, InvalidInput, NotFound, Rejected
from worlddb_ledger.state.periods import Assertion, find_periods


@pytest.fixture
def world(db):
    return db.world("plant")


def found(query):
    return texts(query.run().nodes)


def ids(query):
    return [node.id for node in query.run().nodes]


@pytest.mark.parametrize("type", ["causes", "precedes", "refers_to", "contains", "subtype_of", "instance_of"])
def test_traverse_by_type_direction_and_depth(world, type):
    a, b, c, d = world.add(list("abcd")).ids
    world.link_many([(a, type, b), (b, type, c), (b, "implies", d)])
    start = world.query(b)
    assert found(start.traverse(type)) == ["b", "c"]
    assert found(start.traverse()) in (["b", "c", "d"], ["b", "d", "c"])
    assert found(start.traverse(type, direction="in", keep_start=False)) == ["a"]
    assert start.traverse(type, direction="both").run().edges == [Edge(b, type, c), Edge(a, type, b)]
    assert found(world.query(a).traverse(type, depth=2)) == ["a", "b", "c"]
    assert found(start) == ["b"]
    before = world.unlink(b, type, c).tx - 1
    assert found(start.traverse(type)) == ["b"]
    assert found(start.traverse(type).as_of(known_at=before)) == ["b", "c"]


def test_starting_from_text_or_a_vector(world):
    leak, flood = world.add(["a leak", "a flood"], vectors=[[1, 0], [0, 1]]).ids
    world.link(leak, "causes", flood)
    world.entity("Basement")
    assert found(world.query(text="leak").traverse("causes")) == ["a leak", "a flood"]
    assert found(world.query(vector=[0.1, 1], k=1).traverse(direction="in")) == ["a flood", "a leak"]
    assert found(world.query(text="basement")) == ["Basement"]


def test_filters_and_a_required_connection(world):
    rows = [{"content": f"m{n}", "at": f"2020-0{n}", "metadata": {"n": n}} for n in (1, 2, 3)]
    nodes = m1, m2, m3, _ = world.add([*rows, {"content": "note", "type": "note"}]).ids
    world.link_many([(m1, "causes", m2), (m2, "causes", m3)])
    every = world.query(nodes)
    assert found(every.filter(type="note")) == ["note"]
    assert found(every.filter(where={"n": {"$gte": 2}})) == found(every.filter(since="2020-02")) == ["m2", "m3"]
    assert found(every.filter(until="2020-02")) == ["m1"]
    assert found(every.connected()) == ["m1", "m2", "m3"]
    assert found(every.connected("causes", to=m3)) == ["m2"]
    assert found(every.connected("causes", to=m3, direction="out", depth=2)) == ["m1", "m2"]
    assert found(world.query(m1).traverse(depth=5).as_of(valid_at="2020-02-15")) == ["m1", "m2"]


def test_a_type_matches_its_subtypes(world):
    machine, pump, p1, nia = map(world.entity, ["machine", "pump", "P-1", "Nia"])
    world.link_many([(pump, "subtype_of", machine), (p1, "instance_of", pump)])
    machines = world.query([pump, p1, nia]).filter(type=machine)
    instances = world.query(machine).traverse("instance_of", direction="in")
    assert found(machines) == ["P-1"]
    assert instances.run().edges == [Edge(p1.id, "instance_of", machine.id)]
    world.unlink(pump, "subtype_of", machine)
    assert (found(machines), found(instances)) == ([], ["machine"])


def test_the_successor_stands_in(world):
    cause, old, effect = world.add(["cause", "old", "effect"]).ids
    world.link_many([(cause, "causes", old), (old, "causes", effect)])
    new = world.amend(world.amend(old, "newer").ids[0], "newest").ids[0]
    chain = world.query(cause).traverse("causes", depth=2)
    assert found(world.query(old)) == ["newest"]
    assert chain.run().edges == [Edge(cause, "causes", new), Edge(new, "causes", effect)]
    assert found(chain.include_superseded()) == ["cause", "old", "effect"]
    assert found(world.query(new).include_superseded().traverse("supersedes", depth=9)) == ["newest", "newer", "old"]
    world.retire(new)
    assert found(chain) == ["cause"]


def test_contradicts_brings_the_other_side_past_a_filter_and_a_limit(world):
    a, b = world.add(["open", {"content": "shut", "type": "note"}]).ids
    world.link(a, "contradicts", b)
    result = world.query(b).filter(type="note").limit(1).run()
    assert (texts(result.nodes), result.edges) == (["shut", "open"], [Edge(a, "contradicts", b)])
    world.retract(a)
    assert found(world.query(b)) == ["shut"]


def test_only_an_accepted_same_as_expands(world):
    orla, pilot = world.entity("Orla"), world.entity("the pilot")
    fact = world.assert_fact(pilot, "flies", "gliders").ids[0]
    world.link(orla, "same_as", pilot)
    query = world.query(orla).traverse(direction="both")
    assert ids(query) == [orla.id]
    world.accept_merge(world.merges()[0].id)
    assert set(query.run().edges) == {Edge(orla.id, "same_as", pilot.id), Edge(fact, "about", pilot.id)}


def test_support_comes_along_and_a_summary_can_stand_in(world):
    a, b, premise = world.add(["a", "b", "premise"]).ids
    (summary,) = world.add("a and b", type="summary").ids
    world.link_many([(summary, "derived_from", a), (summary, "derived_from", b), (premise, "implies", a)])
    assert found(world.query(summary)) == ["a and b", "a", "b", "premise"]
    assert found(world.query([a, b, premise]).prefer_summaries()) == ["a and b", "premise"]
    world.retract(summary)
    assert found(world.query(b).prefer_summaries()) == ["b"]


def test_facts_entities_and_a_timeline(world):
    nia, ostrel = world.entity("Nia"), world.entity("Ostrel")
    world.define("lives_in", single=True)
    old = world.assert_fact(nia, "lives_in", "Tarnwick", valid_from="2020").ids[0]
    new = world.assert_fact(nia, "lives_in", ostrel, valid_from="2022").ids[0]
    facts = world.query(nia).traverse("about", direction="in", keep_start=False)
    assert ids(facts) == ids(world.query(old)) == [new]
    assert ids(facts.as_of(valid_at="2021")) == [old]
    assert ids(facts.include_superseded()) == [new, old]
    assert found(facts.traverse("about", keep_start=False)) == ["Nia", "Ostrel"]
    rival = world.assert_fact(nia, "lives_in", "Brim", valid_from="2022").ids[0]
    assert world.query(new).run().edges == [Edge(rival, "contradicts", new)]


@pytest.mark.parametrize("seed", range(8))
def test_computed_supersedes_edges_match_the_whole_timeline(world, seed):
    draw = random.Random(seed)
    world.define("at", single=True)
    starts = [draw.randrange(2000, 2015) for _ in range(14)]
    said = [
        Assertion(s, n, draw.choice([None] * 4 + [s + 2]), draw.choice("AAB"), (0, n)) for n, s in enumerate(starts)
    ]
    rows = [{"value": a.value, "valid_from": str(a.start), "valid_to": a.end and str(a.end)} for a in said]
    facts = world.assert_facts([row | {"subject": "crate", "predicate": "at"} for row in rows]).ids
    expected = {
        Edge(facts[later.fact], "supersedes", facts[stretch.assertion.fact])
        for period in find_periods(said, [], True)
        if any(
            each.end == period.end
            and not any(a.end for a in said if (a.start, a.value) == (each.assertion.start, period.value))
            for each in period.stretches
        )
        for stretch in period.stretches
        for later in said
        if later.start == period.end
    }
    for direction in ("out", "in"):
        edges = world.query(facts).include_superseded().traverse("supersedes", direction=direction).run().edges
        assert {edge for edge in edges if edge.type == "supersedes"} == expected


def test_entering_a_world_or_a_node(db, world):
    (outer,) = world.add("gasket gasket").ids
    box, bolt, gasket = world.world("shop").add(["box", "bolt", "a spare gasket for it"]).ids
    world.link_many([(box, "contains", bolt), (bolt, "contains", gasket), (box, "causes", outer)])
    assert ids(world.query(box).enter()) == [bolt, gasket]
    assert ids(world.query([outer, box]).enter("shop").traverse("causes")) == [box]
    assert ids(db.world().query(text="gasket", k=1).enter("plant/shop")) == [gasket]
    assert ids(db.world().query([outer, box]).enter("plant").enter("shop")) == [box]
    assert ids(world.query(box).enter("nowhere")) == []


@pytest.mark.parametrize("type", ["contradicts", "derived_from", "implies", "supersedes", "causes", "instance_of", "x"])
def test_nothing_foreign_shows(db, world, type):
    root = db.world()
    root.register_edge_type("x", EdgeType())
    a, b = world.add(["a", "b"]).ids
    before, after = db.world("other").add(["secret", "secret"], type="summary").ids
    root.link_many([(before, type, a), (b, type, after)])
    query = world.query([a, b]).traverse(direction="both", depth=3, leave_scope=True).prefer_summaries()
    for result in (query.run(), query.include_superseded().run()):
        assert set(texts(result.nodes)) <= {"a", "b"}
        assert (result.edges, result.truncated) == ([], False)
    assert world.edges(a, direction="both") == world.edges(b, direction="both") == []
    with pytest.raises(NotFound):
        world.query(before).run()


def test_refers_to_leaves_the_scope_only_on_request_and_by_one_edge(db, world):
    other = db.world("other")
    (own,) = world.add("own").ids
    cited, behind, citing = other.add(["cited", "behind", "citing"]).ids
    world.link(own, "refers_to", cited)
    other.link_many([(cited, "refers_to", behind), (cited, "derived_from", behind), (citing, "refers_to", own)])
    assert found(world.query(own).traverse(direction="both")) == ["own"]
    abroad = world.query(own).traverse(direction="both", depth=3, leave_scope=True).traverse()
    assert (found(abroad), abroad.run().edges) == (["own", "cited"], [Edge(own, "refers_to", cited)])
    other.amend(cited, "secret")
    assert found(abroad) == ["own"]


def test_a_cut_result_says_so(world):
    hub, *spokes = world.add([str(n) for n in range(6)]).ids
    world.link_many((hub, "causes", spoke) for spoke in spokes)
    query = world.query(hub).traverse()
    results = [query.run(max_nodes=6), query.run(max_nodes=3), query.limit(6).run(), query.limit(2).run()]
    sizes = [(len(each.nodes), len(each.edges), each.truncated) for each in results]
    assert sizes == [(6, 5, False), (3, 2, True), (6, 5, False), (2, 1, True)]


def test_a_registered_type_rewrites_a_hop_and_is_one_type_across_worlds(db):
    class Forwarded(EdgeType):
        def on_query_rewrite(self, edge, reached, context):
            if (text := context.get(reached).text) == "write":
                context.add("x")
            return [] if text == "hidden" else [each.target for each in context.edges(reached, "refers_to")] or None

    root, starts = db.world(), []
    root.register_edge_type("asks", Forwarded())
    for path in ("a", "b"):
        start, away, deputy, hidden, plain = db.world(path).add(["start", "away", "deputy", "hidden", "plain"]).ids
        db.world(path).link_many([(away, "refers_to", deputy), *((start, "asks", n) for n in (away, hidden, plain))])
        starts.append(start)
    query = root.query(starts).traverse("asks", keep_start=False)
    assert found(query) == ["deputy", "plain"] * 2
    root.link(start, "asks", root.add("write").ids[0])
    with pytest.raises(Rejected, match="only get"):
        query.run()


@pytest.mark.parametrize(
    "build",
    [
        lambda world, node: world.query("some words"),
        lambda world, node: world.query(node, text="both"),
        lambda world, node: world.query(node).traverse("cuases"),
        lambda world, node: world.query(node).traverse(["causes"]),
        lambda world, node: world.query(node).traverse(direction="up"),
        lambda world, node: world.query(node).traverse(depth=0),
        lambda world, node: world.query(node).filter(where={"n": {"$near": 1}}),
        lambda world, node: world.query(node).filter(since="2021", until="2020"),
        lambda world, node: world.query(node).limit(0),
    ],
)
def test_a_wrong_query_is_refused(world, build):
    (node,) = world.add("x").ids
    with pytest.raises(InvalidInput):
        build(world, node).run()
