"""Leverage against the signed root of residual deviance."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from admbayes.plots.point_labels import label_extremes
from admbayes.plots.style import BLUE, GREY, RED, figure

POOR_FIT = 3


def plot_leverage(pointwise: pd.DataFrame) -> Figure:
    """Draw `fit.dic().pointwise`. A block of m values sits at x / sqrt(m) and leverage / m.

    The curves join points that add 1, 2, 3 and 4 to the DIC. Points beyond 3 fit poorly or pull hard, and the worst
    are named: check their extraction, and how their studies differ, before thinking of leaving them out.
    """
    size = pointwise["size"].to_numpy(float)
    x = pointwise["signed_root_deviance"].to_numpy() / np.sqrt(size)
    y = pointwise["leverage"].to_numpy() / size
    excess = x**2 + y - POOR_FIT
    drawn, [[axis]] = figure(size=(6.4, 4.8))
    bottom, top = min(0, 1.1 * y.min()), max(4.35, 1.15 * y.max())
    for level in (1, 2, 3, 4):
        curve = np.linspace(-1, 1, 101) * np.sqrt(level - bottom)
        axis.plot(curve, level - curve**2, color=GREY, linewidth=0.8, linestyle="-" if level == POOR_FIT else "--")
        axis.annotate(str(level), (0, level), (0, 2), textcoords="offset points", ha="center", color=GREY, size=8)
    for chosen, colour, marker in ((excess <= 0, BLUE, "o"), (excess > 0, RED, "D")):
        axis.scatter(x[chosen], y[chosen], 22, colour, marker=marker, alpha=0.75, linewidths=0, zorder=3, clip_on=False)
    reach = max(2.8, 1.25 * np.abs(x).max())
    each = " per value" if size.max() > 1 else ""
    axis.set(xlim=(-reach, reach), ylim=(bottom, top), ylabel=f"Leverage{each}")
    axis.set_xlabel(f"Signed square root of residual deviance{each}")
    total = pointwise["residual_deviance"].sum()
    axis.set_title(
        f"Residual deviance {total:.1f} on {size.sum():.0f} data points; DIC {pointwise['dic'].sum():.1f}", size=10
    )
    label_extremes(axis, x, y, list(pointwise["label"]), excess)
    return drawn
