"""Splits a batch into passes, and has the device find each query's best rows by their half-precision scores.

Half precision moves a score by 0.0011 at most. If that could hide a neighbour, the search is repeated with more rows,
and at last on the CPU.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from worlddb_kernels.arrays import Floats, Integers, Ordinals, Rows
from worlddb_kernels.compiled.passes import END, FIRST, LISTED, QUERY, ROWS, fill_asked
from worlddb_kernels.cuda.channel import Channel, Download
from worlddb_kernels.cuda.launching import NULL, Address, Gpu, address_of
from worlddb_kernels.cuda.masks import Masks
from worlddb_kernels.cuda.residence import Residence, Slab, half_bytes, narrow
from worlddb_kernels.mirrored import originals_of

# As in the .cu files.
DEPTH_MAX, GROUP, _BAND_ROWS, _TILE_ROWS, _ROUND, _THREADS = 1024, 128, 256, 64, 1024, 256

# Multiplying a row by a group of queries should cost about as much as gathering it this often.
_MULTIPLYING_COST = 1.3
# Few enough that the host rescores most of a large batch while the device works on the rest.
_PASS_QUERIES = 2 * GROUP
# A grid's second dimension stops at 65,535.
_GRID_MAX = 32_768
_ALIGNMENT = 256
_ASKED_BYTES = 4 * (QUERY + 1)


class Pass(NamedTuple):
    """Queries that are launched together."""

    asked: Ordinals
    is_multiplied: bool
    # As `fill_asked` gives them.
    first: int
    end: int
    longest: int
    largest_share: float


class _Buffers(NamedTuple):
    """Where each part of a pass lies in its channel. The host's buffer has the first three, at the same offsets."""

    asked: Address
    queries: Address
    best: Address
    halves: Address
    shares: Address
    best_tiles: Address
    tiles: Address


@lru_cache(maxsize=256)
def _offsets(
    count: int, sent_bytes: int, dimensions: int, depth: int, shares: int, tile_shares: int, tiles_bytes: int
) -> tuple[int, ...]:
    """Where each of a pass's `_Buffers` starts, and where the last ends."""
    keys_bytes = 8 * depth
    on_both = _ASKED_BYTES, sent_bytes, keys_bytes
    sizes = *on_both, half_bytes(dimensions), keys_bytes * shares, keys_bytes * tile_shares, tiles_bytes
    return 0, *accumulate(-(-count * size // _ALIGNMENT) * _ALIGNMENT for size in sizes)


@lru_cache(maxsize=256)
def _buffers(base: Address, offsets: tuple[int, ...]) -> _Buffers:
    return _Buffers(*(base + Address(offset) for offset in offsets[:-1]))


class Search(NamedTuple):
    """One batch's work on the device."""

    gpu: Gpu
    residence: Residence
    masks: Masks
    work_bytes: int
    vectors: Rows
    queries: Floats
    depth: int

    def passes(self, placed: Integers, numbers: Integers) -> Iterator[Pass]:
        """`placed` has the scopes of the queries that have these `numbers`."""
        if len(placed) > 1 and len(broad := self._multiplied(placed)):
            yield from self._split(placed[broad], numbers[broad], True)
            placed, numbers = np.delete(placed, broad, axis=0), np.delete(numbers, broad)
        yield from self._split(placed, numbers, False)

    def start(self, channel: Channel, each: Pass) -> Download:
        """Queue a pass: one copy each way, and the kernels between."""
        gpu, depth, count, dimensions = self.gpu, self.depth, len(each.asked), self.vectors.shape[1]
        shares, tile_shares = self._shares(each)
        originals, numbers = originals_of(self.queries), each.asked[:, QUERY]
        # Queries that came from the device are read where they are.
        sent = self.queries if originals is None else originals.addresses
        sent_bytes = sent.nbytes // len(sent)
        tiles_bytes = self._tiles_bytes(each.end - each.first) if tile_shares else 0
        offsets = _offsets(count, sent_bytes, dimensions, depth, shares, tile_shares, tiles_bytes)
        base, host = channel.reserve(offsets[-1], offsets[3], self.work_bytes)
        at = _buffers(base, offsets)
        np.ndarray(each.asked.shape, np.uint32, host)[...] = each.asked
        sent.take(numbers, axis=0, out=np.ndarray((count, *sent.shape[1:]), sent.dtype, host, offsets[1]), mode="clip")
        with channel.stream:
            gpu.send(host[: offsets[2]], base)
            if originals is None:
                narrow(gpu, at.queries, False, (count, dimensions), at.halves)
            else:
                narrow(gpu, NULL, originals.is_half, (count, dimensions), at.halves, at.queries)
            for number, slab in enumerate(self.residence.slabs(self.vectors, each.first, each.end)):
                tiles = self._best_tiles(slab, at, count, tile_shares) if each.is_multiplied else NULL
                scopes = at.halves, at.asked, address_of(self.masks.on_device), tiles, depth * tile_shares
                is_final = shares == 1 and not number
                best = at.best if is_final else at.shares
                gpu.launch("scanning:scan", (shares, count), _THREADS, *slab, *scopes, depth, best)
                if not is_final:
                    merging = at.shares, shares * depth, depth, number > 0, at.best
                    gpu.launch("scanning:keep_best", (1, count), _THREADS, *merging)
            return channel.download(at.best, np.ndarray((count, depth), np.uint64, host, offsets[2]))

    def _multiplied(self, placed: Integers) -> Integers:
        """Return the queries that have masks, if multiplying by all the rows that those span beats gathering."""
        masked: Integers = ((placed[:, LISTED] == 0) & (placed[:, END] > placed[:, FIRST])).nonzero()[0]
        if len(masked) < 2:
            return masked[:0]
        # A group skips the rows that none of its queries see, so neighbours go together.
        masked = masked.take(placed[masked, FIRST].argsort(kind="stable"))
        own, starts = placed[masked], np.arange(0, len(masked), GROUP)
        spanned = int((np.maximum.reduceat(own[:, END], starts) - own[starts, FIRST]).sum())
        chosen: Integers = masked if own[:, ROWS].sum() > _MULTIPLYING_COST * spanned else masked[:0]
        return chosen

    def _split(self, placed: Integers, numbers: Integers, is_multiplied: bool) -> Iterator[Pass]:
        fitting = (self.work_bytes - 8 * _ALIGNMENT) // self._query_bytes(is_multiplied, len(self.vectors))
        # Each pass sends the rows that are not resident, so then there are as few as can be.
        step = max(1, min(fitting, _PASS_QUERIES if len(self.vectors) <= self.residence.count else _GRID_MAX))
        for start in range(0, len(placed), step):
            own = placed[start : start + step]
            asked = np.empty((len(own), QUERY + 1), np.uint32)
            yield Pass(asked, is_multiplied, *fill_asked(own, numbers[start : start + step], asked))

    def _query_bytes(self, is_multiplied: bool, rows: int) -> int:
        dimensions: int = self.vectors.shape[1]
        tiles_bytes = self._tiles_bytes(rows) if is_multiplied else 0
        return _ASKED_BYTES + 4 * dimensions + half_bytes(dimensions) + 24 * self.depth + tiles_bytes

    def _tiles_bytes(self, rows: int) -> int:
        slab_rows = max(self.residence.count, self.work_bytes // half_bytes(self.vectors.shape[1]))
        return 8 * (min(rows, slab_rows) // _TILE_ROWS + 2)

    def _shares(self, each: Pass) -> tuple[int, int]:
        """Among how many blocks a query's scan is shared, and the choice of its best tiles, to fill the device."""
        count, rows, blocks = len(each.asked), each.end - each.first, 4 * self.gpu.multiprocessors
        if not each.is_multiplied and each.longest <= _ROUND:
            return 1, 0
        spare_bytes = (self.work_bytes - 8 * _ALIGNMENT) // count - self._query_bytes(each.is_multiplied, rows)
        most = 1 + max(0, spare_bytes) // (16 * self.depth)
        if not each.is_multiplied:
            return max(1, min(most, int(blocks * each.largest_share), -(-each.longest // _ROUND))), 0
        tile_shares = max(1, min(most, blocks // count, rows // (8 * _ROUND * _TILE_ROWS)))
        return max(1, min(most, blocks // count, tile_shares * self.depth * _TILE_ROWS // _ROUND)), tile_shares

    def _best_tiles(self, slab: Slab, at: _Buffers, count: int, shares: int) -> Address:
        gpu, tiles = self.gpu, (slab.end - 1) // _TILE_ROWS + 1 - slab.first // _TILE_ROWS
        groups, bands = -(-count // GROUP), -(-tiles * _TILE_ROWS // _BAND_ROWS)
        # A long run keeps a block's stages full, and many runs keep the multiprocessors evenly busy.
        run = max(min(bands * groups // (8 * gpu.multiprocessors), 16), -(-bands // _GRID_MAX))
        arguments = at.halves, count, at.asked, address_of(self.masks.on_device), run, at.tiles
        gpu.launch("multiplying:best_of_tiles", (groups, -(-bands // run)), _THREADS, *slab, *arguments)
        gpu.launch("scanning:keep_best", (shares, count), _THREADS, at.tiles, tiles, self.depth, False, at.best_tiles)
        return at.best_tiles
