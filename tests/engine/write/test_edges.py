"""Each edge type on insert and on delete, placing a node in several worlds, and registered types."""

import re

import pytest

import worlddb
from stores import HashedWords, texts
from worlddb import Edge, EdgeType, InvalidInput, NotFound, Rejected
from worlddb.dispatch.verbs import VERBS

ACYCLIC = ["contains", "supersedes", "derived_from", "implies", "instance_of", "subtype_of", "causes", "precedes"]
ALL = [*ACYCLIC, "refers_to", "contradicts", "same_as"]


@pytest.fixture
def world(db):
    return db.world("plant")


def entities(world, *names):
    return [world.entity(name).id for name in names]


@pytest.mark.parametrize("type", ALL)
def test_an_edge_comes_and_goes_and_its_past_stays(db, world, type):
    a, b = entities(world, "pump", "valve")
    linked = world.link(a, type, b)
    assert world.edges(a) == world.edges(b, type, direction="in") == [Edge(a, type, b)]
    again = world.link(a, type, b)
    assert (again.ids, again.tx, again.duplicates) == (linked.ids, linked.tx, 1)
    world.unlink(a, type, b)
    assert world.unlink(a, type, b).duplicates == 1
    db.rebuild()
    assert world.edges(a) == world.edges(a, known_at=linked.tx - 1) == []
    assert world.edges(a, known_at=linked.tx) == [Edge(a, type, b)]


@pytest.mark.parametrize("type", ACYCLIC)
def test_a_cycle_is_rejected_until_the_way_back_is_unlinked(db, world, type):
    a, b, c = world.add(["a", "b", "c"]).ids
    head = db.head()
    for triples in ([(a, type, a)], [(a, type, b), (b, type, c), (c, type, a)]):
        with pytest.raises(Rejected, match="cycle"):
            world.link_many(triples)
    assert db.head() == head
    assert len(world.link_many([(a, type, b), (b, type, c)]).ids) == 2
    world.unlink(a, type, b)
    world.link(c, type, a)
    assert world.edges(c) == [Edge(c, type, a)]


@pytest.mark.parametrize("types", [("causes", "precedes"), ("instance_of", "subtype_of")])
def test_a_cycle_through_two_kindred_types_is_rejected(world, types):
    a, b = world.add(["a", "b"]).ids
    world.link(a, types[0], b)
    with pytest.raises(Rejected, match="cycle"):
        world.link(b, types[1], a)


@pytest.mark.parametrize("type", ["causes", "precedes"])
def test_an_order_against_the_dates_is_rejected(world, type):
    early, late = world.add([{"content": "leak", "at": "2026-01"}, {"content": "flood", "at": "2026-02"}]).ids
    with pytest.raises(Rejected, match="dated after"):
        world.link(late, type, early)
    world.link(early, type, late)


@pytest.mark.parametrize("type", ALL)
def test_a_missing_or_foreign_end_leaves_nothing(db, world, type):
    a, b = entities(world, "pump", "valve")
    (foreign,) = entities(db.world("other"), "secret")
    head = db.head()
    bad = [(a, "0" * 64), ("0" * 64, a), (foreign, a)] + ([] if type == "refers_to" else [(a, foreign)])
    for source, target in bad:
        with pytest.raises(NotFound):
            world.link_many([(a, type, b), (source, type, target)])
    assert db.head() == head


def test_wrong_edges_are_named(db, world):
    a, b = world.add(["a", "b"]).ids
    for triple in [(a, "likes", b), (a, "merged", b), (a, "about", b), (a, "same_as", b), (world, "causes", a), (a, b)]:
        with pytest.raises(InvalidInput):
            world.link_many([triple])
    with pytest.raises(NotFound, match="no causes edge"):
        world.unlink(a, "causes", b)
    with pytest.raises(NotFound, match="not inside"):
        world.link(db.world("other"), "contains", a)
    with pytest.raises(Rejected, match="itself"):
        world.link(a, "contradicts", a)


def test_supersedes_only_ever_ends_earlier_and_unlinking_recomputes(world):
    old, may, march = world.add([{"content": at, "at": at} for at in ("2020-01", "2020-05", "2020-03")]).ids

    def holds(at):
        return old in [node.id for node in world.list(valid_at=at).nodes]

    world.link_many([(march, "supersedes", old), (may, "supersedes", old)])
    assert [holds("2020-02"), holds("2020-04")] == [True, False]
    world.unlink(march, "supersedes", old)
    assert [holds("2020-04"), holds("2020-06")] == [True, False]
    world.unlink(may, "supersedes", old)
    assert holds("2020-06")


def test_supersedes_between_facts_retires_and_a_computed_one_cannot_be_unlinked(world):
    tea = world.assert_fact("Nia", "drinks", "tea", valid_from="2020").ids[0]
    cocoa = world.assert_fact("Nia", "drinks", "cocoa", valid_from="2021").ids[0]
    world.link(cocoa, "supersedes", tea)
    assert world.state("Nia", "drinks").values == ["cocoa"]
    world.unlink(cocoa, "supersedes", tea)
    assert world.state("Nia", "drinks").values == ["tea", "cocoa"]
    world.define("at", single=True)
    dock, van = (world.assert_fact("crate", "at", at, valid_from=at).ids[0] for at in ("2020", "2021"))
    with pytest.raises(Rejected, match="computes"):
        world.unlink(van, "supersedes", dock)


def test_contradicts_is_a_conflict_until_withdrawn_from_either_side(world):
    a, b = (world.assert_fact("Nia", name, True).ids[0] for name in ("is_vegan", "eats_fish"))
    world.link(a, "contradicts", b)
    assert world.link(b, "contradicts", a).duplicates == 1
    assert world.state("Nia", "is_vegan").reason == "UNRESOLVED_CONFLICT"
    world.unlink(b, "contradicts", a)
    assert world.state("Nia", "is_vegan").values == [True]


def test_same_as_stages_a_proposal_and_unlinking_splits(world):
    a, b = entities(world, "Orla", "the pilot")
    world.assert_fact("the pilot", "flies", "gliders")
    world.link(a, "same_as", b)
    assert world.state("Orla", "flies").values == []
    world.accept_merge(world.merges()[0].id)
    assert world.state("Orla", "flies").values == ["gliders"]
    world.unlink(b, "same_as", a)
    assert world.state("Orla", "flies").values == []


def test_support_is_rechecked_when_its_edge_goes(world):
    said, rule = world.add(["I keep bees", "beekeepers keep bees"]).ids
    fact = world.assert_fact("Nia", "keeps", "bees", sources=[said]).ids[0]
    world.unlink(fact, "derived_from", said)
    assert world.state("Nia", "keeps").reason == "INCOMPLETE_PROVENANCE"
    world.link(rule, "implies", fact)
    assert {each.id for each in world.state("Nia", "keeps").evidence} == {fact, rule}


@pytest.mark.parametrize("whole_world", [False, True])
def test_a_node_in_several_worlds(db, whole_world):
    root, shelf, team = db.world(), db.world("shelf"), db.world("org/team")
    team.add("own note")
    db.world("org/rival").add("rival note")
    (manual,) = shelf.add("gasket manual", session="s").ids
    child = shelf if whole_world else manual
    placed = root.link(team, "contains", child)
    for world in (team, db.world("org"), shelf):
        assert texts(world.search("gasket")) == ["gasket manual"]
        assert world.get(manual).world == "shelf"
    shelf.add("later")
    assert (team.count(), db.world("org/rival").count(), root.count()) == (2 + whole_world, 1, 4)
    root.unlink(team, "contains", child)
    db.rebuild()
    assert team.search("gasket") == []
    assert [team.count(known_at=tx) for tx in (placed.tx - 1, placed.tx, None)] == [1, 2, 1]
    assert team.get(manual, known_at=placed.tx).id == manual
    for call in (team.get, team.retire):
        with pytest.raises(NotFound):
            call(manual)


def test_a_placed_node_brings_what_it_contains(db):
    root, shelf, team = db.world(), db.world("shelf"), db.world("team")
    box, bolt, nut = shelf.add(["box", "bolt", "nut"]).ids
    root.link_many([(box, "contains", bolt), (team, "contains", box)])
    assert texts(team.list().nodes) == ["box", "bolt"]
    shelf.link(bolt, "contains", nut)
    assert team.count() == 3
    shelf.unlink(box, "contains", bolt)
    assert texts(team.list().nodes) == ["box"]


def test_a_world_cannot_contain_what_is_around_it(db):
    root, a, b = db.world(), db.world("a"), db.world("b")
    (node,) = a.world("inner").add("x", session="s").ids
    root.link(b, "contains", a)
    for source, target in [(a, a), (a.world("inner"), a), (a, b), (node, b), (node, root)]:
        with pytest.raises(Rejected, match="cycle"):
            root.link(source, "contains", target)


def test_a_tool_result_refers_to_its_call(world):
    call = {"id": "c1", "type": "function", "function": {"name": "book", "arguments": '{"seat": "14C"}'}}
    asking = {"role": "assistant", "content": None, "tool_calls": [call]}
    answer = {"role": "tool", "tool_call_id": "c1", "content": "booked"}
    asked, answered = world.add([asking, answer], session="one").ids
    (asked_later,) = world.add(asking, session="two").ids
    (answered_later,) = world.add(answer, session="two").ids
    assert world.edges(answered) == [Edge(answered, "refers_to", asked)]
    assert world.edges(answered_later) == [Edge(answered_later, "refers_to", asked_later)]
    assert world.edges(world.add(answer, session="three").ids[0]) == []


class OnInsert(EdgeType):
    def __init__(self, action):
        self.on_insert = action


class Mutual(EdgeType):
    def on_insert(self, edge, context):
        context.link(edge.target, edge.type, edge.source)

    def on_delete(self, edge, context):
        context.unlink(edge.target, edge.type, edge.source)


def test_a_registered_type_is_inherited_and_the_nearest_wins(db):
    db.world("a").register_edge_type("knows", Mutual())
    db.world("a/plain").register_edge_type("knows", EdgeType())
    for path, count in [("a/inner", 2), ("a/plain", 1)]:
        world = db.world(path)
        x, y = world.add(["x", "y"]).ids
        world.link(x, "knows", y)
        assert len(db.world().edges(x, "knows", direction="both")) == count
        db.world("a").unlink(x, "knows", y) if count == 2 else world.unlink(x, "knows", y)
        assert world.edges(x, direction="both") == []
    with pytest.raises(InvalidInput, match="unknown"):
        db.world().link(x, "knows", y)


@pytest.mark.parametrize(("name", "handler"), [("causes", EdgeType()), ("about", EdgeType()), ("x", EdgeType)])
def test_a_wrong_registration_is_refused(world, name, handler):
    with pytest.raises(InvalidInput):
        world.register_edge_type(name, handler)


def test_a_handler_sees_the_commit_and_its_effects_outlive_it(path):
    def close_ticket(edge, context):
        note = context.add(f"{context.get(edge.target).text} closed by {context.get(edge.source).text}").ids[0]
        fact = context.assert_fact("ticket", "status", "closed", sources=[note]).ids[0]
        assert context.get(fact).fact.value == "closed"
        assert context.edges(edge.source) == [edge]
        context.retire(edge.target)
        context.retract(context.add("scratch").ids[0])

    with worlddb.open(path, embedder=HashedWords()) as db:
        db.world("new").register_edge_type("fixes", OnInsert(close_ticket))
        with db.transaction() as tx:
            patch, bug = tx.world("new").add(["patch", "bug"]).ids
            tx.world("new").link(patch, "fixes", bug)
        assert db.head().tx == 1
    with worlddb.open(path, embedder=HashedWords()) as db:
        db.rebuild()
        world = db.world("new")
        assert texts(world.list(type="event").nodes) == ["patch", "bug closed by patch"]
        assert world.state("ticket", "status").values == ["closed"]
        assert world.query(patch).include_superseded().traverse("fixes").run().edges == [Edge(patch, "fixes", bug)]
        with pytest.raises(InvalidInput, match="Register"):
            world.unlink(patch, "fixes", bug)
        db.world().register_edge_type("fixes", EdgeType())
        db.world().unlink(patch, "fixes", bug)
        assert world.edges(patch) == []


def fail(edge, context):
    context.add("half")
    raise ValueError("no")


def swallow(edge, context):
    with pytest.raises(NotFound):
        context.link_many([(edge.source, "causes", edge.target), (edge.source, "causes", "0" * 64)])


def recurse(edge, context):
    context.link(edge.target, edge.type, context.add("more").ids[0])


@pytest.mark.parametrize(
    ("action", "cause"),
    [(fail, ValueError), (swallow, NotFound), (recurse, Rejected), (lambda _, c: c.search("x"), InvalidInput)],
)
def test_a_failing_handler_leaves_nothing(db, world, action, cause):
    world.register_edge_type("bad", OnInsert(action))
    with pytest.raises(Rejected, match="'bad'") as caught, db.transaction() as tx:
        a, b = tx.world("plant").add(["a", "b"]).ids
        tx.world("plant").link(a, "bad", b)
    assert isinstance(caught.value.__cause__, cause)
    assert db.head().tx == 0
    assert world.add("still works").tx == 1


@pytest.mark.parametrize("call", [lambda db: db.world().add("x"), lambda db: db.head(), lambda db: db.close()])
def test_a_handler_cannot_call_the_database(db, world, call):
    world.register_edge_type("bad", OnInsert(lambda *_: call(db)))
    a, b = world.add(["a", "b"]).ids
    with pytest.raises(Rejected, match="cannot call the Database") as caught:
        world.link(a, "bad", b)
    assert isinstance(caught.value.__cause__, InvalidInput)
    assert world.count() == 2


def test_a_context_is_scoped_and_ends_with_its_handler(db, world):
    (foreign,) = db.world("other").add("secret").ids
    a, b = world.add(["a", "b"]).ids
    world.link(a, "refers_to", foreign)
    kept = []

    def look(edge, context):
        kept.append(context)
        assert context.edges(a) == [edge]
        with pytest.raises(NotFound):
            context.get(foreign)

    world.register_edge_type("looks", OnInsert(look))
    world.link(a, "looks", b)
    with pytest.raises(InvalidInput, match="ended"):
        kept[0].add("late")


def test_a_refused_call_in_a_handler_names_all_that_the_context_offers(world):
    world.register_edge_type("bad", OnInsert(lambda _, context: context.count()))
    a, b = world.add(["a", "b"]).ids
    with pytest.raises(Rejected) as caught:
        world.link(a, "bad", b)
    offered = {name for verb in VERBS.values() if verb.in_handlers for name in verb.methods.split()}
    for text in (str(caught.value), EdgeType.__doc__):
        assert offered <= set(re.findall(r"\w+", text))
