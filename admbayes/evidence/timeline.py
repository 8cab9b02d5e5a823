"""The times of a table's rows, each arm's on one clock."""

import math
import re
from collections import defaultdict

import numpy as np

from admbayes.evidence.dose import Dose
from admbayes.evidence.layout import Layout, as_name, is_gap
from admbayes.evidence.printed import NUMBER, as_float
from admbayes.evidence.units import TIME_UNITS, factor

_WITH_UNIT = re.compile(rf"(-?{NUMBER})\s*({'|'.join(TIME_UNITS)})\.?")


class Timeline:
    """`unit` is that of the `times` in a row that has none in a column of units."""

    def __init__(self, layout: Layout, stated: str | None) -> None:
        self.layout, self.unit = layout, layout.units.get("time") or stated
        self.other_clocks = layout.other_clocks()
        header, cells = layout.headers.get("time", ""), list(layout.column("time"))
        texts = {
            row: x.lower() for row, x in enumerate(cells) if isinstance(x, str) and "time_unit" not in layout.headers
        }
        timed = {row: found for row, text in texts.items() if (found := _WITH_UNIT.fullmatch(text))}
        if timed and self.unit is None:
            for row, cell in enumerate(cells):
                if row not in texts and not is_gap(cell) and cell:
                    raise layout.error(row, header, "Other rows name a unit, so give it here too, or in the header.")
            self.unit = max({TIME_UNITS[found[2]] for found in timed.values()}, key=lambda unit: factor(unit, "h"))
        for row, found in timed.items():
            cells[row] = as_float(found[1]) * factor(found[2], self.unit)
        self.times = layout.numbers(header, cells)

    def clock(self, rows: list[int]) -> str | None:
        """The unit of an arm's times, to which those of its rows that have another are converted."""
        layout, default = self.layout, self.unit
        if "time_unit" not in layout.headers:
            return default
        cells = layout.column("time_unit")
        units = {row: as_name(cells[row]) for row in rows if not is_gap(cells[row])}
        if not (units or default or np.isnan(self.times[rows]).all()):
            layout.refuse_blank("time_unit", rows[0], range(len(cells)))
        scales = {unit: factor(unit, "h") for unit in set(units.values())}
        if len(set(scales.values())) > 1:
            for row in rows:
                if row not in units and not math.isnan(self.times[row]):
                    raise layout.error(
                        row, layout.headers["time_unit"], "This arm has several, so give it on each row."
                    )
        return max(scales, key=lambda unit: (scales[unit], unit), default=default)

    def times_of(self, rows: list[int], clock: str | None, dose: Dose | None) -> np.ndarray:
        times = self.times[rows]
        if "time_unit" in self.layout.headers:
            cells = self.layout.column("time_unit")
            times = times * [1 if is_gap(cells[row]) else factor(as_name(cells[row]), clock) for row in rows]
        self._refuse_restart(rows, times, clock or "h", bool(dose and dose.additional))
        return times

    def _refuse_restart(self, rows: list[int], times: np.ndarray, clock: str, repeated: bool) -> None:
        """Refuse times that start again on each day of a column such as `day`. A single dose may be on any day."""
        for header, unit in self.other_clocks.items():
            cells, days = self.layout.cells[header], defaultdict(list)
            for row, time in zip(rows, times, strict=True):
                if isinstance(cells[row], int | float) and not is_gap(cells[row]):
                    days[cells[row]].append((time, row))
            before = -math.inf
            for day, entries in sorted(days.items()):
                (first, row), (last, _) = min(entries), max(entries)
                if first < before or repeated and last * factor(clock, unit) < day - 1.1:
                    problem = "Times count from the first dose, so add the earlier days to them, or ignore this column."
                    raise self.layout.error(row, header, problem)
                before = last
