"""Lets a kernel take any number of arrays, by their addresses. The caller keeps them alive."""

from functools import partial
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic  # type: ignore[untyped-decorator]
def array_at(_context: Any, _address: Any, shape: Any, dtype: Any) -> Any:
    """As `numba.carray`, which needs reference counts."""
    is_table = isinstance(shape, types.BaseTuple)
    kind = types.Array(dtype.instance_type, 1 + is_table, "C")
    return kind(types.int64, types.UniTuple(types.int64, 2) if is_table else types.int64, dtype), partial(_view, kind)


def _read_only_at(item: Any) -> Any:
    """Make an intrinsic that gives the read-only array of `length` such items at `address`."""
    kind = types.Array(item, 1, "C", readonly=True)

    def items_at(_context: Any, _address: Any, _length: Any) -> Any:
        return kind(types.int64, types.int64), partial(_view, kind)

    return intrinsic(items_at)


def _view(kind: Any, context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    address, shape = values[:2]
    array, item = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
    data, size = builder.inttoptr(address, item.as_pointer()), address.type(context.get_abi_sizeof(item))
    lengths = cgutils.unpack_tuple(builder, shape) if kind.ndim == 2 else [shape]
    strides = [builder.mul(size, lengths[1]), size] if kind.ndim == 2 else [size]
    context.populate_array(array, data=data, shape=lengths, strides=strides, itemsize=size, meminfo=None)
    return array._getvalue()


bytes_at, ordinals_at, integers_at, keys_at = map(_read_only_at, (types.uint8, types.uint32, types.int64, types.uint64))
