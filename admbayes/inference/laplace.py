"""The log posterior of the parameters, with the effects integrated out by Laplace's method.

With S the effects' SDs, H a group's curvature in its effects b, a = b / S and I + S H S = L L', it is

    log prior + log likelihood - sum over groups of (a'a / 2 + log|L|)

at the effects' mode. The likelihood is a sum over groups, so one call moves the effects of every group at once.

A heavy-tailed likelihood can bend the wrong way, and as an eigenvalue of L L' nears zero its log would rise to a spike
that traps the optimiser. So below 1, which a concave likelihood never reaches, the log levels off.
"""

import math

import numpy as np

from admbayes.inference.space import Space, constrain, effect_sds, log_likelihood
from admbayes.kernels.native import Floats, borrowing, compiled, inner, is_finite

SMALLEST_PIVOT = 0.02  # keeps a Newton step finite where a group's likelihood is not concave
PROBE = 0.02  # the step of the differences in the effects, in their conditional SDs
SHALLOW = 0.3  # an eigenvalue of L L' under which a group may have a better mode


@inner
def invert_factors(curvatures: Floats, sds: Floats, inverses: Floats) -> float:
    """Write each group's L^-1, and return the sum of log|L|."""
    groups, width = sds.shape
    factor, total = np.empty((width, width)), 0.0
    for s in range(groups):
        determinant = 1.0
        for i in range(width):
            for j in range(i + 1):
                rest = sds[s, i] * curvatures[s, i, j] * sds[s, j]
                for k in range(j):
                    rest -= factor[i, k] * factor[j, k]
                if j < i:
                    factor[i, j] = rest * inverses[s, j, j]
                else:
                    inverses[s, i, i] = 1 / math.sqrt(max(abs(1 + rest), SMALLEST_PIVOT))
            determinant *= inverses[s, i, i]
            for j in range(i):
                rest = 0.0
                for k in range(j, i):
                    rest -= factor[i, k] * inverses[s, k, j]
                inverses[s, i, j], inverses[s, j, i] = rest * inverses[s, i, i], 0.0
        total -= math.log(determinant)
    return total


@borrowing
def _newton_step(values: Floats, pull: Floats, sds: Floats, inverses: Floats, step: Floats) -> float:
    """Write the step to the effects' mode, given the gradient `pull` of all but their prior; return its decrement."""
    groups, width = sds.shape
    first, decrement = len(values) - groups * width, 0.0
    for i in range(len(step)):
        step[i] = 0.0
    for s in range(groups):
        at = first + s * width
        for i in range(width):
            white = 0.0
            for j in range(i + 1):
                if sds[s, j] > 0:
                    white += inverses[s, i, j] * (sds[s, j] * pull[at + j] - values[at + j] / sds[s, j])
            decrement += white * white
            for j in range(i + 1):
                step[at + j] += sds[s, j] * inverses[s, i, j] * white
    return decrement


@inner
def _joint(table: int, values: Floats, step: Floats, length: float, sds: Floats, moved: Floats, pull: Floats) -> float:
    """The log likelihood less a'a / 2, `length` along `step`. Writes that place and the likelihood's gradient."""
    for i in range(len(values)):
        moved[i] = values[i] + length * step[i]
    total = log_likelihood(table, moved, pull)
    groups, width = sds.shape
    first = len(values) - groups * width
    for s in range(groups):
        for j in range(width):
            if sds[s, j] > 0:
                total -= 0.5 * (moved[first + s * width + j] / sds[s, j]) ** 2
    return total


@inner
def _measure(table: int, values: Floats, pull: Floats, sds: Floats, inverses: Floats, curvatures: Floats) -> None:
    groups, width = sds.shape
    size = len(values)
    first, step, moved, pulled = size - groups * width, np.empty(size), np.empty(size), np.empty(size)
    for j in range(width):
        for i in range(size):
            step[i] = 0.0
        for s in range(groups):
            step[first + s * width + j] = 3e-5 * sds[s, j] * inverses[s, j, j]
        _joint(table, values, step, 1.0, sds, moved, pulled)
        for s in range(groups):
            at = first + s * width
            for i in range(j, width):
                slope = (pull[at + i] - pulled[at + i]) / step[at + j] if sds[s, i] * sds[s, j] > 0 else 0.0
                curvatures[s, i, j] = curvatures[s, j, i] = slope


@inner
def _settle(
    table: int, values: Floats, pull: Floats, sds: Floats, curvatures: Floats, inverses: Floats, rough: bool
) -> float:
    """Move the effects to their mode, by Newton steps that keep the old curvature for as long as it works."""
    size = len(values)
    step, moved, pulled = np.zeros(size), np.empty(size), np.empty(size)
    total = _joint(table, values, step, 0.0, sds, moved, pull)
    if not is_finite(total):
        return total
    invert_factors(curvatures, sds, inverses)
    previous, measured_at = math.inf, math.inf
    for _ in range(1 if rough else 100):
        decrement = _newton_step(values, pull, sds, inverses, step)
        if not rough and (decrement > 0.05 * previous or (decrement < 1e-11 and measured_at > 1e-10)):
            _measure(table, values, pull, sds, inverses, curvatures)
            invert_factors(curvatures, sds, inverses)
            decrement = measured_at = _newton_step(values, pull, sds, inverses, step)
        if not is_finite(decrement):
            return math.nan
        if decrement < 1e-11:
            break
        length, previous, reached = 1.0, decrement, -math.inf
        while length > 1e-6:
            reached = _joint(table, values, step, length, sds, moved, pulled)
            if reached >= total - 1e-11 * (100 + abs(total)):
                break
            length *= 0.25
            if measured_at != decrement:
                length = 0.0  # an old curvature is to blame
        if length > 1e-6:
            total = reached
            for i in range(size):
                values[i], pull[i] = moved[i], pulled[i]
        elif measured_at == decrement:
            break
    return total


@compiled
def _conditional_mode(
    table: int, point: Floats, values: Floats, curvatures: Floats, inverses: Floats, pulls: Floats, rough: bool
) -> float:
    """The joint log density there. The rows of `pulls` get the slopes of the parameters, and the gradients of their log
    prior and of the likelihood."""
    total = constrain(table, point, values, pulls[0], pulls[1])
    return total + _settle(table, values, pulls[2], effect_sds(table, values), curvatures, inverses, rough)


@compiled
def _plain(table: int, point: Floats, values: Floats, gradient: Floats) -> float:
    """The loss of a problem with no effects, which is spared compiling all the rest."""
    slopes, pull = np.empty(len(point)), np.empty(len(values))
    total = constrain(table, point, values, slopes, gradient) + log_likelihood(table, values, pull)
    for i in range(len(gradient)):
        gradient[i] = -(gradient[i] + pull[i] * slopes[i])
        if not is_finite(gradient[i]):
            return math.inf
    return -total if is_finite(total) else math.inf


def _gradients(space: Space, values: Floats, moves: Floats) -> Floats:
    """The likelihood's gradient after each of `moves` of the effects."""
    places = values[None].repeat(len(moves), axis=0)
    places[:, space.size :] += moves
    return space.problem.likelihood.gradients_and_terms(places)[0]


@np.errstate(all="ignore")
def _marginal(
    space: Space, point: Floats, values: Floats, curvatures: Floats, rough: bool = False
) -> tuple[float, Floats, float]:
    """The loss, its gradient, and the least eigenvalue of any L L'. `values` and `curvatures` come in as a first guess,
    and leave as they are at the effects' mode.

    If `rough`, H is taken as constant and the effects take one step: two calls of the likelihood, not about twenty.
    """
    first, width, failure = space.size, space.shape[1], (math.inf, np.zeros(space.size), 1.0)
    if not curvatures.size:
        return _plain(space.table.address, point, values, failure[1]), failure[1], 1.0
    inverses, pulls = np.empty_like(curvatures), np.empty((3, len(values)))
    total = _conditional_mode(space.table.address, point, values, curvatures, inverses, pulls, rough)
    sds, pull = space.effect_sds(values), pulls[2]
    scaled = curvatures * sds[:, :, None] * sds[:, None, :]
    if not is_finite(total + scaled.sum()):
        return failure
    excess, vectors = np.linalg.eigh(scaled)
    low, high = np.minimum(np.maximum(1 + excess, 0.0), 1.0), np.maximum(1 + excess, 1.0)
    rates = low**6 * (8 - 7 * low) / high  # the slope of the levelled log
    total -= 0.5 * (np.log(high) + low**7 * (8 / 7 - 7 / 8 * low) - 15 / 56).sum()
    standard = values[first:].reshape(sds.shape) / np.where(sds > 0, sds, math.inf)
    by_log_sd = (standard * standard).sum(axis=0) - np.einsum("sk,sjk->j", rates * excess, vectors * vectors)
    if not rough:
        # Second differences along these directions add up to the gradient of -2 log|L|. Their first differences
        # replace H's own short ones in log|L|, which would pass on the likelihood's rounding, much magnified.
        moves = (sds[:, :, None] * vectors * np.sqrt(rates)[:, None, :]).reshape(-1, width).T
        sides = _gradients(space, values, PROBE * np.concatenate([moves, -moves]))
        total += 0.5 * (rates * excess).sum() + 0.25 / PROBE * np.vdot(
            moves, (sides[:width] - sides[width:])[:, first:]
        )
        whole = pull + 0.5 / PROBE**2 * (sides - pull).sum(axis=0)
        # That gradient also pulls on the effects, whose mode moves with the parameters.
        white = inverses @ (sds * whole[first:].reshape(sds.shape) - standard)[:, :, None]
        step, length = (inverses * white).sum(axis=1), PROBE / 4 / math.sqrt(np.vdot(white, white) + 1e-10)
        ahead, behind = _gradients(space, values, np.outer([length, -length], sds * step))
        pull = whole + (ahead - behind) / (2 * length)
        by_log_sd += 2 * (standard * step).sum(axis=0)
    effects, scales = space.scale_pairs.T
    pull = pull[:first] + np.bincount(scales, by_log_sd[effects] / values[scales], first)
    gradient = -(pulls[1, :first] + pull * pulls[0, :first])
    return (-float(total), gradient, 1 + excess.min()) if is_finite(total + gradient.sum()) else failure


class Loss:
    """Minus that log posterior and its gradient; infinite where it cannot be computed.

    Each call starts its search for the effects from those of the best point so far, which `values` holds. `tilt`
    adds a linear term. If the effects are `held`, they stay at `values`, and a call costs one gradient.
    """

    def __init__(
        self, space: Space, values: Floats | None = None, tilt: Floats | None = None, held: bool = False
    ) -> None:
        self.space, self.tilt, self.least = space, tilt, math.inf
        groups, width = space.shape
        self.values = np.zeros(space.size + groups * width)
        if values is not None and len(values) == len(self.values):
            self.values[space.size :] = values[space.size :] * space.active.ravel()
        self.curvatures = np.zeros((0 if held else groups, width, width))
        self.heavy_tailed = False  # whether any group's likelihood has been seen to bend the wrong way

    def solve(self, point: Floats) -> tuple[float, Floats, Floats, Floats]:
        """The loss and its gradient, with the values and the groups' curvatures at the effects' mode."""
        values, curvatures = self.values.copy(), self.curvatures.copy()
        loss, gradient, softest = _marginal(self.space, point, values, curvatures)
        if loss == math.inf and self.values[len(point) :].any():
            values, curvatures = np.zeros_like(values), np.zeros_like(curvatures)
            loss, gradient, softest = _marginal(self.space, point, values, curvatures)
        self.heavy_tailed |= bool(softest < 0.95)
        if self.tilt is not None:
            loss, gradient = loss + float(self.tilt @ point), gradient + self.tilt
        if loss < self.least:
            self.least, self.values, self.curvatures = loss, values, curvatures
        return loss, gradient, values, curvatures

    def roughly(self, point: Floats) -> tuple[float, Floats]:
        """Close to the best point so far, a cheap stand-in whose Hessian is good enough to steer by."""
        return _marginal(self.space, point, self.values.copy(), self.curvatures, rough=True)[:2]

    def _softest(self, values: Floats, curvatures: Floats) -> tuple[Floats, Floats]:
        sds = self.space.effect_sds(values)
        eigenvalues, vectors = np.linalg.eigh(curvatures * sds[:, :, None] * sds[:, None, :])
        return 1 + eigenvalues[:, 0], sds * vectors[:, :, 0]

    def leave_shallow_modes(self, point: Floats) -> bool:
        """Move any group that sits in a shallow mode, about to vanish, to a firmer one nearby. Says whether one moved.

        An outlying study has two modes, one that follows it and one that ignores it. The loss jumps where one ends.
        """
        if not self.curvatures.size:
            return False
        firmness, directions = self._softest(self.values, self.curvatures)
        moved, first = False, len(point)
        for side in (1.5, -1.5) if firmness.min() < SHALLOW else ():
            pushed = self.values.copy()
            pushed[first:] += (side * directions * (firmness < SHALLOW)[:, None]).ravel()
            loss, _, values, curvatures = Loss(self.space, pushed).solve(point)
            if loss < math.inf:
                reached = self._softest(values, curvatures)[0]
                better = (firmness < SHALLOW) & (reached > firmness + 0.1)
                self.values[first:] = np.where(better.repeat(self.space.shape[1]), values[first:], self.values[first:])
                firmness, moved = np.where(better, reached, firmness), moved or bool(better.any())
        if moved:
            self.least = math.inf
        return moved

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        return self.solve(point)[:2]
