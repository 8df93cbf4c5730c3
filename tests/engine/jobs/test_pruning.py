"""`retain_log`: the log is pruned, and all that is not erased stays, with its proofs."""

import os
import random
import shutil
from contextlib import ExitStack
from datetime import timedelta

import msgspec
import numpy as np
import pytest

import worlddb
from stores import every_node, texts, wait_until
from worlddb.core import capacity
from worlddb.jobs import pruning
from worlddb_ledger import Commit, Family, Folder, LogAudit, encode, migrations, no_progress, pack
from worlddb_ledger.log.merkle import TREE
from worlddb_ledger.pruning import renumbering

HOUR = timedelta(hours=1)


@pytest.fixture
def db(path, clock):
    with worlddb.open(path, embedder=None, clock=clock, sync=False) as db:
        yield db


def ledger_of(db):
    return db._executor._store.ledger


def rows_in(db):
    return {family: sum(1 for _ in ledger_of(db).source.scan(family)) for family in Family}


def patrol(db, clock, frames):
    """A frame a minute, and a new session each hour. The pallet moves every seventh."""
    for frame in frames:
        clock.now += timedelta(minutes=1)
        with db.transaction() as tx:
            rover, place = tx.world("rover"), f"Bay {frame // 7 % 3}"
            vectors = np.full((1, 8), frame + 1.0)
            seen = rover.add(f"Frame {frame}", key=f"frame-{frame}", session=f"hour-{frame // 60}", vectors=vectors)
            rover.assert_fact("pallet", "is_in", place, valid_from=clock.now, sources=seen.ids)


@pytest.fixture
def rover(db):
    rover = db.world("rover")
    rover.define("is_in", single=True)
    rover.retain(HOUR, events=True)
    db.retain_log(HOUR)
    return rover


def test_the_ledger_levels_off(db, rover, clock):
    counts = []
    for lap in range(6):
        patrol(db, clock, range(105 * lap, 105 * (lap + 1)))
        db.optimize()
        counts.append(sum(rows_in(db).values()))
    assert max(counts[3:]) < 1.1 * counts[2]
    assert rover.state("pallet", "is_in").values == [f"Bay {629 // 7 % 3}"]
    assert db.verify().problems == []


def test_nothing_is_pruned_without_a_rule(db, clock):
    db.world("a").add("one")
    db.retain_log(HOUR)
    db.retain_log(None)
    db.world("a").add("two")
    clock.now += 100 * HOUR
    db.optimize()
    assert texts(every_node(db.world("a"), known_at=1)) == ["one"]


@pytest.fixture
def pruned(db, rover, clock):
    """With a memory from the first commits in another world, and one that was erased on request."""
    db.world("depot").add(["The gate code is 4471.", "Dana has the keys."], session="s")
    secret = rover.add("A face was seen.", key="face")
    rover.erase(secret.ids)
    for lap in range(3):
        patrol(db, clock, range(90 * lap, 90 * (lap + 1)))
        db.optimize()
    assert len(ledger_of(db).forgotten()) > 200
    return db


def answers(db):
    rover, depot = db.world("rover"), db.world("depot")
    found = depot.search("gate code"), rover.search(vector=np.ones(8), k=500), rover.history("pallet", "is_in")
    return found, every_node(db.world()), rover.state("pallet", "is_in"), rover.hash, depot.hash, db.head()


def test_pruning_changes_no_answer_and_no_hash(pruned, clock):
    before = answers(pruned)
    pruned.retain_log(timedelta())
    clock.now += timedelta(seconds=1)
    pruned.world("rover").retain(None)
    hashes, head = answers(pruned)[3:], pruned.head()
    pruned.optimize()
    assert pruned.stats().horizon_tx == head.tx
    assert answers(pruned) == before[:3] + hashes


def test_all_that_is_left_can_be_proved(pruned):
    head = pruned.head()
    for node in every_node(pruned.world(), include_superseded=True):
        assert worlddb.check_proof(pruned.prove(node.id), head)


def test_rebuilding_backups_and_followers_work_from_the_checkpoint(pruned, path, tmp_path, clock):
    before = answers(pruned)
    with worlddb.open(path, read_only=True, clock=clock) as follower:
        assert answers(follower) == before
    pruned.backup(tmp_path / "copy")
    pruned.rebuild()
    assert answers(pruned) == before
    assert pruned.verify().problems == []
    shutil.rmtree(tmp_path / "copy" / "index", ignore_errors=True)
    with worlddb.open(tmp_path / "copy", clock=clock) as copy:
        assert answers(copy) == before
        assert copy.verify().problems == []


def test_a_follower_that_the_horizon_has_overtaken_catches_up(db, rover, path, clock, monkeypatch):
    patrol(db, clock, range(30))
    with worlddb.open(path, read_only=True, clock=clock) as follower:
        assert answers(follower) == answers(db)
        # As if it had looked at the owner's projections just before they were saved.
        monkeypatch.setattr(follower._executor._store.index, "follow", lambda: None)
        for lap in range(2):
            patrol(db, clock, range(30 + 70 * lap, 100 + 70 * lap))
            db.optimize()
        assert answers(follower) == answers(db)


def test_a_read_before_the_horizon_names_it(pruned, clock):
    horizon = pruned.stats().horizon_tx
    for known_at in (horizon - 1, 1, clock.now - 3 * HOUR):
        with pytest.raises(worlddb.InvalidInput, match=f"horizon, which is commit {horizon}, recorded at 2026-06-01"):
            pruned.world("depot").search("gate", known_at=known_at)
    assert pruned.world("depot").count(known_at=horizon) == 2


def test_a_key_is_forgotten_only_if_retention_erased_it(pruned):
    rover = pruned.world("rover")
    with pytest.raises(worlddb.Rejected, match="was erased"):
        rover.add("A face was seen.", key="face")
    rover.add("Frame 0", key="frame-0")
    assert rover.get(key="frame-0").text == "Frame 0"


def test_a_head_from_the_horizon_on_still_verifies(db, rover, clock):
    heads = [patrol(db, clock, [frame]) or db.head() for frame in range(130)]
    db.optimize()
    patrol(db, clock, range(130, 170))
    db.optimize()
    horizon = db.stats().horizon_tx
    (at_horizon,) = (head for head in heads if head.tx == horizon)
    for head in (at_horizon, heads[-1]):
        assert db.verify(head) == worlddb.Report(True, [])
        assert worlddb.check_proof(db.prove_consistency(head), db.head(), earlier=head)
        assert not db.verify(worlddb.Head(head.tx, "0" * 64)).ok
    assert (report := db.verify(heads[3])).ok
    assert "too old to check" in report.notes[0]
    with pytest.raises(worlddb.InvalidInput, match="horizon"):
        db.prove_consistency(heads[3])


def old_rows(db, family):
    horizon = pack(db.stats().horizon_tx)
    return [(key, row) for key, row in ledger_of(db).source.scan(family) if key <= horizon]


def put(db, family, key, row):
    ledger_of(db).maintain(lambda draft: draft.overlay.changes[family].update({key: row}))


def test_verify_needs_every_commit_and_head_that_is_left(pruned, clock):
    clock.now += 2 * HOUR
    pruned.world("rover").retain(None)
    pruned.world("rover").retain(HOUR, events=True)
    for _ in range(2):
        pruned.optimize()
        clock.now += 2 * HOUR
    rows = [(family, *row) for family in (Family.LOG, Family.HEADS) for row in old_rows(pruned, family)]
    assert 10 < len(rows) < 80
    for family, key, row in rows:
        put(pruned, family, key, None)
        assert next(LogAudit(ledger_of(pruned), lambda *_: ()).run(lambda *_: None), None)
        put(pruned, family, key, row)


def test_a_live_memory_cannot_be_passed_off_as_pruned(pruned):
    ledger = ledger_of(pruned)
    number = ledger.number_of(bytes.fromhex(pruned.world("depot").search("gate")[0].id))
    commit = ledger.commit(ledger.node(number).tx)
    stays = [place != len(commit.entries) - 2 for place in range(len(commit.entries))]
    kept = [each for each in ledger.numbers_in(commit) if each != number]
    put(pruned, Family.LOG, pack(commit.tx), encode(commit.thinned(stays, kept)))
    assert "counts other nodes" in pruned.verify().problems[0]


def test_a_thinned_commit_keeps_its_leaf_and_its_paths():
    draw = random.Random(1)
    for size in [*range(1, 20), 100, 257]:
        whole = commit = Commit(1, 1, [msgspec.Raw(encode(place)) for place in range(size)])
        while any(stays := [draw.random() < 0.6 for _ in commit.entries]):
            commit = commit.thinned(stays, [])
            assert commit.leaf() == whole.leaf()
            for place in commit.places:
                paths = [TREE.inclusion_path(each.subtrees(), place, size) for each in (commit, whole)]
                assert paths[0] == paths[1]


def test_what_an_erased_memory_had_replaced_stays_replaced(db, clock):
    world = db.world("a")
    new = world.add("The door is blue.", at=clock.now - 9 * HOUR).ids[0]
    old = db.world("b").add("The door is red.", at=clock.now - 10 * HOUR).ids[0]
    db.world().link(new, "supersedes", old)
    world.retain(HOUR, events=True)
    db.retain_log(timedelta())
    for _ in range(2):
        clock.now += HOUR
        db.optimize()
    db.rebuild()
    assert (every_node(db.world()), db.world("b").get(old).status) == ([], "SUPERSEDED")
    db.world("b").retain(HOUR)
    for _ in range(2):
        clock.now += HOUR
        db.optimize()
    assert len(ledger_of(db).forgotten()) == 2
    assert db.verify().problems == []


def test_the_job_prunes_by_itself(path, monkeypatch):
    monkeypatch.setattr(pruning, "_EVERY_S", 0.01)
    with worlddb.open(path, embedder=None) as db:
        db.world("a").add("one")
        db.retain_log(timedelta())
        last = db.world("a").add("two").tx
        wait_until(lambda: db.stats().horizon_tx == last)
        assert db.verify().problems == []


def test_changes_start_afresh_with_the_erasures_or_refuse(pruned):
    changes = [change for commit in pruned.changes() for change in commit.changes]
    added = {change.id for change in changes if change.kind == "added" and change.node}
    assert added == {node.id for node in every_node(pruned.world(), include_superseded=True)}
    first_erasure = next(change for change in changes if change.kind == "erased")
    assert [change.kind for change in changes if change.id == first_erasure.id] == ["added", "erased"]
    with pytest.raises(worlddb.InvalidInput, match=r"horizon.*since=0"):
        list(pruned.changes(2))


@pytest.mark.long
def test_numbers_do_not_run_out_on_a_store_that_stays_small(db, rover, path, clock, monkeypatch):
    monkeypatch.setattr(capacity, "NODES_MAX", 400)
    monkeypatch.setattr(renumbering, "NUMBERS_MIN", 100)
    db.world("depot").add("The gate code is 4471.")
    rover.retain(HOUR / 6, events=True)
    db.retain_log(HOUR / 6)
    with ExitStack() as opened:
        for lap in range(4):
            for first in range(120 * lap, 120 * (lap + 1), 30):
                patrol(db, clock, range(first, first + 30))
                db.optimize()
            before, follower = answers(db), opened.enter_context(worlddb.open(path, read_only=True))
            db.close()
            db = opened.enter_context(worlddb.open(path, clock=clock, sync=False))
            assert answers(db) == before
            with pytest.raises(worlddb.Unavailable, match="Open the store again"):
                follower.head()
        assert db.verify(before[-1]).problems == []
        assert all(worlddb.check_proof(db.prove(node.id), db.head()) for node in every_node(db.world()))
        with pytest.raises(worlddb.InvalidInput, match="Close the store and open it"):
            for first in range(500, 800, 30):
                patrol(db, clock, range(first, first + 30))
                db.optimize()


@pytest.mark.long
def test_a_crash_at_any_step_of_renumbering_loses_nothing(db, rover, path, clock, monkeypatch, tmp_path):
    rover.retain(HOUR / 6, events=True)
    db.retain_log(HOUR / 6)
    for first in range(0, 120, 30):
        patrol(db, clock, range(first, first + 30))
        db.optimize()
    before, used, crashed = answers(db), ledger_of(db).durable.node_count, []
    db.close()

    def leaving_a_copy(step):
        def copy_first(*arguments):
            crashed.append(shutil.copytree(path, tmp_path / f"crash {len(crashed)}"))
            return step(*arguments)

        return copy_first

    monkeypatch.setattr(renumbering, "NUMBERS_MIN", 100)
    with monkeypatch.context() as patch:
        for name in ("fsync", "rename", "replace"):
            patch.setattr(os, name, leaving_a_copy(getattr(os, name)))
        migrations.renumber(folder := Folder(path, read_only=False), no_progress)
        folder.close()
    assert {"migrating", "ledger.next", "ledger.old"} <= {each.name for copy in crashed for each in copy.iterdir()}
    for copy in crashed:
        with worlddb.open(copy, clock=clock, sync=False) as opened:
            assert answers(opened) == before and opened.verify().problems == []
            assert ledger_of(opened).durable.node_count < used / 2
        assert {each.name for each in copy.iterdir()} <= {"FORMAT", "LOCK", "index", "ledger"}
