"""Numba's typing and lowering contexts, restricted to numbers, tuples and arrays.

Numba implements most of NumPy in Python, and compiles that code again in every process that compiles a caller.
These contexts leave it out, along with reference counting. They share no state with a user's own Numba functions.
"""

from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import Any

from numba.core import cpu, datamodel, externals, imputils, types
from numba.core.datamodel.models import PrimitiveModel
from numba.core.pythonapi import NativeValue, PythonAPI
from numba.core.typing import BaseContext, templates

from nearkin.kernels.jit.library import KernelCodegen

TYPING_REGISTRY = templates.Registry()

_COMPILED_TEMPLATES = {templates._OverloadFunctionTemplate, templates._OverloadAttributeTemplate}
_LOWERING_MODULES = ("builtins", "iterators", "numbers", "rangeobj", "slicing", "tupleobj")


class Emitter:
    """Generates the LLVM IR of one call: `emit_ir(context, builder, signature, values)`."""

    def __init__(self, emit_ir: Callable[..., Any]) -> None:
        self.emit_ir = emit_ir


class TypingContext(BaseContext):
    def init(self) -> None:
        self._call_signatures: dict[Any, Any] = {}

    def resolve_function_type(self, function: Any, argument_types: Any, keywords: Any) -> Any:
        """Type inference asks for the same few operators again and again, and each time tries every overload."""
        key = (function, tuple(argument_types), tuple(dict(keywords).items()))
        if key not in self._call_signatures:
            self._call_signatures[key] = super().resolve_function_type(function, argument_types, keywords)
        return self._call_signatures[key]

    def refresh(self) -> None:
        """Numba calls this for every function. `load_declarations` does the work once."""

    def load_declarations(self) -> None:
        for name in ("builtins", "arraydecl"):
            import_module(f"numba.core.typing.{name}")
        self.install_registry(TYPING_REGISTRY)
        self.install_registry(import_module("numba.core.typing.mathdecl").registry)
        self.install_registry(_drop_compiled_templates(templates.builtin_registry))


def _is_native(template: type) -> bool:
    return _COMPILED_TEMPLATES.isdisjoint(template.__mro__)  # issubclass is slow on abstract classes


def _drop_compiled_templates(registry: Any) -> Any:
    """Return a copy of `registry` without the functions and attributes that Numba implements in Python."""
    native = templates.Registry()
    native.functions = list(filter(_is_native, registry.functions))
    native.attributes = list(filter(_is_native, registry.attributes))
    for value, value_type in registry.globals:
        if all(map(_is_native, getattr(value_type, "templates", ()))):
            native.globals.append((value, value_type))
    return native


class _ArgumentModels:
    """Passes an array or a named tuple as one LLVM value. Numba would pass each of its fields on its own."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def lookup(self, argument_type: Any) -> Any:
        model = self._manager.lookup(argument_type)
        if isinstance(argument_type, (types.Array, types.BaseNamedTuple)):
            return PrimitiveModel(self._manager, argument_type, model.get_value_type())
        return model


class _Unboxer(PythonAPI):
    """Converts arguments without checking their types, which the dispatcher has done."""

    def to_native_value(self, argument_type: Any, argument: Any) -> Any:
        if isinstance(argument_type, types.BaseTuple):
            items = [
                self.to_native_value(item_type, self.tuple_getitem(argument, i))
                for i, item_type in enumerate(argument_type)
            ]
            return NativeValue(self.context.make_tuple(self.builder, argument_type, [item.value for item in items]))
        if isinstance(argument_type, types.Array):
            array = self.context.make_array(argument_type)(self.context, self.builder)
            self.numba_array_adaptor(argument, self.builder.bitcast(array._getpointer(), self.voidptr))
            return NativeValue(array._getvalue())
        return super().to_native_value(argument_type, argument)


class TargetContext(cpu.CPUContext):
    def init(self) -> None:
        self.is32bit = False
        self._internal_codegen = KernelCodegen("nearkin")
        externals.c_math_functions.install(self)

    def refresh(self) -> None:
        """Numba calls this for every function. `load_implementations` does the work once."""

    def load_implementations(self) -> None:
        for name in _LOWERING_MODULES:
            import_module(f"numba.cpython.{name}")
        import_module("numba.np.arrayobj")
        self.install_registry(import_module("numba.cpython.mathimpl").registry)
        self.install_registry(imputils.builtin_registry)

    def get_function(self, function: Any, signature: Any, _firstcall: bool = False) -> Any:
        key = function.get_impl_key(signature) if isinstance(function, types.Function) else None
        if isinstance(key, Emitter):
            return lambda builder, values, loc=None: key.emit_ir(self, builder, signature, values)
        return super().get_function(function, signature, False)

    def get_arg_packer(self, argument_types: Any) -> Any:
        return datamodel.ArgPacker(_ArgumentModels(self.data_model_manager), argument_types)

    def get_python_api(self, builder: Any) -> Any:
        return _Unboxer(self, builder)

    def post_lowering(self, module: Any, library: Any) -> None:
        """Numba would link its reference counting runtime here."""


class KernelTarget:
    """What Numba's dispatcher needs to know of a target."""

    options = cpu.CPUTargetOptions

    def __init__(self) -> None:
        self.typing_context = TypingContext()
        self.target_context = TargetContext(self.typing_context)

    @cached_property
    def compiler_contexts(self) -> tuple[TypingContext, TargetContext]:
        """Both contexts, ready to compile. Loading a cached kernel needs none of this."""
        self.target_context.load_implementations()
        self.typing_context.load_declarations()
        return self.typing_context, self.target_context


TARGET = KernelTarget()
