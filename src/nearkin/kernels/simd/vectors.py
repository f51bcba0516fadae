"""Vector operations for kernels, other than arithmetic: loads, stores, conversions, masks and reductions.

Offsets count elements from the start of a C-ordered array, whatever its shape.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearkin.kernels.jit.arrays import emit_elements, emit_field
from nearkin.kernels.jit.builtins import emit_fill
from nearkin.kernels.jit.decorators import define_intrinsic, dispatch_by_type, inline_function
from nearkin.kernels.jit.processor import LANE_COUNT
from nearkin.kernels.simd.vector_type import (
    I32,
    I64,
    Vector,
    create_arithmetic_emitter,
    emit_as_vector,
    emit_bitmask,
    emit_call,
    emit_first_lanes,
    emit_max,
    emit_min,
    emit_pointer,
    emit_shuffle,
    emit_splat,
    get_type_suffix,
)

_MASK_REGISTER_LANE_COUNT = 16  # AVX-512
_CACHE_LINE_BITS = 512
_MAX_PREFETCHED_LINES = 8  # of one row; empirical

# Creating, loading and storing vectors.


def _define_make_zeros(lane_count: int) -> Any:
    """Define the intrinsic that returns a vector of `lane_count` zeros."""

    @define_intrinsic
    def make_zero_vector(_: Any, dtype: Any) -> Any:
        vector_type = Vector(dtype.dtype, lane_count)
        return vector_type(dtype), lambda context, *_: ir.Constant(context.get_value_type(vector_type), None)

    return make_zero_vector


make_zeros = _define_make_zeros(LANE_COUNT)  # takes a dtype, or an array that has it
make_eight_zeros = _define_make_zeros(8)
make_four_zeros = _define_make_zeros(4)


def _create_load_emitter(array_type: Any, result_type: Any) -> Callable[..., Any]:
    """Return an emitter that loads a vector or scalar of `result_type`. The last two arguments are (array, offset)."""
    element_count = result_type.lane_count if isinstance(result_type, Vector) else 1

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = emit_elements(context, builder, array_type, values[-2], values[-1], element_count)
        return builder.load(builder.bitcast(pointer, context.get_value_type(result_type).as_pointer()), align=1)

    return emit_ir


@define_intrinsic
def load_vector(_: Any, array: Any, offset: Any) -> Any:
    """Load `LANE_COUNT` consecutive elements."""
    result_type = Vector(array.dtype, LANE_COUNT)
    return result_type(array, types.intp), _create_load_emitter(array, result_type)


@define_intrinsic
def load_like(_: Any, prototype: Any, array: Any, offset: Any) -> Any:
    """Load as many elements as `prototype` has lanes, or a scalar if `prototype` is one."""
    result_type = Vector(array.dtype, prototype.lane_count) if isinstance(prototype, Vector) else array.dtype
    return result_type(prototype, array, types.intp), _create_load_emitter(array, result_type)


def _emit_first_elements(context: Any, builder: Any, array_type: Any, values: Any, count: Any, vector_type: Any) -> Any:
    """Return a pointer to the vector at `values` (array, offset), of which at most `count` lanes are accessed."""
    lane_count = builder.select(builder.icmp_signed("<", count, I64(vector_type.count)), count, I64(vector_type.count))
    pointer = emit_elements(context, builder, array_type, values[0], values[1], lane_count)
    return builder.bitcast(pointer, vector_type.as_pointer())


@define_intrinsic
def load_first(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Load at most `count` elements, and zero the remaining lanes."""
    vector_type = Vector(array.dtype, LANE_COUNT)

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        llvm_type = context.get_value_type(vector_type)
        pointer = _emit_first_elements(context, builder, array, values, values[2], llvm_type)
        lane_mask = emit_first_lanes(builder, values[2], LANE_COUNT)
        name = f"llvm.masked.load.{get_type_suffix(llvm_type)}.p0"
        return emit_call(builder, name, llvm_type, pointer, I32(1), lane_mask, ir.Constant(llvm_type, None))

    return vector_type(array, types.intp, types.intp), emit_ir


@define_intrinsic
def store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Store all lanes of `vector`, whose dtype must be that of `array`."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = emit_elements(context, builder, array, values[0], values[1], vector.lane_count)
        builder.store(values[2], builder.bitcast(pointer, values[2].type.as_pointer()), align=1)

    return (types.void(array, types.intp, vector), emit_ir) if array.dtype == vector.dtype else None


@define_intrinsic
def store_first(_: Any, array: Any, offset: Any, vector: Any, count: Any) -> Any:
    """Store at most the first `count` lanes of `vector`. A whole vector is not masked, which is slow before AVX-512."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> None:
        llvm_type = values[2].type
        pointer = _emit_first_elements(context, builder, array, values, values[3], llvm_type)
        is_whole = builder.icmp_signed(">=", values[3], I64(vector.lane_count))
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                builder.store(values[2], pointer, align=1)
            with partial:
                lane_mask = emit_first_lanes(builder, values[3], vector.lane_count)
                name = f"llvm.masked.store.{get_type_suffix(llvm_type)}.p0"
                emit_call(builder, name, ir.VoidType(), values[2], pointer, I32(1), lane_mask)

    return (types.void(array, types.intp, vector, types.intp), emit_ir) if array.dtype == vector.dtype else None


def _emit_gather(
    context: Any, builder: Any, vector_type: Vector, array_type: Any, array: Any, offsets: list[Any]
) -> Any:
    """Gather by scalar loads, which is as fast as a gather instruction on most processors."""
    result = ir.Constant(context.get_value_type(vector_type), None)
    for lane, offset in enumerate(offsets):
        element = builder.load(emit_elements(context, builder, array_type, array, offset, 1))
        result = builder.insert_element(result, element, I32(lane))
    return result


@define_intrinsic
def load_strided(_: Any, array: Any, offset: Any, stride: Any) -> Any:
    """Load `LANE_COUNT` elements that are `stride` apart."""
    vector_type = Vector(array.dtype, LANE_COUNT)

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        offsets = [builder.add(values[1], builder.mul(values[2], I64(lane))) for lane in range(LANE_COUNT)]
        return _emit_gather(context, builder, vector_type, array, values[0], offsets)

    return vector_type(array, types.intp, types.intp), emit_ir


@define_intrinsic
def gather_elements(_: Any, array: Any, offsets: Any) -> Any:
    """Load the element at each lane of `offsets`."""
    vector_type = Vector(array.dtype, offsets.lane_count)

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element_offsets = [
            builder.sext(builder.extract_element(values[1], I32(lane)), I64) for lane in range(vector_type.lane_count)
        ]
        return _emit_gather(context, builder, vector_type, array, values[0], element_offsets)

    return vector_type(array, offsets), emit_ir


@define_intrinsic
def fill_array(_: Any, array: Any, value: Any) -> Any:
    """Set every element of `array` to `value`."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_fill(context, builder, array, values[0], value, values[1])

    return types.void(array, value), emit_ir


@define_intrinsic
def add_atomically(_: Any, counter: Any, amount: Any) -> Any:
    """Add `amount` to the int64 `counter[0]`, which threads may share, and return its previous value."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = emit_elements(context, builder, counter, values[0], I64(0), 1)
        return builder.atomic_rmw("add", pointer, values[1], "monotonic")

    return types.int64(counter, types.int64), emit_ir


@define_intrinsic
def prefetch_element(_: Any, array: Any, offset: Any) -> Any:
    """Start loading a cache line. `offset` may be out of bounds: a prefetch never faults."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = emit_field(context, builder, array, values[0], "data")
        pointer = emit_pointer(builder, data, values[1], ir.IntType(8))
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(array, types.intp), emit_ir


@dispatch_by_type
def _count_elements_per_cache_line(array: Any) -> Any:
    element_count = _CACHE_LINE_BITS // array.dtype.bitwidth
    return lambda array: element_count


@inline_function
def prefetch_row(data: Any, row_index: int) -> None:
    """Prefetch the first cache lines of a row. The hardware prefetcher loads the rest."""
    column_count = data.shape[1]
    column = 0
    last_column = min(column_count, _MAX_PREFETCHED_LINES * _count_elements_per_cache_line(data)) - 1
    while column < last_column:
        prefetch_element(data, row_index * column_count + column)
        column = prevent_unroll(column + _count_elements_per_cache_line(data))
    prefetch_element(data, row_index * column_count + last_column)


@define_intrinsic
def prevent_unroll(_: Any, number: Any) -> Any:
    """Return `number`, hidden from the optimizer, so that a loop with this counter is not unrolled.

    Unrolling slows a loop that runs only a few times.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # Empty inline assembly, whose output is tied to the register of its input.
        return builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", values, side_effect=False)

    return (types.int64(types.int64), emit_ir)


# Conversions, masks and reductions.


@define_intrinsic
def convert_dtype(_: Any, value: Any, dtype: Any) -> Any:
    """Convert a number or a vector to a dtype, or to that of an array or vector. Integers wrap."""
    target_dtype = dtype.dtype
    if not isinstance(value, Vector):
        return target_dtype(value, dtype), lambda context, builder, _, values: context.cast(
            builder, values[0], value, target_dtype
        )
    source_dtype = value.dtype
    result_type = Vector(target_dtype, value.lane_count)

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        llvm_type = context.get_value_type(result_type)
        is_signed = getattr(source_dtype, "signed", False)
        if isinstance(source_dtype, types.Float) and isinstance(target_dtype, types.Float):
            cast = builder.fpext if target_dtype.bitwidth > source_dtype.bitwidth else builder.fptrunc
        elif isinstance(source_dtype, types.Float):
            cast = builder.fptosi
        elif isinstance(target_dtype, types.Float):
            cast = builder.sitofp if is_signed else builder.uitofp
        elif target_dtype.bitwidth < getattr(source_dtype, "bitwidth", 1):
            cast = builder.trunc
        else:
            cast = builder.sext if is_signed else builder.zext
        return cast(values[0], llvm_type)

    return result_type(value, dtype), emit_ir


@define_intrinsic
def reinterpret_bits(_: Any, value: Any, dtype: Any) -> Any:
    """Reinterpret `value` as another `dtype` of the same size."""
    result_type = Vector(dtype.dtype, value.lane_count) if isinstance(value, Vector) else dtype.dtype
    return result_type(value, dtype), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(result_type)
    )


@define_intrinsic
def add_square(_: Any, totals: Any, differences: Any) -> Any:
    """Return `totals + differences**2`, fused where the processor can. Exact distances do not use it."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        llvm_type = values[0].type
        return emit_call(
            builder, f"llvm.fmuladd.{get_type_suffix(llvm_type)}", llvm_type, values[1], values[1], values[0]
        )

    return totals(totals, differences), emit_ir


@define_intrinsic
def select_lanes(_: Any, flags: Any, true_value: Any, false_value: Any) -> Any:
    """Return `true_value`, which may be a scalar, in the lanes where `flags` is set, and `false_value` elsewhere."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(false_value, Vector):
            return builder.select(
                values[0], emit_as_vector(context, builder, values[1], true_value, false_value), values[2]
            )
        return builder.select(values[0], context.cast(builder, values[1], true_value, false_value), values[2])

    return false_value(flags, true_value, false_value), emit_ir


@define_intrinsic
def keep_first_lanes(_: Any, vector: Any, count: Any) -> Any:
    """Zero all lanes from `count` on."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lane_mask = emit_first_lanes(builder, values[1], vector.lane_count)
        return builder.select(lane_mask, values[0], ir.Constant(values[0].type, None))

    return (vector(vector, types.intp), emit_ir)


@define_intrinsic
def to_bitmask(_: Any, flags: Any) -> Any:
    """Convert a boolean vector to an integer, with lane 0 in the lowest bit."""
    return types.int64(flags), lambda context, builder, _, values: emit_bitmask(builder, values[0])


@inline_function
def mask_first(count: int) -> int:
    """Return a bitmask with the lowest `count` bits set; `count` is at least 0, and may exceed 64."""
    return -1 if count >= 64 else (1 << count) - 1


@define_intrinsic
def from_bitmask(_: Any, mask: Any) -> Any:
    """Convert the lowest `LANE_COUNT` bits of `mask` to a boolean vector: the inverse of `to_bitmask`."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if LANE_COUNT == _MASK_REGISTER_LANE_COUNT:
            bits = builder.trunc(values[0], ir.IntType(LANE_COUNT))
            return builder.bitcast(bits, ir.VectorType(ir.IntType(1), LANE_COUNT))
        # Without mask registers, LLVM would insert the bits one by one.
        lane_bits = ir.Constant(ir.VectorType(I32, LANE_COUNT), [1 << lane for lane in range(LANE_COUNT)])
        masks = emit_splat(builder, builder.trunc(values[0], I32), LANE_COUNT)
        return builder.icmp_signed("==", builder.and_(masks, lane_bits), lane_bits)

    return Vector(types.boolean, LANE_COUNT)(types.int64), emit_ir


@define_intrinsic
def find_lowest_bit(_: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit of `mask`, which must not be 0."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(values[0], cgutils.true_bit)


@define_intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, values: builder.ctpop(values[0])


@define_intrinsic
def extract_lane(_: Any, vector: Any, lane: Any) -> Any:
    return vector.dtype(vector, types.intp), lambda context, builder, _, values: builder.extract_element(*values)


def _define_reduction(emit_combine: Callable[..., Any]) -> Any:
    """Define the intrinsic that reduces a vector to a scalar by `emit_combine`."""

    @define_intrinsic
    def reduce_lanes(_: Any, vector: Any) -> Any:
        def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            # Adjacent lanes first: the order in which NumPy adds its eight partial sums.
            value = values[0]
            lane_distance = 1
            while lane_distance < vector.lane_count:
                partner = emit_shuffle(
                    builder, value, value, [lane ^ lane_distance for lane in range(vector.lane_count)]
                )
                value = emit_combine(builder, value, partner)
                lane_distance = 2 * lane_distance
            return builder.extract_element(value, I32(0))

        return vector.dtype(vector), emit_ir

    return reduce_lanes


reduce_sum = _define_reduction(create_arithmetic_emitter("add"))
reduce_min = _define_reduction(emit_min)
reduce_max = _define_reduction(emit_max)
