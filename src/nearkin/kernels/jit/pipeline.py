"""From a Python function to LLVM IR, by those passes of Numba that kernels need."""

from collections.abc import Callable
from typing import Any

from numba.core import compiler, config, typed_passes, untyped_passes
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.rewrites.static_binop import DetectStaticBinops
from numba.core.rewrites.static_getitem import RewriteConstGetitems
from numba.core.ssa import reconstruct_ssa

from nearkin.kernels.jit.contexts import TARGET
from nearkin.kernels.jit.lowering import KernelLower


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.BaseNativeLowering):
    _name = "nearkin_lowering"
    lowering_class = KernelLower


@register_pass(mutates_CFG=True, analysis_only=False)
class _RewriteConstants(FunctionPass):
    """Mark constant indices and exponents, then convert to SSA form.

    Numba's passes for this, and for `_StripPhis`, also analyze variable lifetimes, which only reference counting needs.
    """

    _name = "nearkin_rewrite_constants"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        blocks = state.func_ir.blocks
        for rewrite in (DetectStaticBinops(state), RewriteConstGetitems(state)):
            for label in blocks:
                if rewrite.match(state.func_ir, blocks[label], None, None):
                    blocks[label] = rewrite.apply()
        state.func_ir = reconstruct_ssa(state.func_ir)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _StripPhis(typed_passes.PreLowerStripPhis):
    _name = "nearkin_strip_phis"

    def run_pass(self, state: Any) -> bool:
        state.func_ir = self._strip_phi_nodes(state.func_ir)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    _RewriteConstants,
    typed_passes.NopythonTypeInference,
    _StripPhis,
    _Lowering,
    typed_passes.NoPythonBackend,
)


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = PassManager("nearkin")
        for compiler_pass in _PASSES:
            manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]


def compile_function(function: Callable[..., Any], argument_types: Any, is_kernel: bool, is_inlined: bool) -> Any:
    """Return Numba's `CompileResult`. Only with `is_kernel` does it hold machine code that Python can call."""
    flags = compiler.Flags()
    flags.error_model = "numpy"
    flags.boundscheck = bool(config.BOUNDSCHECK)
    flags.forceinline = is_inlined
    flags.release_gil = is_kernel
    flags.no_compile = not is_kernel
    flags.no_cpython_wrapper = not is_kernel
    flags.no_cfunc_wrapper = True
    contexts = TARGET.compiler_contexts
    return compiler.compile_extra(*contexts, function, argument_types, None, flags, {}, pipeline_class=_Pipeline)
