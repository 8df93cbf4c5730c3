"""The wrapper around rocksdict, against each of that library's traps."""

import random
import shutil
from contextlib import closing

import pytest

from stores import flip_bit
from worlddb_ledger.errors import StoreCorrupt, Unavailable
from worlddb_ledger.overlay import Overlay
from worlddb_ledger.storage import Family, Storage

ROWS = {number.to_bytes(4): b"%0100d" % number for number in range(5000)}


@pytest.fixture
def storage(path):
    with closing(Storage(path, create=True)) as storage:
        yield storage


@pytest.fixture
def damaged(storage, path):
    storage.write({Family.NODES: ROWS})
    storage.flush()
    storage.close()
    flip_bit(max(path.glob("*.sst"), key=lambda file: file.stat().st_size))
    with closing(Storage(path)) as storage:
        yield storage


@pytest.fixture
def crashed_log(storage, path, tmp_path):
    """The write-ahead log in a copy of an open store, which is what a crash leaves."""
    for key in list(ROWS)[:100]:
        storage.write({Family.NODES: {key: ROWS[key]}, Family.HEADS: {key: b"head"}})
    storage.sync()
    (log,) = shutil.copytree(path, tmp_path / "crashed").glob("*.log")
    return log


def test_a_scan_raises_at_a_corrupt_block_and_does_not_stop_short(damaged):
    with pytest.raises(StoreCorrupt, match="backup"):
        list(damaged.scan(Family.NODES))


@pytest.mark.parametrize(
    "read",
    [
        lambda storage: list(storage.scan(Family.NODES)),
        lambda storage: storage.get_many(Family.NODES, list(ROWS)),
        lambda storage: [storage.get(Family.NODES, key) for key in ROWS],
    ],
    ids=["scan", "get_many", "get"],
)
def test_closing_releases_the_lock_while_an_error_is_still_held(damaged, path, read):
    with pytest.raises(StoreCorrupt) as held:
        read(damaged)
    damaged.close()
    with closing(Storage(path)) as again:
        assert again.get(Family.NODES, bytes(4)) == ROWS[bytes(4)]
    assert held.value.__traceback__


def test_closing_releases_the_lock_while_a_scan_is_half_read(storage, path):
    storage.write({Family.NODES: ROWS})
    scan = storage.scan(Family.NODES)
    next(scan)
    storage.close()
    Storage(path).close()
    with pytest.raises(Unavailable, match="not open"):
        list(scan)


def test_a_flipped_bit_in_the_write_ahead_log_is_reported(crashed_log):
    flip_bit(crashed_log)
    with pytest.raises(StoreCorrupt):
        Storage(crashed_log.parent)


def test_a_torn_tail_of_the_write_ahead_log_loses_only_that_whole_batch(crashed_log):
    crashed_log.write_bytes(crashed_log.read_bytes()[:-5])
    with closing(Storage(crashed_log.parent)) as storage:
        assert len(list(storage.scan(Family.NODES))) == len(list(storage.scan(Family.HEADS))) == 99


def test_a_missing_ledger_is_not_created_again(path, tmp_path):
    for follow_in in (None, tmp_path):
        with pytest.raises(StoreCorrupt, match="missing"):
            Storage(path, follow_in=follow_in)
    assert not path.exists()


def test_families_keep_their_keys_apart(storage):
    storage.write({family: {b"key": family.encode()} for family in Family})
    storage.write({Family.LOG: {b"key": None}})
    for family in Family:
        assert storage.get(family, b"key") == (None if family is Family.LOG else family.encode())


@pytest.mark.parametrize("seed", range(3))
def test_scans_of_storage_and_of_an_overlay_match_a_sorted_dict(storage, seed):
    draw = random.Random(seed)
    model = {draw.choice([b"a", b"b", b"c"]) + draw.randbytes(2): draw.randbytes(3) for _ in range(600)}
    storage.write({Family.TABLES: model})
    overlay, changed = Overlay(storage), dict(model)
    for key in draw.sample(sorted(model), 100) + [b"b" + draw.randbytes(2) for _ in range(100)]:
        changed[key] = draw.choice([None, b"new"])
        overlay.put_listed(key[:1], key[1:], changed[key])
    for source, rows in ((storage, model), (overlay, changed)):
        assert source.get_many(Family.TABLES, list(changed)) == [rows.get(key) for key in changed]
        listed = sorted((key[1:], value) for key, value in rows.items() if key[:1] == b"b" and value)
        for start in (b"", b"\x80", listed[7][0], listed[-7][0]):
            assert list(source.scan(Family.TABLES, b"b", start)) == [row for row in listed if row[0] >= start]
            below = [row for row in reversed(listed) if not start or row[0] <= start]
            assert list(source.scan(Family.TABLES, b"b", start, reverse=True)) == below
