"""Covariate effects are learnt between studies, so these two panels set the studies side by side."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from admbayes.plots.sheet import (
    BOTTOM,
    Key,
    Looks,
    areas,
    further_lines,
    name_axes,
    series_key,
    sheet,
    size_key,
    wrapped_ticks,
    z_guides,
)
from admbayes.plots.style import BLACK, GREY

MARKERS = {"conditional": "D", "marginal": "o"}
_FIT: dict[str, Any] = {"color": BLACK, "linestyle": ":", "linewidth": 1.4, "markerfacecolor": "none", "markersize": 8}
_SHADE: dict[str, Any] = {"color": "#f7efdc", "linewidth": 0, "zorder": 0}
_BAND: dict[str, Any] = {"color": BLACK, "alpha": 0.13, "linewidth": 0}


def _marks(
    axis: Any, rows: pd.DataFrame, y: Any, colour: str, largest: float, hollow: bool = False, **style: Any
) -> None:
    """A source's marks, with whiskers over the population that it enrolled on a continuous, marginal covariate."""
    y, source = np.broadcast_to(y, len(rows)), rows["source"].iloc[0]
    for kind, marker in MARKERS.items():
        if (at := (rows["kind"] == kind).to_numpy()).any():
            own = rows[at]
            # Matplotlib's diamond has 4 / pi times the area of its circle of the same size.
            size = areas(own["n"], largest) * (np.pi / 4 if marker == "D" else 1)
            look = {"facecolors": "white" if hollow else colour, "edgecolors": colour, "marker": marker, "zorder": 4}
            axis.scatter(own["x"], y[at], size, gid=f"{kind} {source}", **look, **style)
            if (kind == "marginal" or style) and not own["discrete"].any():
                for low, high, width in (("low", "high", 0.8), ("inner_low", "inner_high", 2.4)):
                    axis.hlines(
                        y[at], own[low], own[high], colour, linewidth=width, alpha=0.7, gid=f"whisker {source}", **style
                    )


def _sheet(facets: list[pd.DataFrame], key: Key) -> tuple[Figure, list[Any]]:
    """An axis for each facet. That of a discrete covariate is ticked at its levels."""
    size = (3.4, 2.6) if len(facets) > 1 else (5.4, 3.5)
    named = [rows[rows["level"] != ""].drop_duplicates("x").sort_values("x") for rows in facets]
    ticks = [wrapped_ticks(list(rows["level"]), size[0]) for rows in named]
    bottom = BOTTOM + max(map(further_lines, ticks))
    drawn, axes = sheet(len(facets), columns=2 + (len(facets) > 4), size=size, key=key, bottom=bottom)
    for axis, rows, levels, texts in zip(axes, facets, named, ticks, strict=True):
        if texts:
            axis.set_xticks(levels["x"], texts)
        if rows["discrete"].iloc[0]:
            low, high = min(rows["x"].min(), rows["low"].min()), max(rows["x"].max(), rows["high"].max())
            margin = (high - low or 1) * 0.5 / max(len(texts) - 1, 2)
            axis.set_xlim(low - margin, high + margin)
    return drawn, axes


def _key(marks: pd.DataFrame, looks: Looks) -> list[tuple[Any, str]]:
    sources: Key = series_key(
        {name: looks[name] for name in marks["source"].unique()}, marker="", linestyle="-", linewidth=4
    )
    kinds = {kind: {"marker": marker} for kind, marker in MARKERS.items() if (marks["kind"] == kind).any()}
    facet = [name for name in ("parameter", "covariate", "output") if name in marks]
    whole = marks.groupby([*facet, "study"])["n"].sum()
    return [*sources, *series_key(kinds, color=GREY, linestyle=""), *(size_key(marks["n"]) if size_key(whole) else [])]


def _fit(axis: Any, fit: pd.DataFrame) -> None:
    discrete, x = fit["discrete"].iloc[0], fit["x"].to_numpy()
    axis.plot(x, fit["value"], marker="s" if discrete else "", gid="fit", zorder=5, **_FIT)
    if discrete:
        axis.vlines(x, fit["lower"], fit["upper"], gid="credible", **_BAND | {"linewidth": 12})
        return
    axis.fill_between(x, fit["lower"], fit["upper"], gid="credible", **_BAND)
    # The grid holds the ends of every source's range, so a run outside them is shaded up to its neighbours.
    changes = np.flatnonzero(np.diff(fit["extrapolated"].to_numpy(int), prepend=0, append=0))
    for first, after in changes.reshape(-1, 2):
        axis.axvspan(x[max(first - 1, 0)], x[min(after, len(x) - 1)], gid="extrapolation", **_SHADE)
    axis.set_xlim(x[0], x[-1])


def _effect(axis: Any, rows: pd.DataFrame, looks: Looks, largest: float) -> None:
    _fit(axis, rows[rows["kind"] == "fit"])
    unvalued = []
    for source, own in rows[rows["kind"] != "fit"].groupby("source", sort=False):
        colour, valued = looks[str(source)]["color"], own.dropna(subset="value")
        marks = valued[valued["kind"] != "line"]
        curves = [curve for _, curve in valued[valued["kind"] == "line"].groupby("study")]
        # Marks from a study effect have the fit's slope, so a line through them would show agreement for nothing.
        levels = marks[(marks["kind"] == "conditional") & (marks["origin"] == "published")]
        levels = levels[~levels["study"].isin([curve["study"].iloc[0] for curve in curves])]
        curves += [levels.sort_values("x")] if levels["x"].nunique() > 1 else []
        for curve in curves:
            axis.plot(curve["x"], curve["value"], color=colour, linewidth=1.5, gid=f"line {source}")
        for origin, part in marks.groupby("origin"):
            _marks(axis, part, part["value"], colour, largest, hollow=origin != "published")
        if len(rest := own[own["value"].isna() & (own["kind"] != "line")]):
            unvalued.append((rest, colour))
    if unvalued:  # A source with no value of its own still shows what it covers, in a strip along the bottom.
        low, high = axis.get_ylim()
        strip = min(0.06 * len(unvalued), 0.35)
        for (rest, colour), y in zip(unvalued, np.linspace(0.04, strip, len(unvalued)), strict=True):
            _marks(axis, rest, y, colour, 3 * largest, hollow=True, transform=axis.get_xaxis_transform())
        axis.set_yticks([tick for tick in axis.get_yticks() if low <= tick <= high])
        axis.set_ylim(high - (high - low) / (0.96 - strip), high)


def plot_covariate_effects(table: pd.DataFrame, looks: Looks) -> Figure:
    """Draw `fit.covariate_effects()`. A source off the dotted line is one that the pooled fit does not reproduce."""
    facets = list(table.groupby(["parameter", "covariate"], sort=False))
    marks = table[table["kind"].isin(list(MARKERS))]
    key = [(Line2D([], [], marker="s" if table["discrete"].any() else "", **_FIT), "pooled fit")]
    extra: list[tuple[Any, str]] = []
    if table["lower"].notna().any():
        extra.append((Patch(**_BAND), "95% credible band"))
    if table["extrapolated"].any():
        extra.append((Patch(**_SHADE), "sampled by no source"))
    hollow: dict[str, Any] = {"marker": "o", "linestyle": "", "color": GREY, "markerfacecolor": "white"}
    for origin, text in (("study effect", "the fit, with study effect"), ("none", "at the foot: range only")):
        extra += [(Line2D([], [], **hollow), text)] if (marks["origin"] == origin).any() else []
    drawn, axes = _sheet([rows for _, rows in facets], [*_key(marks, looks), *key, *extra])
    for axis, ((parameter, covariate), rows) in zip(axes, facets, strict=True):
        _effect(axis, rows, looks, marks["n"].max())
        name_axes(axis, f"{parameter} against {covariate}", str(covariate), f"Typical {parameter}")
    return drawn


def plot_covariate_residuals(table: pd.DataFrame, looks: Looks) -> Figure:
    """Draw `fit.covariate_residuals()`. A slope, or grey pairs that all tilt one way, is a wrong covariate form."""
    facets = list(table.groupby(["covariate", "output"], sort=False))
    key = _key(table, looks)
    trend: dict[str, Any] = {"color": BLACK, "linestyle": "--", "linewidth": 1.1}
    key += [] if table["discrete"].all() else [(Line2D([], [], **trend), "trend across studies")]
    drawn, axes = _sheet([rows for _, rows in facets], key)
    for axis, ((covariate, output), rows) in zip(axes, facets, strict=True):
        z_guides(axis, ":")
        discrete = rows["discrete"].iloc[0]
        for source, own in rows.groupby("source", sort=False):
            colour = looks[str(source)]["color"]
            _marks(axis, own, own["z"], colour, table["n"].max())
            axis.vlines(own["x"], own["z_lower"], own["z_upper"], colour, linewidth=0.7, alpha=0.6, gid="credible")
            conditional = own[own["kind"] == "conditional"]
            if not discrete:
                axis.hlines(conditional["z"], conditional["low"], conditional["high"], colour, linewidth=1.5)
            elif len(pair := conditional.groupby("x")["z"].mean()) > 1:
                axis.plot(pair.index, pair, color=GREY, linewidth=0.9, gid=f"pair {source}")
        if not discrete and rows["x"].nunique() > 1:
            ends = np.array([rows["x"].min(), rows["x"].max()])
            axis.plot(ends, np.polynomial.Polynomial.fit(rows["x"], rows["z"], 1)(ends), gid="trend", **trend)
        name_axes(axis, str(output), str(covariate), "Mean standardised residual")
    return drawn
