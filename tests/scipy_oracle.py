"""One subject's profile by SciPy's solvers and plain event handling, and the same from ours."""

import operator

import numpy as np
from scipy.integrate import solve_ivp

import admbayes as adm
from admbayes.evidence.routes import resolve_doses
from admbayes.model.expression import NUMPY, evaluate, symbol, walk
from admbayes.model.structure import ARM_DOSE, TIME, last_dose_amount, last_dose_time
from admbayes.moments.design import Design, Series
from admbayes.moments.layout import Layout
from admbayes.moments.population import node_moments
from admbayes.moments.subjects import Arm

QUICK = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg}


def model_of(ini, body):
    return adm.parse_model(f"function() {{ ini({{ {ini} }})\n model({{ {body} }}) }}")


def arm_of(model, doses, times, occasions=(), population=None):
    series = (Series(model.structure.outputs[0].name, np.array(times, float)),)
    return Arm(Layout(model.structure), Design(resolve_doses(doses, model.structure), series, population, occasions))


def ours(model, doses, times, nodes=3, tolerance=1e-9, occasions=()):
    """Predictions as (node, time), and each node's standard normal random effects."""
    arm, rule = arm_of(model, doses, times, occasions), adm.GaussHermite(nodes)
    f = node_moments(arm, 0, rule, arm.layout.start(), tolerance).f
    return f, [{name: row[q] for name, row in arm.nodes(rule).z.items()} for q in range(len(f))]


def scipy_profile(model, doses, times, z=None, cycles=40):
    """For independent random effects. Steady state is `cycles` earlier doses."""
    structure, doses = model.structure, resolve_doses(doses, model.structure)
    known = {symbol("theta", theta.name): theta.value for theta in structure.thetas}
    known |= {
        symbol("eta", b.names[0]): np.sqrt(b.covariance[0][0]) * (z or {}).get(b.names[0], 0)
        for b in structure.eta_blocks
    }
    known[ARM_DOSE] = doses[0].amount if doses else 0.0
    parts = structure.compartments
    names, states = [part.name for part in parts], [symbol("state", part.name) for part in parts]
    known |= {history(name): 0.0 for history in (last_dose_time, last_dose_amount) for name in [*names, ""]}

    def value(expression):
        return float(evaluate([expression], known)[0])

    events = [(time, 1, "observe", None, None) for time in times]
    for dose in doses:
        part = parts[names.index(dose.compartment)]
        amount, length = dose.amount * value(part.bioavailability), dose.duration
        if not length and (dose.rate or part.rate is not None):
            length = amount / (dose.rate or value(part.rate))
        elif not length and part.duration is not None:
            length = value(part.duration)
        for k in range(-cycles if dose.steady_state else 0, dose.additional + 1):
            start = dose.time + k * (dose.interval or 0) + value(part.lag)
            events.append((start, 0, "history", part.name, dose.amount))
            if length:
                events += [
                    (start + end * length, 0, "rate", part.name, (1 - 2 * end) * amount / length) for end in (0, 1)
                ]
            else:
                events.append((start, 0, "bolus", part.name, amount))
    events.sort(key=lambda event: (round(event[0], 9), event[1]))

    def at(time, x):
        return known | {TIME: time} | dict(zip(states, x, strict=True))

    steps = [(node, QUICK.get(node.op) or NUMPY[node.op]) for node in walk(p.derivative for p in parts) if node.args]
    known |= {node: node.value for node in walk(part.derivative for part in parts) if node.op == "number"}

    def slope(time, x):
        found = at(time, x)
        with np.errstate(all="ignore"):
            for node, operation in steps:
                found[node] = operation(*map(found.get, node.args))
        return rates + [found[part.derivative] for part in parts]

    x, rates, now, found = (
        np.array([value(part.initial) for part in parts]),
        np.zeros(len(parts)),
        min(0, events[0][0]),
        [],
    )
    for time, _, kind, name, amount in events:
        if len(found) == len(times):
            break
        if time > now + 1e-9:
            x, now = solve_ivp(slope, (now, time), x, method="LSODA", rtol=1e-10, atol=1e-13).y[:, -1], time
        if kind == "observe":
            found.append(float(evaluate([structure.outputs[0].prediction], at(time, x))[0]))
        elif kind == "history":
            known |= {
                history(key): number
                for history, number in ((last_dose_time, time), (last_dose_amount, amount))
                for key in (name, "")
            }
        else:
            (x if kind == "bolus" else rates)[names.index(name)] += amount
    return np.array(found)


def likelihood_of(model, doses, times, tolerance=1e-10, nodes=3, **study):
    """The classic log likelihood of data a little off the model's own moments, and the initial values."""
    from admbayes.likelihood.population import Precision

    f = ours(model, doses, times, nodes, occasions=study.get("occasions", ()))[0].mean(axis=0)
    data = adm.Study("trial", n=20, times=times, mean=1.1 * f + 0.01, sd=0.3 * np.abs(f) + 0.05, dose=doses, **study)
    likelihood = adm.Analysis(model, [data]).likelihood_for("ml")
    return likelihood.compiled(Precision(adm.GaussHermite(nodes), tolerance)), likelihood.layout.start()
