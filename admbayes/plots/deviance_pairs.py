"""Each point's residual deviance under one fit against another."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from admbayes.plots.point_labels import label_extremes
from admbayes.plots.style import BLUE, GREY, figure, label


def plot_deviance_pairs(paired: pd.DataFrame, names: tuple[str, str]) -> Figure:
    """Draw the table of `paired_deviances`. The second fit does better on the points below the diagonal.

    Points whose deviance per value differs by more than 1 are named.
    """
    x, y = (paired[column].to_numpy() / paired["size"].to_numpy() for column in ("first", "second"))
    drawn, [[axis]] = figure(size=(5.4, 5.2))
    reach = 1.12 * max(x.max(), y.max(), 1.5)
    axis.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle="--")
    axis.scatter(x, y, 22, BLUE, alpha=0.75, linewidths=0, zorder=3, clip_on=False)
    quantity = "Residual deviance per value" if paired["size"].max() > 1 else "Residual deviance"
    axis.set(xlim=(0, reach), ylim=(0, reach))
    axis.set(xlabel=label(f"{quantity}: {names[0]}", 60), ylabel=label(f"{quantity}: {names[1]}", 60))
    label_extremes(axis, x, y, list(paired["label"]), np.abs(x - y) - 1)
    return drawn
