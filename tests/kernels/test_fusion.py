"""The compiled features against their NumPy twins, on seeded conversations."""

import numpy as np
import pytest

from vector_sets import noise
from worlddb_kernels import load_kernels
from worlddb_kernels.turns import REACH, TRAITS, Voice, Wording

PLAIN, FAST = load_kernels("numpy").fusion, load_kernels("numba").fusion


def draw_candidates(random, count):
    """Interleaved conversations, with gaps, with turns out of their order, and with nodes that are not turns."""
    traits, places = np.zeros(count, TRAITS), np.zeros(count, np.int64)
    traits["home"] = random.choice(random.integers(2**32, size=random.choice([1, 4, 60])), count)
    traits["voice"] = random.choice(random.choice(len(Voice), 3), count)
    traits["style"], traits["person"] = random.integers(4, size=count), random.integers(-100, 101, count)
    traits["speaker"] = random.integers(3, size=count)
    for home in np.unique(traits["home"]):
        own = np.flatnonzero((traits["home"] == home) & (traits["voice"] > 0))
        rising = random.choice([1, 1, 1, 2, 5], len(own)).cumsum() - 1
        places[own] = np.roll(rising, -(random.random() < 0.3))
    return traits, random.integers(40, size=count).astype(np.float32), places


def assert_alike(method, *arguments):
    fast, plain = (getattr(each, method)(*arguments) for each in (FAST, PLAIN))
    assert fast.dtype == plain.dtype == np.float32
    np.testing.assert_allclose(fast, plain, rtol=1e-4, atol=1e-5, err_msg=method)
    return fast


@pytest.mark.parametrize("seed", range(40))
def test_each_kernel_agrees_with_its_twin(seed):
    random = np.random.default_rng(seed)
    count, terms, dimensions = random.choice([1, 3, 150]), random.integers(1, 6), random.choice([5, 70])
    candidates = draw_candidates(random, count)
    turns = FAST.arrange(*candidates)
    for fast, plain in zip(turns[1:], PLAIN.arrange(*candidates)[1:], strict=True):
        np.testing.assert_allclose(fast, plain, rtol=1e-6)

    counts = random.poisson(random.choice([0, 0.1, 2], (terms, 1)), (terms, count)).astype(np.float32)
    is_topic = random.random(terms) < 0.7
    rarity = (5 * random.random(terms) * is_topic).astype(np.float32)
    wording = Wording(counts, rarity, is_topic, (counts > 0).sum(axis=1), 17.5, bool(seed % 2))
    table = assert_alike("word_features", turns, wording)
    fused = assert_alike("weigh", table, random.normal(size=len(table)).astype(np.float32))
    fused[random.random(count) < 0.3] = -np.inf
    nodes, members = (
        np.uint32(np.sort(random.permutation(2 * count)[:size])) for size in (count, seed % 3 * count // 2)
    )
    np.testing.assert_array_equal(is_named := FAST.among(nodes, members), PLAIN.among(nodes, members))
    np.testing.assert_allclose(*(each.claims(turns, fused, is_named, 2.0) for each in (FAST, PLAIN)), rtol=1e-4)

    passages = random.choice([0, 1, 1, 3], count).astype(np.uint32)
    rows = noise(random, passages.sum(), dimensions) * np.float32(random.choice([0, 1, 9], (passages.sum(), 1)))
    vectors = assert_alike("mean_passages", rows, passages)
    centre, query = vectors.sum(axis=0) / np.float32(count + 10), noise(random, 1, dimensions)[0]
    cosines, continuity = assert_alike("centred_cosines", vectors, centre, query, turns)
    best = np.where(passages > 0, vectors @ query, np.float32(-np.inf))
    standard = [assert_alike("standardise", each, each[::2].copy()) for each in (best, cosines)]
    assert_alike("meaning_features", turns, *standard, continuity)


def test_a_neighbour_is_of_the_same_conversation_and_a_gap_has_none(kernels):
    traits = np.zeros(5, TRAITS)
    traits["home"], traits["voice"] = [7, 8, 7, 7, 7], [1, 1, 1, 0, 1]
    turns = kernels.fusion.arrange(traits, np.ones(5, np.float32), np.int64([0, 1, 1, 0, 3]))
    assert turns.conversations.tolist() == [0, 1, 0, 2, 0]
    assert turns.neighbours[REACH - 1].tolist() == [5, 5, 0, 5, 5]
    assert turns.beside(np.arange(1, 6), 2).tolist() == [0, 0, 5, 0, 0]


def test_arrays_that_do_not_line_up_are_refused(kernels):
    fusion, (traits, lengths, places) = kernels.fusion, draw_candidates(np.random.default_rng(0), 4)
    turns, rows = fusion.arrange(traits, lengths, places), np.ones((4, 3), np.float32)
    for call in (
        lambda: fusion.arrange(traits, lengths, places[1:]),
        lambda: fusion.word_features(turns, Wording(rows, lengths, places > 0, places, 1.0, False)),
        lambda: fusion.mean_passages(rows, np.uint32([3, 2])),
        lambda: fusion.mean_passages(rows, np.uint32([3])),
        lambda: fusion.centred_cosines(rows[1:], rows[0], rows[0], turns),
        lambda: fusion.meaning_features(turns, lengths, lengths[1:], lengths),
        lambda: fusion.claims(turns, lengths, places[1:] > 0, 1.0),
        lambda: fusion.among(places, places),
        lambda: fusion.weigh(rows, lengths[1:]),
    ):
        with pytest.raises(ValueError, match=r"must be|add up"):
            call()
