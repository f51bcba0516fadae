"""LLVM IR for the fields and elements of a C-ordered array, with bounds checks under `NUMBA_BOUNDSCHECK=1`."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

I64 = ir.IntType(64)


def emit_field(context: Any, builder: Any, array_type: Any, array: Any, name: str) -> Any:
    """Read "data", "nitems", "itemsize", "shape" or "strides"."""
    return builder.extract_value(array, context.data_model_manager[array_type].get_field_position(name))


def emit_range_check(context: Any, builder: Any, start: Any, count: Any, size: Any) -> None:
    """With bounds checks on, raise IndexError unless `0 <= start` and `start + count <= size`."""
    if not context.enable_boundscheck:
        return
    is_negative = builder.icmp_signed("<", start, I64(0))
    is_past_end = builder.icmp_signed(">", start, builder.sub(size, count))
    with cgutils.if_unlikely(builder, builder.or_(is_negative, is_past_end)):
        message = f"index out of bounds in {context.fndesc.modname}.{context.fndesc.qualname}"
        context.call_conv.return_user_exc(builder, IndexError, (message,))


def emit_elements(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, count: Any) -> Any:
    """Return a pointer to the `count` elements from flat index `offset` on."""
    if context.enable_boundscheck:
        size = emit_field(context, builder, array_type, array, "nitems")
        emit_range_check(context, builder, offset, I64(count) if isinstance(count, int) else count, size)
    return builder.gep(emit_field(context, builder, array_type, array, "data"), [offset])
