"""Projections give the same results in every state, and are restored from the ledger when damaged."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import pytest

import worlddb
from stores import every_node, flip_bit, run_python
from worlddb.index import postings
from worlddb.index.arrays import Checked
from worlddb.index.fields import FIELD_KEY
from worlddb.index.postings import Table
from worlddb.index.segments import Segment, merged, save_merged
from worlddb_ledger.log.reader import Reader

_draw = np.random.default_rng(0)
VECTORS = (_draw.normal(size=(50, 64))[np.arange(9000) % 50] + _draw.normal(0, 0.5, (9000, 64))).astype(np.float32)

DAMAGE = {
    "emptied": lambda file: file.write_bytes(b""),
    "cut short": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "deleted": lambda file: file.unlink(),
    "flipped bit": flip_bit,
}


def fill(world, start, end):
    rows = [
        {"content": f"note n{n} topic{n % 7} " + "word " * (n % 5), "metadata": {"n": n}, "at": str(2000 + n % 20)}
        for n in range(start, end)
    ]
    world.add(rows, vectors=VECTORS[start:end])


def results(world, k=10):
    return [
        world.count(),
        world.search("note topic3 word n17", k=k),
        world.search(vector=VECTORS[5], k=k, exact=True),
        world.search("topic2", vector=VECTORS[9], k=k, exact=True, valid_at="2010"),
        world.list(where={"n": {"$gte": 40}}, limit=k, newest_first=True),
    ]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A closed store of 500 writes, and what reads of all of them return."""
    path = tmp_path_factory.mktemp("saved") / "store.wdb"
    with worlddb.open(path, embedder=None, sync=False) as db:
        for number in range(500):
            fill(db.world("a"), number, number + 1)
        return path, results(db.world("a"), 500)


@pytest.fixture
def expected(saved, path):
    shutil.copytree(saved[0], path)
    return saved[1]


@pytest.fixture
def nodes_read(monkeypatch):
    numbers, real_nodes = [], Reader.each_node
    monkeypatch.setattr(
        Reader, "each_node", lambda reader, wanted: numbers.extend(wanted) or real_nodes(reader, wanted)
    )
    return numbers


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("files", ["*", "MANIFEST", "*.segment", "spans-*", "lengths-*", "times-*"])
def test_damaged_projections_are_rebuilt_and_lose_nothing(path, expected, damage, files):
    assert [DAMAGE[damage](file) for file in list((path / "index").glob(files))]
    for read_only in (True, False):
        with worlddb.open(path, read_only=read_only) as db:
            assert results(db.world("a"), 500) == expected
    assert expected[0] == len(expected[1]) == len(expected[2]) == 500


def test_damage_that_a_save_meets_is_repaired_and_stores_nothing_twice(path, expected):
    for file in (path / "index").glob("*.segment"):
        flip_bit(file)
    with worlddb.open(path, sync=False) as db:
        db.world("b").add(["other"] * 5000)
        db.optimize()
        assert (results(db.world("a"), 500), db.world("b").count()) == (expected, 5000)


def test_projections_deleted_under_an_open_store_are_saved_again(path, expected):
    with worlddb.open(path) as db:
        shutil.rmtree(path / "index")
        db.world("b").add("other")
        db.optimize()
        assert (results(db.world("a"), 500), db.stats().index_error) == (expected, None)


def test_projections_of_another_store_are_not_believed(saved, path):
    with worlddb.open(path, embedder=None, sync=False) as db:
        for _ in range(501):
            db.world("a").add("mine")
    shutil.copytree(saved[0] / "index", path / "index", dirs_exist_ok=True)
    with worlddb.open(path) as db:
        assert (db.world("a").search("note"), len(db.world("a").search("mine", k=600))) == ([], 501)


def test_projections_that_cannot_be_saved_are_reported_and_reads_go_on(db, path):
    (path / "index").write_text("in the way")
    db.world().add("note")
    with pytest.raises(worlddb.Unavailable, match="could not be saved"):
        db.optimize()
    assert db.stats().index_error and len(db.world().search("note")) == 1
    (path / "index").unlink()
    db.optimize()
    assert db.stats().index_error is None


def test_opening_does_not_replay_the_ledger(path, expected, nodes_read):
    with worlddb.open(path) as db:
        assert (len(db.world("a").search("note", vector=VECTORS[0], k=3)), nodes_read) == (3, [])


def test_opening_after_a_crash_replays_only_the_tail(path, expected, nodes_read):
    script = "import os, sys, worlddb; db = worlddb.open(sys.argv[1]); db.world('a').add(['late'] * 4); os._exit(0)"
    run_python(script, path)
    with worlddb.open(path) as db:
        assert (db.world("a").count(), len(nodes_read)) == (504, 4)


@pytest.mark.long
def test_results_hold_through_saves_merges_rebuilds_and_reopening_while_threads_work(path):
    def write(db):
        for start in range(0, 9000, 300):
            fill(db.world("b"), start, start + 300)
            assert db.world("b").search(f"n{start + 299}")[0].metadata == {"n": start + 299}

    def read(db):
        while not done.wait(0.01):
            assert results(db.world("a")) == before
            assert db.world("b").count() % 300 == 0

    done = threading.Event()
    with worlddb.open(path, embedder=None, sync=False) as db, ThreadPoolExecutor(2) as pool:
        fill(db.world("a"), 0, 3000)
        before = results(db.world("a"))
        reading, writing = pool.submit(read, db), pool.submit(write, db)
        try:
            for upkeep in (db.optimize, db.rebuild, db.optimize):
                upkeep()
            writing.result()
        finally:
            done.set()
        reading.result()
        others = results(db.world("b"))
        for upkeep in (db.optimize, db.rebuild):
            upkeep()
            assert (results(db.world("a")), results(db.world("b"))) == (before, others)
    with worlddb.open(path) as db:
        assert (results(db.world("a")), results(db.world("b"))) == (before, others)
        assert [node.metadata["n"] for node in every_node(db.world("b"))] == list(range(9000))


def test_a_search_by_codes_agrees_with_an_exact_one_and_that_with_numpy(path):
    unit = VECTORS[:5100] / np.linalg.norm(VECTORS[:5100], axis=1, keepdims=True)
    with worlddb.open(path, embedder=None, sync=False) as db:
        fill(db.world("a"), 0, 5000)
        fill(db.world("b"), 0, 500)
    for damaged in (False, True):
        (codes,) = (path / "index").glob("codes-*")
        if damaged:
            codes.write_bytes(bytes(codes.stat().st_size))
        with worlddb.open(path, sync=False) as db:
            world, agreed = db.world("a"), 0
            if not damaged:
                fill(world, 5000, 5100)
            for row in range(4990, 5010):
                exact, quick = (world.search(vector=unit[row], exact=exact) for exact in (True, False))
                assert [hit.score for hit in exact] == pytest.approx(np.sort(unit @ unit[row])[:-11:-1], abs=1e-5)
                assert {hit.world for hit in quick} == {"a"}
                agreed += len({hit.id for hit in exact} & {hit.id for hit in quick})
            assert agreed >= 190


def test_a_follower_repairs_damage_in_files_that_it_has_just_taken_up(db, path):
    with worlddb.open(path, read_only=True) as follower:
        db.world("a").add("note")
        db.optimize()
        flip_bit(next((path / "index").glob("lengths-*")))
        assert len(follower.world("a").search("note")) == 1


@pytest.mark.parametrize("piece_docs", [1, 7, 5000, 10**6])
def test_a_merge_that_is_written_in_pieces_equals_one_made_in_memory(tmp_path, monkeypatch, piece_docs):
    monkeypatch.setattr(postings, "_PIECE_DOCS", piece_docs)
    draw, parts = np.random.default_rng(piece_docs), []
    for first, count in ((0, 40_000), (40_000, 0), (40_000, 300), (40_300, 9000)):
        docs = np.arange(first, first + count, dtype=np.uint32)
        tags = Table.of(draw.zipf(1.3, count).clip(max=300).astype(np.uint64), docs)
        words = tags._replace(counts=Checked(draw.integers(1, 9, count, np.uint8)))
        parts.append(Segment(first, first + count, words, tags, Table.of(np.empty(0, FIELD_KEY), docs[:0])))
    saved, plain = save_merged(parts, tmp_path), merged(parts)
    assert saved[:2] == plain[:2]
    for ours, theirs in zip(chain(*saved[2:5]), chain(*plain[2:5]), strict=True):
        assert np.array_equal(ours.whole(), theirs.whole())
