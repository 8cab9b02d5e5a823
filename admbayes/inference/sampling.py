"""Draws from the posterior: a short run of NUTS around the mode, repeated with more care if it was unsafe."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from admbayes.inference.centre import centred
from admbayes.inference.coordinates import Coordinates
from admbayes.inference.laplace import Loss
from admbayes.inference.mixing import mixing
from admbayes.inference.mode import Mode, Seed, find_mode
from admbayes.inference.problem import Problem
from admbayes.inference.space import Space
from admbayes.kernels.native import Floats

SAFE_R_HAT, SAFE_ESS = 1.01, 400
# Warm-up draws and target acceptance of each attempt.
ATTEMPTS = ((150, 0.8), (400, 0.95), (600, 0.99))
MOST_THINNING = 3  # more at each attempt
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
    return Coordinates.around(space, centre, values, root).straightened(values)


def sample(
    problem: Problem, mode: Mode, *, draws: int = 1000, chains: int = 4, seed: Seed = None, progress: bool = True
) -> Chains:
    """Sample `problem`, starting around `mode`, which may be that of a problem with a slightly different likelihood."""
    from admbayes.inference.nuts import run_chains

    rng, space = np.random.default_rng(seed), Space(problem, sampling=True)
    if mode.problem is not problem or not np.array_equal(space.jacobians, mode.space.jacobians):
        mode = find_mode(problem, start=mode.values, seed=rng, for_sampling=True)
    coordinates, thin = centred(mode), 1
    runs: list[Chains] = []
    for tune, acceptance in ATTEMPTS:
        try:
            values, statistics, interrupted = run_chains(
                coordinates,
                chains=chains,
                draws=draws,
                thin=thin,
                seed=int(rng.integers(2**63)),
                progress=progress,
                num_tune=tune,
                target_accept=acceptance,
                low_rank=bool(runs) and coordinates.size <= LOW_RANK_UP_TO,
            )
        except KeyboardInterrupt:
            if not runs:
                raise
            interrupted = True
        if interrupted and runs:
            return replace(runs[-1], interrupted=True)
        run = Chains(problem, values, statistics, len(runs) + 1, interrupted)
        runs.append(run)
        # Whoever asks for very few draws cannot reach a safe ESS, and wants an answer soon.
        if interrupted or not run.problems() or (draws * chains < 2 * SAFE_ESS and not run.divergences):
            return run
        thin = int(
            np.clip(np.ceil(thin * 1.5 * SAFE_ESS / max(run.mixing[1].min(), 1)), thin, MOST_THINNING * len(runs))
        )
        thin = 1 if draws * chains < 2 * SAFE_ESS else max(thin, 1 + (run.mixing[0].max() >= SAFE_R_HAT))
        coordinates = _readapted(coordinates, run)
    return runs[-1]
