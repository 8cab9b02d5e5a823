"""Effect sizes against their standard errors."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from admbayes.plots.point_labels import label_extremes
from admbayes.plots.style import BLACK, BLUE, GREY, SKY, figure, label


def plot_funnel(studies: pd.DataFrame, *, centre: float, tau: float, xlabel: str) -> Figure:
    """Draw `studies` (`label, y, se`). A gap in one lower corner suggests that small studies differ or are missing.

    Studies outside the limits that allow for heterogeneity are named.
    """
    y, se = studies["y"].to_numpy(), studies["se"].to_numpy()
    drawn, [[axis]] = figure(size=(6, 4.6))
    grid = np.linspace(0, 1.08 * se.max(), 100)
    narrow, wide = 1.96 * grid, 1.96 * np.hypot(grid, tau)
    axis.fill_betweenx(grid, centre - narrow, centre + narrow, color=SKY, alpha=0.3, lw=0, label="95%: sampling error")
    if tau > 0:
        dashes = {"color": BLUE, "linewidth": 0.9, "linestyle": "--"}
        axis.plot(centre - wide, grid, **dashes, label="95%: with heterogeneity")
        axis.plot(centre + wide, grid, **dashes)
    axis.axvline(centre, color=GREY, linewidth=0.8)
    axis.scatter(y, se, 18, BLACK, alpha=0.75, linewidths=0, zorder=3)
    reach = 1.15 * max(wide[-1], np.abs(y - centre).max())
    axis.set(xlim=(centre - reach, centre + reach), ylim=(grid[-1], 0))
    axis.set(xlabel=label(xlabel, 60), ylabel="Standard error")
    drawn.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=8)
    label_extremes(axis, y, se, list(studies["label"]), np.abs(y - centre) / np.hypot(se, tau) - 1.96)
    return drawn
