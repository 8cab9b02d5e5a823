"""The log posterior of the parameters, with the effects integrated out by Laplace's method.

With S the effects' SDs, H a group's curvature in its effects b, a = b / S and I + S H S = L L', it is

    log prior + log likelihood - sum over groups of (a'a / 2 + log|L|)

at the effects' mode. The likelihood is a sum over groups, so one call moves the effects of every group at once.

A heavy-tailed likelihood can bend the wrong way, and as an eigenvalue of L L' nears zero its log would rise to a spike
that traps the optimiser. So below 1, which a concave likelihood never reaches, the log levels off.
"""

import math

import numpy as np

from admbayes.inference.space import Space, constrain, effect_sds, log_likelihood, pull_through_sds
from admbayes.kernels.native import Floats, compiled

SMALLEST_PIVOT = 0.02  # keeps a Newton step finite where a group's likelihood is not concave
SHALLOW = 0.3  # an eigenvalue of L L' under which a group may have a better mode


@compiled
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


@compiled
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


@compiled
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


@compiled
def _measure(table: int, values: Floats, pull: Floats, sds: Floats, inverses: Floats, curvatures: Floats) -> None:
    groups, width = sds.shape
    size = len(values)
    first, moved, pulled = size - groups * width, np.empty(size), np.empty(size)
    for j in range(width):
        step = np.zeros(size)
        for s in range(groups):
            step[first + s * width + j] = 3e-5 * sds[s, j] * inverses[s, j, j]
        _joint(table, values, step, 1.0, sds, moved, pulled)
        for s in range(groups):
            at = first + s * width
            for i in range(j, width):
                slope = (pull[at + i] - pulled[at + i]) / step[at + j] if sds[s, i] * sds[s, j] > 0 else 0.0
                curvatures[s, i, j] = curvatures[s, j, i] = slope


@compiled
def _settle(table: int, values: Floats, pull: Floats, sds: Floats, curvatures: Floats, inverses: Floats) -> float:
    """Move the effects to their mode, by Newton steps that keep the old curvature for as long as it works."""
    size = len(values)
    step, moved, pulled = np.zeros(size), np.empty(size), np.empty(size)
    total = _joint(table, values, step, 0.0, sds, moved, pull)
    if sds.size == 0 or not math.isfinite(total):
        return total
    invert_factors(curvatures, sds, inverses)
    previous, measured_at = math.inf, math.inf
    for _ in range(100):
        decrement = _newton_step(values, pull, sds, inverses, step)
        if decrement > 0.05 * previous or (decrement < 1e-11 and measured_at > 1e-10):
            _measure(table, values, pull, sds, inverses, curvatures)
            invert_factors(curvatures, sds, inverses)
            decrement = measured_at = _newton_step(values, pull, sds, inverses, step)
        if not math.isfinite(decrement):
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
def _diagonalise(matrix: Floats, vectors: Floats) -> None:
    """Jacobi's rotations, in place. The matrices are tiny, and LAPACK would cost every fit SciPy's import."""
    width = len(matrix)
    for _ in range(12):
        for p in range(width):
            for q in range(p):
                if matrix[p, q] ** 2 > 1e-30 * abs(matrix[p, p] * matrix[q, q]):
                    angle = 0.5 * math.atan(2 * matrix[p, q] / (matrix[p, p] - matrix[q, q]))
                    c, s = math.cos(angle), math.sin(angle)
                    for i in range(width):
                        a, b = matrix[i, p], matrix[i, q]
                        matrix[i, p], matrix[i, q] = c * a + s * b, c * b - s * a
                        a, b = vectors[i, p], vectors[i, q]
                        vectors[i, p], vectors[i, q] = c * a + s * b, c * b - s * a
                    for i in range(width):
                        a, b = matrix[p, i], matrix[q, i]
                        matrix[p, i], matrix[q, i] = c * a + s * b, c * b - s * a
                    matrix[p, q] = matrix[q, p] = 0.0


@compiled
def _log_factors(curvatures: Floats, sds: Floats, directions: Floats, by_log_sd: Floats) -> float:
    """The sum of log|L|, levelled off. Writes the directions along which it reads H, and minus its slope in log S."""
    groups, width = sds.shape
    matrix, vectors, total = np.empty((width, width)), np.empty((width, width)), 0.0
    for s in range(groups):
        for i in range(width):
            for j in range(width):
                matrix[i, j], vectors[i, j] = sds[s, i] * curvatures[s, i, j] * sds[s, j], 1.0 * (i == j)
        _diagonalise(matrix, vectors)
        for k in range(width):
            x = max(1 + matrix[k, k], 0.0)
            log, slope = (math.log(x), 1 / x) if x >= 1 else (x**7 * (8 / 7 - 7 / 8 * x) - 15 / 56, x**6 * (8 - 7 * x))
            total += 0.5 * log
            for j in range(width):
                directions[k, s, j] = sds[s, j] * vectors[j, k] * math.sqrt(slope)
                by_log_sd[j] -= slope * matrix[k, k] * vectors[j, k] ** 2
    return total


@compiled
def _marginal(table: int, point: Floats, values: Floats, curvatures: Floats, gradient: Floats) -> float:
    """`values` and `curvatures` come in as a first guess, and leave as they are at the effects' mode."""
    first, size = len(point), len(values)
    slopes, pull = np.empty(first), np.empty(size)
    total = constrain(table, point, values, slopes, gradient)
    sds = effect_sds(table, values)
    groups, width = sds.shape
    inverses = np.empty((groups, width, width))
    total += _settle(table, values, pull, sds, curvatures, inverses)
    if sds.size > 0 and math.isfinite(total):
        directions, by_log_sd = np.empty((width, groups, width)), np.zeros(width)
        total -= _log_factors(curvatures, sds, directions, by_log_sd)
        # Second differences along those directions add up to the gradient of -2 log|L|. Their first differences
        # replace H's own short ones in log|L|, which would pass on the likelihood's rounding, much magnified.
        moved, pulled, whole, length = np.empty(size), np.empty(size), pull.copy(), 0.02
        for k in range(width):
            step = np.zeros(size)
            for s in range(groups):
                for j in range(width):
                    step[first + s * width + j] = directions[k, s, j]
                    for i in range(width):
                        total += 0.5 * directions[k, s, i] * curvatures[s, i, j] * directions[k, s, j]
            for side in (-length, length):
                _joint(table, values, step, side, sds, moved, pulled)
                for i in range(size):
                    whole[i] += 0.5 * (pulled[i] - pull[i]) / length**2
                    total += 0.25 * step[i] * pulled[i] / side
        # That gradient also pulls on the effects, whose mode moves with the parameters.
        step = np.empty(size)
        length = 1e-5 / math.sqrt(_newton_step(values, whole, sds, inverses, step) + 1e-10)
        _joint(table, values, step, length, sds, moved, pulled)
        for i in range(first):
            pull[i] = whole[i] + (pulled[i] - pull[i]) / length
        for s in range(groups):
            for j in range(width):
                at = first + s * width + j
                if sds[s, j] > 0:
                    by_log_sd[j] += values[at] * (values[at] + 2 * step[at]) / sds[s, j] ** 2
        pull_through_sds(table, values, by_log_sd, pull)
    for i in range(first):
        gradient[i] = -(gradient[i] + pull[i] * slopes[i])
        if not math.isfinite(gradient[i]):
            return math.inf
    return -total if math.isfinite(total) else math.inf


class Loss:
    """Minus that log posterior and its gradient; infinite where it cannot be computed.

    Each call starts its search for the effects from those of the best point so far, which `values` holds. `tilt`
    adds a linear term.
    """

    def __init__(self, space: Space, values: Floats | None = None, tilt: Floats | None = None) -> None:
        self.space, self.tilt, self.least = space, tilt, math.inf
        groups, width = space.shape
        self.values = np.zeros(space.size + groups * width)
        if values is not None and len(values) == len(self.values):
            self.values[space.size :] = values[space.size :] * space.active.ravel()
        self.curvatures = np.zeros((groups, width, width))
        self.heavy_tailed = False  # whether any group's likelihood has been seen to bend the wrong way

    def solve(self, point: Floats) -> tuple[float, Floats, Floats, Floats]:
        """The loss and its gradient, with the values and the groups' curvatures at the effects' mode."""
        table, gradient = self.space.table.address, np.empty(len(point))
        values, curvatures = self.values.copy(), self.curvatures.copy()
        loss = _marginal(table, point, values, curvatures, gradient)
        if loss == math.inf and self.values[len(point) :].any():
            values, curvatures = np.zeros_like(values), np.zeros_like(curvatures)
            loss = _marginal(table, point, values, curvatures, gradient)
        if curvatures.size and loss < math.inf and not self.heavy_tailed:
            self.heavy_tailed = bool(self._softest(values, curvatures)[0].min() < 0.95)
        if self.tilt is not None:
            loss, gradient = loss + self.tilt @ point, gradient + self.tilt
        if loss < self.least:
            self.least, self.values, self.curvatures = loss, values, curvatures
        return loss, gradient, values, curvatures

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
