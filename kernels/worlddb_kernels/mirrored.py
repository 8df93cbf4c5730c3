"""Queries that came from a GPU: the host's copy, which remembers where the device has them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worlddb_kernels.arrays import Floats

# DLPack's name for the first visible CUDA device, which is the one that searches.
_FIRST_GPU = (2, 0)


class Originals(NamedTuple):
    """The address of each row on the device, and the arrays that keep those alive."""

    addresses: NDArray[np.uint64]
    is_half: bool
    arrays: tuple[object, ...]


class Mirrored(np.ndarray[Any, np.dtype[np.float32]]):
    """Only a slice of its rows keeps the `originals`. What is computed from it is a plain array."""

    originals: Originals | None = None
    __array_priority__ = -1.0

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __getitem__(self, key: Any) -> Any:
        part = self.view(np.ndarray)[key]
        if type(key) is not slice or self.originals is None:
            return part
        return _mirror(part, self.originals._replace(addresses=self.originals.addresses[key]))


def mirrored(copy: Floats, original: Any) -> Floats:
    """Return `copy`, which knows of its `original` if a kernel can read that in place."""
    if not hasattr(original, "__cuda_array_interface__") or not hasattr(original, "__dlpack_device__"):
        return copy
    layout = original.__cuda_array_interface__
    item_bytes, strides = {"<f4": 4, "<f2": 2}.get(layout["typestr"], 0), layout.get("strides")
    if not item_bytes or tuple(original.__dlpack_device__()) != _FIRST_GPU or (strides and strides[-1] != item_bytes):
        return copy
    addresses = layout["data"][0] + np.arange(len(copy)) * (strides[0] if strides else item_bytes * copy.shape[1])
    return _mirror(copy, Originals(addresses.astype(np.uint64), item_bytes == 2, (original,)))


def with_originals(scaled: Floats, parts: Sequence[Floats]) -> Floats:
    """`scaled` has the rows of the `parts`, each at any length. It gets their originals, if all are of one type."""
    own = []
    for part in parts:
        if (originals := originals_of(part)) is None:
            return scaled
        own.append(originals)
    addresses, are_half, arrays = zip(*own, strict=True)
    if len(set(are_half)) > 1:
        return scaled
    return _mirror(scaled, Originals(np.concatenate(addresses), are_half[0], arrays))


def originals_of(queries: Floats) -> Originals | None:
    return queries.originals if isinstance(queries, Mirrored) else None


def _mirror(copy: Floats, originals: Originals) -> Floats:
    view = copy.view(Mirrored)
    view.originals = originals
    return view
