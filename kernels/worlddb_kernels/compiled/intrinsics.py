"""The machine operations that numba has no word for, in portable LLVM. None checks its bounds."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from worlddb_kernels.tuning import PLANES

BLOCK = 32

_BYTE, _INT, _WORD, _FLOAT = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()


def _operation(result_type: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make an intrinsic of `emit(builder, *values)`, which gets each as an address, an int64 or a float32."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = [
                builder.bitcast(context.make_array(kind)(context, builder, value).data, _BYTE.as_pointer())
                if isinstance(kind, types.Array)
                else context.cast(
                    builder, value, kind, types.int64 if isinstance(kind, types.Integer) else types.float32
                )
                for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True)
            ]
            return emit(builder, *values)

        def declare(_context: Any, *arguments: Any) -> Any:
            return result_type(types.StarArgTuple.from_types(arguments)), generate

        declare.__name__ = emit.__name__
        return intrinsic(declare)

    return decorate


@_operation(types.int64)
def popcount(builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@_operation(types.int64)
def word_at(builder: Any, array: Any, offset_bytes: Any) -> Any:
    return _load(builder, array, offset_bytes, _WORD)


@_operation(types.float32)
def float_at(builder: Any, array: Any, offset_bytes: Any) -> Any:
    return _load(builder, array, offset_bytes, _FLOAT)


@_operation(types.int64)
def block_reaching(builder: Any, scores: Any, start: Any, level: Any) -> Any:
    """Return a bit for each of the `BLOCK` scores from `start` that is `level` or more."""
    block = _load(builder, scores, builder.mul(start, _WORD(4)), ir.VectorType(_FLOAT, BLOCK))
    levels = builder.insert_element(block, level, _INT(0))
    levels = builder.shuffle_vector(levels, levels, ir.VectorType(_INT, BLOCK)(None))
    return builder.zext(builder.bitcast(builder.fcmp_ordered(">=", block, levels), ir.IntType(BLOCK)), _WORD)


@_operation(types.none)
def prefetch(builder: Any, array: Any, offset_bytes: Any) -> Any:
    """Start loading a cache line. An address outside the array is harmless."""
    signature = ir.FunctionType(ir.VoidType(), [array.type, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    for_reading, keep_close, as_data = _INT(0), _INT(3), _INT(1)
    builder.call(function, [builder.gep(array, [offset_bytes]), for_reading, keep_close, as_data])
    return _BYTE.as_pointer()(None)


@_operation(types.float32)
def dot(builder: Any, vectors: Any, row: Any, query: Any, dimensions: Any) -> Any:
    """Multiply one row by the query.

    The order of the additions is spelled out, not left to the vectoriser, so that every caller gets the same bits.
    """
    size = builder.mul(dimensions, _WORD(4))
    values = builder.gep(vectors, [builder.mul(row, size)])
    done = _WORD(0)
    total = ir.VectorType(_FLOAT, 32)(None)
    for lanes in (32, 8, 1):
        total = _fold(builder, total, lanes)
        running = cgutils.alloca_once_value(builder, total)
        stop = builder.and_(size, _WORD(-4 * lanes))
        with cgutils.for_range_slice(builder, done, stop, _WORD(4 * lanes)) as (offset, _):
            product = builder.fmul(
                _load(builder, values, offset, total.type), _load(builder, query, offset, total.type)
            )
            builder.store(builder.fadd(builder.load(running), product), running)
        total, done = builder.load(running), stop
    return builder.extract_element(total, _INT(0))


@_operation(types.int64)
def plane_distance(builder: Any, codes: Any, offset_bytes: Any, planes: Any, words: Any) -> Any:
    """Sum a code's Hamming distances to the planes, which lie end to end, weighting plane `p` by `2**p`.

    Groups of four words go to the vector units and the rest to the scalar ones, which then work side by side.
    """
    code, size = builder.gep(codes, [offset_bytes]), builder.mul(words, _WORD(8))
    total = cgutils.alloca_once_value(builder, _WORD(0))
    done = _WORD(0)
    for kind, stride in ((ir.VectorType(_BYTE, 32), 32), (_WORD, 8)):
        stop = builder.and_(size, _WORD(-stride))
        with cgutils.for_range_slice(builder, done, stop, _WORD(stride)) as (offset, _):
            bits, distance = _load(builder, code, offset, kind), kind(None)
            for plane in reversed(range(PLANES)):
                other = _load(builder, planes, builder.add(builder.mul(size, _WORD(plane)), offset), kind)
                differing = _call(builder, "llvm.ctpop", kind, builder.xor(bits, other))
                distance = builder.add(builder.add(distance, distance), differing)
            if kind is not _WORD:
                widened = builder.zext(distance, ir.VectorType(_INT, 32))
                distance = builder.zext(_call(builder, "llvm.vector.reduce.add", _INT, widened), _WORD)
            builder.store(builder.add(builder.load(total), distance), total)
        done = stop
    return builder.load(total)


def _call(builder: Any, name: str, result: Any, value: Any) -> Any:
    kind = value.type
    suffix = f"v{kind.count}{kind.element}" if isinstance(kind, ir.VectorType) else kind
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [kind]), f"{name}.{suffix}")
    return builder.call(function, [value])


def _fold(builder: Any, vector: Any, lanes: int) -> Any:
    """Add a vector's halves until `lanes` are left."""
    while vector.type.count > lanes:
        half = vector.type.count // 2
        masks = [ir.VectorType(_INT, half)(list(range(start, start + half))) for start in (0, half)]
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, mask) for mask in masks))
    return vector


def _load(builder: Any, address: Any, offset_bytes: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(address, [offset_bytes]), kind.as_pointer()), align=1)
