"""Segmented pooling: the formulas, the edge cases, and the back ends against each other."""

import math

import numpy as np
import pytest

from worlddb_kernels import load_kernels

TEMPERATURES = [None, math.inf, 19.6, 0.1, 1e-300]


def unit(rows):
    rows = np.array(rows, np.float64)
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def pool(kernels, vectors, segments, contents, temperature):
    rows = np.array([row for segment in segments for row in segment], np.uint32)
    bounds = np.cumsum([0, *map(len, segments)])
    return kernels.pool(vectors, rows, bounds, np.array(contents, np.float32), temperature)


def test_the_formulas_by_hand(any_kernels):
    axes = np.eye(3, dtype=np.float32)
    for temperature, expected in [(None, [2, 1, 0]), (math.inf, [1.5, 0.5, 0]), (1 / math.log(3), [1.75, 0.25, 0])]:
        assert pool(any_kernels, axes, [[1, 0]], axes[:1], temperature) == pytest.approx(unit([expected]), abs=1e-6)


def test_a_temperature_near_zero_picks_the_nearest_child(any_kernels):
    vectors = unit([[0, 1], [3, 4], [-1, 0]])
    assert pool(any_kernels, vectors, [[2, 1, 0]], [[1, 0]], 1e-300) == pytest.approx(unit([[1.6, 0.8]]), abs=1e-6)


@pytest.mark.parametrize("temperature", TEMPERATURES)
def test_empty_single_and_cancelling_segments(any_kernels, temperature):
    vectors = unit([[3, 4], [-3, -4]])
    pooled = pool(any_kernels, vectors, [[], [], [0], [0, 1]], [[0, 0], [0, 1], [0, 0], [0, 0]], temperature)
    assert pooled == pytest.approx(np.array([[0, 0], [0, 1], [0.6, 0.8], [0, 0]]), abs=1e-6)
    assert pool(any_kernels, vectors[:0], [], np.empty((0, 2)), temperature).shape == (0, 2)


@pytest.mark.parametrize("temperature", TEMPERATURES[:-1])
@pytest.mark.parametrize("dimensions", [1, 7, 33, 385])
def test_twins_agree_whatever_else_is_in_the_batch(any_kernels, dimensions, temperature):
    random = np.random.default_rng(dimensions)
    vectors = unit(random.normal(3, 9, (50, dimensions)))
    vectors.flags.writeable = False
    segments = [random.integers(50, size=size) for size in (0, 1, 3, 0, 301, 9, 0)]
    contents = unit(random.normal(size=(7, dimensions))) * (np.arange(7) % 3 == 2)[:, None]
    pooled = pool(any_kernels, vectors, segments, contents, temperature)
    assert pooled == pytest.approx(pool(load_kernels("numpy"), vectors, segments, contents, temperature), abs=1e-5)
    assert (pool(any_kernels, vectors, segments[4:5], contents[4:5], temperature) == pooled[4]).all()


@pytest.mark.parametrize(
    "wrong",
    [
        {"rows": np.array([0, 2], np.uint32)},
        {"rows": np.array([0, 1])},
        {"bounds": np.array([0, 3])},
        {"bounds": np.array([-1, 2])},
        {"bounds": np.array([2, 1])},
        {"bounds": np.array([0, 1, 2])},
        {"contents": np.zeros((1, 3), np.float32)},
        {"temperature": 0.0},
        {"temperature": math.nan},
    ],
)
def test_bad_arguments_raise(any_kernels, wrong):
    good = {"vectors": unit(np.eye(2)), "rows": np.arange(2, dtype=np.uint32), "bounds": np.array([0, 2])}
    with pytest.raises(ValueError, match=next(iter(wrong))):
        any_kernels.pool(**good | {"contents": np.zeros((1, 2), np.float32), "temperature": 1.0} | wrong)
