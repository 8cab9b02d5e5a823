"""What a dose puts where, and when: the part that the closed form and the ODE driver share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from admbayes.errors import InputError
from admbayes.evidence.dose import Dose
from admbayes.kernels.native import Floats
from admbayes.model.expression import ONE, Expr, symbol
from admbayes.model.structure import Compartment

AMOUNT, SETTING = symbol("amount"), symbol("setting")  # a dose's own numbers; the second is its duration or rate


class Delivery(NamedTuple):
    nominal: Expr  # before bioavailability
    amount: Expr
    lag: Expr
    duration: Expr | None


def delivery(dose: Dose, compartment: Compartment) -> Delivery:
    """A dose's own duration or rate wins over the model's. At a given rate, bioavailability changes the length."""
    nominal = AMOUNT * (ONE if dose.per is None else symbol("covariate", dose.per))
    amount = nominal * compartment.bioavailability
    if dose.duration:
        duration: Expr | None = SETTING
    elif dose.rate:
        duration = AMOUNT * compartment.bioavailability / SETTING
    else:
        duration = compartment.duration if compartment.rate is None else amount / compartment.rate
    return Delivery(nominal, amount, compartment.lag, duration)


def setting(dose: Dose) -> float:
    return float(dose.duration or dose.rate or 0.0)


def steady_period(doses: Sequence[Dose]) -> float | None:
    """How long the steady-state doses take to repeat together."""
    intervals = [dose.interval for dose in doses if dose.steady_state and dose.interval]
    if not intervals:
        return None
    for period in max(intervals) * np.arange(1, 15):
        if all(math.isclose(period / interval, round(period / interval), rel_tol=1e-9) for interval in intervals):
            return float(period)
    raise InputError(
        f"Steady-state doses every {', '.join(f'{x:g}' for x in intervals)} never line up. "
        "Use intervals with a common multiple, or list the doses with `additional`."
    )


def dose_times(dose: Dose, since: float = 0.0, until: float | None = None) -> Floats:
    """When a dose is given. One at steady state goes back to `since`; `until` continues it or cuts it short."""
    if not dose.interval:
        return np.array([float(dose.time)])
    first = min(0, math.floor((since - dose.time) / dose.interval)) if dose.steady_state else 0
    last = dose.additional if until is None else math.ceil((until - dose.time) / dose.interval)
    return dose.time + dose.interval * np.arange(first, last + 1.0)
