"""Stores that write and erase at once come to the same answers, in whatever order they hear one another."""

import os
import random
from datetime import timedelta

import pytest

from fleets import day, picture, saw
from stores import Clock, every_node
from worlddb import Synced
from worlddb.read.facts import outlines
from worlddb.upkeep.syncing import joining, messages

SEEDS = range(int(os.environ.get("WORLDDB_TEST_SEEDS", "4")))


def periods(world, subject="red mug"):
    return [(p.value, p.valid_from.day, p.valid_to and p.valid_to.day) for p in world.history(subject, "is_in")]


def play(worlds, script):
    """`a>b` syncs, `a hall 2` is a sighting, `a erase 2` erases that day's, and `a retire 2 9` ends it on the 9th."""
    seen = {}
    for step in script.split(", "):
        match step.replace(">", " > ").split():
            case [sender, ">", receiver]:
                worlds[sender].sync_to(worlds[receiver])
            case [who, "erase", when]:
                worlds[who].erase(seen[when][0])
            case [who, "retire", when, at]:
                worlds[who].retire(seen[when][1], at=day(int(at)))
            case [who, "name"]:
                worlds[who].entity("red mug")
            case [who, "pin", when, until]:
                said = worlds[who].add("Pinned.", at=day(int(when))).ids
                seen[when] = (
                    said[0],
                    worlds[who].assert_fact("red mug", "is_in", "hall", sources=said, valid_to=day(int(until))).ids[0],
                )
            case [who, place, when]:
                seen[when] = saw(worlds[who], place, int(when))
        # So that an outline is kept, and has to be brought up to date.
        for world in worlds.values():
            periods(world)
    for _ in range(2):
        for name in "abc":
            worlds[name].sync_to(worlds["hub"])
        for name in "abc":
            worlds["hub"].sync_to(worlds[name])


NAMED = "a name, a>b, a>c, "
SCRIPTS = {
    "only the hub saw both": ("a kitchen 1, b hall 2, a>hub, b>hub, b erase 2", [("kitchen", 1, 2)]),
    "nobody saw both": ("a kitchen 1, b hall 2, b erase 2", [("kitchen", 1, None)]),
    "a restatement": ("a hall 1, b hall 2, a>hub, b>hub, b erase 2", [("hall", 1, None)]),
    "erased here while in use there": ("a hall 2, a>b, a erase 2, b kitchen 1", [("kitchen", 1, 2)]),
    "restated there while erased here": ("a hall 2, a>b, a erase 2, b hall 1", [("hall", 1, None)]),
    "each began the timeline": (NAMED + "a kitchen 1, b hall 2, b>hub, a>hub, b erase 2", [("kitchen", 1, 2)]),
    "each began the value": (NAMED + "a hall 1, b hall 2, b>hub, a>hub, b erase 2", [("hall", 1, None)]),
    "on one timeline": (
        "a desk 9, a>b, a hall 1, b hall 2, b>hub, a>hub, b erase 2, a>b",
        [("hall", 1, 9), ("desk", 9, None)],
    ),
    "known by another name": (NAMED + "a kitchen 1, b hall 2, b>a, b erase 2, a>hub", [("kitchen", 1, 2)]),
    "a retirement": ("a hall 3, b hall 2, b retire 2 9, b>hub, a>hub, b erase 2", [("hall", 3, 9)]),
    "a stated end": (
        "a hall 2, b desk 9, b pin 2 5, b>hub, a>hub, b erase 2, a>b",
        [("hall", 2, 5), ("desk", 9, None)],
    ),
    "by way of another erased one": (
        "a hall 2, b desk 3, c kitchen 1, b>a, b>c, a erase 3, a erase 2",
        [("kitchen", 1, 2)],
    ),
    "by way of a third store": (
        "a hall 3, b desk 2, c kitchen 1, a>hub, b>hub, b erase 2, b>hub, hub>c, hub erase 3",
        [("kitchen", 1, 2)],
    ),
}


@pytest.fixture
def worlds(store, monkeypatch):
    monkeypatch.setattr(outlines, "_READ_MOST", 0)
    return {name: store(name).world("w") for name in ("a", "b", "c", "hub")}


@pytest.mark.long
@pytest.mark.parametrize(("script", "expected"), SCRIPTS.values(), ids=SCRIPTS)
def test_an_erased_fact_ends_the_same_values_in_every_store(worlds, store, tmp_path, script, expected):
    play(worlds, script)
    worlds["b"].export(tmp_path / "b.jsonl")
    (restored := store("restored").world("w")).import_file(tmp_path / "b.jsonl")
    assert [periods(world) for world in (*worlds.values(), restored)] == [expected] * 5


@pytest.mark.long
@pytest.mark.parametrize(("script", "expected"), SCRIPTS.values(), ids=SCRIPTS)
def test_pruning_keeps_the_ties(worlds, store, script, expected):
    db = store("b", clock=(clock := Clock()))
    play(worlds | {"b": (world := db.world("w"))}, script)
    world.retain(timedelta(hours=1), events=True), db.retain_log(timedelta(hours=1))
    for _ in range(3):
        clock.now += timedelta(hours=2)
        world.add("Tick.")
        db.optimize()
    assert db.stats().horizon_tx and periods(world) == [each for each in expected if each[2] is None]


@pytest.mark.long
def test_a_hub_levels_off_though_an_erased_fact_has_a_twin(store):
    clock, counts = Clock(), []
    robot, hub = stores = [store(name, clock=clock) for name in ("a", "hub")]
    for db, hours in zip(stores, (1, 4), strict=True):
        db.world("w").define("is_in", single=True)
        db.world("w").retain(timedelta(hours=hours), events=True), db.retain_log(timedelta(hours=1))
    for hour in range(36):
        clock.now += timedelta(hours=1)
        robot.world("w").assert_fact("red mug", "is_in", "xyz"[hour % 3])
        robot.world("w").sync_to(hub.world("w"))
        if hour == 3:
            hub.world("w").erase(hub.world("w").assert_fact("red mug", "is_in", "x").ids)
        robot.optimize(), hub.optimize()
        ledger = hub._executor._store.ledger
        counts.append(ledger.durable.node_count - len(ledger.forgotten()))
    assert counts[-1] == counts[-19]


def test_a_tie_does_not_outlast_a_join_that_was_undone(worlds):
    a, b, hub = (worlds[name] for name in ("a", "b", "hub"))
    saw(a, "kitchen", 1)
    seen, _ = saw(b, "hall", 2)
    a.sync_to(hub), b.sync_to(hub)
    hub.undo_merge(hub.merges(status="ACCEPTED")[0].id)
    b.erase(seen), b.sync_to(hub), hub.sync_to(b)
    assert periods(b) == periods(hub) == [("kitchen", 1, None)]


@pytest.mark.parametrize("undone", range(2))
def test_a_join_of_three_that_is_undone_parts_the_same_one_everywhere(worlds, store, tmp_path, undone):
    play(worlds, "a kitchen 1, b hall 2, c desk 3")
    hub = worlds["hub"]
    merge = hub.merges("ACCEPTED")[undone]
    hub.undo_merge(merge.id)
    expected = [periods(hub, end) for end in (merge.source, merge.target)]
    assert sorted(map(len, expected)) == [1, 2]
    for name in "abc":
        hub.sync_to(worlds[name])
        worlds[name].export(tmp_path / f"{name}.jsonl")
        (restored := store(f"restored {name}").world("w")).import_file(tmp_path / f"{name}.jsonl")
        for world in (worlds[name], restored):
            assert [periods(world, end) for end in (merge.source, merge.target)] == expected
    hub.accept_merge(merge.id)
    for name in "abc":
        hub.sync_to(worlds[name])
        assert len(periods(worlds[name])) == 3


def test_a_newcomer_does_not_join_what_was_parted(worlds, store, monkeypatch):
    play(worlds, "a kitchen 1, b hall 2")
    hub, newcomer = worlds["hub"], store("newcomer").world("w")
    hub.undo_merge((merge := hub.merges("ACCEPTED")[0]).id)
    saw(newcomer, "desk", 3)
    # So that it joins each of the others to its own, before it hears that they were parted.
    own = newcomer.entity("red mug").id
    monkeypatch.setattr(joining, "first_id", lambda _, node: (node.hex() != own, node))
    hub.sync_to(newcomer), newcomer.sync_to(hub)
    found = [[periods(world, end) for end in (merge.source, merge.target)] for world in (hub, newcomer)]
    assert found[0] == found[1] and sorted(map(len, found[0])) == [1, 2]


def act(world, draw, step, erases):
    """One write, to what the world holds from any store."""
    nodes = [node for node in every_node(world) if node.type in ("event", "fact")]
    events = [node.id for node in nodes if node.type == "event"]
    thing, when, choice = draw.choice(["red mug", "keys"]), draw.randint(1, 12), draw.random()
    if choice < 0.4 or len(events) < 2:
        seen = world.add(f"Sighting {step}", at=day(when), key=f"frame-{step}", session=draw.choice(["s", None]))
        until = draw.choice([None, None, day(when + 3)])
        world.assert_fact(thing, "is_in", draw.choice("xyz"), sources=seen.ids, valid_to=until)
    elif choice < 0.45:
        world.define("is_in", single=draw.random() < 0.7)
    elif choice < 0.5:
        world.retract(draw.choice(nodes).id)
    elif choice < 0.55:
        world.amend(draw.choice([node for node in nodes if node.fact] or nodes).id, draw.choice("xyz"))
    elif choice < 0.85 and erases:
        world.erase(draw.choice(events))
    elif choice < 0.93:
        world.retire(draw.choice(nodes).id, at=day(12 + when))
    else:
        source, target = sorted(events, key=lambda each: world.get(each).text)[:2]
        (world.unlink if world.edges(source, "refers_to")[:1] == [(source, "refers_to", target)] else world.link)(
            source, "refers_to", target
        )


@pytest.mark.long
@pytest.mark.parametrize("seed", SEEDS)
def test_the_result_is_the_same_in_any_order_of_arrival(store, seed, monkeypatch):
    """Robots write and sync with one another at random, in rings too. Two hubs then hear them in different orders."""
    draw, erases = random.Random(seed), seed % 4 > 0
    monkeypatch.setattr(messages, "PARCEL_LINES", (draw.randint(1, 20), 1000))
    robots, hubs = ([store(name).world("w") for name in names] for names in ("abc", "xy"))
    robots[0].define("is_in", single=True), robots[0].entity("keys")
    for robot in robots[1:]:
        robots[0].sync_to(robot)
    for step in range(60):
        act(draw.choice(robots), draw, step, erases)
        if draw.random() < 0.4:
            sender = draw.choice(robots)
            sender.sync_to(draw.choice([each for each in [*robots, hubs[0]] if each is not sender]))
    for hub in hubs:
        for robot in draw.sample(robots, 3):
            robot.sync_to(hub)
    # A hub that saw a fact before its erasure knows more, until the robots have passed that on.
    assert erases or picture(hubs[0]) == picture(hubs[1])
    pairs = [pair for robot in robots for hub in hubs for pair in ((robot, hub), (hub, robot))]
    for _ in range(4):
        for sender, receiver in draw.sample(pairs, len(pairs)):
            sender.sync_to(receiver)
    assert [picture(world) for world in (*robots, hubs[1])] == [picture(hubs[0])] * 4
    assert [sender.sync_to(receiver) for sender, receiver in pairs] == [Synced()] * len(pairs)
