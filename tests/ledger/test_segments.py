"""Nodes and vectors read the same from segments as from RocksDB, and a purge rewrites only what it touches."""

import numpy as np
import pytest

import worlddb
from stores import contents, every_node, flip_bit, texts
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.segments import nodes, sealing, vectors

VECTORS = np.random.default_rng(0).normal(size=(9000, 8)).astype(np.float32)


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(nodes, "FILE_BYTES", 64 << 10)
    monkeypatch.setattr(vectors, "FILE_BYTES", 1)


def fill(db, sizes):
    ids = []
    for size in sizes:
        rows = range(len(ids), len(ids) + size)
        ids += db.world("a").add([f"text{row}x" for row in rows], vectors=VECTORS[rows]).ids
    return ids


def segments(path):
    return contents(path / "ledger" / "segments")


def stored_vectors(db, ids):
    ledger = db._executor._store.ledger
    return [each[8:] for each in ledger.vectors(0, [ledger.number_of(bytes.fromhex(id)) for id in ids])]


@pytest.mark.long
@pytest.mark.parametrize("sizes", [[9000], [1, 5, 3000, 1, 1, 2000, 3992], [300] * 30])
def test_all_reads_back_however_it_arrived(path, sizes):
    with worlddb.open(path, embedder=None, sync=False) as db, worlddb.open(path, read_only=True) as follower:
        ids = fill(db, sizes)
        for each in (db, follower):
            assert texts(every_node(each.world("a"))) == [f"text{row}x" for row in range(9000)]
            assert stored_vectors(each, ids) == [row.tobytes() for row in VECTORS]
        assert len([name for name in segments(path) if name.endswith(".vectors")]) > 1
    with worlddb.open(path) as db:
        assert db.verify().problems == []


def test_small_commits_make_no_segment_until_enough_wait(db, path, monkeypatch):
    monkeypatch.setattr(sealing, "NODES_MIN", 10)
    fill(db, [1] * 7)
    assert not segments(path)
    db.world("a").add("the tenth node, with the two worlds")
    assert b"text0x" in b"".join(segments(path).values())


def test_a_purge_rewrites_only_the_files_that_held_what_was_erased(db, path):
    ids = fill(db, [1500] * 6)
    db.optimize()
    before = segments(path)
    db.world("a").erase(ids[5000])
    db.optimize()
    after = segments(path)
    assert sorted(name.split(".")[1] for name in before.keys() - after.keys()) == ["nodes", "passages", "vectors"]
    assert all(after[name] == data for name, data in before.items() if name in after)
    everything = b"".join(filter(None, contents(path).values()))
    assert b"text5000x" not in everything and VECTORS[5000].tobytes() not in everything
    assert (db.world("a").count(), db.verify().problems) == (8999, [])


def test_erasing_all_gives_the_room_back_and_later_rows_follow_on(db, path):
    fill(db, [9000])
    db.world("a").erase_all()
    db.optimize()
    assert not any(data for name, data in segments(path).items() if name.endswith(".vectors"))
    ids = fill(db, [2000])
    assert stored_vectors(db, ids) == [row.tobytes() for row in VECTORS[:2000]]
    assert db.world("a").search(vector=VECTORS[7], k=1)[0].id == ids[7]


@pytest.mark.parametrize("suffix", ["nodes", "vectors", "passages"])
@pytest.mark.parametrize(
    "damage", [flip_bit, lambda file: file.write_bytes(file.read_bytes()[:-1]), lambda file: file.unlink()]
)
def test_a_damaged_segment_is_corrupt_and_never_a_wrong_answer(path, tmp_path, suffix, damage):
    with worlddb.open(path, embedder=None, sync=False) as db:
        fill(db, [2000])
    damage(max(path.glob(f"ledger/segments/*.{suffix}"), key=lambda file: file.stat().st_size))
    with pytest.raises(worlddb.StoreCorrupt, match="segment"), worlddb.open(path) as db:
        assert not db.verify().ok
        db.world("a").export(tmp_path / "out.jsonl")


def test_what_a_crash_left_beyond_the_manifest_is_dropped(path):
    with worlddb.open(path, embedder=None, sync=False) as db:
        fill(db, [2000])
    before = segments(path)
    for name in [*before, "unnamed.nodes"]:
        with (path / "ledger" / "segments" / name).open("ab") as file:
            file.write(b"never committed")
    worlddb.open(path).close()
    assert segments(path) == before


@pytest.mark.parametrize("method", ["get", "get_many"])
def test_a_read_that_a_purge_overtakes_finds_the_stub(db, path, monkeypatch, method):
    ids = fill(db, [1500])
    with worlddb.open(path, read_only=True) as follower:
        ledger = follower._executor._store.ledger
        number, read = ledger.number_of(bytes.fromhex(ids[5])), getattr(ledger.storage, method)

        def overtaken(family, wanted):
            found = read(family, wanted)
            if family is Family.NODES and db.world("a").count() == 1500:
                db.world("a").erase(ids[5])
                db.optimize()
                ledger.follow()
            return found

        monkeypatch.setattr(ledger.storage, method, overtaken)
        assert (ledger.node(number) if method == "get" else ledger.nodes([number])[0]).body is None


def test_a_file_systems_own_folder_among_the_segments_is_passed_over(db, path):
    ids = fill(db, [1500])
    (path / "ledger" / "segments" / "@eaDir").mkdir()
    db.world("a").erase(ids[5])
    db.optimize()
    db.close()
    with worlddb.open(path) as again:
        assert (again.world("a").count(), again.verify().problems) == (1499, [])
