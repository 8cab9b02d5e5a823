"""What each column of a table of studies holds."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from admbayes.errors import InputError, unknown
from admbayes.evidence.printed import printed, split_level, split_spread
from admbayes.evidence.summaries import CENTRES
from admbayes.evidence.table import key_of, words_of
from admbayes.evidence.units import TIME_UNITS

# Each role with its other spellings, the most trusted first.
_ALIASES = {
    "study": "source paper trial study_id study_name reference publication author",
    "arm": "study_arm arm_name arm_id treatment trt cohort group treatment_group",
    "n": "n_subjects subjects sample_size n_subj n_patients",
    "time": "times timepoint t hour hours hr h minutes week weeks day days month months",
    "time_unit": "time_units",
    "output": "endpoint outcome",
    "mean": "arithmetic_mean average avg mean_conc conc_mean mean_concentration mean_change change cfb"
    " concentration_mean mean_plasma_concentration",
    "geometric_mean": "geomean gmean geom_mean gm",
    "median": "",
    "value": "conc concentration dv y estimate plasma_concentration plasma_conc",
    "statistic": "stat value_type statistic_type stat_type mean_type central_tendency summary type",
    "unit": "units value_unit mean_unit conc_unit concentration_unit conc_units",
    "sd": "std stdev stddev standard_deviation",
    "sem": "se stderr std_err standard_error",
    "variance": "var",
    "cv": "cv% %cv cv_pct cv_percent rsd rsd% %rsd",
    "geometric_sd": "gsd geosd geom_sd",
    "geometric_cv": "gcv gcv% geocv geocv% geom_cv geometric_cv% gcv_pct",
    "ci_lower": "lower_ci ci_low ci_lo lcl lci",
    "ci_upper": "upper_ci ci_high ci_hi ucl uci",
    "ci_level": "confidence_level",
    "ci": "confidence_interval",
    "quartiles": "iqr interquartile_range",
    "range": "",
    "q1": "p25 q25 lower_quartile",
    "q3": "p75 q75 upper_quartile",
    "min": "minimum",
    "max": "maximum",
    "spread": "spread_value reported_value error error_value error_bar dispersion variability variation",
    "spread_type": "reported_spread error_type dispersion_type variability_type variation_type var_type",
    "lower": "low spread_lower",
    "upper": "high spread_upper",
    "denominator": "",
    "adjusted": "",
    "distribution": "",
    "baseline_time": "",
    "lloq": "loq",
    "lloq_unit": "loq_unit",
    "blq_value": "blq_rule blq_handling",
    "exposure": "parameter pk_parameter metric",
    "dose": "amt amount dose_amount dosage",
    "dose_unit": "dose_units",
    "per": "dose_per",
    "route": "dose_route administration",
    "compartment": "cmt dose_compartment",
    "dose_time": "",
    "duration": "infusion infusion_duration infusion_time tinf dur",
    "rate": "infusion_rate",
    "interval": "ii tau dose_interval dosing_interval",
    "additional": "addl additional_doses",
    "n_doses": "doses number_of_doses num_doses",
    "steady_state": "ss",
    "regimen": "frequency schedule dosing dose_frequency",
    "flag": "",
}
ROLES = tuple(_ALIASES)
_SPELLINGS = {
    key_of(spelling): (role, rank)
    for role, others in _ALIASES.items()
    for rank, spelling in enumerate([role, *others.split()])
}
_OF_A_CENTRE = 100  # the rank of a spread that names its centre, as `change_sd` does
_MEASURED = ("mean", "geometric_mean", "median", "value", "sd", "sem", "lloq", "dose", "rate")
_DOSING = re.compile(
    r"dos(e|ing|age)|infus|regimen|bolus|steady|admin|route|interval|loading|frequen|schedule"
    r"|\b(inf|tinf|rate|dur|duration|tau|ii|addl|amt|ss|qd|bid|tid|freq|mg|mcg|cmt|evid)\b"
)


def is_gap(cell: Any) -> bool:
    return cell is None or cell is pd.NaT or cell is pd.NA or isinstance(cell, float) and math.isnan(cell)


def as_name(cell: Any) -> str:
    """A cell as a name. The study numbered 3.0 is "3"."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else " ".join(str(cell).split())


def spellings(*roles: str) -> list[str]:
    """Every header that we know for `roles`, or for any role."""
    return [spelling for spelling, (role, _) in _SPELLINGS.items() if not roles or role in roles]


def _recognise(header: str, cells: Iterable[Any] = ()) -> tuple[str, int, str | None] | None:
    """A header's role, the rank of its spelling, and the unit that it names: `time_h`, `Dose (mg/kg)`."""
    rest, spread = split_spread(header)
    if spread and (centre := _recognise_plain(rest)) and centre[0] in (*CENTRES, "value"):
        # `conc_sd` is a spread, unless its cells are like 12 ± 3. `Conc (SD)` is a centre.
        beside = re.search(r"±|\+/?-", header) or split_spread(" ".join(words_of(header)[0]))[1] is None
        joined = beside or any((parts := printed(cell)) and not math.isnan(parts.centre) for cell in cells)
        return centre if joined else (spread, _OF_A_CENTRE + centre[1], centre[2])
    return _recognise_plain(split_level(header)[0])


def _recognise_plain(header: str) -> tuple[str, int, str | None] | None:
    words, unit = words_of(header)
    key = "".join(words)
    if key in _SPELLINGS:
        role, rank = _SPELLINGS[key]
        return role, rank, unit or (TIME_UNITS.get(key) if role == "time" else None)
    for split in range(len(words) - 1, 0, -1):
        role, rank = _SPELLINGS.get("".join(words[:split]), ("", 0))
        rest = [word for word in words[split:] if word not in ("per", "in")]
        if role in ("time", "duration", "interval", "dose_time") and len(rest) == 1 and rest[0] in TIME_UNITS:
            return role, rank, TIME_UNITS[rest[0]]
        if role in _MEASURED and rest and all(re.fullmatch(r"([kmuµμnpd]|mc)?(g|l|mol)|m2|h", word) for word in rest):
            return role, rank, "/".join(rest)
    return None


class Layout:
    """A table's columns by role. Columns that nothing takes stay in `spare`."""

    def __init__(self, frame: pd.DataFrame, title: str, columns: Mapping[str, str], ignore: Iterable[str]) -> None:
        self.title, self.rows = title, frame.index.tolist()
        self.cells: dict[str, list[Any]] = {str(header): column.tolist() for header, column in frame.items()}
        self.spare = [header for header, cells in self.cells.items() if not all(map(is_gap, cells))]
        self.headers: dict[str, str] = {}
        self.units: dict[str, str | None] = {}
        for name in ignore:
            self.take(name)
        for role, name in columns.items():
            if key_of(role) not in _SPELLINGS:
                raise unknown("role in columns=, which maps our names to yours,", role, ROLES)
            header = self.take(name)
            recognised = _recognise(header, self.cells[header])
            unit = recognised[2] if recognised else words_of(split_spread(header)[0])[1]
            self._assign(_SPELLINGS[key_of(role)][0], header, unit)
        matches = {header: _recognise(header, self.cells[header]) for header in self.spare}
        found = sorted((match[:2], header, match[2]) for header, match in matches.items() if match)
        ranks: dict[str, int] = {}
        for (role, rank), header, unit in sorted(found, key=lambda each: each[0][0] not in (*CENTRES, "value")):
            if rank >= _OF_A_CENTRE and self._is_passed_over(split_spread(header)[0]):
                continue
            if role not in self.headers:
                ranks[role] = rank
                self._assign(role, self.take(header), unit)
            elif ranks.get(role) == rank:
                raise InputError(f"{title}: both {self.headers[role]!r} and {header!r} give the {role}. Ignore one.")

    def _is_passed_over(self, centre: str) -> bool:
        """Whether the table has the column `centre`, but gives its values in another."""
        chosen = next((self.headers[role] for role in (*CENTRES, "value") if role in self.headers), "")
        return key_of(centre) != key_of(chosen) and key_of(centre) in map(key_of, self.cells)

    def _assign(self, role: str, header: str, unit: str | None) -> None:
        self.headers[role], self.units[role] = header, unit

    def take(self, name: str) -> str:
        """The table's own spelling of the column `name`, which is then no longer spare."""
        matches = [name] if name in self.cells else [header for header in self.cells if key_of(header) == key_of(name)]
        if len(matches) != 1:
            raise unknown("column", name, self.cells, self.title)
        self.spare = [header for header in self.spare if header != matches[0]]
        return matches[0]

    def release(self, role: str) -> None:
        """Give up a column that has a role's name but holds something else."""
        self.spare.append(self.headers.pop(role))

    def keep(self, rows: list[int]) -> None:
        self.rows = [self.rows[row] for row in rows]
        self.cells = {header: [cells[row] for row in rows] for header, cells in self.cells.items()}

    def column(self, role: str) -> list[Any]:
        return self.cells[self.headers[role]] if role in self.headers else [math.nan] * len(self.rows)

    def require(self, *roles: str) -> None:
        if not any(role in self.headers for role in roles):
            raise InputError(
                f"{self.title} has no {roles[0]} column with values; it has {', '.join(list(self.cells)[:40])}. Add"
                f" one, or say which it is with columns={{{roles[0]!r}: 'your name'}}."
            )

    def other_clocks(self) -> dict[str, str]:
        """Each spare column that counts time too, such as `day` beside `time`, with its unit."""
        found = {header: _recognise(re.sub(r"(?i)^study", "", header)) for header in self.spare}
        return {header: match[2] for header, match in found.items() if match and match[0] == "time" and match[2]}

    def refuse_unread_dosing(self) -> None:
        for header in self.spare:
            if _DOSING.search(" ".join(words_of(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header))[0])):
                raise InputError(
                    f"{self.title}: the column {header!r} looks like dosing information, but is not one that is read."
                    f" Map it with columns={{'duration': {header!r}}} (or time, dose, route, rate, interval,"
                    f" n_doses, steady_state, regimen, dose_time), or pass ignore=[{header!r}]."
                )

    def error(self, row: int, header: str, problem: str) -> InputError:
        cell = self.cells[header][row]
        study = self.column("study")[row]
        place = f"{self.title}, row {self.rows[row]}" + ("" if is_gap(study) else f" (study {as_name(study)})")
        return InputError(f"{place}: {header} is {'blank' if is_gap(cell) else repr(as_name(cell)[:80])}. {problem}")

    def numbers(self, header: str, cells: list[Any] | None = None) -> np.ndarray:
        """A column, or `cells` made from it, as floats."""
        cells = self.cells[header] if cells is None else cells
        if not {type(cell) for cell in cells} <= {float, int}:
            for row, cell in enumerate(cells):
                if type(cell) not in (float, int) and not is_gap(cell):
                    raise self.error(row, header, "It must be a number, or empty for a gap.")
            cells = [math.nan if is_gap(cell) else cell for cell in cells]
        return np.array(cells, dtype=float)

    def constant(self, header: str, rows: list[int]) -> Any:
        """The one value that a column has over an arm's `rows`, some of which may be blank; None if all are."""
        cells = self.cells[header]
        values = [cell for cell in {cells[row] for row in rows} if not is_gap(cell)]
        if len(values) < 2:
            return values[0] if values else None
        filled = [row for row in rows if not is_gap(cells[row])]
        for row in filled:
            if as_name(cells[row]).casefold() != as_name(cells[filled[0]]).casefold():
                raise self.error(
                    row,
                    header,
                    f"In row {self.rows[filled[0]]} of the same arm it is {as_name(cells[filled[0]])!r}. Correct it, or"
                    " give these rows an arm of their own.",
                )
        return cells[filled[0]]

    def setting(self, role: str, rows: list[int]) -> Any:
        return self.constant(self.headers[role], rows) if role in self.headers else None

    def unit(self, role: str, rows: list[int], peers: Iterable[int], default: str | None) -> str | None:
        """The unit of `rows` in the column `role`. A blank is refused where `peers` have one, and no default serves."""
        if (cell := self.setting(role, rows)) is not None:
            return as_name(cell)
        self.refuse_blank(role, rows[0], () if default else peers)
        return default

    def refuse_blank(self, role: str, row: int, peers: Iterable[int]) -> None:
        if role in self.headers and not all(is_gap(self.cells[self.headers[role]][peer]) for peer in peers):
            raise self.error(row, self.headers[role], "Other arms give theirs, so fill it in, or state it with units=.")

    def truth(self, role: str, rows: list[int]) -> bool:
        cell = self.setting(role, rows)
        word = "no" if cell is None else as_name(cell).lower()
        if word not in ("1", "true", "yes", "y", "x", "0", "false", "no", "n"):
            raise self.error(rows[0], self.headers[role], "Write yes or no.")
        return word in ("1", "true", "yes", "y", "x")
