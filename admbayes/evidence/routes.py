"""Which of a model's compartments takes each dose."""

import dataclasses
import functools
from typing import Any

from admbayes.errors import InputError, unknown
from admbayes.evidence.covariate_names import same_covariate
from admbayes.evidence.dose import Dose, as_doses, split_unit
from admbayes.evidence.units import convert_dose
from admbayes.model.derivatives import gradient
from admbayes.model.expression import ONE, ZERO, symbol, symbols
from admbayes.model.graph import factors, terms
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


@functools.lru_cache(32)
def parallel_entries(structure: Structure) -> tuple[str, ...]:
    """The compartments that share each extravascular dose, as `f(a) <- x` beside `f(b) <- 1 - x` says they do."""
    shares = {part.name: {x for x, _ in factors(part.bioavailability)} for part in structure.compartments}

    def remainders(name: str) -> set[Any]:
        parts = [terms(share) for share in shares[name]]
        return {term for part in parts if (ONE, 1) in part for term, sign in part if sign < 0}

    linked = {(a, b) for a in shares for b in shares if a != b and remainders(a) & shares[b] - {ONE}}
    return tuple(name for name in shares if any(name in pair for pair in linked))


def _compartments(dose: Dose, structure: Structure) -> tuple[str | None, ...]:
    name, shared = _compartment(dose, structure), parallel_entries(structure)
    return shared if dose.compartment is None and dose.route != "iv" and name in shared else (name,)


def _in_model_unit(dose: Dose, unit: str | None) -> Dose:
    """A model whose doses are per kg takes the number as it is, with no weight to multiply it."""
    dose, per = convert_dose(dose, unit), unit and split_unit(unit)[1]
    if not per or not (dose.unit or dose.per):
        return dose
    if dose.amount and not (dose.per and same_covariate(dose.per, per)):
        raise InputError(f"the dose is {dose}, but the model's doses are in {unit}. Give it in that unit.")
    return dataclasses.replace(dose, unit=None, per=None)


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
        item = _in_model_unit(item, structure.dose_unit)
        per = next((name for name in structure.covariates if item.per and same_covariate(name, item.per)), item.per)
        resolved += [dataclasses.replace(item, compartment=name, per=per) for name in _compartments(item, structure)]
    return tuple(resolved)


def _is_gradual(structure: Structure, name: str | None) -> bool:
    timed = {part.name for part in structure.compartments if part.duration is not None or part.rate is not None}
    return name in timed - _absorption(structure).keys()


def translate_doses(doses: tuple[Dose, ...], source: Structure, target: Structure) -> tuple[Dose, ...]:
    """Doses that were resolved for the model `source`, described so that `target` takes them by the same route."""
    names = {compartment.name for compartment in target.compartments}
    shared, translated = parallel_entries(source), []
    for dose in doses:
        name = dose.compartment
        whole = name in shared and all(dataclasses.replace(dose, compartment=other) in doses for other in shared)
        if whole and name != shared[0]:
            continue
        route = dose.route or ("other" if whole or name in _absorption(source) else "iv")
        usual = name is not None and route != "iv" and name == entry_compartment(source)
        if whole or usual or name is not None and name not in names:
            keeps = name in names and name in _absorption(target) and name not in parallel_entries(target)
            dose = dose if keeps and not whole else dataclasses.replace(dose, compartment=None, route=route)
        elif not dose.route and _absorption(target) and _is_gradual(source, name) and not _is_gradual(target, name):
            raise InputError(
                f"its model times the entry of the dose into {name}, which may be absorption or an infusion. Say which"
                " with Dose(..., route='oral') or route='iv'."
            )
        translated.append(dose)
    return tuple(translated)
