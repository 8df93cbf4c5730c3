"""Vectors lie once, in the ledger, and a purge takes what was derived from them out of the index's files."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import worlddb
from stores import flip_bit, texts
from worlddb.index import index
from worlddb.index.vectors import ann_builder
from worlddb.jobs.purging import purge
from worlddb_kernels.routes import NOWHERE

ROWS, TOPICS = 3000, 30
_draw = np.random.default_rng(0)
VECTORS = (_draw.normal(size=(TOPICS, 40))[np.arange(ROWS) % TOPICS] + _draw.normal(0, 0.4, (ROWS, 40))).astype("f4")
ERASED = [0, 7, 8, 1500, ROWS - 1]


@pytest.fixture(scope="module", autouse=True)
def small_thresholds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ann_builder, "_IVF_FROM_ROWS", 2500)
        yield


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    path = tmp_path_factory.mktemp("indexed") / "store.wdb"
    with worlddb.open(path, embedder=None, sync=False) as db:
        ids = db.world("a").add(list(map(str, range(ROWS))), vectors={"image": VECTORS}).ids
        db.optimize()
    return path, np.array(ids)


@pytest.fixture
def ids(indexed, path):
    shutil.copytree(indexed[0], path)
    return indexed[1]


def space_of(db):
    return db._executor._store.view().spaces.by_name["image"]


def only(path, pattern):
    (file,) = path.glob(pattern)
    return file


def lists_of_rows(path):
    return np.fromfile(only(path, "index/lists-*"), np.uint16)


def unlisted(path):
    return np.flatnonzero(lists_of_rows(path) == NOWHERE).tolist()


def finds(db, row, plan):
    return texts(db.world("a").search(vector=VECTORS[row], space="image", k=1, plan=plan)) == [str(row)]


def test_the_index_holds_no_copy_of_a_vector(ids, path):
    holders = [file for file in path.rglob("*") if file.is_file() and VECTORS[5].tobytes() in file.read_bytes()]
    assert [file.suffix for file in holders] == [".vectors"]
    assert sum(file.stat().st_size for file in path.glob("index/*.column")) < VECTORS.nbytes


@pytest.mark.parametrize("has_index", [True, False])
def test_a_damaged_segment_is_never_served(ids, path, has_index):
    flip_bit(only(path, "ledger/segments/*.vectors"))
    if not has_index:
        shutil.rmtree(path / "index")
    with worlddb.open(path) as db:
        for plan in ("exact", "codes", "ivf"):
            with pytest.raises(worlddb.StoreCorrupt, match="segment"):
                finds(db, ROWS // 2, plan)
        assert "segment" in db.verify().problems[0]


def test_an_index_does_not_fit_a_backup_that_left_rows_out(ids, path, tmp_path):
    with worlddb.open(path) as db:
        db.world("a").erase(ids[0])
        db.backup(tmp_path / "copy")
    shutil.copytree(path / "index", tmp_path / "copy" / "index", dirs_exist_ok=True)
    with worlddb.open(tmp_path / "copy") as copy:
        assert finds(copy, 9, "exact") and copy.verify().problems == []


def test_a_purge_wipes_codes_and_entries_in_place(ids, path):
    codes, lists = only(path, "index/codes-*"), only(path, "index/ivf-*")
    codes_before, before = np.fromfile(codes, np.uint8).reshape(ROWS, -1), lists_of_rows(path)
    with worlddb.open(path, sync=False) as db, worlddb.open(path, read_only=True) as follower:
        assert finds(db, 1, "ivf") and finds(db, 1, "hnsw") and finds(follower, 1, "exact")
        db.world("a").erase(ids[ERASED].tolist())
        db.optimize()
        assert all(finds(each, 9, plan) for each in (db, follower) for plan in ("exact", "codes", "ivf"))
        assert db.verify().problems == [] and not list(path.glob("index/hnsw-*"))
        if (maps := Path("/proc/self/maps")).exists():
            assert not [line for line in maps.read_text().splitlines() if str(path) in line and "vectors (del" in line]
    codes_before[ERASED], before[ERASED] = 0, NOWHERE
    assert codes.read_bytes() == codes_before.tobytes()
    assert lists_of_rows(path).tolist() == before.tolist()
    with worlddb.open(path) as db:
        assert finds(db, 9, "ivf") and db.verify().problems == [] and lists.exists()


def test_means_go_once_half_of_their_rows_are_erased(ids, path):
    codes, lists = only(path, "index/codes-*"), only(path, "index/ivf-*")
    with worlddb.open(path, sync=False) as db:
        db.world("a").erase(ids[::TOPICS].tolist())
        db.optimize()
        assert (codes.exists(), lists.exists(), len(unlisted(path))) == (True, False, 100)
        db.world("a").erase(ids[50:].tolist())
        purge(db._executor._store)
        assert not codes.exists() and not space_of(db).codes.codebook.direction.any()
        assert finds(db, 9, "codes") and db.verify().problems == []


def test_a_rebuild_derives_nothing_from_what_awaits_a_purge(ids, path):
    with worlddb.open(path, sync=False) as db:
        db.world("a").erase(ids[ERASED].tolist())
        db.rebuild()
        assert finds(db, 9, "ivf") and unlisted(path) == ERASED
        blank = ~np.fromfile(only(path, "index/codes-*"), np.uint8).reshape(ROWS, -1).any(axis=1)
        assert np.flatnonzero(blank).tolist() == ERASED


def test_an_index_that_is_being_built_leaves_out_what_is_purged_meanwhile(ids, path, monkeypatch):
    build = ann_builder.build

    def overtaken(*arguments):
        built = build(*arguments)
        db.world("a").erase(ids[ERASED].tolist())
        purge(db._executor._store)
        return built

    with worlddb.open(path, sync=False) as db:
        db.rebuild()
        monkeypatch.setattr(ann_builder, "build", overtaken)
        assert finds(db, 9, "ivf")
        assert unlisted(path) == ERASED


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_purge_that_stops_before_its_manifest_is_finished_later(ids, path, tmp_path, monkeypatch, is_killed):
    def fail(*_):
        shutil.copytree(path, tmp_path / "killed", dirs_exist_ok=True)
        raise OSError(28, "No space left on device")

    def finish(db):
        db.optimize()
        assert finds(db, 9, "codes") and finds(db, 9, "ivf") and db.verify().problems == []
        assert not space_of(db).codes.column.take(np.array(ERASED)).any()

    with worlddb.open(path, sync=False) as db:
        db.world("a").erase(ids[ERASED].tolist())
        with monkeypatch.context() as patch, pytest.raises(worlddb.Unavailable):
            patch.setattr(index, "write_manifest", fail)
            db.optimize()
        if not is_killed:
            finish(db)
    with worlddb.open(tmp_path / "killed" if is_killed else path) as db:
        finish(db)


def test_a_purge_during_a_check_raises_no_false_alarm(ids, path):
    def purge_once(step, *_):
        if step == "vectors" and not db.stats().erased:
            db.world("a").erase(ids[0])
            db.optimize()

    with worlddb.open(path, sync=False) as db:
        assert (db.verify(progress=purge_once).problems, db.stats().erased) == ([], 1)
