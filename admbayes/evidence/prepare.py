"""Matching studies to a model: its names, units and covariates, and checks across studies."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from admbayes.errors import InputError, unknown, warn
from admbayes.evidence.borrowing import needed_covariates, resolve_population, spelt_as, typical_cvs
from admbayes.evidence.checks import listed
from admbayes.evidence.covariate_names import SEXES, same_covariate, same_trait, usual_name
from admbayes.evidence.margins import Categorical
from admbayes.evidence.population import Population, as_population
from admbayes.evidence.published import PublishedModel
from admbayes.evidence.routes import resolve_doses, translate_doses
from admbayes.evidence.studies import Studies
from admbayes.evidence.study import Study, named_outputs, naming
from admbayes.evidence.suspicion import suspicions
from admbayes.evidence.units import convert_dose, convert_study, factor, spelt, value_unit
from admbayes.model.expression import ZERO, substitute, symbol, symbols
from admbayes.model.graph import roots, substituted
from admbayes.model.rescaling import rescaled
from admbayes.model.structure import Structure

__all__ = ["prepare", "resolve_doses", "resolve_output", "resolve_population"]

_MOST_WARNINGS = 40
_CONCENTRATION = re.compile(r"(?i)c[cp]|conc(entration)?")


def prepare(studies: Any, structure: Structure, population: Any = None) -> Studies:
    """`studies` in the model's own names and units, with every covariate that it needs. Warns of what looks wrong.

    Each study's `population` is then conditional on its `at`. `population` lends what a study does not report.
    """
    from admbayes.model.signs import is_positive

    given = Studies(studies)
    if not given:
        raise InputError("There are no studies. Give at least one.")
    stated, cvs = as_population(population), typical_cvs(study.population for study in given)
    positive = {output.name: is_positive(structure, output) for output in structure.outputs}
    units = declared_units(structure)
    prepared = []
    for study in given:
        with naming(study.place):
            study = _published(study, structure) if isinstance(study, PublishedModel) else _reported(study, structure)
            study = convert_study(study, units)
            study = study.replace(doses=resolve_doses(study.doses, structure))
            _check_dosed(study, structure, positive)
            prepared.append(_checked_signs(_populated(study, structure, stated, cvs), structure, positive))
    _check_units(prepared)
    _check_codes(prepared)
    prepared, left_out = _check_subjects(prepared, structure)
    for i, concern in suspicions(prepared, structure, positive):
        prepared[i] = prepared[i].replace(concerns=tuple(dict.fromkeys((*prepared[i].concerns, concern))))
    result = Studies(prepared, (*given.table_notes, *left_out))
    messages = (*left_out, *result.concerns)
    for message in messages[:_MOST_WARNINGS]:
        warn(message)
    if len(messages) > _MOST_WARNINGS:
        warn(f"{len(messages) - _MOST_WARNINGS} more things look wrong. Print the studies to see them all.")
    return result


def declared_units(structure: Structure) -> dict[str, str]:
    units = {"time": structure.time_unit, "dose": structure.dose_unit} | {o.name: o.unit for o in structure.outputs}
    return {key: unit for key, unit in units.items() if unit}


def resolve_output(output: str | None, structure: Structure) -> str:
    """The model's own name for `output`, which may be left out where the model has only one."""
    names = [item.name for item in structure.outputs]
    matches = [name for name in names if output is None or name.casefold() == str(output).casefold()]
    if not matches and _CONCENTRATION.fullmatch(str(output)):
        matches = [name for name in names if _CONCENTRATION.fullmatch(name)]
    if output in names or len(matches) == 1:
        return output if output in names else matches[0]
    if output is None:
        raise InputError(f"the model has several outputs, so say which this is: one of {', '.join(names)}.")
    raise unknown("output", output, names)


def _reported(study: Study, structure: Structure) -> Study:
    names = {output: resolve_output(output, structure) for output in dict.fromkeys(study.outputs)}
    with naming("units"):
        names |= {key: resolve_output(key, structure) for key in named_outputs(study.units)}
    if all(old == new for old, new in names.items()):
        return study
    units = {names.get(key, key): unit for key, unit in study.units.items()}
    return study.replace(outputs=tuple(names[output] for output in study.outputs), units=units)


def _published(source: PublishedModel, structure: Structure) -> Study:
    own = source.model.structure
    only = isinstance(source.output, str) and len(own.outputs) == len(structure.outputs) == 1
    names = {name: resolve_output(None if only else name, structure) for name in source.own_outputs}
    if len(set(names.values())) < len(names):
        raise InputError(f"its outputs {listed(names)} are one output of the analysis. Choose one with output=.")
    spelling = spelt_as(own.covariates, structure.covariates)
    own = substituted(own, {symbol("covariate", old): symbol("covariate", new) for old, new in spelling.items()})
    covariates = tuple(spelling.get(name, name) for name in own.covariates)
    own = replace(own, covariates=covariates, dose_unit=own.dose_unit or structure.dose_unit)
    own_doses = resolve_doses(source.own_doses, own)

    theirs, ours, mass = declared_units(own), declared_units(structure), source.units.get("molar_mass")
    clock = factor(own.time_unit, structure.time_unit)
    targets = {name: ours[new] for name, new in names.items() if name in theirs and new in ours}
    converted = rescaled(own, clock, {name: factor(theirs[name], unit, mass) for name, unit in targets.items()})
    converted = replace(
        converted,
        time_unit=own.time_unit and (structure.time_unit or own.time_unit),
        outputs=tuple(replace(output, unit=targets.get(output.name, output.unit)) for output in converted.outputs),
    )
    units = {"time": own.time_unit, "molar_mass": mass} | {new: theirs.get(name) for name, new in names.items()}
    # Its times, and its doses for the analysis model, are converted afterwards like any study's.
    return source.replace(
        model=source.model.from_structure(source.model.name, converted),
        by=tuple(spelling.get(name, name) for name in source.by),
        outputs=tuple(names[name] for name in source.own_outputs),
        own_names={new: old for old, new in names.items()},
        own_doses=tuple(convert_dose(dose, None, clock) for dose in own_doses),
        doses=translate_doses(tuple(replace(x, unit=own.dose_unit or x.unit) for x in own_doses), own, structure),
        units={key: unit for key, unit in units.items() if unit},
    )


def _check_dosed(study: Study, structure: Structure, positive: Mapping[str, bool]) -> None:
    """Refuse a study with no dose where the model can then predict nothing but zero."""
    if any(dose.amount for dose in study.doses) or study.baseline is not None:
        return
    empty = dict.fromkeys((x for x in symbols(roots(structure)) if x.kind in ("dose", "last_dose_amount")), ZERO)
    empty |= {symbol("state", part.name): ZERO for part in structure.compartments if part.initial is ZERO}
    for _ in structure.compartments:
        slopes = substitute([part.derivative for part in structure.compartments], empty)
        filling = {
            symbol("state", part.name) for part, x in zip(structure.compartments, slopes, strict=True) if x is not ZERO
        }
        if filling.isdisjoint(empty):
            break
        empty = {node: ZERO for node in empty if node not in filling}
    outputs = [output for output in structure.outputs if output.name in study.outputs]
    zero = all(positive[x.name] and substitute([x.prediction], empty)[0] is ZERO for x in outputs)
    if zero and (isinstance(study, PublishedModel) or (study.mean > 0).any()):
        raise InputError(
            f"it has no dose, so the model is zero at all of its times for {outputs[0].name}. Give the dose."
        )


def _populated(study: Study, structure: Structure, stated: Population | None, cvs: Mapping[str, float]) -> Study:
    also = needed_covariates(study.model.structure, study.own_doses) if isinstance(study, PublishedModel) else ()
    needed = list(dict.fromkeys([*needed_covariates(structure, study.doses), *also]))
    if not needed and not study.at and not getattr(study, "ranges", None):
        return study
    spelling = spelt_as(study.at, needed)
    at, notes = {spelling.get(name, name): value for name, value in study.at.items()}, []
    known = [*at, *(study.population.names if study.population else ())]
    for name in needed:
        if not any(same_covariate(name, other) for other in known):
            for label, value in study.labels.items():
                if same_covariate(name, label) and isinstance(value, int | float):
                    if usual_name(name) in ("FEMALE", "MALE") and value not in (0, 1):
                        raise InputError(f"{label} is {value:g}. Name the column n_{label} or {label}_pct.")
                    at[name] = float(value)
                    notes.append(f"{name} is {value:g} for every subject, from the column {label}")
                elif same_trait(name, label) and value and not any(same_trait(name, other) for other in known):
                    raise InputError(
                        f"{name} is needed, but {label} is {value!r}. Give it as numbers, such as 72 ± 12 or n_female,"
                        f" or name all its levels: population=Population({name}=Categorical(...)). To borrow it"
                        " instead, leave the cell empty."
                    )
    population, borrowed = resolve_population(
        study.population, structure, study.doses, at=at, stated=stated, cvs=cvs, also=also
    )
    if isinstance(study, PublishedModel):
        spelling = spelt_as(study.ranges, population.names if population else ())
        study = study.replace(ranges={spelling.get(name, name): ends for name, ends in study.ranges.items()})
        with naming("ranges"):
            (population or Population()).truncated(study.ranges)  # refuses a range that holds nobody
    guessed = tuple(
        f"{name} was taken as 0 for female and 1 for male. If the model has it the other way, call the covariate FEMALE"
        for name in needed
        if usual_name(name) == "SEX"
        and {usual_name(other) for other in (*known, *at)} & {*SEXES} - {"SEX"}
        and not any(same_covariate(name, other) for other in (*known, *at))
    )
    return study.replace(population=population, at=at, concerns=study.concerns + guessed).noting(*notes, *borrowed)


def _checked_signs(study: Study, structure: Structure, positive: Mapping[str, bool]) -> Study:
    if study.baseline is not None or not (study.mean <= 0).any():
        return study
    signed = np.array([not positive[output] for output in study.outputs])
    for row in np.flatnonzero(~signed & (study.mean < 0))[:1]:
        raise InputError(
            f"the mean is {study.mean[row]:g} at time {study.times[row]:g}, but {study.outputs[row]} cannot be"
            " negative. Correct that row or leave it out. If the rows are changes, give the baseline's time"
            " (baseline=, or a baseline_time column); if the output can be negative, declare so in the model."
        )
    measured = {output.name for output in structure.outputs if output.residual.family in ("normal", "t")}
    dosed = study.times > min((dose.time for dose in study.doses if dose.amount), default=np.inf)
    zero = ~signed & dosed & (study.mean == 0) & [output in measured for output in study.outputs]
    if not zero.any():
        return study
    note = f"a mean of zero was left out as below the assay's limit, at times {listed(study.times[zero])}"
    return study.select(~zero).noting(note)


def _check_units(studies: Sequence[Study]) -> None:
    """Where the model declares no unit, the studies must agree on one."""
    seen: dict[str, dict[str, Study]] = defaultdict(dict)
    for study in studies:
        units = [("time", study.units.get("time")), *(("dose", dose.unit) for dose in study.doses if dose.amount)]
        area = "the AUC of " if study.exposure and study.exposure.kind == "auc" else ""
        units += [(area + output, value_unit(study.units, output)) for output in set(study.outputs)]
        for key, unit in units:
            if unit:
                seen[key].setdefault(spelt(unit), study)
    for key, users in seen.items():
        (first, one), *others = users.items()
        for unit, other in others:
            with naming(other.place):
                if factor(unit, first, 2.0) != 1:  # any molar mass shows that they differ
                    raise InputError(
                        f"{key} is in {unit}, but in {first} for {one.title}, and the model declares no unit for it."
                        " Declare the model's units, or give them to read_studies as units=."
                    )


def _check_codes(studies: Sequence[Study]) -> None:
    codes: dict[tuple[str, str], tuple[float, Study]] = {}
    meanings: dict[tuple[str, float], tuple[str, Study]] = {}
    for study in studies:
        for name, margin in study.population.margins.items() if study.population else ():
            if isinstance(margin, Categorical) and usual_name(name) != "SEX":
                for label, level in zip(map(str.casefold, margin.labels), margin.levels, strict=False):
                    code, one = codes.setdefault((name, label), (level, study))
                    meaning, other = meanings.setdefault((name, level), (label, study))
                    if code != level or meaning != label:
                        raise InputError(
                            f"{study.place}: the level {label!r} of {name} is numbered {level:g}, which does not match"
                            f" {(one if code != level else other).title}. List every level in each Categorical, with a"
                            " share of 0 if need be, or give codes=."
                        )


def _check_subjects(studies: Sequence[Study], structure: Structure) -> tuple[list[Study], list[str]]:
    """Refuse entries that cannot be the same subjects, and leave out an exposure that their profile already holds."""
    arms = defaultdict(list)
    for study in studies:
        arms[study.name, study.arm].append(study)
    repeated, notes = set(), []
    for entries in (entries for entries in arms.values() if len(entries) > 1):
        if len({tuple(replace(x, unit=None, route=None) for x in study.doses) for study in entries}) > 1:
            raise InputError(
                f"{entries[0].place} appears with different doses, but one name and arm means the same subjects. Give"
                " each its own arm, or list all the doses that they had in each entry."
            )
        needed = needed_covariates(structure, entries[0].doses)
        reported = [study for study in entries if not isinstance(study, PublishedModel)]
        described = {
            (x.occasions, *(x.population and x.population.describe(name) for name in needed)) for x in reported
        }
        if len(described) > 1:
            raise InputError(
                f"{entries[0].place} appears with different populations or occasions, but one name and arm means the"
                " same subjects. Describe them alike in each entry, or give each its own arm."
            )
        seen: dict[Any, Study] = {}
        for study in entries:
            for output in set(study.outputs):
                if (output, study.exposure) in seen:
                    raise InputError(f"{study.place} appears twice for {output}. Remove one, or give each its own arm.")
                seen[output, study.exposure] = study
        for study in entries:
            profile = seen.get((study.output, None))
            if study.exposure and profile and not np.isnan(profile.sd).all():
                repeated.add(id(study))
                notes.append(
                    f"{study.place}: its {study.exposure.kind.upper()} was left out, as it would count the subjects of"
                    " its profile twice."
                )
    return [study for study in studies if id(study) not in repeated], notes
