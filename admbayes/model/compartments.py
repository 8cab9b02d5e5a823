"""`linCmt()` and `transit()` written out as differential equations."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from admbayes.errors import InputError
from admbayes.model.expression import ONE, ZERO, Expr, apply, exp, log, maximum, sqrt, substitute, symbol, symbols
from admbayes.model.structure import TIME, Compartment, last_dose_amount, last_dose_time

_PARAMETER = re.compile(
    r"ka|cl[1-4]?|(q|cld)[1-4]?|v[c1-4]?|v[pt][1-3]?|vss|k(e|el|[12]0|1[23]|[23]1|2[34]|[34]2)?|alpha|beta|gamma|aob|[abc]"
)
_EXCHANGES = (("k12", "k21"), ("k13", "k31"), ("k23", "k32"), ("k24", "k42"))

type _Rates = tuple[Expr, Expr, list[tuple[Expr, Expr]]]  # central volume, elimination, and (out, back) per periphery


def is_linear_parameter(name: str) -> bool:
    return _PARAMETER.fullmatch(name.lower()) is not None


class LinearModel:
    """One to three compartments, recognised from their parameters' names in any letter case.

    `read` gives a parameter's expression, and is asked only for those that the parameterisation uses.
    """

    def __init__(self, names: Iterable[str], read: Callable[[str], Expr]) -> None:
        self._spellings: dict[str, list[str]] = {}
        for name in filter(is_linear_parameter, names):
            self._spellings.setdefault(name.lower(), []).append(name)
        self._read = read

    def _have(self, pattern: str) -> list[str]:
        return sorted(key for key in self._spellings if re.fullmatch(pattern, key))

    def _refusal(self, problem: str) -> InputError:
        found = ", ".join(name for names in self._spellings.values() for name in names) or "no parameter"
        return InputError(
            f"linCmt() {problem}; it found {found}. Define cl and v, with q and vp for a second compartment, q2 and "
            "vp2 for a third and ka for a depot. To choose among names, list them: linCmt(ka, cl, v)."
        )

    def _one(self, pattern: str, what: str = "") -> Expr:
        names = [name for key in self._have(pattern) for name in self._spellings[key]]
        values = {self._read(name) for name in names}
        if len(values) != 1:
            raise self._refusal(f"cannot choose between {' and '.join(names)}" if names else f"needs {what or pattern}")
        return values.pop()

    def _from_clearances(self) -> _Rates:
        central = "v|vc|v1" if self._have("v|vc|v1") else "v2"
        volume = self._one(central, "a central volume")
        clearance = self._have("cl[12]?")[:1]
        if clearance:
            elimination = self._one(clearance[0]) / volume
        else:
            elimination = self._one("k|ke|kel|k[12]0", "a clearance or an elimination rate")
        flows = [self._one(key) for key in self._have(r"(q|cld)\d?|cl\d") if key not in clearance]
        volumes = [self._one(key) for key in self._have(r"v[2-4]|v[pt]\d?") if key != central]
        if len(flows) == 1 and not volumes and self._have("vss"):
            volumes = [self._one("vss") - volume]
        pairs = [pair for pair in _EXCHANGES if self._have("|".join(pair))]
        if pairs and not flows:
            return volume, elimination, [(self._one(out), self._one(back)) for out, back in pairs]
        if len(flows) != len(volumes):
            raise self._refusal("needs one peripheral volume for each intercompartmental clearance")
        return volume, elimination, [(q / volume, q / v) for q, v in zip(flows, volumes, strict=True)]

    def _from_exponents(self) -> _Rates:
        alpha = self._one("alpha")
        first = self._one("a") if self._have("a") else 1 / self._one("v|vc|v1", "A or a central volume")
        if not self._have("beta"):
            return 1 / first, alpha, []
        beta = self._one("beta")
        if self._have("k21|aob") and not self._have("a"):
            volume = self._one("v|vc|v1")
            ratio = self._one("aob") if self._have("aob") else None
            back = self._one("k21") if ratio is None else (ratio * beta + alpha) / (ratio + 1)
        elif self._have("c"):
            return _three_exponents(first, self._one("b"), self._one("c"), alpha, beta, self._one("gamma"))
        else:
            second = self._one("b", "B, k21 or aob")
            volume = 1 / (first + second)
            back = (first * beta + second * alpha) * volume
        elimination = alpha * beta / back
        return volume, elimination, [(alpha + beta - back - elimination, back)]

    def build(self) -> tuple[list[Compartment], Expr]:
        """The compartments, and the central concentration."""
        by_exponents = self._have("alpha") and not self._have("cl[12]?|k|ke|kel|k[12]0")
        volume, elimination, exchanges = self._from_exponents() if by_exponents else self._from_clearances()
        if len(exchanges) > 2:
            raise self._refusal("has at most three compartments")
        central, depot = symbol("state", "central"), symbol("state", "depot")
        before, after = [], []
        change = -elimination * central
        if self._have("ka"):
            before.append(Compartment("depot", -self._one("ka") * depot))
            change = self._one("ka") * depot - elimination * central
        for number, (out, back) in enumerate(exchanges, 1):
            peripheral = symbol("state", f"peripheral{number}")
            change = change - out * central + back * peripheral
            after.append(Compartment(peripheral.name, out * central - back * peripheral))
        return [*before, Compartment("central", change), *after], central / volume


def _three_exponents(a: Expr, b: Expr, c: Expr, alpha: Expr, beta: Expr, gamma: Expr) -> _Rates:
    volume = 1 / (a + b + c)
    # The return rates are the roots of the numerator of the concentration's Laplace transform.
    half_sum = (a * (beta + gamma) + b * (alpha + gamma) + c * (alpha + beta)) * volume / 2
    product = (a * beta * gamma + b * alpha * gamma + c * alpha * beta) * volume
    k21 = half_sum + sqrt(half_sum * half_sum - product)
    k31 = product / k21

    def outward(back: Expr, other: Expr) -> Expr:
        return (alpha - back) * (beta - back) * (gamma - back) / (back * (back - other))

    return volume, alpha * beta * gamma / product, [(outward(k21, k31), k21), (outward(k31, k21), k31)]


def transit(compartment: str, n: Expr, mean_time: Expr, bioavailability: Expr = ONE) -> Expr:
    """The rate at which the latest dose leaves a chain of `n` transit compartments (Savic and colleagues, 2007)."""
    rate = (n + 1) / mean_time
    elapsed = rate * maximum(TIME - last_dose_time(compartment), 1e-12)
    density = rate * exp(n * log(elapsed) - elapsed - apply("lgamma", n + 1))
    return bioavailability * last_dose_amount(compartment) * density


def default_bioavailability(compartment: Compartment, first: bool) -> Expr:
    """0 where the equation feeds the dose in by itself, as `transit()` does: a bolus too would give it twice."""
    empty = dict.fromkeys(symbols([compartment.derivative], "state"), ZERO)
    doses = {dose.name for dose in symbols(substitute([compartment.derivative], empty), "last_dose_amount")}
    return ZERO if compartment.name in doses or (first and "" in doses) else ONE


def with_dosing(compartment: Compartment, first: bool, **declared: Expr) -> Compartment:
    fields: dict[str, Any] = {"bioavailability": default_bioavailability(compartment, first), **declared}
    return replace(compartment, **fields)
