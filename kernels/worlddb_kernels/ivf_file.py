"""Finds an entry in the bytes of a saved IVF index, so that it can be wiped without reading the rest.

The lists come last. Each is the count of its owners, those owners, the size of its codes, and those codes. Codes lie in
blocks of 32 entries, in which every 16 bytes hold one 4-bit code of each entry.
"""

from typing import NamedTuple, Self

import numpy as np

from worlddb_kernels.ann import NOBODY, Proposer, load_faiss
from worlddb_kernels.arrays import Bytes, Integers

_BLOCK_ENTRIES = 32


class Lists(NamedTuple):
    """An entry's slot is its place when the lists are laid end to end."""

    sizes: list[int]
    block_bytes: int

    @classmethod
    def of(cls, proposer: Proposer, data: Bytes) -> tuple[Self, Integers] | None:
        """Also return each slot's owner. None if this FAISS lays its bytes out in another way."""
        faiss = load_faiss()
        held = faiss.downcast_InvertedLists(proposer.index.invlists)
        lists = cls([held.list_size(each) for each in range(proposer.lists)], int(held.block_size))
        owners = []
        for number, (start, size) in enumerate(zip(lists._starts(len(data)).tolist(), lists.sizes, strict=True)):
            own = faiss.rev_swig_ptr(held.get_ids(number), size) if size else np.empty(0, np.int64)
            if data[max(start - 8, 0) : start + 8 * size].tobytes() != np.append(size, own).astype("<i8").tobytes():
                return None
            owners.append(own)
        return (lists, np.concatenate(owners)) if held.n_per_block == _BLOCK_ENTRIES else None

    def holding(self, slots: Integers, data_bytes: int) -> list[tuple[int, int, Integers]]:
        """For each list with some of the slots: where its bytes start and end, and the places of those entries."""
        sizes, starts = np.array(self.sizes), self._starts(data_bytes)
        ends, slots = sizes.cumsum(), np.sort(slots)
        numbers, firsts = np.unique(ends.searchsorted(slots, "right"), return_index=True)
        return [
            (int(starts[n]) - 8, int(starts[n] - 8 + self._bytes(sizes[n])), own - (ends[n] - sizes[n]))
            for n, own in zip(numbers, np.split(slots, firsts[1:]), strict=False)
        ]

    def wipe(self, one_list: Bytes, places: Integers) -> bool:
        """Return whether most of the list still stands. If not, its centre tells more of the wiped than of the rest."""
        size = int(one_list[:8].view("<i8")[0])
        owners = one_list[8 : 8 + 8 * size].view("<i8")
        codes = one_list[16 + 8 * size :].reshape(-1, self.block_bytes // 16, 16)
        owners[places] = NOBODY
        for place in places.tolist():
            block, lane = divmod(place, _BLOCK_ENTRIES)
            codes[block, :, 2 * (lane % 8) + lane % 16 // 8] &= 0xF0 if lane < 16 else 0x0F
        return bool(2 * np.count_nonzero(owners == NOBODY) < size)

    def _bytes(self, sizes: Integers) -> Integers:
        return 16 + 8 * sizes + -(-sizes // _BLOCK_ENTRIES) * self.block_bytes

    def _starts(self, data_bytes: int) -> Integers:
        """Of each list's owners."""
        starts: Integers = data_bytes - self._bytes(np.array(self.sizes))[::-1].cumsum()[::-1] + 8
        return starts
