"""Named vector spaces: their metrics and types, and that they last through all that a store goes through."""

import asyncio
import json

import numpy as np
import pytest

import worlddb
from stores import HashedWords, texts
from worlddb import InvalidInput, limits

_draw = np.random.default_rng(0)
IMAGES, SOUNDS = _draw.normal(size=(6, 5)).astype(np.float32), _draw.normal(size=(6, 3)).astype(np.float32)
NAMES = [f"n{n}" for n in range(6)]


def fill(db):
    db.define_space("sound", metric="l2", dtype="float16")
    return db.world("a").add(NAMES, vectors={"image": IMAGES, "sound": SOUNDS}).ids


def assert_filled(db, ids, world="a"):
    for row in (0, 4):
        vectors = db.world(world).get(ids[row], vectors=True).vectors
        assert vectors["image"].tobytes() == IMAGES[row].tobytes()
        assert vectors["sound"].tobytes() == SOUNDS[row].astype(np.float16).astype(np.float32).tobytes()
        for space, rows in (("image", IMAGES), ("sound", SOUNDS)):
            assert texts(db.world(world).search(vector=rows[row], space=space, k=1)) == [NAMES[row]]
    assert db.stats().spaces["sound"] == worlddb.SpaceStats(db.stats().spaces["image"].vectors, 3, "l2", "float16")
    assert db.verify().problems == []


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("space", "metric"), [("s", "cosine"), ("s", "dot"), ("default", "l2")])
def test_a_search_is_that_of_a_plain_sort_wherever_the_rows_lie(db, space, metric, dtype):
    """In the saved index with codes, in the ledger's segments only, and in neither."""
    draw, world = np.random.default_rng(1), db.world("a")
    rows = 5 + draw.normal(size=(30, 24))[draw.integers(0, 30, 3620)] + draw.normal(0, 0.3, (3620, 24))
    rows = (rows * draw.uniform(0.5, 2, (3620, 1))).astype(dtype).astype(np.float32)
    db.define_space(space, metric=metric, dtype=dtype)
    for start, end in ((0, 2500), (2500, 3600), (3600, 3610)):
        world.add(["no vector"])
        world.add(list(map(str, range(start, end))), vectors={space: rows[start:end]})
        if not start:
            db.optimize()
    stored = rows[:3610].astype(np.float64)
    for query in rows[[5, 3000, 3605, *range(3610, 3620)]]:
        scores = -np.linalg.norm(stored - query, axis=1) if metric == "l2" else stored @ query
        scores /= np.linalg.norm(stored, axis=1) * np.linalg.norm(query) if metric == "cosine" else 1
        for plan in ("exact", "codes"):
            hits = world.search(vector=query, space=space, plan=plan, k=3)
            assert [hit.score for hit in hits] == pytest.approx(np.sort(scores)[:-4:-1], rel=1e-5)
            assert [hit.score for hit in hits] == pytest.approx(scores[list(map(int, texts(hits)))], rel=1e-5)
    assert db.verify().problems == []


def test_spaces_last_through_reopening_rebuilding_and_copies(db, path, tmp_path):
    ids = fill(db)
    with worlddb.open(path, read_only=True) as follower:
        assert_filled(follower, ids)
    db.world("a").erase(ids[1])
    db.backup(tmp_path / "backup")
    db.world("a").export(tmp_path / "a.jsonl")
    db.optimize()
    db.rebuild()
    db.close()
    for each in (path, tmp_path / "backup"):
        with worlddb.open(each) as again:
            assert_filled(again, ids)
    with worlddb.open(tmp_path / "new", embedder=HashedWords()) as new:
        new.world("b").import_file(tmp_path / "a.jsonl")
        assert_filled(new, ids, "b")
    with worlddb.open(tmp_path / "other", embedder=None) as other:
        other.define_space("sound", dimensions=3)
        with pytest.raises(InvalidInput, match="'sound' differently"):
            other.world("b").import_file(tmp_path / "a.jsonl")
        assert other.stats().nodes == 0


def test_an_export_carries_the_default_metric_and_an_older_one_means_cosine(db, tmp_path):
    db.define_space("default", metric="dot")
    db.world("a").add(["short", "long"], vectors=[[1, 0], [3, 3]])
    db.world("a").export(file := tmp_path / "a.jsonl")
    for name, first in (("now", "long"), ("older", "short")):
        with worlddb.open(tmp_path / name, embedder=None) as new:
            new.world("a").import_file(file)
            assert new.world("a").search(vector=[1, 0])[0].text == first
        header, *lines = file.read_text().splitlines()
        header = json.loads(header) | {"embedder": {"dimensions": 2}}
        header.pop("spaces", None)
        file.write_text("\n".join([json.dumps(header), *lines]))


def test_every_way_of_searching_takes_a_space(db):
    ids, world = fill(db), db.world("a")
    world.world("b").add("inner", vectors={"image": -IMAGES[0]})
    many = world.search_many(vectors=SOUNDS[:2], space="sound", k=1)
    across = db.search_many(
        {"world": "a", "vector": rows[2], "space": space, "k": 1}
        for space, rows in (("image", IMAGES), ("sound", SOUNDS))
    )
    assert [texts(hits) for hits in many + across] == [["n0"], ["n1"], ["n2"], ["n2"]]
    assert [node.id for node in world.query(vector=IMAGES[3], space="image", k=1).run().nodes] == [ids[3]]
    assert world.search_worlds(vector=-IMAGES[0], space="image")[0].world == "a/b"
    assert set(texts(world.search("n1", vector=SOUNDS[4], space="sound", k=2))) == {"n1", "n4"}
    assert [each.text for each in world.recall("n1", vector=SOUNDS[4], space="sound").evidence] == ["n1", "n4"]
    assert world.search(vector=[1, 2]) == db.world("other").search(vector=IMAGES[0], space="image") == []


def test_the_awaitable_twin_and_a_transaction_take_spaces(db):
    asyncio.run(worlddb.AsyncDatabase(db).define_space("pose", metric="l2"))
    assert db.world("a").search(vector=[0, 0], space="pose") == []
    with db.transaction() as tx:
        tx.world("a").add("origin", vectors={"pose": [0, 0]})
        tx.world("a").add("far", vectors={"pose": [3, 4]})
    assert [(hit.text, hit.score) for hit in db.world("a").search(vector=[0, 0], space="pose")] == [
        ("origin", 0),
        ("far", -5),
    ]


def test_an_item_with_a_vector_needs_no_text(path, tmp_path):
    with worlddb.open(path, embedder=(model := HashedWords())) as db:
        items = [None, "", {"metadata": {"n": 2}, "speaker": "Ann"}, {"role": "system", "content": ""}, "a cat", " "]
        receipt = db.world("a").add(items, vectors={"image": IMAGES})
        assert (len(receipt.ids), receipt.skipped, model.seen) == (5, 1, ["a cat"])
        (hit,) = db.world("a").search(vector=IMAGES[2], space="image", k=1)
        assert (hit.text, hit.metadata) == ("", {"n": 2})
        assert db.world("a").recall("a cat", vector=IMAGES[2], space="image").evidence[0].text == "a cat"
        db.consolidate()
        db.reembed(HashedWords("other"))
        assert list(db.world("a").get(hit.id, vectors=True).vectors) == ["image"]
        db.world("a").export(tmp_path / "a.jsonl")
        assert db.verify().problems == []
    with worlddb.open(tmp_path / "new", embedder=HashedWords()) as new:
        new.world("a").import_file(tmp_path / "a.jsonl")
        assert list(new.world("a").get(hit.id, vectors=True).vectors) == ["image"]


def test_amending_keeps_each_vector_that_is_not_given(path):
    with worlddb.open(path, embedder=HashedWords()) as db:
        world, old = db.world("a"), fill(db)[0]
        (new,) = world.amend(old, "other words", vector={"sound": [1, 2, 3]}).ids
        before, after = (world.get(each, vectors=True).vectors for each in (old, new))
        assert (after["image"].tolist(), after["sound"].tolist()) == (IMAGES[0].tolist(), [1, 2, 3])
        assert not np.array_equal(before["default"], after["default"])


def test_reembedding_keeps_the_callers_vectors_and_leaves_named_ones(db, path):
    ids = fill(db)
    (own,) = db.world("b").add("mine", vectors=[[0.1, 0.2]]).ids
    for name in ("first", "second"):
        db.reembed(HashedWords(name))
        assert_filled(db, ids)
        vectors = db.world("b").get(own, vectors=True).vectors
        assert (vectors["original"].tobytes(), vectors["default"].shape) == (np.float32([0.1, 0.2]).tobytes(), (32,))
        assert texts(db.world("b").search(vector=[1, 2], space="original")) == ["mine"]
    assert {name: each.dtype for name, each in db.stats().spaces.items()} == {
        "default": "float16",
        "sound": "float16",
        "image": "float32",
        "original": "float32",
    }


@pytest.mark.parametrize(("first", "dtype"), [("text", "float16"), ("vector", "float32"), ("definition", "float32")])
def test_the_first_vector_of_the_default_space_decides_its_type_unless_it_was_defined(path, first, dtype):
    with worlddb.open(path, embedder=HashedWords()) as db:
        if first == "definition":
            db.define_space("default")
        db.world("a").add("a cat", vectors=np.full(32, 0.1) if first == "vector" else None)
        with pytest.raises(InvalidInput, match="by cosine"):
            db.define_space("default", metric="l2")
        db.world("a").add("a dog")
        assert db.stats().spaces["default"] == worlddb.SpaceStats(2, 32, "cosine", dtype)


def test_a_long_text_has_a_row_for_each_passage(path):
    with worlddb.open(path, embedder=HashedWords()) as db:
        db.world("a").add("Many words here. " * 200, key="k")
        passages, dimensions = db.world("a").get(key="k", vectors=True).vectors["default"].shape
        assert (passages, dimensions) == (db.stats().vectors, 32) and passages > 1


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda db: db.define_space("sound"), "is settled"),
        (lambda db: db.define_space("x", metric="l1"), "Use 'cosine'"),
        (lambda db: db.define_space("x", dtype=np.float16), "Use 'float32'"),
        (lambda db: db.define_space(""), "is empty"),
        (lambda db: db.world("a").add("x", vectors={"image": [1, 2]}), "'image' have 5"),
        (lambda db: db.world("a").add("x", vectors={"new": [1], "image": [0] * 5}), "all zeros"),
        (
            lambda db: db.world("a").add(["x", "y"], vectors={"new": [[1], [1]], "sound": [[0] * 3, [7e4] * 3]}),
            "Row 1.*float16",
        ),
        (lambda db: db.world("a").add(["x", "y"], vectors={"image": IMAGES[:1]}), "2 items and 1 vectors"),
        (lambda db: db.world("a").search(vector=[1e13, 0, 0], space="sound"), "longer than"),
        (lambda db: db.world("a").search(vector=[1], space="imge"), "no vector space 'imge'"),
        (lambda db: db.world("none").recall("x", vector=[1], space="image"), "'image' have 5"),
        (lambda db: db.world("a").search("words", space="image"), "makes no vectors"),
        (lambda db: db.world("a").search(vector=SOUNDS[0], space="sound", plan="ivf"), "only cosine"),
        (lambda db: db.world("a").search_worlds(vector=SOUNDS[0], space="sound"), "not compared by cosine"),
    ],
)
def test_what_does_not_fit_is_refused_and_leaves_nothing(db, call, words):
    fill(db)
    before = db.stats()
    with pytest.raises(InvalidInput, match=words):
        call(db)
    assert (db.stats().tx, db.stats().spaces) == (before.tx, before.spaces)


def test_a_definition_may_be_repeated_and_their_number_is_limited(db):
    ids = fill(db)
    db.define_space("sound", metric="l2", dtype="float16")
    for number in range(limits.SPACES - 2):
        db.define_space(f"s{number}")
    with pytest.raises(InvalidInput, match="Named vector spaces"):
        db.world("a").add("x", vectors={"one more": [1]})
    assert_filled(db, ids)
