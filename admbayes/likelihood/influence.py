"""How much one subject moves each logged statistic: the node-wise part of the calibrated likelihood.

A statistic is the average of some `x` over n subjects. One subject moves its log by `h = log(1 + x / a)`, which is
damped for a subject far out in a tail, with slope `g = 1 / (a + x)`. Residuals `e` add `u (b'e) + g (b'e)^2` to that,
where `b` holds the statistic's weights on at most two rows; a mean has no square term.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from admbayes.kernels.loop import Region
from admbayes.kernels.matrices import pairs
from admbayes.kernels.native import Floats, Ints
from admbayes.kernels.tape import Mean, Nodes, Ref
from admbayes.model.expression import ZERO, Expr, log, log1p, maximum, sqrt, total
from admbayes.moments.observations import Observations

type _Noise = list[Expr]  # m2, m3 and the fourth cumulant of one residual


class _Statistic(NamedTuple):
    """One subject's `x`, and its slopes on `b'e` and on the square of that."""

    x: Expr
    linear: Expr
    square: Expr


def _at_one_row(left: tuple[Expr, Expr], right: tuple[Expr, Expr], noise: _Noise) -> Expr:
    """The covariance of two forms `alpha e + q e^2` in one residual."""
    (alpha, q), (other_alpha, other_q), (m2, m3, k4) = left, right, noise
    return alpha * other_alpha * m2 + (alpha * other_q + other_alpha * q) * m3 + q * other_q * (k4 + 2 * m2 * m2)


def _of_row(logged: bool, f: Expr, mean: Expr, b: Expr, noise: _Noise) -> tuple[_Statistic, _Statistic]:
    """A row's mean and its variance, in terms of `e` itself. `b` is one over the row's SD."""
    scale = 1 / mean if logged else b
    deviation, precision = f - mean, b * b
    spread = _Statistic((deviation * deviation + noise[0]) * precision, (2 * precision) * deviation, precision)
    return _Statistic(1 + deviation * scale, scale, ZERO), spread


def _of_contrast(f: list[Expr], mean: list[Expr], b: list[Expr], noise: list[_Noise], linked: list[Expr]) -> tuple:
    """A contrast's `x`, twice its deviation, and the variance that the residuals give `x`."""
    twice = 2 * total(weight * (value - centre) for weight, value, centre in zip(b, f, mean, strict=True))
    own = [weight * weight * moments[0] for weight, moments in zip(b, noise, strict=True)]
    extra = 2 * b[0] * b[1] * linked[0] * linked[1] * linked[2]
    forms = [(twice * weight, weight * weight) for weight in b]
    independent = total(map(_at_one_row, forms, forms, noise)) + 4 * own[0] * own[1]
    correlated = extra * (twice * twice + 2 * extra + 4 * (own[0] + own[1]))
    return 0.25 * twice * twice + own[0] + own[1] + extra, twice, independent, correlated


def _row_spreads(logged: bool, with_sd: bool, f: Expr, mean: Expr, b: Expr, noise: _Noise) -> list[Mean]:
    statistics = _of_row(logged, f, mean, b, noise)[: 1 + with_sd]
    return [Mean((s.x - 1) ** 2 + _at_one_row(s[1:], s[1:], noise)) for s in statistics]


def _contrast_spread(*arguments: Any) -> Mean:
    x, _, independent, correlated = _of_contrast(*arguments)
    return Mean((x - 1) ** 2 + independent + correlated)


def _damping(spread: Expr, n: Expr, finite_sample: Expr) -> Expr:
    """`a`: about n - 1, and smaller where one subject's share of the statistic is itself very variable."""
    return maximum(n - 1, 0.1) / (1 + log1p(maximum(spread, 0) / n + finite_sample))


def _damped(x: Expr, a: Expr) -> tuple[Expr, Expr]:
    """h, less its value at x = 1 so that its mean is small, and g."""
    return log((a + x) * (1 / (a + 1))), 1 / (a + x)


def _row_influence(
    logged: bool, keep: bool, f: Expr, mean: Expr, b: Expr, noise: _Noise, n: Expr, a: list[Expr]
) -> list[Expr | Mean]:
    """For each statistic: h, its mean, and with `keep` its two slopes; then K's entries within the row."""
    results: list[Expr | Mean] = []
    forms = []
    for position, (statistic, damping) in enumerate(zip(_of_row(logged, f, mean, b, noise), a, strict=False)):
        h, g = _damped(statistic.x, damping) if logged or position else ((statistic.x - 1) * (1 / n), 1 / n)
        forms.append((g * statistic.linear, g * statistic.square))
        results += [h, Mean(h), *(forms[-1] if keep else ())]
    return results + [Mean(_at_one_row(left, right, noise)) for i, left in enumerate(forms) for right in forms[i:]]


def _contrast_influence(a: Expr, *arguments: Any) -> list[Expr | Mean]:
    x, twice, independent, _ = _of_contrast(*arguments)
    h, g = _damped(x, a)
    return [h, Mean(h), g * twice, g, Mean(g * g * independent)]


def _overlap(entry: Expr, left: list[Expr], right: list[Expr], noise: _Noise) -> Mean:
    """K's entry for two statistics that share one row. Each is given as u, g and its weight on that row."""
    first, second = ((u * b, g * (b * b)) for u, g, b in (left, right))
    return Mean(_at_one_row(first, second, noise), entry)


def _linked(entry: Expr, left: list[Any], right: list[Any], same: list[Expr], correlation: list[Expr]) -> Mean:
    """What correlated residuals add to any entry of K. Each side is u, g, weights, links and variances."""
    (u, g, b, link, m2), (other_u, other_g, other_b, other_link, _) = left, right
    both = [(i, j) for i in range(len(b)) for j in range(len(b))]
    own = total(b[i] * other_b[j] * shared * m2[i] for (i, j), shared in zip(both, same, strict=True))
    extra = total(b[i] * other_b[j] * r * link[i] * other_link[j] for (i, j), r in zip(both, correlation, strict=True))
    return Mean(extra * (u * other_u + 2 * g * other_g * (2 * own + extra)), entry)


def _standardiser(variance: Expr) -> Expr:
    return 1 / sqrt(variance)


def _contrast_weights(first: Expr, second: Expr, covariance: Expr) -> list[Expr]:
    scale = 1 / sqrt(2 - 2 * covariance * first * second)
    return [first * scale, -(second * scale)]


def _add(entry: Expr, value: Expr) -> Mean:
    return Mean(value, entry)


@dataclass
class Influence:
    """Places for each statistic: means, then variances, then contrasts."""

    nodes: Nodes
    observations: Observations
    n: Floats
    rows: list[Ints]  # the two rows that it reads; the same twice for a mean or a variance
    weights: list[Ref]  # b, on those rows
    h: Ref
    mean: Ref
    u: Ref
    g: Ref
    slope_weight: Ref  # what u and g are multiplied by on the first row: they include b except for a contrast
    known: list[tuple[Ints, Ints, Ref]] = field(default_factory=list)

    def noise(self, rows: Ints) -> list[Any]:
        parts = self.observations.m2, self.observations.m3, self.observations.k4
        return [part[rows] if part else 0 for part in parts]

    def add_residual_covariances(self, matrix: Ref) -> None:
        """Add E[g g' K] to `matrix`."""
        tape, observed = self.nodes.tape, self.observations
        for j, k, value in self.known:
            tape.once(_add, matrix[j, k], value)
        j, k = pairs(len(self.n), 1)
        is_contrast, b = self.rows[0] != self.rows[1], [self.slope_weight, self.weights[1]]
        if is_contrast.any():
            for side_j, side_k in ((0, 0), (0, 1), (1, 0)):
                at = (self.rows[side_j][j] == self.rows[side_k][k]) & is_contrast[k] & (is_contrast[j] >= side_j)
                left, right = ([self.u[i], self.g[i], b[side][i]] for i, side in ((j[at], side_j), (k[at], side_k)))
                self.nodes.map(_overlap, matrix[j[at], k[at]], left, right, self.noise(self.rows[side_k][k[at]]))
        if observed.link and observed.correlation and observed.m2:
            j, k = pairs(len(self.n))
            rows = self.rows[: 1 + is_contrast.any()]
            sides = [
                [self.u[i], self.g[i], [x[i] for x in b[: len(rows)]]]
                + [[part[row[i]] for row in rows] for part in (observed.link, observed.m2)]
                for i in (j, k)
            ]
            same = [1.0 * (one[j] == other[k]) for one in rows for other in rows]
            correlation = [observed.correlation[one[j], other[k]] for one in rows for other in rows]
            self.nodes.map(_linked, matrix[j, k], *sides, same, correlation)


def record(
    nodes: Nodes,
    rows: Observations,
    n: Floats,
    logged: np.ndarray,
    means: Ints,
    variances: Ints,
    contrasts: Ints,
    variance: Ref,
    covariance: Ref | None,
) -> Influence:
    """`means` and `variances` list the rows that report one; `contrasts` lists the first row of each contrast."""
    tape, size = nodes.tape, len(means) + len(variances) + len(contrasts)
    first, second = (np.concatenate([means, variances, contrasts + step]) for step in (0, 1))
    b, one = tape.once(_standardiser, variance), tape.allocate(Region.SCALAR)
    tape.once(_add, one, 1.0)
    scalars, row_places = (
        [Ref(region, np.zeros(size, int)) for _ in range(3)] for region in (Region.SCALAR, Region.ROW)
    )
    weights = [b[first], tape.allocate(Region.SCALAR, (size,))]
    h, u, g = row_places
    found = Influence(
        nodes, rows, np.minimum(n[first], n[second]), [first, second], weights, h, scalars[0], u, g, scalars[1]
    )
    found.slope_weight.offsets[:] = one.offsets
    finite_sample = 2 / (found.n * np.maximum(found.n - 1, 1))

    def file(positions: Ints, results: list[Ref]) -> None:
        for place, result in zip((found.h, found.mean, found.u, found.g), results, strict=False):
            place.offsets[positions[positions >= 0]] = result.offsets[positions >= 0]

    position = np.full((2, len(n)), -1)
    position[0, means], position[1, variances] = np.arange(len(means)), len(means) + np.arange(len(variances))
    keep = bool(len(contrasts) or rows.link)
    for is_logged, with_sd in sorted(set(zip(logged.tolist(), (position[1] >= 0).tolist(), strict=True))):
        t = np.flatnonzero((logged == is_logged) & ((position[1] >= 0) == with_sd))
        row = rows.f[t], rows.mean[t], b[t], found.noise(t)
        spreads = nodes.map(_row_spreads, is_logged, with_sd, *row)
        extras = np.zeros(len(t)), finite_sample[position[1, t]]
        a = [tape.once(_damping, spread, n[t], extra) for spread, extra in zip(spreads, extras, strict=False)]
        results = nodes.map(_row_influence, is_logged, keep, *row, n[t], a)
        step, at = 4 if keep else 2, position[: len(a), t]
        for i, positions in enumerate(at):
            file(positions, results[step * i : step * (i + 1)])
        for i, j, value in zip(*pairs(len(a)), results[step * len(a) :], strict=True):
            both = (at[i] >= 0) & (at[j] >= 0)
            found.known.append((at[i, both], at[j, both], value[both]))

    if len(contrasts) and covariance:
        at, both_rows = np.arange(size - len(contrasts), size), (contrasts, contrasts + 1)
        pair = tape.once(_contrast_weights, b[contrasts], b[contrasts + 1], covariance[both_rows])
        weights[0].offsets[at] = found.slope_weight.offsets[at] = pair[0].offsets
        weights[1].offsets[at] = pair[1].offsets
        linked: list[Any] = [0, 0, 0]
        if rows.link and rows.correlation:
            linked = [rows.correlation[both_rows], *(rows.link[t] for t in both_rows)]
        f, mean = ([part[t] for t in both_rows] for part in (rows.f, rows.mean))
        contrast = f, mean, pair, [found.noise(t) for t in both_rows], linked
        a_contrast = tape.once(_damping, nodes.map(_contrast_spread, *contrast), found.n[at], finite_sample[at])
        results = nodes.map(_contrast_influence, a_contrast, *contrast)
        file(at, results[:4])
        found.known.append((at, at, results[4]))
    return found
