"""Coordinates in which a posterior is close to standard normal, and its density in them.

The parameters are `centre + W bend(z)`, where W is a root of their covariance and `bend` straightens a skewed
direction. The directions of means are also widened as the effects' SDs grow. An SD with a knee is linear in its
variance above the knee, and in its log below.

Each group's likelihood is near a
quadratic in its effects b, with curvature H and gradient `g - C (u - centre)` at b = 0. With P = H + diag(1 / sd^2) =
L L',

    b = P^-1 (g - C (u - centre)) + L^-T e

makes e standard normal whatever the SDs are: centred for a large study, non-centred for a small one, and no funnel.
"""

import math

import numba
import numpy as np

from admbayes.inference.laplace import invert_factors
from admbayes.inference.space import constrain, effect_sds, log_likelihood, pull_through_sds
from admbayes.kernels.native import float_pointer, floats, inner, ints

HEADER, CENTRE, BENDS, KNEES, TARGETS, ORIGINS, WEIGHTS, PULLS, CURVATURES, ACTIVE = range(10)
WIDENED, WIDENERS, SHARES, RATES = range(10, 14)
_LOG_2 = math.log(2.0)


@inner
def _log_softplus(w: float) -> tuple[float, float, float]:
    """A map that is linear on one side and logarithmic on the other, with its slope and its log slope's slope.

    It turns the wall in the log of a half-normal back into a normal tail.
    """
    small = math.exp(-abs(w))
    softplus, sigmoid = (w if w > 0 else 0.0) + math.log1p(small), (1.0 if w > 0 else small) / (1 + small)
    return math.log(softplus), sigmoid / softplus, 1 - sigmoid - sigmoid / softplus


@inner
def _warp(move: float, knee: float) -> tuple[float, float, float]:
    """The change in the log of an SD for a `move` of its coordinate, with its slope and its log slope's slope."""
    if knee == -math.inf:
        return move, 1.0, 0.0
    level, rate, _ = _log_softplus(knee)
    height, slope, turn = _log_softplus(knee + 2 * move / rate)
    return (height - level) / 2, slope / rate, 2 * turn / rate


def log_density(white_at: int, values_at: int, gradient_at: int, table: int) -> float:
    """A `DENSITY`."""
    white, gradient, size = float_pointer(white_at), float_pointer(gradient_at), ints(table, HEADER)[1]
    space, centre, bends = ints(table, HEADER)[0], floats(table, CENTRE), floats(table, BENDS)
    targets, origins, weights = ints(table, TARGETS), ints(table, ORIGINS), floats(table, WEIGHTS)
    pulls, knees, first = floats(table, PULLS), floats(table, KNEES), len(centre)
    # One list of sparse entries carries bend(z) to u - centre, and that to each group's gradient.
    linear, values = np.zeros(2 * first + len(pulls)), np.empty(size)
    point, slopes, prior_pull = np.empty(first), np.empty(first), np.empty(first)
    stretch, stretch_pull = np.empty(first), np.empty(first)
    total = 0.0
    for i in range(first):
        linear[i], stretch[i], stretch_pull[i] = white[i], 1.0, 0.0
        if bends[i] != 0:
            rate = 2 * _LOG_2 * bends[i]
            height, slope, turn = _log_softplus(rate * white[i])
            linear[i], stretch[i], stretch_pull[i] = (
                (height - math.log(_LOG_2)) / bends[i],
                2 * _LOG_2 * slope,
                rate * turn,
            )
            total += math.log(stretch[i])
    # A direction's variance is 1 + the sum, over the SDs that widen it, of share * ((sd / its mode)^2 - 1).
    widened, wideners, shares, rates = (
        ints(table, WIDENED),
        ints(table, WIDENERS),
        floats(table, SHARES),
        floats(table, RATES),
    )
    growth, paces, excess, widths = np.empty(first), np.empty(first), np.zeros(first), np.empty(first)
    for i in range(first):
        if rates[i] != 0:
            move, slope, _ = _warp(rates[i] * linear[i], knees[i])
            growth[i], paces[i] = math.exp(2 * move), rates[i] * slope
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
    warp, warp_pull = np.empty(first), np.empty(first)
    for i in range(first):
        move, warp[i], warp_pull[i] = _warp(linear[first + i], knees[i])
        point[i] = centre[i] + move
        total += math.log(warp[i]) if warp[i] != 1 else 0.0
    total += constrain(space, point, values, slopes, prior_pull)

    sds = effect_sds(space, values)
    groups, width = sds.shape
    active = ints(table, ACTIVE)
    inverses, means, shifted = np.empty((groups, width, width)), np.empty(sds.shape), np.empty(sds.shape)
    standard = np.empty(sds.shape)
    total -= invert_factors(
        numba.carray(float_pointer(floats(table, CURVATURES).ctypes.data), inverses.shape), sds, inverses
    )
    for s in range(groups):
        at = s * width
        for i in range(width):
            mean = standard[s, i] = 0.0
            for j in range(i + 1):
                mean += inverses[s, i, j] * sds[s, j] * (pulls[at + j] + linear[2 * first + at + j])
            means[s, i], shifted[s, i] = mean, mean + (white[active[at + i]] if active[at + i] >= 0 else 0.0)
            for j in range(i + 1):
                standard[s, j] += inverses[s, i, j] * shifted[s, i]
        for j in range(width):
            values[first + at + j] = sds[s, j] * standard[s, j]
            total -= 0.5 * standard[s, j] ** 2
    for i in range(size if values_at else 0):
        float_pointer(values_at)[i] = values[i]
    if not gradient_at:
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
        back[first + i] = (prior_pull[i] + pull[i] * slopes[i]) * warp[i] + warp_pull[i]
    for k in range(len(weights) - 1, -1, -1):
        back[origins[k]] += weights[k] * back[targets[k]]
    for k in range(len(shares)):
        i, j = widened[k], wideners[k]
        back[j] += (back[i] * linear[i] + 1) * shares[k] * paces[j] * growth[j] / (1 + excess[i])
    for i in range(first):
        gradient[i] = back[i] * widths[i] * stretch[i] + stretch_pull[i]
    return total
