"""The dose that gives one group the mean exposure of another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from admbayes.analyses.arguments import whole_number
from admbayes.analyses.fit import COLUMNS
from admbayes.analyses.prediction.predict import Prediction
from admbayes.analyses.prediction.scenario import MOST_DRAWS, Scenario
from admbayes.analyses.prediction.windows import EXPOSURES, exposure_series
from admbayes.errors import InputError, unknown
from admbayes.evidence.dose import Dose, last_interval
from admbayes.evidence.prepare import resolve_output
from admbayes.kernels.native import Floats

# A step is the base-2 logarithm of the factor that scales the regimen.
_STEPS = np.array([-6, -3, -1.5, -0.7, -0.25, 0, 0.25, 0.7, 1.5, 3, 6])
_REACHES = (2, 6, 14)


def _scaled(doses: Sequence[Dose], factor: float) -> tuple[Dose, ...]:
    """An infusion keeps its length."""
    return tuple(replace(x, amount=x.amount * factor, rate=x.rate and x.rate * factor) for x in doses)


def _crossing(steps: Floats, gaps: Floats) -> Floats:
    """Where each row of `gaps`, which rises along `steps`, passes zero; infinite if it never does."""
    after = np.clip((gaps < 0).sum(axis=1), 1, len(steps) - 1)
    left, right = (gaps[np.arange(len(gaps)), after + shift] for shift in (-1, 0))
    with np.errstate(all="ignore"):
        found = steps[after - 1] + np.diff(steps)[after - 1] * left / (left - right)
    return np.where(gaps[:, 0] > 0, -np.inf, np.where(gaps[:, -1] < 0, np.inf, found))


def _root(exposure: Callable[[float], float], wanted: float) -> tuple[float, float]:
    """The step at which `exposure` is as `wanted`, and whether it rises (1) or falls (-1) there."""
    from scipy.optimize import brentq

    def gap(step: float) -> float:
        return math.asinh((exposure(step) - wanted) / (abs(wanted) or 1))

    for reach in _REACHES:
        if (low := gap(-reach)) * (high := gap(reach)) < 0:
            return brentq(gap, -reach, reach, xtol=1e-6), math.copysign(1, high - low)
    raise InputError(
        f"No dose within a factor of {2 ** _REACHES[-1]:,} of the given one reaches the reference's {wanted:.4g}."
        " The response may level off below it."
    )


def match_dose(
    scenario: Scenario, standard: Scenario, reference: Any, dose: Any, kind: str, window: Any, output: Any, draws: int
) -> Prediction:
    """The amount of `dose` at which `scenario`'s mean exposure is that of `reference` in `standard`."""
    if kind not in EXPOSURES:
        raise unknown("statistic", kind, EXPOSURES)
    fit, output, theirs = scenario.fit, resolve_output(output, scenario.structure), standard.doses(reference)
    ours = theirs if dose is None else scenario.doses(dose)
    if not (ours and ours[0].amount and any(each.amount for each in theirs)):
        raise InputError("The reference and the regimen to scale each need an amount above zero.")
    series, their_series = ([exposure_series(kind, output, window, doses)] for doses in (ours, theirs))
    drawn = fit.value_draws(whole_number("draws", draws, 4, MOST_DRAWS))
    values = scenario.typical(np.vstack([fit.point_values, drawn]))
    standard_arm = standard.arm(theirs, their_series)
    standard.check_windows(standard_arm)
    wanted = standard.moments(standard_arm, values).mean[:, 0]
    standard.solved(wanted[:1])
    if kind == "auc" and window is None and (own := last_interval(ours)) and (other := last_interval(theirs)):
        wanted = wanted * (ratio := np.ptp(own) / np.ptp(other))
        scenario.notes += ["The intervals differ, so the AUC is matched per unit of time."] * (not np.isclose(ratio, 1))

    def reached(step: float, stack: Floats, exact: bool = False) -> Floats:
        arm = scenario.arm(_scaled(ours, 2.0**step), series, flag=False)
        return (scenario.moments if exact else scenario.rough_moments)(arm, stack).mean[:, 0]

    # The search runs on the cheap rule, whose error near the answer is measured once and taken off the goal.
    point = values[:1]
    step, _ = _root(lambda x: reached(x, point)[0], wanted[0])
    exact = reached(step, point, exact=True)[0]
    scenario.solved(np.array([exact]))
    wanted = wanted * (reached(step, point)[0] / exact if exact else 1)
    step, direction = _root(lambda x: reached(x, point)[0], wanted[0])

    steps, few = step + _STEPS, values[:8]
    if np.allclose(reached(steps[-1], few), reached(steps[0], few) * 2 ** np.ptp(steps), rtol=1e-5, atol=0):
        curves = reached(step, values)[:, None] * 2**_STEPS  # proportional to the dose
    else:
        curves = np.column_stack([reached(each, values) for each in steps])
    kept = standard.solved(curves[1:], wanted[1:])
    curves, wanted = curves[1:][kept], wanted[1:][kept, None]
    gaps = np.log(curves / wanted) if (curves > 0).all() and (wanted > 0).all() else curves - wanted
    amounts = ours[0].amount * 2 ** _crossing(steps, direction * gaps)
    estimate = np.median(amounts) if fit.chains else ours[0].amount * 2**step
    ends = np.quantile(amounts, (0.025, 0.975), method="inverted_cdf")
    sd = amounts.std(ddof=1) if np.isfinite(amounts).all() else math.inf
    scenario.check_windows(scenario.arm(_scaled(ours, 2**step), series))
    scenario.beyond += standard.beyond
    scenario.cautions += standard.cautions
    scenario.notes += [f"In the reference, {note}" for note in standard.notes]
    return Prediction.of(pd.DataFrame([[estimate, sd, *ends]], ["dose"], COLUMNS), scenario, "population")
