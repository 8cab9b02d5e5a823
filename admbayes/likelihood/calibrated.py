"""The calibrated likelihood: log means and log variances, scored against their joint sampling law under the model.

`docs/methods.md` gives the formulas. `influence` holds the part that runs over nodes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from admbayes.evidence.study import Study
from admbayes.kernels.loop import Region
from admbayes.kernels.matrices import cross_products, gaussian_score, pairs, symmetric
from admbayes.kernels.native import Floats, Ints
from admbayes.kernels.tape import Mean, Nodes, Ref, Tape, join
from admbayes.likelihood import influence
from admbayes.model.expression import Expr, log, log1p, sqrt, where
from admbayes.moments.observations import Observations, covariance, variances

DEGREES_OF_FREEDOM = 8


@dataclass(frozen=True)
class Summaries:
    """All that was reported on one group of subjects, row by row."""

    n: Floats
    mean: Floats
    variance: Floats
    mean_se: Floats  # where the means are model-adjusted
    logged: np.ndarray
    contrasts: Ints  # each row whose covariance with the next is known
    neighbour: Floats  # that covariance

    @classmethod
    def of(cls, studies: Sequence[Study], logged: np.ndarray) -> "Summaries":
        def joined(pick: Callable[[Study], Floats]) -> Floats:
            return np.concatenate([pick(study) for study in studies])

        def gaps(study: Study) -> Floats:
            return np.full(len(study.n), np.nan)

        neighbour = joined(lambda s: gaps(s) if s.cov is None else np.append(np.diag(s.cov, 1), np.nan))
        variance = joined(lambda s: s.sd**2)
        contrasts = np.flatnonzero(~np.isnan(neighbour + variance + np.roll(variance, -1)))
        mean_se = joined(lambda s: gaps(s) if s.mean_se is None else s.mean_se)
        return cls(joined(lambda s: s.n), joined(lambda s: s.mean), variance, mean_se, logged, contrasts, neighbour)

    @property
    def means(self) -> Ints:
        return np.flatnonzero(~np.isnan(self.mean))

    @property
    def variances(self) -> Ints:
        return np.flatnonzero(~np.isnan(self.variance))

    @property
    def size(self) -> int:
        return len(self.means) + len(self.variances) + len(self.contrasts)

    @property
    def temper(self) -> float:
        n = float(self.n.mean())
        return n / (n + (6 if len(self.contrasts) else 3))

    @property
    def constant(self) -> float:
        """What makes the untempered term a density of the reported means, variances and covariances."""
        nu = DEGREES_OF_FREEDOM
        student = math.lgamma((nu + self.size) / 2) - math.lgamma(nu / 2) - self.size / 2 * math.log(nu * math.pi)
        logs = np.nansum(np.log(self.mean[self.logged])) + np.nansum(np.log(self.variance))
        return float(student - logs + len(self.contrasts) * math.log(2))


class Scored(NamedTuple):
    term: Ref
    residual: Ref  # means, then variances, then contrasts
    covariance: Ref


def _mean_statistic(logged: bool, observed: Expr, se: Expr, mean: Expr, variance: Expr, jacobian: Expr) -> list:
    """z, the known SD of z where the mean is model-adjusted, and the Jacobian."""
    if logged:
        return [log(observed / mean), se / observed]
    return [(observed - mean) / sqrt(variance), se / sqrt(variance), Mean(-0.5 * log(variance), jacobian)]


def _variance_statistic(observed: Expr, variance: Expr) -> Expr:
    return log(observed / variance)


def _contrast_statistic(b: list[Expr], observed: list[Expr], jacobian: Expr) -> list:
    z = log(b[0] ** 2 * observed[0] + b[1] ** 2 * observed[1] + 2 * b[0] * b[1] * observed[2])
    return [z, Mean(log(-b[0] * b[1]) - z, jacobian)]


def _entry(n: Expr, product: Expr, mean: Expr, other: Expr) -> Expr:
    return n * (product - mean * other)


def _finite_sample(entry: Expr, n: Expr, left: list[Expr], right: list[Expr], v: list[Expr]) -> Mean:
    """N: what two sample variances share because both are taken about the sample's own mean."""
    rho = sum(a * b * v[len(right) * i + j] for i, a in enumerate(left) for j, b in enumerate(right))
    return Mean(2 * rho**2 / (n * (n - 1)), entry)


def _rescaling(known_sd: Expr, variance: Expr) -> Expr:
    return where(known_sd, known_sd / sqrt(variance), 1)


def _rescaled(entry: Expr, left: Expr, right: Expr) -> Expr:
    return entry * left * right


def _diagonal(z: Expr, variance: Expr, logged: Expr, allowance: Expr, delta: Expr) -> list[Expr]:
    return [z + 0.5 * logged * variance, variance + allowance * delta**2]


def _density(temper: Expr, size: Expr, log_determinant: Expr, quadratic: Expr, jacobian: Expr) -> Expr:
    nu = DEGREES_OF_FREEDOM
    return temper * (jacobian - 0.5 * log_determinant - 0.5 * (nu + size) * log1p(quadratic / nu))


def _statistics(
    tape: Tape, rows: Observations, data: Summaries, variance: Ref, contrast: list[Ref], jacobian: Ref
) -> tuple[Ref, Ref]:
    """z for every statistic, and the known SDs of the means' z."""
    means, spreads, first = data.means, data.variances, data.contrasts
    z, known = (tape.allocate(Region.SCALAR, (data.size,)) for _ in range(2))
    for logged in (True, False):
        if len(at := np.flatnonzero(data.logged[means] == logged)):
            t = means[at]
            arguments = data.mean[t], np.nan_to_num(data.mean_se[t]), rows.mean[t], variance[t], jacobian
            z.offsets[at], known.offsets[at] = (x.offsets for x in tape.once(_mean_statistic, logged, *arguments)[:2])
    parts = [z[: len(means)], tape.once(_variance_statistic, data.variance[spreads], variance[spreads])]
    if len(first):
        observed = [data.variance[first], data.variance[first + 1], data.neighbour[first]]
        parts.append(tape.once(_contrast_statistic, contrast, observed, jacobian)[0])
    return join(parts), known


def record_calibrated(nodes: Nodes, rows: Observations, data: Summaries, delta: Ref | float) -> Scored:
    tape, size, n_means = nodes.tape, data.size, len(data.means)
    matrix = covariance(nodes, rows) if len(data.variances) else None
    each = np.arange(len(data.n))
    variance = matrix[each, each] if matrix else variances(tape, rows)
    found = influence.record(
        nodes, rows, data.n, data.logged, data.means, data.variances, data.contrasts, variance, matrix
    )

    products = cross_products(nodes, found.h)
    found.add_residual_covariances(products)
    j, k = pairs(size)
    # Subjects who drop out make two times' summaries covary as 1 / max(n), and h is about x / n.
    triangle = tape.once(_entry, np.minimum(found.n[j], found.n[k]), products[j, k], found.mean[j], found.mean[k])
    w = symmetric(triangle, size)
    if matrix:
        j, k = (index + n_means for index in pairs(size - n_means))
        width = 2 if len(data.contrasts) else 1
        left, right = ([found.weights[side][index] for side in range(width)] for index in (j, k))
        v = [matrix[found.rows[a][j], found.rows[b][k]] for a in range(width) for b in range(width)]
        tape.once(_finite_sample, w[j, k], np.maximum(found.n[j], found.n[k]), left, right, v)

    jacobian, diagonal = tape.allocate(Region.SCALAR), np.arange(size)
    contrast = [side[size - len(data.contrasts) :] for side in found.weights]
    z, known = _statistics(tape, rows, data, variance, contrast, jacobian)
    if not np.isnan(data.mean_se).all():
        factor, (j, k) = tape.once(_rescaling, known, w[diagonal, diagonal]), pairs(size)
        w = symmetric(tape.once(_rescaled, w[j, k], factor[j], factor[k]), size)
    logged = np.append(data.logged[data.means], np.ones(size - n_means))
    allowance = np.repeat([1.0, 4.0, 0.0], [n_means, len(data.variances), len(data.contrasts)])
    residual, widened = tape.once(_diagonal, z, w[diagonal, diagonal], logged, allowance, delta)
    w.offsets[diagonal, diagonal] = widened.offsets
    scores = gaussian_score(tape, w, residual)
    return Scored(tape.once(_density, np.float64(data.temper), np.float64(size), *scores, jacobian), residual, w)
