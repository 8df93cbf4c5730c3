"""Lets a kernel take any number of arrays, by their addresses. The caller keeps them alive."""

from typing import Any

from numba import types
from numba.extending import intrinsic


def _array_at(item: Any) -> Any:
    """Make an intrinsic that gives the read-only array of `length` such items at `address`."""
    kind = types.Array(item, 1, "C", readonly=True)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        address, length = arguments
        array, item_bytes = context.make_array(kind)(context, builder), length.type(item.bitwidth // 8)
        data = builder.inttoptr(address, array.data.type)
        context.populate_array(
            array, data=data, shape=[length], strides=[item_bytes], itemsize=item_bytes, meminfo=None
        )
        return array._getvalue()

    def array_at(_context: Any, _address: Any, _length: Any) -> Any:
        return kind(types.int64, types.int64), generate

    return intrinsic(array_at)


bytes_at, ordinals_at, integers_at, keys_at = map(_array_at, (types.uint8, types.uint32, types.int64, types.uint64))
