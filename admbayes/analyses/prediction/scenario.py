"""A question put to a fit: whom it is about, the value vectors that answer it, and what must be said beside it."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from admbayes.analyses.arguments import generator
from admbayes.analyses.prediction.windows import outlasted
from admbayes.errors import InputError, unknown, warn
from admbayes.evidence.borrowing import needed_covariates, resolve_population
from admbayes.evidence.checks import listed
from admbayes.evidence.covariate_names import same_covariate
from admbayes.evidence.dose import Dose
from admbayes.evidence.population import Population, as_population
from admbayes.evidence.routes import resolve_doses
from admbayes.integration.rules import Rule, Sobol
from admbayes.kernels.native import Floats
from admbayes.likelihood.groups import positive_outputs
from admbayes.model.expression import Expr, walk
from admbayes.model.graph import every_expression
from admbayes.moments.design import Design, Series
from admbayes.moments.population import MomentProgram, Moments, fine_rule
from admbayes.moments.subjects import Arm

if TYPE_CHECKING:
    from admbayes.analyses.prediction.methods import PredictingFit

LEVELS = ("population", "new_study", "subject")
MOST_DRAWS = 100_000
_NODES_FOR_DRAWS, _NUMBERS_AT_POINT = 128, 2_000_000
_RUNAWAY = 1_000  # times the outputs after four doses: no real steady state is that high


def _without(names: Iterable[str], others: Collection[str]) -> list[str]:
    return [name for name in names if not any(same_covariate(name, other) for other in others)]


def _may_run_away(arm: Arm) -> bool:
    return not arm.equations.is_linear and any(dose.steady_state for dose in arm.design.doses)


def _size(moments: Moments) -> Floats:
    return np.sqrt(moments.mean**2 + moments.structural)


def _is(node: Expr, kind: str) -> bool:
    return node.op == "symbol" and node.kind == kind


class Scenario:
    """Its arms are all in source 0, whose effects and free values it overwrites in the value vectors."""

    def __init__(
        self, fit: "PredictingFit", population: Any, at: Mapping[str, Any] | None, source: str | None, seed: Any
    ) -> None:
        self.fit, self.layout, self.source = fit, fit.likelihood.layout, source
        self.structure, self.rng = self.layout.structure, generator(fit.settings.seed if seed is None else seed)
        if source is not None and source not in self.layout.sources:
            raise unknown("source", source, self.layout.sources)
        if not isinstance(at, Mapping | None):
            raise InputError(f'at is {at!r}. Give a mapping such as {{"WT": 70}}.')
        self._given, self._at = as_population(population), dict(at or {})
        self._populations: dict[tuple[str, ...], Population | None] = {}
        self.notes: list[str] = []
        self.beyond: list[str] = []
        self.cautions: list[str] = []
        self._asked: list[Dose] = []

    def doses(self, dose: Any) -> tuple[Dose, ...]:
        """Resolve all of a question's regimens before making its arms, which then share one population."""
        doses = resolve_doses(dose, self.structure)
        self._asked += doses
        return doses

    def population(self) -> Population | None:
        """A covariate that the question leaves out is as in the source, or in all the studies' subjects together."""
        doses = list({dose.per: dose for dose in self._asked}.values())
        needed = needed_covariates(self.structure, doses)
        if needed not in self._populations:
            given, studied = self._given, self.fit._studied(self.source)
            own = given.names if given else ()
            known = {*needed, *(name for each in studied.sizes for name in each.names)}
            missing = _without(needed, [*self._at, *own])
            for name in _without(self._at, [*known, *own]):
                raise unknown("covariate", name, needed, "at")
            if missing and (strangers := _without(own, known)):  # perhaps a misspelling, which must not be passed over
                raise InputError(
                    f"The population lacks {listed(missing)}, which is needed, and has {listed(strangers)}, which is "
                    "not. Rename it, or leave it out."
                )
            lender = studied.pooled(needed) if missing else None
            found, notes = resolve_population(given, self.structure, doses, at=self._at, stated=lender)
            said = [x.replace("reported", "given").replace("the stated population", "the studies") for x in notes]
            self.notes += [f"{note}." for note in said]
            if ignored := _without(self._at, needed):
                self.notes.append(f"The model does not read {listed(ignored)}.")
            self._populations[needed] = found
        return self._populations[needed]

    def arm(self, doses: tuple[Dose, ...], series: Sequence[Series], *, flag: bool = True) -> Arm:
        arm = Arm(self.layout, Design(doses, tuple(series), self.population()))
        if flag:
            self.flag(arm)
        return arm

    def check_windows(self, arm: Arm, reference: Arm | None = None) -> None:
        """Refuse an endless AUC that has no limit, and note a window that outlasts a steady state."""
        arms = [arm, reference] if reference else [arm]
        for series in arm.design.series:
            if series.exposure and series.exposure.kind == "auc" and series.exposure.end == math.inf:
                horizon = arm.design.solved_at(series).max()
                pair, point = [series, Series(series.output, np.array([horizon]))], self.fit.point_values[None]
                probes = [self.arm(each.design.doses, pair, flag=False) for each in arms]
                means = [self.rough_moments(probe, self.typical(point)).mean[0] for probe in probes]
                area, late = means[0] - sum(means[1:])
                if abs(late) * (horizon - series.exposure.start) > 0.01 * abs(area):
                    raise InputError(
                        f"{series.output} does not return to zero, so its AUC over all time has no limit. Give"
                        " window=(start, end)."
                    )
        self.cautions += [line for each in arms for line in outlasted(each.design.doses, arm.design.series)]

    def flag(self, arm: Arm) -> None:
        self.beyond += self.fit._studied(None).beyond(arm.design, arm.covariates)

    # Value vectors.

    def _placed(self, values: Floats, origins: Any, effects: Floats) -> Floats:
        """Source 0 takes the effects of `effects`, and its free values from `origins`, or else their average."""
        layout, placed = self.layout, values.copy()
        placed[:, len(layout.slots) :][:, : len(layout.effects)] = effects
        for name in layout.free_by_source:
            places = [layout.positions[f"{name}[{source}]"] for source in layout.sources]
            own = values[:, places]
            placed[:, places[0]] = own.mean(axis=1) if origins is None else own[np.arange(len(own)), origins]
        return placed

    def _effects(self, values: Floats, source: int) -> Floats:
        count = len(self.layout.effects)
        return values[:, len(self.layout.slots) + source * count :][:, :count]

    def typical(self, values: Floats) -> Floats:
        """For the typical study, or for the source that was named."""
        if self.source is None:
            return self._placed(values, None, np.zeros(1))
        index = self.layout.sources.index(self.source)
        return self._placed(values, index, self._effects(values, index))

    @property
    def varies(self) -> bool:
        return self.source is None and bool(self.layout.between)

    def new(self, values: Floats) -> Floats:
        """For a new study, or for new subjects of the source that was named."""
        if not self.varies:
            return self.typical(values)
        origins = self.rng.integers(len(self.layout.sources), size=len(values))
        fresh = self.fit.space.with_new_effects(values, self.rng) if self.layout.effects else values
        return self._placed(values, origins, self._effects(fresh, 0))

    def rough_moments(self, arm: Arm, values: Floats) -> Moments:
        """By the rule that the analysis was given, or else by a cheap one."""
        given = self.fit.analysis.integration
        # A product rule reaches subjects of one in a million, who may have no steady state.
        cheap = Sobol(_NODES_FOR_DRAWS) if _may_run_away(arm) else fine_rule([arm], _NODES_FOR_DRAWS)
        return MomentProgram([(arm, 0)], given if isinstance(given, Rule) else cheap)(values)[0]

    def ceiling(self, arm: Arm) -> float:
        """An output beyond this is that of a subject who is dosed faster than they can eliminate, and so never reaches
        a steady state. The solver gives them an arbitrary huge value."""
        if not _may_run_away(arm):
            return math.inf
        begun = tuple(
            replace(x, time=x.time - 3 * x.interval, additional=x.additional + 3, steady_state=False)
            if x.steady_state and x.interval
            else x
            for x in arm.design.doses
        )
        early = self.arm(begun, arm.design.series, flag=False)
        size = _size(self.rough_moments(early, self.typical(self.fit.point_values[None]))).max()
        return _RUNAWAY * size if size > 0 else math.inf

    def moments(self, arm: Arm, values: Floats) -> Moments:
        """The mean is infinite at a draw where some subjects have no steady state."""
        ceiling = self.ceiling(arm)
        found = self._corrected(arm, values, ceiling)
        return found._replace(mean=np.where(_size(found) > ceiling, np.copysign(np.inf, found.mean), found.mean))

    def _corrected(self, arm: Arm, values: Floats, ceiling: float) -> Moments:
        """Every draw takes a cheap rule, and is corrected by that rule's error at the fit's own point."""
        if isinstance(self.fit.analysis.integration, Rule):
            return self.rough_moments(arm, values)
        point = self.typical(self.fit.point_values[None])
        budget = int(np.clip(_NUMBERS_AT_POINT // len(arm.design.times), _NODES_FOR_DRAWS, 20_000))
        fine = MomentProgram([(arm, 0)], fine_rule([arm], budget), 1e-8)(point)[0]
        if ceiling < math.inf and not _size(fine).max() <= ceiling:
            return self.rough_moments(arm, values)
        rough = self.rough_moments(arm, np.vstack([point, values]))

        def scaled(cheap: Floats, exact: Floats) -> Floats:
            return cheap[1:] * np.divide(exact, cheap[:1], out=np.ones(exact.shape), where=cheap[:1] > 0)

        positive = all(x.output in positive_outputs(self.structure) and x.baseline is None for x in arm.design.series)
        mean = scaled(rough.mean, fine.mean) if positive else rough.mean[1:] + fine.mean - rough.mean[0]
        structural = scaled(rough.structural, fine.structural)
        noise = scaled(rough.variance - rough.structural, fine.variance - fine.structural)
        return Moments(mean, structural + noise, structural)

    def solved(self, *results: Floats) -> Any:
        """Which draws, on the first axis, have a solution throughout."""
        kept = np.logical_and.reduce([np.isfinite(part).reshape(len(part), -1).all(axis=1) for part in results])
        endless = any(np.isinf(part).any() for part in results) and any(x.steady_state for x in self._asked)
        if endless:
            cause = "Some subjects are dosed faster than they can eliminate, and never reach a steady state"
            if kept.mean() < 0.9:
                raise InputError(f"{cause}. Give a number of doses with `additional`, or use find_dose.")
            warn(f"{cause}. The {np.sum(~kept)} of {kept.size} draws with such subjects were left out.")
        elif kept.mean() < 0.5:
            raise InputError("The model cannot be solved for this regimen. Check the dose, the times and their units.")
        elif not kept.all():
            warn(f"The model could not be solved at {np.sum(~kept)} of {kept.size} draws, which were left out.")
        return kept

    # Words.

    def _about_studies(self, level: str) -> list[str]:
        layout, said = self.layout, []
        if self.source is not None:
            return [f"The study effects are those of {self.source}."] * bool(layout.between)
        for name in layout.free_by_source:
            taken = "their average" if level == "population" else "that of one of them, at random"
            said.append(f"Each source has its own {name}, and this takes {taken}. reference= cancels an added one.")
        if level == "population":
            return said
        if layout.between:
            said.append(f"Between studies, these vary: {', '.join(layout.between)}.")
        else:
            said.append("The fit has no study effects, so no variation between studies is included.")
        moved = {*layout.between, *self._thetas_shifted()}
        equal = [x.name for x in layout.slots if x.kind in ("theta", "sd", "cor") and x.name not in moved]
        return said + [f"Held equal across studies: {', '.join(equal)}."] * bool(equal)

    def _thetas_shifted(self) -> list[str]:
        """An effect on a random effect moves its typical value: the theta of `theta + eta` or `theta * exp(eta)`."""
        chains: dict[Expr, list[Expr]] = {}
        for node in walk(every_expression(self.structure)):  # operands come before what holds them
            if node.op in ("add", "mul"):
                chains[node] = [x for arg in node.args for x in (chains[arg] if arg.op == node.op else [arg])]
        found = []
        for node, operands in chains.items():
            if node.op == "mul":  # a bare eta among factors is scaled by the others, and does not shift them
                operands = [x.args[0] if x.op == "exp" else x for x in operands if x.op == "exp" or _is(x, "theta")]
            if any(_is(x, "eta") and x.name in self.layout.effects for x in operands):
                found += [x.name for x in operands if _is(x, "theta")]
        return found

    def remarks(self, level: str) -> list[str]:
        """What to print with the answer. Extrapolation is raised as a warning too."""
        said = [*self._about_studies(level), *dict.fromkeys(self.notes)]
        if self.beyond:
            said.append(f"This extrapolates: {'; '.join(dict.fromkeys(self.beyond))}.")
            warn(said[-1])
        for caution in dict.fromkeys(self.cautions):
            said.append(caution)
            warn(caution)
        if self.fit.warnings:
            said.append("The fit itself has warnings. Print it to see them.")
        return said
