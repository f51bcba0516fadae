"""A kernel's scratch arrays. They are aligned to cache lines, and freed when the function that made them returns."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

_ALIGNMENT = 64
_POINTER = cgutils.voidptr_t
_I64 = ir.IntType(64)


def _emit_libc_call(builder: Any, name: str, result_type: Any, argument: Any) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result_type, [argument.type]), name)
    return builder.call(function, [argument])


def emit_allocate(context: Any, builder: Any, byte_count: Any) -> Any:
    """Return a pointer to `byte_count` uninitialized bytes, or raise MemoryError."""
    function = builder.function
    if not hasattr(function, "last_block_slot"):
        function.last_block_slot = cgutils.alloca_once(builder, _POINTER)
    # A block starts with the address of the previous one; the data follows at the next multiple of _ALIGNMENT.
    block = _emit_libc_call(builder, "PyMem_RawMalloc", _POINTER, builder.add(byte_count, _I64(_ALIGNMENT)))
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, block)):
        context.call_conv.return_user_exc(builder, MemoryError, ())
    builder.store(builder.load(function.last_block_slot), builder.bitcast(block, _POINTER.as_pointer()))
    builder.store(block, function.last_block_slot)
    misalignment = builder.and_(builder.ptrtoint(block, _I64), _I64(_ALIGNMENT - 1))
    return builder.gep(block, [builder.sub(_I64(_ALIGNMENT), misalignment)])


def emit_release_all(builder: Any) -> None:
    slot = getattr(builder.function, "last_block_slot", None)
    if slot is None:
        return
    condition, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(condition)
    builder.position_at_end(condition)
    block = builder.load(slot)
    builder.cbranch(cgutils.is_null(builder, block), end, body)
    builder.position_at_end(body)
    builder.store(builder.load(builder.bitcast(block, _POINTER.as_pointer())), slot)
    _emit_libc_call(builder, "PyMem_RawFree", ir.VoidType(), block)
    builder.branch(condition)
    builder.position_at_end(end)
