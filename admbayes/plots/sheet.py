"""Figures with margins set in inches. A fit can have a hundred, and a layout engine would double the time of each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from admbayes.plots.style import GREY, SOURCE_COLOURS, Panel, label, looks

SMALL, NORMAL = 8, 9
LEFT, RIGHT, TOP, BOTTOM = 0.85, 0.2, 0.35, 0.6  # around each axis
LINE = 0.15  # the room for a further line of a title or a tick
LARGEST_AREA, LEAST_AREA = 150.0, 12.0  # in square points: for the largest n, and the least that is easily seen
_LONG_KEY = 14
_WIDE_RANGE = 30
_STATISTICS = {"value": "{}", "change": "Change in {}", "auc": "AUC of {}", "cmax": "Cmax of {}"}

type Looks = Mapping[str, Mapping[str, Any]]
type Key = Sequence[tuple[Any, str]]  # a legend: each entry's artist and text


class _InView(MaxNLocator):
    """Ticks are most of a figure's cost, and MaxNLocator adds one beyond each end that is built but never shown."""

    def __call__(self) -> Any:
        ticks = np.asarray(super().__call__())
        low, high = sorted(self.axis.get_view_interval())  # type: ignore[union-attr]
        slack = 1e-9 * (high - low)
        return ticks[(low - slack <= ticks) & (ticks <= high + slack)]


def sheet(
    count: int,
    *,
    columns: int = 2,
    size: tuple[float, float] = (3.1, 2.1),
    title: str = "",
    key: Key = (),
    right: float = RIGHT,
    top: float = TOP,
    bottom: float = BOTTOM,
) -> tuple[Panel, list[Any]]:
    """A figure and `count` axes of `size` inches, below a title and above a legend that gets the room it needs."""
    columns = min(columns, count)
    rows, cell = -(-count // columns), (LEFT + size[0] + right, top + size[1] + bottom)
    wrap, points = (40, SMALL - 1) if len(key) > _LONG_KEY else (48, SMALL)
    texts = [label(text, wrap) for _, text in key]
    entry = points * (0.07 + 0.008 * max((len(line) for text in texts for line in text.split("\n")), default=0))
    width, below, above = max(columns * cell[0], entry * min(3, len(key) // _LONG_KEY + 1)), 0.0, 0.0
    drawn = Panel(figsize=(width, 1), layout="none")  # type: ignore[arg-type]
    FigureCanvasAgg(drawn)
    if key:
        across = min(len(key), int(width / entry + 1e-9))
        options: dict[str, Any] = {"loc": "lower center", "fontsize": points, "frameon": False, "columnspacing": 1.2}
        legend = drawn.legend([artist for artist, _ in key], texts, ncols=across, handlelength=2.4, **options)
        below = legend.get_window_extent().height / drawn.dpi + 0.08
    if title:
        title = label(title, int(10 * width))
        above = 0.1 + 0.2 * len(title.split("\n"))
    height = below + rows * cell[1] + above
    drawn.set_size_inches(width, height)
    if title:
        drawn.suptitle(title, y=1 - 0.08 / height, size=11)
    axes = []
    for row, column in (divmod(index, columns) for index in range(count)):
        x, y = width / 2 + (column - columns / 2) * cell[0] + LEFT, below + (rows - 1 - row) * cell[1] + bottom
        axis = drawn.add_axes((x / width, y / height, size[0] / width, size[1] / height))
        axis.spines[["top", "right"]].set_visible(False)
        axis.tick_params(labelsize=SMALL)
        axis.ticklabel_format(scilimits=(-3, 5), useOffset=False)
        for each in (axis.xaxis, axis.yaxis):
            each.set_major_locator(_InView(6, steps=[1, 2, 5, 10]))
            each.get_offset_text().set_fontsize(SMALL)
        axis.xaxis.set_label_coords(0.5, (0.34 - bottom) / size[1])
        axis.yaxis.set_label_coords(-0.52 / size[0], 0.5)
        axes.append(axis)
    return drawn, axes


def _inches(axis: Any) -> float:
    return float(axis.get_position().width * axis.figure.get_figwidth())


def wrapped_title(title: str, inches: float) -> str:
    return label(title, int(12.5 * (inches + 2 * RIGHT)))


def wrapped_ticks(names: Sequence[str], inches: float) -> list[str]:
    """Names that fit side by side along an axis."""
    room = max(int(15 * inches / max(len(names), 1)), 4)
    longest = max((len(word) for name in names for word in name.split()), default=0)
    return [label(name, longest if room < longest <= 1.15 * room else room) for name in names]  # a word stays whole


def further_lines(texts: Iterable[str]) -> float:
    """The inches that the tallest of `texts` takes beyond one line."""
    return LINE * max((text.count("\n") for text in texts), default=0)


def spans_decades(values: Any) -> bool:
    """Whether a linear axis would flatten the smallest values onto zero."""
    low, high = np.nanmin(values), np.nanmax(values)
    return bool(low > 0 and high > _WIDE_RANGE * low)


def log_scale(axis: Any, which: str, low: float, high: float) -> None:
    """Make "x" or "y" logarithmic from `low` to `high`, with a few ticks in plain figures."""
    axis.set(**{f"{which}scale": "log", f"{which}lim": (low, high)})
    decades, each = np.log10(high / low), getattr(axis, f"{which}axis")
    steps = (1,) if decades > 2.2 else (1, 2, 5) if decades > 1.1 else (1, 1.5, 2, 3, 5, 7)
    each.set_major_locator(LogLocator(subs=steps, numticks=7))
    each.set_major_formatter(StrMethodFormatter("{x:g}"))
    each.set_minor_locator(NullLocator())


def name_axes(axis: Any, title: str, x: str, y: str) -> None:
    axis.set_title(wrapped_title(title, _inches(axis)), size=NORMAL + 0.5, y=1)
    axis.set_xlabel(label(x, 48), size=NORMAL)
    axis.set_ylabel(label(y, 34), size=NORMAL)


def with_unit(text: str, units: Any) -> str:
    unit = next((unit for unit in units if unit), "")
    return f"{text} ({unit})" if unit else text


def quantity(rows: pd.DataFrame) -> str:
    """What rows of one output and statistic measure, such as "AUC of cp"."""
    return _STATISTICS[rows["statistic"].iloc[0]].format(rows["output"].iloc[0])


def arm_name(rows: pd.DataFrame) -> str:
    """A study's name without its source's."""
    study, source = rows["study"].iloc[0], rows["source"].iloc[0]
    rest = study.removeprefix(source).strip()
    return rest[1:-1] if rest.startswith("(") and rest.endswith(")") else rest or study


def by_source(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each source's rows of one output and statistic, named `source`, `source.output` or `source.output.auc`."""
    taken = set()
    for source, own in table.groupby("source", sort=False):
        for (output, statistic), rows in own.groupby(["output", "statistic"], sort=False):
            name = str(source) + (f".{output}" if own["output"].nunique() > 1 else "")
            if statistic != "value" and own.loc[own["output"] == output, "statistic"].nunique() > 1:
                name += f".{statistic}"
            while name in taken:
                name += "_"
            taken.add(name)
            yield name, rows


def source_looks(names: Sequence[str]) -> Looks:
    """A colour of its own for each source. Black is kept for the fit."""
    found = zip(looks(names).items(), cycle(SOURCE_COLOURS))
    return {name: style | {"color": colour} for (name, style), colour in found}


def series_key(styles: Looks, **override: Any) -> Key:
    return [(Line2D([], [], **{"markersize": 5, **style, **override}), name) for name, style in styles.items()]


def areas(n: Any, largest: float) -> Any:
    """Marker areas in proportion to n, but never so small that a study vanishes beside a far larger one."""
    return np.maximum(LARGEST_AREA * np.asarray(n, float) / largest, LEAST_AREA)


def size_key(n: pd.Series, scale: float = 1.0) -> Key:
    """The smallest and largest n, or nothing where all are alike."""
    if n.max() - n.min() < 0.5:
        return []
    style: dict[str, Any] = {"marker": "o", "linestyle": "", "color": GREY, "alpha": 0.6, "markeredgewidth": 0}
    ends = n.min(), n.max()
    return [(Line2D([], [], markersize=(scale * areas(x, n.max())) ** 0.5, **style), f"n = {x:.0f}") for x in ends]


def z_guides(axis: Any, style: str = "--") -> None:
    axis.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    for limit in (-1.96, 1.96):
        axis.axhline(limit, color=GREY, linewidth=0.7, linestyle=style, zorder=1)
