"""The contract of `search`: exact scores, an honest list of what was read, and recall on awkward data."""

from functools import cache

import numpy as np
import pytest

from searching import NO_NODES, search, space_of
from vector_sets import noise, ordinals, random_store, spans_of, unit
from worlddb_kernels import Codebook, Nearest, Packed, Route
from worlddb_kernels.lists import assign, train_centres
from worlddb_kernels.routes import Centres, mask_of

pytestmark = pytest.mark.long

ROWS, QUERIES = 6000, 50


def by_codes(kernels, vectors, spans, nodes, query, k):
    return search(kernels, space_of(vectors, spans, Codebook.train(vectors)), nodes, query, k)


def listed(vectors, spans, nodes):
    """Return a space with lists, and a route to the nodes through a copy and another through a mask."""
    here = (lambda: None, lambda *_: None)
    centres = train_centres(vectors, np.arange(len(vectors)), *here)
    lists = assign(vectors, centres, *here).astype(np.uint16) + 1, len(centres)
    space = space_of(vectors, spans, Codebook.train(vectors), centres=Centres.of(centres.astype(np.float16)))
    space.shared = Packed(space.codes, spans, ordinals(range(len(spans))), *lists)
    return (
        space,
        Route(NO_NODES, packed=Packed(space.codes, spans[nodes], nodes, *lists)),
        Route(NO_NODES, mask=mask_of(nodes)),
    )


@cache
def data_set(name):
    """Return rows, queries and a scope."""
    random = np.random.default_rng(1)
    count, scope = ROWS + QUERIES, np.arange(ROWS)
    rows, centres = noise(random, count, 384), noise(random, 100, 384)
    clusters = random.integers(0, 100, count)
    match name:
        case "clustered":
            rows += centres[clusters]
        case "positive":
            rows = random.random(rows.shape)
        case "sparse":
            rows[:] = 0
            np.put_along_axis(rows, random.integers(0, 384, (count, 3)), random.random((count, 3)), axis=1)
        case "axis-aligned":
            rows = np.eye(384)[random.integers(0, 384, count)] + 0.01 * rows
        case "few dimensions in use":
            rows[:, 8:] = 0
        case "16 dimensions":
            rows = rows[:, :16]
        case "duplicates":
            rows[:ROWS] = centres[clusters[:ROWS] % 20]
        case "scope of one cluster":
            rows += centres[clusters % 3]
            scope = np.flatnonzero(clusters[:ROWS] % 3 == 0)
        case "queries unlike the rows":
            rows[:ROWS] += 3 * centres[0] + centres[clusters[:ROWS]]
        case "isotropic":
            pass
    rows = unit(rows)
    return rows[:ROWS], rows[ROWS:], ordinals(scope)


def measure(kernels, name, sample=None):
    """Return recall at 10 and the share of the scope that was read."""
    vectors, queries, nodes = data_set(name)
    codebook = Codebook.train(vectors[:1000] if sample is None else sample)
    space = space_of(vectors, spans_of([1] * ROWS), codebook)
    hits = read = 0
    for query, exact in zip(queries, queries @ vectors[nodes].T, strict=True):
        _, scores, rescored = search(kernels, space, nodes, query, 10)
        hits += (scores >= np.sort(exact)[-10] - 1e-6).sum()
        read += len(rescored)
    return hits / (10 * QUERIES), read / (len(nodes) * QUERIES)


@pytest.mark.parametrize(
    ("name", "read_share_max"),
    [
        ("clustered", 0.05),
        ("isotropic", 0.25),
        ("positive", 0.25),
        ("sparse", 0.25),
        ("axis-aligned", 0.25),
        ("few dimensions in use", 0.05),
        ("16 dimensions", 0.1),
        ("duplicates", 0.7),
        ("scope of one cluster", 0.7),
        ("queries unlike the rows", 0.25),
    ],
)
def test_recall_holds_without_reading_every_row(kernels, name, read_share_max):
    recall, read_share = measure(kernels, name)
    assert recall >= 0.97
    assert read_share <= read_share_max


def test_near_duplicates_are_not_missed_together(kernels):
    random = np.random.default_rng(2)
    centres = noise(random, 200, 384)
    vectors = unit(centres.repeat(100, axis=0) + 0.02 * noise(random, 20_000, 384))
    codebook, spans, nodes = Codebook.train(vectors), spans_of([1] * 20_000), ordinals(range(20_000))
    space = space_of(vectors, spans, codebook)
    for query in unit(centres + 2 * noise(random, 200, 384)):
        _, scores, _ = search(kernels, space, nodes, query, 10)
        assert scores[-1] >= np.sort(vectors @ query)[-10] - 1e-6


def test_recall_holds_with_a_codebook_trained_on_other_data(kernels):
    recall, _ = measure(kernels, "positive", sample=data_set("sparse")[0][:1])
    assert recall >= 0.97


@pytest.mark.parametrize("dimensions", [1, 45, 384])
def test_results_are_the_exact_best_of_the_nodes_read(kernels, dimensions):
    for seed in range(15):
        random = np.random.default_rng(seed)
        vectors, spans, nodes = random_store(random, 1200, dimensions)
        (query,), k = noise(random, 1, dimensions), random.choice([1, 10, 200])
        space, owners = space_of(vectors, spans, Codebook.train(vectors)), np.arange(len(spans)).repeat(spans[:, 1])
        found, scores, read = search(kernels, space, nodes, query, k)
        rescored = ordinals(np.unique(owners[read]))
        assert rescored.tolist() == np.intersect1d(rescored, nodes).tolist()
        assert len(found) == min(k, np.count_nonzero(spans[nodes, 1]))
        exact = kernels.scan(vectors, spans, rescored, query, "cosine")
        best = kernels.top_k(exact, k)
        assert (found.tolist(), scores.tobytes()) == (rescored[best].tolist(), exact[best].tobytes())

        # Rows that it does not own up to reading are made unbeatable, and nothing may change.
        vectors[~np.isin(np.arange(len(vectors)), read)] = 2 * query
        again = search(kernels, space, nodes, query, k)
        assert [array.tolist() for array in again] == [found.tolist(), scores.tolist(), read.tolist()]


def test_a_row_finds_itself_at_the_largest_dimension(kernels):
    vectors = noise(np.random.default_rng(0), 300, 16384)
    found, _, rescored = by_codes(kernels, vectors, spans_of([1] * 300), ordinals(range(300)), vectors[271], 1)
    assert found.tolist() == [271]
    assert len(rescored) < 300


def test_ties_go_to_the_lower_node(kernels):
    vectors = np.tile(noise(np.random.default_rng(0), 1, 45), (500, 1))
    found, _, _ = by_codes(kernels, vectors, spans_of([1] * 500), ordinals(range(7, 500)), vectors[0], 3)
    assert found.tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("nodes", "k", "expected"), [([], 5, []), ([1], 5, []), ([0, 1, 2], 0, []), ([0, 1, 2], 1000, [2, 0])]
)
def test_small_scopes(kernels, nodes, k, expected):
    vectors = np.float32([[1, 0], [-1, 0], [0, 1], [0, -1]])
    found, scores, _ = by_codes(kernels, vectors, spans_of([1, 0, 3]), ordinals(nodes), vectors[2], k)
    assert (found.tolist(), len(scores)) == (expected, len(expected))


@pytest.mark.parametrize("k", [1, 10, 5000])
def test_every_route_stays_in_its_scope_and_returns_a_node_once(kernels, k):
    random, shared = np.random.default_rng(5), 0
    vectors, spans, nodes = random_store(random, 6000, 45)
    space, *routes = listed(vectors, spans, nodes)
    third, two_thirds = len(nodes) // 3, 2 * len(nodes) // 3
    mixed = Route(nodes[two_thirds:], nodes[third:two_thirds], Packed(space.codes, spans[nodes[:third]], nodes[:third]))
    for query in noise(random, 10, 45):
        exact = kernels.scan(vectors, spans, nodes, query, "cosine")
        best = nodes[kernels.top_k(exact, k)]
        assert search(kernels, space, Route(nodes), query, k)[0].tolist() == best.tolist()
        for route in (*routes, mixed):
            found, scores, _ = search(kernels, space, route, query, k)
            assert len(np.intersect1d(found, nodes)) == len(found) == len(best)
            assert scores.tolist() == exact[nodes.searchsorted(found)].tolist() == sorted(scores, reverse=True)
            shared += len(np.intersect1d(found, best)) / len(best)
    assert shared >= 0.96 * 30


def test_lists_spare_most_codes_where_there_are_clusters(kernels):
    random = np.random.default_rng(6)
    rows = unit(noise(random, 200, 64)[np.arange(30_030) % 200] + 0.6 * noise(random, 30_030, 64))
    vectors, queries = rows[:30_000], rows[30_000:]
    space, *routes = listed(vectors, spans_of([1] * 30_000), ordinals(range(30_000)))
    for query, route in zip(queries, routes * 15, strict=True):
        # A row in the farthest list becomes unbeatable, and only a search of all the lists would find it.
        packed = route.packed or space.shared
        place = packed.bounds[(space.centres.rows @ query).argmin()]
        node, before = packed.owners[place], (packed.codes[place].copy(), vectors[packed.owners[place]].copy())
        wanted = np.argsort(-vectors @ query)[:10]
        packed.codes[place], vectors[node] = space.codebook.encode(query[None])[0], query
        assert len(np.intersect1d(search(kernels, space, route, query, 10)[0], wanted)) == 10
        packed.codes[place], vectors[node] = before


def test_a_batch_is_its_queries_one_by_one_with_the_tail_and_the_nodes_given(kernels):
    random = np.random.default_rng(7)
    vectors, spans, nodes = random_store(random, 9000, 45)
    queries, cut = noise(random, 4, 45), len(spans) - 300
    space = space_of(vectors[: spans[cut, 0]], spans[:cut])
    space.tail, space.tail_spans = vectors[spans[cut, 0] :], spans[cut:]
    scopes, found, read = [nodes, nodes[-50:], ordinals(range(len(spans))), NO_NODES], Nearest.room(4, 5), []
    found.nodes[1, 0], found.scores[1, 0], found.counts[1] = 0, 9, 1
    kernels.search(space, [Route(each) for each in scopes], queries, found, read.append)
    for row, (scope, query) in enumerate(zip(scopes, queries, strict=True)):
        best = scope[kernels.top_k(kernels.scan(vectors, spans, scope, query, "cosine"), 5)].tolist()
        assert found.row(row)[0].tolist() == ([0, *best[:4]] if row == 1 else best)
    assert np.unique(np.concatenate(read)).tolist() == list(range(spans[cut, 0]))
