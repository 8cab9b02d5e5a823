"""A table's summaries as one column for each statistic, whether it has them so or as values with a type."""

import math
import re
from typing import Any

import numpy as np

from admbayes.errors import InputError
from admbayes.evidence.layout import Layout, as_name, is_gap, spellings
from admbayes.evidence.summaries import CENTRES, ENDS, STATISTICS
from admbayes.evidence.table import key_of

_KINDS = {spelling: name for name in STATISTICS for spelling in spellings(name)} | {
    **dict.fromkeys(["ci", "confidenceinterval"], "ci"),
    **dict.fromkeys(["iqr", "quartiles", "interquartilerange", "q1q3"], "quartiles"),
    **dict.fromkeys(["range", "minmax"], "range"),
    **dict.fromkeys(["lsmean", "leastsquaresmean", "adjustedmean"], "adjusted"),
    "geomcv%": "geometric_cv",
    "n": "n",
    "none": "none",
}
_BELOW_LIMIT = re.compile(r"<.*|b[lq][lq]?o?[qd]?|below.*|nd|n\.d\.|not detect.*", re.IGNORECASE)
_NUMBER = r"[+-]?\d*\.?\d+"
_MEAN_AND_SPREAD = re.compile(rf"({_NUMBER})\s*(?:(?:±|\+/?-)\s*({_NUMBER})|\(({_NUMBER})\))")
_PAIR = re.compile(rf"[(\[]?({_NUMBER})\s*(?:[-–;]|to|,\s)\s*({_NUMBER})[)\]]?")


def _kind(cell: Any) -> tuple[str | None, float]:
    """The statistic that a type cell names, and the level of a confidence interval."""
    text = as_name(cell).lower()
    level = re.search(r"(\d\d(\.\d+)?)\s*%?", text) if re.search(r"ci\b|ci\d|confidence", text) else None
    key = key_of(text.replace(level[0], "") if level else text)
    return _KINDS.get(key) or _KINDS.get(re.sub(r"^arith(metic)?", "", key)), float(level[1]) if level else math.nan


class Statistics:
    """`columns` holds each statistic by row, and `n`. Rows marked in `below_limit` were printed as BLQ."""

    def __init__(self, layout: Layout) -> None:
        self.layout, size = layout, len(layout.rows)
        self.columns: dict[str, np.ndarray] = {}
        self.below_limit, self.adjusted = np.zeros(size, bool), np.zeros(size, bool)
        self.sem_unchecked = np.zeros(size, bool)  # the type says SEM, but there is only an sd column
        self._settle_roles()
        layout.require("mean", "value", "geometric_mean", "median")
        headers = layout.headers
        self.typed = "statistic" in headers or "spread_type" in headers
        typed = "value" if "value" in headers else "mean" if "statistic" in headers and "mean" in headers else None
        for name in ("n", *STATISTICS):
            if name in headers and name != typed:
                self._put(name, headers[name], self._centres(name) if name in CENTRES else layout.column(name))
        if typed:
            self._scatter(typed, self._centres(typed), "statistic")
        if "spread_type" in headers:
            self._scatter("spread", layout.column("spread"), "spread_type")
        elif unexplained := [role for role in ("spread", "lower", "upper") if role in headers]:
            raise InputError(
                f"{layout.title}: nothing says what kind of spread {headers[unexplained[0]]!r} is. Add a spread_type"
                " column, or name the column sd, sem, cv, ci_lower, q1, min and so on."
            )
        if "n" not in self.columns:
            layout.require("n")

    def _settle_roles(self) -> None:
        """Names such as `spread`, `type` and `value` are used in several ways: the cells tell which."""
        layout, headers = self.layout, self.layout.headers

        def kinds(role: str) -> set[str | None]:
            return {_kind(cell)[0] for cell in set(layout.column(role)) if not is_gap(cell)}

        if "spread" in headers and "spread_type" not in headers and None not in kinds("spread"):
            headers["spread_type"] = headers.pop("spread")
        elif (
            "spread_type" in headers
            and "spread" not in headers
            and kinds("spread_type") == {None}
            and str not in map(type, layout.column("spread_type"))
        ):
            headers["spread"] = headers.pop("spread_type")
        if "statistic" in headers and kinds("statistic") == {None} and key_of(headers["statistic"]) == "type":
            layout.release("statistic")
        if "statistic" in headers and "spread_type" not in headers and not kinds("statistic") & {*CENTRES, "adjusted"}:
            headers["spread_type"] = headers.pop("statistic")
        if "value" in headers and "mean" in headers:
            if "spread_type" in headers and "spread" not in headers:
                headers["spread"] = headers.pop("value")
            else:
                layout.release("value")

    def _centres(self, role: str) -> list[Any]:
        """A column of means, less its BLQ marks and any spread printed in the same cell: 12.3 ± 4.5."""
        layout = self.layout
        cells, spreads = list(layout.column(role)), [math.nan] * len(layout.rows)
        kind = _kind(layout.units.get(role) or "")[0]
        joined = kind in ("sd", "sem")
        for row, cell in enumerate(cells):
            if isinstance(cell, str) and _BELOW_LIMIT.fullmatch(cell):
                cells[row], self.below_limit[row] = math.nan, True
            elif isinstance(cell, str) and (both := _MEAN_AND_SPREAD.fullmatch(cell)):
                if not joined:
                    raise layout.error(row, layout.headers[role], "Name the column 'mean (sd)' or 'mean (sem)'.")
                cells[row], spreads[row] = float(both[1]), float(both[2] or both[3])
        if joined:
            layout.units[role] = None
            self._put(str(kind), layout.headers[role], spreads)
        return cells

    def _put(self, name: str, header: str, cells: list[Any]) -> None:
        if name in ("cv", "geometric_cv", "ci_level"):
            cells = [float(c[:-1]) if isinstance(c, str) and re.fullmatch(rf"{_NUMBER} ?%", c) else c for c in cells]
        if name != "n" and self.below_limit.any():
            cells = [math.nan if below else cell for below, cell in zip(self.below_limit, cells, strict=True)]
        values = self.layout.numbers(header, cells)
        known = self.columns.get(name)
        if known is not None:
            for row in np.flatnonzero(np.abs(known - values) > 0.1 * np.abs(known))[:1]:
                raise self.layout.error(row, header, f"Another column gives the {name} as {known[row]:g}. Correct one.")
            values = np.where(np.isnan(known), values, known)
        self.columns[name] = values

    def _scatter(self, role: str, cells: list[Any], type_role: str) -> None:
        """Move each of `cells` to the column of the statistic that its row's type names."""
        layout, size = self.layout, len(cells)
        types, lower, upper = layout.column(type_role), layout.column("lower"), layout.column("upper")
        kinds = {cell: _kind(cell) for cell in set(types) if not is_gap(cell)}
        default = "mean" if type_role not in layout.headers or {k for k, _ in kinds.values()} == {"mean"} else "none"
        moved: dict[str, list[Any]] = {}

        def move(name: str, row: int, value: Any) -> None:
            if name not in moved:
                moved[name] = [math.nan] * size
            moved[name][row] = value

        for row, cell in enumerate(cells):
            kind, level = kinds.get(types[row], (default if role != "spread" else "none", math.nan))
            if kind in ENDS:
                pair = _PAIR.fullmatch(cell) if isinstance(cell, str) else None
                if not pair and not is_gap(cell):
                    raise layout.error(row, layout.headers[role], "Give both ends, as 1.2-3.4 or in lower and upper.")
                ends = (float(pair[1]), float(pair[2])) if pair else (lower[row], upper[row])
                for name, value in zip((*ENDS[kind], "ci_level"), (*ends, level), strict=True):
                    move(name, row, value)
            elif is_gap(cell):
                self.sem_unchecked[row] |= kind == "sem"
            elif kind is None or kind == "none":
                raise layout.error(
                    row,
                    layout.headers[type_role],
                    "Say what the value is: mean, geometric mean, median, sd, sem, variance, cv, geometric sd,"
                    " geometric cv, 95% ci, iqr or range.",
                )
            else:
                self.adjusted[row] |= kind == "adjusted"
                move("mean" if kind == "adjusted" else kind, row, cell)
        for name, values in moved.items():
            self._put(
                name, layout.headers.get(role) or layout.headers.get("lower") or layout.headers[type_role], values
            )

    def at(self, rows: list[int], times: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """An arm's times and statistics. Rows that give different statistics at one time become one."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        if len(set(times.tolist())) < len(rows):
            times, position = np.unique(times, return_inverse=True)
            for name, values in columns.items():
                merged = columns[name] = np.full(times.size, np.nan)
                for row, i, value in zip(rows, position, values, strict=True):
                    if not (np.isnan(value) or np.isnan(merged[i]) or name == "n" and value == merged[i]):
                        problem = "This arm has that time already. Remove a row, or tell them apart by arm or output."
                        raise self.layout.error(
                            row, self.layout.headers.get("time") or self.layout.headers["study"], problem
                        )
                    merged[i] = merged[i] if np.isnan(value) else value
        return times, {name: values for name, values in columns.items() if not np.isnan(values).all()}
