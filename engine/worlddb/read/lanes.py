"""The word lane and the vector lane: each scores eligible nodes, and nothing else, through the kernels."""

import numpy as np
from numpy.typing import NDArray

from worlddb.index.ann import Ann
from worlddb.index.arrays import Ordinals, expand_ranges
from worlddb.index.view import View
from worlddb.read.planner import choose_setting, is_enough, uses_codes
from worlddb.read.selection import Eligible, Reading
from worlddb.requests import Order
from worlddb.text.words import term_hashes
from worlddb_kernels import Kernels, Postings
from worlddb_kernels.ann import has_faiss
from worlddb_ledger.errors import Unavailable

Scores = NDArray[np.float32]


def score_words(kernels: Kernels, view: View, eligible: Eligible, terms: list[str]) -> tuple[Scores, NDArray[np.int64]]:
    """Return BM25 for each eligible node, and how many of them hold each term."""
    hashes = term_hashes(terms)
    parts = [
        Postings(segment.words.docs.data, segment.words.counts.data, *segment.words.locate(hashes))
        for segment in view.segments
        if eligible.bitmap.range_cardinality(segment.first, segment.end)
    ]
    return kernels.bm25(parts, eligible.nodes, *eligible.lengths(view), np.ones(len(terms), np.float32))


def count_in(view: View, terms: list[str], nodes: Ordinals) -> Scores:
    """Return how often each term is in each of a few nodes, a row for each term."""
    counts, hashes = np.zeros((len(terms), len(nodes)), np.float32), term_hashes(terms)
    for segment in view.segments:
        first, end = nodes.searchsorted(np.array([segment.first, segment.end], np.uint32)).tolist()
        if first == end:
            continue
        table, inside = segment.words, nodes[first:end]
        for row, start, stop in zip(counts, *table.locate(hashes), strict=True):
            if start < stop:
                docs = table.docs.data[start:stop]
                places = np.minimum(docs.searchsorted(inside), len(docs) - 1)
                row[first:end] = table.counts.data[start:stop][places] * (docs[places] == inside)
    return counts


def score_vectors(kernels: Kernels, view: View, nodes: Ordinals, query: Scores) -> Scores:
    """Return each node's cosine with its nearest passage, or -inf if it has no vector. `nodes` is sorted."""
    vectors, spans = view.columns["vectors"], view.columns["spans"]
    saved, recent = _split(view, nodes)
    scores = np.full(len(nodes), -np.inf, np.float32)
    if len(saved) and vectors.sealed_rows:
        _check_vectors(view, saved)
        scores[: len(saved)] = kernels.scan(vectors.sealed.data, spans.sealed.data, saved, query)
    if len(recent) and len(vectors.tail):
        tail_spans = spans.take(recent)
        tail_spans[:, 0] -= vectors.sealed_rows
        scores[len(saved) :] = kernels.scan(vectors.tail, tail_spans, np.arange(len(recent), dtype=np.uint32), query)
    return scores


def nearest(reading: Reading, nodes: Ordinals, query: Scores, k: int, plan: str) -> tuple[Ordinals, Scores]:
    """Return the `k` nodes nearest the query, best first, with their exact cosines."""
    kernels, view = reading.store.kernels, reading.view
    ann = _index_for(reading, plan)
    covered = int(nodes.searchsorted(np.uint32(ann.coverage.nodes))) if ann else 0
    if ann is None or not covered or (found := _proposed(ann, nodes[:covered], query, k, plan)) is None:
        return _nearest_unindexed(kernels, view, nodes, query, k, plan)
    scores = score_vectors(kernels, view, found, query)
    if covered < len(nodes):
        newer, newer_scores = _nearest_unindexed(kernels, view, nodes[covered:], query, k, plan)
        found, scores = np.concatenate([found, newer]), np.concatenate([scores, newer_scores])
    best = kernels.top_k(scores, k)
    return found[best], scores[best]


def plan_of(order: Order) -> str:
    """Raises unless the plan can run here, however small the scope is."""
    plan = "exact" if order.exact else order.plan
    if plan in ("ivf", "hnsw") and not has_faiss():
        raise Unavailable(
            f"plan={plan!r} needs FAISS. Install the extra with pip install 'worlddb[ann]', or use plan='auto'."
        )
    return plan


def _index_for(reading: Reading, plan: str) -> Ann | None:
    if plan == "auto":
        return reading.view.anns.get("ivf")
    if plan in ("ivf", "hnsw"):
        return reading.store.index.forced_ann(reading.view, "ivf" if plan == "ivf" else "hnsw")
    return None


def _proposed(ann: Ann, nodes: Ordinals, query: Scores, k: int, plan: str) -> Ordinals | None:
    """Return those of `nodes` that the index proposes, sorted, or None if it should not or cannot fill the list."""
    setting = choose_setting(plan, ann.coverage, len(nodes), k)
    if setting is None or not has_faiss():
        return None
    # The -1 of a short list becomes a number that no node has.
    found = ann.proposer().propose(query, setting.proposals, setting.effort).astype(np.uint32)
    found.sort()
    is_kept = nodes.take(nodes.searchsorted(found), mode="clip") == found
    is_kept[1:] &= found[1:] != found[:-1]
    found = found[is_kept]
    return found if is_enough(setting, len(found), k) else None


def _nearest_unindexed(
    kernels: Kernels, view: View, nodes: Ordinals, query: Scores, k: int, plan: str
) -> tuple[Ordinals, Scores]:
    saved, recent = _split(view, nodes)
    if view.codebook is None or not uses_codes(plan, len(saved), k):
        scores = score_vectors(kernels, view, nodes, query)
    else:
        vectors, spans, codes = (view.columns[name].sealed for name in ("vectors", "spans", "codes"))
        spans.check_rows(saved)
        codes.check_range(int(spans.data[saved[0], 0]), int(spans.data[saved[-1]].sum()))
        nodes, scores, rescored = kernels.search_codes(
            view.codebook, codes.data, vectors.data, spans.data, saved, query, k
        )
        _check_vectors(view, rescored)
        if not len(recent):
            return nodes, scores
        nodes = np.concatenate([nodes, recent])
        scores = np.concatenate([scores, score_vectors(kernels, view, recent, query)])
    best = kernels.top_k(scores, k)
    return nodes[best], scores[best]


def _split(view: View, nodes: Ordinals) -> tuple[Ordinals, Ordinals]:
    """Into the nodes that are in the files, and those in the tail."""
    cut = nodes.searchsorted(np.uint32(view.columns["spans"].sealed_rows))
    return nodes[:cut], nodes[cut:]


def _check_vectors(view: View, nodes: Ordinals) -> None:
    vectors, spans = view.columns["vectors"].sealed, view.columns["spans"].sealed
    spans.check_rows(nodes)
    if vectors.is_whole or not len(nodes):
        return
    if 2 * len(nodes) > nodes[-1] - nodes[0]:
        vectors.check_range(int(spans.data[nodes[0], 0]), int(spans.data[nodes[-1]].sum()))
    else:
        firsts, counts = spans.data.take(nodes, axis=0).T
        vectors.check_rows(firsts if (counts == 1).all() else expand_ranges(firsts, counts))
