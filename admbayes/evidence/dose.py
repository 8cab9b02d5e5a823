"""A dose, or a regimen of equal doses."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any

from admbayes.errors import InputError, unknown
from admbayes.evidence.checks import MAX_DOSES, flag, number

_ROUTES = {
    "iv": "iv intravenous intravenously ivbolus ivpush ivinfusion ivinf",
    "oral": "oral orally po peros",
    "sc": "sc sq subcut subcutaneous subcutaneously",
    "im": "im intramuscular intramuscularly",
    "other": "other extravascular ev buccal sublingual sl nasal intranasal rectal inhaled inhalation transdermal"
    " topical ip intraperitoneal",
}
_ROUTE_OF = {spelling: route for route, spellings in _ROUTES.items() for spelling in spellings.split()}
# A form implies a route only where none is named: a subcutaneous infusion, a sublingual tablet.
_ROUTE_OF_FORM = {"bolus": "iv", "infusion": "iv", "tablet": "oral", "capsule": "oral"}
_SIZES = {"kg": "WT", "m2": "BSA", "m^2": "BSA", "m²": "BSA", "m**2": "BSA"}


def route_of(text: Any) -> str | None:
    """The one route that text such as "i.v. bolus" or "oral suspension" names."""
    words = re.findall(r"[a-z]+", str(text).lower().replace(".", ""))
    for table in _ROUTE_OF, _ROUTE_OF_FORM:
        if routes := {table[word] for word in (*words, "".join(words)) if word in table}:
            return routes.pop() if len(routes) == 1 else None
    return None


def split_unit(unit: str) -> tuple[str, str | None]:
    """A dose's unit as that of the amount, and the covariate that it is per."""
    amount, slash, size = (part.strip() for part in str(unit).partition("/"))
    per = _SIZES.get(size.lower().replace(" ", ""))
    if slash and per is None:
        raise InputError(
            f"The dose unit {unit!r} is not an amount, or one per kg or m2. Give the amount of one dose, with its"
            " interval or duration apart."
        )
    return amount, per


@dataclass(frozen=True)
class Dose:
    """`amount` given at `time`, then `additional` more times, one every `interval`.

    `duration` or `rate` makes it an infusion. Bioavailability changes the rate of the first kind and the length of the
    second. With `steady_state`, the dose has been given every `interval` for ever before `time`. `per` names the
    covariate that multiplies amount and rate, such as "WT"; a `unit` such as "mg/kg" sets it too. `compartment` is a
    name, or a position from 1. Without one, the `route` decides, and without that the model's first takes the dose.
    """

    amount: float
    _: KW_ONLY
    time: float = 0.0
    compartment: Any = None
    duration: float | None = None
    interval: float | None = None
    additional: int = 0
    steady_state: bool = False
    per: str | None = None
    rate: float | None = None
    route: str | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        state = vars(self)
        state["amount"] = number(self.amount, "A dose's amount", least=0)
        state["time"] = number(self.time, "A dose's time")
        for name in ("duration", "interval", "rate"):
            if state[name] is not None:  # NONMEM writes 0 for "none"
                state[name] = number(state[name], f"A dose's {name}", least=0) or None
        additional = number(self.additional, "The number of additional doses", least=0)
        if additional % 1 or additional >= MAX_DOSES:
            raise InputError(f"The number of additional doses must be whole and under {MAX_DOSES}, not {additional:g}.")
        state["additional"], state["steady_state"] = int(additional), flag(self.steady_state, "steady_state")
        if self.duration and self.rate:
            raise InputError("A dose has both a duration and a rate. Give one: the amount decides the other.")
        if (self.additional or self.steady_state) and not self.interval:
            raise InputError("A repeated or steady-state dose needs the interval between doses.")
        if self.route is not None:
            route = route_of(self.route)
            if route is None:
                raise unknown("route", self.route, _ROUTES)
            state["route"] = route
        if self.per is not None:
            state["per"] = _SIZES.get(str(self.per).lower(), str(self.per))
        if self.unit is not None:
            state["unit"], per = split_unit(self.unit)
            state["per"] = self.per or per

    def __str__(self) -> str:
        parts = [
            f"{self.amount:g}",
            self.unit,
            self.per and f"per {self.per}",
            self.route,
            self.compartment is not None and f"into {self.compartment}",
            self.duration and f"over {self.duration:g}",
            self.rate and f"at rate {self.rate:g}",
            self.time and f"at time {self.time:g}",
            (self.additional or self.steady_state) and f"every {self.interval:g}",
            self.additional and f"({self.additional + 1} doses)",
            self.steady_state and "at steady state",
        ]
        return " ".join(str(part) for part in parts if part)

    def to_data(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Dose:
        return cls(**data)


def as_doses(dose: Any) -> tuple[Dose, ...]:
    """None, a number, a Dose or a list of them, as doses in order of time."""
    if dose is None:
        return ()
    several = isinstance(dose, Iterable) and not isinstance(dose, str | Mapping) and getattr(dose, "ndim", 1) > 0
    doses = [item if isinstance(item, Dose) else Dose(item) for item in (dose if several else [dose])]
    if sum(item.additional + 1 for item in doses) > MAX_DOSES:
        raise InputError(f"There are over {MAX_DOSES} doses, the limit. Describe a long regimen with steady_state.")
    return tuple(sorted(doses, key=lambda item: item.time))


def runs_out(dose: Dose) -> float:
    """When the dose after a regimen's last would be due."""
    return dose.time + (dose.additional + 1) * (dose.interval or 0)


def last_interval(doses: Sequence[Dose]) -> tuple[float, float] | None:
    """Of regimens that run side by side, such as a morning and an evening dose, the last interval that has them all."""
    repeated = [(runs_out(dose), dose.interval) for dose in doses if dose.interval]
    if not repeated:
        return None
    latest, length = max(repeated)
    ends, lengths = zip(*(x for x in repeated if x[0] > latest - length * (1 - 1e-9)), strict=True)
    return min(ends) - max(lengths), min(ends)
