"""Erasure: at once and at every time, with all that was made from it, and after `optimize` down to the bytes."""

import shutil
import threading
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import worlddb
from stores import every_node, files_holding, in_threads, texts
from worlddb import NotFound
from worlddb.index.fields import field_key
from worlddb.text.term_counts import term_hashes
from worlddb.text.words import terms
from worlddb_ledger.log.values import Value
from worlddb_ledger.rocks.storage import Storage

MARKER = "Zibbleworth"


def test_after_optimize_no_file_holds_anything_of_an_erased_message(path):
    vector = np.random.default_rng(0).standard_normal(32).astype("f4")
    needles = {
        "text": MARKER.encode(),
        "compressed text": b"Quorvandel",
        "term": term_hashes(terms(MARKER)).tobytes(),
        "vector": vector.tobytes()[:32],
        "metadata": field_key("pet", "Wumbleton"),
        "session": b"Snarfle",
        "speaker": b"Pellucid",
        "key": b"Krindle",
        "predicate": b"frobnicates",
        "value key": Value.of("Grommetshire").key(),
        "alias": b"Zibby",
    }
    with worlddb.open(path, embedder=None) as db:
        world = db.world("nia")
        (kept,) = world.add("The kiln is on the sixth floor.", vectors=[np.ones(32)]).ids
        long = f"{MARKER} came by. " + "the same words, " * 50 + "Quorvandel"
        message = {"content": long, "speaker": "Pellucid", "session": "Snarfle", "key": "Krindle"}
        said = world.add(message, metadata={"pet": "Wumbleton"}, vectors=[vector])
        world.assert_fact(MARKER, "frobnicates", "Grommetshire", sources=said.ids)
        world.entity(MARKER, aliases=["Zibby"])
        (summary,) = world.add(f"A visit from {MARKER}, and a kiln.", type="summary").ids
        world.link_many([(summary, "derived_from", said.ids[0]), (summary, "derived_from", kept)])
        db.optimize()
    with worlddb.open(path) as db:
        world = db.world("nia")
        assert [name for name, needle in needles.items() if not files_holding(path, needle)] == []
        before = db.head()

        receipt = world.erase(said.ids)
        assert (receipt.ids, receipt.erased) == (said.ids, 4)
        for known_at in (None, before.tx):
            assert [node.id for node in every_node(world, known_at=known_at, include_superseded=True)] == [kept]
            assert world.search(MARKER, known_at=known_at) == []
            assert world.history(MARKER, "frobnicates", known_at=known_at) == []
            assert world.state("Zibby", "frobnicates", known_at=known_at).reason == "NO_EVIDENCE"
        assert [hit.id for hit in world.search(vector=vector)] == [kept]
        assert db.stats().erased_awaiting_optimize > 0

        db.optimize()
        assert {name: files for name, needle in needles.items() if (files := files_holding(path, needle))} == {}
        assert db.stats().erased_awaiting_optimize == 0
        assert db.verify(since=before).ok
        assert texts(world.search("kiln")) == ["The kiln is on the sixth floor."]


def test_erasing_a_user_counts_every_item_and_removes_the_path(db, path):
    user, other = db.world(f"acme/{MARKER}"), db.world("acme/teo")
    ids = user.add([{"content": f"note {n}", "session": f"s{n % 7}"} for n in range(2300)]).ids
    ids += user.world("inner").add([f"inner {n}" for n in range(45)]).ids
    other.add("note of another")
    db.optimize()
    assert files_holding(path, MARKER.encode())

    receipt = user.erase_all()
    assert receipt.ids == ids and receipt.erased == 2345
    assert (user.count(), user.search("note"), db.world("acme").count()) == (0, [], 1)
    assert (db.stats().nodes, db.stats().worlds, db.stats().sessions) == (1, 2, 0)
    db.optimize()
    assert not files_holding(path, MARKER.encode())
    assert user.erase_all().ids == []
    user.add("a fresh start")
    assert texts(every_node(user)) == ["a fresh start"]
    assert db.verify().ok


def test_a_purge_that_was_cut_short_is_finished_by_the_next_optimize(db, path, monkeypatch, tmp_path):
    db.world("a").erase(db.world("a").add(MARKER).ids)

    def power_cut(*_):
        shutil.copytree(path, tmp_path / "cut")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Storage, "compact", power_cut)
        db.optimize()
    with worlddb.open(tmp_path / "cut") as rebooted:
        assert rebooted.stats().erased_awaiting_optimize == 1
        rebooted.optimize()
        assert rebooted.stats().erased_awaiting_optimize == 0
        assert not files_holding(tmp_path / "cut", MARKER.encode())


def test_erasing_twice_succeeds_and_a_foreign_id_erases_nothing(db):
    mine, theirs = db.world("a").add(["one", "two"]).ids, db.world("b").add("theirs").ids
    with pytest.raises(NotFound):
        db.world("a").erase(mine + theirs)
    assert db.world("").count() == 3
    assert db.world("a").erase(mine[0]).erased == 1
    assert (db.world("a").erase(mine).duplicates, db.world("a").count()) == (1, 0)
    with pytest.raises(NotFound):
        db.world("b").erase(mine)
    with pytest.raises(NotFound):
        db.world("a").get(mine[0])


def test_what_an_erased_assertion_replaced_does_not_come_back(db):
    world = db.world("a")
    world.define("lives_in", single=True)
    world.assert_fact("Nia", "lives_in", "Tarnwick", valid_from="2020")
    again = world.assert_fact("Nia", "lives_in", "Tarnwick", valid_from="2021")
    moved = world.assert_fact("Nia", "lives_in", "Ostrel", valid_from="2023")
    world.erase(again.ids + moved.ids)
    for _ in range(2):
        assert [(p.value, p.valid_from.year, p.valid_to.year) for p in world.history("Nia", "lives_in")] == [
            ("Tarnwick", 2020, 2023)
        ]
        assert world.state("Nia", "lives_in").reason == "NO_EVIDENCE"
        assert world.state("Nia", "lives_in", valid_at="2022").values == ["Tarnwick"]
        db.optimize()


def test_a_fact_stays_while_it_has_a_source_and_goes_with_an_entity_that_it_names(db):
    world = db.world("a")
    first, second = world.add(["Nia has a cat.", "The cat is Nia's."]).ids
    cat = world.entity("Juniper", kind="cat")
    world.assert_fact("Nia", "owns", cat, sources=[first, second])
    world.erase(first)
    assert texts(world.state("Nia", "owns").evidence) == ["Nia owns: Juniper", "The cat is Nia's."]
    world.erase(cat)
    assert texts(every_node(world)) == ["The cat is Nia's."]


def test_erase_all_takes_facts_elsewhere_that_rest_on_the_world_but_not_nodes_placed_in_it(db):
    acme, nia = db.world("acme"), db.world("acme/nia")
    acme.assert_fact("Nia", "likes", "tea", sources=nia.add("I like tea.").ids)
    (notice,) = db.world("acme/board").add("The lift is out.").ids
    acme.link(nia, "contains", notice)
    assert nia.erase_all().erased == 3
    assert texts(every_node(acme)) == ["The lift is out."]


def test_a_transaction_can_erase_what_it_added_and_start_the_world_afresh(db):
    db.world("a").add("old", session="s")
    with db.transaction() as tx:
        tx.world("a").assert_fact("Nia", "likes", "tea", sources=tx.world("a").add("brief").ids)
        tx.world("a").erase_all()
        tx.world("a").add("new", session="s")
    assert texts(every_node(db.world("a"))) == texts(every_node(db.world(""))) == ["new"]
    assert db.verify().ok


def test_an_extractor_never_sees_an_erased_turn(path):
    shown = []
    with worlddb.open(path, embedder=None, extractor=lambda *briefing: shown.append(repr(briefing)) or []) as db:
        world = db.world("a")
        said = world.add(f"{MARKER} came by.", session="s")
        world.add("Then it rained.", session="s")
        assert MARKER in shown[-1]
        world.erase(said.ids)
        world.add("Then it stopped.", session="s")
        assert MARKER not in shown[-1]


def test_reads_and_a_follower_go_on_while_nodes_are_erased_and_purged(db, path):
    world, done = db.world("a"), threading.Event()
    ids = world.add([f"note {n}" for n in range(60)]).ids
    world.search("note")

    with worlddb.open(path, read_only=True) as follower:

        def work(role):
            if role == 0:
                try:
                    for place, node_id in enumerate(ids[:-1]):
                        world.erase(node_id)
                        if place % 20 == 0:
                            db.optimize()
                finally:
                    done.set()
            reader = follower.world("a") if role == 1 else world
            while not done.is_set():
                assert reader.search("note", k=60)
            return texts(reader.search("note"))

        assert in_threads(3, work) == [["note 59"]] * 3


class Clock:
    now = datetime(2026, 1, 1, tzinfo=UTC)

    def __call__(self):
        return self.now


def test_retention_erases_what_is_old_and_no_longer_holds(path):
    clock = Clock()
    with worlddb.open(path, embedder=None, clock=clock) as db:
        rover, kept = db.world("fleet/rover"), db.world("fleet/archive")
        db.world("fleet").retain(timedelta(days=30))
        kept.retain(None)
        for world in (rover, kept):
            world.define("docked_at", single=True)
            seen = world.add("Docked at B.", at="2025-02-01")
            world.assert_fact("rover", "docked_at", "A", valid_from="2025-01-01")
            world.assert_fact("rover", "docked_at", "B", valid_from="2025-02-01", sources=seen.ids)
            world.retire(seen.ids[0])
            world.retire(world.add("Undated and ended.").ids[0])
            world.add("Old, and never ended.", at="2025-01-01")

        def left(world):
            return set(texts(every_node(world, include_superseded=True)))

        everything = left(rover)
        clock.now += timedelta(days=1)
        db.optimize()
        assert everything - left(rover) == {"rover docked at: A"}
        clock.now += timedelta(days=31)
        db.optimize()
        assert everything - left(rover) == {"rover docked at: A", "Undated and ended."}
        rover.retain(timedelta(days=30), events=True)
        db.optimize()
        assert left(rover) == {"rover", "rover docked at: B", "Docked at B."}
        assert rover.state("rover", "docked_at").values == ["B"]
        assert left(kept) == everything
        head = db.head()
        db.optimize()
        assert db.head() == head


def test_a_fact_goes_with_a_source_that_its_own_commit_erases(db):
    with db.transaction() as tx:
        said = tx.world("a").add(MARKER)
        tx.world("a").assert_fact("Nia", "met", MARKER, sources=said.ids)
        tx.world("a").erase(said.ids)
    assert db.world("a").count() == 0


def test_an_amended_summary_still_goes_with_its_source(db):
    world = db.world("a")
    (said,), (summary,) = world.add(MARKER).ids, world.add(f"{MARKER} came", type="summary").ids
    world.link(summary, "derived_from", said)
    world.amend(summary, f"{MARKER} came by")
    world.erase(said)
    assert world.count() == 0


def test_after_erase_all_a_transaction_is_promised_new_nodes(db):
    old, keyed = db.world("a").entity("Bo"), db.world("a").add("first", key="k")
    with db.transaction() as tx:
        tx.world("a").erase_all()
        bo, said = tx.world("a").entity("Bo"), tx.world("a").add("second", key="k")
        tx.world("a").assert_fact(bo, "likes", "tea", sources=said.ids)
    assert bo != old and said.ids != keyed.ids and db.world("a").state(bo, "likes").values == ["tea"]


def test_retention_follows_a_long_chain_of_sources(db):
    world = db.world("a")
    ids = world.add([f"step {n}" for n in range(1200)], at="2000").ids
    world.link_many(zip(ids[1:], ["derived_from"] * 1199, ids, strict=False))
    world.assert_fact("job", "reached", 600, sources=[ids[599]])
    world.retain(timedelta(1), events=True)
    db.optimize()
    assert world.count("event") == 600
