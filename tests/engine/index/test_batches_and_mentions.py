"""A batch is indexed from memory, and what a write leaves undone is caught up by the read that needs it."""

import numpy as np
import pytest

import worlddb
from stores import contents, every_node, texts
from worlddb.index import index, mentions

MIXED = [
    *({"content": f"Note {n} from Ostrel", "metadata": {"n": n % 7, "tags": ["a", "b"]}} for n in range(300)),
    *({"content": "Yes?", "at": "2026-06-08", "speaker": "Nia", "session": f"s{n % 3}"} for n in range(9)),
    *({"content": f"Keyed {n % 40}", "key": str(n % 40), "role": "user"} for n in range(50)),
    {
        "role": "assistant",
        "tool_calls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "c", "content": "Done."},
    {"content": "In short", "type": "summary"},
]


def view_of(db):
    return db._executor._store.view()


def described(db):
    nodes = every_node(db.world("a"))
    return [
        (node.text, node.key, node.session, node.at, node.metadata, len(db.world("a").edges(node.id))) for node in nodes
    ]


def test_a_list_is_stored_as_its_items_would_be_one_by_one(db, tmp_path):
    receipt = db.world("a").add(MIXED, vectors=(vectors := np.random.default_rng(0).normal(size=(len(MIXED), 4))))
    with worlddb.open(tmp_path / "single", embedder=None, sync=False) as single:
        for item, vector in zip(MIXED, vectors, strict=True):
            single.world("a").add([item], vectors=[vector])
        assert described(db) == described(single)
        assert texts(db.world("a").search(vector=vectors[5])) == texts(single.world("a").search(vector=vectors[5]))
    assert (receipt.duplicates, db.verify().problems) == (10, [])


def test_a_live_write_is_indexed_without_reading_its_commit_back(db, monkeypatch):
    monkeypatch.setattr("worlddb_ledger.log.batches._read_batch", None)
    db.world("a").add(MIXED)
    db.world("a").retract(db.world("a").add("Taken back").ids[0])
    assert db.world("a").count(where={"n": 3}) == 43


@pytest.fixture
def texts_read(monkeypatch):
    read, tags_of = [], mentions.tags_of
    monkeypatch.setattr(mentions, "tags_of", lambda content: read.append(content.text) or tags_of(content))
    return read


def test_a_read_finds_the_mentions_of_its_own_scope_and_only_once(db, texts_read):
    db.world("a").add(["We met Ravi on 3 May 2024.", "It rained."])
    db.world("b").add("Ravi is elsewhere.")
    assert texts_read == []
    for _ in range(2):
        assert texts(db.world("a").search("Where is Ravi?", lanes=["entities"])) == ["We met Ravi on 3 May 2024."]
        assert texts(db.world("a").search("3 May 2024", lanes=["dates"])) == ["We met Ravi on 3 May 2024."]
    assert texts_read == ["We met Ravi on 3 May 2024.", "It rained."]


@pytest.mark.parametrize("is_left_at_close", [False, True])
def test_mentions_are_saved_and_a_follower_finds_the_rest(path, texts_read, monkeypatch, is_left_at_close):
    monkeypatch.setattr(index, "_READ_AT_CLOSE_MAX", 0 if is_left_at_close else 100)
    with worlddb.open(path, embedder=None) as db:
        db.world("a").add("We met Ravi.")
    texts_read.clear()
    with worlddb.open(path, read_only=True) as follower:
        assert texts(follower.world("a").search("Where is Ravi?", lanes=["entities"])) == ["We met Ravi."]
        assert len(texts_read) == is_left_at_close
        assert follower.verify().ok


def test_a_purge_takes_a_node_out_of_the_projections_without_making_them_again(db, path):
    vectors = np.random.default_rng(0).normal(size=(3000, 16))
    db.world("a").add([f"Note {n}" for n in range(2999)], vectors=vectors[1:])
    said = db.world("a").add("I met Zibbleworth.", speaker="Quollo", metadata={"pin": "s3cr3t"}, vectors=vectors[0])
    db.optimize()
    before, view = contents(path / "index"), view_of(db)
    keys = [
        {key.tobytes() for each in own for table in each[2:5] for key in table.keys.data}
        for own in (view.segments, view.mentions.segments)
    ]
    db.world("a").erase(said.ids)
    db.optimize()
    after, view = contents(path / "index"), view_of(db)
    assert {name for name in before if name.endswith(".column")} == {name for name in after if name.endswith(".column")}
    left = {
        key.tobytes()
        for each in (*view.segments, *view.mentions.segments)
        for table in each[2:5]
        for key in table.keys.data
    }
    # Its words, its speaker's tags and its field; and the name that it mentions.
    assert len(keys[0] - left) >= 7 and len(keys[1] - left) == 1
    assert b"s3cr3t" not in b"".join(after.values())
    assert view.columns["traits"].whole()["speaker"].max() == 0
    assert db.verify().problems == []
