"""Fixed-width vectors for Numba kernels, for loops whose state must stay in registers.

Numba vectorises only an innermost loop, which sends every intermediate value through memory.
These operations emit LLVM's generic vector instructions, and LLVM splits them to fit whichever
CPU compiles them: AVX-512, AVX2, SSE2 or NEON. They work only inside kernels, check no bounds, and
take one-dimensional contiguous arrays. A count must be a power of two, or LLVM gives up on vectors.
Numba's cache does not notice edits to this file.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, models, register_model

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_WIDE_REGISTERS = "+avx512bw" in _FEATURES
"""Whether the CPU has 2 KiB of vector registers, where others have 512 bytes or less."""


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
def add_scaled(_: Any, total: Any, lanes: Any, factor: Any) -> Any:
    """`total + lanes * factor`, in float32."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector = values[0].type
        fused = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(vector, [vector] * 3),
            f"llvm.fmuladd.v{total.count}f32",
        )
        converted = _convert(context, builder, values[1], lanes, total)
        return builder.call(fused, [converted, _spread(builder, values[2], total.count), values[0]])

    return total(total, lanes, types.float32), emit


@_operation
def add_pair_products(_: Any, total: Any, pairs: Any, factors: Any) -> Any:
    """Read each int32 of `pairs`, and `factors`, as two int16, and add their dot product."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        count = total.count
        halves, wide = (ir.VectorType(ir.IntType(bits), 2 * count) for bits in (16, 32))
        left, right = (
            builder.sext(builder.bitcast(vector, halves), wide)
            for vector in (values[1], _spread(builder, values[2], count))
        )
        products = builder.mul(left, right)
        # LLVM knows this shape, and makes one multiply-and-add instruction of it.
        even, odd = (
            builder.shuffle_vector(
                products, products, ir.Constant(values[0].type, list(range(first, 2 * count, 2)))
            )
            for first in (0, 1)
        )
        return builder.add(values[0], builder.add(even, odd))

    return total(total, pairs, types.int32), emit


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
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Ask for `array[at]` to be brought into cache. Any index is safe."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, array, values[0], values[1], types.uint8)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(2), word(1)])  # To read data, into L2.

    return types.none(array, types.intp), emit


def _convert(context: Any, builder: Any, value: Any, source: _Lanes, target: _Lanes) -> Any:
    if source == target:
        return value
    if (source.dtype, target.dtype) != (types.uint8, types.float32):
        raise TypeError(f"cannot convert {source} to {target}")
    return builder.uitofp(value, context.get_value_type(target))
