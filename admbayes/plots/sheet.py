"""Figures with margins set in inches. A fit can have a hundred, and a layout engine would double the time of each."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex, to_rgb
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from admbayes.plots.style import BLACK, COLOURS, GREY, Panel, label, looks

SMALL, NORMAL = 8, 9
LEFT, RIGHT, TOP, BOTTOM = 0.85, 0.2, 0.35, 0.6  # around each axis
LARGEST_AREA = 150.0  # in square points, for the largest n
_LONG_KEY = 14
_BROWN, _SHADES = "#8C5A1E", (0, -0.45, 0.45, -0.22, 0.25, -0.65)
_STATISTICS = {"value": "{}", "change": "Change in {}", "auc": "AUC of {}", "cmax": "Cmax of {}"}

type Looks = Mapping[str, Mapping[str, Any]]
type Key = Sequence[tuple[Any, str]]  # a legend: each entry's artist and text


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
            each.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            each.get_offset_text().set_fontsize(SMALL)
        axis.xaxis.set_label_coords(0.5, (0.34 - bottom) / size[1])
        axis.yaxis.set_label_coords(-0.52 / size[0], 0.5)
        axes.append(axis)
    return drawn, axes


def name_axes(axis: Any, title: str, x: str, y: str) -> None:
    axis.set_title(label(title, 48), size=NORMAL + 0.5, y=1)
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
    """A colour of its own for each source: the palette's, then darker and lighter ones. Black is kept for the fit."""
    found = looks(names)
    for index, each in enumerate(found.values()):
        colour = np.array(to_rgb(_BROWN if each["color"] == BLACK else each["color"]))
        shade = _SHADES[index // len(COLOURS) % len(_SHADES)]
        each["color"] = to_hex(tuple(colour + abs(shade) * ((shade > 0) - colour)))
    return found


def series_key(styles: Looks, **override: Any) -> Key:
    return [(Line2D([], [], **{"markersize": 5, **style, **override}), name) for name, style in styles.items()]


def areas(n: Any, largest: float) -> Any:
    """Marker areas in proportion to n."""
    return LARGEST_AREA * np.asarray(n, float) / largest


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
