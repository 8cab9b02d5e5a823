"""Linear kinetics in closed form: each dose, or regular train of doses, adds its own response."""

from collections.abc import Sequence
from functools import lru_cache
from math import factorial
from typing import Any

import numpy as np

from admbayes.evidence.dose import Dose
from admbayes.kernels.native import Floats
from admbayes.kernels.stepping import SIMULTANEOUS
from admbayes.kernels.tape import Nodes, Ref, bind
from admbayes.model.derivatives import gradient
from admbayes.model.expression import ZERO, Expr, exp, floor, maximum, minimum, substitute, symbol, symbols, total
from admbayes.moments.equations import OCCASION, Equations, expressions_in
from admbayes.moments.modes import Modes, modes_of
from admbayes.moments.regimen import AMOUNT, SETTING, Delivery, delivery, setting

_ELAPSED, _SLACK, _INTERVAL, _ADDITIONAL, _RATE = map(symbol, ("elapsed", "slack", "interval", "additional", "rate"))


def _pattern(dose: Dose) -> str:
    return "steady" if dose.steady_state else "train" if dose.additional else "single"


def _arrived(elapsed: Expr, pattern: str) -> tuple[Expr, Expr]:
    """How many doses have arrived, and the sum over them of `exp(rate * time since)`, a geometric series."""
    if pattern == "single":
        count = elapsed + _SLACK >= 0
        return count, count * exp(_RATE * maximum(elapsed, 0))
    latest = minimum(floor((elapsed + _SLACK) / _INTERVAL), _ADDITIONAL)
    count = latest + 1 if pattern == "steady" else maximum(latest + 1, 0)
    series = (1 if pattern == "steady" else 1 - exp(_RATE * _INTERVAL * count)) / (1 - exp(_RATE * _INTERVAL))
    return count, exp(_RATE * (elapsed - latest * _INTERVAL)) * series


@lru_cache(maxsize=256)
def _response(equations: Equations, compartment: str, given: Delivery, pattern: str) -> tuple[Expr, ...]:
    """The observed states. A power of time in the unit response is a derivative with respect to its rate."""
    modes = modes_of(equations)
    assert modes is not None
    started, shape = _arrived(_ELAPSED - given.lag, pattern)
    if given.duration is not None:
        finished, after = _arrived(_ELAPSED - given.lag - given.duration, pattern)
        shape = (shape - after - (started - finished)) / _RATE / maximum(given.duration, 1e-300)
    shapes = [shape]
    for _ in range(1, max(modes.multiplicity.values())):
        shapes += gradient(shapes[-1], [_RATE])
    responses = (modes.responses[compartment][equations.states.index(state)] for state in equations.observed)
    return tuple(
        given.amount
        * total(
            weight / factorial(power) * substitute([shapes[power]], {_RATE: rate})[0]
            for (rate, power), weight in response.items()
        )
        for response in responses
    )


def closed_form(equations: Equations, doses: Sequence[Dose]) -> Modes | None:
    """The system's modes, if they can carry these doses."""
    modes = modes_of(equations) if equations.states else None
    if modes is None:
        return None
    for dose in doses:
        given = delivery(dose, equations.dosing[str(dose.compartment)])
        if OCCASION in symbols(expressions_in(given)):
            return None
        simple = given.duration is None and _pattern(dose) == "single"
        if not simple and (ZERO in modes.multiplicity or max(modes.multiplicity.values()) > 4):
            return None
    return modes


def _added(expressions: tuple[Expr, ...], names: tuple[Expr, ...], values: list[Expr], sums: list[Expr]) -> list[Expr]:
    return [before + value for before, value in zip(sums, bind(expressions, names, values), strict=True)]


def superpose(nodes: Nodes, equations: Equations, doses: Sequence[Dose], times: Floats) -> list[Ref]:
    """Rows of each observed state at `times`."""
    names = _ELAPSED, _SLACK, AMOUNT, SETTING, _INTERVAL, _ADDITIONAL
    slack = nodes.tape.constant(SIMULTANEOUS * (1 + np.abs(times)))
    dosable = {compartment.name for compartment in equations.compartments}
    sums: list[Any] = [0.0] * len(equations.observed)
    reaching = [dose for dose in doses if dose.compartment in dosable]
    for dose in reaching:
        name = str(dose.compartment)
        response = _response(equations, name, delivery(dose, equations.dosing[name]), _pattern(dose))
        numbers = nodes.tape.constant([dose.amount, setting(dose), dose.interval or 0, dose.additional])
        sums = nodes.map(_added, response, names, [times - dose.time, slack, *(numbers[i] for i in range(4))], sums)
    return sums if reaching else nodes.map(bind, (ZERO,) * len(sums), (_ELAPSED,), [times])
