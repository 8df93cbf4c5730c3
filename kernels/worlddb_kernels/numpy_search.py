"""The plain twin of the compiled search: the same rules, a query at a time."""

from collections.abc import Callable

import numpy as np

from worlddb_kernels import checks, tuning
from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals
from worlddb_kernels.codebook import FACTOR_BYTES, Codebook
from worlddb_kernels.metrics import compare
from worlddb_kernels.routes import Centres, Packed, Route, Searched
from worlddb_kernels.scopes import rows_of


class PlainSearch:
    def __init__(self, space: Searched, query: Floats, k: int, check: Callable[[Ordinals], None]) -> None:
        self._space, self._query, self._k, self._check = space, query, k, check
        self._spans = np.concatenate([space.spans, space.tail_spans])
        self._scores: dict[int, float] = {}
        # For each node that a code led to: that code's ceiling, its standard error, and the closeness of its list.
        self._leads: dict[int, tuple[float, float, float]] = {}

    def run(self, route: Route, nodes: Ordinals, scores: Floats) -> tuple[list[int], list[float]]:
        """Return the best of the route's nodes and of those given."""
        space, packed = self._space, self._space.shared if len(route.mask) else route.packed
        depth = max(self._k, tuning.JUDGED_MIN)
        for errors in (tuning.STANDARD_ERRORS, tuning.STANDARD_ERRORS_IF_SHARED):
            self._scores, self._leads = dict(zip(nodes.tolist(), scores.tolist(), strict=True)), {}
            self._score(route.exact)
            if (codebook := space.codebook) is None:
                break
            rows, counts = rows_of(space.spans, route.coded, len(space.codes))
            self._rescore(codebook, space.codes[rows], route.coded.repeat(counts), np.full(len(rows), np.inf), errors)
            if packed is not None:
                self._probe(codebook, packed, route.mask, errors)
            if not (led := [node for node in self._best(depth) if node in self._leads]):
                break
            ceilings, deviations, _ = np.array([self._leads[node] for node in led]).T
            bars = ceilings + (tuning.shared_error_from(len(led)) - errors) * deviations
            if sum(codebook.to_estimate(self._scores[node], self._query) for node in led) <= bars.sum():
                break
        best = self._best(self._k)
        return best, [self._scores[node] for node in best]

    def _best(self, count: int) -> list[int]:
        scores = self._scores
        return sorted((node for node in scores if scores[node] > -np.inf), key=lambda n: (-scores[n], n))[:count]

    def _floor(self) -> float:
        best = self._best(depth := max(self._k, tuning.JUDGED_MIN))
        return self._scores[best[-1]] if len(best) == depth else -np.inf

    def _score(self, nodes: Ordinals) -> None:
        space, cut = self._space, len(self._space.vectors)
        rows, counts = rows_of(self._spans, nodes, cut + len(space.tail))
        scores, is_sealed = np.empty(len(rows), np.float32), rows < cut
        if len(space.checked) and len(unchecked := rows[is_sealed][space.checked[rows[is_sealed]] == 0]):
            self._check(np.unique(unchecked).astype(np.uint32))
        scores[is_sealed] = compare(space.vectors[rows[is_sealed]], self._query, space.metric)
        scores[~is_sealed] = compare(space.tail[rows[~is_sealed] - cut], self._query, space.metric)
        for node, score in zip(nodes.repeat(counts).tolist(), scores.tolist(), strict=True):
            self._scores[node] = max(self._scores.get(node, -np.inf), score)

    def _rescore(self, codebook: Codebook, codes: Bytes, owners: Ordinals, closeness: Floats, errors: float) -> None:
        ceilings, deviations = _ceilings(codebook, codes, self._query, errors)
        order, step = np.argsort(-ceilings, kind="stable"), tuning.first_round_size(max(self._k, tuning.JUDGED_MIN))
        for band in np.split(order, range(step, len(order), step)):
            if self._leads:
                band = band[ceilings[band] >= codebook.to_estimate(self._floor(), self._query)]
            if not len(band):
                return
            for row in band.tolist():
                self._leads.setdefault(int(owners[row]), (ceilings[row], deviations[row], closeness[row]))
            self._score(owners[band])

    def _probe(self, codebook: Codebook, packed: Packed, mask: Bytes, errors: float) -> None:
        sizes, centres = np.diff(packed.bounds), self._space.centres
        closeness = np.zeros(1, np.float32)
        if len(sizes) > 1:
            if centres is None or len(centres.rows) != len(sizes):
                raise ValueError(checks.ROUTE_UNFIT)
            closeness = compare(centres.rows, self._query, "dot")
        of_rows, done, wanted = closeness.repeat(sizes), np.inf, float(tuning.PROBED_ROWS_MIN)
        falling = np.sort(of_rows)[::-1]
        is_inside = np.ones(len(of_rows), np.bool_)
        if len(mask):
            is_inside = np.isin(packed.owners, np.flatnonzero(np.unpackbits(mask, bitorder="little")))
        while (probed := int((of_rows >= done).sum())) < min(wanted, len(of_rows)):
            level = falling[min(int(np.ceil(wanted)), len(falling)) - 1]
            rows = np.flatnonzero(is_inside & (level <= of_rows) & (of_rows < done))
            self._rescore(codebook, packed.codes[rows], packed.owners[rows], of_rows[rows], errors)
            done, probed = level, int((of_rows >= level).sum())
            hits = self._best(max(self._k, tuning.JUDGED_MIN))
            farthest = min((self._leads[node][2] for node in hits if node in self._leads), default=np.inf)
            wanted = tuning.PATIENCE * int((of_rows >= farthest).sum())
            if centres and wanted <= probed and _may_lie_beyond(centres, closeness, sizes, level, self._floor()):
                wanted = tuning.WIDENING * probed


def _may_lie_beyond(centres: Centres, closeness: Floats, sizes: Integers, level: float, floor: float) -> bool:
    if floor == -np.inf:
        return True
    gaps = (closeness[sizes > 0].max() - closeness[(sizes > 0) & (closeness < level)]).tolist()
    return sum(tuning.stray_chance(gap, centres.spread, floor) for gap in gaps) > tuning.MISSED_SHARE


def _ceilings(codebook: Codebook, codes: Bytes, query: Floats, errors: float) -> tuple[Floats, Floats]:
    """Return an estimate that each row is unlikely to exceed, and its standard error. The query is not rounded."""
    (along,), (rest,) = codebook.split(codebook.place_query(query)[None])
    bits = np.unpackbits(codes[:, :-FACTOR_BYTES], axis=1, bitorder="little")
    row_along, scale = np.ascontiguousarray(codes[:, -FACTOR_BYTES:]).view("<f4").T
    deviations = scale * np.sqrt(tuning.SIGN_LOSS * (rest @ rest))
    estimates = row_along * (along + codebook.lift) + scale * (2 * (bits @ rest) - rest.sum())
    return estimates + errors * deviations + tuning.ROUNDING_SLACK, deviations
