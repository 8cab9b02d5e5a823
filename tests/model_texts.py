"""Short ways to write and inspect models in tests."""

import numpy as np
from scipy.integrate import solve_ivp

import admbayes as adm
from admbayes.model.expression import evaluate, symbol, symbols


def text(ini, equations, metadata=""):
    """The metadata is on line 1, `ini` starts on line 2 and, after a one-line `ini`, the equations on line 3."""
    return f"function() {{ {metadata}\n ini({{ {ini} }})\n model({{ {equations} }})\n}}"


def structure(ini, equations, metadata=""):
    """The parsed structure, once it has survived being written and read again."""
    return round_trip(adm.parse_model(text(ini, equations, metadata)))


def round_trip(model):
    written = model.to_nlmixr2()
    again = adm.parse_model(written)
    assert again.structure == model.structure, written
    assert again.name == model.name and again.to_nlmixr2() == written
    return model.structure


def value(parsed, expr, **given):
    """`expr` at the thetas' starts with etas at zero. Other symbols go by name, or by kind if they have none."""
    known = {theta.name: theta.value for theta in parsed.thetas} | dict.fromkeys(parsed.etas, 0.0) | given
    values = {node: known[node.kind if node.kind in known else node.name] for node in symbols([expr])}
    return evaluate([expr], values)[0]


def defined(parsed, name, **given):
    return value(parsed, dict(parsed.definitions)[name], **given)


def profiles(parsed, times, amount=100.0):
    """Each output after one dose into the first compartment, by SciPy."""
    names = [compartment.name for compartment in parsed.compartments]
    dosing = {"dose": amount, "last_dose_time": 0.0, "last_dose_amount": amount}

    def at(expr, time, amounts):
        return value(parsed, expr, time=time, **dosing, **dict(zip(names, amounts, strict=True)))

    amounts = start = np.array([value(parsed, compartment.initial) for compartment in parsed.compartments], float)
    if names:
        start[0] += amount * value(parsed, parsed.compartments[0].bioavailability)
        amounts = solve_ivp(
            lambda time, y: [at(compartment.derivative, time, y) for compartment in parsed.compartments],
            (0, times[-1]),
            start,
            "LSODA",
            times,
            rtol=1e-9,
            atol=1e-11,
            first_step=1e-6,
        ).y
    return [at(output.prediction, np.array(times), amounts) for output in parsed.outputs]


def theta(name):
    return symbol("theta", name)
