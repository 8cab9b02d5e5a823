"""Does each subgroup agree with its predictions as well as the others do?"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from admbayes.diagnostics.subgroups import OVERALL
from admbayes.plots.residuals import against_prediction, identity, lines, scatter
from admbayes.plots.sheet import (
    BOTTOM,
    Looks,
    further_lines,
    name_axes,
    quantity,
    series_key,
    sheet,
    size_key,
    with_unit,
    wrapped_ticks,
    z_guides,
)
from admbayes.plots.style import GREY, looks

_SIZE = 3.1, 2.1


def _windows(table: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys([OVERALL, *table.sort_values("start", kind="stable")["window"]]))


def _means(axis: Any, table: pd.DataFrame, styles: Looks, column: str, limits: list[str], scale: float) -> None:
    """Each subgroup's mean in each window. An open mark is one that a single study drives."""
    windows = _windows(table)
    offsets = dict(zip(styles, np.linspace(-0.4, 0.4, len(styles) + 2)[1:-1], strict=True))
    for row in table.to_dict("records"):
        style, x = styles[row["group"]], windows.index(row["window"]) + offsets[row["group"]]
        axis.vlines(x, *(scale * row[limit] for limit in limits), style["color"], "-" if row["comparable"] else ":")
        face = "white" if row["driven_by"] else style["color"]
        axis.plot(x, scale * row[column], markerfacecolor=face, markersize=5.5, gid=row["group"], **style)
    axis.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    axis.set_xticks(range(len(windows)), wrapped_ticks(windows, _SIZE[0]))
    axis.set_xlim(-0.5, len(windows) - 0.5)


def plot_subgroups(rows: pd.DataFrame, table: pd.DataFrame, by: str) -> Figure:
    """Draw one output's rows of `fit.subgroup_moments(by)` and of `fit.subgroups(by)`.

    Study effects absorb a subgroup's misfit, so judge the covariate model on the population predictions.
    """
    styles, largest = looks(rows["group"]), rows["n"].max()
    named = {f"{by}: {group}": style for group, style in styles.items()}
    key = [*series_key(named, linestyle=""), *size_key(rows["n"], 0.6)]
    flags: dict[str, dict[str, Any]] = {}
    if table["driven_by"].ne("").any():
        flags["one study drives it"] = {"marker": "o", "markerfacecolor": "white", "linestyle": ""}
    if not table["comparable"].all():
        flags["times not comparable"] = {"linestyle": ":"}
    key += series_key(flags, color=GREY)
    bottom = BOTTOM + further_lines(wrapped_ticks(_windows(table), _SIZE[0]))
    drawn, axes = sheet(6, size=_SIZE, title=f"{quantity(rows)} by {by}", key=key, bottom=bottom)
    for axis, column, name in ((axes[0], "pred_mean", "Population"), (axes[1], "study_pred_mean", "Study-specific")):
        scatter(axis, rows, column, "obs_mean", styles, "group", largest)
        identity(axis, rows[["obs_mean", "pred_mean", "study_pred_mean"]])
        x, y = (with_unit(text, rows["unit"]) for text in (f"{name} prediction", "Observed mean"))
        name_axes(axis, f"{name} predictions", x, y)
    lines(axes[2], rows, styles, "group")
    against_prediction(axes[3], rows, styles, "group", largest)
    across = with_unit("Time", rows["time_unit"]), with_unit("Population prediction", rows["unit"])
    for axis, x, title in zip(axes[2:4], across, ("time", "prediction"), strict=True):
        z_guides(axis)
        name_axes(axis, f"Residual against {title}", x, "Standardised residual")
    axes[2].set_visible(not rows["window"].iloc[0])  # An AUC or a Cmax has no time.
    _means(axes[4], table, styles, "mean_residual", ["lower", "upper"], 1)
    _means(axes[5], table, styles, "relative_difference", ["relative_lower", "relative_upper"], 100)
    name_axes(axes[4], "Mean residual, with 95% interval", "Time window", "Standardised residual")
    name_axes(axes[5], "Relative difference, with 95% interval", "Time window", "Observed − predicted (%)")
    return drawn
