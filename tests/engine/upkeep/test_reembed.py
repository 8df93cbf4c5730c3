"""Embedding a store again: what is found afterwards, and what happens to reads, writes and crashes meanwhile."""

import signal
import subprocess
import threading
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

import worlddb
from stores import HashedWords, in_threads, python_command
from worlddb.models.embedders import DEFAULT_MODEL
from worlddb_ledger.opening import open_ledger
from worlddb_ledger.rocks.families import Family

NOTES = [f"crate{n} on shelf{n % 17} in bay{n % 5}" for n in range(600)]


class Reversed(HashedWords):
    """As long as `HashedWords`, so that only the scores show if the two are mixed."""

    def __init__(self):
        super().__init__("reversed")

    def embed(self, batch):
        return super().embed(batch)[:, ::-1]


@pytest.fixture
def path(tmp_path):
    with worlddb.open(tmp_path / "store", embedder=HashedWords(), sync=False) as db:
        db.world("w").add(NOTES)
    return tmp_path / "store"


def finds(db, text):
    """Only a query and a row of one model have a cosine of 1."""
    return db.world("w").search(text, lanes=["vectors"], k=1)[0].score == pytest.approx(1, abs=1e-4)


def stored_vectors(path):
    """The number of attachments in each generation."""
    ledger = open_ledger(path, clock_us=int, read_only=True)
    generations = [int.from_bytes(key[:2]) for key, _ in ledger.storage.scan(Family.VECTORS)]
    for generation, sealed in ledger.manifest.spaces.items():
        generations += [generation] * len(set(sealed.passages["node"].tolist()))
    ledger.close()
    return {generation: generations.count(generation) for generation in set(generations)}


def kill_while_reembedding(path, moment):
    script = """
        import os, sys
        sys.path.insert(0, sys.argv[3])
        import worlddb
        from stores import HashedWords

        def die_at(moment):
            if moment == sys.argv[2]:
                os.kill(os.getpid(), 9)

        def watch(event, arguments):
            if event == "os.rename" and str(arguments[1]).endswith("MANIFEST"):
                die_at("saving")

        class Reversed(HashedWords):
            def embed(self, batch):
                return super().embed(batch)[:, ::-1]

        db = worlddb.open(sys.argv[1])
        sys.addaudithook(watch)
        db.reembed(Reversed("reversed"), progress=lambda stage, *_: die_at(stage))
    """
    done = subprocess.run(python_command(script, path, moment, Path(__file__).parents[2]), timeout=120)
    assert done.returncode == -signal.SIGKILL


def test_another_model_is_refused_at_open_and_embedding_again_resumes_after_a_kill(path):
    for other in (Reversed(), HashedWords("wide", 768)):
        with pytest.raises(worlddb.InvalidInput, match="reembed"):
            worlddb.open(path, embedder=other)
    kill_while_reembedding(path, "embedding")
    done = stored_vectors(path)[1]
    assert 0 < done < len(NOTES)
    with worlddb.open(path, embedder=HashedWords()) as db:
        assert finds(db, NOTES[0]) and db.verify().ok
        head, ids = db.head(), [node.id for node in db.world("w").list(limit=1000).nodes]
        db.reembed(model := Reversed())
        assert model.seen == NOTES[done:]
        assert (db.head(), [node.id for node in db.world("w").list(limit=1000).nodes]) == (head, ids)
    assert stored_vectors(path) == {1: len(NOTES)}
    with worlddb.open(path, embedder=Reversed()) as db:
        assert finds(db, NOTES[0]) and finds(db, NOTES[-1])


def test_a_kill_between_the_switch_and_saving_the_projections(path):
    kill_while_reembedding(path, "saving")
    assert stored_vectors(path) == {0: len(NOTES), 1: len(NOTES)}
    for read_only in (True, False):
        with worlddb.open(path, embedder=Reversed(), read_only=read_only) as db:
            assert finds(db, NOTES[0])
    with worlddb.open(path) as db:
        db.reembed(model := Reversed())
        assert model.seen == []
        assert finds(db, NOTES[0]) and db.verify().ok
    assert stored_vectors(path) == {1: len(NOTES)}


def test_another_target_starts_over(path):
    with worlddb.open(path, embedder=HashedWords()) as db:
        with pytest.raises(ZeroDivisionError):
            db.reembed(Reversed(), progress=lambda *_: 1 / 0)
        db.reembed(model := HashedWords("wide", 64))
        assert model.seen == NOTES
        assert finds(db, NOTES[0]) and db.stats().dimensions == 64
        db.reembed(Reversed())
        assert finds(db, NOTES[0])
    assert stored_vectors(path) == {2: len(NOTES)}


def test_a_node_erased_while_the_model_runs_gets_no_vector(path):
    with worlddb.open(path, embedder=HashedWords()) as db:
        (first,) = [node.id for node in db.world("w").list(limit=1000).nodes if node.text == NOTES[0]]

        def erasing(batch):
            if NOTES[0] in batch:
                db.world("w").erase([first])
            return HashedWords().embed(batch)

        db.reembed(erasing)
    assert stored_vectors(path) == {1: len(NOTES) - 1}


@pytest.mark.parametrize("model", [Reversed(), HashedWords("wide", 64)])
def test_writes_prepared_before_the_switch_are_embedded_again(path, model):
    with worlddb.open(path, embedder=HashedWords()) as db:
        with db.transaction() as tx:
            tx.world("w").add("prepared early")
            tx.world("w").add(["my own", "also mine"], vectors=np.ones((2, 32)))
            tx.world("w").assert_fact("Nia", "lives_in", "Ostrel")
            db.reembed(model)
        assert all(finds(db, text) for text in ("prepared early", "my own", "also mine"))
        assert "Nia" in model.seen
    assert set(stored_vectors(path)) == {1}


def test_a_read_that_spans_the_switch_keeps_its_model(path):
    waiting = []

    def clock():
        # A search asks the time after it has taken its view, and before it embeds its query.
        if waiting:
            db.reembed(waiting.pop())
        return datetime.now(UTC)

    with worlddb.open(path, embedder=HashedWords(), clock=clock) as db:
        waiting.append(model := Reversed())
        assert finds(db, NOTES[0])
        assert model.seen == NOTES


def test_reads_and_writes_go_on(path):
    finished = threading.Event()

    def work(thread):
        if thread == 0:
            try:
                for model in (Reversed(), HashedWords("wide", 64), HashedWords()):
                    db.reembed(model)
            finally:
                finished.set()
        added = []
        while not finished.is_set():
            added.append(f"late{thread} note{len(added)} here")
            db.world("w").add(added[-1])
            assert finds(db, added[-1])
        return added

    with worlddb.open(path, embedder=HashedWords(), sync=False) as db:
        assert finds(db, NOTES[0])
        added = [text for texts in in_threads(3, work) for text in texts]
        assert added and all(finds(db, text) for text in added)
        assert db.verify().ok
    assert stored_vectors(path) == {3: len(NOTES) + len(added)}


def test_a_follower_never_searches_new_vectors_with_its_old_object(path):
    with worlddb.open(path) as db, worlddb.open(path, embedder=HashedWords(), read_only=True) as follower:
        assert finds(follower, NOTES[0])
        db.reembed(Reversed())
        with pytest.raises(worlddb.Unavailable, match="reversed"):
            finds(follower, NOTES[0])
        (hit,) = follower.world("w").search(vector=Reversed().embed(NOTES[:1])[0], k=1)
        assert hit.score == pytest.approx(1, abs=1e-4)


def test_from_no_embedder_to_the_default_model_with_a_follower(tmp_path):
    with worlddb.open(tmp_path / "store", embedder=None) as db:
        db.world("w").add("The kitten sleeps on the sofa.")
        db.world("w").add("Invoices are due on Friday.", vectors=np.ones((1, 3)))
        with worlddb.open(tmp_path / "store", read_only=True) as follower:
            assert follower.stats().dimensions == 3
            db.reembed(DEFAULT_MODEL)
            for each in (db, follower):
                assert "kitten" in each.world("w").search("cat", lanes=["vectors"])[0].text
                assert (each.stats().dimensions, each.stats().vectors) == (384, 3)


def test_refusals_leave_the_store_as_it_was(path):
    with worlddb.open(path, embedder=HashedWords()) as db:
        with pytest.raises(worlddb.InvalidInput, match="needs a model"):
            db.reembed(None)
        with pytest.raises(worlddb.Unavailable, match="ZeroDivisionError"):
            db.reembed(lambda batch: 1 / 0)
        with pytest.raises(worlddb.Rejected, match="already"):
            db.reembed(Reversed(), progress=lambda *_: db.reembed(Reversed()))
        with worlddb.open(path, read_only=True) as follower, pytest.raises(worlddb.InvalidInput, match="read_only"):
            follower.reembed(Reversed())
        assert finds(db, NOTES[0]) and db.stats().embedder == "hashed-words"
