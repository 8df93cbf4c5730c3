"""What only a remote worker does, with no cluster: it reads segments, takes batches, and finds names and dates."""

import pickle
import shutil
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest

import worlddb
from worlddb.index.mentions import read_mentions
from worlddb.jobs.consolidation import cluster
from worlddb.jobs.consolidation.workers import LocalWorkers
from worlddb.upkeep import consolidating


class Remote(LocalWorkers):
    are_remote = True

    def map(self, task, jobs):
        for label, order in jobs:
            order = pickle.loads(pickle.dumps(self.on_the_way(order)))
            yield (
                label,
                order if isinstance(order, Exception) else pickle.loads(pickle.dumps(self._worker.do(task, order))),
            )


def fill(db, word="kiln"):
    """Enough vectors to seal these, and then one that waits."""
    turns = [
        {"content": f"Orla had {word} {n} on 3 May.", "session": f"s{n // 4}", "at": "2026-05-09"} for n in range(16)
    ]
    ids = db.world("nia").add(turns, vectors=np.ones((16, 16_384), np.float32)).ids
    db.world("nia").add("Late.", session="s3")
    return ids


def run(db, monkeypatch, on_the_way, failures=0):
    orders = []
    with monkeypatch.context() as patch:
        patch.setattr(Remote, "on_the_way", lambda _, order: orders.append(order) or on_the_way(order), raising=False)
        patch.setattr(consolidating, "LocalWorkers", Remote)
        assert db.consolidate().summaries_failed == failures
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


def test_worlds_that_share_a_batch_stay_apart_though_one_is_erased_and_one_kills_its_worker(db, monkeypatch):
    for name in "abcde":
        for session in "xy":
            db.world(name).add(f"{name}{session}.", session=session)

    def troubled(order):
        if len(order.jobs) > 1 and db.world("b").count():
            db.world("b").erase_all()
        return worlddb.Unavailable("It died.") if any(b'"cx."' in row for row in order.parcel.rows.values()) else order

    # The erasure sets off a second round, which tries it again.
    orders = run(db, monkeypatch, troubled, failures=2)
    assert any(len({job.world for job in order.jobs}) == 5 for order in orders)
    found = sorted((node.world, node.text) for node in db.world("").list(type="summary").nodes)
    whole = [(name, text) for name in "ade" for text in (f"{name}x.", f"{name}x.\n{name}y.", f"{name}y.")]
    assert found == sorted([*whole, ("c", "cy.")])


def test_ray_is_handed_no_text_that_it_could_spill():
    carried = []

    def echo(_, wrapped):
        carried.append(wrapped)
        (future := Future()).set_result(wrapped)
        return SimpleNamespace(future=lambda: future)

    workers = cluster.RayWorkers(None, [SimpleNamespace(do=SimpleNamespace(remote=echo))], cluster._Cipher(bytes(32)))
    assert list(workers.map("embed", [(1, ["zinc code"]), (2, ["zinc code"])])) == [
        (1, ["zinc code"]),
        (2, ["zinc code"]),
    ]
    assert len(set(carried)) == 3 and b"zinc code" not in b"".join(carried)
