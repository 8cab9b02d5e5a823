"""Effect sizes against one moderator, with the fitted curve."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from admbayes.kernels.native import Floats
from admbayes.plots.style import BLACK, BLUE, GREY, SKY, figure, label

BANDS = (0.95, 0.8, 0.65, 0.5, 0.35, 0.2)


def plot_bubble(
    studies: pd.DataFrame, curve: pd.DataFrame, draws: Floats, bands: Floats, *, xlabel: str, ylabel: str, note: str
) -> Figure:
    """Draw `studies` (`x, y, se`), with areas by precision, over the conditional mean `curve` (`x, estimate`).

    `draws` are some posterior curves. `bands` is (BANDS, 2, x): where a new study's true effect lies. It holds no
    sampling error, so small studies may fall outside it. Text in `x` gives one interval per level.
    """
    levels = not pd.api.types.is_numeric_dtype(curve["x"])
    drawn, [[axis]] = figure(size=(max(6.4, 0.9 * len(curve) * levels), 4.6))
    x, grid, mean = studies["x"], curve["x"].to_numpy(), curve["estimate"].to_numpy()
    pieces = [(grid, np.arange(len(grid)))]
    if levels:
        places = pd.Index(grid).get_indexer(x)
        order = studies.groupby("x").cumcount().to_numpy() + 0.5
        x = places + 0.5 * (order / np.bincount(places)[places] - 0.5)
        axis.set_xticks(range(len(grid)), [label(level, 14) for level in grid], size=8)
        pieces = [(place + np.array([-0.35, 0.35]), np.array([place, place])) for place in range(len(grid))]
    for along, index in pieces:
        for lower, upper in bands:
            axis.fill_between(along, lower[index], upper[index], color=SKY, alpha=0.18, linewidth=0)
        axis.plot(along, draws[:, index].T, color=BLUE, alpha=0.15, linewidth=0.6)
        axis.plot(along, mean[index], color=BLACK, linewidth=1.6)
    low, high = axis.get_ylim()
    if min(low, studies["y"].min()) < 0 < max(high, studies["y"].max()):
        axis.axhline(0, color=GREY, linewidth=0.8, linestyle=":")
    precision = studies["se"].to_numpy() ** -2.0
    area = np.maximum(np.clip(20000 / len(studies), 60, 400) * precision / precision.max(), 12)
    axis.scatter(x, studies["y"], area, "#222222AA", edgecolors="white", linewidths=0.4, zorder=3)
    axis.set(xlabel=label(xlabel, 70), ylabel=label(ylabel, 50))
    if note:
        axis.set_title(label(note, 90), size=8, color=GREY)
    handles = [
        Line2D(
            [], [], color="#222222AA", marker="o", linestyle="", markeredgewidth=0, label="Study, area by precision"
        ),
        Line2D([], [], color=BLACK, label="Mean, with draws"),
        Patch(color=SKY, alpha=0.5, linewidth=0, label="New study's true effect, 20 to 95%"),
    ]
    drawn.legend(handles=handles, loc="outside upper center", ncols=3, frameon=False, fontsize=8)
    return drawn
