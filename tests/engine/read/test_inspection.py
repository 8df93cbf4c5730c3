"""The reads that only the explorer makes."""

import random
from itertools import groupby

import pytest

from worlddb import requests
from worlddb.read.inspection import beliefs, conflicts, neighbours, point


def change_at_random(world, seed):
    draw, facts, names = random.Random(seed), [], ["Ada", "Bo", "Cy"]
    world.link(world.entity("Ada").id, "same_as", world.entity("Bo").id)
    (merge,) = world.merges()
    for step in range(60):
        action, year = draw.random(), str(draw.randrange(2000, 2006))
        if action < 0.6 or not facts:
            facts += world.assert_fact(draw.choice(names), "at", draw.choice("xyz"), valid_from=year).ids
        elif action < 0.75:
            world.retract(facts.pop(draw.randrange(len(facts))))
        elif action < 0.85:
            world.retire(draw.choice(facts), at="2007")
        else:
            (world.undo_merge if world.merges("ACCEPTED") else world.accept_merge)(merge.id)
        if step == 20:
            world.define("at", single=True)


@pytest.mark.parametrize("seed", range(4))
def test_beliefs_are_history_at_every_commit(db, seed, monkeypatch):
    monkeypatch.setattr(beliefs, "_BELIEFS", 2 + 3 * seed)
    change_at_random(world := db.world(), seed)
    ada, found, tx = world.entity("Ada"), [], db.head().tx
    while tx:
        page = world._run(requests.InspectBeliefs(requests.Filter((), known_at=tx), ada.id, "at"))
        found, tx = found + page["beliefs"], page["earlier"]
    for tx in range(1, db.head().tx + 1):
        drawn = next((belief["periods"] for belief in found if belief["tx"] <= tx), [])
        assert drawn == world.history(ada, "at", known_at=tx), tx


def test_a_long_timeline_is_drawn_in_windows(db):
    world = db.world()
    world.define("at", single=True)
    world.assert_facts(
        {"subject": "Ada", "predicate": "at", "value": y, "valid_from": str(y)} for y in range(1900, 1990)
    )
    (belief,) = world._run(requests.InspectBeliefs(requests.Filter(()), world.entity("Ada").id, "at"))["beliefs"]
    assert belief["periods"] == world.history("Ada", "at")[-40:] and belief["since"].year == 1950


def test_a_point_where_very_many_facts_hold_is_counted_and_not_judged(db, monkeypatch):
    monkeypatch.setattr(point, "_JUDGED", 24)
    world = db.world()
    ids = world.assert_facts(
        {"subject": "Ada", "predicate": "read", "value": y, "valid_from": str(y)} for y in range(1900, 1930)
    ).ids
    request = requests.InspectSubject(requests.Filter(()), ids[0], "read")
    many = world._run(request)
    assert (many["status"], many["count"], [node.id for node in many["nodes"]]) == (None, 30, ids[:-21:-1])
    world.erase(ids[24:])
    few = world._run(request)
    assert (few["values"], few["count"], len(few["nodes"])) == (world.state("Ada", "read").values, 24, 20)


def listed_conflicts(world, limit=1):
    page, found = {"cursor": None}, []
    while page.get("left") != 0:
        page = world._run(requests.InspectConflicts(requests.Filter(world._path), limit, page["cursor"]))
        found += [sorted(side["node"].id for side in each["sides"]) for each in page["conflicts"]]
    return sorted(found)


@pytest.mark.parametrize("seed", range(4))
def test_paging_finds_just_the_conflicts_that_state_refuses(db, monkeypatch, seed):
    monkeypatch.setattr(conflicts, "_SUSPECTS", 3)
    outer, inner, draw = db.world("a"), db.world("a/b"), random.Random(seed)
    bays, facts, seen = [inner.entity(f"Bay {number}") for number in range(16)], [], 0
    inner.link_many((bays[number].id, "same_as", bays[number + 1].id) for number in (0, 2, 4))
    for step in range(100):
        action, start = draw.random(), draw.choice(["2001", "2002", "2003", "2004", "2900"])
        if action < 0.8 or not facts:
            world, end = (outer if draw.random() < 0.1 else inner), draw.choice([None] * 6 + ["2005", "2950"])
            end = end if end and end > start else None
            facts += world.assert_fact(draw.choice(bays), "at", draw.choice("xyz"), valid_from=start, valid_to=end).ids
        elif action < 0.95:
            draw.choice([outer.retract, lambda id: outer.erase([id])])(facts.pop(draw.randrange(len(facts))))
        elif pending := inner.merges():
            inner.accept_merge(pending[0].id)
        if step == 15:
            outer.define("at", single=True)
        for world in (outer, inner) if step % 5 == 0 else ():
            refused = {tuple(sorted(side.id for side in world.state(bay, "at").conflicts)) for bay in bays} - {()}
            assert listed_conflicts(world) == sorted(map(list, refused)), step
            seen += len(refused)
    assert seen


def test_retracting_a_later_start_brings_a_conflict_back(db):
    world = db.world()
    world.define("at", single=True)
    rows = [("x", "2001"), ("y", "2001"), ("z", "2002")]
    *tied, later = (world.assert_fact("Ada", "at", value, valid_from=start).ids[0] for value, start in rows)
    assert listed_conflicts(world) == []
    world.retract(later)
    assert listed_conflicts(world) == [sorted(tied)]


def test_timelines_that_cannot_be_in_conflict_cost_no_page(db, monkeypatch):
    monkeypatch.setattr(conflicts, "_SUSPECTS", 1)
    world = db.world()
    world.define("at", single=True)
    rows = [("Ada", "at", value, "2001") for value in "xy"]
    for name in map("Bay {}".format, range(5)):
        rows += [(name, "at", "x", "2001"), (name, "at", "y", "2001"), (name, "at", "z", "2002")]
        rows += [(name, "has", value, "2001") for value in "xy"]
    world.assert_facts({"subject": s, "predicate": p, "value": v, "valid_from": start} for s, p, v, start in rows)
    page = world._run(requests.InspectConflicts(requests.Filter(())))
    assert (len(page["conflicts"]), page["cursor"]) == (1, None)


def test_a_contradicts_edge_is_listed_once_while_both_ends_hold_in_sight(db):
    world = db.world("a")
    one, two, three = world.add(["one", "two", "three"]).ids
    world.link_many([(one, "contradicts", two), (two, "contradicts", one)])
    assert listed_conflicts(world) == [sorted([one, two])] and listed_conflicts(db.world("b")) == []
    (fact,) = world.assert_fact("Ada", "at", "x").ids
    world.link(three, "contradicts", fact)
    assert listed_conflicts(world) == sorted([sorted([one, two]), sorted([three, fact])])
    first = world._run(requests.InspectConflicts(requests.Filter(("a",)), 1))
    world.unlink(three, "contradicts", fact)
    assert len(world._run(requests.InspectConflicts(requests.Filter(("a",)), 1, first["cursor"]))["conflicts"]) == 1
    world.retire(one)
    assert listed_conflicts(world) == []


def test_the_graph_pages_through_facts_and_edges_newest_first(db, monkeypatch):
    world, draw, expected = db.world("a"), random.Random(0), []
    hub = world.entity("Hub")
    for number in range(40):
        if number % 4 == 0:
            expected.append((*world.assert_fact(hub, "has", number).ids, {"has"}))
            continue
        (note,), names = world.add(f"Note {number}").ids, draw.sample(["refers_to", "implies", "causes"], 2)
        edges = [draw.choice([(note, name, hub.id), (hub.id, name, note)]) for name in names]
        world.link_many(edges)
        for _ in range(draw.randrange(3)):
            world.unlink(*edges.pop())
        if edges and number % 7 == 0:
            world.retract(note)
        elif edges:
            expected.append((note, {name for _, name, _ in edges}))
    db.world().link(*db.world("b").add("Elsewhere").ids, "refers_to", hub.id)
    page, found = {"cursor": None}, []
    while page["cursor"] or not found:
        page = world._run(requests.InspectNeighbours(requests.Filter(("a",)), hub.id, 3, page["cursor"]))
        by_node = groupby(page["steps"], lambda step: step["node"].id)
        found += [(node, {step["label"] for step in steps}) for node, steps in by_node]
    assert found == expected[::-1] and (page["count"], page["is_count_whole"]) == (len(expected), True)
    monkeypatch.setattr(neighbours, "_COUNTED_EDGES", 2)
    page = world._run(requests.InspectNeighbours(requests.Filter(("a",)), hub.id))
    assert (page["count"], page["is_count_whole"]) == (13, False)
