"""A published model as evidence: its strata's exact moments, and a score that counts only what it estimated.

The analysis model's moments are mapped to the estimates that the paper's model would have given for them, by one
scoring step `H^-1 g`. The published estimates are then normal around those, with precision H. The score `g` is the
quadratic function of a subject's data that is nearest to the paper's own likelihood score: with D the slopes of the
first two moments and G the covariance of their summands under the paper's model, `g = n D' G^-1 (moments - its own)`.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from admbayes.errors import InputError
from admbayes.evidence.published import PublishedModel
from admbayes.integration.strata import Stratum, stratify
from admbayes.kernels.loop import Region
from admbayes.kernels.matrices import pairs
from admbayes.kernels.native import Floats
from admbayes.kernels.tape import Mean, Nodes, Ref
from admbayes.model.expression import Expr, exp, log, maximum, minimum
from admbayes.model.roles import roles
from admbayes.moments.design import Design, series_of
from admbayes.moments.forms import covariance_of_forms
from admbayes.moments.layout import Layout
from admbayes.moments.observations import Observations, covariance
from admbayes.moments.population import MomentProgram, fine_rule, node_moments
from admbayes.moments.subjects import Arm

_MOST_PAIRED_ROWS = 16
_ON_BOUNDARY = 0.04  # the precision of an SD's log when its variance is a tenth of its own standard error


@dataclass(frozen=True)
class Projection:
    """Per stratum, the shift in each estimate for a unit excess in each mean and in each second moment."""

    of_means: list[Floats]
    of_products: list[Floats]
    precision: Floats
    power: Floats  # of each variance, on whose scale its likelihood is nearest normal; NaN for other parameters
    rank: int
    log_determinant: float


class Publication:
    """`strata` with the published model's `means` and `covariances` in each."""

    def __init__(self, source: PublishedModel, covariates: tuple[str, ...]) -> None:
        self.source, self.strata = source, stratify(source, covariates)
        self._layout = Layout(source.model.structure)
        series = tuple(replace(x, output=source.own_names.get(x.output, x.output)) for x in series_of(source))
        designs = [Design(source.own_doses, series, stratum.population, source.occasions) for stratum in self.strata]
        arms = [Arm(self._layout, design) for design in designs]
        self._arms = arms
        rule = fine_rule(arms, max(2_048, 60_000 // len(arms)))
        self._program = MomentProgram([(arm, 0) for arm in arms], rule, 1e-8, full=True)
        found = self._program(self._layout.start())
        self.means = [moments.mean for moments in found]
        self.covariances = [np.asarray(moments.covariance) for moments in found]
        for matrix in self.covariances:
            if not (np.isfinite(matrix).all() and np.linalg.eigvalsh(_correlation(matrix))[0] > 1e-12):
                raise InputError(
                    f"{source.place}: its model gives no usable covariance at times {source.times.tolist()}. It needs "
                    "a residual error, and times at which it can be solved and does not predict exactly zero."
                )

    def design(self, stratum: Stratum) -> Design:
        """A stratum's design, in the analysis model's terms."""
        return Design(self.source.doses, tuple(series_of(self.source)), stratum.population, self.source.occasions)

    @cached_property
    def projection(self) -> Projection:
        layout, start = self._layout, self._layout.start()
        if not self._program.inputs:
            raise InputError(
                f"{self.source.place}: every parameter of its model is fixed, so it estimated nothing. Keep fix() only "
                "for what the paper did not estimate."
            )
        kinds = roles(layout.structure)
        slots = [layout.slots[position] for position in self._program.inputs]
        is_sd = np.array(
            [x.kind == "sd" or (x.kind == "theta" and kinds[x.name].term in ("add", "prop")) for x in slots]
        )
        is_sd &= start[self._program.inputs] > 0
        units = np.where(is_sd, start[self._program.inputs], 1.0)  # an SD moves in proportion to itself
        precision, cubes, of_means, of_products = np.zeros((len(slots),) * 2), np.zeros((2, len(slots))), [], []
        slopes = self._program.slopes(start, 1e-4 * np.where(start, np.abs(start), 1e-2))
        for arm, stratum, matrix, slope in zip(self._arms, self.strata, self.covariances, slopes, strict=True):
            of_mean, of_matrix = slope.mean * units[:, None], np.asarray(slope.covariance) * units[:, None, None]
            linear, quadratic = _forms(matrix, of_matrix)
            spread = covariance_of_forms(node_moments(arm, 0, fine_rule([arm], 700), start), linear, quadratic)
            response = of_mean @ linear.T + np.tensordot(of_matrix, quadratic, ((1, 2), (1, 2)))
            weights = stratum.n * response @ _inverse(spread, 1e-10)[0]
            of_means.append(weights @ linear)
            of_products.append(np.tensordot(weights, quadratic, 1))
            precision += weights @ response.T
            relative = np.linalg.solve(matrix, of_matrix)
            square = relative @ relative
            cubes += stratum.n * np.array([np.einsum("ist,its->i", square, relative), np.einsum("iss->i", square)])

        # A variance that ran to zero solved no score equation: it says "zero or less", and is taken as fixed.
        solved = ~(is_sd & (np.diag(precision) < _ON_BOUNDARY))
        precision *= np.outer(solved, solved)
        inverse, rank = _inverse(precision, 1e-8)
        # A variance that is all of the spread has a chi-square's skew, which the power -1/3 removes.
        # One that is a small share of it has no skew.
        share = np.clip(cubes[0] / np.maximum(2 * cubes[1], 1e-300), 0, 1)
        rows, columns = pairs(len(self.means[0]))
        twice = np.where(rows == columns, 1, 2)
        return Projection(
            [inverse @ part for part in of_means],
            [inverse @ (part[:, rows, columns] * twice) for part in of_products],
            precision,
            np.where(is_sd, 1 - 4 / 3 * share, np.nan),
            rank,
            float(np.log(np.linalg.eigvalsh(precision)[-rank:].clip(1e-300)).sum()),
        )


def _correlation(matrix: Floats) -> Floats:
    sd = np.sqrt(np.maximum(np.diag(matrix), 1e-300))
    return matrix / np.outer(sd, sd)


def _inverse(matrix: Floats, floor: float) -> tuple[Floats, int]:
    """The inverse on the directions that a covariance or a precision has, whatever its units, and their number."""
    scale = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    kept = values > floor * values[-1]
    return (vectors[:, kept] / values[kept]) @ vectors[:, kept].T / np.outer(scale, scale), int(kept.sum())


def _forms(matrix: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """The whitened observations and their products; of very many, just the squares and the classic scores."""
    size, white = len(matrix), np.linalg.inv(np.linalg.cholesky(matrix))
    i, j = pairs(size) if size <= _MOST_PAIRED_ROWS else np.diag_indices(size)
    products = white[i, :, None] * white[j, None]
    if size > _MOST_PAIRED_ROWS:
        products = np.concatenate([products, white.T @ white @ slopes @ white.T @ white])
    quadratic = np.concatenate([np.zeros((size, size, size)), (products + products.swapaxes(1, 2)) / 2])
    return np.vstack([white, np.zeros((len(products), size))]), quadratic


def _difference(predicted: Expr, published: Expr) -> Expr:
    return predicted - published


def _excess(covariance: Expr, published: Expr, left: Expr, right: Expr) -> Expr:
    return covariance - published + left * right


def _product(target: Expr, a: Expr, b: Expr, c: Expr) -> Mean:
    return Mean(a * b * c, target)


def _unskewed(shift: Expr, power: Expr) -> Expr:
    """A variance's ratio to the published one is 1 + 2 shift. Below a tenth, the power goes on as a straight line."""
    ratio = maximum(1 + 2 * shift, 0.1)
    raised = exp(power * log(ratio))
    return (raised - 1) / (2 * power) + minimum(shift + 0.45, 0) * raised / ratio


def record_published(publication: Publication, strata: list[tuple[Nodes, Observations]]) -> tuple[Ref, Ref]:
    """The term, and how far the analysis model would move each published estimate."""
    projection, tape = publication.projection, strata[0][0].tape
    shift = tape.allocate(Region.SCALAR, (len(projection.power),))
    for k, (nodes, rows) in enumerate(strata):
        s, t = pairs(len(rows.f))
        gap = tape.once(_difference, rows.mean, publication.means[k])
        excess = tape.once(_excess, covariance(nodes, rows)[s, t], publication.covariances[k][s, t], gap[s], gap[t])
        for moment, weights in ((gap, projection.of_means[k]), (excess, projection.of_products[k])):
            tape.once(_product, shift[None], moment[:, None], weights.T, 1.0)
    variances = np.flatnonzero(~np.isnan(projection.power))
    power = projection.power[variances]
    shift.offsets[variances] = tape.once(_unskewed, shift[variances], np.where(abs(power) < 1e-4, 1e-4, power)).offsets
    term = tape.allocate(Region.SCALAR)
    tape.once(_product, term, shift[:, None], shift[None], -0.5 * projection.precision)
    return term, shift
