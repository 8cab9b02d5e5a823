"""The stretch of time over which an exposure is taken."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from admbayes.errors import InputError
from admbayes.evidence.checks import interval, number
from admbayes.evidence.dose import Dose, last_interval, runs_out
from admbayes.evidence.study import Exposure
from admbayes.moments.design import Series

EXPOSURES = ("auc", "cmax", "trough")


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
    last, ends = max(doses, key=runs_out, default=None), [x.exposure.end for x in series if x.exposure]
    if not (last and last.steady_state and any(runs_out(last) + 1e-9 * abs(end) < end for end in ends)):
        return []
    return [
        f"The window outlasts the steady state: no dose is given at time {runs_out(last):g}. To keep dosing through"
        " the window, give the Dose `additional` ones."
    ]
