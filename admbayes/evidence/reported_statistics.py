"""A table's summaries as one column for each statistic, whether it has them so or as values with a type."""

import math
import re
from typing import Any

import numpy as np

from admbayes.errors import InputError
from admbayes.evidence.layout import Layout, as_name, is_gap, spellings
from admbayes.evidence.printed import NUMBER, Printed, as_float, printed, split_level, split_spread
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


def _kind(cell: Any) -> tuple[str | None, float]:
    """The statistic that a type cell names, and the level of a confidence interval."""
    text, level = split_level(as_name(cell))
    key = key_of(text)
    return _KINDS.get(key) or _KINDS.get(re.sub(r"^arith(metic)?", "", key)), level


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
        for kind in ENDS.keys() & headers.keys():
            self._put_ends(kind, headers[kind], [self._ends(kind, row) for row in range(size)])
        for end in headers.keys() & ENDS["ci"]:
            self._put_level(headers[end])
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
        header, cells, parts = layout.headers[role], list(layout.column(role)), [Printed()] * len(layout.rows)
        kind = split_spread(header)[1]
        for row, cell in enumerate(cells):
            if isinstance(cell, str) and _BELOW_LIMIT.fullmatch(cell):
                cells[row], self.below_limit[row] = math.nan, True
            elif (part := printed(cell)) and not math.isnan(part.centre):
                if kind is None or (kind in ENDS) != math.isnan(part.spread):
                    examples = "'mean (sd)', 'mean (sem)', 'mean (95% ci)', 'median (iqr)' or 'median (range)'"
                    raise layout.error(row, header, f"Say what it holds in the column's name: {examples}.")
                cells[row], parts[row] = part.centre, part
        if kind in ENDS:
            self._put_ends(kind, header, parts)
        elif kind:
            self._put(kind, header, [part.spread for part in parts])
        return cells

    def _ends(self, role: str, row: int) -> Printed:
        """A cell that holds both ends of an interval."""
        header = self.layout.headers[role]
        cell = self.layout.cells[header][row]
        pair = printed(cell) or Printed()
        if math.isnan(pair.low) and not (is_gap(cell) or self.below_limit[row]):
            raise self.layout.error(row, header, "Give both ends, as 1.2-3.4 or in two columns.")
        return pair

    def _put_ends(self, kind: str, header: str, pairs: list[Printed]) -> None:
        self._put(ENDS[kind][0], header, [pair.low for pair in pairs])
        self._put(ENDS[kind][1], header, [pair.high for pair in pairs])
        if kind == "ci":
            self._put_level(header)

    def _put_level(self, header: str) -> None:
        self._put("ci_level", header, [split_level(header)[1]] * len(self.layout.rows))

    def _put(self, name: str, header: str, cells: list[Any]) -> None:
        if name in ("cv", "geometric_cv", "ci_level"):
            cells = [as_float(c[:-1]) if isinstance(c, str) and re.fullmatch(rf"{NUMBER} ?%", c) else c for c in cells]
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
                ends = (lower[row], upper[row]) if is_gap(cell) else self._ends(role, row)[2:]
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
