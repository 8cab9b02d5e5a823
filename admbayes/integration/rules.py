"""Weighted nodes for independent standard normals, one for each random effect and continuous covariate."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import ndtri, roots_hermitenorm

from admbayes.errors import InputError
from admbayes.kernels.native import Floats

MAX_NODES = 2_000_000
MAX_NODES_PER_DIMENSION = 2_000
MOST_HERMITE_NODES = 15  # in a `ProductGrid`


def _whole(value: Any, what: str, least: int, most: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        raise InputError(f"{what} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


@cache
def hermite(count: int) -> tuple[Floats, Floats]:
    points, weights = roots_hermitenorm(count)
    return points, weights / weights.sum()


@cache
def _trapezoid(count: int) -> tuple[Floats, Floats]:
    """Evenly spaced in asinh(z / 2). Where the integrand has a kink, its error falls as 1 / count^2, not 1 / count."""
    even = np.linspace(-1, 1, count) * np.arcsinh(min(3.5, math.sqrt(count / 2)))
    points = 2 * np.sinh(even)
    weights = np.cosh(even) * np.exp(-(points**2) / 2)
    return points, weights / weights.sum()


def _product(margins: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    z, weights = np.zeros((0, 1)), np.ones(1)
    for points, factors in margins:
        z = np.vstack([z.repeat(len(points), axis=1), np.tile(points, len(weights))])
        weights = np.outer(weights, factors).ravel()
    return z, weights


class Rule(ABC):
    """How to average over subjects."""

    def points(self, dimensions: tuple[str, ...]) -> tuple[Floats, Floats]:
        """The nodes (dimensions x nodes) and their weights, which sum to one."""
        if not dimensions:
            return np.zeros((0, 1)), np.ones(1)
        if self.size(dimensions) > MAX_NODES:
            raise InputError(
                f"{self} needs {self.size(dimensions):,} nodes for {len(dimensions)} dimensions, over the limit of "
                f'{MAX_NODES:,}. Use integration="auto", or Sobol.'
            )
        return self._points(dimensions)

    @abstractmethod
    def size(self, dimensions: tuple[str, ...]) -> int:
        """The number of nodes, at most."""

    @abstractmethod
    def _points(self, dimensions: tuple[str, ...]) -> tuple[Floats, Floats]: ...

    def to_data(self) -> dict[str, Any]:
        return {"rule": type(self).__name__, **vars(self)}


@dataclass(frozen=True, repr=False)
class GaussHermite(Rule):
    """A product rule with `nodes` along every dimension: a number, or a mapping by name whose other entries get 5."""

    nodes: Any

    def __post_init__(self) -> None:
        def checked(count: Any) -> int:
            return _whole(count, "GaussHermite's nodes", 1, MAX_NODES_PER_DIMENSION)

        named = isinstance(self.nodes, Mapping | list | tuple)
        nodes = tuple((str(k), checked(v)) for k, v in dict(self.nodes).items()) if named else checked(self.nodes)
        object.__setattr__(self, "nodes", nodes)

    def counts(self, dimensions: tuple[str, ...]) -> list[int]:
        if isinstance(self.nodes, int):
            return [self.nodes] * len(dimensions)
        return [dict(self.nodes).get(name, 5) for name in dimensions]

    def size(self, dimensions: tuple[str, ...]) -> int:
        return math.prod(self.counts(dimensions))

    def _points(self, dimensions: tuple[str, ...]) -> tuple[Floats, Floats]:
        return _product([hermite(count) for count in self.counts(dimensions)])

    def __repr__(self) -> str:
        return f"GaussHermite({self.nodes if isinstance(self.nodes, int) else dict(self.nodes)})"


@dataclass(frozen=True, repr=False)
class ProductGrid(GaussHermite):
    """The product rule of "auto". A dimension that needs many nodes is not smooth, and gets trapezoids instead.

    Corners cost as much as the centre, so the lightest nodes are left out, up to a total weight of `dropped`.
    """

    dropped: float = 1e-11

    def _points(self, dimensions: tuple[str, ...]) -> tuple[Floats, Floats]:
        z, weights = _product(
            [(hermite if x <= MOST_HERMITE_NODES else _trapezoid)(x) for x in self.counts(dimensions)]
        )
        ordered = np.sort(weights)
        kept = weights >= ordered[np.searchsorted(np.cumsum(ordered), self.dropped)] * (1 - 1e-9)
        return z[:, kept], weights[kept] / weights[kept].sum()

    def __repr__(self) -> str:
        smooth = all(count <= MOST_HERMITE_NODES for _, count in self.nodes)
        return super().__repr__() if smooth else f"ProductGrid({dict(self.nodes)})"


@dataclass(frozen=True)
class SparseGrid(Rule):
    """Smolyak's combination of Gauss-Hermite rules, exact for polynomials of total degree 2 `level` - 1."""

    level: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "level", _whole(self.level, "SparseGrid's level", 1, 30))

    def size(self, dimensions: tuple[str, ...]) -> int:
        return math.comb(2 * len(dimensions) + self.level - 1, self.level - 1)

    def _points(self, dimensions: tuple[str, ...]) -> tuple[Floats, Floats]:
        d, nodes, weights = len(dimensions), [], []
        for below in range(min(d, self.level)):
            for raised in itertools.combinations_with_replacement(range(d), self.level - 1 - below):
                z, w = _product([hermite(1 + raised.count(j)) for j in range(d)])
                nodes.append(z)
                weights.append((-1) ** below * math.comb(d - 1, below) * w)
        z, index = np.unique(np.hstack(nodes).round(14) + 0.0, axis=1, return_inverse=True)
        return z, np.bincount(index.ravel(), np.concatenate(weights))


@dataclass(frozen=True, init=False, repr=False)
class Sobol(Rule):
    """Scrambled Sobol `points` in mirrored pairs, whitened so that every moment up to the third is exact."""

    count: int
    seed: int

    def __init__(self, points: int, seed: int = 0) -> None:
        object.__setattr__(self, "count", _whole(points, "Sobol's points", 2, MAX_NODES))
        object.__setattr__(self, "seed", _whole(seed, "Sobol's seed", 0, 2**32))

    def size(self, dimensions: tuple[str, ...]) -> int:
        return 2 * max(self.count // 2, 2 * len(dimensions))

    def _points(self, dimensions: tuple[str, ...]) -> tuple[Floats, Floats]:
        from scipy.stats import qmc

        pairs = self.size(dimensions) // 2
        uniform = qmc.Sobol(len(dimensions), rng=self.seed).random_base2(math.ceil(math.log2(pairs)))[:pairs]
        half = ndtri(uniform + 2.0**-32).T
        half = np.linalg.solve(np.linalg.cholesky(half @ half.T / pairs), half)
        return np.hstack([half, -half]), np.full(2 * pairs, 0.5 / pairs)

    def to_data(self) -> dict[str, Any]:
        return {"rule": "Sobol", "points": self.count, "seed": self.seed}

    def __repr__(self) -> str:
        return f"Sobol({self.count})"


@dataclass(frozen=True)
class FirstOrder(Rule):
    """NONMEM's FO: predictions are linear in the random effects around zero. Covariates are still integrated."""

    def _exact(self, dimensions: tuple[str, ...]) -> Rule:
        return GaussHermite(5) if len(dimensions) <= 3 else SparseGrid(3)

    def size(self, dimensions: tuple[str, ...]) -> int:
        return self._exact(dimensions).size(dimensions)

    def _points(self, dimensions: tuple[str, ...]) -> tuple[Floats, Floats]:
        return self._exact(dimensions).points(dimensions)


def rule_from_data(data: Mapping[str, Any]) -> Rule:
    kinds: dict[str, Any] = {kind.__name__: kind for kind in (GaussHermite, ProductGrid, SparseGrid, Sobol, FirstOrder)}
    return kinds[data["rule"]](**{key: value for key, value in data.items() if key != "rule"})
