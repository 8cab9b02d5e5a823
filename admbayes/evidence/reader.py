"""Studies from a table with one row for each arm and time."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from admbayes.errors import InputError
from admbayes.evidence import checks
from admbayes.evidence.baseline_table import BaselineTable
from admbayes.evidence.borrowing import borrow, spelt_as
from admbayes.evidence.checks import MAX_STUDIES, by_name, listed
from admbayes.evidence.covariate_names import same_trait
from admbayes.evidence.exposure_names import DERIVED, EXPOSURE, window_of
from admbayes.evidence.layout import Layout, as_name, is_gap, spellings
from admbayes.evidence.population import Population, as_population
from admbayes.evidence.regimens import read_dosing
from admbayes.evidence.reported_statistics import Statistics
from admbayes.evidence.studies import Studies
from admbayes.evidence.study import Study, named_outputs, naming, unit_keys
from admbayes.evidence.summaries import CENTRES, STATISTICS
from admbayes.evidence.table import key_of, read_table, title_of
from admbayes.evidence.timeline import Timeline
from admbayes.evidence.units import TIME_UNITS, convert_study, factor, value_unit

_IN_VALUE_UNITS = ("mean", "value", "geometric_mean", "median", "sd", "sem", "q1", "q3", "min", "max", "ci_lower",
                   "ci_upper", "spread", "ci", "quartiles", "range")  # fmt: skip

_FOOTERS = ("total", "totals", "grand total", "sum", "average", "mean")


def read_studies(
    source: Any,
    *,
    columns: Mapping[str, str] | None = None,
    covariates: Mapping[str, Any] | None = None,
    population: Any = None,
    units: Mapping[str, Any] | None = None,
    ignore: Iterable[str] = (),
    sheet: str | int | None = None,
) -> Studies:
    """Read a CSV file, a workbook or a DataFrame with `study, arm, n, dose, time, mean` and a spread.

    `columns` maps our column names to the table's, and `covariates` the model's covariates to the table's.
    `population` lends each study the covariates that it does not report. `units` are those to convert to, by "time",
    "dose" and "value" or an output's name, with the drug's "molar_mass" if need be; a cell with no unit is taken to be
    in them. `ignore` names columns to leave unread. Print the result to see how the table was understood.
    """
    columns, ignore = by_name(columns, "columns", "{'arm': 'treatment'}"), checks.names(ignore)
    covariates = by_name(covariates, "covariates", "{'WT': 'weight'}")
    names = [*spellings("study", "arm", "output"), *(columns.get(role, role) for role in ("study", "arm", "output"))]
    frame = read_table(source, expected_columns=[*spellings(), *columns.values()], sheet=sheet, text_columns=names)
    layout = Layout(frame, title_of(source), columns, ignore)
    return _Reader(layout, covariates, as_population(population), unit_keys(units)).studies()


class _Reader:
    def __init__(
        self, layout: Layout, covariates: Mapping[str, Any], stated: Population | None, target: dict[str, Any]
    ) -> None:
        layout.require("study")
        self.layout, self.stated, self.target = layout, stated, target
        self._settle_exposure_column()
        self.derived = self._drop_derived()
        self.statistics = Statistics(layout)
        self.baseline = BaselineTable(layout, covariates, stated)
        layout.refuse_unread_dosing()
        if "exposure" not in layout.headers:
            layout.require("time")
        self.timeline = Timeline(layout, target.get("time"))
        self.unit = self._header_unit()
        self.peers: dict[tuple[str | None, str | None], list[int]] = defaultdict(list)  # rows, by output and exposure
        self.arms = self._arms()
        self.labels = {header: values for header in layout.spare if (values := self._per_arm(header)) is not None}

    def studies(self) -> Studies:
        layout, studies, notes = self.layout, [], []
        for (name, arm), entries in self.arms.items():
            rows = [row for each in entries.values() for row in each]
            place = f"Study {name!r}" + ("" if arm is None else f", arm {arm!r}")
            with naming(place):
                read = [self._study(name, arm, *entry, each, rows) for entry, each in entries.items()]
            studies += [study for study in read if study]
            notes += [f"{place}: rows with no value at any time were left out."] * (not all(read))
        if not studies:
            raise InputError(f"{layout.title} has no row with a mean.")
        if self.derived:
            notes.append(f"{layout.title}: left out, as they are not observations: the rows of {listed(self.derived)}.")
        if self.labels:
            notes.append(f"{layout.title}: kept only as labels: {', '.join(self.labels)}.")
        if unused := [header for header in layout.spare if header not in self.labels]:
            notes.append(f"{layout.title}: not used, as they vary within an arm: {', '.join(unused)}.")
        return Studies(studies, notes)

    def _settle_exposure_column(self) -> None:
        layout = self.layout

        def has_exposures(role: str) -> bool:
            return any(EXPOSURE.fullmatch(str(cell).lower()) for cell in set(layout.column(role)))

        if "exposure" in layout.headers and not has_exposures("exposure"):
            if "output" in layout.headers or len(set(layout.column("exposure"))) == 1:
                layout.release("exposure")
            else:
                layout.headers["output"] = layout.headers.pop("exposure")
        if "exposure" not in layout.headers and has_exposures("output"):
            layout.headers["exposure"] = layout.headers["output"]

    def _drop_derived(self) -> list[str]:
        cells = self.layout.column("exposure")
        derived = [cell for cell in dict.fromkeys(cells) if DERIVED.fullmatch(str(cell).lower())]
        if derived:
            self.layout.keep([row for row, cell in enumerate(cells) if is_gap(cell) or cell not in derived])
        return derived

    def _header_unit(self) -> str | None:
        layout = self.layout
        named = [
            (role, unit) for role in _IN_VALUE_UNITS if role in layout.headers and (unit := layout.units.get(role))
        ]
        for role, unit in named[1:]:
            with naming(f"{layout.title}, {layout.headers[role]}"):
                if factor(unit, named[0][1]) != 1:
                    raise InputError(f"it is not in {named[0][1]}, as the other summaries are. Give them in one unit.")
        return named[0][1] if named else None

    def _names(self, role: str) -> list[str | None]:
        """A column of names, in which the first spelling stands for those that differ only in case or a full stop."""
        cells, first = self.layout.column(role), {}  # type: ignore[var-annotated]
        names = {c: first.setdefault(_name_key(c), as_name(c)) for c in dict.fromkeys(cells) if not is_gap(c)}
        return [names.get(cell) for cell in cells]

    def _arms(self) -> dict[tuple[str, str | None], dict[tuple[str | None, str | None], list[int]]]:
        """The rows of each study and arm, by output and exposure."""
        layout = self.layout
        studies, arms, outputs, exposures = map(self._names, ("study", "arm", "output", "exposure"))
        if None in studies:
            raise layout.error(studies.index(None), layout.headers["study"], "Name the study on every row.")
        if studies.count(last := studies[-1]) == 1 < len(studies) and str(last).lower().rstrip(":") in _FOOTERS:
            cure = "That looks like a sum of the rows above. Delete the row, or rename it if it is a study."
            raise layout.error(len(studies) - 1, layout.headers["study"], cure)
        studies = self._dated(studies)
        if "arm" not in layout.headers:
            arms = self._arms_by_dose(studies)
        named = {study for study, arm in zip(studies, arms, strict=True) if arm is not None}
        shared = layout.headers.get("output") == layout.headers.get("exposure")
        kinds = {cell: cell.lower() for cell in set(exposures) if cell and EXPOSURE.fullmatch(cell.lower())}
        grouped: dict[Any, dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, (study, arm, output, cell) in enumerate(zip(studies, arms, outputs, exposures, strict=True)):
            if arm is None and study in named:
                raise layout.error(row, layout.headers.get("arm") or layout.headers["dose"], "Fill it in on every row.")
            kind = kinds.get(cell or "")
            if not kind and math.isnan(self.timeline.times[row]):
                problem = "A row needs a time, unless it is an AUC or a Cmax."
                raise layout.error(row, layout.headers.get("time") or layout.headers["exposure"], problem)
            entry = None if shared and kind else output, kind
            grouped[study, arm][entry].append(row)
            self.peers[entry].append(row)
        if len(grouped) > MAX_STUDIES:
            raise InputError(f"{layout.title} has {len(grouped):,} arms, and the limit is {MAX_STUDIES:,}.")
        return grouped

    def _dated(self, studies: list[Any]) -> list[Any]:
        """One author's papers are told apart by a column of years."""
        header = next((header for header in self.layout.spare if key_of(header) == "year"), None)
        cells = self.layout.cells[header] if header else [math.nan] * len(studies)
        years: dict[str, set[Any]] = defaultdict(set)
        for study, cell in zip(studies, cells, strict=True):
            years[study] |= {cell} if isinstance(cell, int | float) and cell > 1900 else set()
        for row, study in enumerate(studies):
            if len(years[study]) > 1 and cells[row] not in years[study]:
                raise self.layout.error(row, str(header), "This name has several years, so give it on every row.")
        return [f"{s} {as_name(cell)}" if len(years[s]) > 1 else s for s, cell in zip(studies, cells, strict=True)]

    def _arms_by_dose(self, studies: list[Any]) -> list[str | None]:
        """With no arm column, each dose and route of a study is an arm."""
        parts = zip(*map(self._names, ("dose", "dose_unit", "route", "regimen")), strict=True)
        arms = [" ".join(filter(None, part)) if part[0] else None for part in parts]
        several: dict[str, set[str]] = defaultdict(set)
        for study, arm in zip(studies, arms, strict=True):
            several[study] |= {arm} if arm else set()
        return [arm if len(several[study]) > 1 else None for study, arm in zip(studies, arms, strict=True)]

    def _per_arm(self, header: str) -> dict[int, Any] | None:
        """A spare column's value for each entry, by the entry's first row; None if it varies within one."""
        try:
            entries = (rows for entries in self.arms.values() for rows in entries.values())
            return {rows[0]: self.layout.constant(header, rows) for rows in entries}
        except InputError:
            return None

    def _study(
        self, name: str, arm: str | None, output: str | None, exposure: str | None, rows: list[int], arm_rows: list[int]
    ) -> Study | None:
        layout, statistics = self.layout, self.statistics
        dose, clock, notes = read_dosing(layout, arm_rows, self.timeline.clock(arm_rows), self.target.get("dose"))
        window = EXPOSURE.fullmatch(exposure or "")
        if window and clock is None:
            clock = TIME_UNITS.get(window["unit"])  # AUC0-30min must not become 30 of the model's hours
        times = np.zeros(len(rows)) if exposure else self.timeline.times_of(rows, clock, dose)
        below = times[statistics.below_limit[rows]]
        concerns = self._flags(rows, times)
        times, columns = statistics.at(rows, times)
        kept = np.zeros(times.size, bool)
        for centre in columns.keys() & CENTRES:
            kept |= ~np.isnan(columns[centre])
        if not kept.any():
            return None
        if not kept.all():
            blank = np.setdiff1d(times[~kept], below)
            notes += [f"rows below the limit of quantification were left out, at times {listed(below)}"] * bool(
                below.size
            )
            notes += [f"rows with no mean were left out, at times {listed(blank)}"] * bool(blank.size)
        n = self._sizes(columns.pop("n", None), kept, rows, arm_rows)
        if "sd" in columns and "sem" not in columns and statistics.sem_unchecked[rows].any():
            concerns.append("the paper reported SEMs, and the sd column was taken to hold them already converted")

        size = float(np.nanmax(statistics.columns["n"][arm_rows]))
        population, estimated, labels = self.baseline.population(arm_rows, size)
        labels |= {header: _label(values[rows[0]]) for header, values in self.labels.items()}
        labels = {key: value for key, value in labels.items() if value is not None}
        population, borrowed = self._completed(population, labels)
        target = {
            output if output and key.casefold() == output.casefold() else key: x for key, x in self.target.items()
        }
        default = window and window["value_unit"] or self.unit or value_unit(target, output)
        unit = layout.unit("unit", rows, self.peers[output, exposure], default)
        # The model will say which of these outputs the rows are.
        units = {} if unit else {key: target[key] for key in named_outputs(target)}
        if not (unit or units or exposure) and (unit := self._limit_unit(rows)):
            notes.append(f"values have no unit, and were taken to be in {unit}, like the limit of quantification")
        labels |= {"route": dose.route} if dose and dose.route else {}
        described = {
            **{key: columns[key][kept] for key in STATISTICS if key in columns},
            **{key: as_name(x).lower() for key in ("denominator", "distribution") if (x := layout.setting(key, rows))},
            **self._censoring(rows, unit),
            "n": n,
            "arm": arm,
            "dose": dose,
            "output": output,
            "population": population,
            "labels": labels,
            "adjusted": layout.truth("adjusted", rows) or statistics.adjusted[rows].any(),
            "baseline": layout.setting("baseline_time", rows),
            "units": units | {"time": clock, "value": unit, "molar_mass": target.get("molar_mass")},
            "notes": notes + estimated + borrowed,
        }
        if exposure:
            kind, ends = window_of(exposure, clock, dose)
            study = Study.from_exposure(name, kind, window=ends, **described)
        else:
            study = Study(name, times=times[kept], **described)
        study = study.replace(concerns=(*study.concerns, *concerns)) if concerns else study
        return convert_study(study, target) if target else study

    def _completed(self, population: Population | None, labels: Iterable[str]) -> tuple[Population | None, list[str]]:
        """An arm's population with what the stated one lends. Nothing is lent over what the arm's own row says."""
        if not self.stated:
            return population, []
        population = population or Population()
        spelling = spelt_as(self.stated.names, population.names)
        said = [*population.names, *labels]
        wanted = [spelling.get(name, name) for name in self.stated.names]
        wanted = [name for name in wanted if name in population.names or not any(same_trait(name, x) for x in said)]
        return borrow(population, wanted, self.stated)

    def _limit_unit(self, rows: list[int]) -> str | None:
        unit = self.layout.setting("lloq_unit", rows) or self.layout.units.get("lloq")
        return as_name(unit) if unit and self.layout.setting("lloq", rows) else None

    def _sizes(self, n: np.ndarray | None, kept: np.ndarray, rows: list[int], arm_rows: list[int]) -> Any:
        """n at each kept time. One that is written once holds for the whole arm."""
        if n is not None and not np.isnan(n[kept]).any():
            return n[kept]
        sizes = self.statistics.columns["n"]
        written = {size for size in sizes[arm_rows].tolist() if not math.isnan(size)}
        if len(written) != 1:
            row = next((row for row in rows if np.isnan(sizes[row])), rows[0])
            header = self.layout.headers.get("n") or self.layout.headers["study"]
            raise self.layout.error(row, header, "Give the number of subjects: once for the arm, or on every row.")
        return written.pop()

    def _censoring(self, rows: list[int], unit: str | None) -> dict[str, Any]:
        layout = self.layout
        lloq, value = layout.setting("lloq", rows), layout.setting("blq_value", rows)
        if isinstance(lloq, int | float):
            scale = factor(self._limit_unit(rows), unit, self.target.get("molar_mass"))
            lloq, value = lloq * scale, value * scale if isinstance(value, int | float) else value
        return {"lloq": lloq or None, "blq_value": value if lloq else None}

    def _flags(self, rows: list[int], times: np.ndarray) -> list[str]:
        if "flag" not in self.layout.headers:
            return []
        flagged, cells = defaultdict(list), self.layout.column("flag")
        for row, time in zip(rows, times.tolist(), strict=True):
            if not is_gap(cells[row]) and as_name(cells[row]).lower() not in ("0", "false", "no", "ok"):
                flagged[as_name(cells[row])].append(time)
        return [
            f"the table flags {'every row' if len(at) == len(rows) else f'times {listed(sorted(at))}'} as {flag!r}"
            for flag, at in flagged.items()
        ]


def _name_key(cell: Any) -> str:
    return "".join(filter(str.isprintable, unicodedata.normalize("NFKC", as_name(cell)))).casefold().rstrip(".")


def _label(cell: Any) -> Any:
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
