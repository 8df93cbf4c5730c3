"""Searches batches and pools on a GPU. The other kernels are numba's."""

import threading
from collections.abc import Sequence

import numpy as np

from worlddb_kernels import checks
from worlddb_kernels.arrays import Floats, Integers, Ordinals
from worlddb_kernels.compiled.backend import NumbaKernels
from worlddb_kernels.cuda.launching import Gpu
from worlddb_kernels.cuda.residence import Budget, Residence
from worlddb_kernels.cuda.searching import DEPTH_MAX, Keys, SlabSearch, split_keys
from worlddb_kernels.cuda.segments import Segments
from worlddb_kernels.scopes import Scope, Table

# The most that rounding two unit vectors to half precision can move their dot product, and some for the sums.
_HALF_ERROR = 2**-10 + 1e-4


class CudaKernels(NumbaKernels):
    """Threads take turns on the device. Running out of its memory raises `MemoryError`, and spoils nothing."""

    def __init__(self, budget_bytes: int | None = None) -> None:
        """The budget defaults to half of the memory that is free now, since a model usually shares the device."""
        self.gpu, self._turn = Gpu(), threading.Lock()
        with self.gpu.current():
            self.budget_bytes = budget_bytes or self.gpu.free_bytes() // 2
        self.residence = Residence(self.gpu, Budget.of(self.budget_bytes))

    def release(self) -> None:
        """Give all of the device's memory back."""
        with self._turn, self.gpu.current():
            self.residence.clear()

    def shrink(self, least_bytes: int) -> None:
        """Give all memory back, and take half as much from now on."""
        with self._turn, self.gpu.current():
            self.residence.clear()
            self.budget_bytes = max(self.budget_bytes // 2, least_bytes)
            self.residence.budget = Budget.of(self.budget_bytes)

    def nearest_many(
        self, table: Table, scopes: Sequence[Scope], queries: Floats, k: int
    ) -> list[tuple[Ordinals, Floats]]:
        """The device proposes rows. They are scored again in float32, until no other row could be among the best."""
        checks.check_batch(table, scopes, queries, k)
        rows = [scope.rows(table) for scope in scopes]
        found: dict[int, tuple[Ordinals, Floats]] = {}
        for depth in (2 * k + 22, DEPTH_MAX):
            waiting = [each for each in range(len(scopes)) if each not in found and len(rows[each])]
            if not waiting or not 0 < k < depth <= DEPTH_MAX:
                continue
            proposed = self.propose(table, [rows[each] for each in waiting], queries[waiting], depth)
            for each, keys, (best, rough) in zip(
                waiting, proposed, zip(*split_keys(proposed), strict=True), strict=True
            ):
                nodes = scopes[each].owners(table, np.sort(best[keys > 0]))
                scores = self.scan(table.vectors, table.spans, nodes, queries[each], "cosine")
                order = self.top_k(scores, k)
                if len(rows[each]) <= depth or (len(order) == k and scores[order[-1]] > rough[-1] + _HALF_ERROR):
                    found[each] = nodes[order], scores[order]
        # Left are empty scopes, a large k, and more than a thousand rows that half precision cannot tell apart.
        left = [each for each in range(len(scopes)) if each not in found]
        found.update(zip(left, super().nearest_many(table, [scopes[n] for n in left], queries[left], k), strict=True))
        return [found[each] for each in range(len(scopes))]

    def propose(self, table: Table, scopes: list[Ordinals], queries: Floats, depth: int) -> Keys:
        """Return the keys of each query's `depth` best rows by half precision, best first. No scope is empty."""
        best = np.zeros((len(scopes), 0), np.uint64)
        with self._turn, self.gpu.current():
            wanted = [(int(rows[0]), int(rows[-1]) + 1) for rows in scopes]
            for slab in self.residence.slabs(table.vectors, table.name, wanted):
                keys = SlabSearch(self.gpu, self.residence, slab, depth).run(scopes, queries)
                best = np.sort(np.hstack([best, keys]), axis=1)[:, : -depth - 1 : -1] if best.size else keys
            # The next caller may be on another stream.
            self.gpu.finish()
        return best

    def pool(
        self, vectors: Floats, rows: Ordinals, bounds: Integers, contents: Floats, temperature: float | None
    ) -> Floats:
        checks.check_pool(vectors, rows, bounds, contents, temperature)
        is_inside = bounds[0] >= 0 and bounds[-1] <= len(rows) and (np.diff(bounds) >= 0).all()
        if not is_inside or (rows[bounds[0] : bounds[-1]] >= len(vectors)).any():
            raise ValueError(checks.SEGMENT_OUTSIDE)
        pooled, work_bytes = np.empty_like(contents), self.residence.budget.work_bytes
        step = max(1, work_bytes // (16 * vectors.shape[1]))
        with self._turn, self.gpu.current():
            for first in range(0, len(contents), step):
                own = contents[first : first + step]
                segments = Segments(self.gpu, vectors, rows, bounds[first : first + step + 1], work_bytes)
                has_all = bool(own.any(axis=1).all())
                pooled[first : first + step] = segments.pool(self.gpu.upload(own), temperature, has_all).get()
        return pooled
