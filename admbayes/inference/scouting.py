"""Looking far from the initial values for a much better mode.

From a start ten times off, a compartment model can settle with its rates in the wrong order, or with a compartment
squeezed out. Chains that begin there agree with each other, so nothing later would show it.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from admbayes.inference.curvature import Layout
from admbayes.inference.laplace import Loss
from admbayes.inference.mode import RIVALRY, Mode, find_mode
from admbayes.inference.optimiser import Descent
from admbayes.kernels.native import Floats
from admbayes.kernels.threads import cores

SPREADS, BUDGET = np.array([0.5, 1, 1.5, 1.5, 2, 2, 2.5]), 50  # each gives a pair of opposite starts
BESIDE = 0.3  # in plausible moves
DECISIVE = 2 * RIVALRY  # a smaller gain in the objective does not overrule the user's choice of start


def _promising_start(mode: Mode) -> Floats | None:
    """The lowest end of cheap descents from scattered starts, unless one beside the mode is about as low.

    They hold the study effects at zero. Their seed is fixed, so that the mode depends on the problem alone.
    """
    space, indices = mode.space, np.arange(mode.space.size)
    layout, initial = Layout.of(space, mode.point), space.start(None)
    is_spread = np.array([parameter.is_spread for parameter in mode.problem.parameters])
    unseen = np.isin(indices, space.scale_pairs[:, 1]) & ~is_spread  # with the effects held
    scattered = np.isin(indices, layout.shared) & ~unseen & ~is_spread
    moves = np.outer(SPREADS, space.scales * scattered)
    moves *= np.random.default_rng(0).standard_normal(moves.shape)
    # On the way in from a poor start, a residual SD can grow until it explains the data away.
    tightened = [np.where(is_spread, initial - fall, mode.point) for fall in (0, 1)]

    def descend(start: Floats) -> tuple[float, Floats]:
        loss = Loss(space, held=True)
        if loss(start)[0] == math.inf:
            return math.inf, start
        run = Descent(loss, start, layout, BUDGET, scouting=True)
        return run.value, np.where(unseen, initial, run.point)

    with ThreadPoolExecutor(cores()) as pool:
        ends = list(pool.map(descend, [mode.point, *tightened, *(initial + moves), *(initial - moves)]))
    reach = np.select([scattered, is_spread], [BESIDE * space.scales, 1.0], math.inf)
    beside = [value for value, point in ends if np.all(abs(point - mode.point) < reach)]
    lowest, point = min(ends, key=lambda end: end[0])
    return point if lowest < min(beside, default=math.inf) - 1 else None


def best_mode(mode: Mode) -> tuple[Mode, tuple[str, ...]]:
    """`mode`, or one that is decisively better, with a note to say so. One that is a little better becomes a rival."""
    if (point := _promising_start(mode)) is not None:
        other = find_mode(mode.problem, start=mode.space.constrain(point), seed=0, for_sampling=mode.for_sampling)
        if (gain := mode.objective - other.objective) > DECISIVE:
            return other.following(mode), (
                f"The initial values led to a local optimum. A wider search found one that is better by {gain:.0f}, "
                "and the fit is from there.",
            )
        if gain > RIVALRY / 2:
            return replace(mode, rivals=(*mode.rivals, other.values)), ()
    return mode, ()
