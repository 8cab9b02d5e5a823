"""Functions that only compiled code calls, at a fraction of numba's usual compile time.

numba optimises every function and turns it into machine code, then does both again inside each caller. These stop at
LLVM's intermediate code, so that work is done once, in the function that Python calls.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


class _Unfinished(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def link_into_callers(function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Let compiled code call `function` with positional arguments. `options` are those of `numba.njit`."""

    @cache
    def build(arguments: tuple[Any, ...]) -> Any:
        flags, context = compiler.Flags(), cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, options | {"nopython": True})
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        library = _Unfinished(context.codegen(), function.__name__)
        return compiler.compile_extra(cpu_target.typing_context, context, function, arguments, None, flags, {}, library)

    class Typing(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            return None if keywords else build(tuple(map(types.unliteral, arguments))).signature

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        built = build(signature.args)
        context.add_linking_libs([built.library])
        return context.call_internal(builder, built.fndesc, signature, arguments)
