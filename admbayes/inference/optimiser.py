"""A descent to the nearest minimum: L-BFGS, whitened by a Hessian that is measured again every few steps."""

import math

import numpy as np

from admbayes.inference.curvature import Curvature, Layout, Root
from admbayes.inference.laplace import Loss
from admbayes.kernels.native import Floats

MOST_CYCLES, MOST_HOPS = 80, 4
ROUGH_CYCLES = 4  # that may steer by a cheap Hessian
LONGEST_STEP = 1.5  # in each parameter's `scale`
ROUNDING = 1e-7  # a change of the loss too small to trust its sign
CLOSE_ENOUGH = 1e-4  # the most that a converged objective may still be expected to fall


def difference_steps(loss: Loss, curvature: Curvature | None) -> Floats:
    """Steps for a Hessian: a small part of each parameter's conditional SD, and more where effects add noise."""
    scales = loss.space.scales
    if curvature is None:
        return 1e-4 * scales
    share, least = (3e-2, 10) if loss.curvatures.size else (1e-3, 100)
    return share / np.sqrt(abs(curvature.diagonal()) + least / scales**2)


class Descent:
    """One run. `path` holds each accepted point with its loss, and `boundary` the parameters that end on a bound.

    A `scouting` run only finds how low it can get, roughly, and never claims to have converged.
    """

    def __init__(
        self, loss: Loss, start: Floats, layout: Layout, budget: float, held: int | None = None, scouting: bool = False
    ) -> None:
        self.free, self.scouting = np.arange(len(start)) != held, scouting
        tolerance = 1e-3 if loss.space.sampling or scouting else 1e-7 if loss.curvatures.size else 1e-10
        self.loss, self.layout, self.budget, self.tolerance = loss, layout, budget, tolerance
        self.path: list[tuple[float, Floats]] = []
        self.boundary = np.zeros(len(start), bool)
        self.converged = False
        self.curvature: Curvature | None = None  # at the final point, if it was measured there
        self._accept(start, *self._evaluate(start))
        self._run()

    def _evaluate(self, point: Floats) -> tuple[float, Floats]:
        if self.budget <= 0:
            return math.inf, point
        self.budget -= 1
        return self.loss(point)

    def _accept(self, point: Floats, value: float, gradient: Floats) -> None:
        self.point, self.value, self.gradient = point, value, gradient
        self.path.append((value, point))

    def _run(self) -> None:
        curvature, settled, careful, gain, hops = None, False, False, math.inf, 0
        for cycle in range(MOST_CYCLES):
            if self.budget <= 0:
                return
            if cycle > 0 and hops < MOST_HOPS and self.loss.leave_shallow_modes(self.point):
                self._accept(self.point, *self._evaluate(self.point))
                settled, gain, hops = False, math.inf, hops + 1
            if settled and self.scouting:
                return
            steps = difference_steps(self.loss, curvature)
            rough = not settled and cycle < ROUGH_CYCLES and self.loss.curvatures.size > 0
            rough = rough and self.loss.roughly(self.point)[0] < math.inf
            measured = self.loss.roughly if rough else self.loss
            curvature = Curvature.measure(measured, self.point, steps, self.layout, central=settled)
            curvature = curvature.sharpened(self.loss, self.point, self.loss.space.scales)
            root = curvature.root(self.loss.space.scales * self.free, self.gradient)
            decrement = np.square(root.transposed_times(self.gradient)).sum()
            close = decrement < max(CLOSE_ENOUGH, 10 * self.tolerance)
            # A cycle that gained nothing may have been misled by its Hessian, unless that was measured with care.
            stuck = gain < max(self.tolerance, 10 * ROUNDING) and (close or careful)
            careful = settled
            if settled and (decrement < 10 * self.tolerance or stuck):
                if not self._leave_a_plateau():
                    self.converged = close and self.budget > 0
                    self.curvature = curvature
                    return
                settled, gain = False, math.inf
                continue
            before = self.value
            settled = self._quasi_newton(root)
            gain = before - self.value
            settled = settled or gain < 10 * ROUNDING

    def _quasi_newton(self, root: Root) -> bool:
        """Take steps until the Hessian is due again. Says whether there was nothing more to gain."""
        pairs: list[tuple[Floats, Floats, float]] = []
        white = root.transposed_times(self.gradient)
        for _ in range(min(30, 6 + len(self.layout.shared))):
            direction, weights = -white, []
            for step, change, product in reversed(pairs):
                weights.append(step @ direction / product)
                direction = direction - weights[-1] * change
            for (step, change, product), weight in zip(pairs, reversed(weights), strict=True):
                direction = direction + (weight - change @ direction / product) * step
            if -direction @ white < self.tolerance:
                return True
            length = self._search(root.times(direction))
            if not length:
                return not pairs
            previous, white = white, root.transposed_times(self.gradient)
            step, change = length * direction, white - previous
            if step @ change > 1e-3 * -(step @ previous):
                pairs.append((step, change, float(step @ change)))
        return False

    def _search(self, direction: Floats) -> float:
        """Move along `direction`, and return how far: 0 if no lower point was found."""
        slope = float(self.gradient @ direction)
        length = min(1.0, LONGEST_STEP / float(np.max(abs(direction) / self.loss.space.scales)))
        best, shortened = None, False
        for _ in range(20):
            point = self.point + length * direction
            value, gradient = self._evaluate(point)
            rise = value - self.value
            # Where rounding hides the fall, a flatter slope shows it.
            lower = rise <= 1e-4 * length * slope or (rise < ROUNDING and abs(gradient @ direction) < -0.5 * slope)
            if lower and (best is None or value < best[2]):
                best = (length, point, value, gradient)
                if shortened or gradient @ direction > 0.85 * slope or -length * slope < ROUNDING:
                    break
                length *= 2
            elif best is not None or -length * slope < ROUNDING / 100:
                break
            else:
                shortened = True
                length *= min(0.5, max(0.1, -0.5 * length * slope / (rise - length * slope)))
        if best is None:
            return 0.0
        self._accept(*best[1:])
        return best[0]

    def _leave_a_plateau(self) -> bool:
        """Near a bound the transform flattens the loss, whichever way it slopes. Look inwards for a lower point."""
        space = self.loss.space
        for i in np.flatnonzero(space.bounded & self.free & (space.jacobians == 0)):
            inwards = np.zeros(space.size)
            inwards[i] = 1 if space.upper[i] == math.inf or (space.lower[i] > -math.inf and self.point[i] < 0) else -1
            self.boundary[i] = False
            if self.loss(self.point - 4 * inwards)[0] > self.value + CLOSE_ENOUGH:
                continue
            lowest = (self.point, self.value, self.gradient)
            depth = int(-inwards[i] * self.point[i])  # a line search on a plateau can run a long way out
            for distance in range(max(1, depth - 40), max(40, depth + 15)):
                point = self.point + distance * inwards
                value, gradient = self.loss(point)
                if value > lowest[1] + 0.01:
                    self.boundary[i] = True
                    break
                if value < lowest[1]:
                    lowest = (point, value, gradient)
            if lowest[1] < self.value - CLOSE_ENOUGH / 10 and self.budget > 0:
                self.budget -= 1
                self.boundary[i] = False
                self._accept(*lowest)
                return True
        return False
