"""An arm's dosing, from a table's dosing columns."""

import math
import re
from typing import Any

from admbayes.errors import InputError
from admbayes.evidence.checks import number
from admbayes.evidence.dose import Dose, route_of
from admbayes.evidence.layout import Layout, as_name
from admbayes.evidence.printed import NUMBER, as_float
from admbayes.evidence.units import TIME_UNITS, factor, spelt

DOSING_ROLES = ("dose", "dose_unit", "per", "route", "compartment", "dose_time", "duration", "rate", "interval",
                "additional", "n_doses", "steady_state", "regimen")  # fmt: skip
_HOURS_APART = {
    r"bid|bd|twice (a )?(daily|day)": 12,
    r"tid|tds|three times (a )?(daily|day)": 8,
    r"qid|four times (a )?(daily|day)": 6,
    r"qd|od|once (a )?(daily|day)|daily": 24,
    r"qw|once (a )?week(ly)?|weekly": 168,
}
_AMOUNT = f"({NUMBER})"
_CLOCK = "(" + "|".join(sorted(TIME_UNITS, key=len, reverse=True)) + "|w)"


class _Clock:
    """Puts the durations of a regimen in the unit of the table's times."""

    def __init__(self, unit: str | None) -> None:
        self.unit, self.assumed = unit, False

    def __call__(self, value: float, unit: str | None) -> float:
        if unit and self.unit is None:
            if spelt(unit) != "h":
                raise InputError(
                    f"its dosing is timed in {unit}, but its times have no unit. Name the column like 'time (h)', or"
                    " give units={'time': 'h'}."
                )
            self.unit, self.assumed = "h", True
        return value * factor(unit, self.unit)


def read_dosing(
    layout: Layout, rows: list[int], time_unit: str | None, dose_unit: str | None
) -> tuple[Dose | None, str | None, list[str]]:
    """The dose of the arm in `rows`, the unit of its times, and notes."""
    cells = {role: layout.setting(role, rows) for role in DOSING_ROLES if role in layout.headers}
    if not cells:
        return None, time_unit, []
    layout.require("dose")
    if cells["dose"] is None:
        raise layout.error(rows[0], layout.headers["dose"], "Give the arm's dose, or 0 for placebo.")
    if as_name(cells["dose"]).lower() in ("placebo", "control", "none"):
        cells["dose"] = 0.0
    if isinstance(cells["dose"], str):
        _split_dose_cell(cells)

    def quantity(role: str) -> tuple[float | None, str | None]:
        """A cell such as 30 or "30 min", with its own unit or its column's."""
        cell = cells.get(role)
        if cell is None or isinstance(cell, int | float):
            return cell, layout.units.get(role)
        if not (both := re.fullmatch(rf"{_AMOUNT}\s*([^\W\d][\w/²^ ]*)", as_name(cell))):
            raise layout.error(rows[0], layout.headers[role], "It must be a number, with or without a unit.")
        return as_float(both[1]), both[2]

    clock = _Clock(time_unit)
    amount, unit = quantity("dose")
    if amount and not isinstance(cells["dose"], str):
        unit = layout.unit("dose_unit", rows, range(len(layout.rows)), unit or dose_unit)
    elif amount and unit and cells.get("dose_unit") and spelt(cells["dose_unit"]) != spelt(unit):
        raise layout.error(rows[0], layout.headers["dose_unit"], f"The dose itself is in {unit}. Correct one.")
    elif not amount:
        unit = cells.get("dose_unit") or unit or dose_unit
    timing: dict[str, Any] = {}
    for role, name in ("dose_time", "time"), ("duration", "duration"), ("interval", "interval"):
        value, own = quantity(role)
        if value:
            timing[name] = clock(value, own)
    rate, rate_unit = quantity("rate")
    if rate and rate_unit:
        mass, _, per_time = spelt(rate_unit).rpartition("/")
        if per_time not in TIME_UNITS or unit is None or mass.count("/") != str(unit).count("/"):
            raise InputError(f"the rate's unit {rate_unit!r} must be the dose's unit per unit of time, such as mg/h.")
        rate *= factor(mass, unit) / clock(1, per_time)
    if cells.get("additional") is not None:
        timing["additional"] = cells["additional"]
    if cells.get("n_doses") is not None:
        _agree(timing, "additional", number(cells["n_doses"], "the number of doses", least=1) - 1)
    if layout.truth("steady_state", rows):
        timing["steady_state"] = True
    if amount and cells.get("regimen") is not None:
        _read_regimen(as_name(cells["regimen"]), timing, clock)
    if amount and timing.get("interval") and "additional" not in timing and "steady_state" not in timing:
        raise InputError("its dose is repeated, but not for how long. Add a column n_doses or steady_state.")
    route = cells.get("route")
    if amount and re.search(r"\d", str(route)):
        raise InputError(f"the route {route!r} holds a number. Give a duration or a regimen in a column of its own.")
    if amount and "inf" in str(route).lower() and not (rate or "duration" in timing):
        raise InputError("its dose is an infusion, but has no duration or rate. Add a duration column.")
    if rate and "duration" in timing and math.isclose(rate * timing["duration"], amount or 0, rel_tol=0.02):
        rate = None
    given: dict[str, Any] = {name: cells.get(name) for name in ("per", "compartment")} | {
        "route": route if amount else None
    }
    dose = Dose(amount or 0, rate=rate, unit=unit and str(unit), **given, **(timing if amount else {}))
    return dose, clock.unit, ["times have no unit, and were taken as hours, like the dosing"] * clock.assumed


def _split_dose_cell(cells: dict[str, Any]) -> None:
    """Move the route and the regimen of a cell such as "100 mg IV q12h x 5" to their own places."""
    text = re.sub(r"\s*/\s*|\s+per\s+", "/", as_name(cells["dose"]))
    if not (found := re.fullmatch(rf"{_AMOUNT}\s*([^\W\d].*)", text)):
        return
    words = found[2].split()
    routes = [word for word in words if route_of(word)]
    words = [word for word in words if word not in routes]
    frequency = "|".join([*_HOURS_APART, r"q\d.*|x\d*|every|once|twice|single"])
    unit = words.pop(0) if words and not re.fullmatch(frequency, words[0].lower().replace(".", "")) else None
    cells["dose"] = f"{found[1]} {unit}" if unit else as_float(found[1])
    for role, own in ("route", routes), ("regimen", words):
        if own:  # what disagrees with the column is refused when the two are read together
            cells[role] = " ".join([*own, as_name(cells.get(role) or "")]).strip()


def _agree(timing: dict[str, Any], name: str, value: float) -> None:
    if not math.isclose(number(timing.setdefault(name, value), name), value, rel_tol=1e-3):
        raise InputError(f"its dosing columns disagree: {name} is both {timing[name]:g} and {value:g}. Correct one.")


def _read_regimen(regimen: str, timing: dict[str, Any], clock: _Clock) -> None:
    """Add to `timing` what text such as "q12h x 7", "BID for 5 days" or "QD at steady state" says."""
    rest = re.sub(r"(?<=[a-z])\.", "", regimen.lower())

    def take(pattern: str) -> re.Match[str] | None:
        nonlocal rest
        if found := re.search(rf"(?<![a-z\d])(?:{pattern})(?![a-z])", rest):
            rest = rest.replace(found[0], " ", 1)
        return found

    def span(found: re.Match[str]) -> float:
        return clock(as_float(found[1]), TIME_UNITS.get(found[2], "week"))

    rest = re.sub(r"(?<=[a-z])(?=x\d)|(?=×)", " ", rest)
    if every := take(rf"(?:q|every)\s*{_AMOUNT}\s*{_CLOCK}"):
        _agree(timing, "interval", span(every))
    for pattern, hours in _HOURS_APART.items():
        if take(pattern):
            _agree(timing, "interval", clock(hours, "h"))
    if take(r"(at )?(steady[ -]?state|ss)"):
        timing["steady_state"] = True
    if timing.get("interval") and (length := take(rf"(?:for|x|×)\s*{_AMOUNT}\s*{_CLOCK}")):
        _agree(timing, "additional", math.ceil(span(length) / timing["interval"] - 1e-9) - 1)
    if count := take(r"(?:for|x|×)\s*(\d+)(?:\s*doses)?") or take(r"(\d+)\s*doses"):
        _agree(timing, "additional", int(count[1]) - 1)
    if take(r"single([ -]dose)?|once|sd"):
        _agree(timing, "additional", 0)
    if timing.get("interval"):
        take(r"multiple([ -]doses?)?|md|repeated")
    if re.search(r"[^\W_]", rest):
        raise InputError(
            f"the regimen {regimen!r} cannot be read. Write it like 'single', 'q12h x 7', 'BID for 5 days' or"
            " 'QD at steady state', or use the columns interval, n_doses and steady_state."
        )
