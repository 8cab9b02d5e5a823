"""A compiled posterior density in some coordinates. It is called by address, so it compiles once for every caller."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from admbayes.inference.space import Space
from admbayes.kernels.native import Floats, Table, c_function, call, compiled

DENSITY = types.float64(types.int64, types.int64, types.int64, types.int64)
"""`log posterior = f(white, values, gradient, table)`, all four addresses. It writes the values and the gradient,
except to an address of zero. Without a gradient it skips the likelihood, and returns nothing of use."""
_KEPT: list[Any] = []  # an address is good for as long as its function lives


@cache
def address_of(density: Callable[[int, int, int, int], float]) -> int:
    """Compile a `DENSITY` when it is first needed."""
    _KEPT.append(c_function(DENSITY)(density))
    return int(_KEPT[-1].address)


@compiled
def _each(function: int, table: int, addresses: tuple[int, ...], strides: tuple[int, ...], totals: Floats) -> None:
    for i in range(len(totals)):
        white, values = addresses[0] + i * strides[0], addresses[1] + i * strides[1]
        totals[i] = call(function, (white, values, addresses[2] + i * strides[2], table))


class Target(ABC):
    space: Space

    @property
    @abstractmethod
    def function(self) -> int:
        """The address of a `DENSITY`."""

    @property
    @abstractmethod
    def table(self) -> Table: ...

    @property
    def size(self) -> int:
        return self.space.size + int(self.space.active.sum())

    def _run(self, white: Floats, values: Floats | None, gradients: Floats | None) -> Floats:
        arrays, totals = (np.ascontiguousarray(white, float), values, gradients), np.empty(len(white))
        addresses = tuple(0 if array is None else array.ctypes.data for array in arrays)
        strides = tuple(0 if array is None else array.itemsize * array.shape[1] for array in arrays)
        _each(self.function, self.table.address, addresses, strides, totals)
        return np.where(np.isfinite(totals), totals, -math.inf)

    def values(self, white: Floats) -> Floats:
        values = np.empty((len(white), self.space.problem.likelihood.n_values))
        self._run(white, values, None)
        return values

    def values_and_densities(self, white: Floats) -> tuple[Floats, Floats]:
        values = np.empty((len(white), self.space.problem.likelihood.n_values))
        return values, self._run(white, values, np.empty(white.shape))

    def densities_and_gradients(self, white: Floats) -> tuple[Floats, Floats]:
        """Where either cannot be computed, the density is minus infinity and the gradient zero."""
        gradients = np.empty(white.shape)
        densities = self._run(white, None, gradients)
        usable = np.isfinite(gradients).all(axis=1) & (densities > -math.inf)
        return np.where(usable, densities, -math.inf), np.where(usable[:, None], gradients, 0.0)
