"""Cutting a published model into strata, on the covariates whose effect it estimated."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from admbayes.evidence.copula import tensor_rule
from admbayes.evidence.population import Population
from admbayes.evidence.published import PublishedModel
from admbayes.evidence.study import naming

_POINTS = 128  # over all continuous covariates, at the default of nine nodes


class Stratum(NamedTuple):
    label: str
    n: float
    at: dict[str, float]  # the source's own `at`, and this stratum's values
    population: Population | None  # cut to the source's ranges, and conditional on `at`


def stratify(source: PublishedModel, analysis_covariates: Iterable[str]) -> list[Stratum]:
    """The strata of `source`, whose `n` add up to its own.

    A covariate whose effect the paper did not estimate is left to be integrated out: cutting on it would present the
    missing term as a finding of no effect.
    """
    wanted = {*analysis_covariates, *source.by}
    cut = [name for name in source.conditional if name in wanted]
    n = float(source.n.max())
    with naming(source.place):
        population = (source.population or Population()).given(source.at).truncated(source.ranges)
        if not cut:
            return [Stratum(source.title, n, dict(source.at), population if population.names else None)]
        z, weights = _rule(len(population.continuous(cut)), source.strata_nodes)
        values, origin, factor = population.expand(cut, z)
        shares = weights[origin] * factor
        kept = np.flatnonzero(shares > 1e-12 * shares.sum())  # further out, a node is at the very edge of its margin
        strata = []
        for point, share in zip(kept, shares[kept] / shares[kept].sum(), strict=True):
            at = {name: float(values[name][point]) for name in cut}
            label = f"{source.title} [{', '.join(f'{name}={population.text_of(name, x)}' for name, x in at.items())}]"
            strata.append(Stratum(label, n * float(share), source.at | at, population.given(at)))
    return strata


def _rule(dimensions: int, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Points for standard normals, with the positive weights that numbers of subjects need."""
    budget = _POINTS * max(1, nodes / 9) ** 3
    if nodes**dimensions <= budget:
        return tensor_rule([nodes] * dimensions)
    if dimensions > 6:
        return _matched_sobol(dimensions, int(budget) // 2)
    if 3**dimensions > budget and nodes <= 9:
        return _fifth_degree(dimensions)
    counts = [3] * dimensions
    while math.prod(counts) / counts[-1] * (counts[-1] + 1) <= budget:
        counts = sorted([*counts[:-1], counts[-1] + 1], reverse=True)
    return tensor_rule(counts)


def _fifth_degree(d: int) -> tuple[np.ndarray, np.ndarray]:
    """Stroud's rule on the axes and the corners of a cube, exact for every moment up to the fifth."""
    axes = math.sqrt((d + 2) / 2) * np.hstack([np.eye(d), -np.eye(d)])
    corners = math.sqrt((d + 2) / (d - 2)) * np.array(list(itertools.product((-1, 1), repeat=d))).T
    weights = np.repeat([4, (d - 2) ** 2 / 2**d], [2 * d, 2**d]) / (d + 2) ** 2
    return np.hstack([axes, corners]), weights


def _matched_sobol(d: int, pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """Mirrored Sobol points, whitened so that every moment up to the third is exact."""
    from scipy.stats import qmc

    pairs = max(pairs, 2 * d)
    half = ndtri(qmc.Sobol(d, rng=0).random_base2(math.ceil(math.log2(pairs)))[:pairs]).T
    half = np.linalg.solve(np.linalg.cholesky(half @ half.T / pairs), half)
    return np.hstack([half, -half]), np.full(2 * pairs, 0.5 / pairs)
