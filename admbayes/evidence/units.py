"""Converting a study to other units. Units are settled here, at input: the solvers see plain numbers."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from admbayes.errors import InputError
from admbayes.evidence.checks import number
from admbayes.evidence.dose import Dose, split_unit
from admbayes.evidence.study import Study

_SPELLINGS = {
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], "h"),
    **dict.fromkeys(["min", "mins", "minute", "minutes"], "min"),
    **dict.fromkeys(["d", "day", "days"], "day"),
    **dict.fromkeys(["wk", "wks", "week", "weeks"], "week"),
    **dict.fromkeys(["month", "months"], "month"),
    **dict.fromkeys(["s", "sec", "seconds"], "s"),
    "mcg": "ug",
    "iu": "IU",
    **{f"{prefix}l": f"{prefix}L" for prefix in ("", "d", "m", "u")},
    # Lower case whatever was typed: nobody doses in megagrams.
    **{f"{prefix}{base}": f"{prefix}{base}" for prefix in ("", "k", "m", "u", "n", "p") for base in ("g", "mol")},
}
TIME_UNITS = {
    spelling: unit for spelling, unit in _SPELLINGS.items() if unit in ("s", "min", "h", "day", "week", "month")
}
_OTHER_UNITS = ("%", "m", "cm", "lb", "lbs", "y", "yr", "years", "mM", "uM", "nM", "pM", "U", "mmHg")
_SECONDS = {"s": 1, "min": 60, "h": 3_600, "day": 86_400, "week": 604_800, "month": 2_629_800}
_TERM = r"\(?[A-Za-z%]{1,20}(\^-?\d)?\)?"  # Pint evaluates arithmetic, so it is shown nothing but products of names


@functools.lru_cache(1_000)
def spelt(unit: str) -> str:
    """One spelling for the ways in which a unit is typed."""
    text = unicodedata.normalize("NFKC", str(unit).strip()).replace("μ", "u").replace("\u2212", "-").replace("**", "^")
    text = re.sub(r"(?<=\w)\s+\([^()]*\)$", "", text)  # a remark: ng/mL (plasma)
    text = re.sub(r"\s*/\s*|\s+per\s+", "/", text)
    text = re.sub(r"\s*[·⋅×*.]\s*|\s+(x\s+)?", "*", text)
    text = re.sub(r"(?<=[A-Za-z])(-?\d)", r"^\1", text)
    return re.sub(r"[A-Za-z]+", lambda word: _SPELLINGS.get(word[0].lower(), word[0]), text)


def is_unit(text: str) -> bool:
    """Whether `text` is made of nothing but the usual units."""
    terms = re.split(r"[*/]", re.sub(r"\^-?\d", "", spelt(text)))
    return {*terms} <= {*_SPELLINGS.values(), *_OTHER_UNITS}


@functools.cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry()
    registry.define("IU = [activity_units]")
    return registry


@functools.lru_cache(1_000)
def factor(source: str | None, target: str | None, molar_mass: float | None = None) -> float:
    """What multiplies a value in `source` units to give it in `target` units; 1 if either is not known."""
    if source is None or target is None or spelt(source) == spelt(target):
        return 1.0
    if spelt(source) in _SECONDS and spelt(target) in _SECONDS:
        return _SECONDS[spelt(source)] / _SECONDS[spelt(target)]
    ratio = _quantity(source) / _quantity(target)
    for power in (0, 1, -1):
        if (ratio * _quantity("g/mol") ** power).dimensionless:
            if power and molar_mass is None:
                raise InputError(
                    f"converting {source} to {target} needs the molar mass. Give units={{'molar_mass': ...}}, in g/mol,"
                    " or molar_mass= for a published model."
                )
            mass = number(molar_mass, "molar_mass", above=0) if power else 1
            return float(f"{(ratio * (mass * _quantity('g/mol')) ** power).m_as(''):.14g}")
    raise InputError(f"{source} cannot be converted to {target}. Correct the unit, or the one that is declared.")


def _quantity(unit: str) -> Any:
    import pint

    try:
        if re.fullmatch(rf"{_TERM}([*/]{_TERM}){{0,5}}", spelt(unit)) and unit.count("(") == unit.count(")"):
            return _registry().Quantity(1.0, spelt(unit)) * 1
    except (pint.PintError, SyntaxError, ValueError):
        pass
    raise InputError(f"the unit {unit!r} is not known. Write it like mg, h, ng/mL, nmol/L or ng*h/mL.")


def value_unit(units: Mapping[str, Any], output: str | None) -> str | None:
    return units.get(output or "value") or units.get("value")


def convert_dose(dose: Dose, unit: str | None, clock: float = 1.0, molar_mass: float | None = None) -> Dose:
    """`dose` with its amount in `unit`, and its times multiplied by `clock`."""
    unit = unit and split_unit(unit)[0]
    scale = factor(dose.unit, unit, molar_mass)
    if scale == clock == 1:
        return dose
    return dataclasses.replace(
        dose,
        amount=dose.amount * scale,
        unit=unit or dose.unit,
        time=dose.time * clock,
        duration=dose.duration and dose.duration * clock,
        interval=dose.interval and dose.interval * clock,
        rate=dose.rate and dose.rate * scale / clock,
    )


def convert_study(study: Study, target: Mapping[str, Any]) -> Study:
    """`study` in the `target` units, which are keyed like its own. What has no unit is taken to be in them already."""
    units, notes = dict(study.units), []
    mass = units.get("molar_mass") or target.get("molar_mass")
    clock = factor(units.get("time"), target.get("time"))
    fields: dict[str, Any] = {}
    if clock != 1:
        notes.append(f"times were converted from {units['time']} to {target['time']}")
        units["time"], fields["times"] = target["time"], study.times * clock
        fields["occasions"] = tuple(time * clock for time in study.occasions)
        fields["baseline"] = study.baseline and study.baseline * clock
        if study.exposure:
            kind, start, end, times = study.exposure
            fields["exposure"] = type(study.exposure)(kind, start * clock, end * clock, tuple(t * clock for t in times))

    doses = tuple(convert_dose(dose, target.get("dose"), clock, mass) for dose in study.doses)
    if doses != study.doses:
        changes = {(old.unit, new.unit) for old, new in zip(study.doses, doses, strict=True) if old.unit != new.unit}
        notes += [f"doses were converted from {old} to {new}" for old, new in changes if factor(old, new, mass) != 1]
        fields["doses"] = doses

    scales = {}
    for output in dict.fromkeys(study.outputs):
        old, new = value_unit(study.units, output), value_unit(target, output)
        if study.exposure and study.exposure.kind == "auc":
            scales[output], units["value"] = _area(study, old, new, target.get("time") or units.get("time"), mass)
            units.pop(output, None)
            new = units["value"]
        else:
            scales[output] = factor(old, new, mass)
            if scales[output] != 1:
                units[output if isinstance(study.output, tuple) or output in units else "value"] = new
        if scales[output] != 1:
            notes.append(f"values were multiplied by {scales[output]:g}" + (f", from {old} to {new}" if old else ""))
    if any(scale != 1 for scale in scales.values()):
        scale = np.array([scales[output] for output in study.outputs])
        fields |= {key: vars(study)[key] * scale for key in ("mean", "sd", "mean_se") if vars(study)[key] is not None}
        fields["cov"] = None if study.cov is None else study.cov * np.outer(scale, scale)
        if study.lloq is not None:
            fields["lloq"] = study.lloq * float(scale[0])
            fields["blq_value"] = study.blq_value and study.blq_value * float(scale[0])
    return study.replace(**fields, units=units).noting(*notes) if fields else study


def _area(
    study: Study, unit: str | None, target: str | None, time: str | None, mass: float | None
) -> tuple[float, str | None]:
    """The factor and new unit for an AUC, whose `unit` may name its time (ng*h/mL) or leave it to the study's."""
    named = [word for word in re.findall(r"[A-Za-z]+", spelt(unit or "")) if word in _SECONDS]
    old_time = study.units.get("time")
    if unit is None or not named:
        scale = factor(unit, target, mass) * factor(old_time, time)
        return scale, (target or unit) if unit else None
    time = time or named[0]
    bounded = study.exposure is not None and (study.exposure.start > 0 or np.isfinite(study.exposure.end))
    if bounded and old_time is None and factor(named[0], time) != 1:
        raise InputError(
            f"its AUC is in {unit}, so its window could be in {named[0]} or in {time}. Write the window like AUC0-24h,"
            " or give the study's time unit."
        )
    new = f"{spelt(target)}*{time}" if target else re.sub(rf"\b{named[0]}\b", time, spelt(unit))
    return factor(unit, new, mass), new
