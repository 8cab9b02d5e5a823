"""Each subject's conditional moments at each reported row, and the population's mean and covariance from them.

    mu = E f        V = Cov(f) + E Cov(residuals)

This is the one place where they are computed, for the likelihoods, predictions, published models and plots.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from admbayes.errors import InputError
from admbayes.integration.nodes import NodeSet
from admbayes.kernels.matrices import cross_products, pairs, symmetric
from admbayes.kernels.tape import Mean, Nodes, Ref, Tape, bind, is_uniform, join
from admbayes.model.expression import ZERO, Expr, apply, exp, maximum, sqrt, symbol, where
from admbayes.model.residuals import censored_moments, moments
from admbayes.model.structure import Output
from admbayes.moments.design import Series
from admbayes.moments.exposure import exposure_grid
from admbayes.moments.subjects import TOLERANCE, Arm, Subjects

_LIMIT, _STAND_IN = symbol("limit"), symbol("stand_in")
_NUDGE = 1e-4  # of the random effects, for the first-order rule's central differences


@dataclass
class Observations:
    """Places on a tape, one entry for each row. Residuals s and t covary by `link[s] link[t] correlation[s, t]`."""

    f: Ref
    mean: Ref
    square: Ref  # E f^2
    noise: Ref  # E m2
    m2: Ref | None = None
    m3: Ref | None = None
    k4: Ref | None = None  # the fourth cumulant
    link: Ref | None = None
    correlation: Ref | None = None  # zero on the diagonal

    def select(self, rows: np.ndarray) -> "Observations":
        found = Observations(**{name: part and part[rows] for name, part in vars(self).items()})
        return replace(found, correlation=found.correlation and found.correlation[:, rows])


def _summarised(n_rows: int, f: Expr, *residual: Expr) -> list[Expr | Mean]:
    """The fields of `Observations`, with the first `n_rows` of the residual's moments as rows."""
    return [f, Mean(f), Mean(f * f), Mean(residual[0]), *residual[:n_rows]]


@lru_cache(maxsize=256)
def _conditional(output: Output, censored: bool) -> tuple[Expr, ...]:
    if censored:
        return tuple(censored_moments(output.residual, output.prediction, _LIMIT, _STAND_IN))
    return tuple(moments(output.residual, output.prediction))


def _observed(n_rows: int, conditional: tuple[Expr, ...], names: tuple[Expr, ...], values: list[Expr]) -> list:
    return _summarised(n_rows, *bind(conditional, names, values))


def _linearised(above: Expr, below: Expr) -> Expr:
    return 0.5 * (above + below) + (above - below) * (0.5 / _NUDGE)


def _change(n_rows: int, now: list[Expr], before: list[Expr]) -> list:
    return _summarised(n_rows, now[0] - before[0], now[1] + before[1], now[2] - before[2], now[3] + before[3])


def _weighted(weight: Expr, sampled: Expr, parts: list[Expr]) -> list[Expr]:
    return [weight ** (power + 1) * (sampled if power else 1) * part for power, part in enumerate(parts)]


def _sum(a: list[Expr], b: list[Expr]) -> list[Expr]:
    return [x + y for x, y in zip(a, b, strict=True)]


def _larger(a: list[Expr], b: list[Expr]) -> list[Expr]:
    """The mean and variance of the larger of two normals (Clark 1961), which is then taken as normal itself."""
    gap, spread = a[0] - b[0], sqrt(a[1] + b[1] + 1e-200)
    first, bend = apply("phi", gap / spread), spread * exp(-0.5 * (gap / spread) ** 2) / math.sqrt(2 * math.pi)
    rise = gap * first + bend
    variance = (gap * gap + a[1]) * first + b[1] * (1 - first) + gap * bend - rise * rise
    return [b[0] + rise, maximum(variance, 0), ZERO, ZERO]


def _higher(a: list[Expr], b: list[Expr]) -> list[Expr]:
    return [maximum(a[0], b[0]), ZERO, ZERO, ZERO]


def _exposure(nodes: Nodes, arm: Arm, series: Series, parts: list[Ref]) -> list[Ref]:
    """One row from many, by pairs of pairs."""
    assert series.exposure is not None
    grid, is_area = exposure_grid(series.exposure, arm.design.doses), series.exposure.kind == "auc"
    if is_area:
        parts = nodes.map(_weighted, grid.weights, grid.sampled, parts)
    combine = _sum if is_area else _larger if grid.sampled.any() else _higher
    while (half := len(parts[0]) // 2) > 0:
        merged = nodes.map(combine, [part[0 : 2 * half : 2] for part in parts], [part[1::2] for part in parts])
        parts = [join([new, old[2 * half :]]) for new, old in zip(merged, parts, strict=True)]
    return parts


def _root(variance: Expr) -> Expr:
    return sqrt(variance)


def _autocorrelation(rho: Expr, gap: Expr) -> Expr:
    return where(gap, rho**gap, 0)


def _series(subjects: Subjects, mirrored: Subjects | None, series: Series, n_rows: int) -> Observations:
    nodes, arm = subjects.nodes, subjects.arm
    output, times = arm.equations.outputs[series.output], arm.design.solved_at(series)
    names, values = subjects.at(times)
    if mirrored is not None:
        leaves = (output.prediction, *output.residual.probabilities)
        sides = [side.nodes.map(bind, leaves, *side.at(times)) for side in (subjects, mirrored)]
        names, values = names + leaves, values + [nodes.map(_linearised, *pair) for pair in zip(*sides, strict=True)]
    if series.censoring is not None:
        names, values = (*names, _LIMIT, _STAND_IN), [*values, *np.array(series.censoring)]
    conditional = _conditional(output, series.censoring is not None)
    if series.exposure is not None:
        parts = _exposure(nodes, arm, series, nodes.map(bind, conditional, names, values))
        return Observations(*nodes.map(_summarised, n_rows, *parts))

    rho, size = output.residual.ar, len(series.times)
    if series.baseline is not None:
        if rho is not ZERO:
            raise InputError(f"A change from baseline cannot be taken of {output.name}, whose residuals have ar().")
        parts = nodes.map(bind, conditional, names, values)
        found = Observations(*nodes.map(_change, n_rows, [x[:-1] for x in parts], [x[-1] for x in parts]))
        found.link = nodes.map(_root, parts[1][-1:])[np.zeros(size, int)]
        found.correlation = nodes.tape.once(_root, 1 - np.eye(size))
        return found
    found = Observations(*nodes.map(_observed, n_rows or int(rho is not ZERO), conditional, names, values))
    if rho is not ZERO:
        if not is_uniform(rho):
            raise InputError(f"The ar() of {output.name} must be the same for every subject and time. Use one theta.")
        found.link = nodes.map(_root, found.m2)
        gaps = np.abs(np.subtract.outer(series.times, series.times))
        found.correlation = nodes.tape.once(_autocorrelation, nodes.shared(rho), gaps)
    return found


def _joined(nodes: Nodes, parts: list[Observations]) -> Observations:
    if len(parts) == 1:
        return parts[0]
    columns = [[getattr(part, name) for part in parts] for name in ("f", "mean", "square", "noise", "m2", "m3", "k4")]
    whole = Observations(*(join(column) if all(column) else None for column in columns))  # type: ignore[arg-type]
    if any(part.link for part in parts):
        whole.link = join([part.link or part.f for part in parts])
        whole.correlation = nodes.tape.allocate(whole.mean.region, (len(whole.f),) * 2)
        ends = np.cumsum([len(part.f) for part in parts])
        for part, end in zip(parts, ends, strict=True):
            if part.correlation:
                whole.correlation.offsets[end - len(part.f) : end, end - len(part.f) : end] = part.correlation.offsets
    return whole


def observe(
    tape: Tape, arm: Arm, source: int, points: NodeSet, tolerance: float = TOLERANCE, *, higher: bool = False
) -> tuple[Nodes, Observations]:
    """Record an arm up to its observations. `higher` keeps each node's residual moments, beyond their mean."""
    skewed = higher and any(
        series.exposure
        or _conditional(arm.equations.outputs[series.output], bool(series.censoring))[2:] != (ZERO, ZERO)
        for series in arm.design.series
    )
    sides = [
        Subjects(tape, arm, source, points, tolerance, x) for x in ((_NUDGE, -_NUDGE) if points.first_order else (1,))
    ]
    mirrored = sides[1] if points.first_order else None
    parts = [_series(sides[0], mirrored, series, 3 if skewed else int(higher)) for series in arm.design.series]
    for side in reversed(sides):
        side.finish()
    return sides[0].nodes, _joined(sides[0].nodes, parts)


def _variance(square: Expr, mean: Expr, noise: Expr) -> Expr:
    return maximum(square - mean * mean, 0) + noise


def variances(tape: Tape, rows: Observations) -> Ref:
    return tape.once(_variance, rows.square, rows.mean, rows.noise)


def _covariance(product: Expr, mean: Expr, other: Expr, linked: Expr, correlation: Expr) -> Expr:
    return product - mean * other + linked * correlation


def covariance(nodes: Nodes, rows: Observations) -> Ref:
    size = len(rows.f)
    s, t = pairs(size)
    linked = (
        (cross_products(nodes, rows.link)[s, t], rows.correlation[s, t]) if rows.link and rows.correlation else (0, 0)
    )
    triangle = nodes.tape.once(_covariance, cross_products(nodes, rows.f)[s, t], rows.mean[s], rows.mean[t], *linked)
    matrix = symmetric(triangle, size)
    matrix.offsets[np.arange(size), np.arange(size)] = variances(nodes.tape, rows).offsets
    return matrix
