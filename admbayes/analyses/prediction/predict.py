"""Profiles and exposures for any regimen, with their three kinds of spread kept apart."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from admbayes.analyses.arguments import whole_number
from admbayes.analyses.fit import COLUMNS
from admbayes.analyses.prediction.scenario import LEVELS, MOST_DRAWS, Scenario
from admbayes.analyses.prediction.trials import count_of, simulated_trials
from admbayes.analyses.prediction.windows import EXPOSURES, exposure_series
from admbayes.errors import InputError, unknown
from admbayes.evidence.checks import MAX_TIMES, number, vector
from admbayes.evidence.prepare import resolve_output
from admbayes.inference.importance import describe
from admbayes.kernels.native import Floats
from admbayes.moments.design import Series
from admbayes.moments.population import Moments
from admbayes.moments.simulation import Simulator, sample_summaries
from admbayes.moments.subjects import Arm

_SUBJECTS_PER_DRAW = 16
_MOST_NUMBERS = 5_000_000  # draws times rows


class Prediction(pd.DataFrame):
    """A table that prints what it assumes. `notes` lists that, and `extrapolated` says how it leaves the evidence."""

    @classmethod
    def of(cls, table: pd.DataFrame, scenario: Scenario, level: str) -> "Prediction":
        result = cls(table)
        result.attrs = {"notes": scenario.remarks(level), "extrapolated": list(dict.fromkeys(scenario.beyond))}
        return result

    @property
    def notes(self) -> list[str]:
        return self.attrs.get("notes", [])

    @property
    def extrapolated(self) -> list[str]:
        return self.attrs.get("extrapolated", [])

    def __repr__(self) -> str:
        return "\n".join([self.to_string(float_format="{:.4g}".format, max_rows=60), *self.notes])

    def _repr_html_(self) -> str:
        return (super()._repr_html_() or "") + "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)


def _series(statistic: str, output: str, times: Any, window: Any, baseline: Any, doses: Any) -> Series:
    if times is not None:
        times = vector(times, "times")
        if not 0 < times.size <= MAX_TIMES or np.isnan(times).any():
            raise InputError(f"Give from 1 to {MAX_TIMES:,} times, with no gap among them.")
    if statistic not in EXPOSURES:
        if times is None or window is not None:
            raise InputError(f'The {statistic} needs times. A window is for "auc", "cmax" and "trough".')
        return Series(output, times, None if baseline is None else number(baseline, "The baseline's time"))
    if baseline is not None:
        raise InputError(f'baseline is for the "mean" and the "sd", not the {statistic}. Leave it out.')
    if window is None and times is not None:
        window = (times.min() if np.ptp(times) else min((dose.time for dose in doses), default=0.0), times.max())
    return exposure_series(statistic, output, window, doses)


def _difference(each: Sequence[Floats]) -> Floats:
    return each[0] - each[1] if len(each) > 1 else each[0]


def _subjects(scenario: Scenario, arms: Sequence[Arm], values: Floats, residual: bool) -> tuple[Floats, Floats]:
    """Subjects as (draw, subject, row), measured and free of error. Under a reference, each is their own control."""
    seed, count = scenario.rng.integers(2**63), _SUBJECTS_PER_DRAW
    each = [Simulator(arm, 0, count)(values, np.random.default_rng(seed), scenario.rng) for arm in arms]
    smooth = _difference([x.predicted for x in each])
    return _difference([x.observed for x in each]) if residual else smooth, smooth


def _of(statistic: str, moments: Sequence[Moments], rows: slice) -> Floats:
    spreads = (np.where(np.isinf(x.mean), np.inf, np.sqrt(x.variance))[rows] for x in moments)
    with np.errstate(invalid="ignore"):
        return _difference(list(spreads) if statistic == "sd" else [x.mean[rows] for x in moments])


def predict(
    scenario: Scenario,
    centre: Floats,
    dose: Any,
    times: Any,
    *,
    output: str | None,
    statistic: str,
    level: str,
    n: int | None,
    reference: Any,
    window: Any,
    baseline: float | None,
    residual: bool,
    draws: int,
) -> Prediction:
    """`centre` holds the value vectors whose average is the fit's own estimate."""
    if statistic not in ("mean", "sd", *EXPOSURES):
        raise unknown("statistic", statistic, ("mean", "sd", *EXPOSURES))
    if level not in LEVELS:
        raise unknown("level", level, LEVELS)
    if n is not None and level != "new_study":
        raise InputError('n is the size of a new study. Add level="new_study", or leave n out.')
    if statistic == "sd" and (level == "subject" or reference is not None or n == 1):
        raise InputError('An SD is that of one arm of several subjects. Leave out reference, level="subject" and n=1.')
    regimens = [scenario.doses(each) for each in ([dose] if reference is None else [dose, reference])]
    series = _series(statistic, resolve_output(output, scenario.structure), times, window, baseline, regimens[0])
    if whole_number("draws", draws, 4, MOST_DRAWS) * len(series.times) > _MOST_NUMBERS:
        raise InputError(f"{draws:,} draws of {len(series.times):,} times are too many. Ask for fewer of either.")
    arms = [scenario.arm(doses, [series]) for doses in regimens]
    scenario.check_windows(*arms)
    residual = residual and statistic not in EXPOSURES

    values = scenario.fit.value_draws(draws)
    stacks = [scenario.typical(centre), scenario.typical(values)]
    stacks += [scenario.new(values)] if level != "population" and scenario.varies else []
    moments = [scenario.moments(arm, np.vstack(stacks)) for arm in arms]
    if series.baseline is not None:  # The baseline's own change is one measurement less itself.
        moments = [x._replace(variance=x.variance * (series.times != series.baseline)) for x in moments]
        moments = [x._replace(structural=np.minimum(x.structural, x.variance)) for x in moments]
    last = slice(-len(values), None)
    power = 2 if statistic == "sd" else 1  # the fitted SD is the root of the mean variance
    fitted = _of(statistic, moments, slice(len(centre)))
    typical, own = _of(statistic, moments, slice(len(centre), len(centre) + len(values))), _of(statistic, moments, last)

    smooth = drawn = own[:, None]
    if level == "subject":
        drawn, smooth = _subjects(scenario, arms, stacks[-1], residual)
    elif n is not None:
        sizes = np.full(len(series.times), whole_number("n", n, 1, 10**9), float)
        noisy = residual or statistic == "sd"
        samples = [sample_summaries(arm, 0, stacks[-1], sizes, scenario.rng, residual=noisy) for arm in arms]
        drawn = _difference([sample[statistic == "sd"] for sample in samples])[:, None]
    kept = scenario.solved(typical, own, np.where(abs(drawn) > max(map(scenario.ceiling, arms)), np.inf, drawn))
    usable = np.isfinite(fitted).all(axis=1)
    estimate = np.mean((fitted[usable] if usable.any() else typical[kept]) ** power, axis=0) ** (1 / power)
    table = pd.DataFrame(describe(drawn[kept].reshape(-1, len(estimate))), columns=COLUMNS)
    shift = own[kept] - typical[kept]
    table["estimate"] = estimate + shift.mean(axis=0)
    if level != "population":
        table["sd_parameters"], table["sd_studies"] = typical[kept].std(axis=0, ddof=1), shift.std(axis=0)
        noise = sum((x.variance - x.structural)[last][kept].mean(axis=0) for x in moments) * residual
        if level == "subject":
            between = np.mean((smooth[kept] - own[kept, None]) ** 2, axis=(0, 1))
            table["sd_subjects"], table["sd_residual"] = np.sqrt(between), np.sqrt(noise)
        elif n is not None and statistic == "sd":
            table["sd_subjects"] = (drawn[kept, 0] - own[kept]).std(axis=0)
        elif n is not None:
            between = np.sum([x.structural[last][kept].mean(axis=0) for x in moments], axis=0)
            table["sd_subjects"], table["sd_residual"] = np.sqrt(between / n), np.sqrt(noise / n)
    table.index = (
        pd.Index([statistic], name="statistic") if statistic in EXPOSURES else pd.Index(series.times, name="time")
    )
    if series.exposure:
        scenario.notes.append(f"The window is from {series.exposure.start:g} to {series.exposure.end:g}.")
    return Prediction.of(table, scenario, level)


def new_trials(scenario: Scenario, name: str, trials: int | None, options: dict[str, Any]) -> Any:
    """Each trial has its own draw of the parameters and its own study effects."""
    count, pool = count_of(trials), scenario.fit.value_draws()
    values = scenario.new(pool[scenario.rng.choice(len(pool), count, replace=count > len(pool))])
    given = options["dose"].values() if isinstance(options["dose"], Mapping) else [options["dose"]]
    for dose in given:
        scenario.doses(dose)
    options["population"] = scenario.population()
    result = simulated_trials(scenario.layout, values, scenario.rng, name, trials is None, scenario.flag, **options)
    scenario.remarks("new_study")
    return result
