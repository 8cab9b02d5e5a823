"""Choosing how finely to integrate, by measuring each candidate's error where the posterior is.

A constant error in the log likelihood is harmless. What moves a posterior is how the error varies across it: no
posterior mean moves by more than that SD, in units of its own SD.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from admbayes.inference.importance import RELIABLE_K, psis
from admbayes.integration.rules import MAX_NODES_PER_DIMENSION, GaussHermite, ProductGrid, Rule, Sobol, SparseGrid
from admbayes.kernels.native import Floats
from admbayes.likelihood.population import PopulationLikelihood, Precision, finer_tolerance

MOST_NODES = 32_768  # of a rule to fit with
MOST_CHECKING_NODES = 270_000
ACCEPTABLE = 0.15  # how far a posterior mean may be moved, in posterior SDs
_MOST_ERROR = 0.5  # the error's SD over the posterior, beyond which weights no longer show what it moves
_MOST_PRODUCT_DIMENSIONS = 6
_CHECKED_DRAWS, _FEWEST_POINTS = 200, 5
_CHECKING_WORK, _STEPPED_COST = 25_000_000, 20  # nodes in all, about a second; an ODE solution counts as several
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
    return count + 2 if count < 7 else 2 * count - 1


class Search:
    """Errors at `points`, the first of which is the centre. With `anchoring`, a rule may be corrected there.

    The log likelihood itself must be right at the first `exact` points, for as long as that is cheap.
    """

    def __init__(
        self, likelihood: PopulationLikelihood, points: Floats, anchoring: bool = False, exact: int = 0
    ) -> None:
        self.likelihood, self.anchoring, self.exact = likelihood, anchoring, exact
        self.points = points[np.isfinite(points).all(axis=1)]
        self.names = list(dict.fromkeys(name for names in likelihood.dimensions for name in names))
        self._arms = sum(len(group.arms) for group in likelihood.groups)
        self._seen: dict[Precision, Floats] = {}

    def size(self, rule: Rule) -> int:
        return max(rule.size(names) for names in self.likelihood.dimensions)

    def _values(self, precision: Precision) -> Floats:
        """The log likelihood at each point; and in a second row, if anchoring is allowed, that less its slope."""
        if precision not in self._seen:
            program = self.likelihood.program(precision)
            values = [program.terms(self.points).sum(axis=1)]
            if self.anchoring:
                values.append(values[0] - (self.points - self.points[0]) @ program.gradient(self.points[0])[1])
            self._seen[precision] = np.array(values)
        return self._seen[precision]

    def _errors(self, precision: Precision, finer: Precision) -> Floats:
        """Infinite if `precision` fails where `finer` does not, and NaN if `finer` fails too often to tell."""
        truth = self._values(finer)
        with np.errstate(invalid="ignore"):
            misses = self._values(precision) - truth
        usable = np.isfinite(truth[0])
        if usable.sum() < min(len(usable), _FEWEST_POINTS):
            return np.array([math.nan])
        if not np.isfinite(misses[0, usable]).all():
            return np.array([math.inf])
        if len(usable) == 1:
            return np.abs(misses[:, 0])
        exact = np.arange(len(usable)) < self.exact
        errors = np.nan_to_num(misses[:, usable & (~exact | (np.arange(len(usable)) == 0))].std(axis=1), nan=math.inf)
        if self.exact and self.size(precision.rule) * self._arms < _SPARE_WORK:
            return np.maximum(errors, 8 * np.abs(misses[0, usable & exact]).max(initial=0))
        return errors

    def error(self, precision: Precision, finer: Precision) -> float:
        return float(self._errors(precision, finer).min())

    def _anchored(self, choice: Choice) -> Choice:
        """Anchored where that helps. Near a kink, the slope at one point is too rough to."""
        if not self.anchoring or self._errors(choice.used, choice.finer).argmin() == 0:
            return choice
        centre, reach = self.points[0], 8 * np.sqrt(np.mean((self.points - self.points[0]) ** 2, axis=0))
        used = replace(choice.used, anchor=choice.finer, centre=tuple(centre.tolist()), reach=tuple(reach.tolist()))
        return replace(choice, used=used)

    def _product(self, target: float, at: Callable[[Rule], Precision]) -> Choice:
        """A product rule, with more nodes along just the dimensions that need them."""
        counts, best = dict.fromkeys(self.names, 3), None
        while True:
            rule, finer = ProductGrid(counts), ProductGrid({name: _more(count) for name, count in counts.items()})
            if best and (self.size(rule) > MOST_NODES or self.size(finer) > MOST_CHECKING_NODES):
                return best
            error = self.error(at(rule), at(finer))
            if math.isnan(error):  # more nodes would only reach further into where the model cannot be solved
                return best or Choice(at(rule), at(finer), math.inf)
            best = Choice(at(rule), at(finer), error)
            if best.error <= target:
                lighter = (at(ProductGrid(counts, dropped)) for dropped in (1e-4, 1e-6) if self.size(rule) > 100)
                thinned = (Choice(x, at(finer), self.error(x, at(finer))) for x in lighter)
                return next((choice for choice in thinned if choice.error <= target), best)
            own = {x: self.error(at(rule), at(ProductGrid(counts | {x: _more(counts[x])}))) for x in counts}
            own = {name: np.nan_to_num(error, nan=math.inf) for name, error in own.items()}
            worst = max(own.values())
            for name, count in list(counts.items()):
                if own[name] >= min(worst, max(target / 2, worst / 4)):
                    if _more(_more(count)) > MAX_NODES_PER_DIMENSION:
                        return best
                    counts[name] = count + max(1, count // 3) if own[name] < 3 * target else _more(count)

    def _alternatives(self, below: int) -> Iterator[Rule]:
        rules = [*(Sobol(2**power) for power in range(7, 16)), *map(SparseGrid, range(3, 8))]
        return iter(sorted((rule for rule in rules if self.size(rule) < below), key=self.size))

    def cheapest(self, target: float, tolerances: tuple[float, ...] = (1e-6,)) -> Choice:
        """The cheapest precision found whose error is within `target`; failing that, the best."""
        tolerance, solver_error = tolerances[0], 0.0
        if self.likelihood.is_stepped:
            for tolerance in (*tolerances, 1e-7, 1e-8, 1e-9):
                trial = Precision(starting_rule(self.likelihood), tolerance)
                if not (solver_error := self.error(trial, finer_tolerance(trial))) > target / 3:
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
                if math.isnan(error):
                    best = best or Choice(at(rule), finer, math.inf)
                    break
                if best is None or error <= target or not (passed or error >= best.error):
                    best = Choice(at(rule), finer, error)
                if error <= target:
                    break
        assert best is not None
        # A tighter tolerance doubles the cost of every check, so it joins them only if it could matter.
        return self._anchored(replace(best, finer=finer_tolerance(best.finer)) if solver_error > target / 100 else best)


class Check(NamedTuple):
    error: float  # the SD of the log weights
    shift: float  # of the mean that they move most, in its SDs
    k: float
    passed: bool


def verified(likelihood: PopulationLikelihood, choice: Choice, draws: Floats) -> Check:
    """Reweight posterior draws to the finer precision, and see what moves."""
    programs = [likelihood.program(precision) for precision in (choice.finer, choice.used)]

    def checked(count: int) -> Check:
        some = draws[np.linspace(0, len(draws) - 1, min(count, len(draws))).astype(int)]
        fine, used = (program.terms(some).sum(axis=1) for program in programs)
        return _check(some, fine - used)

    first = checked(_CHECKED_DRAWS)
    nodes = likelihood.largest_node_count(choice.finer.rule) * sum(len(group.arms) for group in likelihood.groups)
    affordable = min(_CHECKING_WORK // (nodes * (_STEPPED_COST if likelihood.is_stepped else 1)), 10 * _CHECKED_DRAWS)
    # A rule is often at its worst in a thin tail of the posterior, which a few draws miss or overstate.
    in_doubt = ACCEPTABLE / 1.5 < first.error < 2 * _MOST_ERROR and affordable > _CHECKED_DRAWS
    return checked(affordable) if in_doubt else first


def _check(draws: Floats, misses: Floats) -> Check:
    if np.isfinite(misses).mean() < 0.98:
        return Check(math.inf, math.inf, math.inf, False)
    error, (logs, k) = float(misses[np.isfinite(misses)].std()), psis(misses)
    shift = float(np.max(np.abs(np.exp(logs) @ draws - draws.mean(axis=0)) / np.maximum(draws.std(axis=0), 1e-300)))
    # The shape of a tail of weights that are all but equal says nothing.
    reliable = error <= ACCEPTABLE or (k < RELIABLE_K and error <= _MOST_ERROR)
    return Check(error, shift, k, reliable and shift <= ACCEPTABLE)
