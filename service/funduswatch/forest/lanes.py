"""Fixed-width vectors for Numba kernels, for loops whose state must stay in registers.

Numba vectorises only an innermost loop, which sends every intermediate value through memory.
These operations emit LLVM's generic vector instructions, and LLVM splits them to fit whichever
CPU compiles them: AVX-512, AVX2, SSE2 or NEON. They work only inside kernels, check no bounds, and
take one-dimensional contiguous arrays. A count must be a power of two, or LLVM gives up on vectors.
Numba's cache does not notice edits to this file.

Lanes take `+`, `-`, `*` and, as their type allows, `/`, `&` and `>>`, with lanes of the same type
or with a number. The result keeps the lanes' type, and rounds as the scalar operation does.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_WIDE_REGISTERS = "+avx512bw" in _FEATURES
"""Whether the CPU has 2 KiB of vector registers, where others have 512 bytes or less."""
_HAS_BYTE_PRODUCTS = "+avx512vnni" in _FEATURES


class _Lanes(types.Type):  # type: ignore[misc]  # Numba has no type information.
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"Lanes({dtype}, {count})")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]  # As above.
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


register_model(_Lanes)(_LanesModel)


def _operation(typer: Any) -> Any:
    return intrinsic(prefer_literal=True)(typer)


def _address(context: Any, builder: Any, array_type: Any, array: Any, at: Any, lanes: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), context.get_value_type(lanes).as_pointer())


def _spread(builder: Any, scalar: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(
        first, empty, ir.Constant(ir.VectorType(ir.IntType(32), count), None)
    )


@_operation
def load(_: Any, array: Any, at: Any, count: Any) -> Any:
    """`array[at : at + count]`, where `count` is a constant."""
    lanes = _Lanes(array.dtype, count.literal_value)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, array, values[0], values[1], lanes)
        return builder.load(address, align=1)

    return lanes(array, types.intp, count), emit


@_operation
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """`array[at : at + count] = lanes`."""
    if lanes.dtype != array.dtype:
        raise TypeError(f"cannot store {lanes} in {array}")

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, array, values[0], values[1], lanes)
        builder.store(values[2], address, align=1)

    return types.none(array, types.intp, lanes), emit


@_operation
def full(_: Any, scalar: Any, count: Any) -> Any:
    """`count` lanes, each holding `scalar`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _spread(builder, values[0], count.literal_value)

    return _Lanes(scalar, count.literal_value)(scalar, count), emit


@_operation
def convert(_: Any, lanes: Any, dtype: Any) -> Any:
    """`lanes.astype(dtype)`, for values that fit both that type and int32."""
    target = _Lanes(dtype.instance_type, lanes.count)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _convert(context, builder, values[0], lanes, target)

    return target(lanes, dtype), emit


@_operation
def reinterpret(_: Any, lanes: Any, dtype: Any) -> Any:
    """`lanes.view(dtype)`."""
    element = dtype.instance_type
    target = _Lanes(element, lanes.count * lanes.dtype.bitwidth // element.bitwidth)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(target))

    return target(lanes, dtype), emit


@_operation
def absolute(_: Any, lanes: Any) -> Any:
    """`abs(lanes)`, in float32."""
    return lanes(lanes), lambda _, builder, __, values: _call(builder, "fabs", *values)


@_operation
def root(_: Any, lanes: Any) -> Any:
    """`sqrt(lanes)`, in float32."""
    return lanes(lanes), lambda _, builder, __, values: _call(builder, "sqrt", *values)


@_operation
def at_least(_: Any, lanes: Any, least: Any) -> Any:
    """`maximum(lanes, least)`, in float32."""
    return lanes(lanes, types.float32), _bound(">")


@_operation
def at_most(_: Any, lanes: Any, most: Any) -> Any:
    """`minimum(lanes, most)`, in float32."""
    return lanes(lanes, types.float32), _bound("<")


@_operation
def add_scaled(_: Any, total: Any, lanes: Any, factor: Any) -> Any:
    """`total + lanes * factor`, in float32, and rounded only once if the CPU can."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        factors = _spread(builder, values[2], total.count)
        return _call(builder, "fmuladd", values[1], factors, values[0])

    return total(total, total, types.float32), emit


@_operation
def add_pair_products(_: Any, total: Any, pairs: Any, factors: Any) -> Any:
    """Read each int32 of `pairs`, and `factors`, as two int16, and add their dot product."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        factors = _spread(builder, values[2], total.count)
        return builder.add(values[0], _pair_products(builder, values[1], factors))

    return total(total, total, types.int32), emit


@_operation
def add_byte_products(_: Any, total: Any, quads: Any, factors: Any) -> Any:
    """Read each int32 of `quads` as four uint8 and `factors` as four int8; add their dot product.

    The count of lanes is a multiple of 16.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        sums, bytes_, weights = values[0], values[1], _spread(builder, values[2], total.count)
        if _HAS_BYTE_PRODUCTS:
            return _by_register(builder, "llvm.x86.avx512.vpdpbusd.512", sums, bytes_, weights)
        halves = ir.VectorType(ir.IntType(16), 2 * total.count)
        eight = ir.Constant(halves, [8] * halves.count)
        odd = [builder.bitcast(vector, halves) for vector in (bytes_, weights)]
        for unsigned, signed in (odd, [builder.shl(vector, eight) for vector in odd]):
            pairs = builder.lshr(unsigned, eight), builder.ashr(signed, eight)
            products = _pair_products(builder, *(builder.bitcast(x, sums.type) for x in pairs))
            sums = builder.add(sums, products)
        return sums

    return total(total, total, types.int32), emit


@_operation
def choose(_: Any, tested: Any, limit: Any, low: Any, high: Any) -> Any:
    """`where(tested <= limit, low, high)`, for unsigned bytes."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        above = builder.icmp_unsigned(">", values[0], _spread(builder, values[1], tested.count))
        return builder.select(above, values[3], values[2])

    return low(tested, types.uint8, low, high), emit


@_operation
def bits_between(_: Any, tested: Any, low: Any, high: Any) -> Any:
    """For 64 unsigned bytes, a word whose bit `i` says whether `low <= tested[i] <= high`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        above, below = (
            builder.icmp_unsigned(test, values[0], _spread(builder, limit, tested.count))
            for test, limit in ((">=", values[1]), ("<=", values[2]))
        )
        return builder.bitcast(builder.and_(above, below), ir.IntType(64))

    return types.uint64(tested, types.uint8, types.uint8), emit


@_operation
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest bit that is set in a word other than 0."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.uint64), emit


@_operation
def count_bits(_: Any, word: Any) -> Any:
    """How many bits of a word are set."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.uint64(types.uint64), emit


@_operation
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Ask for `array[at]` to be brought into cache. Any index is safe."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, array, values[0], values[1], types.uint8)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(2), word(1)])  # To read data, into L2.

    return types.none(array, types.intp), emit


@_operation
def borrow(_: Any, arrays: Any) -> Any:
    """An array, or a tuple with arrays, whose slices and calls count no references.

    Each count is an atomic operation. Borrow only a kernel's arguments, which its caller keeps.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _without_owner(context, builder, arrays, values[0])

    return arrays(arrays), emit


def _without_owner(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)
        return array._getvalue()
    for place, part in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        inner = _without_owner(context, builder, part, builder.extract_value(value, place))
        value = builder.insert_value(value, inner, place)
    return value


def _convert(context: Any, builder: Any, value: Any, source: _Lanes, target: _Lanes) -> Any:
    """By way of int32, which every CPU converts to and from float32."""
    words, wanted = ir.VectorType(ir.IntType(32), source.count), context.get_value_type(target)
    is_float = source.dtype == types.float32
    value = builder.fptosi(value, words) if is_float else builder.zext(value, words)
    return (builder.sitofp if target.dtype == types.float32 else builder.trunc)(value, wanted)


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    name = f"llvm.{name}.v{kind.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


def _bound(keeps: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limit = _spread(builder, values[1], signature.return_type.count)
        return builder.select(builder.fcmp_ordered(keeps, values[0], limit), values[0], limit)

    return emit


def _pick(builder: Any, first: Any, second: Any, places: range) -> Any:
    indices = ir.Constant(ir.VectorType(ir.IntType(32), len(places)), list(places))
    return builder.shuffle_vector(first, second, indices)


def _pair_products(builder: Any, pairs: Any, factors: Any) -> Any:
    count = 2 * pairs.type.count
    halves, wide = (ir.VectorType(ir.IntType(bits), count) for bits in (16, 32))
    both = builder.mul(*(builder.sext(builder.bitcast(x, halves), wide) for x in (pairs, factors)))
    # LLVM knows this shape, and makes one multiply-and-add instruction of it.
    return builder.add(*(_pick(builder, both, both, range(first, count, 2)) for first in (0, 1)))


def _by_register(builder: Any, name: str, *vectors: Any) -> Any:
    """Apply an instruction that takes 16 int32 to each such part of longer vectors."""
    register = ir.VectorType(ir.IntType(32), 16)
    signature = ir.FunctionType(register, [register] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    parts = [
        builder.call(function, [_pick(builder, x, x, range(at, at + 16)) for x in vectors])
        for at in range(0, vectors[0].type.count, 16)
    ]
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [_pick(builder, parts[at], parts[at + 1], both) for at in range(0, len(parts), 2)]
    return parts[0]


def _define(operation: Any, for_floats: str, for_integers: str) -> None:
    def result(left: Any, right: Any) -> Any:
        lanes, other = (left, right) if isinstance(left, _Lanes) else (right, left)
        fits = isinstance(lanes, _Lanes) and (other == lanes or isinstance(other, types.Number))
        return lanes if fits else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = signature.return_type
        operands = (
            value
            if kind == lanes
            else _spread(builder, context.cast(builder, value, kind, lanes.dtype), lanes.count)
            for value, kind in zip(values, signature.args, strict=True)
        )
        name = for_floats if lanes.dtype == types.float32 else for_integers
        return getattr(builder, name)(*operands)

    type_callable(operation)(lambda _: result)
    for kinds in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
        lower_builtin(operation, *kinds)(emit)


_define(operator.add, "fadd", "add")
_define(operator.sub, "fsub", "sub")
_define(operator.mul, "fmul", "mul")
_define(operator.truediv, "fdiv", "")
_define(operator.and_, "", "and_")
_define(operator.rshift, "", "lshr")
