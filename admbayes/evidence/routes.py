"""Which of a model's compartments takes each dose."""

import dataclasses
import functools
from typing import Any

from admbayes.errors import InputError, unknown
from admbayes.evidence.covariate_names import same_covariate
from admbayes.evidence.dose import Dose, as_doses
from admbayes.evidence.units import convert_dose
from admbayes.model.derivatives import gradient
from admbayes.model.expression import ZERO, symbol, symbols
from admbayes.model.structure import Structure


@functools.lru_cache(32)
def _absorption(structure: Structure) -> dict[str, str]:
    """Each compartment that only passes drug on, with the one that it feeds.

    No output reads it, and every parameter of its loss is also in what it gives to others. A central compartment
    fails that: its clearance appears nowhere downstream.
    """
    states = [symbol("state", compartment.name) for compartment in structure.compartments]
    jacobian = [gradient(compartment.derivative, states) for compartment in structure.compartments]
    observed = symbols([output.prediction for output in structure.outputs], "state")
    passes = {}
    for i, state in enumerate(states):
        fed = [j for j in range(len(states)) if j != i and jacobian[j][i] is not ZERO]
        loss, gains = symbols([jacobian[i][i]], "theta"), symbols([jacobian[j][i] for j in fed], "theta")
        if fed and state not in observed and set(loss) <= set(gains):
            passes[state.name] = states[fed[0]].name
    return passes


def central_compartment(structure: Structure) -> str:
    """The compartment that absorbed drug first reaches, and that an intravenous dose enters."""
    names = [compartment.name for compartment in structure.compartments]
    for name in names:
        if name.lower() in ("central", "centr", "cent"):
            return name
    passes = _absorption(structure)
    name = next((c.name for c in structure.compartments if c.initial is ZERO), names[0])
    for _ in names:
        name = passes.get(name, name)
    if name in passes or name.lower() in ("depot", "gut"):
        raise InputError(
            f"the model's equations do not show which compartment is central. Name the dose's compartment: one of"
            f" {', '.join(names)}."
        )
    return name


def entry_compartment(structure: Structure) -> str:
    """The compartment that an extravascular dose enters: the first, unless that is central and another is a depot."""
    first = structure.compartments[0].name
    passes = _absorption(structure)
    if first not in passes:
        for compartment in structure.compartments:
            fed = any(state.name != compartment.name for state in symbols([compartment.derivative], "state"))
            if compartment.name in passes and not fed:
                return compartment.name
    return first


def _compartment(dose: Dose, structure: Structure) -> str | None:
    names = [compartment.name for compartment in structure.compartments]
    wanted = dose.compartment
    if wanted is None:
        if not names or dose.route is None:
            return names[0] if names else None
        return central_compartment(structure) if dose.route == "iv" else entry_compartment(structure)
    if not names:
        raise InputError(f"the model has no compartments, so a dose cannot go into {wanted!r}. Give its amount alone.")
    if not isinstance(wanted, str) and wanted in range(1, len(names) + 1):
        name = names[int(wanted) - 1]
    else:
        matches = [name for name in names if name.lower() == str(wanted).lower()]
        if wanted not in names and len(matches) != 1:
            raise unknown("compartment", wanted, names)
        name = wanted if wanted in names else matches[0]
    if (
        dose.route == "iv"
        and name in _absorption(structure)
        and name == entry_compartment(structure)
        and name != central_compartment(structure)
    ):
        raise InputError(f"an intravenous dose cannot go into the depot {name!r}. Leave the compartment out.")
    return name


def resolve_doses(dose: Any, structure: Structure) -> tuple[Dose, ...]:
    """Doses in the model's unit, each with the model's own name for its compartment and for what it is `per`."""
    resolved = []
    for item in as_doses(dose):
        per = next((name for name in structure.covariates if item.per and same_covariate(name, item.per)), item.per)
        item = convert_dose(item, structure.dose_unit)
        resolved.append(dataclasses.replace(item, compartment=_compartment(item, structure), per=per))
    return tuple(resolved)


def translate_doses(doses: tuple[Dose, ...], source: Structure, target: Structure) -> tuple[Dose, ...]:
    """Doses that were resolved for the model `source`, described so that `target` takes them by the same route."""
    names = {compartment.name for compartment in target.compartments}
    translated = []
    for dose in doses:
        if dose.compartment is not None and dose.compartment not in names:
            route = dose.route or ("other" if dose.compartment in _absorption(source) else "iv")
            dose = dataclasses.replace(dose, compartment=None, route=route)
        translated.append(dose)
    return tuple(translated)
