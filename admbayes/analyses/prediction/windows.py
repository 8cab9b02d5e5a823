"""The stretch of time over which an exposure is taken."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from admbayes.errors import InputError
from admbayes.evidence.checks import interval, number
from admbayes.evidence.dose import Dose
from admbayes.evidence.study import Exposure
from admbayes.moments.design import Series

EXPOSURES = ("auc", "cmax", "trough")


def _runs_out(dose: Dose) -> float:
    """When the dose after a regimen's last would be due."""
    return dose.time + (dose.additional + 1) * (dose.interval or 0)


def last_interval(doses: Sequence[Dose]) -> tuple[float, float] | None:
    """Of regimens that run side by side, such as a morning and an evening dose, the last interval that has them all."""
    repeated = [(_runs_out(dose), dose.interval) for dose in doses if dose.interval]
    if not repeated:
        return None
    latest, length = max(repeated)
    ends, lengths = zip(*(x for x in repeated if x[0] > latest - length * (1 - 1e-9)), strict=True)
    return min(ends) - max(lengths), min(ends)


def exposure_series(kind: str, output: str, window: Any, doses: Sequence[Dose]) -> Series:
    """The window is by default the last dosing interval, or all the time from the first dose when none repeats."""
    if window is not None:
        start, end = interval(window, "The window")
        number(start, "The window's start")
    else:
        start, end = last_interval(doses) or (min((dose.time for dose in doses), default=0.0), math.inf)
    if kind != "trough":
        return Series(output, np.array([end if end < math.inf else start]), exposure=Exposure(kind, start, end, ()))
    if end == math.inf:
        raise InputError("A trough is the value at the end of a window. Give window=(start, end), or a dose interval.")
    return Series(output, np.array([end - 1e-7 * (1 + abs(end))]))  # just before any dose that is given then


def outlasted(doses: Sequence[Dose], series: Sequence[Series]) -> list[str]:
    """A steady state ends with its Dose, which is easy to forget in a day's AUC of a twice-daily drug."""
    last, ends = max(doses, key=_runs_out, default=None), [x.exposure.end for x in series if x.exposure]
    if not (last and last.steady_state and any(_runs_out(last) + 1e-9 * abs(end) < end for end in ends)):
        return []
    return [
        f"The window outlasts the steady state: no dose is given at time {_runs_out(last):g}. To keep dosing through"
        " the window, give the Dose `additional` ones."
    ]
