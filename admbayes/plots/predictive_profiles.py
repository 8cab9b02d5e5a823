"""Each arm's reported means and SDs among those of its replicates."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from admbayes.plots.sheet import (
    TOP,
    further_lines,
    log_scale,
    name_axes,
    series_key,
    sheet,
    spans_decades,
    with_unit,
    wrapped_title,
)
from admbayes.plots.style import BLACK, BLUE, GREY, RED, SKY, Figures

_PER_FIGURE, _SIZE = 18, (2.7, 1.9)
_NAMES = {"mean": "Mean", "sd": "SD"}
_MARKS: dict[str, dict[str, Any]] = {
    "Reported": {"color": BLACK, "marker": "o", "linestyle": "", "markersize": 4},
    "Reported, outside": {"color": RED, "marker": "D", "linestyle": "", "markersize": 4.5},
}


def _outside(rows: pd.DataFrame) -> pd.Series:
    return ~rows["observed"].between(rows["lower"], rows["upper"])


def _mark(axis: Any, rows: pd.DataFrame, column: str) -> None:
    outside = _outside(rows)
    for part, style in zip((rows[~outside], rows[outside]), _MARKS.values(), strict=True):
        axis.plot(part["time"], part[column], **style)


def _profiles(arms: list[pd.DataFrame], statistic: str, time: str, units: dict[str, str], prior: bool) -> Figure:
    key = [(Patch(color=SKY, alpha=0.5), "Replicates: 95%"), (Line2D([], [], color=BLUE), "Their median")]
    title = f"{'Prior' if prior else 'Posterior'} predictive check: {_NAMES[statistic]}s"
    names = [f"{rows['study'].iloc[0]}, n = {rows['n'].max():.0f}" for rows in arms]
    top = TOP + further_lines(wrapped_title(name, _SIZE[0]) for name in names)
    drawn, axes = sheet(len(arms), columns=3, size=_SIZE, title=title, key=[*key, *series_key(_MARKS)], top=top)
    for axis, rows, name in zip(axes, arms, names, strict=True):
        if len(rows) > 1:
            axis.fill_between(rows["time"], rows["lower"], rows["upper"], color=SKY, alpha=0.5, linewidth=0)
        else:
            axis.vlines(rows["time"], rows["lower"], rows["upper"], color=SKY, alpha=0.5, linewidth=14)
            axis.set_xticks(rows["time"])
        axis.plot(rows["time"], rows["predicted"], color=BLUE, marker="_" if len(rows) == 1 else "", markersize=14)
        _mark(axis, rows, "observed")
        sizes = rows["observed"].abs()
        if sizes.max() > 0 and rows[["lower", "upper"]].abs().max(axis=None) > 8 * sizes.max():
            # A wide band would flatten the data onto the axis.
            axis.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(sizes[sizes > 0].min())))
            axis.yaxis.get_major_locator().set_params(numticks=6)
        elif rows["lower"].min() > 0 and spans_decades(rows["observed"]):
            lowest = np.clip(rows["lower"].min(), sizes.min() / 10, sizes.min())
            log_scale(axis, "y", lowest / 1.5, 1.2 * axis.get_ylim()[1])
        output = rows["output"].iloc[0]
        name_axes(axis, name, time, with_unit(f"{_NAMES[statistic]} of {output}", [units.get(output)]))
    return drawn


def _tails(table: pd.DataFrame, time: str) -> Figure:
    """Under a good model the points fill each panel evenly. A trend over time in the SDs' points to the error model."""
    statistics = list(table.groupby("statistic", sort=False))
    drawn, axes = sheet(len(statistics), title="Tail probabilities", key=series_key(_MARKS))
    for axis, (statistic, rows) in zip(axes, statistics, strict=True):
        for limit in (0.025, 0.975):
            axis.axhline(limit, color=GREY, linewidth=0.7, linestyle="--")
        _mark(axis, rows, "p_value")
        axis.set_ylim(-0.04, 1.04)
        title = f"{_NAMES[str(statistic)]}s: {_outside(rows).sum()} of {len(rows)} outside"
        name_axes(axis, title, time, "P(replicate > reported)")
    return drawn


def predictive_figures(table: pd.DataFrame, *, prior: bool = False) -> Figures:
    """`predictive_mean`, `predictive_sd` and `predictive_tails` from a check's table. Further pages end `_2`, `_3`."""
    figures, time = Figures(), with_unit("Time", [table.attrs.get("time_unit")])
    units = table.attrs.get("units", {})
    for statistic, part in table.groupby("statistic", sort=False):
        arms = [rows for _, rows in part.groupby(["study", "output"], sort=False)]
        for page, start in enumerate(range(0, len(arms), _PER_FIGURE), 1):
            name = f"predictive_{statistic}" + (f"_{page}" if page > 1 else "")
            figures[name] = _profiles(arms[start : start + _PER_FIGURE], str(statistic), time, units, prior)
    figures["predictive_tails"] = _tails(table, time)
    return figures
