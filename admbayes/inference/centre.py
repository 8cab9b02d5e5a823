"""Where to centre the sampler.

The mode puts the effects' SDs too low when many other parameters, such as a baseline per study, grow less certain with
them. Integrating those out adds half the log determinant of their curvature, which enters here as a slope.
"""

import math
from dataclasses import replace

import numpy as np

from admbayes.inference.coordinates import Coordinates
from admbayes.inference.curvature import Curvature
from admbayes.inference.laplace import Loss
from admbayes.inference.mode import Mode
from admbayes.inference.optimiser import Descent, difference_steps
from admbayes.inference.space import Space
from admbayes.kernels.native import Floats

NEAR_ENOUGH = 0.3  # posterior SDs
MOST_ROUNDS = 4
STEP = 0.4  # in the log of an SD


def _log_volume(loss: Loss, point: Floats, like: Curvature, is_sd: np.ndarray) -> float:
    """The log determinant of a root of the other parameters' covariance, given the SDs."""
    if loss(point)[0] == math.inf:
        return math.nan
    layout, scales = like.layout, loss.space.scales
    curvature = Curvature.measure(loss, point, difference_steps(loss, like), layout, central=False)
    root, free = curvature.root(scales * ~is_sd, floor=0.01), ~is_sd[layout.shared]
    padding = np.eye(layout.own.shape[1]) * (layout.own == layout.size)[:, :, None]
    return np.linalg.slogdet(root.shared[np.ix_(free, free)])[1] + np.linalg.slogdet(root.own + padding)[1].sum()


def centred(mode: Mode) -> Coordinates:
    """The sampler's coordinates, around the mode of the SDs' marginal posterior."""
    space = Space(mode.problem, sampling=True)
    is_sd = np.isin(np.arange(space.size), space.scale_pairs[:, 1])
    point, values, curvature, tilt = mode.point, mode.values, mode.curvature, np.zeros(space.size)
    # Each other parameter adds at most 1 to the slopes. With few of them, the shift is not worth finding.
    vaguest = np.sqrt(mode.coordinates.root.variances()[is_sd].max(initial=0))
    if np.sum(~is_sd) * vaguest < 1.5 * max(space.shape[1], 1):
        return mode.coordinates.straightened(values)
    for remaining in reversed(range(MOST_ROUNDS)):
        loss, slopes, bends = Loss(space, values), np.zeros(space.size), np.zeros(space.size)
        here = _log_volume(loss, point, curvature, is_sd)
        for i in np.flatnonzero(is_sd):
            step = STEP * np.eye(1, space.size, i)[0]
            ahead, behind = (_log_volume(loss, point + side * step, curvature, is_sd) for side in (1, -1))
            slopes[i], bends[i] = (behind - ahead) / (2 * STEP), (ahead - 2 * here + behind) / STEP**2
        variances = curvature.root(space.scales, floor=0.01).variances()
        if not remaining or not np.max(abs(slopes - tilt) * np.sqrt(variances)) > NEAR_ENOUGH:
            break
        run = Descent(Loss(space, values, slopes), point, curvature.layout, 60)
        # A slope is only local: one that drives an SD far off has misled.
        if run.curvature is None or np.max(abs(run.point - point)[is_sd]) > 2.5:
            break
        point, values, curvature, tilt = run.point, run.loss.values, run.curvature, slopes
    lost = np.nan_to_num(bends).clip(0, 0.75 / variances / is_sd.sum())[curvature.layout.shared]
    root = replace(curvature, shared=curvature.shared - np.diag(lost)).root(space.scales, floor=0.01)
    return Coordinates.around(space, point, values, root).straightened(values)
