"""Choosing a dose by the chance of reaching a target."""

import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from admbayes.analyses.arguments import whole_number
from admbayes.analyses.prediction.extrapolation import amount_of
from admbayes.analyses.prediction.predict import Prediction
from admbayes.analyses.prediction.scenario import LEVELS, MOST_DRAWS, Scenario
from admbayes.analyses.prediction.windows import EXPOSURES, exposure_series
from admbayes.errors import InputError, unknown
from admbayes.evidence.checks import interval, listed, number
from admbayes.evidence.dose import Dose, last_interval
from admbayes.evidence.prepare import resolve_output
from admbayes.integration.nodes import node_set
from admbayes.integration.rules import Sobol
from admbayes.kernels.native import Floats
from admbayes.moments.design import Series
from admbayes.moments.simulation import Simulator
from admbayes.moments.subjects import Arm

_MOST_DOSES = 1_000
_SUBJECTS, _SETS = 256, 16  # each set of quasi-random subjects serves its share of the draws


@dataclass(frozen=True)
class Target:
    """A subject's "auc", "cmax" or "trough" over `window`, or their "value" at `time`, between `lower` and `upper`.

    It is judged on the subject's own curve, free of residual error. The window is by default the last dosing interval,
    or all the time after a single dose. The trough is the value at the window's end, before any dose given then.
    """

    kind: str
    _: KW_ONLY
    lower: float | None = None
    upper: float | None = None
    window: tuple[float, float] | None = None
    time: float | None = None
    output: str | None = None

    def __post_init__(self) -> None:
        state = vars(self)
        state["kind"] = str(self.kind).lower()
        if self.kind not in (*EXPOSURES, "value"):
            raise unknown("kind of target", self.kind, (*EXPOSURES, "value"))
        if self.lower is None and self.upper is None:
            raise InputError("A target needs a lower limit, an upper one, or both.")
        interval((self.lower, self.upper), "The target")
        if (self.kind == "value") != (self.time is not None) or (self.kind == "value" and self.window is not None):
            raise InputError('A target of kind "value" needs a time, and the other kinds take a window instead.')
        if self.window is not None:
            state["window"] = interval(self.window, "The window")

    def __str__(self) -> str:
        low, high = interval((self.lower, self.upper), "The target")
        limits = (
            f"at most {high:g}"
            if low == -math.inf
            else f"at least {low:g}"
            if high == math.inf
            else f"{low:g} to {high:g}"
        )
        when = (
            f" at time {self.time}"
            if self.kind == "value"
            else " from {:g} to {:g}".format(*self.window)
            if self.window
            else ""
        )
        return f"{self.kind}{f' of {self.output}' if self.output else ''}{when}: {limits}"

    def series(self, output: str, doses: Sequence[Dose]) -> Series:
        if self.kind == "value":
            return Series(output, np.array([number(self.time, "The target's time")]))
        return exposure_series(self.kind, output, self.window, doses)


@dataclass(frozen=True, repr=False)
class DoseChoice:
    """`table` has each dose's chance of reaching the target. `dose` is the lowest whose chance is enough, or None."""

    table: Prediction
    dose: Any
    verdict: str

    def plot(self) -> Any:
        from admbayes.plots.attainment import plot_attainment

        return plot_attainment(self.table, self.verdict, self.table.attrs["wanted"])

    def __repr__(self) -> str:
        return f"{self.verdict}\n{self.table!r}"

    def _repr_html_(self) -> str:
        return f"<p><b>{html.escape(self.verdict)}</b></p>{self.table._repr_html_()}"


def _intensity(arm: Arm) -> tuple[float, float]:
    """Orders regimens: by the amount per unit of time of what repeats, then by the total."""
    amounts = [(amount_of(dose, arm.design.population), dose) for dose in arm.design.doses]
    rate = sum(amount / dose.interval for amount, dose in amounts if dose.interval)
    return rate, sum(amount * (1 + dose.additional) for amount, dose in amounts)


def _shares(arm: Arm, values: Floats, limits: Floats) -> Floats:
    """For each draw: the shares of subjects inside all the limits, under one, and over one."""
    shares, simulator = [], None
    for index, batch in enumerate(np.array_split(values, max(min(_SETS, len(values)), len(values) // 100))):
        # Not `arm.nodes`, which may leave a covariate's spread to a random effect: the simulator takes them as given.
        subjects = node_set(Sobol(_SUBJECTS, index % _SETS), arm.etas, arm.design.population, arm.covariates)
        simulator = simulator or Simulator(arm, 0, len(subjects.weights))
        exposures = simulator.predicted(batch, subjects)
        shares.append(np.einsum("dsk,s->dk", _verdicts(exposures, limits), subjects.weights))
    return np.concatenate(shares).clip(0, 1)


def _verdicts(exposures: Floats, limits: Floats) -> Floats:
    under, over = (exposures < limits[0]).any(axis=-1), (exposures > limits[1]).any(axis=-1)
    solved = ~np.isnan(exposures).any(axis=-1, keepdims=True)
    return np.where(solved, np.stack([~under & ~over, under, over], axis=-1), np.nan)


def _label(given: Any, doses: Sequence[Dose]) -> Any:
    if isinstance(given, Dose | Iterable) and not isinstance(given, str):
        return " + ".join(map(str, [given] if isinstance(given, Dose) else given))
    return doses[0].amount if doses else 0.0


def find_dose(
    scenario: Scenario, target: Any, doses: Any, probability: float, level: str, output: str | None, draws: int
) -> DoseChoice:
    targets = list(target) if isinstance(target, list | tuple) else [target]
    if not targets or not all(isinstance(each, Target) for each in targets):
        raise InputError('Give a target such as adm.Target("auc", lower=30, upper=60), or a list of them.')
    if level not in LEVELS:
        raise unknown("level", level, LEVELS)
    if not 0 < (probability := number(probability, "probability")) < 1:
        raise InputError(f"probability is {probability:g}. Give one between 0 and 1, such as 0.9.")
    candidates = list(doses) if isinstance(doses, Iterable) and not isinstance(doses, str) else [doses]
    if not 0 < len(candidates) <= _MOST_DOSES:
        raise InputError(f"Give from 1 to {_MOST_DOSES:,} doses to choose from.")
    limits = np.array([interval((each.lower, each.upper), "The target") for each in targets]).T
    outputs = [resolve_output(each.output or output, scenario.structure) for each in targets]
    values = scenario.fit.value_draws(whole_number("draws", draws, 4, MOST_DRAWS))
    values = scenario.typical(values) if level == "population" else scenario.new(values)

    regimens = [scenario.doses(each) for each in candidates]
    lengths = {round(end - start, 9) for start, end in filter(None, map(last_interval, regimens))}
    if len(lengths) > 1 and any(each.kind == "auc" and each.window is None for each in targets):
        raise InputError(
            f"The regimens have different intervals ({listed(sorted(lengths))}), so their AUCs over one interval cannot"
            " share a target. Give the target a window, and each Dose enough `additional` ones to fill it."
        )

    rows, arms = [], []
    for regimen in regimens:
        series = [each.series(name, regimen) for each, name in zip(targets, outputs, strict=True)]
        arms.append(arm := scenario.arm(regimen, series, flag=False))
        scenario.check_windows(arm)
        subjects = level == "subject"
        shares = _shares(arm, values, limits) if subjects else _verdicts(scenario.moments(arm, values).mean, limits)
        shares = shares[scenario.solved(shares)]
        inside, under, over = shares.mean(axis=0)
        ends = dict(zip(("lower", "upper"), np.quantile(shares[:, 0], (0.025, 0.975)), strict=True)) if subjects else {}
        beyond = scenario.fit._studied(None).beyond(arm.design, arm.covariates)
        rows.append({"probability": inside, **ends, "too_low": under, "too_high": over, "extrapolates": bool(beyond)})
    labels = [_label(given, arm.design.doses) for given, arm in zip(candidates, arms, strict=True)]
    table = pd.DataFrame(rows, pd.Index(labels, name="dose"))

    chances = table["probability"].to_numpy()
    enough = np.flatnonzero(chances >= probability)
    best = min(enough, key=lambda i: _intensity(arms[i])) if enough.size else int(chances.argmax())
    scenario.flag(arms[best])
    who = {"subject": "a new subject", "new_study": "a new study's mean", "population": "the population's mean"}[level]
    aim = f"at least {100 * probability:g}% chance of the target ({' and '.join(map(str, targets))}) for {who}"
    name = f"{labels[best]:g}" if isinstance(labels[best], float) else labels[best]
    opening = f"The lowest dose with {aim} is" if enough.size else f"No dose has {aim}. The nearest is"
    result = Prediction.of(table, scenario, level)
    result.attrs["wanted"] = probability
    return DoseChoice(result, candidates[best] if enough.size else None, f"{opening} {name}, at {chances[best]:.1%}.")
