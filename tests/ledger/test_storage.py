"""The wrapper around rocksdict, against each of that library's traps."""

import random
import shutil
from contextlib import closing

import pytest

from stores import contents, flip_bit
from worlddb_ledger.errors import StoreCorrupt, Unavailable
from worlddb_ledger.log.overlay import Overlay
from worlddb_ledger.rocks import tuning
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.rocks.storage import Storage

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


@pytest.fixture
def unsynced_log(storage, path, tmp_path):
    """Like `crashed_log`, with 60 more batches that were never synced. Each of those fills an eighth of a block."""
    commit(storage, range(100))
    storage.sync()
    (log,) = path.glob("*.log")
    commit(storage, [100], 32768 - log.stat().st_size)
    assert log.stat().st_size == 32768
    commit(storage, range(101, 160), 4096)
    return shutil.copytree(path, tmp_path / "crashed") / log.name


def commit(storage, numbers, record_bytes=140):
    for key in (number.to_bytes(4) for number in numbers):
        framing_bytes = 36 if record_bytes < 16384 else 37
        storage.write({Family.NODES: {key: b"n" * (record_bytes - framing_bytes - 4)}, Family.HEADS: {key: b"head"}})


def recovered(folder, **options):
    """How many batches come back. They must be the first ones, each whole."""
    with closing(Storage(folder, **options)) as storage:
        nodes, heads = ([int.from_bytes(key) for key, _ in storage.scan(each)] for each in (Family.NODES, Family.HEADS))
    assert nodes == heads == list(range(len(heads)))
    return len(heads)


def overwrite(file, offset, data):
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(data)


@pytest.mark.parametrize(
    "damage",
    [
        flip_bit,
        lambda log: flip_bit(log, 0.9999),
        lambda log: overwrite(log, 0, bytes(4096)),
        lambda log: log.write_bytes(log.read_bytes()[:-5]),
        lambda log: log.write_bytes(b""),
        lambda log: log.unlink(),
    ],
    ids=["flipped", "flipped in the last batch", "zeroed", "cut", "emptied", "deleted"],
)
def test_damage_to_what_was_synced_is_reported_and_nothing_is_touched(crashed_log, tmp_path, damage):
    damage(crashed_log)
    before = contents(crashed_log.parent)
    for follow_in in (None, tmp_path / "follower"):
        with pytest.raises(StoreCorrupt, match="backup"):
            Storage(crashed_log.parent, follow_in=follow_in)
    assert contents(crashed_log.parent) == before


def test_no_flipped_bit_in_a_synced_batch_passes(crashed_log):
    whole = crashed_log.read_bytes()
    # The first and the last batch, with their framing: a wrong length looks like a log that ends early.
    for place in [*range(24), *range(len(whole) * 99 // 100, len(whole) * 99 // 100 + 24)]:
        crashed_log.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with pytest.raises(StoreCorrupt):
            Storage(crashed_log.parent)


def test_a_log_that_is_missing_after_one_family_was_flushed_is_reported(storage, path, tmp_path):
    commit(storage, range(100))
    (log,) = path.glob("*.log")
    storage._db.families[Family.HEADS].flush()
    commit(storage, range(100, 110))
    storage.sync()
    copy = shutil.copytree(path, tmp_path / "copy")
    assert recovered(shutil.copytree(path, tmp_path / "whole")) == 110
    (copy / log.name).unlink()
    with pytest.raises(StoreCorrupt):
        Storage(copy)


def test_a_crash_while_opening_loses_nothing(storage, path):
    commit(storage, range(100))
    storage.close()
    before = set(path.glob("OPTIONS-*"))
    Storage(path).close()
    for options in set(path.glob("OPTIONS-*")) - before:
        options.unlink()
    assert list(path.glob("OPTIONS-*")) and recovered(path) == 100


def test_a_manifest_that_has_lost_its_last_edit_is_reported(storage, path):
    commit(storage, range(100))
    storage.sync()
    for family in (Family.HEADS, Family.NODES):
        storage._db.families[family].flush()
    storage.close()
    (manifest,) = path.glob("MANIFEST-*")
    manifest.write_bytes(manifest.read_bytes()[:-3])
    with pytest.raises(StoreCorrupt):
        assert recovered(path) == 100


@pytest.mark.parametrize("is_synced", [False, True])
def test_a_garbled_edit_of_the_manifest_is_dropped_only_if_nothing_came_of_it(
    storage, path, tmp_path, monkeypatch, is_synced
):
    # Stores of format 1 appended their edits.
    monkeypatch.setattr(tuning, "MANIFEST_BYTES", 1 << 30)
    storage.reopen()
    commit(storage, range(100))
    storage.sync()
    (manifest,) = (before := shutil.copytree(path, tmp_path / "before")).glob("MANIFEST-*")
    # Heads first, so that the watermark alone would not miss the nodes.
    storage._db.families[Family.HEADS].flush()
    length = (path / manifest.name).stat().st_size
    storage.flush()
    storage.close()
    if not is_synced:
        shutil.copy(next(before.glob("*.log")), path)
    for place, garbage in ((6, b"\x05"), (12, b"garbage")):
        copy = shutil.copytree(path, tmp_path / str(place))
        overwrite(copy / manifest.name, length + place, garbage)
        if is_synced:
            with pytest.raises(StoreCorrupt):
                Storage(copy)
        else:
            assert recovered(copy) == recovered(copy) == 100


def test_a_synced_write_after_the_last_head_is_covered_too(storage, path, tmp_path):
    commit(storage, range(3))
    storage.write({Family.SETTINGS: {b"setting": b"value"}})
    storage.sync()
    (log,) = shutil.copytree(path, tmp_path / "crashed").glob("*.log")
    flip_bit(log, 0.999)
    with pytest.raises(StoreCorrupt):
        Storage(log.parent)


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda log: log.write_bytes(log.read_bytes()[:-5]), 159),
        (lambda log: overwrite(log, 32768 + 8192, random.Random(1).randbytes(4096)), 103),
        (lambda log: overwrite(log, 32768 + 8192 + 100, b"garbage"), 103),
        (lambda log: overwrite(log, 32768 + 8192, bytes(4096)), 103),
        (lambda log: overwrite(log, 32768 + 8192 + 6, b"\x05"), 103),
    ],
    ids=[
        "torn",
        "garbage",
        "garbage inside a batch",
        "a hole with whole batches after it",
        "a kind that hangs RocksDB",
    ],
)
def test_what_a_power_loss_leaves_after_the_last_sync_is_dropped(unsynced_log, damage, expected):
    damage(unsynced_log)
    assert recovered(unsynced_log.parent) == recovered(unsynced_log.parent) == expected


def test_a_log_that_ends_early_takes_the_next_log_with_it(unsynced_log):
    whole = unsynced_log.read_bytes()
    unsynced_log.write_bytes(whole[:32768])
    unsynced_log.with_stem(f"{int(unsynced_log.stem) + 20:06}").write_bytes(whole[65536:])
    assert recovered(unsynced_log.parent) == 101


def test_a_follower_reads_after_a_power_loss_and_then_follows_the_next_owner(unsynced_log, tmp_path):
    overwrite(unsynced_log, 32768 + 100, b"garbage")
    with closing(Storage(unsynced_log.parent, follow_in=tmp_path / "follower")) as follower:
        follower.catch_up()
        assert len(list(follower.scan(Family.HEADS))) == 101
        with closing(Storage(unsynced_log.parent)) as owner:
            for number in (101, 102):
                commit(owner, [number])
                follower.catch_up()
                assert len(list(follower.scan(Family.HEADS))) == number + 1


@pytest.mark.parametrize("damage", [flip_bit, lambda file: file.unlink()], ids=["flipped", "deleted"])
def test_the_watermark_is_optional_and_is_made_again(crashed_log, damage):
    watermark = crashed_log.with_name("SYNCED")
    before = watermark.read_bytes()
    damage(watermark)
    assert recovered(crashed_log.parent) == 100
    assert watermark.read_bytes() == before


@pytest.mark.parametrize("offset", [6, 100], ids=["framing", "batch"])
def test_without_a_watermark_any_garbage_is_reported(unsynced_log, offset):
    unsynced_log.with_name("SYNCED").unlink()
    overwrite(unsynced_log, 32768 + offset, b"\x05")
    with pytest.raises(StoreCorrupt):
        Storage(unsynced_log.parent)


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


def test_the_used_prefixes_are_those_that_a_scan_finds(storage):
    chance = random.Random(3)
    keys = [bytes(chance.choices(range(9), k=3)) for _ in range(60)]
    storage.write({Family.TABLES: dict.fromkeys(keys, b"")})
    prefixes = [bytes(chance.choices(range(10), k=chance.randint(1, 4))) for _ in range(300)]
    wanted = {prefix for prefix in prefixes if list(storage.scan(Family.TABLES, prefix))}
    assert storage.used_prefixes(Family.TABLES, prefixes) == wanted != set()


def test_a_look_for_prefixes_raises_at_a_corrupt_block(damaged):
    with pytest.raises(StoreCorrupt, match="backup"):
        damaged.used_prefixes(Family.NODES, ROWS)
