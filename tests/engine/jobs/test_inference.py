"""Inferred edges and the sweep for contradictions."""

import random
from itertools import pairwise

import pytest

import worlddb
from worlddb.write.graph import inferred_edges


def inferred(world, nodes, kind="causes"):
    edges = (edge for node in nodes for edge in world.edges(node, kind) if edge.type == f"inferred_{kind}")
    return {(nodes.index(edge.source), nodes.index(edge.target)) for edge in edges}


def chain(world, count, kind="causes"):
    nodes = world.add([f"step {n}" for n in range(count)]).ids
    world.link_many([(a, kind, b) for a, b in pairwise(nodes)])
    return nodes


@pytest.mark.parametrize("kind", ["causes", "subtype_of"])
def test_the_closure_is_marked_and_goes_with_a_premise(db, kind):
    world = db.world("a")
    nodes = chain(world, 4, kind)
    assert db.consolidate().edges_inferred == 3
    assert inferred(world, nodes, kind) == {(0, 2), (0, 3), (1, 3)}
    assert [node.id for node in world.query(nodes[0]).traverse(kind).run().nodes] == nodes
    with pytest.raises(worlddb.Rejected, match="follows from stated"):
        world.unlink(nodes[0], f"inferred_{kind}", nodes[2])
    tx = db.head().tx
    world.unlink(nodes[2], kind, nodes[3])
    assert inferred(world, nodes, kind) == {(0, 2)}
    assert len(world.edges(nodes[0], kind, known_at=tx)) == 3
    db.rebuild()
    assert db.verify().ok and inferred(world, nodes, kind) == {(0, 2)}


@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_a_plain_closure_under_random_changes(db, seed):
    draw, world = random.Random(seed), db.world("a")
    nodes, stated, gone = world.add([str(n) for n in range(8)]).ids, set(), set()

    def plain():
        reached = standing = {edge for edge in stated if gone.isdisjoint(edge)}
        for _ in nodes:
            reached = reached | {(a, d) for a, b in reached for c, d in standing if b == c}
        return reached - standing

    def found():
        edges = (e for n, node in enumerate(nodes) if n not in gone for e in world.edges(node, "inferred_causes"))
        return {(nodes.index(edge.source), nodes.index(edge.target)) for edge in edges}

    for step in range(40):
        a, b = sorted(draw.sample([n for n in range(8) if n not in gone], 2))
        if step in (25, 33):
            (world.erase if step == 25 else world.retract)(nodes[a])
            gone.add(a)
        else:
            (world.unlink if (a, b) in stated else world.link)(nodes[a], "causes", nodes[b])
            stated ^= {(a, b)}
        assert found() <= plain() | stated
        if step % 3 == 0:
            db.consolidate()
            assert found() == plain()


def test_it_is_bounded_keeps_to_dates_and_never_passes_through_another_world(db):
    long, root = chain(db.world("long"), 30), db.world("")
    dated = db.world("dated").add([{"content": "a", "at": "2026"}, "b", {"content": "c", "at": "2025"}]).ids
    (first, last), (foreign,) = db.world("a").add(["first", "last"]).ids, db.world("b").add("foreign").ids
    hub, *spokes = db.world("wide").add([str(n) for n in range(100)]).ids
    edges = [
        *pairwise(dated),
        (first, foreign),
        (foreign, last),
        (hub, spokes[0]),
        *((spokes[0], s) for s in spokes[1:]),
    ]
    root.link_many([(a, "causes", b) for a, b in edges])
    db.consolidate()
    assert max(b - a for a, b in inferred(root, long)) == inferred_edges.STEPS_MAX
    assert (inferred(root, dated), root.edges(first, "inferred_causes")) == (set(), [])
    assert len(root.edges(hub, "inferred_causes")) == inferred_edges.EDGES_MAX


def test_an_export_keeps_inferred_edges_and_they_still_go_with_their_premises(db, tmp_path):
    nodes = chain(db.world("a"), 4)
    db.consolidate()
    db.world("a").unlink(nodes[2], "causes", nodes[3])
    db.world("a").export(tmp_path / "a.jsonl")
    with worlddb.open(tmp_path / "copy", embedder=None) as copy:
        copy.world("a").import_file(tmp_path / "a.jsonl")
        assert inferred(copy.world("a"), nodes) == {(0, 2)}
        copy.world("a").unlink(nodes[0], "causes", nodes[1])
        assert inferred(copy.world("a"), nodes) == set()


@pytest.mark.parametrize(
    ("one", "other", "clashes"),
    [
        (("lives_in", "Ostrel"), ("livesIn", "Tarnwick"), True),
        (("lives_in", "Ostrel"), ("livesIn", "Ostrel"), False),
        (("lives_in", "Ostrel"), ("lived_in", "Tarnwick"), False),
        (("likes", "tea"), ("does_not_like", "tea"), True),
        (("likes", "tea"), ("does_not_like", "rye"), False),
        (("likes", "tea"), ("Likes", "rye"), False),
        (("takes_sugar", True), ("takes_sugar", False), True),
    ],
)
def test_facts_that_cannot_both_hold_are_set_against_each_other(db, one, other, clashes):
    world = db.world("a")
    world.define("lives_in", single=True)
    (first,) = world.assert_fact("Nia", *one, valid_from="2025").ids
    db.consolidate()
    db.world("b").assert_fact("Nia", *other, valid_from="2025")
    (second,) = world.assert_fact("Nia", *other, valid_from="2026").ids
    assert db.consolidate().contradictions == clashes
    assert world.state("Nia", one[0]).reason == ("UNRESOLVED_CONFLICT" if clashes else None)
    assert world.state("Nia", one[0], valid_at="2025-06").values == [one[1]]
    if clashes:
        world.unlink(second, "contradicts", first)
        world.assert_fact("Nia", *other, valid_from="2026-02")
        assert db.consolidate().contradictions == 0
