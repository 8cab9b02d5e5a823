"""The classic objective (Välitalo 2021), as minus half its value.

    full covariance:  n [ log|V| + tr(V^-1 S) + r' V^-1 r ]
    SDs only:         n sum_t [ log V_tt + (S_tt + r_t^2) / V_tt ]

`S` has the n denominator. One of the n degrees of freedom is the mean's, so a gap takes away its own share.
"""

from typing import NamedTuple

import numpy as np

from admbayes.evidence.study import Study
from admbayes.kernels.loop import Region
from admbayes.kernels.matrices import gaussian_score
from admbayes.kernels.native import Floats
from admbayes.kernels.tape import Mean, Nodes, Ref
from admbayes.model.expression import Expr, log
from admbayes.moments.observations import Observations, covariance, variances


class Weights(NamedTuple):
    """A row's objective is `determinant log V + (spread + mean r^2) / V + known r^2`."""

    determinant: Floats
    spread: Floats
    mean: Floats
    known: Floats


def row_weights(study: Study) -> Weights:
    has_sd, has_mean = ~np.isnan(study.sd), ~np.isnan(study.mean)
    known = np.zeros(len(study.n)) if study.mean_se is None else np.nan_to_num(study.mean_se**-2.0) * has_mean
    modelled = has_mean & (known == 0)
    spread = (study.n - 1) * np.nan_to_num(study.sd**2)
    return Weights((study.n - 1) * has_sd + modelled, spread, study.n * modelled, known)


def is_joint(study: Study) -> bool:
    """Whether the study is scored on its whole covariance matrix, which needs every mean and one n."""
    return study.cov is not None and not np.isnan(study.mean).any() and bool((study.n == study.n[0]).all())


def _row(term: Expr, observed: Expr, mean: Expr, variance: Expr, weights: list[Expr]) -> Mean:
    determinant, spread, of_mean, known = weights
    square = (observed - mean) ** 2
    return Mean(-0.5 * (determinant * log(variance) + (spread + of_mean * square) / variance + known * square), term)


def _difference(observed: Expr, mean: Expr) -> Expr:
    return observed - mean


def _joint(n: Expr, log_determinant: Expr, quadratic: Expr) -> Expr:
    return -0.5 * n * (log_determinant + quadratic)


def record_joint(nodes: Nodes, rows: Observations, n: float, mean: Floats, spread: Floats) -> Ref:
    tape = nodes.tape
    scores = gaussian_score(tape, covariance(nodes, rows), tape.once(_difference, mean, rows.mean), spread)
    return tape.once(_joint, np.float64(n), *scores)


def record_classic(nodes: Nodes, rows: Observations, study: Study) -> Ref:
    if study.cov is not None and is_joint(study):
        n = study.n[0]
        return record_joint(nodes, rows, n, study.mean, study.cov * (n - 1) / n)
    tape = nodes.tape
    term = tape.allocate(Region.SCALAR)
    tape.once(_row, term, np.nan_to_num(study.mean), rows.mean, variances(tape, rows), list(row_weights(study)))
    return term
