"""What is erased and pruned stops taking room, and the few nodes that are left among it read as they did."""

import shutil
import threading
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import worlddb
from stores import every_node, files_holding, flip_bit, texts
from worlddb.index.vectors import ann_builder
from worlddb_ledger import folder_bytes
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.rocks.storage import Storage
from worlddb_ledger.segments import nodes, vectors

pytestmark = pytest.mark.long

DAY, A_DAY, DAYS = timedelta(1), 4000, 6
VECTORS = np.random.default_rng(0).normal(size=(DAYS * A_DAY, 16)).astype(np.float32)
# Each is cited by a fact, and so outlives its day.
KEPT = [7, 2 * A_DAY + 1234]
LEFT = [*KEPT, *range((DAYS - 1) * A_DAY, DAYS * A_DAY)]


@pytest.fixture(scope="module", autouse=True)
def small_files():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nodes, "FILE_BYTES", 256 << 10)
        patch.setattr(vectors, "FILE_BYTES", 1)
        patch.setattr(ann_builder, "_IVF_FROM_ROWS", 2500)
        yield


def room(path):
    return np.array([folder_bytes(path / "ledger" / "segments"), folder_bytes(path / "index")])


def assert_reads(db):
    world = db.world("a")
    assert texts(every_node(world, type="event")) == [f"text{row}x" for row in LEFT if row != LEFT[-2]]
    for row in (*KEPT, LEFT[-1]):
        assert texts(world.search(f"text{row}x", type="event")) == [f"text{row}x"]
        for plan in ("exact", "codes", "ivf"):
            assert texts(world.search(vector=VECTORS[row], k=1, plan=plan)) == [f"text{row}x"]


@pytest.fixture(scope="module")
def aged(tmp_path_factory):
    """A store that keeps a day, the room that it took after each, and a follower's reads all along."""
    path, now, sizes = tmp_path_factory.mktemp("aged") / "store.wdb", datetime(2026, 1, 1, tzinfo=UTC), []
    with (
        worlddb.open(path, embedder=None, sync=False, clock=lambda: now) as db,
        worlddb.open(path, read_only=True) as follower,
    ):
        world = db.world("a")
        world.retain(DAY / 2, events=True)
        db.retain_log(timedelta(seconds=1))
        for day in range(DAYS):
            for first in range(day * A_DAY, (day + 1) * A_DAY, 100):
                rows = range(first, first + 100)
                ids = world.add([f"text{row}x" for row in rows], speaker="rover", vectors=VECTORS[rows]).ids
                for row in set(KEPT).intersection(rows):
                    world.assert_fact("rover", "saw", row, sources=[ids[row - first]])
            world.retire(ids[-2])
            for _ in range(2):
                now += timedelta(minutes=1)
                db.optimize()
            sizes.append(room(path))
            assert follower.world("a").count("event") == world.count("event")
            now += DAY * (day < DAYS - 1)
        assert_reads(db)
        assert_reads(follower)
    return path, sizes


@pytest.fixture
def old(aged, path):
    return shutil.copytree(aged[0], path)


def test_the_segments_and_the_projections_level_off(aged):
    sizes = aged[1]
    # A page of each file may be shared with the dead. Their columns alone would take 60 bytes each.
    assert ((sizes[-1] - sizes[3]) / (2 * A_DAY) < 6).all(), sizes
    assert len(list(aged[0].glob("ledger/segments/*.vectors"))) <= 4


def test_it_verifies_and_is_rebuilt_without_reading_what_is_forgotten(aged, old, monkeypatch):
    blanks, blank = [], Reader._blank
    with worlddb.open(old, sync=False) as db:
        assert_reads(db)
        assert db.verify().problems == []
    shutil.rmtree(old / "index")
    monkeypatch.setattr(Reader, "_blank", lambda *arguments: blanks.append(0) or blank(*arguments))
    with worlddb.open(old, sync=False) as db:
        db._executor._store.index.read_mentions()
        assert db.world("a").count("event") == len(LEFT) - 1 and len(blanks) < 500
        assert_reads(db)
        assert db.verify().problems == []
    assert room(old)[1] < 1.2 * aged[1][-1][1]


def test_a_backup_is_no_larger_and_takes_more_writes(aged, old, tmp_path):
    with worlddb.open(old, sync=False) as db:
        db.backup(tmp_path / "copy")
    assert room(tmp_path / "copy")[0] <= aged[1][-1][0]
    with worlddb.open(tmp_path / "copy", sync=False) as copy:
        assert_reads(copy)
        ids = copy.world("b").add(list(map(str, range(1500))), vectors=VECTORS[:1500]).ids
        assert copy.world("b").search(vector=VECTORS[99], k=1)[0].id == ids[99]
        assert copy.verify().problems == []


@pytest.mark.parametrize("share", [0.3, 0.99, 0.9999])
def test_damage_to_a_thinned_file_is_reported(old, share):
    flip_bit(min(old.glob("ledger/segments/*.nodes"), key=lambda file: b"text7x" not in file.read_bytes()), share)
    with pytest.raises(worlddb.StoreCorrupt), worlddb.open(old) as db:
        assert not db.verify().ok
        db.backup(old.with_name("copy"))


@pytest.mark.parametrize("sealed", [nodes.SealedNodes, vectors.SealedVectors])
def test_writes_go_on_while_a_purge_rewrites_the_file_that_they_extend(db, path, monkeypatch, sealed):
    world, write, later = db.world("a"), sealed.write_without, []
    ids = world.add([f"text{row}x" for row in range(1100)], vectors=VECTORS[:1100]).ids

    def beside_a_writer(*arguments):
        written = write(*arguments)
        if not later:
            later.append(threading.Thread(target=world.add, args=[["y"] * 1100], kwargs={"vectors": VECTORS[-1100:]}))
            later[0].start()
            later[0].join(20)
            assert world.count() == 2199
        return written

    monkeypatch.setattr(sealed, "write_without", beside_a_writer)
    world.erase(ids[-1])
    db.optimize()
    assert not files_holding(path, b"text1099x") and not files_holding(path, VECTORS[1099].tobytes())
    assert not list(path.glob("ledger/segments/*.aside"))
    assert (world.count(), db.verify().problems) == (2199, [])


def test_a_purge_leaves_no_key_in_rocksdbs_own_files_and_does_not_reopen_it(db, path, monkeypatch):
    monkeypatch.setattr(Storage, "reopen", lambda _: pytest.fail("reopened"))
    ledger, world = db._executor._store.ledger, db.world("a")
    world.add("first")
    db.optimize()
    entity = world.entity("Zibbleworth")
    marks = ledger.node(ledger.number_of(bytes.fromhex(entity.id))).groups
    needles = [each for mark in marks for each in (mark, mark.hex().encode(), mark.hex().upper().encode())]
    db.optimize()
    assert any(
        file.name.startswith("MANIFEST") for each in needles for file in map(path.joinpath, files_holding(path, each))
    )
    world.erase(entity)
    db.optimize()
    assert not any(files_holding(path, each) for each in needles)
    db.close()
    assert not any(files_holding(path, each) for each in needles)
