"""A covariate that reaches the model only in a sum with a random effect needs no dimension of its own.

In `exp(eta) * (CRCL / 90)^b` with a lognormal CRCL, the two add to one normal. The covariate is held at its median,
and the random effect's variance takes on `(b * sdlog)^2`.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from admbayes.evidence.population import Population
from admbayes.model.derivatives import gradient
from admbayes.model.expression import ZERO, Expr, evaluate, exp, substitute, symbol, symbols, walk
from admbayes.moments.equations import STEPWISE, Equations


class Fold(NamedTuple):
    covariate: str
    eta: str
    coefficient: Expr  # in thetas alone
    median: float
    sd: float  # on the scale where the covariate is normal


@lru_cache(maxsize=256)
def _partner(equations: Equations, name: str, logged: bool, etas: tuple[str, ...]) -> tuple[str, Expr] | None:
    """A random effect whose slope, in every equation, is the covariate's own times one coefficient."""
    covariate, roots = symbol("covariate", name), equations.expressions
    # The test below is numerical, so it could miss a branch. Keeping an amount above zero is not one.
    if any(
        x.op in STEPWISE and not (x.op == "max" and x.args[1] is ZERO and symbols([x], "state")) for x in walk(roots)
    ):
        return None
    roots = tuple(substitute(roots, {covariate: exp(covariate)})) if logged else roots
    rng, names = np.random.default_rng(0), symbols(roots)
    # Down the columns only what varies between subjects and times changes; across them, the thetas do too.
    trial = {x: rng.uniform(0.3, 0.9, 3 if x.kind == "theta" else (4, 3)) for x in names}
    for eta in etas:
        slopes = [pair for root in roots if (pair := gradient(root, [covariate, symbol("eta", eta)])) != [ZERO, ZERO]]
        if not slopes or any(ZERO in pair for pair in slopes):
            continue
        own, partner = min(slopes, key=lambda pair: len(walk(pair)))
        (ratio,) = substitute([own / partner], {x: 0.5 for x in names if x.kind != "theta"})
        if all(np.allclose(x, y, rtol=1e-10, atol=0) for x, y in (evaluate([a, ratio * b], trial) for a, b in slopes)):
            return eta, ratio
    return None


@lru_cache(maxsize=256)
def folds(
    equations: Equations,
    population: Population,
    covariates: tuple[str, ...],
    etas: tuple[str, ...],
    sizes: frozenset[str],
) -> tuple[Fold, ...]:
    """`etas` are the random effects that are correlated with no other. Doses are given per `sizes`."""
    found = []
    linked = {name for pair, value in population.correlation.items() if value for name in pair}
    for name in covariates:
        if name in linked | sizes or name in population.ranges or population.continuous([name]) != (name,):
            continue
        values = population.expand([name], np.linspace(-6, 6, 13)[None])[0][name]
        for logged in (False, True)[: 1 + bool((values > 0).all())]:
            steps = np.diff(np.log(values) if logged else values)
            if np.allclose(steps, steps[0], rtol=1e-6, atol=0) and (partner := _partner(equations, name, logged, etas)):
                found.append(Fold(name, *partner, values[6], steps[0]))
                break
    return tuple(found)
