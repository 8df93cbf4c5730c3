"""For a read that searches one scope by words many times: a common term is scored once, and not in each search."""

from typing import NamedTuple

import numpy as np

from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import Ordinals
from worlddb.index.cache import Slot
from worlddb.read.lanes.word_lane import best_by_words, find_postings, score_words
from worlddb.read.select.eligible import Eligible
from worlddb_kernels.arrays import Floats

# A term is common if one node in so many has it.
_COMMON = 8
# Later reads are left a term's scores only if the caches have room for so many terms'.
_KEPT_TERMS = 32


class _Scored(NamedTuple):
    frequency: int
    # Places in the scope. A common term has a score for every one.
    places: Ordinals | slice
    scores: Floats


_SCORED = Slot[_Scored]()


class TermScores:
    def __init__(self, snapshot: Snapshot, eligible: Eligible) -> None:
        self._snapshot, self._eligible = snapshot, eligible
        self._common: dict[str, _Scored] = {}

    def best(self, terms: list[str], k: int) -> tuple[Ordinals, Floats]:
        """As `best_by_words`, to the last bit."""
        snapshot, eligible = self._snapshot, self._eligible
        ranges = find_postings(snapshot, eligible, terms).ranges
        # This way visits every node, and that one only the postings.
        if (ranges[:, 1] - ranges[:, 0]).sum() < eligible.size:
            return best_by_words(snapshot, eligible, terms, k)
        totals = np.zeros(eligible.size, np.float32)
        # Rarest first, as the kernels add them.
        for _, places, scores in sorted(map(self._score, terms), key=lambda scored: scored.frequency):
            totals[places] += scores
        best = snapshot.kernels.top_k(totals, k)
        best = best[totals[best] > 0]
        return eligible.nodes[best], totals[best]

    def _score(self, term: str) -> _Scored:
        snapshot, eligible = self._snapshot, self._eligible
        key = eligible.lineage, eligible.size, term
        if (kept := self._common.get(term) or snapshot.caches.get(_SCORED, key)) is not None:
            return kept
        places, scores, _ = score_words(snapshot, eligible, find_postings(snapshot, eligible, [term]))
        if _COMMON * len(places) < eligible.size:
            return _Scored(len(places), places, scores)
        scored = self._common[term] = _Scored(len(places), slice(None), np.zeros(eligible.size, np.float32))
        scored.scores[places] = scores
        if _KEPT_TERMS * scored.scores.nbytes <= snapshot.caches.budget_bytes:
            snapshot.caches.put(_SCORED, key, scored, scored.scores.nbytes)
        return scored
