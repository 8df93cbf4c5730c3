"""A bad call raises one of our errors, names its cause, and writes nothing."""

from datetime import datetime
from functools import partial
from pathlib import Path

import pytest

import worlddb
from stores import HashedWords

NAN = float("nan")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"items": ["fine", {"contnet": "slip"}]}, "Item 1.*contnet"),
        ({"items": ["fine", 7]}, "Item 1.*int"),
        ({"items": None}, "NoneType"),
        ({"items": "x" * 1_000_001}, "limit"),
        ({"at": "last Tuesday"}, "last Tuesday"),
        ({"at": "2026-02-30"}, "day"),
        ({"at": "03/04/2026"}, "ISO 8601"),
        ({"at": 1750000000}, "int"),
        ({"vectors": [NAN, 1]}, "NaN"),
        ({"vectors": [float("inf"), 1]}, "infinite"),
        ({"vectors": [0, 0]}, "zeros"),
        ({"vectors": [1e30, 1]}, "too large"),
        ({"vectors": [1e-22, 0]}, "too small"),
        ({"vectors": [1, 2, 3]}, "3 dimensions.*have 2"),
        ({"vectors": [[1, 0], [0, 1]]}, "1 items and 2 vectors"),
        ({"vectors": [[1, 0], [1]]}, "one length"),
        ({"vectors": ["a", "b"]}, "numbers"),
        ({"vectors": 5}, "shape"),
        ({"metadata": {"a": NAN}}, "metadata.a"),
        ({"metadata": {"a": 2**64}}, "64 bits"),
        ({"metadata": {"a": {1}}}, "set"),
        ({"metadata": {1: "a"}}, "key"),
        ({"metadata": {"a\x00": 1, "a\ud800": 2}}, "two keys"),
        ({"metadata": {"a": "x" * 70_000}}, "limit"),
        ({"key": ""}, "key is empty"),
        ({"session": "a\x00"}, "NUL"),
        ({"type": "world"}, "reserved"),
    ],
)
def test_a_bad_write_names_its_cause_and_stores_nothing(db, arguments, cause):
    db.world("a").add("first", vectors=[1, 0])
    head = db.head()
    with pytest.raises(worlddb.InvalidInput, match=cause):
        db.world("new").add(**{"items": "note", **arguments})
    assert db.head() == head
    db.world("a").add("second")
    assert (db.stats().worlds, db.stats().nodes) == (1, 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"where": {"n": {"$between": [5, 8]}}}, r"\$between"),
        ({"where": {"$nor": []}}, r"\$nor"),
        ({"where": {"$or": []}}, r"\$or"),
        ({"where": {"n": {"gte": 5}}}, "gte"),
        ({"where": {"n": {"$in": 5}}}, "list"),
        ({"where": {"n": {"$gt": None}}}, "number or a string"),
        ({"where": {"n": [1]}}, r"\$in"),
        ({"where": "n > 5"}, "dict"),
        ({"valid_at": "soon"}, "valid_at"),
        ({"known_at": 99}, "last commit"),
        ({"known_at": True}, "known_at"),
        ({"k": 0}, "k must"),
        ({"lanes": ["smell"]}, "smell"),
        ({"query": " "}, "empty"),
        ({"query": None}, "nothing to search"),
        ({"vector": [NAN, 1]}, "NaN"),
        ({"vector": [1, 2, 3]}, "3 dimensions"),
    ],
)
def test_a_bad_read_names_its_cause_even_in_an_empty_world(db, arguments, cause):
    db.world("a").add("note", vectors=[1, 0])
    for name in ("a", "empty"):
        with pytest.raises(worlddb.InvalidInput, match=cause):
            db.world(name).search(**{"query": "note", **arguments})


@pytest.mark.parametrize("name", ["/a", "a/", "a//b", ("a", ""), ("a", None), "a\x00", 7, "a/" * 300 + "a"])
def test_a_bad_path_is_refused(db, name):
    with pytest.raises(worlddb.InvalidInput, match="path"):
        db.world(name)


def test_a_closed_store_says_so(db):
    db.close()
    with pytest.raises(worlddb.InvalidInput, match="closed"):
        db.world().add("note")


def test_a_clock_with_no_zone_stores_nothing(path):
    with pytest.raises(worlddb.InvalidInput, match="zone"):
        worlddb.open(path, embedder=None, clock=datetime.now)
    with worlddb.open(path, embedder=None) as db:
        assert db.head().tx == 0


def test_a_model_that_cannot_be_loaded_stores_nothing_not_even_its_name(path, tmp_path):
    with worlddb.open(path, embedder=tmp_path / "absent") as db, pytest.raises(worlddb.Unavailable, match="absent"):
        db.world().add("note")
    with worlddb.open(path, embedder=None) as db:
        assert db.world().add("note").tx == 1


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("other", [HashedWords("other"), HashedWords(dimensions=64), None, "Xenova/all-MiniLM-L6-v2"])
def test_another_embedder_raises_at_open(path, other, read_only):
    with worlddb.open(path, embedder=HashedWords()) as db:
        db.world().add("note")
    with pytest.raises(worlddb.InvalidInput, match="hashed-words"):
        worlddb.open(path, embedder=other, read_only=read_only)
    with worlddb.open(path, embedder=HashedWords()) as db:
        assert len(db.world().search("note", lanes=["vectors"])) == 1


def test_a_store_opened_without_its_embedder_object_rebuilds_but_does_not_write(path):
    with worlddb.open(path, embedder=HashedWords()) as db:
        db.world().add("note")
    with worlddb.open(path) as db:
        db.rebuild()
        with pytest.raises(worlddb.Unavailable, match="embedder="):
            db.world().add("more")
        assert db.stats().vectors == len(db.world().search("note", lanes=["words"])) == 1


def test_a_home_folder_that_does_not_exist_is_invalid_input():
    with pytest.raises(worlddb.InvalidInput):
        worlddb.open("~nobody-of-this-name/store")


@pytest.mark.parametrize("url", ["http://127.0.0.1:7411", Path("https://127.0.0.1"), "127.0.0.1:7411", "s3://bucket/a"])
def test_a_url_is_no_path(db, tmp_path, monkeypatch, url):
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    for call in (partial(worlddb.open, embedder=None), db.world().export, db.world().import_file):
        with pytest.raises(worlddb.InvalidInput, match=r"is a URL.*worlddb\.connect"):
            call(url)
    assert not any(empty.iterdir())


@pytest.mark.parametrize("name", ["out.csv", "out.XLSX", "out.jsonl.gz"])
def test_an_export_is_not_named_for_another_format(db, tmp_path, name):
    db.world().add("Hello")
    with pytest.raises(worlddb.InvalidInput, match=r"\.jsonl for JSON Lines, or \.parquet"):
        db.world().export(tmp_path / name)
    assert not (tmp_path / name).exists()


def test_a_receipt_in_place_of_ids_says_to_pass_them(db):
    receipt = (world := db.world()).add("Hello")
    for call in (
        lambda ids: world.assert_fact("Nia", "said", "hello", sources=ids),
        world.get,
        world.erase,
        world.query,
    ):
        with pytest.raises(worlddb.InvalidInput, match=r"Pass its \.ids"):
            call(receipt)


def test_a_worlds_method_on_a_database_points_to_world(db):
    twin = worlddb.AsyncDatabase(db)
    for owner in (db, db.transaction(), twin, twin.transaction()):
        with pytest.raises(AttributeError, match=r"\.world\(\)\.add"):
            owner.add("Hello")
        with pytest.raises(AttributeError, match=r"no attribute 'ad'$"):
            owner.ad("Hello")


def test_progress_must_be_a_function(db, tmp_path):
    world, file = db.world(), tmp_path / "file"
    for call in (
        partial(worlddb.open, file),
        db.verify,
        db.consolidate,
        partial(db.reembed, HashedWords()),
        partial(world.export, file),
        partial(world.import_file, file),
        partial(world.add_table, None),
        partial(world.sync_to, world),
        partial(worlddb.Backups(tmp_path).restore, file),
    ):
        with pytest.raises(worlddb.InvalidInput, match="progress must be a function"):
            call(progress=True)
