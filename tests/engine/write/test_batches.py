"""Batches of searches across worlds, bulk loads beside other tenants, and the small profile."""

import threading

import numpy as np
import pytest

import worlddb
from stores import HashedWords, in_threads, texts, wait_until
from worlddb import InvalidInput
from worlddb.read import search


@pytest.mark.parametrize("threads_from", [0, 10**9])
def test_a_batch_across_worlds_gives_each_search_its_own_result_from_one_model_call(path, monkeypatch, threads_from):
    monkeypatch.setattr(search, "_THREADS_FROM_NODES", threads_from)
    model, calls = HashedWords(), []
    embed = model.embed
    model.embed = lambda batch: calls.append(batch) or embed(batch)
    with worlddb.open(path, embedder=model, sync=False) as db:
        for tenant in "abc":
            db.world(tenant).add([{"content": f"crate {tenant} {n}", "metadata": {"n": n}} for n in range(20)])
        searches = [
            {"world": "a", "query": "crate 3", "k": 2},
            {"world": "b", "query": "crate", "where": {"n": {"$gte": 18}}},
            {"world": "c", "vector": np.ones(32), "k": 3},
            {"world": "c", "query": "crate 7", "lanes": ["words"], "k": 1},
            {"world": "nobody", "query": "crate"},
        ]
        calls.clear()
        together = db.search_many(searches)
        assert calls == [["crate 3", "crate"]]
        assert together == [db.world(each.pop("world")).search(**each) for each in searches]
        assert [len(hits) for hits in together] == [2, 2, 3, 1, 0]


@pytest.mark.parametrize(
    "row",
    ["text", {"query": "x"}, {"world": "a"}, {"world": "a", "query": "x", "filter": {}}, {"world": 3, "query": "x"}],
)
def test_a_bad_search_in_a_batch_is_invalid_input(db, row):
    with pytest.raises(InvalidInput):
        db.search_many([{"world": "a", "query": "fine"}, row])


def test_one_write_waits_for_a_commit_and_not_for_another_tenants_backlog(db):
    """The load's commit is held until the write waits, and the load then goes on at once."""
    ledger, turns = db._executor._store.ledger, []

    def load_first(draft):
        turns.append(ledger._last_turn)
        wait_until(lambda: ledger._last_turn is not turns[-1])

    def work(role):
        if role:
            wait_until(lambda: len(turns) > lap)
            return db.world("small").add("mine").tx
        ledger.transact(load_first)
        return ledger.transact(lambda draft: draft.previous.tx)[0]

    for lap in range(20):
        assert in_threads(2, work) == [lap + 1, lap + 1]


def test_a_slow_embedding_of_a_large_import_holds_up_no_other_tenant(path):
    model, started, finish = HashedWords(), threading.Event(), threading.Event()
    embed = model.embed

    def slowly(batch):
        if len(batch) > 1:
            started.set()
            assert finish.wait(60)
        return embed(batch)

    model.embed = slowly
    with worlddb.open(path, embedder=model, sync=False) as db:

        def work(role):
            if role == 0:
                return db.world("big").add([f"row {n}" for n in range(500)]).tx
            try:
                assert started.wait(60)
                receipt = db.world("small").add("mine")
                assert texts(db.world("small").search("mine")) == ["mine"]
                return receipt.tx
            finally:
                finish.set()

        assert in_threads(2, work) == [2, 1]


def test_the_small_profile_reads_and_writes_the_same_store(path):
    with worlddb.open(path, embedder=None, profile="small") as db:
        db.world("a").add([f"row {n}" for n in range(5000)])
        expected = db.world("a").search("row 77")
    with worlddb.open(path) as db:
        assert db.world("a").search("row 77") == expected != []
    with pytest.raises(InvalidInput, match="small"):
        worlddb.open(path, profile="tiny")
