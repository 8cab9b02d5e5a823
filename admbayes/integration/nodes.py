"""The weighted subjects that stand for one population."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from admbayes.evidence.population import Population
from admbayes.integration.rules import FirstOrder, Rule
from admbayes.kernels.native import Floats


@dataclass(frozen=True, eq=False)
class NodeSet:
    weights: Floats
    z: dict[str, Floats]  # standard normal, by random effect
    covariates: dict[str, Floats]
    first_order: bool = False
    folded: bool = False  # whether some covariates' spread is left to the random effects that they add to


def dimensions_of(etas: tuple[str, ...], population: Population | None, covariates: tuple[str, ...]) -> tuple[str, ...]:
    return etas + (population.continuous(covariates) if population and covariates else ())


@lru_cache(maxsize=32)
def node_set(rule: Rule, etas: tuple[str, ...], population: Population | None, covariates: tuple[str, ...]) -> NodeSet:
    z, weights = rule.points(dimensions_of(etas, population, covariates))
    values: dict[str, Floats] = {}
    if population and covariates:
        values, origin, factor = population.expand(covariates, z[len(etas) :])
        z, weights = z[:, origin], weights[origin] * factor
    by_eta = dict(zip(etas, z, strict=False))
    return NodeSet(weights / weights.sum(), by_eta, values, isinstance(rule, FirstOrder))


def sampled_subjects(
    count: int, etas: tuple[str, ...], population: Population | None, rng: np.random.Generator
) -> NodeSet:
    z = {name: rng.standard_normal(count) for name in etas}
    return NodeSet(np.full(count, 1 / count), z, population.sample(count, rng) if population else {})
