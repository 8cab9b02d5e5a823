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

PAIRS, SPREAD, BUDGET = 6, 2.0, 50
DECISIVE = 2 * RIVALRY  # a smaller gain in the objective does not overrule the user's choice of start


def _far_ends(mode: Mode) -> list[Floats]:
    """Where cheap descents from scattered starts end, if lower than one from the mode; the lowest first.

    They hold the study effects at zero. Their seed is fixed, so that the mode depends on the problem alone.
    """
    space = mode.space
    layout = Layout.of(space, mode.point)
    scattered = np.isin(np.arange(space.size), layout.shared) & ~np.isin(np.arange(space.size), space.scale_pairs[:, 1])
    scattered &= [not parameter.is_spread for parameter in mode.problem.parameters]
    moves = SPREAD * space.scales * scattered * np.random.default_rng(0).standard_normal((PAIRS, space.size))
    initial = space.start(None)

    def descend(start: Floats) -> tuple[float, Floats]:
        loss = Loss(space, held=True)
        if loss(start)[0] == math.inf:
            return math.inf, start
        run = Descent(loss, start, layout, BUDGET, scouting=True)
        return run.value, np.where(scattered, run.point, initial)

    with ThreadPoolExecutor(cores()) as pool:
        (here, _), *ends = pool.map(descend, [mode.point, *(initial + moves), *(initial - moves)])
    return [point for value, point in sorted(ends, key=lambda end: end[0]) if value < here - 1]


def best_mode(mode: Mode) -> tuple[Mode, tuple[str, ...]]:
    """`mode`, or one that is decisively better, with a note to say so. One that is a little better becomes a rival."""
    for point in _far_ends(mode)[:1]:
        other = find_mode(mode.problem, start=mode.space.constrain(point), seed=0, for_sampling=mode.for_sampling)
        if (gain := mode.objective - other.objective) > DECISIVE:
            return other.following(mode), (
                f"The initial values led to a local optimum. A wider search found one that is better by {gain:.0f}, "
                "and the fit is from there.",
            )
        if gain > RIVALRY / 2:
            return replace(mode, rivals=(*mode.rivals, other.values)), ()
    return mode, ()
