"""Draws from the posterior: a short run of NUTS around the mode, extended or repeated if it was unsafe."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from admbayes.inference.centre import centred
from admbayes.inference.coordinates import Coordinates
from admbayes.inference.laplace import Loss
from admbayes.inference.mixing import mixing
from admbayes.inference.mode import Mode, Seed, find_mode
from admbayes.inference.problem import Problem
from admbayes.inference.ridge import Ridge
from admbayes.inference.space import Space
from admbayes.inference.target import Target
from admbayes.inference.tracing import is_rough, unfolded
from admbayes.kernels.native import Floats

SAFE_R_HAT, SAFE_ESS = 1.01, 400
CARE = ((150, 0.8), (150, 0.88), (400, 0.95), (600, 0.99))  # warm-up draws and target acceptance
MOST_RUNS = 4
RETRIES = 8  # the gradients for all later runs, as a multiple of the first run's
DEEPEST = 8  # doublings of a trajectory
WORTH_EXTENDING = 100  # ESS
LOW_RANK_UP_TO = 300  # dimensions


@dataclass(frozen=True)
class Chains:
    """`values` is shaped (chain, draw, value), and each of the sampler's `statistics` (chain, draw)."""

    problem: Problem
    values: Floats
    statistics: dict[str, np.ndarray]
    attempts: int = 1
    interrupted: bool = False

    @property
    def flat(self) -> Floats:
        return self.values.reshape(-1, self.values.shape[-1])

    @property
    def divergences(self) -> int:
        return int(self.statistics["diverging"].sum())

    @cached_property
    def mixing(self) -> tuple[Floats, Floats]:
        """The R-hat and bulk ESS of every value, with an inactive effect counted as perfect."""
        space = Space(self.problem)
        idle = np.append(np.zeros(space.size, bool), ~space.active.ravel())
        r_hat, ess = mixing(self.values)
        return np.where(idle, 1.0, np.nan_to_num(r_hat, nan=np.inf)), np.where(idle, np.inf, np.nan_to_num(ess))

    def statements(self) -> list[str]:
        r_hat, ess = self.mixing
        chains, draws, _ = self.values.shape
        return [
            f"{chains} chains of {draws} draws: largest R-hat {r_hat.max():.3f}, smallest ESS {ess.min():.0f}, "
            f"{self.divergences} divergences."
        ]

    def problems(self) -> list[str]:
        """Why the draws are unsafe to use, if they are."""
        (r_hat, ess), names, faults = self.mixing, self.problem.value_names, []
        if self.divergences:
            faults.append(f"{self.divergences} of {len(self.flat)} draws diverged")
        if r_hat.max() >= SAFE_R_HAT:
            faults.append(f"R-hat is {r_hat.max():.3f} for {names[r_hat.argmax()]} (safe: under {SAFE_R_HAT})")
        if ess.min() < SAFE_ESS:
            faults.append(f"ESS is {ess.min():.0f} for {names[ess.argmin()]} (safe: over {SAFE_ESS})")
        said = ["Sampling was interrupted: these are the draws made until then."] * self.interrupted
        if faults:
            cure = "Ask for more draws, give vague parameters tighter priors, or simplify the model."
            said.append(f"This posterior is unsafe to use: {'; '.join(faults)}. {cure}")
        return said


def _readapted(coordinates: Coordinates, chains: Chains) -> Coordinates:
    """Coordinates from the mean and covariance of a run's draws, where the mode's curvature has misled."""
    space, root = coordinates.space, coordinates.root
    points = space.unconstrain(chains.flat)
    points = points[np.isfinite(points).all(axis=1)]
    shared = points[:, root.layout.shared]
    if len(points) < 10 * (shared.shape[1] + 1) or not shared.size:
        return coordinates
    covariance = np.atleast_2d(np.cov(shared.T)) + 0.01 * root.shared @ root.shared.T
    root = replace(root, shared=np.linalg.cholesky(covariance))
    values = chains.flat.mean(axis=0)
    centre = np.median(points, axis=0)
    if Loss(space, values)(centre)[0] == np.inf:
        return coordinates
    around = Coordinates.around(space, centre, values, root).straightened(values)
    return around if coordinates.knees is None else around.in_variances()


def _pooled(first: Chains, second: Chains) -> Chains:
    """Every other draw of one run and then of the next."""
    from admbayes.inference.nuts import thinned

    def pairs(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        both = np.concatenate([one, other], axis=1)
        return both.reshape(len(both), -1, 2, *both.shape[2:])

    statistics = {name: pairs(array, second.statistics[name]) for name, array in first.statistics.items()}
    return replace(second, values=pairs(first.values, second.values)[:, :, -1].copy(), statistics=thinned(statistics))


def _shortfall(run: Chains) -> float:
    r_hat, ess = run.mixing
    return max(SAFE_ESS / max(ess.min(), 1), (r_hat.max() - 1) / (SAFE_R_HAT - 1)) + math.sqrt(run.divergences)


@dataclass(frozen=True)
class _Plan:
    """How to make the next run. If it `extends` the last, the two are pooled."""

    target: Target
    care: int = 0  # an index into CARE
    thin: int = 1
    low_rank: bool = False
    extends: bool = False

    def after(self, run: Chains, few: bool) -> "_Plan":
        """The cure for what was wrong with `run`. With `few` draws, poor mixing is no fault."""
        target, (r_hat, ess) = self.target, (run.mixing[0].max(), run.mixing[1].min())
        if isinstance(target, Coordinates) and not few and (ess < SAFE_ESS or r_hat >= SAFE_R_HAT):
            target = unfolded(target, insist=bool(ess < WORTH_EXTENDING))
        if target is self.target and not run.divergences and ess >= WORTH_EXTENDING / run.attempts:
            return replace(self, thin=self.thin * (1 + self.extends), extends=True)
        if isinstance(target, Coordinates):
            target = _readapted(target, run)
        care = max(min(self.care + bool(run.divergences), len(CARE) - 1), 2)
        thin = 2 if not few and ess < SAFE_ESS and not isinstance(target, Ridge) else 1
        return _Plan(target, care, thin, low_rank=target.size <= LOW_RANK_UP_TO)


def _first_plan(mode: Mode) -> _Plan:
    coordinates = centred(mode)
    # Only population models have spreads. The others are near enough to linear to have no ridges worth a search.
    if not any(parameter.is_spread for parameter in mode.problem.parameters):
        return _Plan(coordinates)
    coordinates = coordinates.in_variances()
    target = unfolded(coordinates)
    return _Plan(target, care=int(is_rough(target, coordinates)))


def approximate_draws(mode: Mode, n: int, rng: np.random.Generator) -> Floats:
    """`n` value vectors from the approximation that sampling starts with. Unlike the mode's own, it follows ridges."""
    target = _first_plan(mode).target
    return target.values(rng.standard_normal((n, target.size)))


def sample(
    problem: Problem, mode: Mode, *, draws: int = 1000, chains: int = 4, seed: Seed = None, progress: bool = True
) -> Chains:
    """Sample `problem`, starting around `mode`, which may be that of a problem with a slightly different likelihood."""
    from admbayes.inference.nuts import run_chains

    rng, space = np.random.default_rng(seed), Space(problem, sampling=True)
    if mode.problem is not problem or not np.array_equal(space.jacobians, mode.space.jacobians):
        mode = find_mode(problem, start=mode.values, seed=rng, for_sampling=True)
    # Whoever asks for very few draws cannot reach a safe ESS, and wants an answer soon.
    plan, few = _first_plan(mode), draws * chains < 2 * SAFE_ESS
    runs: list[Chains] = []
    budget, steps = math.inf, 1.0  # gradients left to each chain, and those of the last run's average iteration
    try:
        while len(runs) < MOST_RUNS:
            tune, acceptance = CARE[plan.care]
            iterations = tune + draws * plan.thin
            if budget < steps * iterations:
                break
            values, statistics, interrupted = run_chains(
                plan.target,
                chains=chains,
                draws=draws,
                thin=plan.thin,
                seed=int(rng.integers(2**63)),
                progress=progress,
                num_tune=tune,
                target_accept=acceptance,
                low_rank=plan.low_rank,
                maxdepth=round(min(math.log2(budget / iterations + 1), DEEPEST)),
            )
            if interrupted and runs:
                raise KeyboardInterrupt
            run = Chains(problem, values, statistics, len(runs) + 1, interrupted)
            steps = statistics["n_steps"].mean() / plan.thin
            budget = budget - steps * iterations if runs else min(RETRIES * max(steps, 7), 2**DEEPEST) * iterations
            runs.append(run := _pooled(runs[-1], run) if plan.extends else run)
            if interrupted or not run.problems() or (few and not run.divergences):
                return run
            plan = plan.after(run, few)
    except KeyboardInterrupt:
        if not runs:
            raise
        return replace(min(runs, key=_shortfall), attempts=len(runs), interrupted=True)
    return replace(min(runs, key=_shortfall), attempts=len(runs))
