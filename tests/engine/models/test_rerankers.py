"""Rerankers: the real cross-encoder, the caller's objects, and each way to fail."""

from types import SimpleNamespace

import numpy as np
import pytest

import worlddb
from worlddb.models.embedders import DEFAULT_MODEL
from worlddb.models.rerankers import make_reranker

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUESTION = "How many people live in Ostrel?"
PASSAGES = [
    "Many people live in Ostrel, and many people love it.",
    "Ostrel has a population of 41,000 people, according to the census that was taken last spring.",
    "Tungsten melts at 3,422 degrees.",
    "Many people live on boats.",
]


@pytest.fixture(scope="module")
def reranker():
    return make_reranker(CROSS_ENCODER)


def search(path, reranker):
    with worlddb.open(path, embedder=None, reranker=reranker, sync=False) as db:
        db.world("a").add(PASSAGES, at="2026-01-01")
        return {hit.text: hit.score for hit in db.world("a").search(QUESTION)}


def test_the_cross_encoder_raises_the_answer_more_than_an_echo_of_the_question(path):
    before, after = search(path, None), search(path, CROSS_ENCODER)
    echo, answer, _, unrelated = PASSAGES
    assert after[answer] - before[answer] > after[echo] - before[echo] > after[unrelated] - before[unrelated]


def test_a_callable_orders_a_search(path):
    found = search(path, lambda question, passages: [100 * ("boats" in each) for each in passages])
    assert next(iter(found)) == PASSAGES[3]


def test_scores_are_log_odds_and_do_not_depend_on_the_batch(reranker):
    scores = reranker.score(QUESTION, PASSAGES)
    assert scores.dtype == np.float32
    assert scores[1] > 3 > -3 > scores[2]
    np.testing.assert_array_equal(scores, [reranker.score(QUESTION, [each])[0] for each in PASSAGES])
    assert reranker.score(QUESTION, []).shape == (0,)


def test_markers_broken_characters_and_long_pairs(reranker):
    marked, spelt, broken, clean = reranker.score(QUESTION, ["a [SEP] b", "a [ sep ] b", "a \0\ud800 b", "a b"])
    assert (marked, broken) == (spelt, clean)
    assert np.isfinite(reranker.score("why " * 600, ["word " * 600])).all()


def test_a_model_is_loaded_by_the_first_search(path, tmp_path):
    with worlddb.open(path, embedder=None, reranker=tmp_path / "absent", sync=False) as db:
        db.world("a").add(PASSAGES)
        with pytest.raises(worlddb.Unavailable, match=r"no such folder.*reranker=None"):
            db.world("a").search(QUESTION)


def test_an_embedding_model_is_no_reranker():
    with pytest.raises(worlddb.Unavailable, match="not a reranking model"):
        make_reranker(DEFAULT_MODEL).score("a", ["b"])


def test_predict_is_given_pairs():
    model = SimpleNamespace(predict=lambda pairs: [[len(passage) - len(question)] for question, passage in pairs])
    assert make_reranker(model).score("ab", ["a", "abcd"]).tolist() == [-1, 2]


@pytest.mark.parametrize("attribute", ["activation_fn", "default_activation_function"])
def test_a_sigmoid_is_undone(attribute):
    class Sigmoid:
        pass

    model = SimpleNamespace(predict=lambda pairs: 1 / (1 + np.exp([2, -3, -99])), **{attribute: Sigmoid()})
    np.testing.assert_allclose(make_reranker(model).score("q", ["a", "b", "c"]), [-2, 3, 16.118], atol=1e-3)


async def asynchronous(question, passages):
    return [1, 2]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda *_: [1], r"shape \(1,\) for 2"),
        (lambda *_: [[1, 2], [3, 4]], "shape"),
        (lambda *_: None, "shape"),
        (lambda *_: [1, np.nan], "NaN"),
        (lambda *_: ["high", "low"], "high"),
        (lambda *_: 1 / 0, "division by zero"),
        (asynchronous, "asynchronous"),
    ],
)
def test_an_objects_failure_is_unavailable(model, cause):
    with pytest.raises(worlddb.Unavailable, match=cause):
        make_reranker(model).score("q", ["a", "b"])


@pytest.mark.parametrize("spec", ["", "a\0b", True, b"model", SimpleNamespace])
def test_what_is_no_reranker_is_invalid_and_creates_no_store(path, spec):
    with pytest.raises(worlddb.InvalidInput, match="reranker"):
        worlddb.open(path, reranker=spec)
    assert not path.exists()
