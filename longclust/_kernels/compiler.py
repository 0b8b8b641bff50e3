"""A numba pipeline that omits the LLVM work from which the kernels gain nothing.

numba optimises every function and generates its machine code, and does both again inside each
caller. It also unrolls every loop, which doubles the code to optimise.
"""

from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import codegen, compiler

# The pipeline overrides private methods, so later releases of numba get their default one.
MAX_NUMBA_VERSION = (0, 68)
# Functions or modules with loops whose length is known only after inlining, and which must be
# unrolled for the calling loop to vectorise. The first is numba's `x ** 2`.
NEEDS_UNROLLING = ("int_power", "vector_math")


class _Library(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """As numba's, which also builds a pass manager for each declaration."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                manager, builder = self._codegen._function_pass_manager()
                manager.run(function, builder)


class _KernelLibrary(_Library):
    def _optimize_final_module(self) -> None:
        """As numba's, but unrolling is optional. `_optimize_functions` unrolls constant loops."""
        names = " ".join(function.name for function in self._final_module.functions)
        config: Any = numba.config
        manager, builder = self._codegen._module_pass_manager(
            opt=0, loop_vectorize=False, slp_vectorize=False, cost="cheap"
        )
        manager.run(self._final_module, builder)
        options = llvm.create_pipeline_tuning_options(speed_level=config.OPT)
        options.loop_unrolling = any(name in names for name in NEEDS_UNROLLING)
        options.loop_vectorization = config.LOOP_VECTORIZE
        options.slp_vectorization = config.SLP_VECTORIZE
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        manager = builder.getModulePassManager()
        manager.add_refprune_pass()
        manager.run(self._final_module, builder)


class _SubroutineLibrary(_Library):
    def _optimize_final_module(self) -> None:
        """Keep the IR for the callers, which optimise it, and generate no machine code."""
        self._finalized = True
        self._get_module_for_linking()  # caches a copy
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _Pipeline(compiler.Compiler):
    def define_pipelines(self) -> Any:
        state = self.state
        library_class = _SubroutineLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()


def get_pipeline_class() -> type[compiler.Compiler]:
    return _Pipeline if numba.version_info.short <= MAX_NUMBA_VERSION else compiler.Compiler
