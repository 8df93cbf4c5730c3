"""The Merkle tree of RFC 6962, over any hash function."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from blake3 import blake3

HASH_BYTES = 32

# Given (level, index), the hash of the complete subtree over the leaves [index << level, (index + 1) << level).
Subtrees = Callable[[int, int], bytes]


class Tree:
    """The tree's arithmetic. It holds no leaves: a growing tree is its size and its peaks."""

    def __init__(self, hasher: Callable[[bytes], Any] = blake3) -> None:
        self._hasher = hasher

    def leaf(self, data: bytes) -> bytes:
        digest: bytes = self._hasher(b"\x00" + data).digest()
        return digest

    def parent(self, left: bytes, right: bytes) -> bytes:
        digest: bytes = self._hasher(b"\x01" + left + right).digest()
        return digest

    def root_of(self, leaves: Iterable[bytes]) -> bytes:
        """The root over hashed leaves."""
        level = list(leaves)
        while len(level) > 1:
            level = [*map(self.parent, level[0::2], level[1::2]), *level[len(level) & ~1 :]]
        return self.fold(level)

    def fold(self, peaks: Sequence[bytes]) -> bytes:
        """The root over peaks: the complete subtrees that make up a tree, largest first."""
        if not peaks:
            empty: bytes = self._hasher(b"").digest()
            return empty
        root = peaks[-1]
        for peak in reversed(peaks[:-1]):
            root = self.parent(peak, root)
        return root

    def append(self, peaks: Sequence[bytes], size: int, leaf: bytes) -> tuple[list[bytes], list[bytes]]:
        """Return the new peaks, and the subtrees that the leaf completes, by level from itself upward."""
        remaining, completed = list(peaks), [leaf]
        while size & 1:
            completed.append(self.parent(remaining.pop(), completed[-1]))
            size >>= 1
        return [*remaining, completed[-1]], completed


def peaks_of(subtrees: Subtrees, start: int, end: int) -> list[bytes]:
    """The peaks over the leaves [start, end), which must be a node of some RFC 6962 tree."""
    peaks = []
    while start < end:
        level = (end - start).bit_length() - 1
        peaks.append(subtrees(level, start >> level))
        start += 1 << level
    return peaks


TREE = Tree()
