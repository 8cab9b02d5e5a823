"""Choosing how finely to integrate, by measuring each candidate's error where the posterior is.

A constant error in the log likelihood is harmless. What moves a posterior is how the error varies across it: no
posterior mean moves by more than that SD, in units of its own SD.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from admbayes.inference.importance import RELIABLE_K, psis
from admbayes.integration.rules import MAX_NODES_PER_DIMENSION, GaussHermite, Rule, Sobol, SparseGrid
from admbayes.kernels.native import Floats
from admbayes.likelihood.population import PopulationLikelihood, Precision, finer_tolerance
from admbayes.moments.subjects import TOLERANCE

MOST_NODES = 32_768  # of a rule to fit with
MOST_CHECKING_NODES = 270_000
ACCEPTABLE = 0.15  # the error's SD over the posterior
_MOST_PRODUCT_DIMENSIONS = 6
_CHECKED_DRAWS = 200
_SPARE_WORK = 30_000  # nodes in all, below which a finer rule costs too little to matter


@dataclass(frozen=True)
class Choice:
    used: Precision
    finer: Precision
    error: float


def starting_rule(likelihood: PopulationLikelihood) -> Rule:
    """Cheap, but good enough to find the neighbourhood of the mode."""
    dimensions = max(map(len, likelihood.dimensions))
    return GaussHermite(7 if dimensions <= 2 else 4 if dimensions == 3 else 3) if dimensions <= 5 else Sobol(256)


def _more(count: int) -> int:
    return min(max(count + 2, count * 3 // 2), MAX_NODES_PER_DIMENSION)


class Search:
    """Errors at `points`, the first of which is the centre. With `anchored`, those that remain after anchoring.

    The log likelihood itself must be right at the first `exact` points, for as long as that is cheap.
    """

    def __init__(
        self, likelihood: PopulationLikelihood, points: Floats, anchored: bool = False, exact: int = 0
    ) -> None:
        self.likelihood, self.points, self.anchored, self.exact = likelihood, points, anchored, exact
        self.names = list(dict.fromkeys(name for names in likelihood.dimensions for name in names))
        self._arms = sum(len(group.arms) for group in likelihood.groups)
        self._seen: dict[Precision, Floats] = {}

    def size(self, rule: Rule) -> int:
        return max(rule.size(names) for names in self.likelihood.dimensions)

    def _values(self, precision: Precision) -> Floats:
        if precision not in self._seen:
            program = self.likelihood.program(precision)
            values = program.terms(self.points).sum(axis=1)
            if self.anchored:
                values -= (self.points - self.points[0]) @ program.gradient(self.points[0])[1]
            self._seen[precision] = values
        return self._seen[precision]

    def error(self, precision: Precision, finer: Precision) -> float:
        truth = self._values(finer)
        with np.errstate(invalid="ignore"):
            misses = np.where(np.isfinite(truth), self._values(precision) - truth, np.nan)
        if not np.isfinite(misses[np.isfinite(truth)]).all() or np.isnan(misses[0]):
            return math.inf
        spread = np.delete(misses, range(1, self.exact))
        error = float(np.nanstd(spread)) if len(spread) > 1 else abs(float(misses[0]))
        if self.exact and self.size(precision.rule) * self._arms < _SPARE_WORK:
            error = max(error, 8 * np.nanmax(np.abs(misses[: self.exact])) if len(spread) > 1 else error)
        return error

    def _product(self, target: float, at: Callable[[Rule], Precision]) -> Choice:
        """Gauss-Hermite, with more nodes along just the dimensions that need them."""
        counts = dict.fromkeys(self.names, 3)
        while True:
            rule, finer = GaussHermite(counts), GaussHermite({name: _more(count) for name, count in counts.items()})
            if self.size(rule) > MOST_NODES or self.size(finer) > MOST_CHECKING_NODES:
                return Choice(at(rule), at(finer), math.inf)
            error = self.error(at(rule), at(finer))
            growing = [name for name in counts if counts[name] < MAX_NODES_PER_DIMENSION // 1.5]
            if error <= target or not growing:
                return Choice(at(rule), at(finer), error)
            own = {x: self.error(at(rule), at(GaussHermite(counts | {x: _more(counts[x])}))) for x in growing}
            for name in growing:
                if own[name] >= min(max(own.values()), max(target / 2, max(own.values()) / 10)):
                    near = own[name] < 3 * target and counts[name] < 8
                    counts = counts | {name: counts[name] + 1 if near else _more(counts[name])}

    def _alternatives(self, below: int) -> Iterator[Rule]:
        rules = [*(Sobol(2**power) for power in range(7, 16)), *map(SparseGrid, range(3, 8))]
        return iter(sorted((rule for rule in rules if self.size(rule) < below), key=self.size))

    def cheapest(self, target: float, tolerances: tuple[float, ...] = (TOLERANCE,)) -> Choice:
        """The cheapest precision found whose error is within `target`; failing that, the best."""
        tolerance = tolerances[0]
        if self.likelihood.is_stepped:
            for tolerance in (*tolerances, 1e-7, 1e-8, 1e-9):
                trial = Precision(starting_rule(self.likelihood), tolerance)
                if not self.error(trial, finer_tolerance(trial)) > target / 3:
                    break

        def at(rule: Rule) -> Precision:
            return Precision(rule, tolerance)

        widest = max(map(len, self.likelihood.dimensions))
        best = self._product(target, at) if widest <= _MOST_PRODUCT_DIMENSIONS else None
        passed = best is not None and best.error <= target
        if widest > 2 or not passed:
            for rule in self._alternatives(self.size(best.used.rule) * 3 // 4 if best and passed else MOST_NODES + 1):
                many = max(16_384, min(16 * 2 ** math.ceil(math.log2(self.size(rule))), 262_144))
                finer = best.finer if best and passed else at(Sobol(many, seed=1))
                error = self.error(at(rule), finer)
                if best is None or error <= target or not (passed or error >= best.error):
                    best = Choice(at(rule), finer, error)
                if error <= target:
                    break
        assert best is not None
        return replace(best, finer=finer_tolerance(best.finer))


def plausible(likelihood: PopulationLikelihood, precision: Precision, draws: Floats) -> Floats:
    """The better three quarters of `draws`. A normal approximation strays where the posterior does not go."""
    values = np.nan_to_num(likelihood.program(precision).terms(draws).sum(axis=1), nan=-np.inf, neginf=-np.inf)
    best = np.argsort(-values)[: len(draws) * 3 // 4]
    return draws[best[np.isfinite(values[best])]]


def anchored(choice: Choice, points: Floats) -> Choice:
    """`choice` corrected, at the first of `points`, by its finer precision."""
    reach = 8 * np.sqrt(np.mean((points - points[0]) ** 2, axis=0))
    used = replace(choice.used, anchor=choice.finer, centre=tuple(points[0].tolist()), reach=tuple(reach.tolist()))
    return replace(choice, used=used)


def verified(likelihood: PopulationLikelihood, choice: Choice, draws: Floats) -> tuple[float, float, bool]:
    """Over posterior draws: the SD of the log weights towards the finer precision, their Pareto k, and a verdict."""
    some = draws[np.linspace(0, len(draws) - 1, min(_CHECKED_DRAWS, len(draws))).astype(int)]
    fine, used = (likelihood.program(precision).terms(some).sum(axis=1) for precision in (choice.finer, choice.used))
    misses = fine - used
    if np.isfinite(misses).mean() < 0.98:
        return math.inf, math.inf, False
    error, k = float(misses[np.isfinite(misses)].std()), psis(misses)[1]
    # The shape of a tail of weights that are all but equal says nothing.
    return error, k, error <= ACCEPTABLE and (k < RELIABLE_K or error <= ACCEPTABLE / 2 or len(some) < 100)
