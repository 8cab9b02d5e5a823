"""Does the fit reproduce this paper's variances, and how its times move together?"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from admbayes.diagnostics.moments import stars
from admbayes.kernels.native import Floats
from admbayes.plots.sheet import NORMAL, SMALL, TOP, arm_name, name_axes, quantity, sheet, with_unit
from admbayes.plots.style import DIVERGING, label

UNREPORTED = "#d4d4d4"
_LEVELS = colormaps[DIVERGING].with_extremes(bad=UNREPORTED)
_PURPLE_TO_TEAL = LinearSegmentedColormap.from_list("residuals", ["#762a83", "white", "#01665e"], 255)
_RESIDUALS = _PURPLE_TO_TEAL.with_extremes(bad=UNREPORTED)
_MOST_TICKS, _MOST_STARRED = 8, 30
_SIDE = 2.2  # inches


def _reach(*matrices: Floats) -> float:
    return float(np.abs(np.nan_to_num(matrices, posinf=0, neginf=0)).max()) or 1.0


def _heatmap(axis: Any, matrix: Floats, ticks: list[str], reach: float, colours: Any) -> Any:
    image = axis.imshow(matrix, cmap=colours, vmin=-reach, vmax=reach, interpolation="none", aspect="auto")
    shown = range(0, len(ticks), -(-len(ticks) // _MOST_TICKS))
    texts = [ticks[index] for index in shown]
    axis.set_xticks(shown, texts, rotation=45 if len(shown) * max(map(len, texts)) > 28 else 0)
    axis.set_yticks(shown, texts)
    axis.tick_params(length=0)
    axis.spines[:].set_visible(False)
    return image


def _scale(axis: Any, image: Any) -> None:
    box = axis.get_position()
    place = axis.figure.add_axes((box.x1 + 0.03 * box.width, box.y0, 0.045 * box.width, box.height))
    bar = axis.figure.colorbar(image, cax=place, ticks=MaxNLocator(4, symmetric=True), format="%.3g")
    place.tick_params(labelsize=SMALL, length=2)
    place.yaxis.set_label_coords(0, 0)  # A fixed place spares measuring the ticks.
    place.set_title("", y=1)
    bar.outline.set_linewidth(0.4)


def _arm(axes: list[Any], rows: pd.DataFrame, prefix: str) -> None:
    size = round(len(rows) ** 0.5)
    observed, predicted, residual, z = (
        rows[name].to_numpy().reshape(size, size) for name in ("obs_cov", "pred_cov", "residual", "z")
    )
    ticks = [f"{time:.4g}" for time in rows["time"].to_numpy()[::size]]
    shared = _reach(observed, predicted)
    _heatmap(axes[0], observed, ticks, shared, _LEVELS)
    _scale(axes[1], _heatmap(axes[1], predicted, ticks, shared, _LEVELS))
    _scale(axes[2], _heatmap(axes[2], residual, ticks, _reach(residual), _RESIDUALS))
    _scale(axes[3], _heatmap(axes[3], z, ticks, reach := max(_reach(z), 3.29), _RESIDUALS))
    for (row, column), text in zip(np.ndindex(size, size), stars(z.ravel()), strict=True):
        if text and size <= _MOST_STARRED:
            colour = "white" if abs(z[row, column]) > 0.6 * reach else "black"
            axes[3].text(column, row, text, ha="center", va="center", size=min(10, 95 / size), color=colour)
    across = with_unit("Time", rows["time_unit"])
    titles = "Observed", "Predicted", "Observed − predicted", "Standardised residual"
    for axis, title in zip(axes, titles, strict=True):
        name_axes(axis, title, across, across)
    if prefix:
        axes[0].text(0, 1.15, label(prefix, 150), transform=axes[0].transAxes, weight="bold", size=NORMAL)


def plot_covariance(rows: pd.DataFrame) -> Figure:
    """Draw the rows of `fit.covariances()` for one source, output and statistic: 2 by 2, or a row for each arm.

    A positive residual on the diagonal is a variance that the model under-predicts.
    """
    arms = [arm for _, arm in rows.groupby("study", sort=False) if arm["obs_cov"].notna().any()]
    several, unit = len(arms) > 1, rows["unit"].iloc[0]
    title = f"{arms[0]['source' if several else 'study'].iloc[0]}: covariance of {quantity(rows)}"
    gaps = any(arm["obs_cov"].isna().any() for arm in arms)
    drawn, axes = sheet(
        4 * len(arms),
        columns=4 if several else 2,
        size=(_SIDE, _SIDE),
        title=title + (f", ({unit})²" if unit else ""),
        key=[(Patch(color=UNREPORTED), "not reported")] if gaps else [],
        right=0.72,
        top=TOP + 0.2 * several,
        bottom=0.7,
    )
    for index, arm in enumerate(arms):
        _arm(axes[4 * index : 4 * index + 4], arm, arm_name(arm) if several else "")
    return drawn
