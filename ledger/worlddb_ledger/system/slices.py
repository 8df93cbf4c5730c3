"""Cuts long work into pieces."""

from collections.abc import Iterator
from typing import Protocol, Self, TypeVar


class _Sliceable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> Self: ...


S = TypeVar("S", bound=_Sliceable)


def slices(items: S, size: int) -> Iterator[S]:
    """Unlike `itertools.batched`, it keeps the type: a bitmap gives bitmaps."""
    return (items[first : first + size] for first in range(0, len(items), size))
