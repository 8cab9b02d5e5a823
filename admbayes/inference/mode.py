"""The mode of a problem, with its history and the Laplace approximation around it."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from admbayes.errors import InputError
from admbayes.inference.coordinates import Coordinates
from admbayes.inference.curvature import Curvature, Layout
from admbayes.inference.laplace import Loss
from admbayes.inference.optimiser import Descent, difference_steps
from admbayes.inference.problem import Problem
from admbayes.inference.space import Space
from admbayes.kernels.native import Floats
from admbayes.kernels.threads import cores

if TYPE_CHECKING:
    import pandas as pd

type Seed = int | np.random.SeedSequence | np.random.Generator | None

RIVALRY = 8.0  # another optimum whose objective is this close may hold a share of the posterior
AGREEMENT = 0.01  # restarts whose objectives are this close found the same optimum
SCOUTS, SCOUTING_BUDGET = 4, 40


@dataclass
class Mode:
    """`values` holds the parameters and the effects at the mode. `objective` is -2 times the log posterior there.

    `path` has a row per step: the restart, the iteration, the objective, then the unconstrained parameters.
    """

    problem: Problem
    point: Floats
    values: Floats
    objective: float
    path: Floats
    converged: bool
    boundary: NDArray[np.bool_]
    for_sampling: bool = False
    measured: Curvature | None = field(default=None, repr=False)
    rivals: tuple[Floats, ...] = field(default=(), repr=False)  # value vectors where other descents ended nearly as low

    @cached_property
    def space(self) -> Space:
        return Space(self.problem, sampling=self.for_sampling)

    @property
    def history(self) -> "pd.DataFrame":
        import pandas as pd

        steps = pd.DataFrame(self.path[:, :3], columns=["restart", "iteration", "objective"])
        parameters = pd.DataFrame(self.space.constrain(self.path[:, 3:]), columns=self.space.names)
        return pd.concat([steps.astype({"restart": int, "iteration": int}), parameters], axis=1)

    @property
    def curvature(self) -> Curvature:
        """The Hessian of half the objective, on the unconstrained scale."""
        if self.measured is None:
            loss, layout = Loss(self.space, self.values), Layout.of(self.space, self.point)
            for central in (False, True):
                steps = difference_steps(loss, self.measured)
                self.measured = Curvature.measure(loss, self.point, steps, layout, central)
                self.measured = self.measured.sharpened(loss, self.point, self.space.scales)
        assert self.measured is not None
        return self.measured

    @cached_property
    def coordinates(self) -> Coordinates:
        """Coordinates in which the Laplace approximation is standard normal. Estimates on a bound stay there."""
        # Along a flat direction there is no approximation: stay within a few plausible moves.
        root = self.curvature.root(self.space.scales * ~self.boundary, floor=0.01)
        return Coordinates.around(Space(self.problem, sampling=True), self.point, self.values, root)

    def draws(self, n: int, rng: np.random.Generator) -> Floats:
        """`n` value vectors from the Laplace approximation."""
        return self.coordinates.values(rng.standard_normal((n, self.coordinates.size)))

    def weighted_draws(self, n: int, rng: np.random.Generator, *, nu: float = math.inf) -> tuple[Floats, Floats]:
        """Such draws with their log importance weights for the posterior. A finite `nu` gives them Student's tails."""
        white = rng.standard_normal((n, self.coordinates.size))
        if math.isinf(nu):
            proposal = -0.5 * np.square(white).sum(axis=1)
        else:
            white /= np.sqrt(rng.chisquare(nu, (n, 1)) / nu)
            proposal = -0.5 * (nu + white.shape[1]) * np.log1p(np.square(white).sum(axis=1) / nu)
        values, densities = self.coordinates.values_and_densities(white)
        return values, densities - proposal

    def following(self, earlier: "Mode") -> "Mode":
        """With this descent's steps added to those of the last restart of an `earlier` one."""
        path = self.path.copy()
        path[:, 0], path[:, 1] = earlier.path[-1, 0], earlier.path[-1, 1] + 1 + np.arange(len(path))
        return replace(self, path=np.vstack([earlier.path, path]))

    @property
    def restart_objectives(self) -> Floats:
        return self.path[np.append(np.diff(self.path[:, 0]) != 0, True), 2]

    def statements(self) -> list[str]:
        """What went well, in words."""
        ends = self.restart_objectives
        said = ["The optimiser converged."] if self.converged else []
        return said + [f"All {len(ends)} restarts agree."] * bool(len(ends) > 1 and np.ptp(ends) <= AGREEMENT)

    def problems(self) -> list[str]:
        """What the user must know before trusting the estimates."""
        said, ends = [], self.restart_objectives
        if not self.converged:
            said.append(
                "The optimiser did not converge, so these estimates are not an optimum. "
                "Raise max_evaluations if you set it, start from other values, or simplify the model."
            )
        if np.ptp(ends) > AGREEMENT:
            said.append(
                f"The restarts disagree: {np.sum(ends <= ends.min() + AGREEMENT)} of {len(ends)} reached the best "
                f"objective, and the worst ended {np.ptp(ends):.3g} above it. There may be a better optimum still: "
                "use more restarts."
            )
        return said + self.boundaries()

    def boundaries(self) -> list[str]:
        said = []
        for i in np.flatnonzero(self.boundary):
            bound = min(self.space.lower[i], self.space.upper[i], key=lambda end: abs(end - self.values[i]))
            said.append(
                f"{self.space.names[i]} sits on its boundary at {bound:g}, so it has no standard error. "
                "Fix it there or remove it from the model."
            )
        return said


def _usable_start(space: Space, point: Floats, values: Floats | None, rng: np.random.Generator) -> tuple[Loss, Floats]:
    loss = Loss(space, values)
    for spread in (0.0, *np.geomspace(0.05, 3, 60)):
        tried = point + spread * space.scales * rng.standard_normal(space.size)
        if loss(tried)[0] < math.inf:
            return loss, tried
    problem, parameters = space.problem, space.constrain(point)
    terms = problem.likelihood(np.concatenate([parameters, np.zeros(space.active.size)]))[2]
    failing = [label for label, term in zip(problem.terms.labels, terms, strict=True) if not np.isfinite(term)]
    starts = ", ".join(f"{name} = {value:.4g}" for name, value in list(zip(space.names, parameters, strict=True))[:20])
    raise InputError(
        f"The likelihood{' of ' + ', '.join(failing[:5]) if failing else ''} cannot be computed at the initial values "
        f"({starts}), nor at 60 points around them. Give initial values nearer the data, and check the units and doses."
    )


def _start_around(space: Space, centre: Floats, spread: float, rng: np.random.Generator) -> tuple[Loss, Floats]:
    for shrink in (*0.7 ** np.arange(20), 0.0):
        loss, point = Loss(space), centre + shrink * spread * space.scales * rng.normal(size=space.size)
        if loss(point)[0] < math.inf:
            break
    return loss, point


def _scouted(run: Descent) -> list[Descent]:
    """A heavy-tailed likelihood has local optima that write off different studies as outliers. So descend from a few
    other starts as well, and carry on from one that ends lower. Their seed is fixed, so that the mode is too.
    The descent to keep comes first."""

    def scout(seed: int) -> Descent:
        start = _start_around(run.loss.space, run.path[0][1], 0.5, np.random.default_rng(seed))
        return Descent(*start, run.layout, SCOUTING_BUDGET, scouting=True)

    with ThreadPoolExecutor(cores()) as pool:
        every = [run, *pool.map(scout, range(SCOUTS))]
    best = min(every, key=lambda each: each.value)
    if best.value > run.value - AGREEMENT:
        return every
    best = Descent(best.loss, best.point, run.layout, math.inf)
    best.path = run.path + best.path
    return [best, *every]


def find_mode(
    problem: Problem,
    *,
    start: Floats | None = None,
    restarts: int = 1,
    restart_sd: float = 0.5,
    seed: Seed = None,
    max_evaluations: int | None = None,
    for_sampling: bool = False,
) -> Mode:
    """The best of `restarts` descents: the first from `start` (a value vector), the others from around it.

    `max_evaluations` limits each descent's trial points. `for_sampling` finds the sampler's start, less exactly.
    """
    if not problem.parameters:
        raise InputError("Every parameter is fixed, so there is nothing to estimate. Free at least one.")
    space = Space(problem, sampling=for_sampling)
    generators = np.random.default_rng(seed).spawn(restarts)
    first = _usable_start(space, space.start(start), start, generators[0])
    layout = Layout.of(space, first[1])

    def descend(restart: int) -> Descent:
        begun = _start_around(space, first[1], restart_sd, generators[restart]) if restart else first
        return Descent(*begun, layout, max_evaluations or math.inf)

    if restarts == 1:
        run = descend(0)
        every = _scouted(run) if run.loss.heavy_tailed and start is None and max_evaluations is None else [run]
        runs = every[:1]
    else:
        with ThreadPoolExecutor(cores()) as pool:
            every = runs = list(pool.map(descend, range(restarts)))
    lowest = min(run.value for run in runs)
    best = max((run for run in runs if run.value <= lowest + 1e-5), key=lambda run: run.converged)
    path = np.array(
        [np.append((r, i, 2 * loss), at) for r, run in enumerate(runs) for i, (loss, at) in enumerate(run.path)]
    )
    values = best.loss.solve(best.point)[2]
    rivals = tuple(
        np.append(space.constrain(run.point), run.loss.values[space.size :])
        for run in every
        if run is not best and 2 * (run.value - best.value) < RIVALRY
    )
    found = best.point, values, 2 * best.value, path, best.converged, best.boundary
    return Mode(problem, *found, for_sampling, best.curvature, rivals)
