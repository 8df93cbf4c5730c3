"""The machine operations that numba has no word for, in portable LLVM. None checks its bounds."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from worlddb_kernels.arrays import Bytes
from worlddb_kernels.codebook import GROUP
from worlddb_kernels.compiled.jit import step
from worlddb_kernels.metrics import METRICS
from worlddb_kernels.tuning import PLANES

BLOCK = 32
LINE_BYTES = 64
# Past this much of a row, the processor's own prefetcher has caught on.
PREFETCH_BYTES_MAX = 2048
DOT, COSINE, L2 = map(METRICS.index, ("dot", "cosine", "l2"))

_BYTE, _INT, _WORD, _FLOAT = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
_GROUP = ir.VectorType(_FLOAT, GROUP)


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
def trailing_zeros(builder: Any, word: Any) -> Any:
    """Return the place of the lowest bit that is set."""
    return builder.cttz(word, cgutils.false_bit)


@_operation(types.float32)
def float_at(builder: Any, array: Any, offset_bytes: Any) -> Any:
    return _load(builder, array, offset_bytes, _FLOAT)


@_operation(types.int64)
def block_reaching(builder: Any, scores: Any, start: Any, level: Any) -> Any:
    """Return a bit for each of the `BLOCK` scores from `start` that is `level` or more."""
    block = _load(builder, scores, builder.mul(start, _WORD(4)), ir.VectorType(_FLOAT, BLOCK))
    levels = _spread(builder, level, BLOCK)
    return builder.zext(builder.bitcast(builder.fcmp_ordered(">=", block, levels), ir.IntType(BLOCK)), _WORD)


@_operation(types.none)
def prefetch(builder: Any, array: Any, offset_bytes: Any) -> Any:
    """Start loading a cache line. An address outside the array is harmless."""
    signature = ir.FunctionType(ir.VoidType(), [array.type, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    for_reading, keep_close, as_data = _INT(0), _INT(3), _INT(1)
    builder.call(function, [builder.gep(array, [offset_bytes]), for_reading, keep_close, as_data])
    return _BYTE.as_pointer()(None)


@step
def prefetch_row(vectors: Bytes, row: int, row_bytes: int) -> None:
    for offset in range(0, min(row_bytes, PREFETCH_BYTES_MAX), LINE_BYTES):
        prefetch(vectors, row * row_bytes + offset)


@_operation(types.float32)
def dot(builder: Any, vectors: Any, row: Any, query: Any, dimensions: Any) -> Any:
    """Multiply one float32 row by the query."""
    values = builder.gep(vectors, [builder.mul(row, builder.mul(dimensions, _WORD(4)))])
    return _compare(builder, values, 4, query, dimensions, DOT)


@_operation(types.float32)
def compare(builder: Any, vectors: Any, row: Any, row_bytes: Any, query: Any, dimensions: Any, metric: Any) -> Any:
    """Score one row, whose size tells float16 from float32."""
    values, score = builder.gep(vectors, [builder.mul(row, row_bytes)]), cgutils.alloca_once_value(builder, _FLOAT(0))
    for item_bytes in (4, 2):
        with builder.if_then(builder.icmp_signed("==", row_bytes, builder.mul(dimensions, _WORD(item_bytes)))):
            for each in (DOT, COSINE, L2):
                with builder.if_then(builder.icmp_signed("==", metric, _WORD(each))):
                    builder.store(_compare(builder, values, item_bytes, query, dimensions, each), score)
    return builder.load(score)


@_operation(types.none)
def widen(builder: Any, vectors: Any, row: Any, row_bytes: Any, dimensions: Any, floats: Any) -> Any:
    """Copy one row as float32."""
    values = builder.gep(vectors, [builder.mul(row, row_bytes)])
    for item_bytes in (4, 2):
        with builder.if_then(builder.icmp_signed("==", row_bytes, builder.mul(dimensions, _WORD(item_bytes)))):
            done = _WORD(0)
            for lanes in (32, 1):
                stop = builder.and_(dimensions, _WORD(-lanes))
                with cgutils.for_range_slice(builder, done, stop, _WORD(lanes)) as (index, _):
                    _store(builder, _floats(builder, values, index, lanes, item_bytes), floats, index)
                done = stop
    return _BYTE.as_pointer()(None)


@_operation(types.none)
def hadamard(builder: Any, source: Any, flips: Any, group: Any, target: Any) -> Any:
    """Flip one group's signs, and mix its lanes by the Walsh-Hadamard transform."""
    first, lanes = builder.mul(group, _WORD(GROUP)), range(GROUP)
    values = builder.fmul(_floats(builder, source, first, GROUP), _floats(builder, flips, first, GROUP))
    for bit in (1 << power for power in range(GROUP.bit_length() - 1)):
        partners = builder.shuffle_vector(values, values, ir.VectorType(_INT, GROUP)([lane ^ bit for lane in lanes]))
        values = _multiply_add(builder, values, _GROUP([-1.0 if lane & bit else 1.0 for lane in lanes]), partners)
    _store(builder, builder.fmul(values, _GROUP([GROUP**-0.5] * GROUP)), target, first)
    return _BYTE.as_pointer()(None)


@_operation(types.none)
def mix_groups(builder: Any, source: Any, weights: Any, groups: Any, first: Any, target: Any) -> Any:
    """Make two groups, from `first` on, each a weighted sum of all. One alone would wait for its own additions."""
    made = [(builder.add(first, _WORD(each)), cgutils.alloca_once_value(builder, _GROUP(None))) for each in (0, 1)]
    with cgutils.for_range(builder, groups) as loop:
        values = _floats(builder, source, builder.mul(loop.index, _WORD(GROUP)), GROUP)
        for group, total in made:
            place = builder.add(builder.mul(group, groups), loop.index)
            weight = _spread(builder, _load(builder, weights, builder.mul(place, _WORD(4)), _FLOAT), GROUP)
            builder.store(_multiply_add(builder, values, weight, builder.load(total)), total)
    for group, total in made:
        _store(builder, builder.load(total), target, builder.mul(group, _WORD(GROUP)))
    return _BYTE.as_pointer()(None)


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


def _compare(builder: Any, values: Any, item_bytes: int, query: Any, dimensions: Any, metric: int) -> Any:
    """The order of the additions is spelled out, not left to the vectoriser, so every caller gets the same bits."""
    done, totals = _WORD(0), [ir.VectorType(_FLOAT, 32)(None)] * (2 if metric == COSINE else 1)
    for lanes in (32, 8, 1):
        running = [cgutils.alloca_once_value(builder, _fold(builder, total, lanes)) for total in totals]
        stop = builder.and_(dimensions, _WORD(-lanes))
        with cgutils.for_range_slice(builder, done, stop, _WORD(lanes)) as (index, _):
            own, asked = _floats(builder, values, index, lanes, item_bytes), _floats(builder, query, index, lanes)
            if metric == L2:
                own = asked = builder.fsub(own, asked)
            for total, other in zip(running, (asked, own), strict=False):
                builder.store(_multiply_add(builder, own, other, builder.load(total)), total)
        totals, done = [builder.load(total) for total in running], stop
    score, *squares = (builder.extract_element(total, _INT(0)) for total in totals)
    if metric == DOT:
        return score
    root = builder.call(builder.module.declare_intrinsic("llvm.sqrt", [_FLOAT]), squares or [score])
    if metric == L2:
        return builder.fsub(_FLOAT(0), root)
    return builder.select(builder.fcmp_ordered(">", root, _FLOAT(0)), builder.fdiv(score, root), _FLOAT(0))


def _floats(builder: Any, address: Any, index: Any, lanes: int, item_bytes: int = 4) -> Any:
    offset, wide = builder.mul(index, _WORD(item_bytes)), ir.VectorType(_FLOAT, lanes)
    if item_bytes == 4:
        return _load(builder, address, offset, wide)
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    if not triple.startswith("x86") or "+f16c" in features:
        return builder.fpext(_load(builder, address, offset, ir.VectorType(ir.HalfType(), lanes)), wide)
    # With no instruction for it, LLVM would call a library that may not be loaded.
    words = ir.VectorType(_INT, lanes)
    bits = builder.sext(_load(builder, address, offset, ir.VectorType(ir.IntType(16), lanes)), words)
    bits = builder.and_(builder.shl(bits, words([13] * lanes)), words([0x8FFFE000] * lanes))
    return builder.fmul(builder.bitcast(bits, wide), wide([2.0**112] * lanes))


def _store(builder: Any, values: Any, address: Any, index: Any) -> None:
    place = builder.gep(address, [builder.mul(index, _WORD(4))])
    builder.store(values, builder.bitcast(place, values.type.as_pointer()), align=1)


def _spread(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(_FLOAT, lanes)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, lanes)(None))


def _multiply_add(builder: Any, one: Any, other: Any, added: Any) -> Any:
    name, signature = f"llvm.fmuladd.v{one.type.count}f32", ir.FunctionType(one.type, [one.type] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [one, other, added])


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
