"""How compiled pieces find each other at run time.

Each piece is a C function that takes its data as a table of addresses, so it compiles once, caches on disk, and
serves any model and any data. Chains call it from several threads at once: it may write only to its arguments and to
memory that it allocates itself.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]

_DOUBLES = types.CPointer(types.float64)

LIKELIHOOD = types.float64(_DOUBLES, _DOUBLES, _DOUBLES, types.int64)
"""`total = f(values, gradient, terms, table)`. It overwrites `gradient` and `terms`; the total is the sum of the
terms, or NaN or -inf where the likelihood cannot be computed."""


def compiled(function: Callable[..., Any]) -> Any:
    """Compile with numba: cached on disk, free of the GIL, and giving inf or NaN where Python would raise."""
    return numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})(function)


class Table:
    """Arrays that compiled code reads through `floats` and `ints`, kept alive for as long as the table."""

    def __init__(self, *arrays: NDArray[Any]) -> None:
        self.arrays = [
            np.ascontiguousarray(array, np.float64 if array.dtype.kind == "f" else np.int64) for array in arrays
        ]
        self._entries = np.array([(array.ctypes.data, array.size) for array in self.arrays], np.int64)
        self.address: int = self._entries.ctypes.data

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, tuple(self.arrays)


def _pointer_to(element: Any) -> Any:
    @intrinsic
    def pointer(typing_context: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), emit

    return pointer


float_pointer, int_pointer = _pointer_to(types.float64), _pointer_to(types.int64)


@intrinsic
def call(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address`, which returns a double, with a tuple of integers and addresses."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = [
            context.cast(builder, builder.extract_value(args[1], i), kind, types.int64)
            for i, kind in enumerate(arguments)
        ]
        prototype = ir.FunctionType(ir.DoubleType(), [ir.IntType(64)] * len(words))
        return builder.call(builder.inttoptr(args[0], prototype.as_pointer()), words)

    return types.float64(types.int64, arguments), emit


@compiled
def floats(table: int, entry: int) -> Floats:
    """Array number `entry` of the `Table` at address `table`, flattened."""
    entries = int_pointer(table)
    return numba.carray(float_pointer(entries[2 * entry]), entries[2 * entry + 1])


@compiled
def ints(table: int, entry: int) -> Ints:
    entries = int_pointer(table)
    return numba.carray(int_pointer(entries[2 * entry]), entries[2 * entry + 1])


@compiled
def evaluate_likelihood(function: int, table: int, values: Floats, gradient: Floats, terms: Floats) -> float:
    """Call a `LIKELIHOOD` function on contiguous arrays."""
    return call(function, (values.ctypes.data, gradient.ctypes.data, terms.ctypes.data, table))
