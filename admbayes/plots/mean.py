"""Does the fit reproduce this paper's means and spreads?"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.transforms import offset_copy

from admbayes.diagnostics.moments import stars
from admbayes.kernels.native import Floats
from admbayes.plots.sheet import (
    BOTTOM,
    SMALL,
    Key,
    arm_name,
    further_lines,
    log_scale,
    name_axes,
    quantity,
    series_key,
    sheet,
    spans_decades,
    with_unit,
    wrapped_ticks,
    z_guides,
)
from admbayes.plots.style import BLACK, BLUE, GREY, look

_TOTAL, _STRUCTURAL = 0.16, 0.26  # opacities
_SIZE, _MOST_TICKED = (3.1, 2.1), 6


def _band(axis: Any, x: Floats, centre: Any, half: Floats, joined: bool, **style: Any) -> None:
    """A ribbon that breaks at gaps, with a bar wherever a value has no neighbour."""
    low, high = centre - half, centre + half
    known = np.isfinite(low)
    alone = known & ~(joined & (np.append(known[1:], False) | np.append(False, known[:-1])))
    if (known & ~alone).any():
        axis.fill_between(x, low, high, linewidth=0, **style)
    if alone.any():
        axis.vlines(x[alone], low[alone], high[alone], linewidth=9, **style)


def _key(rows: pd.DataFrame, colour: str) -> Key:
    variability, error = (max(rows[name], key=len) for name in ("variability", "error"))
    total = " + ".join(filter(None, [variability, error]))
    key: list[tuple[Any, str]] = [(Patch(color=colour, alpha=_TOTAL, linewidth=0), f"±1 SD in all: {total}")]
    if variability and error:
        inner = Patch(color=colour, alpha=_TOTAL + _STRUCTURAL, linewidth=0)
        key.append((inner, f"±1 SD before residual error: {variability}"))
    if rows["pred_lower"].notna().any():
        key.append((Line2D([], [], color=BLACK, linewidth=0.8, linestyle=":"), "95% credible band of the mean"))
    return key


def _title(rows: pd.DataFrame, several: bool) -> str:
    n = " to ".join(dict.fromkeys(f"{round(x, 1):.10g}" for x in (rows["n"].min(), rows["n"].max())))
    unbroken = f"n = {n}".replace(" ", "\N{NO-BREAK SPACE}")
    return f"{rows['source' if several else 'study'].iloc[0]}: {quantity(rows)}, {unbroken}"


def _residuals(raw: Any, standardised: Any, x: Floats, at: dict[str, Floats], style: Any, shift: float) -> None:
    """Lollipops, `shift` points to the side, so that arms with the same times do not hide each other."""
    known = ~np.isnan(at["obs_mean"])
    for axis, name in ((raw, "residual"), (standardised, "z")):
        moved = {"transform": offset_copy(axis.transData, axis.figure, shift, units="points")} if shift else {}
        axis.vlines(x[known], 0, at[name][known], linewidth=0.9, color=style["color"], **moved)
        axis.plot(x, at[name], gid=name, **style | {"linestyle": ""}, **moved)
        axis.update_datalim(np.column_stack([x, at[name]]))
    for where, z, text in zip(x, at["z"], stars(at["z"]), strict=True):
        if text:  # upright, so that the stars of close times stay apart
            place = {"ha": "center", "va": "bottom" if z > 0 else "top", "rotation": 90, "size": SMALL}
            standardised.annotate(text, (where, z), (2 + shift, 4 * np.sign(z)), textcoords="offset points", **place)


def _across(rows: pd.DataFrame, joined: bool) -> str:
    if joined:
        return with_unit("Time", rows["time_unit"])
    if rows["window"].nunique() > 1:
        return ""
    window = rows["window"].iloc[0]
    return with_unit(f"Window {window}" if window else f"At time {rows['time'].iloc[0]:g}", rows["time_unit"])


def plot_mean(rows: pd.DataFrame, colour: str = BLUE) -> Figure:
    """Draw the rows of `fit.moments()` for one source, output and statistic. Several arms get a colour each.

    The gap between the two predicted bands is residual error, so a spread that misses the observed one points either
    to the random effects and covariates or to the error model. Stars mark |z| over 1.96, 2.58 and 3.29.
    """
    joined = not rows["window"].iloc[0] and rows["time"].nunique() > 1  # or each arm is one number, not a curve
    arms = [arm for _, arm in rows.groupby(["study", "window"], sort=False)]
    several = len(arms) > 1
    styles = [look(index) for index in range(len(arms))] if several else [look(0) | {"color": colour}]
    names = [arm_name(arm) + (f", {arm['window'].iloc[0]}" if rows["window"].nunique() > 1 else "") for arm in arms]
    key = series_key(dict(zip(names, styles, strict=True))) if several else []
    key = [*key, *_key(rows, GREY if several else colour)]
    ticks = wrapped_ticks(names, _SIZE[0]) if several and not joined and len(arms) <= _MOST_TICKED else []
    drawn, axes = sheet(4, size=_SIZE, title=_title(rows, several), key=key, bottom=BOTTOM + further_lines(ticks))
    observed, predicted, raw, standardised = axes
    predicted.sharey(observed)
    for axis in axes[1:]:
        axis.sharex(observed)
    fade = len(arms) ** -0.5 if joined else 1  # where bands overlap
    for index, (arm, style) in enumerate(zip(arms, styles, strict=True)):
        at = {name: column.to_numpy() for name, column in arm.select_dtypes("number").items()}
        x, tint = at["time"] if joined else np.full(len(arm), float(index)), {"color": style["color"]}
        line = style | {"markersize": 3.5, "linewidth": 1.2}
        _band(observed, x, at["obs_mean"], at["obs_sd"], joined, alpha=_TOTAL * fade, gid="obs_sd", **tint)
        known = ~np.isnan(at["obs_mean"])
        observed.plot(x[known], at["obs_mean"][known], gid="obs_mean", **line)
        for name, alpha in (("pred_sd", _TOTAL), ("struct_sd", _STRUCTURAL)):
            _band(predicted, x, at["pred_mean"], at[name], joined, alpha=alpha * fade, gid=name, **tint)
        predicted.plot(x, at["pred_mean"], gid="pred_mean", **line)
        if not np.isnan(at["pred_lower"]).all():
            edge = {"color": style["color"] if several else BLACK, "marker": "" if len(x) > 1 else "_"}
            for name in ("pred_lower", "pred_upper"):
                predicted.plot(x, at[name], linestyle=":", linewidth=0.8, gid=name, **edge)
        _band(raw, x, 0, 2 * at["se"], joined, color=style["color"] if several else GREY, alpha=0.22 * fade, gid="se")
        _residuals(raw, standardised, x, at, line, joined * (index - (len(arms) - 1) / 2) * min(3.5, 14 / len(arms)))
    raw.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    z_guides(standardised)
    reach = 1.3 * np.nanmax([2.2, *rows["z"].abs()])
    standardised.set_ylim(-reach, reach)

    if rows["positive"].all() and spans_decades(rows["obs_mean"]):
        # A prediction far under every observation, as before a lag, would squeeze the rest.
        lowest = np.clip(rows["pred_mean"].min(), rows["obs_mean"].min() / 30, rows["obs_mean"].min())
        log_scale(observed, "y", lowest / 2, 1.2 * observed.get_ylim()[1])
    if not joined:
        observed.set_xticks(range(len(ticks)), ticks)
        observed.set_xlim(-0.5, len(arms) - 0.5)
    across, measured = _across(rows, joined), with_unit(quantity(rows), rows["unit"])
    name_axes(observed, "Observed" + (" (no SD reported)" if rows["obs_sd"].isna().all() else ""), across, measured)
    name_axes(predicted, "Predicted", across, measured)
    name_axes(raw, "Residual, with ±2 SE", across, with_unit("Observed − predicted", rows["unit"]))
    name_axes(standardised, "Standardised residual", across, "z")
    return drawn
