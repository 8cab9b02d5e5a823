"""Every source on one pair of axes: spreads, and residuals against prediction and against time."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from admbayes.diagnostics.moments import QUANTITY
from admbayes.plots.sheet import (
    Looks,
    areas,
    log_scale,
    name_axes,
    quantity,
    series_key,
    sheet,
    size_key,
    spans_decades,
    with_unit,
    z_guides,
)
from admbayes.plots.style import GREY


def scatter(axis: Any, rows: pd.DataFrame, x: str, y: str, looks: Looks, by: str, largest: float) -> None:
    """A mark for each row, with its area in proportion to n."""
    for name, own in rows.groupby(by, sort=False):
        style = {"color": looks[str(name)]["color"], "marker": looks[str(name)]["marker"], "gid": name}
        axis.scatter(own[x], own[y], 0.6 * areas(own["n"], largest), alpha=0.75, linewidths=0, zorder=3, **style)


def against_prediction(axis: Any, rows: pd.DataFrame, looks: Looks, by: str, largest: float) -> None:
    """Standardised residuals against predicted means, on a log scale where most would crowd near zero."""
    scatter(axis, rows, "pred_mean", "z", looks, by, largest)
    if rows["positive"].all() and spans_decades(predicted := rows["pred_mean"]):
        log_scale(axis, "x", predicted.min() / 1.4, predicted.max() * 1.4)


def lines(axis: Any, rows: pd.DataFrame, looks: Looks, by: str) -> None:
    """Standardised residuals against time, joined within each arm."""
    for (name, _), own in rows.dropna(subset="z").groupby([by, "study"], sort=False):
        style = {"markersize": 3.5, "linewidth": 0.9, "alpha": 0.85, "gid": name, **looks[str(name)]}
        axis.plot(own["time"], own["z"], **style)


def identity(axis: Any, values: Any) -> bool:
    """Give both axes one range, with the line of equality. Returns whether they are logarithmic."""
    low, high = np.nanmin(values), np.nanmax(values)
    if logged := bool(low > 0):
        low, high = low / 1.25, high * 1.25
        for which in "xy":
            log_scale(axis, which, low, high)
    else:
        margin = 0.06 * (high - low) or 1
        low, high = low - margin, high + margin
    axis.plot([low, high], [low, high], color=GREY, linewidth=0.8, zorder=1, gid="identity")
    axis.set(xlim=(low, high), ylim=(low, high))
    return logged


def _facets(
    table: pd.DataFrame, looks: Looks, draw: Callable[[Any, pd.DataFrame], None], sized: bool, shape: float
) -> Figure:
    facets = [rows for _, rows in table.groupby(QUANTITY, sort=False)]
    present: Mapping[str, Any] = {name: looks[name] for name in table["source"].unique()}
    key = [*series_key(present, linestyle=""), *size_key(table["n"], 0.6)] if sized else series_key(present)
    side = 3.4 if len(facets) > 1 else 5.4
    drawn, axes = sheet(len(facets), size=(side, side * shape), key=key)
    for axis, rows in zip(axes, facets, strict=True):
        draw(axis, rows)
    return drawn


def plot_sd(table: pd.DataFrame, looks: Looks) -> Figure:
    """Draw `fit.moments()`. A source off the line has a spread that the model does not reproduce."""
    table = table.dropna(subset="obs_sd")

    def draw(axis: Any, rows: pd.DataFrame) -> None:
        if rows["pred_sd_lower"].notna().any():
            colours = [looks[name]["color"] for name in rows["source"]]
            axis.hlines(rows["obs_sd"], rows["pred_sd_lower"], rows["pred_sd_upper"], colours, linewidth=0.6, alpha=0.5)
        scatter(axis, rows, "pred_sd", "obs_sd", looks, "source", table["n"].max())
        scale = ", log scale" if identity(axis, rows[["obs_sd", "pred_sd"]]) else ""
        x, y = (with_unit(f"{side} SD", rows["unit"]) + scale for side in ("Predicted", "Observed"))
        name_axes(axis, quantity(rows), x, y)

    return _facets(table, looks, draw, True, shape=1.0)


def _credible(axis: Any, rows: pd.DataFrame, x: str, looks: Looks) -> None:
    if rows["pred_lower"].notna().any():
        limits = [(rows["obs_mean"] - rows[name]) / rows["se"] for name in ("pred_upper", "pred_lower")]
        axis.vlines(rows[x], *limits, [looks[name]["color"] for name in rows["source"]], linewidth=0.6, alpha=0.35)


def plot_residual_by_prediction(table: pd.DataFrame, looks: Looks) -> Figure:
    """Draw `fit.moments()`. A wedge or a curve is a residual error model that does not fit."""

    def draw(axis: Any, rows: pd.DataFrame) -> None:
        z_guides(axis)
        _credible(axis, rows, "pred_mean", looks)
        against_prediction(axis, rows, looks, "source", table["n"].max())
        name_axes(axis, quantity(rows), with_unit("Predicted mean", rows["unit"]), "Standardised residual")

    return _facets(table, looks, draw, True, shape=0.66)


def plot_residual_by_time(table: pd.DataFrame, looks: Looks) -> Figure:
    """Draw `fit.moments()`. A shape that every line shares is the model's; a line apart is that study's."""

    def draw(axis: Any, rows: pd.DataFrame) -> None:
        z_guides(axis)
        _credible(axis, rows, "time", looks)
        lines(axis, rows, looks, "source")
        name_axes(axis, quantity(rows), with_unit("Time", rows["time_unit"]), "Standardised residual")

    return _facets(table, looks, draw, False, shape=0.66)
