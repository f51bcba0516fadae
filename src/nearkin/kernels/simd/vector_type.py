"""A vector type for kernels.

Vectors take arithmetic, `abs`, `min`, `max` and comparisons, with each other or with a number.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from nearkin.kernels.jit.decorators import implement_builtin

I32 = ir.IntType(32)
I64 = ir.IntType(64)


class Vector(types.Type):
    """The Numba type of a SIMD vector of `lane_count` elements of `dtype`."""

    def __init__(self, dtype: Any, lane_count: int) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        super().__init__(f"Vector({dtype}x{lane_count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lane_count))


# Emitters, which the intrinsics share.


def emit_call(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    """Call the LLVM intrinsic `name`."""
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_shuffle(builder: Any, left: Any, right: Any, lane_indices: Any) -> Any:
    """Select `lane_indices` from the concatenation of `left` and `right`."""
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(I32, len(lane_indices)), list(lane_indices)))


def emit_splat(builder: Any, value: Any, lane_count: int) -> Any:
    """Broadcast the scalar `value` to `lane_count` lanes."""
    vector = builder.insert_element(ir.Constant(ir.VectorType(value.type, lane_count), None), value, I32(0))
    return emit_shuffle(builder, vector, vector, [0] * lane_count)


def emit_pointer(builder: Any, base: Any, offset: Any, pointee_type: Any) -> Any:
    """Return `base + offset` as a pointer to `pointee_type`."""
    return builder.bitcast(builder.gep(base, [offset]), pointee_type.as_pointer())


def emit_bitmask(builder: Any, flags: Any) -> Any:
    """Convert a boolean vector to an int64, with lane 0 in the lowest bit."""
    return builder.zext(builder.bitcast(flags, ir.IntType(len(flags.type))), I64)


def emit_compare(builder: Any, symbol: str, left: Any, right: Any) -> Any:
    is_integer = isinstance(left.type.element, ir.IntType)
    return (builder.icmp_signed if is_integer else builder.fcmp_ordered)(symbol, left, right)


def emit_min(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(emit_compare(builder, "<", left, right), left, right)


def get_type_suffix(value_type: Any) -> str:
    """Return the part of an LLVM intrinsic's name that states its type, such as "v8f64"."""
    if not isinstance(value_type, ir.VectorType):
        return value_type.intrinsic_name
    return f"v{len(value_type)}{value_type.element.intrinsic_name}"


def emit_as_vector(context: Any, builder: Any, value: Any, value_type: Any, vector_type: Vector) -> Any:
    """Return `value` if it is a vector; otherwise cast and broadcast it to `vector_type`."""
    if isinstance(value_type, Vector):
        return value
    return emit_splat(builder, context.cast(builder, value, value_type, vector_type.dtype), vector_type.lane_count)


def emit_first_lanes(builder: Any, active_count: Any, lane_count: int) -> Any:
    """Return a boolean vector that is true in the first `active_count` lanes."""
    lane_indices = ir.Constant(ir.VectorType(I32, lane_count), list(range(lane_count)))
    return builder.icmp_signed("<", lane_indices, emit_splat(builder, builder.trunc(active_count, I32), lane_count))


def emit_max(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(emit_compare(builder, ">", left, right), left, right)


# Operators.


def _implement_binary_operator(functions: list[Any], emit_ir: Callable[..., Any], is_comparison: bool = False) -> None:
    """Implement each of `functions` for two vectors of one type, or for a vector and a scalar."""

    def define_call(_: Any, left: Any, right: Any) -> Any:
        vector_type = left if isinstance(left, Vector) else right
        are_compatible = all(
            operand_type == vector_type or isinstance(operand_type, types.Number) for operand_type in (left, right)
        )
        if not isinstance(vector_type, Vector) or not are_compatible:
            return None

        def emit_operation(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            return emit_ir(
                builder,
                *(emit_as_vector(context, builder, value, value_type, vector_type) for value, value_type in pairs),
            )

        result_type = Vector(types.boolean, vector_type.lane_count) if is_comparison else vector_type
        return result_type(left, right), emit_operation

    for function in functions:
        implement_builtin(function)(define_call)


def create_arithmetic_emitter(name: str) -> Callable[..., Any]:
    """Return an emitter of the LLVM instruction `name`, in its integer or floating-point form."""

    def emit_ir(builder: Any, left: Any, right: Any) -> Any:
        is_integer = isinstance(left.type.element, ir.IntType)
        return getattr(builder, name if is_integer else f"f{name}")(left, right)

    return emit_ir


def _create_comparison_emitter(symbol: str) -> Callable[..., Any]:
    return lambda builder, left, right: emit_compare(builder, symbol, left, right)


def _implement_unary_operator(function: Any, name: str, operand_types: Any) -> None:
    """Implement `function` by the LLVM intrinsic `name`."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_call(builder, f"llvm.{name}.{get_type_suffix(values[0].type)}", values[0].type, values[0])

    @implement_builtin(function)
    def define_call(_: Any, operand: Any) -> Any:
        return (operand(operand), emit_ir) if isinstance(operand, operand_types) else None


for _name in ("add", "sub", "mul"):
    _implement_binary_operator(
        [getattr(operator, _name), getattr(operator, f"i{_name}")], create_arithmetic_emitter(_name)
    )
for _name, _symbol in (("lt", "<"), ("le", "<="), ("gt", ">"), ("eq", "=="), ("ne", "!=")):
    _implement_binary_operator([getattr(operator, _name)], _create_comparison_emitter(_symbol), is_comparison=True)
_implement_binary_operator([operator.truediv], create_arithmetic_emitter("div"))
_implement_binary_operator([operator.and_], lambda builder, left, right: builder.and_(left, right))
_implement_binary_operator([operator.or_], lambda builder, left, right: builder.or_(left, right))
_implement_binary_operator(
    [operator.pow],
    lambda builder, left, right: emit_call(builder, f"llvm.pow.{get_type_suffix(left.type)}", left.type, left, right),
)
_implement_binary_operator([min], emit_min)
_implement_binary_operator([max], emit_max)
_implement_unary_operator(abs, "fabs", (Vector,))
_implement_unary_operator(np.sqrt, "sqrt", (Vector, types.Float))
_implement_unary_operator(np.rint, "rint", (Vector,))
