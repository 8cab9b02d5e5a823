"""Coordinates in which a posterior is close to standard normal, and its density in them.

The parameters are `centre + W bend(z)`, where W is a root of their covariance and `bend` straightens a skewed
direction. The directions of means are also widened as the effects' SDs grow. Each group's likelihood is near a
quadratic in its effects b, with curvature H and gradient `g - C (u - centre)` at b = 0. With P = H + diag(1 / sd^2) =
L L',

    b = P^-1 (g - C (u - centre)) + L^-T e

makes e standard normal whatever the SDs are: centred for a large study, non-centred for a small one, and no funnel.
"""

import math

import numpy as np

from admbayes.inference.laplace import invert_factors
from admbayes.inference.space import constrain, effect_sds, log_likelihood, pull_through_sds
from admbayes.kernels.native import Floats, compiled, floats, ints

HEADER, CENTRE, BENDS, TARGETS, ORIGINS, WEIGHTS, PULLS, CURVATURES, ACTIVE, WIDENED, WIDENERS, SHARES, RATES = range(
    13
)
_LOG_2 = math.log(2.0)


@compiled
def _bend(z: float, bend: float) -> tuple[float, float, float]:
    """A map that is linear on one side and logarithmic on the other, with its slope and its log slope's slope.

    It is the log of a softplus, so it turns the wall in the log of a half-normal back into a normal tail.
    """
    w = 2 * _LOG_2 * bend * z
    small = math.exp(-abs(w))
    softplus, sigmoid = max(w, 0.0) + math.log1p(small), (1.0 if w > 0 else small) / (1 + small)
    ratio = sigmoid / softplus
    return math.log(softplus / _LOG_2) / bend, 2 * _LOG_2 * ratio, 2 * _LOG_2 * bend * (1 - sigmoid - ratio)


@compiled
def log_density(table: int, white: Floats, values: Floats, gradient: Floats) -> float:
    """The log posterior at `white`. Writes the values, and the gradient; with no room for that, the values alone."""
    space, centre, bends = ints(table, HEADER)[0], floats(table, CENTRE), floats(table, BENDS)
    targets, origins, weights = ints(table, TARGETS), ints(table, ORIGINS), floats(table, WEIGHTS)
    pulls, first = floats(table, PULLS), len(centre)
    # One list of sparse entries carries bend(z) to u - centre, and that to each group's gradient.
    linear, work = np.zeros(2 * first + len(pulls)), np.zeros((8, first))
    point, slopes, prior_pull, stretch, stretch_pull = work[0], work[1], work[2], work[3], work[4]
    total = 0.0
    for i in range(first):
        linear[i], stretch[i], stretch_pull[i] = white[i], 1.0, 0.0
        if bends[i] != 0:
            linear[i], stretch[i], stretch_pull[i] = _bend(white[i], bends[i])
            total += math.log(stretch[i])
    # A direction's variance is 1 + the sum, over the SDs that widen it, of share * ((sd / its mode)^2 - 1).
    widened, wideners, shares, rates = (
        ints(table, WIDENED),
        ints(table, WIDENERS),
        floats(table, SHARES),
        floats(table, RATES),
    )
    growth, excess, widths = work[5], work[6], work[7]
    for i in range(first):
        if rates[i] != 0:
            growth[i] = math.exp(2 * rates[i] * linear[i])
    for k in range(len(shares)):
        excess[widened[k]] += shares[k] * (growth[wideners[k]] - 1)
    for i in range(first):
        widths[i] = 1.0
        if excess[i] != 0:
            widths[i] = math.sqrt(1 + excess[i])
            linear[i] *= widths[i]
            total += math.log(widths[i])
    for k in range(len(weights)):
        linear[targets[k]] += weights[k] * linear[origins[k]]
    for i in range(first):
        point[i] = centre[i] + linear[first + i]
    total += constrain(space, point, values, slopes, prior_pull)

    sds = effect_sds(space, values)
    groups, width = sds.shape
    active = ints(table, ACTIVE)
    inverses, means, shifted = np.empty((groups, width, width)), np.empty(sds.shape), np.empty(sds.shape)
    standard = np.zeros(sds.shape)
    total -= invert_factors(floats(table, CURVATURES).reshape(inverses.shape), sds, inverses)
    for s in range(groups):
        at = s * width
        for i in range(width):
            mean = 0.0
            for j in range(i + 1):
                mean += inverses[s, i, j] * sds[s, j] * (pulls[at + j] + linear[2 * first + at + j])
            means[s, i], shifted[s, i] = mean, mean + (white[active[at + i]] if active[at + i] >= 0 else 0.0)
            for j in range(i + 1):
                standard[s, j] += inverses[s, i, j] * shifted[s, i]
        for j in range(width):
            values[first + at + j] = sds[s, j] * standard[s, j]
            total -= 0.5 * standard[s, j] ** 2
    if len(gradient) == 0:
        return total

    pull = np.empty(len(values))
    total += log_likelihood(space, values, pull)
    back, by_log_sd, by_noise = np.zeros(len(linear)), np.zeros(width), np.empty(width)
    for s in range(groups):
        at = s * width
        for i in range(width):
            by_noise[i] = 0.0
            for j in range(i + 1):
                if active[at + j] >= 0:
                    by_noise[i] += inverses[s, i, j] * (sds[s, j] * pull[first + at + j] - standard[s, j])
            if active[at + i] >= 0:
                gradient[active[at + i]] = by_noise[i]
            for j in range(i + 1):
                back[2 * first + at + j] += sds[s, j] * inverses[s, i, j] * by_noise[i]
        # An SD enters the effects' prior and one diagonal entry of P, whose Cholesky adjoint is summed here.
        for j in range(width):
            rise, noise_so_far, mean_so_far = standard[s, j] ** 2 - 1, 0.0, 0.0
            for i in range(j, width):
                m = inverses[s, i, j]
                rise += 2 * m * (shifted[s, i] * noise_so_far + by_noise[i] * mean_so_far)
                rise += m * m * (1 + by_noise[i] * (shifted[s, i] + means[s, i]))
                noise_so_far += m * by_noise[i]
                mean_so_far += m * means[s, i]
            by_log_sd[j] += rise
    pull_through_sds(space, values, by_log_sd, pull)
    for i in range(first):
        back[first + i] = prior_pull[i] + pull[i] * slopes[i]
    for k in range(len(weights) - 1, -1, -1):
        back[origins[k]] += weights[k] * back[targets[k]]
    for k in range(len(shares)):
        i, j = widened[k], wideners[k]
        back[j] += (back[i] * linear[i] + 1) * shares[k] * rates[j] * growth[j] / (1 + excess[i])
    for i in range(first):
        gradient[i] = back[i] * widths[i] * stretch[i] + stretch_pull[i]
    return total
