"""Studies read back as text, to check against the papers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from admbayes.evidence.checks import listed
from admbayes.evidence.population import Population
from admbayes.evidence.published import PublishedModel
from admbayes.evidence.study import Study
from admbayes.evidence.units import value_unit


def describe_study(study: Study) -> str:
    """One study with all its numbers."""
    lines = [f"{study.title}: {_dosing(study)}; {_observed(study)}"]
    if not isinstance(study, PublishedModel):
        columns = {"time": study.times, "n": study.n, "mean": study.mean}
        columns |= {"sd": study.sd} if study.mean_se is None else {"se": study.mean_se}
        rows = [["" if np.isnan(x) else f"{x:.5g}" for x in row] for row in zip(*columns.values(), strict=True)]
        names = study.outputs if isinstance(study.output, tuple) else [""] * len(rows)
        lines += _table([["", *columns], *([name, *row] for name, row in zip(names, rows, strict=True))])
    lines += [f"  {name}: {_covariate(study, name)}" for name in _covariates(study)]
    return "\n".join([*lines, *(f"  Note: {x}." for x in study.notes), *(f"  Check: {x}." for x in study.concerns)])


def describe_studies(studies: Sequence[Study], table_notes: Iterable[str] = ()) -> str:
    """A line for each study, the table of sources by covariates, and the notes."""
    sources = len({study.name for study in studies})
    lines = [
        f"{len(studies)} {'study' if len(studies) == 1 else 'studies'} from {sources} source{'s' * (sources != 1)}"
    ]
    rows = [[study.title, _span(study.n), _dosing(study), _observed(study)] for study in studies]
    lines += _table([["study", "n", "dose", "reported"], *rows])
    names = list(dict.fromkeys(name for study in studies for name in _covariates(study)))
    if names:
        rows = [[study.title, *(_covariate(study, name) for name in names)] for study in studies]
        lines += ["", "Covariates", *_table([["source", *names], *rows])]
    notes = [f"  {note}" for note in table_notes] + _gathered(studies, "notes")
    for heading, entries in ("Notes", notes), ("To check", _gathered(studies, "concerns")):
        lines += ["", heading, *entries] if entries else []
    return "\n".join(lines)


def _gathered(studies: Sequence[Study], field: str) -> list[str]:
    titles = defaultdict(list)
    for study in studies:
        for text in getattr(study, field):
            titles[text].append(study.title)
    return [
        f"  {'Every study' if len(each) == len(studies) > 1 else ', '.join(dict.fromkeys(each))}: {text}."
        for text, each in titles.items()
    ]


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _span(values: np.ndarray) -> str:
    low, high = np.nanmin(values), np.nanmax(values)
    return f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"


def _dosing(study: Study) -> str:
    return listed(study.doses, 3) or "no dose"


def _observed(study: Study) -> str:
    output = ", ".join(study.output) if isinstance(study.output, tuple) else study.output
    clock = f" {study.units['time']}" if study.units.get("time") else ""
    when = f"at {study.times.size} time{'s' * (study.times.size > 1)} ({_span(study.times)}{clock})"
    if study.exposure:
        when = f"as {study.exposure.kind.upper()} from {study.exposure.start:g} to {study.exposure.end:g}{clock}"
    if isinstance(study, PublishedModel):
        return f"a published model of {output} {when}"
    spreads = int((~np.isnan(study.sd)).sum())
    if study.cov is not None or study.adjusted:
        spread = "adjusted, with standard errors" if study.adjusted else "with their covariance"
    else:
        spread = "with SDs" if spreads == study.sd.size else f"with {spreads} SDs" if spreads else "with no SDs"
    parts = [
        output and f"{output}:",
        "means" if study.baseline is None else f"mean changes from time {study.baseline:g} of",
        _span(study.mean),
        value_unit(study.units, study.outputs[0]),
        f"{when}, {spread}" + (f", LLOQ {study.lloq:g}" if study.lloq else ""),
        study.blq_value is not None and f"(below it, {study.blq_value:g})",
    ]
    return " ".join(part for part in parts if part)


def _covariates(study: Study) -> list[str]:
    return list(dict.fromkeys([*(study.population.names if study.population else ()), *study.at]))


def _covariate(study: Study, name: str) -> str:
    if name in study.at:
        return f"at {(study.population or Population()).text_of(name, study.at[name])}"
    if study.population is None or name not in study.population.margins:
        return "-"
    text = study.population.describe(name)
    if isinstance(study, PublishedModel):
        text += " within {:g} to {:g}".format(*study.ranges[name]) if name in study.ranges else ""
        return f"{'conditional' if name in study.conditional else 'marginal'}: {text}"
    return text + (" (borrowed)" if name in study.population.borrowed else "")
