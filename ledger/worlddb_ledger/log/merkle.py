"""The Merkle tree of RFC 6962, over any hash function."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
from blake3 import blake3

from worlddb_ledger.system.gil import LIGHT, sharing_gil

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
            level = [*map(self.parent, sharing_gil(level[0::2], LIGHT), level[1::2]), *level[len(level) & ~1 :]]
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

    def subtrees_of(self, leaves: Iterable[bytes]) -> Subtrees:
        """Hash every complete subtree once, and keep them: two hashes for each leaf."""
        level, levels = list(leaves), []
        width = len(self.fold([]))
        while level:
            levels.append(b"".join(level))
            level = list(map(self.parent, level[0::2], level[1::2]))
        return lambda height, index: levels[height][index * width : (index + 1) * width]

    def subtrees_over(self, pieces: Iterable[tuple[int, bytes]]) -> Subtrees:
        """As `subtrees_of`, for complete subtrees side by side, each with its level. None inside them is known."""
        known: dict[tuple[int, int], bytes] = {}
        peaks, size = list[bytes](), 0
        for level, digest in pieces:
            peaks, completed = self.append(peaks, size >> level, digest)
            known.update({(height, size >> height): each for height, each in enumerate(completed, level)})
            size += 1 << level
        return lambda level, index: known[level, index]

    def inclusion_path(self, subtrees: Subtrees, index: int, size: int) -> list[bytes]:
        """The siblings from the leaf upward. `index` must be below `size`."""
        return [self.fold(peaks_of(subtrees, *span)) for span in sibling_spans(index, size)]

    def consistency_path(self, subtrees: Subtrees, earlier: int, size: int) -> list[bytes]:
        """`earlier` must be from 1 to `size`."""
        return [self.fold(peaks_of(subtrees, *span)) for span in _consistency_spans(earlier, size)]

    def climb(self, digest: bytes, steps: Iterable[tuple[bool, bytes]]) -> bytes:
        """Each step is whether a sibling is on the left, and its hash."""
        for is_left, sibling in steps:
            digest = self.parent(sibling, digest) if is_left else self.parent(digest, sibling)
        return digest

    def check_inclusion(self, leaf: bytes, index: int, size: int, path: Sequence[bytes], root: bytes) -> bool:
        if not 0 <= index < size or not self._are_hashes([leaf, *path]):
            return False
        sides = [start < index for start, _ in sibling_spans(index, size)]
        return len(path) == len(sides) and self.climb(leaf, zip(sides, path, strict=True)) == root

    def check_consistency(
        self, earlier: int, earlier_root: bytes, size: int, root: bytes, path: Sequence[bytes]
    ) -> bool:
        """RFC 6962 has no proof from the empty tree, so that is False."""
        if not 0 < earlier <= size or not self._are_hashes(path):
            return False
        spans = _consistency_spans(earlier, size)
        if len(path) != len(spans):
            return False
        steps = [(start < earlier, digest) for (start, _), digest in zip(spans, path, strict=True)]
        shared = steps.pop(0)[1] if spans and spans[0][1] == earlier else earlier_root
        return self.climb(shared, (s for s in steps if s[0])) == earlier_root and self.climb(shared, steps) == root

    def _are_hashes(self, digests: Iterable[bytes]) -> bool:
        width = len(self.fold([]))
        return all(len(digest) == width for digest in digests)


def sibling_spans(index: int, size: int) -> list[tuple[int, int]]:
    """The leaves [start, end) under each sibling on the way from a leaf to the root."""
    spans, start, end = [], 0, size
    while end - start > 1:
        middle = start + (1 << (end - start - 1).bit_length() - 1)
        spans.append((middle, end) if index < middle else (start, middle))
        start, end = (start, middle) if index < middle else (middle, end)
    return spans[::-1]


def _consistency_spans(earlier: int, size: int) -> list[tuple[int, int]]:
    """The highest subtree that ends where the earlier tree does, unless it is that whole tree, then its siblings."""
    spans, start = sibling_spans(earlier - 1, size), earlier - 1
    while spans and spans[0][0] < earlier:
        start = spans.pop(0)[0]
    return [(start, earlier), *spans] if start else spans


def peaks_of(subtrees: Subtrees, start: int, end: int) -> list[bytes]:
    """The peaks over the leaves [start, end), which must be a node of some RFC 6962 tree."""
    return [subtrees(level, index) for level, index in blocks(start, end)]


def blocks(start: int, end: int) -> Iterator[tuple[int, int]]:
    """The level and the index of each of the fewest complete subtrees that cover the leaves [start, end)."""
    while start < end:
        level = min(end - start, start & -start or end).bit_length() - 1
        yield level, start >> level
        start += 1 << level


TREE = Tree()

# Fewer are not worth loading numba for.
_COMPILED_FROM_LEAVES = 2048


class Leaves:
    """The hashed leaves of some entries, and the root over any of them."""

    def __init__(self, entries: Sequence[bytes | msgspec.Raw]) -> None:
        self._plain: list[bytes] | None = None
        if len(entries) >= _COMPILED_FROM_LEAVES:
            from worlddb_ledger.log import hashing

            if max(map(len, entries)) < hashing.CHUNK_BYTES:
                self._hashes, self._roots = hashing.leaves(entries), hashing.roots
                return
        self._plain = [TREE.leaf(bytes(entry)) for entry in sharing_gil(entries, LIGHT)]

    def root(self) -> bytes:
        if self._plain is not None:
            return TREE.root_of(self._plain)
        return self.roots([[range(len(self._hashes))]])[0]

    def roots(self, selections: Sequence[Sequence[range]]) -> list[bytes]:
        """One for each selection of rising positions. None is empty."""
        if (plain := self._plain) is not None:
            return [TREE.root_of(plain[at] for run in runs for at in run) for runs in selections]
        return self._roots(self._hashes, selections) if selections else []
