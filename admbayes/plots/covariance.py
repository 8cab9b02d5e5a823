"""Does the fit reproduce this paper's variances, and how its times move together?"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.image import BboxImage
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox, TransformedBbox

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


def _heatmap(axis: Any, matrix: Floats, reach: float, colours: Any) -> Any:
    axis.spines[:].set_visible(False)
    return axis.imshow(matrix, cmap=colours, vmin=-reach, vmax=reach, interpolation="none", aspect="auto")


def _times(side: Any, ticks: list[str]) -> None:
    shown = range(0, len(ticks), -(-len(ticks) // _MOST_TICKS))
    texts = [ticks[index] for index in shown]
    crowded = side.axis_name == "x" and len(shown) * max(map(len, texts)) > 28
    side.set_tick_params(bottom=False, left=False, pad=0, labelrotation=45 * crowded)
    side.set_ticks(shown, texts)


def _scale(axis: Any, image: Any) -> None:
    """A colour bar of plain artists. Matplotlib's own is a further Axes, which costs as much as the heatmap."""
    low, high = image.get_clim()
    box, across = Bbox.from_bounds(1.03, 0, 0.045, 1), axis.transAxes
    ramp = BboxImage(TransformedBbox(box, across), cmap=image.cmap, norm=image.norm, origin="lower", clip_on=False)
    ramp.set_data(np.linspace(low, high, 128)[:, None])
    axis.add_artist(ramp)
    axis.add_artist(Rectangle((box.x0, 0), box.width, 1, transform=across, fill=False, linewidth=0.4, clip_on=False))
    for tick in MaxNLocator(5, steps=[1, 2, 5, 10], symmetric=True).tick_values(low, high):
        if low <= tick <= high:
            text = f"{tick:.6g}".replace("-", "\N{MINUS SIGN}")
            height = (tick - low) / (high - low)
            axis.text(box.x1 + 0.02, height, text, transform=across, va="center", size=SMALL, gid="scale")


def _arm(axes: list[Any], rows: pd.DataFrame, prefix: str, columns: int) -> None:
    size = round(len(rows) ** 0.5)
    observed, predicted, residual, z = (
        rows[name].to_numpy().reshape(size, size) for name in ("obs_cov", "pred_cov", "residual", "z")
    )
    ticks = [f"{time:.4g}" for time in rows["time"].to_numpy()[::size]]
    shared = _reach(observed, predicted)
    _heatmap(axes[0], observed, shared, _LEVELS)
    _scale(axes[1], _heatmap(axes[1], predicted, shared, _LEVELS))
    _scale(axes[2], _heatmap(axes[2], residual, _reach(residual), _RESIDUALS))
    _scale(axes[3], _heatmap(axes[3], z, reach := max(_reach(z), 3.29), _RESIDUALS))
    for (row, column), text in zip(np.ndindex(size, size), stars(z.ravel()), strict=True):
        if text and size <= _MOST_STARRED:
            colour = "white" if abs(z[row, column]) > 0.6 * reach else "black"
            axes[3].text(
                column, row, text, ha="center", va="center", size=min(10, 95 / size), color=colour, gid="stars"
            )
    across = with_unit("Time", rows["time_unit"])
    titles = "Observed", "Predicted", "Observed − predicted", "Standardised residual"
    for index, (axis, title) in enumerate(zip(axes, titles, strict=True)):
        name_axes(axis, title, across, across)
        # All four have the same times, so only the outer sides show them.
        for side, outer in ((axis.xaxis, index >= 4 - columns), (axis.yaxis, index % columns == 0)):
            side.set_visible(outer)
            if outer:
                _times(side, ticks)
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
    columns = 4 if several else 2
    drawn, axes = sheet(
        4 * len(arms),
        columns=columns,
        size=(_SIDE, _SIDE),
        title=title + (f", ({unit})²" if unit else ""),
        key=[(Patch(color=UNREPORTED), "not reported")] if gaps else [],
        right=0.72,
        top=TOP + 0.2 * several,
        bottom=0.7,
    )
    for index, arm in enumerate(arms):
        _arm(axes[4 * index : 4 * index + 4], arm, arm_name(arm) if several else "", columns)
    return drawn
