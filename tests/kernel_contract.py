"""The cases that every back end must pass. They need no pytest, so that tools/gpu_check.py can run them too."""

import numpy as np

from vector_sets import noise, ordinals, random_store, spans_of, unit
from worlddb_kernels import Table, load_kernels
from worlddb_kernels.scopes import FixedScope

CASES = []


def case(function):
    CASES.append(function)
    return function


def table_of(vectors, spans=None):
    return Table(vectors, spans_of(np.ones(len(vectors))) if spans is None else spans, object())


def check_search(kernels, table, scopes, queries, k, lineages=None):
    """Against float64, and then bit for bit against the back end's own scan."""
    own = list(map(FixedScope, map(ordinals, scopes), lineages or [None] * len(scopes)))
    nearest, wide = kernels.nearest_many(table, own, queries, k), table.vectors.astype(np.float64)
    found = list(map(nearest.row, range(len(nearest.counts))))
    for (nodes, scores), scope, query in zip(found, map(ordinals, scopes), queries, strict=True):
        scope = scope[scope < len(table.spans)]
        rows = np.append(wide @ query / np.maximum(np.linalg.norm(wide, axis=1), 1e-30), -np.inf)
        best = np.where(table.spans[:, 1] > 0, np.maximum.reduceat(rows, table.spans[:, 0]), -np.inf)
        expected = np.sort(best[scope][np.isfinite(best[scope])])[::-1][:k]
        assert (nodes.dtype, scores.dtype) == (np.uint32, np.float32)
        np.testing.assert_allclose(scores, expected, atol=1e-6)
        np.testing.assert_allclose(scores, best[nodes], atol=1e-6)
        scanned = kernels.scan(table.vectors, table.spans, scope, query, "cosine")
        assert nodes.tolist() == scope[kernels.top_k(scanned, k)].tolist()
    return found


def check_pool(kernels, vectors, sizes, contents):
    rows, bounds = ordinals(np.arange(sum(sizes)) * 7 % len(vectors)), np.cumsum([0, *sizes])
    for temperature in (None, 0.05):
        expected = load_kernels("numpy").pool(vectors, rows, bounds, contents, temperature)
        np.testing.assert_allclose(kernels.pool(vectors, rows, bounds, contents, temperature), expected, atol=1e-4)


@case
def empty_scopes_and_batches(kernels):
    random = np.random.default_rng(0)
    table, queries = table_of(noise(random, 9, 8), spans_of([4, 0, 5])), noise(random, 3, 8)
    assert [len(nodes) for nodes, _ in check_search(kernels, table, [[], [1], [0, 1, 2]], queries, 5)] == [0, 0, 2]
    check_search(kernels, table, [[0, 2]] * 3, queries, 0)
    assert check_search(kernels, table, [], queries[:0], 5) == []
    check_search(kernels, table, [[], [1], [7]], queries, 5)


@case
def k_above_the_size_of_the_scope(kernels):
    random = np.random.default_rng(1)
    table, scopes = table_of(noise(random, 1500, 24)), [[7], range(0, 1500, 100), range(300), range(1500)]
    for k in (20, 700, 2000):
        check_search(kernels, table, scopes, noise(random, 4, 24), k)


@case
def ties_go_to_the_lower_node(kernels):
    random = np.random.default_rng(2)
    rows = noise(random, 3, 16)
    for copies in (5, 100, 1100):
        table = table_of(np.tile(rows, (copies, 1)))
        found = check_search(kernels, table, [range(3 * copies), range(4, 3 * copies)], rows[[1, 0]], 3)
        assert [nodes.tolist() for nodes, _ in found] == [[1, 4, 7], [6, 9, 12]]


@case
def rows_that_half_precision_cannot_tell_apart(kernels):
    random = np.random.default_rng(3)
    vectors = unit(noise(random, 1, 64) + 1e-4 * noise(random, 600, 64))
    check_search(kernels, table_of(vectors), [range(600)] * 2, noise(random, 2, 64), 10)


@case
def odd_dimensions_and_nodes_of_several_rows(kernels):
    for dimensions in (1, 7, 33, 385):
        random = np.random.default_rng(dimensions)
        vectors, spans, nodes = random_store(random, 900, dimensions)
        check_search(
            kernels, table_of(vectors, spans), [nodes, nodes[::9], range(900)], noise(random, 3, dimensions), 10
        )
        # Alike, or in one dimension they would cancel exactly and leave only rounding to compare.
        contents = np.abs(noise(random, 5, dimensions)) * np.float32([[1, 1, 0, 1, 0]]).T
        check_pool(kernels, np.abs(vectors), [3, 0, 64, 65, 200], contents)


@case
def rows_of_any_length_in_either_precision(kernels):
    random = np.random.default_rng(8)
    for dtype, powers in ((np.float32, 12), (np.float16, 3)):
        vectors = (noise(random, 700, 45) * 10 ** random.uniform(-powers, powers, (700, 1))).astype(dtype)
        vectors[::50] = 0
        check_search(kernels, table_of(vectors), [range(700), range(0, 700, 25)], noise(random, 2, 45), 20)


@case
def a_large_batch_with_a_scope_each(kernels):
    random = np.random.default_rng(4)
    scopes = [np.flatnonzero(random.random(12_000) < random.choice([0.001, 0.02, 0.5, 1])) for _ in range(110)]
    # The last of these sees none of the rows that are nearest its query.
    vectors = noise(random, 12_000, 20)
    check_search(kernels, table_of(vectors), [*scopes, range(9000, 12_000)], vectors[:111], 2)


@case
def scores_that_rise_with_the_row(kernels):
    angles = np.linspace(3, 0, 20_000)
    vectors = unit(np.stack([np.cos(angles), np.sin(angles)], axis=1))
    check_search(kernels, table_of(vectors), [range(0, 9000)], vectors[-1:], 10)


@case
def a_segment_of_one(kernels):
    vectors = noise(np.random.default_rng(5), 2, 12)
    check_search(kernels, table_of(vectors[:1]), [[0]], vectors[1:], 1)
    check_pool(kernels, vectors[:1], [1], vectors[1:])
    check_pool(kernels, vectors[:1], [1], 0 * vectors[1:])


@case
def a_segment_of_a_million(kernels):
    random = np.random.default_rng(6)
    vectors = unit(random.standard_normal((1_000_003, 6), np.float32) + 0.1)
    table = table_of(vectors)
    check_search(kernels, table, [np.arange(1_000_000), np.arange(0, 1_000_000, 40)], noise(random, 2, 6), 3)
    check_search(kernels, table, [np.arange(0, 1_000_000, 40)], noise(random, 1, 6), 3)
    check_pool(kernels, vectors, [3, 1_000_000], 0 * vectors[:2])


@case
def a_table_that_grows(kernels):
    random = np.random.default_rng(7)
    whole, first = table_of(noise(random, 3000, 40)), FixedScope(ordinals(range(500)))
    # An earlier length may come again, from a read that began before the table grew.
    for count in (500, 600, 3000, 700):
        table = whole._replace(vectors=whole.vectors[:count], spans=whole.spans[:count])
        check_search(kernels, table, [range(count), [count - 1]], whole.vectors[[count - 2, 0]], 4)
        assert kernels.nearest_many(table, [first], whole.vectors[499:500], 1).nodes.tolist() == [[499]]


@case
def scopes_that_grow_ahead_of_their_table_and_behind_it(kernels):
    random = np.random.default_rng(9)
    spans = spans_of(random.choice([1, 0, 3], 4000, p=[0.97, 0.02, 0.01]))
    whole = table_of(noise(random, spans[-1].sum(), 10), spans)
    lineages = [np.flatnonzero(random.random(4000) < share) for share in (1, 0.6, 0.1, 0.01)] + [np.arange(3000, 4000)]
    for saved in (1, 300, 310, 330, 1500, 1200, 1510, 3100, 3200, 4000, 2000):
        table = whole._replace(vectors=whole.vectors[: spans[saved - 1].sum()], spans=spans[:saved])
        ends = saved + random.integers(-200, 50, 2 * len(lineages))
        scopes = [nodes[nodes < end] for nodes, end in zip(2 * lineages, ends, strict=True)]
        # Each query is nearest a row at the very end of its scope, or just beyond.
        queries = whole.vectors[spans[(ends + random.integers(-3, 3, len(ends))).clip(0, 3900), 0]]
        for part in (slice(None), slice(1, 2), slice(5, 6)):
            check_search(kernels, table, scopes[part], queries[part], 3, (2 * list("abcde"))[part])
