"""The functions of Python and NumPy that kernels may call, beside arithmetic, `range` and `math`."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.cpython.builtins import do_minmax

from nearkin.kernels.jit.allocation import emit_allocate
from nearkin.kernels.jit.arrays import emit_field
from nearkin.kernels.jit.decorators import implement_builtin


def _implement_extremum(function: Callable[..., Any], comparison: Callable[..., Any]) -> None:
    """Implement `min` or `max` for scalars, with the operator `comparison`."""

    @implement_builtin(function)
    def define_call(typing_context: Any, *argument_types: Any) -> Any:
        if not all(isinstance(argument_type, (types.Number, types.Boolean)) for argument_type in argument_types):
            return None

        def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return do_minmax(context, builder, argument_types, values, comparison)

        return typing_context.unify_types(*argument_types)(*argument_types), emit_ir


_implement_extremum(min, operator.lt)
_implement_extremum(max, operator.gt)


@implement_builtin(int)
def _define_int(_: Any, value_type: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.cast(builder, values[0], value_type, types.int64)

    return types.int64(value_type), emit_ir


@implement_builtin(len)
def _define_len(_: Any, array_type: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_value(emit_field(context, builder, array_type, values[0], "shape"), 0)

    return (types.intp(array_type), emit_ir) if isinstance(array_type, types.Array) else None


def _emit_array(context: Any, builder: Any, array_type: Any, shape_type: Any, shape: Any) -> Any:
    """Allocate an uninitialized C-ordered array of `shape`, an integer or a tuple."""
    if isinstance(shape_type, types.BaseTuple):
        extents = zip(cgutils.unpack_tuple(builder, shape), shape_type, strict=True)
    else:
        extents = zip([shape], [shape_type], strict=True)
    dimensions = [context.cast(builder, extent, extent_type, types.intp) for extent, extent_type in extents]
    element_type = context.get_data_type(array_type.dtype)
    item_size = context.get_constant(types.intp, context.get_abi_sizeof(element_type))
    strides = [item_size]
    for dimension in reversed(dimensions):
        strides.insert(0, builder.mul(strides[0], dimension))
    data = builder.bitcast(emit_allocate(context, builder, strides[0]), element_type.as_pointer())
    array = context.make_array(array_type)(context, builder)
    array.data = data
    array.shape = cgutils.pack_array(builder, dimensions)
    array.strides = cgutils.pack_array(builder, strides[1:])
    array.itemsize = item_size
    array.nitems = reduce(builder.mul, dimensions)
    return array


def emit_fill(context: Any, builder: Any, array_type: Any, array: Any, value_type: Any, value: Any) -> None:
    """Set every element of `array` to `value`."""
    element = context.cast(builder, value, value_type, array_type.dtype)
    data = emit_field(context, builder, array_type, array, "data")
    with cgutils.for_range(builder, emit_field(context, builder, array_type, array, "nitems")) as loop:
        context.pack_value(builder, array_type.dtype, element, builder.gep(data, [loop.index]))


def _get_array_type(shape_type: Any, dtype: Any) -> Any:
    """Return the type of a new array. `dtype` holds the optional dtype argument; the default is float64."""
    dimension_count = len(shape_type) if isinstance(shape_type, types.BaseTuple) else 1
    return types.Array(dtype[0].dtype if dtype else types.float64, dimension_count, "C")


@implement_builtin(np.empty)
def _define_empty(_: Any, shape_type: Any, *dtype: Any) -> Any:
    array_type = _get_array_type(shape_type, dtype)

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_array(context, builder, array_type, shape_type, values[0])._getvalue()

    return array_type(shape_type, *dtype), emit_ir


@implement_builtin(np.zeros)
def _define_zeros(_: Any, shape_type: Any, *dtype: Any) -> Any:
    array_type = _get_array_type(shape_type, dtype)

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = _emit_array(context, builder, array_type, shape_type, values[0])
        cgutils.memset(builder, array.data, builder.mul(array.nitems, array.itemsize), 0)
        return array._getvalue()

    return array_type(shape_type, *dtype), emit_ir


@implement_builtin(np.full)
def _define_full(_: Any, shape_type: Any, value_type: Any, *dtype: Any) -> Any:
    array_type = _get_array_type(shape_type, dtype or [types.NumberClass(value_type)])

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = _emit_array(context, builder, array_type, shape_type, values[0])
        emit_fill(context, builder, array_type, array._getvalue(), value_type, values[1])
        return array._getvalue()

    return array_type(shape_type, value_type, *dtype), emit_ir
