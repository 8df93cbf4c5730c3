"""The word lane: BM25 over the eligible nodes, with their statistics alone."""

import numpy as np
from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import Array, Ordinals, to_ordinals, with_rows
from worlddb.index.cache import Slot
from worlddb.read.select.eligible import Eligible
from worlddb.text.term_counts import term_hashes
from worlddb_kernels import Matches, Postings
from worlddb_kernels.arrays import Floats
from worlddb_kernels.lexicon import DenseScope

# A dense scope has at least so many nodes, and one in so many of those from its first to its last.
DENSE_FROM_NODES, _DENSE_SPAN = 2048, 4
# Outsiders are listed up to one for so many members.
_MEMBERS_PER_OUTSIDER = 32
_LENGTH_MAX = np.iinfo(np.uint16).max

# Each with the buffer that its lengths are the start of. A scope with too long a node has None for that.
_DENSE = Slot[tuple[DenseScope, Array | None]]()


def find_postings(snapshot: Snapshot, nodes: Ordinals, terms: list[str]) -> Postings:
    """The terms' postings in each segment that holds one of the nodes, checked."""
    view = snapshot.view
    postings = snapshot.kernels.locate(view.lexicon, term_hashes(terms), nodes)
    if not postings.have_passed:
        for segment, (starts, ends) in zip(view.segments, postings.ranges, strict=True):
            segment.words.check(starts, ends)
    return postings


def score_words(snapshot: Snapshot, eligible: Eligible, postings: Postings) -> Matches:
    return snapshot.kernels.bm25(postings, eligible.nodes, *eligible.lengths(snapshot.view))


def best_by_words(
    snapshot: Snapshot, eligible: Eligible, terms: list[str], k: int, among: BitMap | None = None
) -> tuple[Ordinals, Floats]:
    """The `k` best nodes, best first, and their scores, whose bits are the same by either way.

    `among` narrows it to some of the eligible nodes, in which the terms are then counted too.
    """
    kernels, places = snapshot.kernels, slice(None) if among is None else _stretch(eligible, among)
    nodes = eligible.nodes[places] if places else to_ordinals(among or BitMap())
    postings = find_postings(snapshot, nodes, terms)
    if places and len(nodes) >= DENSE_FROM_NODES and (dense := _dense_scope(snapshot, eligible)) is not None:
        if len(nodes) < dense.size:
            own = dense.lengths[nodes[0] - dense.first : nodes[-1] - dense.first + 1]
            dense = dense._replace(first=int(nodes[0]), lengths=own, size=len(nodes))
        return kernels.best_words(postings, dense, k)
    lengths, mean_length = eligible.lengths(snapshot.view)
    lengths = lengths[places] if places else snapshot.view.columns["lengths"].take(nodes).astype(np.float32)
    positions, scores, _ = kernels.bm25(postings, nodes, lengths, mean_length)
    best = kernels.top_k(scores, k)
    return nodes[positions[best]], scores[best]


def _stretch(eligible: Eligible, among: BitMap) -> slice | None:
    """Their places among the eligible nodes, if no other lies between them."""
    start, stop = eligible.bitmap.rank(among.min()) - 1, eligible.bitmap.rank(among.max())
    return slice(start, stop) if stop - start == len(among) else None


def _dense_scope(snapshot: Snapshot, eligible: Eligible) -> DenseScope | None:
    """That of an earlier state of the scope is extended."""
    kept, buffer = snapshot.caches.get(_DENSE, eligible.lineage) or (None, None)
    if kept is not None and (kept.size == eligible.size or buffer is None):
        return None if buffer is None else kept
    nodes, (lengths, mean_length) = eligible.nodes, eligible.lengths(snapshot.view)
    first, stop = int(nodes[0]), int(nodes[-1]) + 1
    if stop - first > _DENSE_SPAN * eligible.size:
        return None
    if kept is None or buffer is None or kept.size > eligible.size:
        kept = DenseScope(first, buffer := np.empty(0, np.uint16), nodes[:0], 0, 0.0)
    start, outsiders = first + len(kept.lengths), kept.outsiders
    more, own = np.zeros(stop - start, np.uint16), lengths[kept.size :]
    more[nodes[kept.size :] - np.uint32(start)] = np.minimum(own, _LENGTH_MAX)
    if outsiders is not None and len(others := (start + np.flatnonzero(more == 0)).astype(np.uint32)):
        outsiders = np.concatenate([outsiders, others[snapshot.view.columns["lengths"].take(others) > 0]])
        outsiders = outsiders if _MEMBERS_PER_OUTSIDER * len(outsiders) <= eligible.size else None
    buffer = with_rows(buffer, start - first, more)
    dense, fits = (
        DenseScope(first, buffer[: stop - first], outsiders, eligible.size, mean_length),
        own.max() <= _LENGTH_MAX,
    )
    snapshot.caches.put(_DENSE, eligible.lineage, (dense, buffer if fits else None), buffer.nbytes)
    return dense if fits else None
