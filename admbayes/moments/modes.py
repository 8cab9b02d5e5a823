"""A linear system's response to a unit dose as a sum of exponentials, worked out symbolically.

Rates that are equal by construction, as along a transit chain, give powers of time. Rates that merely come close at
some node make the sum cancel badly; `risk` marks those nodes, and the ODE driver solves them instead.
"""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from admbayes.model.expression import (
    ONE,
    ZERO,
    Expr,
    apply,
    evaluate,
    maximum,
    minimum,
    sqrt,
    substitute,
    symbols,
    total,
    walk,
    where,
)
from admbayes.moments.equations import STEPWISE, Equations, is_shared

type Response = dict[tuple[Expr, int], Expr]
"""The coefficient of `t^p / p! * exp(rate * t)`, by (rate, p)."""

_MOST_CANCELLATION = 1e9  # in a derivative, which keeps the seven digits that differences of gradients need


def _frozen(value: Expr) -> Expr:
    return apply("frozen", value)


def _quadratic_roots(trace: Expr, discriminant: Expr) -> list[Expr]:
    gap = sqrt(maximum(discriminant, 0))
    return [0.5 * (trace - gap), 0.5 * (trace + gap)]


def _eigenvalues(a: list[list[Expr]]) -> tuple[list[Expr], Expr]:
    """Those of a block of one to three compartments, and a flag for nodes where the formula does not hold."""
    trace = total(a[i][i] for i in range(len(a)))
    if len(a) == 1:
        return [trace], ZERO
    if len(a) == 2:
        return _quadratic_roots(trace, (a[0][0] - a[1][1]) ** 2 + 4 * a[0][1] * a[1][0]), ZERO
    minors = total(a[i][i] * a[j][j] - a[i][j] * a[j][i] for i, j in ((0, 1), (0, 2), (1, 2)))
    determinant = total(
        a[0][j] * (a[1][(j + 1) % 3] * a[2][(j + 2) % 3] - a[1][(j + 2) % 3] * a[2][(j + 1) % 3]) for j in range(3)
    )
    # The fastest rate is mean - 2 radius y, where y is the largest root of 4 y^3 - 3 y = x.
    mean = trace / 3
    radius = sqrt(maximum(mean * mean - minors / 3, 1e-100))
    unclipped = (mean * (minors - 2 * mean * mean) - determinant) / (2 * radius**3)
    x = minimum(maximum(unclipped, -1 + 1e-9), 1)
    y = 0.5 + 0.5 * sqrt(0.5 + 0.5 * x)
    for _ in range(4):
        y = (8 * y**3 + x) / (12 * y * y - 3)
    guess = _frozen(mean - 2 * radius * y)
    slope = _frozen(maximum(guess * (3 * guess - 2 * trace) + minors, 1e-100))
    fastest = guess - (guess * (guess * (guess - trace) + minors) - determinant) / slope  # carries the derivative
    rest = trace - fastest
    others = _quadratic_roots(rest, rest * rest - 4 * determinant / minimum(fastest, -1e-100))
    return [fastest, *others], (abs(unclipped - x) > 1e-12) + (fastest >= 0)


def _same(a: Expr, b: Expr) -> bool:
    """Whether two rates are one, however they were written."""
    if a is b or any(node.op in STEPWISE for node in walk([a, b])):
        return a is b
    rng = np.random.default_rng(0)
    x, y = evaluate([a, b], {name: rng.uniform(0.2, 0.9, 3) for name in symbols([a, b])})
    return bool(np.allclose(x, y, rtol=1e-14, atol=0))


@dataclass(frozen=True, eq=False)
class Modes:
    responses: dict[str, list[Response]]  # by dosed compartment, then for each state
    multiplicity: dict[Expr, int]
    risk: Expr


@lru_cache(maxsize=256)
def modes_of(equations: Equations) -> Modes | None:
    """The closed form, if the system is linear, starts empty, has no inflow but doses and no block beyond three."""
    a, states = equations.jacobian, equations.states
    if not (
        equations.is_linear
        and equations.has_real_rates
        and all(is_shared(entry) for row in a for entry in row)
        and all(inflow is ZERO for inflow in substitute(equations.rhs, dict.fromkeys(states, 0.0)))
        and all(compartment.initial is ZERO for compartment in equations.compartments)
        and all(len(group) <= 3 for group in equations.components)
        and all(node.kind == "state" for node in equations.observed)
    ):
        return None

    rates: list[Expr] = []
    blocks, invalid = [], ZERO
    for group in equations.components:
        own, flag = _eigenvalues([[a[i][j] for j in group] for i in group])
        if len(group) == 1:
            own = [next((rate for rate in rates if _same(rate, own[0])), own[0])]
        if len(set(own)) < len(own):
            return None
        rates += own
        blocks.append((group, own))
        invalid = invalid + flag
    multiplicity = Counter(rates)

    def over_gap(rate: Expr, other: Expr) -> Expr:
        """1 / (rate - other), kept finite so that a node which is solved otherwise adds no NaN to the gradient."""
        if rates.index(rate) > rates.index(other):
            return -over_gap(other, rate)
        gap, least = rate - other, 1e-7 * (abs(rate) + abs(other)) + 1e-12
        return 1 / (gap + _frozen(where(abs(gap) < least, 2 * least, 0)))

    def convolved(rate: Expr, source: tuple[Expr, int] | None) -> Response:
        if source is None:
            return {(rate, 0): ONE}
        other, power = source
        if other is rate:
            return {(rate, power + 1): ONE}
        inverse = over_gap(rate, other)
        return {(rate, 0): inverse ** (power + 1)} | {
            (other, k): -(inverse ** (power + 1 - k)) for k in range(power + 1)
        }

    def respond(dosed: int) -> list[Response]:
        found: list[Response] = [{} for _ in states]
        for group, own in blocks:
            inflows: dict[tuple[Expr, int] | None, list[Expr]] = {None: [ONE * (i == dosed) for i in group]}
            for term in dict.fromkeys(term for response in found for term in response):
                inflows[term] = [total(a[i][j] * x.get(term, ZERO) for j, x in enumerate(found)) for i in group]
            for (source, vector), rate in product(inflows.items(), own):
                for other in (other for other in own if other is not rate):  # Sylvester's projection on this rate
                    rows = [[a[i][j] - other * (i == j) for j in group] for i in group]
                    vector = [total(map(Expr.__mul__, row, vector)) * over_gap(rate, other) for row in rows]
                for (i, share), (term, weight) in product(
                    zip(group, vector, strict=True), convolved(rate, source).items()
                ):
                    if share is not ZERO:
                        found[i][term] = found[i].get(term, ZERO) + share * weight
        return found

    cancellation = ZERO
    for rate in multiplicity:
        factor, closest = ONE if rate is ZERO else 1 + _MOST_CANCELLATION * (abs(rate) < 1e-9), ONE
        for other, count in multiplicity.items():
            if other is not rate:
                closeness = (abs(rate) + abs(other)) * abs(over_gap(rate, other))
                factor, closest = factor * closeness**count, maximum(closeness, closest)
        cancellation = maximum(factor * maximum(closest, 1e3), cancellation)
    risk = _frozen(invalid + 1 - (cancellation < _MOST_CANCELLATION))
    return Modes({part.name: respond(i) for i, part in enumerate(equations.compartments)}, dict(multiplicity), risk)
