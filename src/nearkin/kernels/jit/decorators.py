"""The decorators that compile kernels."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher, _FunctionCompiler
from numba.core.imputils import user_function
from numba.core.typing.templates import AbstractTemplate

from nearkin.kernels.jit.cache import KernelCache
from nearkin.kernels.jit.contexts import TARGET, TYPING_REGISTRY, Emitter
from nearkin.kernels.jit.pipeline import compile_function

# Within a kernel these are plain integers, which a type checker cannot know.
int64: Any = np.int64
uint64: Any = np.uint64


class _KernelCompiler(_FunctionCompiler):
    def _compile_core(self, argument_types: Any, return_type: Any) -> Any:
        return compile_function(self.py_func, argument_types, is_kernel=True, is_inlined=False)


class _KernelDispatcher(Dispatcher):
    targetdescr = TARGET

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, targetoptions={"nopython": True})
        self._compiler = _KernelCompiler(function, TARGET, {}, {}, None)
        self._cache = KernelCache(function)

    def _compilation_chain_init_hook(self) -> None:
        """Numba would import every installed extension of it here."""


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a loop that Python calls. It releases the GIL, is cached on disk, and returns numbers or nothing."""
    return cast(Function, _KernelDispatcher(function))


def _create_function_type(function: Callable[..., Any], define_call: Callable[..., Any]) -> Any:
    """Return the Numba type of `function`, which calls `define_call` once for each tuple of argument types."""
    definitions: dict[Any, Any] = {}
    emitters: dict[Any, Emitter] = {}

    class Template(AbstractTemplate):
        key = function

        def generic(self, argument_types: Any, keywords: Any) -> Any:
            if argument_types not in definitions:
                definitions[argument_types] = define_call(self.context, *argument_types)
            if keywords or definitions[argument_types] is None:
                return None
            signature, emit_ir = definitions[argument_types]
            emitters[signature.args] = Emitter(emit_ir)
            return signature

        def get_impl_key(self, signature: Any) -> Emitter:
            return emitters[signature.args]

    return types.Function(Template)


def define_intrinsic(define_call: Callable[..., Any]) -> Any:
    """Let kernels call `define_call` by its name.

    `define_call(typing_context, *argument_types)` returns the signature and a function
    `emit_ir(context, builder, signature, values)`,
    which generates the LLVM IR of a call.
    It returns None for types that it does not support.
    """
    define_call._numba_type_ = _create_function_type(define_call, define_call)  # type: ignore[attr-defined]
    return define_call


def implement_builtin(function: Callable[..., Any]) -> Callable[[Callable[..., Any]], None]:
    """As `define_intrinsic`, for a `function` or an operator of Python or NumPy."""
    return lambda define_call: TYPING_REGISTRY.register_global(function, _create_function_type(function, define_call))


def _register_device_function(function: Any, select_body: Callable[..., Callable[..., Any]], is_inlined: bool) -> Any:
    """Let kernels call `function`, compiling the body that `select_body(*argument_types)` returns."""

    def define_call(_: Any, *argument_types: Any) -> Any:
        result = compile_function(select_body(*argument_types), argument_types, False, is_inlined)
        emit_function_call = user_function(result.fndesc, ())

        def emit_ir(context: Any, *call: Any) -> Any:
            context.active_code_library.add_linking_library(result.library)
            return emit_function_call(context, *call)

        return result.signature, emit_ir

    function._numba_type_ = _create_function_type(function, define_call)
    return function


def device_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    return _register_device_function(function, lambda *_: function, is_inlined=False)


def inline_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `device_function` that is always inlined, for hot loops where a call would cost more than its body."""
    return _register_device_function(function, lambda *_: function, is_inlined=True)


def dispatch_by_type(select_body: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """Create an inline function whose body `select_body` returns, at compile time, from the argument types."""
    return _register_device_function(select_body, select_body, is_inlined=True)


def declare_method(name: str) -> Callable[..., Any]:
    """Let kernels call a named tuple's method, as `name(instance, ...)`. The instance's class selects the body."""

    def select_body(instance: Any, *_: Any) -> Any:
        return getattr(instance.instance_class, name)

    return dispatch_by_type(select_body)
