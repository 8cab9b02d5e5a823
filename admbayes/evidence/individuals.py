"""Summaries of individual data in NONMEM layout."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from admbayes.errors import InputError, unknown
from admbayes.evidence import checks
from admbayes.evidence.checks import by_name
from admbayes.evidence.covariate_names import usual_name
from admbayes.evidence.dose import Dose
from admbayes.evidence.layout import as_name
from admbayes.evidence.studies import Studies
from admbayes.evidence.study import Study, naming
from admbayes.evidence.table import read_table, title_of

_NUMERIC = ("TIME", "DV", "AMT", "EVID", "MDV", "RATE", "DUR", "II", "ADDL", "SS", "CENS")
_ITEMS = ("ID", "CMT", "DVID", *_NUMERIC)
_DOSE_ROUNDING = 0.02


def summarise_individuals(
    table: Any,
    name: str = "individuals",
    *,
    by: str | Sequence[str] = (),
    covariates: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    per: str | None = None,
    outputs: Mapping[Any, str] | None = None,
    covariance: bool = True,
    sheet: str | int | None = None,
) -> Studies:
    """A study for each group of subjects who share their doses and the columns `by`.

    `table` has ID, TIME and DV, with any of AMT, EVID, MDV, CMT, DVID, RATE, DUR, II, ADDL and SS; `columns` maps those
    to its own names, such as `{"TIME": "NTIME"}` for nominal times. `per="WT"` groups by the dose per kg. `outputs`
    names the values of DVID, or else of CMT. `covariates` describe each group's population; by default they are the
    well-known ones, such as WT. A group with no missing sample gets its full covariance.
    """
    columns = {key.upper(): value for key, value in by_name(columns, "columns", "{'TIME': 'NTIME'}").items()}
    by = checks.names(by)
    frame = read_table(table, expected_columns=[*_ITEMS, *columns.values()], sheet=sheet, text_columns=())
    with naming(title_of(table)):
        items = _items(frame, columns)
        if covariates is None:
            covariates = [column for column in frame.columns if usual_name(column)]
        described = list(dict.fromkeys([*checks.names(covariates), *([per] if per else [])]))
        for column in (*described, *by):
            if column not in frame.columns:
                raise unknown("column", column, frame.columns)
        grouped = frame[list(dict.fromkeys([*described, *by]))].groupby(items.ID.to_numpy(), sort=False)
        subjects = grouped.first()
        for column in by:
            for subject in subjects.index[grouped[column].nunique() > 1][:1]:
                raise InputError(
                    f"subject {as_name(subject)} has several values of {column}, so belongs to no one group. Give each"
                    " study's subjects, and each period, their own ID."
                )
        dosing = items.EVID.isin([1, 4]) | items.EVID.isna() & (items.AMT > 0)
        observed = items[~dosing & (items.EVID.fillna(0) == 0) & (items.MDV != 1) & items.DV.notna()]
        observed = observed.assign(output=_outputs(observed, outputs))
        if observed.empty:
            raise InputError("it has no observations: rows with a DV, and 0 for EVID and MDV.")
        for row in observed.index[observed.duplicated(["ID", "output", "TIME"])][:1]:
            raise InputError(
                f"row {row} repeats a subject's time. Average or remove it, or give each period its own ID."
            )
        doses: dict[Any, list[Dose]] = defaultdict(list)
        first_sample = observed.groupby("ID").TIME.min()
        for row in items[dosing].itertuples():
            with naming(f"row {row.Index}"):
                if row.SS == 1 and (doses[row.ID] or first_sample.get(row.ID, np.inf) < row.TIME - row.II):
                    raise InputError("SS 1 resets the subject, which a summary cannot. Give each period its own ID.")
                doses[row.ID].append(_dose(row, per, subjects.at[row.ID, per] if per else 1.0))

    groups: dict[Any, list[Any]] = defaultdict(list)
    amounts: list[float] = []
    for subject in observed.ID.unique():
        regimen = tuple(_rounded(dose, amounts) if per else dose for dose in doses[subject])
        groups[tuple(as_name(subjects.at[subject, column]) for column in by), regimen].append(subject)
    rows = dict(list(observed.groupby("ID")))
    studies = []
    for number, ((levels, regimen), members) in enumerate(groups.items(), 1):
        labels = dict(zip(by, levels, strict=True))
        regimen = tuple(map(_averaged, zip(*map(doses.__getitem__, members), strict=True))) if per else regimen
        arm = ", ".join([*(f"{key} {level}" for key, level in labels.items()), *map(str, regimen[:1])])
        wide = pd.concat(map(rows.get, members)).pivot(index="ID", columns=["output", "TIME"], values="DV")
        complete = covariance and len(wide) > 1 and wide.notna().all(axis=None)
        names = wide.columns.get_level_values("output")
        study = Study(
            name,
            arm=f"{number}: {arm}".strip(": ") if len(groups) > 1 else None,
            n=wide.count(),
            times=wide.columns.get_level_values("TIME"),
            mean=wide.mean(),
            sd=None if complete else wide.std(),
            cov=wide.cov() if complete else None,
            output=list(names) if names[0] else None,
            dose=regimen,
            population=subjects.loc[members, described] if described else None,
            labels=labels,
        )
        if len(observed.ID.unique()) > 1 and np.median(study.n) == 1:
            concern = "most of its means are of one subject. Give nominal times and doses through columns=, or per='WT'"
            study = study.replace(concerns=(concern,))
        studies.append(study)
    return Studies(studies)


def _items(frame: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    """The data items under NONMEM's names, with NaN for those that the table lacks."""
    for item in columns.keys() - {*_ITEMS}:
        raise unknown("data item", item, _ITEMS)
    theirs = {column.upper().lstrip("#"): column for column in frame.columns}
    items = pd.DataFrame(np.nan, index=frame.index, columns=list(_ITEMS))
    for item in _ITEMS:
        column = theirs.get(columns.get(item, item).upper())
        if column is None and (item in columns or item in ("ID", "TIME", "DV")):
            raise unknown("column", columns.get(item, item), frame.columns)
        if column is not None:
            cells = frame[column]
            values = pd.to_numeric(cells, errors="coerce") if item in _NUMERIC else cells
            for row in frame.index[values.isna() & (cells.notna() | (item in ("ID", "TIME")))][:1]:
                raise InputError(f"row {row}: {column} is missing or not a number. Correct it.")
            items[item] = values.to_numpy()
    for row in items.index[~items.EVID.fillna(0).isin(range(5))][:1]:
        raise InputError(f"row {row} has an EVID that is not 0 to 4. Mark a dose with 1, and its compartment in CMT.")
    reset = (items.EVID == 3) | (items.EVID == 4) & items.duplicated("ID") | (items.SS == 2)
    for row in items.index[reset][:1]:
        raise InputError(
            f"row {row} resets the subject or has SS 2, which a summary cannot. Give each period its own ID."
        )
    for row in items.index[items.CENS.fillna(0) != 0][:1]:
        raise InputError(
            f"row {row} is censored. Put in DV the value to average, such as half the limit, and drop CENS."
        )
    return items


def _outputs(observed: pd.DataFrame, outputs: Mapping[Any, str] | None) -> Any:
    keys = (observed.DVID if observed.DVID.notna().any() else observed.CMT).map(as_name)
    names = {as_name(key): output for key, output in (outputs or {}).items()}
    if not names and keys.nunique() <= 1:
        return ""
    for key in keys.unique():
        if key not in names and (names or key.isdigit() or key == "nan"):
            raise InputError(f"it has observations of the kind {key}. Name each kind with outputs={{1: 'cp', ...}}.")
    return keys.replace(names)


def _dose(row: Any, per: str | None, size: float) -> Dose:
    if isinstance(size, str) or not size > 0:
        raise InputError(f"the dose is per {per}, which this subject lacks. Fill it in.")
    given = {"duration": row.DUR, "interval": row.II, "additional": row.ADDL, "rate": row.RATE / size}
    compartment = row.CMT if isinstance(row.CMT, str) else int(row.CMT) if row.CMT > 0 else None
    timing = {key: value for key, value in given.items() if value > 0}  # a RATE of -1 or -2 is left to the model
    return Dose(
        row.AMT / size, time=row.TIME, compartment=compartment, steady_state=bool(row.SS == 1), per=per, **timing
    )


def _averaged(doses: Sequence[Dose]) -> Dose:
    """One dose per kg for subjects whose own differ by rounding."""
    amount, rate = (float(f"{x:.4g}") for x in np.mean([(dose.amount, dose.rate or 0) for dose in doses], axis=0))
    return replace(doses[0], amount=amount, rate=rate)


def _rounded(dose: Dose, seen: list[float]) -> Dose:
    """`dose` with the amount and rate of an earlier one that differs only by rounding, as doses per kg do."""

    def snapped(value: float) -> float:
        near = next((known for known in seen if abs(value - known) <= _DOSE_ROUNDING * known), None)
        if near is None:
            seen.append(near := float(f"{value:.3g}"))
        return near

    return replace(dose, amount=snapped(dose.amount), rate=dose.rate and snapped(dose.rate))
