"""`sync_to` between stores of this process."""

import asyncio
import shutil
from datetime import timedelta

import numpy as np
import pytest

import worlddb
from fleets import day, picture, places, saw
from stores import Clock, HashedWords, every_node, files_holding, texts
from worlddb import Synced
from worlddb.upkeep.syncing import messages


@pytest.fixture
def a(store):
    return store("a").world("rover")


@pytest.fixture
def b(store):
    return store("b").world("rover")


@pytest.fixture
def fleet(store):
    return store("fleet").world("fleet")


def test_two_robots_with_one_key_and_one_mug_make_one_timeline(a, b, fleet, store, tmp_path):
    first, second = saw(a, "kitchen", 1, "frame-1"), saw(b, "hall", 2, "frame-1", "Red Mug")
    assert a.sync_to(fleet) == Synced(added=2, changed=1)
    assert b.sync_to(fleet) == Synced(added=2)
    assert [fleet.get(seen).key for seen, _ in (first, second)] == ["frame-1", "frame-1"]
    assert places(fleet) == ["kitchen", "hall"]
    assert {each.id for each in fleet.state("red mug", "is_in").evidence} == set(second)

    own = saw(fleet, "desk", 3, "frame-1")
    assert fleet.get(key="frame-1").id == own[0]
    fleet.export(tmp_path / "fleet.jsonl")
    (copy := store("copy").world("fleet")).import_file(tmp_path / "fleet.jsonl")
    assert picture(copy) == picture(fleet)
    assert places(copy) == ["kitchen", "hall", "desk"]


def test_disagreement_is_a_conflict_until_one_side_retracts(a, b, fleet):
    facts = saw(a, "kitchen", 1)[1], saw(b, "hall", 1)[1]
    a.sync_to(fleet), b.sync_to(fleet)
    state = fleet.state("red mug", "is_in")
    assert state.reason == worlddb.Reason.UNRESOLVED_CONFLICT
    assert set(facts) <= {each.id for each in state.conflicts}
    b.retract(facts[1])
    assert b.sync_to(fleet) == Synced(changed=1)
    assert fleet.state("red mug", "is_in").values == ["kitchen"]


def test_documents_that_differ_are_in_conflict_until_one_is_put_over_both(a, b, fleet):
    a.put("map", "one"), b.put("map", "old"), b.put("map", "two")
    last = a.put("map", "three").ids
    b.sync_to(fleet), a.sync_to(fleet)
    assert [fleet.get(edge.target).text for edge in fleet.edges(last[0], "contradicts")] == ["two"]
    fleet.put("map", "both")
    assert texts(every_node(fleet, type="document")) == ["both"]
    a.erase(last)
    assert a.sync_to(fleet).erased == 2
    assert [each.value for each in fleet.versions("map")] == ["both", "two", "old"]


@pytest.mark.parametrize("order", [1, -1])
def test_get_refuses_rival_documents_whichever_came_last(a, b, fleet, order):
    a.put("map", "one"), b.put("map", "old")
    two = b.put("map", "two").ids[0]
    for robot in [a, b][::order]:
        robot.sync_to(fleet)
    for _ in range(2):
        with pytest.raises(worlddb.InvalidInput, match=r"UNRESOLVED_CONFLICT.* 2 active.*versions.*put"):
            fleet.get(name="map")
        # The version that this brings back is a rival too.
        fleet.retract(two)
    fleet.put("map", "both")
    assert fleet.get(name="map").value == "both"
    assert texts(every_node(fleet, type="document")) == ["both"]


@pytest.mark.parametrize("order", [1, -1])
def test_the_order_of_facts_that_start_together_changes_no_status(a, order):
    first = saw(a, "hall", 1)[1]
    for fact in [saw(a, place, 2)[1] for place in ["hall", "yard"][::order]]:
        a.retire(fact, at=day(3))
    assert a.get(first).status == "SUPERSEDED"


def test_all_that_a_world_holds_arrives(a, fleet, store):
    db = store("a")
    a = db.world("rover")
    db.world("").define("is_in", single=True)
    secret = db.world("other").add("Not for the fleet.").ids[0]

    class Near(worlddb.EdgeType):
        pass

    a.register_edge_type("near", Near())
    one, two, three = a.add(["one", "two", "three"], session="shift", speaker="rover", metadata={"n": [2**62]}).ids
    shelf = a.entity("shelf 4", kind="place", aliases=["the top shelf"])
    a.assert_fact("keys", "is_in", "box", valid_from=day(1))
    a.retire(a.assert_fact("keys", "is_in", "bag", valid_from=day(2)).ids[0], at=day(3))
    a.amend(a.assert_fact("red mug", "is_in", "sink", valid_from=day(1), sources=[one]).ids[0], "rack")
    held = a.world("arm").assert_fact("cup", "on", a.world("arm").entity("tray")).ids[0]
    a.amend(two, "deux")
    a.link_many([(one, "near", three), (one, "causes", three), (three, "refers_to", secret)])
    a.link(a.world("box"), "contains", three)
    a.unlink(one, "causes", three)
    a.put("map", {"rooms": 1}), a.put("map", {"rooms": 2})
    a.sync_to(fleet)

    assert picture(fleet) == picture(a)
    assert fleet.get(name="map").value == {"rooms": 2}
    assert fleet.entity("the top shelf") == shelf
    assert fleet.get(held).fact == a.get(held).fact
    assert texts(every_node(fleet.world("box"))) == ["three"]
    assert fleet.get(two).status == worlddb.NodeStatus.AMENDED


@pytest.mark.parametrize("order", ["abc", "cab", "bca"])
def test_entities_join_by_name_and_kind(store, fleet, order):
    robots = {name: store(name).world("rover") for name in "abc"}
    for robot, kind in zip(robots.values(), ("planet", None, "element"), strict=True):
        robot.assert_fact(robot.entity("Mercury", kind=kind), "seen_by", str(kind))
    robots[order[0]].sync_to(fleet), robots[order[1]].sync_to(fleet)
    assert len(fleet.merges(status="ACCEPTED")) == ("b" in order[:2])
    robots[order[2]].sync_to(fleet)
    assert fleet.merges(status="ACCEPTED") == []
    robots["c"].erase(robots["c"].entity("Mercury").id)
    robots["c"].sync_to(fleet)
    assert sorted(fleet.state("mercury", "seen_by").values) == ["None", "planet"]


def test_a_join_that_is_undone_stays_so_and_reaches_the_robot(a, b, fleet):
    saw(a, "kitchen", 1), saw(b, "hall", 2)
    a.sync_to(fleet), b.sync_to(fleet), fleet.sync_to(a)
    assert places(a) == ["kitchen", "hall"]
    fleet.undo_merge(fleet.merges(status="ACCEPTED")[0].id)
    b.entity("red mug", aliases=["my mug"])
    b.sync_to(fleet), fleet.sync_to(a), a.sync_to(fleet)
    assert [world.state("red mug", "is_in").reason for world in (fleet, a)] == [worlddb.Reason.AMBIGUOUS_ENTITY] * 2


def test_an_erasure_travels_and_retention_does_not(store, fleet, tmp_path):
    db = store("a")
    a = db.world("rover")
    saw(a, "kitchen", 1), saw(a, "hall", 2)
    private, _ = saw(a, "Zibbleworth", 3)
    a.sync_to(fleet)
    a.erase(private)
    a.retain(timedelta(days=1), events=True)
    db.optimize()
    assert "kitchen" not in places(a)
    fleet.add("Old, and under no rule.", at=day(1))
    assert a.sync_to(fleet) == Synced(erased=2)
    store("fleet").optimize()
    fleet = store("fleet").world("fleet")
    assert places(fleet) == ["kitchen", "hall"]
    assert fleet.count("event") == 3
    assert fleet.state("red mug", "is_in").values == []
    assert not files_holding(tmp_path / "fleet", b"Zibbleworth")


def test_a_fact_erased_before_it_was_sent_still_ends_the_one_before(a, fleet):
    saw(a, "kitchen", 1)
    a.sync_to(fleet)
    a.erase(saw(a, "hall", 2)[0])
    a.sync_to(fleet)
    assert picture(fleet) == picture(a)
    assert fleet.state("red mug", "is_in").values == []


@pytest.mark.parametrize(("others", "place"), [([], "desk"), (["kitchen"], "hall")])
def test_an_erasure_is_made_before_what_followed_it(a, fleet, others, place):
    """It takes the mug's name with it, or all trace of the value."""
    for other in others:
        saw(a, other, 1)
    seen, _ = saw(a, "hall", 5)
    a.sync_to(fleet)
    a.erase(seen)
    saw(a, place, 3)
    a.sync_to(fleet)
    assert picture(fleet) == picture(a)


def test_erasing_a_whole_world_travels(a, b, fleet):
    saw(a, "kitchen", 1), saw(b, "hall", 2), a.world("arm").add("Gripped.")
    a.sync_to(fleet), b.sync_to(fleet)
    a.world("arm").erase_all()
    assert a.sync_to(fleet) == Synced(erased=1)
    assert fleet.worlds() == []
    a.erase_all()
    saw(a, "desk", 3)
    assert a.sync_to(fleet) == Synced(added=2, erased=3)
    assert places(fleet) == ["hall", "desk"]
    assert a.sync_to(fleet) == Synced()


def test_what_the_receiver_erased_does_not_come_back(a, fleet):
    seen, _ = saw(a, "kitchen", 1)
    a.assert_fact("keys", "is_in", "box")
    a.sync_to(fleet)
    fleet.erase([seen, fleet.entity("keys").id])
    a.assert_fact("red mug", "colour", "red", sources=[seen])
    a.assert_fact("keys", "colour", "grey")
    a.assert_fact("rover", "holds", a.entity("keys"))
    assert a.sync_to(fleet) == Synced(erased=2, skipped=2)
    assert every_node(fleet, type="fact") == []

    saw(a, "hall", 2)
    a.sync_to(fleet)
    fleet.erase_all()
    saw(a, "desk", 3)
    a.sync_to(fleet)
    assert places(fleet) == ["desk"]


def test_an_entity_that_the_receivers_retention_took_is_stored_again(a, store):
    db = store("fleet")
    fleet = db.world("fleet")
    a.assert_fact("shelf", "is_in", "hall", valid_from=day(1), valid_to=day(2))
    a.sync_to(fleet)
    fleet.retain(timedelta(days=1))
    db.optimize()
    assert fleet.count("entity") == 0
    fact = a.assert_fact("red mug", "is_in", a.entity("shelf")).ids[0]
    a.sync_to(fleet)
    assert [each.name for each in fleet.state("red mug", "is_in").values] == ["shelf"]
    fleet.retract(every_node(fleet, type="fact")[0].id)
    assert fleet.sync_to(a) == Synced(changed=1)
    assert a.get(fact).status == worlddb.NodeStatus.RETRACTED


def test_two_worlds_of_one_store_each_get_a_copy(a, store):
    db = store("fleet")
    seen, _ = saw(a, "kitchen", 1)
    for name in ("live", "archive"):
        assert a.sync_to(db.world(name)).added == 2
        assert db.world(name).state("red mug", "is_in").values == ["kitchen"]
    a.erase(seen)
    assert [a.sync_to(db.world(name)).erased for name in ("archive", "live")] == [3, 3]
    with pytest.raises(worlddb.InvalidInput, match="one store"):
        db.world("live").sync_to(db.world("archive"))
    with pytest.raises(worlddb.InvalidInput, match="takes a world"):
        a.sync_to(db)


def counting(world):
    """The world, and the parcels that it is sent."""
    parcels = []

    def run(request):
        if isinstance(request, messages.Receive):
            parcels.append(request.parcel.contents)
        return world._run(request)

    return worlddb.World(run, world._path), parcels


@pytest.mark.parametrize("into", ["rover", "others"])
def test_a_pull_has_no_echo(store, b, into):
    robot, hub = store("a"), store("fleet")
    a, fleet = robot.world("rover"), hub.world("fleet")
    saw(a, "kitchen", 1), saw(b, "hall", 2)
    a.sync_to(fleet), b.sync_to(fleet)
    pulling, pulled = counting(robot.world(into))
    assert fleet.sync_to(pulling).added == 2
    assert b"hall" in b"".join(pulled) and b"kitchen" not in b"".join(pulled)
    heads = robot.head(), hub.head()
    pushing, pushed = counting(fleet)
    assert robot.world(into).sync_to(pushing) == fleet.sync_to(pulling) == a.sync_to(fleet) == Synced()
    assert b"hall" not in b"".join(pushed)
    assert (robot.head(), hub.head()) == heads


def test_copies_of_one_store_are_told_apart(store, fleet, tmp_path):
    saw(store("a").world("rover"), "dock", 1)
    (a := store("a").world("rover")).sync_to(fleet)
    shutil.copytree(tmp_path / "a", tmp_path / "clone")
    clone = store("clone").world("rover")
    for when in (2, 4):
        saw(a, f"room {when}", when), saw(clone, f"room {when + 1}", when + 1)
        assert a.sync_to(fleet) == clone.sync_to(fleet) == Synced(added=2)
    assert fleet.sync_to(clone).added == 4
    assert places(clone) == places(fleet) == ["dock", "room 2", "room 3", "room 4", "room 5"]


def test_it_goes_on_where_it_was_cut_even_inside_a_commit(a, fleet, monkeypatch):
    monkeypatch.setattr(messages, "PARCEL_LINES", (4, 10))
    a.add([f"line {number}" for number in range(25)])
    saw(a, "kitchen", 1)
    watched, parcels = counting(fleet)

    def cut(*_):
        raise ConnectionError

    for count in (10, 20, 25):
        with pytest.raises(ConnectionError):
            a.sync_to(watched, progress=cut)
        assert fleet.count() == count
    a.sync_to(watched)
    assert b"".join(parcels).count(b'"line 7"') == 1
    assert picture(fleet) == picture(a)


def test_two_syncs_at_once_store_each_thing_once(a, fleet, monkeypatch):
    monkeypatch.setattr(messages, "PARCEL_LINES", (2, 10))
    for when in range(1, 9):
        saw(a, f"room {when}", when)
    others = []
    first = a.sync_to(fleet, progress=lambda *_: others.append(a.sync_to(fleet).added))
    assert first.added + sum(others) == 16
    assert picture(fleet) == picture(a)


def test_half_a_cycle_from_each_side_does_not_stop_the_stream(a, fleet):
    one, two = a.add(["one", "two"]).ids
    a.sync_to(fleet)
    fleet.link(two, "causes", one), a.link(one, "causes", two), a.add("three")
    assert a.sync_to(fleet) == Synced(added=1, skipped=1)


def test_vectors_of_every_space_travel(store):
    robot, hub = store("a"), store("fleet")
    robot.define_space("image", metric="l2", dtype="float16")
    rows = np.random.default_rng(0).normal(size=(3, 8))
    ids = robot.world("rover").add(["", "b", "c"], vectors={"default": rows[:, :4], "image": rows}).ids
    asyncio.run(worlddb.AsyncWorld(robot.world("rover")).sync_to(worlddb.AsyncWorld(hub.world("fleet"))))
    assert hub.stats().spaces == robot.stats().spaces
    for name in ("default", "image"):
        sent, arrived = (db.world("").get(ids[0], vectors=True).vectors[name] for db in (robot, hub))
        assert np.array_equal(sent, arrived)
    assert hub.world("fleet").search(vector=rows[2], space="image", k=1)[0].id == ids[2]

    other = store("b").world("rover")
    other.add("d", vectors={"image": rows[:1, :5]})
    with pytest.raises(worlddb.InvalidInput, match="define the space 'image' differently"):
        other.sync_to(hub.world("fleet"))
    assert hub.world("fleet").count() == 3


def test_each_store_embeds_with_its_own_model(store, a):
    same, other = HashedWords(), HashedWords("other", 16)
    b, hub = store("b", embedder=HashedWords()).world("rover"), store("fleet", embedder=same).world("fleet")
    a.add("from a"), b.add("from b")
    a.sync_to(hub), b.sync_to(hub)
    assert same.seen == ["from a"]
    a.sync_to(worlddb.World(hub._run, ("archive",)))
    assert same.seen == ["from a"] * 2
    hub.sync_to(store("c", embedder=other).world(""))
    assert other.seen == ["from a", "from b"]
    assert hub.sync_to(a) == Synced(added=1)
    assert a.get(every_node(a)[1].id, vectors=True).vectors == {}


def test_a_pruned_log_still_syncs_and_exports(store, fleet, tmp_path):
    db = store("a", clock=(clock := Clock()))
    a = db.world("rover")
    a.define("is_in", single=True), a.retain(timedelta(hours=1), events=True), db.retain_log(timedelta(hours=1))

    def patrol(*rooms):
        for room in rooms:
            clock.now += timedelta(hours=2)
            seen = a.add(f"Saw it in the {room}.", at=clock.now, session=room).ids
            a.assert_fact("red mug", "is_in", room, sources=seen)
            db.optimize()
        return seen

    private = patrol("vault")
    a.sync_to(fleet)
    a.erase(private)
    patrol("kitchen")
    a.sync_to(fleet)
    patrol("hall", "kitchen", "desk", "hall")
    # An erased restatement ends nothing, though the first fact with its value is forgotten.
    a.erase(a.assert_fact("red mug", "is_in", "hall").ids)
    clock.now += timedelta(hours=2)
    db.optimize()
    assert db._executor._store.ledger.forgotten()

    late, copy = store("b").world("fleet"), store("copy").world("fleet")
    a.export(tmp_path / "rover.jsonl"), copy.import_file(tmp_path / "rover.jsonl")
    assert [a.sync_to(hub).added for hub in (fleet, late, fleet)] == [2, 2, 0]
    assert a.import_file(tmp_path / "rover.jsonl").added == 0
    for world in (a, fleet, late, copy):
        assert world.state("red mug", "is_in", valid_at=clock.now).values == ["hall"]
    assert places(fleet) == ["kitchen", "hall"]
    assert fleet.count("event") == 2
