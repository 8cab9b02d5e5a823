"""The profile likelihood of one parameter."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from admbayes.errors import InputError, unknown, warn
from admbayes.inference.covariance import reported_at
from admbayes.inference.holding import Held
from admbayes.inference.sandwich import Z_95, Information
from admbayes.kernels.native import Floats

FARTHEST = 40.0  # plausible moves from the estimate, beyond which an interval is open


@dataclass(frozen=True, repr=False)
class Profile:
    """`table` has the objective and its rise at each value. `corrected` is the rise times the ratio of the R matrix's
    variance to the sandwich's. An interval ends where a rise reaches 3.84, or else at the parameter's bound."""

    name: str
    table: pd.DataFrame
    interval: tuple[float, float]
    plain_interval: tuple[float, float]

    def plot(self) -> Any:
        from admbayes.plots.covariance_step import profile

        return profile(self)

    def __repr__(self) -> str:
        corrected, plain = ("{:.4g} to {:.4g}".format(*ends) for ends in (self.interval, self.plain_interval))
        return f"Profile of {self.name}: 95% interval {corrected} (without the sandwich: {plain})"


def _coordinate(information: Information, name: str) -> tuple[int, Callable[[Floats], Floats]]:
    """The one parameter that `name` depends on, and the map from its unconstrained values to `name`'s."""
    mode, names = information.mode, information.mode.space.names
    single = {
        quantity: int(np.flatnonzero(row)[0])
        for quantity, row in zip(information.names, information.slopes, strict=True)
        if np.count_nonzero(row) == 1
    }
    if name not in single and name not in names:
        raise unknown("parameter", name, dict.fromkeys([*single, *names]), "profile")
    index = single[name] if name in single else names.index(name)

    def shown(places: Floats) -> Floats:
        points = np.tile(mode.point, (len(places), 1))
        points[:, index] = places
        if name not in single:
            return mode.space.constrain(points)[:, index]
        return np.vstack([*reported_at(mode, information.report, points)])[:, information.names.index(name)]

    return index, shown


def profile(information: Information, name: str, values: Iterable[float] | None) -> Profile:
    from scipy.optimize import brentq

    mode, (index, shown) = information.mode, _coordinate(information, name)
    if values is not None:
        given, values = values, list(values) if isinstance(values, Iterable) else [values]
        if not values or not all(isinstance(value, Real) for value in values):
            raise InputError(f"profile: values is {given!r}. Give one or more numbers, or leave it out.")
    centre, scale = mode.point[index], mode.space.scales[index]
    plain, sandwich = (information.unconstrained(method)[index, index] for method in ("r", "sandwich"))
    correction = 1.0 if information.score is None else plain / sandwich if sandwich > 0 else math.nan
    if math.isnan(correction):
        warn(f"{name} has no sandwich standard error, so only its plain profile is given.")
    held = Held(mode, index)
    rise, solved = held.rise, held.solved

    def interval(factor: float) -> tuple[float, float]:
        if math.isnan(factor):
            return math.nan, math.nan
        ends, height = [], Z_95**2 / factor
        for side in (-1, 1):
            last, step = centre, side * min(0.5 * math.sqrt(plain) if plain > 0 else 0.05 * scale, scale)
            reach = FARTHEST * max(scale, math.sqrt(plain) if plain > 0 and not mode.space.bounded[index] else 0)
            while abs(last - centre) < reach and rise(last + step) < height:
                slow = math.sqrt(max(rise(last + step), 0)) - math.sqrt(max(rise(last), 0)) < 0.25
                last, step = last + step, step * (1.6 if slow else 1.0)
            if abs(last - centre) >= reach:
                ends.append(side * math.inf)
            else:
                ends.append(brentq(lambda place: rise(place) - height, last, last + step, xtol=1e-4 * abs(step)))
                rise(last + 1.5 * step)
        lower, upper = sorted(shown(np.array(ends)).tolist())
        return lower, upper

    intervals = interval(correction), interval(1.0)
    places = sorted(solved)
    if values is not None:
        places = []
        for value in values:
            span = np.array([-FARTHEST, FARTHEST]) * (1 if mode.space.bounded[index] else scale + abs(value)) + centre
            if not np.prod(shown(span) - value) < 0:
                raise InputError(f"profile: {name} cannot be {value}. Give values strictly inside its bounds.")
            places.append(brentq(lambda place, value=value: shown(np.array([place]))[0] - value, *span))
    rises = np.array([rise(place) for place in places])
    rises[[place not in solved for place in places]] = np.inf
    if min(objective for objective, _, _ in solved.values()) < mode.objective - 0.01:
        warn(f"The profile of {name} found a lower objective than the fit's. Fit again with more restarts.")
    columns = {"objective": mode.objective + rises, "rise": rises, "corrected": correction * rises}
    return Profile(name, pd.DataFrame({"value": shown(np.array(places))} | columns), *intervals)
