"""S of the covariance step: the covariance, under the model, of the classic objective's score.

One subject adds `a'(y - mu) + (y - mu)' C (y - mu)` to each parameter's score. Its covariance takes the third and
fourth moments of `y` and their correlation over time, which the objective itself ignores.
"""

from typing import Any

import numpy as np
from scipy import sparse

from admbayes.kernels.native import Floats
from admbayes.likelihood.classic import is_joint, row_weights
from admbayes.likelihood.groups import Group
from admbayes.likelihood.population import PopulationLikelihood, Precision
from admbayes.moments.forms import covariance_of_forms
from admbayes.moments.population import MomentProgram, Moments, NodeMoments, node_moments


def _joint_forms(matrix: Floats, slope: Moments, at: np.ndarray) -> tuple[Floats, Floats]:
    inverse = np.linalg.inv(matrix[np.ix_(at, at)])
    return slope.mean[:, at] @ inverse, inverse @ np.asarray(slope.covariance)[:, at[:, None], at] @ inverse / 2


def _of_arm(group: Group, nodes: NodeMoments, moments: Moments, slope: Moments) -> Floats:
    matrix, variance = np.asarray(moments.covariance), moments.variance
    linear, quadratic = np.zeros(slope.mean.shape), np.zeros(slope.mean.shape + variance.shape)
    lone = np.zeros(slope.mean.shape)
    for study, at in zip(group.studies, group.rows(), strict=True):
        if is_joint(study):
            linear[:, at], quadratic[:, at[:, None], at] = _joint_forms(matrix, slope, at)
            continue
        weights, relative = row_weights(study), slope.variance[:, at] / variance[at]
        known = np.sqrt(weights.known / (study.n * variance[at]))
        linear[:, at] = slope.mean[:, at] * (weights.mean / (study.n * variance[at]) + known)
        quadratic[:, at, at] = relative / (2 * variance[at]) * (weights.spread > 0)
        lone[:, at] = relative * ((weights.spread == 0) & (weights.mean > 0))
    # A mean with no SD still speaks of the variance, once rather than n times.
    total = lone @ (matrix**2 / np.outer(variance, variance)) @ lone.T / 2
    n = np.concatenate([study.n for study in group.studies])
    levels = np.unique(n)
    for level, leaving in zip(levels, np.diff(levels, prepend=0), strict=True):
        present = n >= level
        total += leaving * covariance_of_forms(nodes, linear * present, quadratic * np.outer(present, present))
    return total


def score_covariance(likelihood: PopulationLikelihood, precision: Precision, values: Floats, steps: Floats) -> Any:
    """A sparse matrix over all values. `steps` are for differencing the moments."""
    entries: list[tuple[np.ndarray, ...]] = []
    for group in likelihood.groups:
        arms = [(arm, group.source) for arm in group.arms]
        program = MomentProgram(arms, precision.rule, precision.tolerance, full=True)
        if not program.inputs:
            continue
        total = np.zeros((len(program.inputs),) * 2)
        for k, (moments, slope) in enumerate(zip(program(values), program.slopes(values, steps), strict=True)):
            nodes = node_moments(*arms[k], precision.rule, values, precision.tolerance)
            if group.publication is None:
                total += _of_arm(group, nodes, moments, slope)
            else:
                forms = _joint_forms(np.asarray(moments.covariance), slope, np.arange(len(moments.mean)))
                total += group.publication.strata[k].n * covariance_of_forms(nodes, *forms)
        entries.append((total.ravel(), *(x.ravel() for x in np.meshgrid(program.inputs, program.inputs))))
    data, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((data, (rows, columns)), shape=(len(values),) * 2)
