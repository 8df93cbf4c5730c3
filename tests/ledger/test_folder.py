"""Which folders open as stores, who may own one, and what opening and closing leave on the disk."""

import shutil

import pytest

import worlddb
from stores import contents, run_python


@pytest.fixture
def closed(path):
    with worlddb.open(path, embedder=None) as db:
        db.world("a").add("kept", vectors=[1, 0])
    return path


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize(
    ("marker", "error", "cause"),
    [('{"worlddb_format":99}', worlddb.InvalidInput, "version 99"), ("junk", worlddb.StoreCorrupt, "FORMAT")],
)
def test_an_unknown_format_is_refused_untouched(closed, marker, error, cause, read_only):
    (closed / "FORMAT").write_text(marker)
    before = contents(closed)
    with pytest.raises(error, match=cause):
        worlddb.open(closed, read_only=read_only)
    assert contents(closed) == before


def test_a_file_or_a_folder_of_other_things_is_refused_untouched(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(worlddb.InvalidInput, match="not a WorldDB store"):
        worlddb.open(tmp_path)
    with pytest.raises(worlddb.InvalidInput, match="is a file"):
        worlddb.open(tmp_path / "thesis.txt")
    with pytest.raises(worlddb.Unavailable, match="Not a directory"):
        worlddb.open(tmp_path / "thesis.txt" / "store")
    with pytest.raises(worlddb.InvalidInput, match="UTF-8"):
        worlddb.open(tmp_path / "caf\udce9")
    assert contents(tmp_path) == {"thesis.txt": b"mine"}


def test_a_read_only_open_creates_nothing(closed, tmp_path):
    before = contents(tmp_path)
    with pytest.raises(worlddb.InvalidInput, match="no store"):
        worlddb.open(tmp_path / "absent", read_only=True)
    with worlddb.open(closed, read_only=True) as db:
        assert db.world().count() == 1
    assert contents(tmp_path) == before


def test_a_second_writer_is_told_the_ways_out_and_the_owner_goes_on(db, path):
    with pytest.raises(worlddb.StoreLocked, match=r"read_only=True.*shared=True"):
        worlddb.open(path)
    script = """
        import sys, worlddb
        try:
            worlddb.open(sys.argv[1])
        except worlddb.StoreLocked:
            print("locked")
    """
    assert run_python(script, path) == "locked\n"
    assert db.world().add("still mine").tx == 1


def test_closing_leaves_no_write_ahead_log_to_replay(closed):
    assert sum(log.stat().st_size for log in (closed / "ledger").glob("*.log")) == 0
    assert list((closed / "ledger").glob("*.sst"))


def test_a_store_that_lost_its_ledger_is_not_taken_for_a_new_one(closed):
    shutil.rmtree(closed / "ledger")
    for _ in range(2):
        with pytest.raises(worlddb.StoreCorrupt, match="missing"):
            worlddb.open(closed)


def test_a_creation_that_was_cut_short_is_finished(path):
    path.mkdir()
    (path / "FORMAT.new").touch()
    with worlddb.open(path, embedder=None) as db:
        assert db.world().add("first").tx == 1


def test_a_handle_that_is_dropped_unlocks_the_store(path):
    worlddb.open(path, embedder=None).world().add("kept")
    with worlddb.open(path) as db:
        assert db.world().count() == 1
