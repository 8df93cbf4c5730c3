"""Summaries get the mean of the vectors that callers gave their sources."""

import numpy as np
import pytest

import worlddb
from stores import HashedWords
from worlddb.jobs.consolidation import pooling


@pytest.fixture
def db(path):
    with worlddb.open(path, embedder=None, sync=False) as db:
        yield db


def pooled(world):
    nodes = world.list(type="summary").nodes
    return {node.session: world.get(node.id, vectors=True).vectors for node in nodes}


def as_lists(by_session):
    return {
        key: {name: [round(x, 3) for x in row.tolist()] for name, row in own.items()} for key, own in by_session.items()
    }


def test_each_space_is_pooled_by_its_metric_and_searched(db):
    db.define_space("pose", metric="l2", dtype="float16")
    db.define_space("taste", metric="dot")
    nia, rows = db.world("nia"), [[100, 0], [0, 1]]
    nia.add(["A kiln.", "A jug."], session="a", vectors={"default": rows, "pose": rows, "taste": rows})
    nia.add("No vector.", session="a")
    nia.add(["North.", "South."], session="cancels", vectors=[[0, 2], [0, -3]])
    nia.add("Only words.", session="none")
    db.consolidate()
    assert as_lists(pooled(nia)) == {
        "a": {"default": [0.707, 0.707], "pose": [50, 0.5], "taste": [50, 0.5]},
        "cancels": {"default": [0, -1]},
        "none": {},
        None: {"default": [0.924, -0.383], "pose": [50, 0.5], "taste": [50, 0.5]},
    }
    assert [hit.session for hit in nia.search(vector=[1, 1], type="summary")] == ["a", None, "cancels"]
    assert {hit.type for hit in nia.search(vector=[1, 1])} == {"event"}
    assert db.verify().problems == []


@pytest.mark.parametrize("spread_max", [0, 10**6])
def test_sealed_and_waiting_vectors_give_the_plain_mean(db, monkeypatch, spread_max):
    monkeypatch.setattr(pooling, "_SPREAD_MAX", spread_max)
    db.define_space("default", metric="l2")
    nia, rows = db.world("nia"), np.random.default_rng(0).standard_normal((72, 4096), np.float32)
    for part in (rows[:70], rows[70:]):
        nia.add([{"content": "Note.", "session": "ab"[n % 2]} for n in range(len(part))], vectors=part)
    assert len(list(db._executor._store.ledger.folder.path.rglob("*.vectors"))) == 1
    db.consolidate()
    found = pooled(nia)
    for session, own in (("a", rows[::2]), ("b", rows[1::2]), (None, rows)):
        assert np.allclose(found[session]["default"], own.mean(axis=0), atol=1e-5)


def test_an_erased_source_takes_its_share_away(db, path):
    db.define_space("default", metric="l2")
    nia = db.world("nia")
    secret, _ = nia.add(["The code.", "A jug."], vectors=[[4711.25, 1234.5], [0, 2]]).ids
    db.consolidate()
    mean = pooled(nia)[None]["default"].tobytes()

    def is_on_disk():
        db.optimize()
        return any(mean in file.read_bytes() for file in path.rglob("*") if file.is_file())

    assert is_on_disk()
    nia.erase(secret)
    assert (nia.search(vector=[1, 1], type="summary"), is_on_disk()) == ([], False)
    db.consolidate()
    assert as_lists(pooled(nia)) == {None: {"default": [0, 2]}}


def test_they_are_exported_and_kept_by_reembed_even_during_a_run(db, tmp_path):
    nia, model = db.world("nia"), HashedWords()
    nia.add(["A kiln.", "A jug."], session="a", vectors=[[3, 0], [0, 1]])
    db.consolidate()
    nia.export(tmp_path / "nia.jsonl")
    with worlddb.open(tmp_path / "copy", embedder=None, sync=False) as copy:
        copy.world("nia").import_file(tmp_path / "nia.jsonl")
        assert as_lists(pooled(copy.world("nia"))) == {"a": {"default": [0.707, 0.707]}}
    nia.add("A pot.", session="b", vectors=[0, 5])
    calls = []

    def switching(nodes):
        calls.append(calls or db.reembed(model))
        return nodes[0].text

    db.consolidate(summarizer=switching)
    found = pooled(nia)
    assert [found[each]["original"].round(1).tolist() for each in ("b", None)] == [[0, 1], pytest.approx([0.4, 0.9])]
    assert nia.search("A pot.", type="summary", lanes=["vectors"])[0].session == "b"
    assert db.verify().problems == []
