"""Finds each query's best rows of one slab, by their half-precision scores."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worlddb_kernels.arrays import Floats, Integers, Ordinals
from worlddb_kernels.cuda.launching import Gpu, OnDevice
from worlddb_kernels.cuda.residence import TILE_ROWS, Residence, Slab, narrow

# A score's bits, and then the complement of its row. 0 is no key.
Keys = NDArray[np.uint64]

DEPTH_MAX = 1024

# One pass over a slab serves many queries, so it beats gathering from this share of the rows.
_BROAD_SHARE = 1 / 128
_KEYS_A_BLOCK = 8192
_BLOCKS_WANTED = 1024
# A grid's second dimension stops at 65,535.
_QUERIES_MAX = 32_768


def split_keys(keys: Keys) -> tuple[Ordinals, Floats]:
    """Return the rows and their scores."""
    return ~keys.astype(np.uint32), (keys >> 32).astype(np.uint32).view(np.float32) - np.float32(4)


class SlabSearch(NamedTuple):
    gpu: Gpu
    residence: Residence
    slab: Slab
    depth: int

    def run(self, scopes: list[Ordinals], queries: Floats) -> Keys:
        """Return `depth` keys for each query, best first. A scope is sorted rows, and may reach beyond the slab."""
        slab, count = self.slab, self.slab.end - self.slab.first
        limits = np.array([slab.first, slab.end], np.uint32)
        starts, ends = np.array([rows.searchsorted(limits) for rows in scopes]).T
        sizes: Integers = ends - starts
        is_broad = sizes >= max(_BROAD_SHARE * count, TILE_ROWS)
        is_broad &= 2 * sizes[is_broad].sum() >= count
        tiles_bytes = count // 8 + 8 * (count // TILE_ROWS + self.depth * (TILE_ROWS + 2))
        costs = np.where(is_broad, tiles_bytes, 12 * sizes) + 16 * self.depth + 6 * slab.halves.shape[1]
        found = np.zeros((len(scopes), self.depth), np.uint64)
        for as_mask in (True, False):
            for chosen in self._passes(np.flatnonzero((is_broad == as_mask) & (sizes > 0)), costs):
                halves = self.gpu.empty((len(chosen), slab.halves.shape[1]), np.float16)
                narrow(self.gpu, queries[chosen], halves)
                own = [self.residence.scope(scopes[each], slab, as_mask) for each in chosen.tolist()]
                best = self._by_tiles(own, halves) if as_mask else self._by_lists(own, halves, sizes[chosen])
                found[chosen] = best.get()
        # Rows were counted from the slab's start, and a key has their complement.
        found[found > 0] -= np.uint64(slab.first)
        return found

    def _passes(self, queries: Integers, costs: Integers) -> Iterator[Integers]:
        while len(queries):
            fitting = int(costs[queries].cumsum().searchsorted(2 * self.residence.budget.work_bytes))
            count = min(max(1, fitting), _QUERIES_MAX)
            yield queries[:count]
            queries = queries[count:]

    def _by_lists(self, lists: list[OnDevice], queries: OnDevice, sizes: Integers) -> OnDevice:
        gpu, rows = self.gpu, self.slab.halves
        bounds, keys = gpu.upload(np.append(0, sizes.cumsum())), gpu.empty(int(sizes.sum()), np.uint64)
        blocks, width = (-(-int(sizes.max()) // TILE_ROWS), len(lists)), rows.shape[1] // 8
        gpu.launch("scoring:score_listed", blocks, 256, rows, width, queries, gpu.addresses(lists), bounds, keys)
        return self._best(keys, bounds, int(sizes.max()), self.depth)

    def _by_tiles(self, masks: list[OnDevice], queries: OnDevice) -> OnDevice:
        gpu, rows, count = self.gpu, self.slab.halves, self.slab.end - self.slab.first
        width, tiles, addresses = rows.shape[1] // 8, -(-count // TILE_ROWS), gpu.addresses(masks)
        keys, group = gpu.empty((len(masks), tiles), np.uint64), 8 if len(masks) <= 16 else 64
        blocks = -(-tiles // 4) * -(-len(masks) // group)
        kernel = f"scoring:best_of_tiles_{group}"
        gpu.launch(kernel, (blocks,), 128, rows, count, width, queries, len(masks), addresses, keys)
        kept = min(self.depth, tiles)
        best_tiles = self._best_of_each(keys, kept)
        keys = gpu.empty((len(masks), kept * TILE_ROWS), np.uint64)
        gpu.launch("scoring:score_tiles", (kept, len(masks)), 256, rows, width, queries, addresses, best_tiles, keys)
        return self._best_of_each(keys, self.depth)

    def _best_of_each(self, keys: OnDevice, depth: int) -> OnDevice:
        segments, size = keys.shape
        return self._best(keys, self.gpu.upload(np.arange(segments + 1, dtype=np.int64) * size), size, depth)

    def _best(self, keys: OnDevice, bounds: OnDevice, longest: int, depth: int) -> OnDevice:
        """A few long segments are shared among blocks, whose results are then joined."""
        segments = len(bounds) - 1
        shares = max(1, min(longest // _KEYS_A_BLOCK, _BLOCKS_WANTED // segments))
        best = self.gpu.empty((segments, shares * depth), np.uint64)
        self.gpu.launch("selecting:keep_best", (shares, segments), 256, keys, bounds, depth, best)
        return best if shares == 1 else self._best_of_each(best, depth)
