"""Where a question goes beyond the doses, times and subjects that the studies had."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from admbayes.diagnostics.profiles import enrolled
from admbayes.evidence.checks import listed
from admbayes.evidence.dose import Dose
from admbayes.evidence.margins import Categorical
from admbayes.evidence.population import Population
from admbayes.likelihood.groups import Group
from admbayes.moments.design import Design, Series

_SLACK = 1.02
_POOLED_SUBJECTS = 20_000


def amount_of(dose: Dose, population: Population | None) -> float:
    """What an average subject is given."""
    return dose.amount * (population.mean(dose.per) if dose.per and population else 1)


def _amounts(doses: Sequence[Dose], population: Population | None) -> dict[tuple[str | None, float], float]:
    """By compartment and time of the first dose."""
    amounts: dict[tuple[str | None, float], float] = defaultdict(float)
    for dose in doses:
        if dose.amount:
            amounts[dose.compartment, dose.time] += amount_of(dose, population)
    return amounts


def _is_repeated(doses: Sequence[Dose]) -> bool:
    given = [dose for dose in doses if dose.amount]
    return len({dose.time for dose in given}) > 1 or any(dose.additional or dose.steady_state for dose in given)


def _last_time(series: Series) -> float:
    """A peak that is sought over all time comes early, so it says nothing of the late curve."""
    if series.exposure and series.exposure.kind == "auc":
        return series.exposure.end
    return float(series.times.max())


class Studied:
    """The range of the evidence."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.sizes: dict[Population, float] = defaultdict(float)
        self._amounts: dict[str | None, list[float]] = defaultdict(list)
        self._last: dict[str, float] = {}
        self._repeated = self._placebo = False
        for group in groups:
            design, population = group.arms[0].design, enrolled(group)
            if population:
                self.sizes[population] += group.studies[0].n.max()
            for (compartment, _), amount in (amounts := _amounts(design.doses, population)).items():
                self._amounts[compartment].append(amount)
            self._placebo |= not amounts
            self._repeated |= _is_repeated(design.doses)
            for series in design.series:
                self._last[series.output] = max(self._last.get(series.output, -math.inf), _last_time(series))
        self._ranges: dict[str, tuple[float, float]] = {}

    def pooled(self, names: Sequence[str]) -> Population:
        """One population with the spread of all the studies' subjects, in those of `names` that they describe."""
        having = {population: n for population, n in self.sizes.items() if {*names} & {*population.names}}
        if len(having) < 2:
            return next(iter(having), Population())
        rng, total = np.random.default_rng(0), sum(having.values())
        samples = [pd.DataFrame(x.sample(math.ceil(_POOLED_SUBJECTS * n / total), rng)) for x, n in having.items()]
        table = pd.concat(samples).filter(names)
        levels = {x for each in having for x, margin in each.margins.items() if isinstance(margin, Categorical)}
        return Population(table.astype(dict.fromkeys(levels & {*table}, "category")))

    def beyond(self, design: Design, covariates: Sequence[str]) -> list[str]:
        """A phrase for each way in which `design` lies outside that range."""
        found = [*self._doses(design), *self._times(design)]
        return found + [x for name in covariates if design.population for x in self._covariate(name, design.population)]

    def _doses(self, design: Design) -> Iterator[str]:
        for (compartment, _), amount in _amounts(design.doses, design.population).items():
            if not (studied := self._amounts.get(compartment)):
                yield "no study gave a dose" + (f" into {compartment}" if compartment else "")
            elif amount > _SLACK * max(studied) or (_SLACK * amount < min(studied) and not self._placebo):
                low, high = 0 if self._placebo else min(studied), max(studied)
                span = f"{low:.4g} to {high:.4g}" if low < high else f"{high:.4g}"
                yield f"the dose is {'higher' if amount > high else 'lower'} than any that was studied ({span})"
        if _is_repeated(design.doses) and not self._repeated:
            yield "only single doses were studied"

    def _times(self, design: Design) -> Iterator[str]:
        for series in design.series:
            if series.output not in self._last:
                yield f"no study measured {series.output}"
            elif _last_time(series) > (last := self._last[series.output]) + 1e-9 * abs(last):
                yield f"no study measured {series.output} after time {last:g}"

    def _covariate(self, name: str, asked: Population) -> Iterator[str]:
        """Flagged when over a tenth of the subjects lie outside the central 95% of every study's."""
        having = [population for population in self.sizes if name in population.names]
        if not having or asked in having:
            return
        if all(levels := [population.levels(name) for population in having]):
            seen = {level for each in levels for level in each or ()}
            if not {*(asked.levels(name) or asked.quantile(name, [0.1, 0.9]))} <= seen:
                yield f"the studies have {name} only at {listed(sorted(seen))}"
            return
        if name not in self._ranges:
            ends = np.array([population.quantile(name, [0.025, 0.975]) for population in having])
            self._ranges[name] = ends.min(), ends.max()
        (low, high), ends = self._ranges[name], asked.quantile(name, [0.1, 0.9])
        if ends[0] < low - 1e-9 * abs(low) or ends[1] > high + 1e-9 * abs(high):
            yield f"the studies have {name} from {low:.4g} to {high:.4g} only"
