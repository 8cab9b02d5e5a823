"""The objective with one parameter held, and the others fitted again."""

import math

import numpy as np

from admbayes.inference.laplace import Loss
from admbayes.inference.mode import Mode
from admbayes.inference.optimiser import Descent
from admbayes.kernels.native import Floats

UNREACHABLE = 1e6  # the rise where the objective cannot be computed
STRIDE, MOST_STRIDES = 0.4, 25  # on the unconstrained scale


class Held:
    """`solved` maps each unconstrained place of parameter `index` to the objective, the point and the values there."""

    def __init__(self, mode: Mode, index: int) -> None:
        self.mode, self.index = mode, index
        self.solved = {mode.point[index]: (mode.objective, mode.point, mode.values)}

    def _start(self, place: float) -> tuple[Loss, Floats]:
        _, point, guess = self.solved[min(self.solved, key=lambda known: abs(known - place))]
        return Loss(self.mode.space, guess), np.where(np.arange(len(point)) == self.index, place, point)

    def rise(self, place: float) -> float:
        if place not in self.solved:
            loss, start = self._start(place)
            if loss(start)[0] == math.inf:
                return UNREACHABLE
            run = Descent(loss, start, self.mode.curvature.layout, math.inf, held=self.index)
            self.solved[place] = (2 * run.value, run.point, loss.solve(run.point)[2])
        return self.solved[place][0] - self.mode.objective

    def off_boundary(self, height: float) -> Floats:
        """The values where an estimate on a boundary has moved inwards enough to raise the objective by `height`."""
        from scipy.optimize import brentq

        mode, place = self.mode, self.mode.point[self.index]
        lower, upper, value = mode.space.lower[self.index], mode.space.upper[self.index], mode.values[self.index]
        step = STRIDE if value - lower < upper - value else -STRIDE
        # Fitting the others only lowers the objective, so there is no need to until it has risen that far without.
        place = max(place, -40.0) if step > 0 else min(place, 40.0)
        while abs(place) <= 40:
            loss, point = self._start(place + step)
            if not 2 * loss(point)[0] < mode.objective + height:
                break
            place += step
        for _ in range(MOST_STRIDES):
            if self.rise(place + step) >= height > self.rise(place):
                brentq(lambda at: self.rise(at) - height, place, place + step, xtol=0.02)
            if self.rise(place + step) >= height:
                break
            place += step
        return min(self.solved.values(), key=lambda found: abs(found[0] - mode.objective - height))[2]
