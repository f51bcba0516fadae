"""From Numba's typed IR to LLVM IR. Numba's general array code would make several times as many instructions.

One rule differs from Python: only a negative constant counts from the end of an axis. A computed index must not
be negative, and the bounds check rejects one that is.
"""

from typing import Any

from numba.core import ir, lowering, types

from nearkin.kernels.jit.allocation import emit_release_all
from nearkin.kernels.jit.arrays import I64, emit_field, emit_range_check

_ARRAY_FIELDS = {"shape": "shape", "size": "nitems", "itemsize": "itemsize"}


class KernelLower(lowering.Lower):
    def lower_block(self, block: Any) -> None:
        self.pre_block(block)
        for statement in block.body:
            self.loc = statement.loc
            self._lower_statement(statement)

    def _lower_statement(self, statement: Any) -> None:
        if isinstance(statement, ir.Assign):
            name = statement.target.name
            self.storevar(self.lower_assign(self.typeof(name), statement), name)
            return
        if isinstance(statement, ir.Return):
            emit_release_all(self.builder)
        self.lower_inst(statement)

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        if expression.op != "getattr":
            return super().lower_expr(result_type, expression)
        owner_type = self.typeof(expression.value.name)
        if isinstance(owner_type, types.Array) and expression.attr in _ARRAY_FIELDS:
            owner = self.loadvar(expression.value.name)
            return emit_field(self.context, self.builder, owner_type, owner, _ARRAY_FIELDS[expression.attr])
        return super().lower_expr(result_type, expression)

    def lower_getitem(self, result_type: Any, expression: Any, owner: Any, index: Any, signature: Any) -> Any:
        pointer = self._emit_element_pointer(owner, index)
        if pointer is None:
            return super().lower_getitem(result_type, expression, owner, index, signature)
        dtype = self.typeof(owner.name).dtype
        return self.context.cast(
            self.builder, self.context.unpack_value(self.builder, dtype, pointer), dtype, result_type
        )

    def lower_setitem(self, owner: Any, index: Any, value: Any, signature: Any) -> None:
        pointer = self._emit_element_pointer(owner, index)
        if pointer is None:
            super().lower_setitem(owner, index, value, signature)
            return
        dtype = self.typeof(owner.name).dtype
        self.context.pack_value(self.builder, dtype, self._cast_var(value, dtype), pointer)

    def _emit_element_pointer(self, owner: Any, index: Any) -> Any:
        """Return None unless `owner` is a C-ordered array and `index` has an integer for each of its axes."""
        builder = self.builder
        array_type = self.typeof(owner.name)
        index_type = self.typeof(index.name)
        is_tuple = isinstance(index_type, types.BaseTuple)
        item_types = list(index_type) if is_tuple else [index_type]
        if not isinstance(array_type, types.Array) or array_type.layout != "C" or array_type.ndim != len(item_types):
            return None
        if not all(isinstance(item_type, types.Integer) for item_type in item_types):
            return None
        array = self.loadvar(owner.name)
        shape = emit_field(self.context, builder, array_type, array, "shape")
        offset = None
        for axis, (item_type, constant) in enumerate(zip(item_types, self._get_constants(index), strict=True)):
            extent = builder.extract_value(shape, axis)
            if constant is not None and constant < 0:
                position = builder.add(extent, I64(constant))
            else:
                item = builder.extract_value(self.loadvar(index.name), axis) if is_tuple else self.loadvar(index.name)
                position = self.context.cast(builder, item, item_type, types.intp)
            emit_range_check(self.context, builder, position, I64(1), extent)
            offset = position if offset is None else builder.add(builder.mul(offset, extent), position)
        return builder.gep(emit_field(self.context, builder, array_type, array, "data"), [offset])

    def _get_constants(self, index: Any) -> list[int | None]:
        """For each axis of `index`, its value if that is a constant."""
        index_type = self.typeof(index.name)
        if not isinstance(index_type, types.BaseTuple):
            return [getattr(index_type, "literal_value", None)]
        definition = self.func_ir.get_definition(index)
        if isinstance(definition, ir.Const):
            return list(definition.value)
        return [self._get_constants(item)[0] for item in definition.items]
