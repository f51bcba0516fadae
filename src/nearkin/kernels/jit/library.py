"""From LLVM IR to machine code. A kernel is linked with its callees, then optimized and assembled once."""

from collections.abc import Iterator
from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen

from nearkin.kernels.jit.processor import TARGET_FEATURES


class KernelLibrary(JITCodeLibrary):
    """The code of one function. Only a kernel's library is ever finalized: any other is linked into its callers."""

    _wrapper_module: Any  # converts Python's arguments, and gains nothing from being optimized

    def add_linking_library(self, library: Any) -> None:
        self._linking_libraries.append(library)

    def add_ir_module(self, ir_module: Any) -> None:
        module = llvm.parse_assembly(str(ir_module))
        if ir_module.name == "wrapper":
            self._wrapper_module = module
            return
        # Simplifying a device function here, and not in each kernel that calls it, does the work once.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._codegen._pass_builder())
        self._final_module = module

    def _iter_callees(self, visited: set[Any]) -> Iterator[Any]:
        """Yield each callee once, after the first of its callers."""
        for library in self._linking_libraries:
            if library not in visited:
                visited.add(library)
                yield library
                yield from library._iter_callees(visited)

    def link_callees(self) -> Any:
        """Return this function's module, with every function that it calls linked in."""
        module = self._final_module
        exported = {function.name for function in module.functions if not function.is_declaration}
        for library in self._iter_callees(set()):
            module.link_in(library._final_module, preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.name not in exported:
                function.linkage = "internal"
        return module

    def finalize(self) -> None:
        module = self.link_callees()
        builder = self._codegen._pass_builder()
        builder.getModulePassManager().run(module, builder)
        module.link_in(self._wrapper_module)
        module.verify()
        self._finalize_final_module()


class KernelCodegen(JITCPUCodegen):
    _library_class = KernelLibrary

    def _get_host_cpu_features(self) -> str:
        return TARGET_FEATURES
