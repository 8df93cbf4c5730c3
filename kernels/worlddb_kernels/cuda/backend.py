"""Searches batches, assigns rows to centres and pools on a GPU. The other kernels are numba's."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from worlddb_kernels import checks
from worlddb_kernels.arrays import Floats, Integers, Keys, Ordinals, Rows
from worlddb_kernels.compiled.backend import NumbaKernels
from worlddb_kernels.compiled.passes import LISTED, PLACE, QUERY
from worlddb_kernels.compiled.proposals import KEY_OFFSET, UNSURE, rescore_proposals
from worlddb_kernels.cuda.budget import Budget
from worlddb_kernels.cuda.centres import nearest_centres
from worlddb_kernels.cuda.channel import Channel, Download
from worlddb_kernels.cuda.launching import Gpu
from worlddb_kernels.cuda.masks import Masks
from worlddb_kernels.cuda.residence import Residence, half_bytes
from worlddb_kernels.cuda.searching import DEPTH_MAX, Search
from worlddb_kernels.cuda.segments import Segments
from worlddb_kernels.records import Nearest
from worlddb_kernels.scopes import Scope, Table

_SPARE_KEYS = 22


class Proposed(NamedTuple):
    """A pass's keys, with what is needed to read them."""

    keys: Keys
    asked: Ordinals
    words: Ordinals
    owners: Ordinals


class CudaKernels(NumbaKernels):
    """Threads take turns to queue their work. Running out of memory raises `MemoryError`, and spoils nothing."""

    def __init__(self, budget_bytes: int | None = None) -> None:
        """The budget defaults to half of the memory that is free now, since a model usually shares the device."""
        self.gpu, self._search_lock = Gpu(), threading.Lock()
        # For pooling and assigning. They have a share of the budget to themselves, so searches do not wait for them.
        self._job_lock = threading.Lock()
        with self.gpu.current():
            self.budget_bytes = budget_bytes or self.gpu.free_bytes() // 2
            self._channels = Channel(self.gpu), Channel(self.gpu)
            self._reset(None)

    def release(self) -> None:
        """Give all of the device's memory back."""
        with self._search_lock, self.gpu.current():
            self._reset(None)

    def shrink(self, least_bytes: int) -> None:
        """Give all memory back, and take half as much from now on."""
        with self._search_lock, self.gpu.current():
            self.budget_bytes = max(self.budget_bytes // 2, least_bytes)
            self._reset(None)

    def rows_that_fit(self, dimensions: int) -> int:
        return self.budget.rows_bytes // half_bytes(dimensions)

    def rows_held(self, name: Hashable) -> int:
        return self._residence.count if name == self._name else 0

    def nearest_many(self, table: Table, scopes: Sequence[Scope], queries: Floats, k: int) -> Nearest:
        """The device proposes rows. They are scored again in float32, until no other row could be among the best."""
        checks.check_batch(table, scopes, queries, k)
        found, left, vectors = Nearest.room(len(scopes), k), np.arange(len(scopes)), table.vectors.view(np.uint8)
        found.counts.fill(UNSURE)
        plain = np.asarray(queries)

        def rescore(proposed: Proposed) -> None:
            if not rescore_proposals(*proposed, vectors, plain, *found):
                raise RuntimeError("it proposed a row outside a query's scope")

        first_depth = 2 * k + _SPARE_KEYS
        for depth in (first_depth, DEPTH_MAX) if k and first_depth <= DEPTH_MAX else ():
            self.run_passes(table, scopes, left, queries, depth, rescore)
            if not len(left := (found.counts == UNSURE).nonzero()[0]):
                return found
        # Left are a large k, a scope beyond the budget, and over a thousand rows that half precision cannot tell apart.
        rest = super().nearest_many(table, [scopes[each] for each in left.tolist()], plain[left], k)
        found.nodes[left], found.scores[left], found.counts[left] = rest
        return found

    def propose(self, table: Table, scopes: Sequence[Scope], queries: Floats, depth: int) -> Nearest:
        """Return each query's best rows and their scores as the device has them, for checking the kernels."""
        found = Nearest.room(len(scopes), depth)

        def read(proposed: Proposed) -> None:
            for keys, asked in zip(proposed.keys, proposed.asked, strict=True):
                query, count = asked[QUERY], np.count_nonzero(keys)
                indexes = ~keys[:count].astype(np.uint32)
                found.nodes[query, :count] = proposed.words[asked[PLACE] + indexes] if asked[LISTED] else indexes
                found.scores[query] = (keys >> 32).astype(np.uint32).view(np.float32) - KEY_OFFSET
                found.counts[query] = count

        self.run_passes(table, scopes, np.arange(len(scopes)), queries, depth, read)
        return found

    def run_passes(
        self,
        table: Table,
        scopes: Sequence[Scope],
        numbers: Integers,
        queries: Floats,
        depth: int,
        take: Callable[[Proposed], None],
    ) -> None:
        """Have the device propose rows for the queries of these rising `numbers`, but for a scope that cannot fit."""
        own = scopes if len(numbers) == len(scopes) else list(map(scopes.__getitem__, numbers.tolist()))
        last: tuple[Download, Ordinals] | None = None
        with self._search_lock, self.gpu.current():
            if table.name != self._name:
                self._reset(table.name)
            with self._channels[0].stream:
                self._residence.extend_to(table.vectors)
                placed = self._masks.place(table, own)
            words, owners = self._masks.words, self._masks.owners.nodes
            search = Search(
                self.gpu, self._residence, self._masks, self.budget.work_bytes, table.vectors, queries, depth
            )
            for each in () if placed is None else search.passes(placed, numbers):
                if each.first >= each.end:
                    take(Proposed(np.zeros((len(each.asked), depth), np.uint64), each.asked, words, owners))
                    continue
                channel, _ = self._channels
                self._channels = self._channels[::-1]
                earlier, last = last, (search.start(channel, each), each.asked)
                if earlier:
                    take(Proposed(earlier[0].wait(), earlier[1], words, owners))
            del search
        # The next batch can be queued meanwhile.
        if last:
            take(Proposed(last[0].wait(), last[1], words, owners))
        if placed is None and len(numbers) > 1:
            for half in np.array_split(numbers, 2):
                self.run_passes(table, scopes, half, queries, depth, take)

    def nearest_centres(self, rows: Rows, centres: Floats) -> Ordinals | None:
        """Return the centre with the highest dot product for each row, or None if the budget is too small.

        The products are in half precision. So of centres that are within 0.2% of the greatest possible, any may win.
        """
        if rows.dtype not in (np.float16, np.float32) or centres.dtype != np.float32:
            raise ValueError(
                f"rows must be float16 or float32 and centres float32, not {rows.dtype} and {centres.dtype}."
            )
        if rows.ndim != 2 or rows.shape[1:] != centres.shape[1:] or not centres.size:
            raise ValueError(f"Rows of shape {rows.shape} cannot be assigned to centres of shape {centres.shape}.")
        with self._job_lock, self.gpu.current():
            try:
                return nearest_centres(self.gpu, rows, centres, 2 * self.budget.work_bytes)
            finally:
                self.gpu.free_unused()

    def pool(
        self, vectors: Floats, rows: Ordinals, bounds: Integers, contents: Floats, temperature: float | None
    ) -> Floats:
        checks.check_pool(vectors, rows, bounds, contents, temperature)
        is_inside = bounds[0] >= 0 and bounds[-1] <= len(rows) and (np.diff(bounds) >= 0).all()
        if not is_inside or (rows[bounds[0] : bounds[-1]] >= len(vectors)).any():
            raise ValueError(checks.SEGMENT_OUTSIDE)
        pooled, work_bytes = np.empty_like(contents), self.budget.work_bytes
        step = max(1, work_bytes // (16 * vectors.shape[1]))
        with self._job_lock, self.gpu.current():
            for first in range(0, len(contents), step):
                own = contents[first : first + step]
                segments = Segments(self.gpu, vectors, rows, bounds[first : first + step + 1], work_bytes)
                has_all = bool(own.any(axis=1).all())
                pooled[first : first + step] = segments.pool(self.gpu.upload(own), temperature, has_all).get()
        return pooled

    def _reset(self, name: Hashable) -> None:
        """Drop all that is on the device, for another table."""
        for channel in self._channels:
            channel.clear()
        self._name, self.budget = name, Budget.of(self.budget_bytes)
        self._residence, self._masks = Residence(self.gpu, self.budget), Masks(self.gpu, self.budget.scopes_bytes)
        self.gpu.free_unused()
        self.gpu.limit(self.budget_bytes)
