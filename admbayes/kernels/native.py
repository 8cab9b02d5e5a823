"""How compiled pieces find each other at run time.

Each piece is a C function that takes its data as a table of addresses, so it compiles once, caches on disk, and
serves any model and any data. Chains call it from several threads at once: it may write only to its arguments and to
memory that it allocates itself.
"""

import atexit
import shutil
import tempfile
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from admbayes.kernels.compiler import link_into_callers

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]

_DOUBLES = types.CPointer(types.float64)

LIKELIHOOD = types.float64(_DOUBLES, _DOUBLES, _DOUBLES, types.int64)
"""`total = f(values, gradient, terms, table)`. It overwrites `gradient` and `terms`; the total is the sum of the
terms, or NaN or -inf where the likelihood cannot be computed."""


_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}  # inf or NaN where Python would raise


def _ensure_a_cache() -> None:
    """numba refuses to compile for a cache that it cannot write. Then give it a private one, for this process."""
    try:
        numba.njit(cache=True)(_ensure_a_cache)
    except RuntimeError:
        numba.config.CACHE_DIR = folder = tempfile.mkdtemp(prefix="admbayes-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)


_ensure_a_cache()


def compiled(function: Callable[..., Any]) -> Any:
    """Compile for Python to call: cached on disk, and free of the GIL."""
    return numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def inner(function: Callable[..., Any]) -> Any:
    """Compile as a part of other compiled code alone."""
    link_into_callers(function, _OPTIONS | {"_nrt": True})
    return function


def borrowing(function: Callable[..., Any]) -> Any:
    """`inner`, and quicker still with no reference counts: neither it nor what it calls may make a new array."""
    link_into_callers(function, _OPTIONS | {"_nrt": False})
    return function


def c_function(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile for anything to call through `.address`, cached on disk."""
    return numba.cfunc(signature, cache=True, **_OPTIONS)


@borrowing
def is_finite(number: float) -> bool:
    """numba's own test subtracts the number from itself, which reassociation may simplify to zero."""
    return abs(number) < np.inf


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


@intrinsic
def words_on_a_new_page(typing_context: Any) -> Any:
    """The address of eight integers on the stack, at the start of a page."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            words = builder.alloca(ir.ArrayType(ir.IntType(64), 8))
        words.align = 4096
        return builder.ptrtoint(words, ir.IntType(64))

    return types.int64(), emit


def _reader_of(element: Any) -> Any:
    @intrinsic
    def read(typing_context: Any, table: Any, entry: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            entries = builder.inttoptr(args[0], ir.ArrayType(ir.IntType(64), 2).as_pointer())
            start, size = (builder.load(builder.gep(entries, [args[1], ir.IntType(32)(i)])) for i in (0, 1))
            array = context.make_array(signature.return_type)(context, builder)
            data, eight = builder.inttoptr(start, array.data.type), size.type(8)
            context.populate_array(array, data=data, shape=[size], strides=[eight], itemsize=eight, meminfo=None)
            return array._getvalue()

        return types.Array(element, 1, "C")(types.int64, types.int64), emit

    return read


# `floats(table, entry)` is array number `entry` of the `Table` at address `table`, flattened.
floats, ints = _reader_of(types.float64), _reader_of(types.int64)


@compiled
def evaluate_likelihood(function: int, table: int, values: Floats, gradient: Floats, terms: Floats) -> float:
    """Call a `LIKELIHOOD` function on contiguous arrays."""
    return call(function, (values.ctypes.data, gradient.ctypes.data, terms.ctypes.data, table))
