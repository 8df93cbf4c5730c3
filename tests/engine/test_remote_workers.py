"""What only a remote worker does, with no cluster: it reads segments, takes batches, and finds names and dates."""

import pickle
import shutil

import numpy as np
import pytest

import worlddb
from worlddb.index.mentions import read_mentions
from worlddb.jobs.consolidation.workers import LocalWorkers
from worlddb.upkeep import consolidating


class Remote(LocalWorkers):
    are_remote = True

    def map(self, task, jobs):
        for label, order in jobs:
            order = pickle.loads(pickle.dumps(self.on_the_way(order)))
            yield label, pickle.loads(pickle.dumps(self._worker.do(task, order)))


def fill(db, word="kiln"):
    """Enough vectors to seal these, and then one that waits."""
    turns = [
        {"content": f"Orla had {word} {n} on 3 May.", "session": f"s{n // 4}", "at": "2026-05-09"} for n in range(16)
    ]
    ids = db.world("nia").add(turns, vectors=np.ones((16, 16_384), np.float32)).ids
    db.world("nia").add("Late.", session="s3")
    return ids


def run(db, monkeypatch, on_the_way):
    orders = []
    with monkeypatch.context() as patch:
        patch.setattr(Remote, "on_the_way", lambda _, order: orders.append(order) or on_the_way(order), raising=False)
        patch.setattr(consolidating, "LocalWorkers", Remote)
        assert not db.consolidate().summaries_failed
    return orders


def summaries(db):
    nodes = db.world("nia").list(type="summary", include_superseded=True).nodes
    return [(node.text, node.session, node.at, node.metadata) for node in nodes]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with worlddb.open(tmp_path_factory.mktemp("plain") / "store", embedder=None, sync=False) as db:
        fill(db)
        db.consolidate()
        return summaries(db)


@pytest.fixture
def db(path):
    with worlddb.open(path, embedder=None, sync=False) as db:
        yield db


def test_a_worker_reads_what_is_sealed_and_gives_what_this_process_would(db, monkeypatch, plain):
    fill(db)
    orders = run(db, monkeypatch, lambda order: order)
    assert [(len(each.jobs), len(each.parcel.rows)) for each in orders] == [(1, 0), (3, 1), (1, 4)]
    assert summaries(db) == plain
    store = db._executor._store
    mentions = store.view().mentions
    expected = read_mentions(store.ledger, mentions.read)
    assert len(mentions.read) == 5 and len(expected.tags.keys.data)
    for tag in expected.tags.keys.data:
        assert len(mentions.find(store.ledger, [tag], mentions.read)) >= 1
    assert sum(len(each.tags.docs.data) for each in mentions.segments) == len(expected.tags.docs.data)


@pytest.mark.parametrize("there", ["nothing", "another store"])
def test_a_worker_that_cannot_see_the_files_is_sent_the_rows(db, monkeypatch, plain, path, tmp_path, there):
    fill(db)
    (folder := tmp_path / "elsewhere").mkdir()
    if there == "another store":
        with worlddb.open(tmp_path / "other", embedder=None, sync=False) as other:
            fill(other, "zinc")
        (ours,), (theirs,) = path.rglob("*.nodes"), (tmp_path / "other").rglob("*.nodes")
        assert ours.stat().st_size == shutil.copy(theirs, folder / ours.name).stat().st_size
    orders = run(db, monkeypatch, lambda order: order._replace(parcel=order.parcel._replace(folder=str(folder))))
    assert ([bool(each.parcel.files) for each in orders], summaries(db)) == ([True, False, False, False], plain)


@pytest.mark.parametrize("purges", [False, True])
def test_what_is_erased_while_an_order_travels_is_in_no_summary(db, monkeypatch, purges):
    ids = fill(db)
    secrets = [ids[0], ids[5]]

    def erasing(order):
        while secrets:
            db.world("nia").erase(secrets.pop())
            purges and db.optimize()
        return order

    orders = run(db, monkeypatch, erasing)
    texts = "".join(text for text, *_ in summaries(db))
    assert [f"kiln {n} " in texts for n in (0, 1, 5, 6)] == [False, True, False, True]
    assert not any(b"kiln 5 " in pickle.dumps(each) or each.parcel.files for each in orders[1:2])
    assert db.verify().problems == []
