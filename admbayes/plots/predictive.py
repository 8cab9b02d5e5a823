"""Reported numbers against their replicates."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from admbayes.kernels.native import Floats
from admbayes.plots.forest import row_figure
from admbayes.plots.style import BLACK, BLUE, RED, SKY, figure, label


def plot_predictive_intervals(table: pd.DataFrame, *, xlabel: str) -> Figure:
    """Draw one statistic's rows of a check's `table`. About one point in twenty belongs outside its interval."""
    drawn, axis = row_figure(table["label"], width=5)
    table = table.reset_index(drop=True)
    axis.hlines(table.index, table["lower"], table["upper"], color=SKY, linewidth=4, label="Replicates: 95%")
    axis.scatter(table["predicted"], table.index, 40, BLUE, marker="|", zorder=3, label="Median")
    outside = (table["observed"] < table["lower"]) | (table["observed"] > table["upper"])
    for rows, colour, marker, name in (
        (table[~outside], BLACK, "o", "Observed"),
        (table[outside], RED, "D", "Outside"),
    ):
        if len(rows):
            axis.scatter(rows["observed"], rows.index, 14, colour, marker=marker, zorder=4, label=name)
    axis.set_xlabel(label(xlabel, 60))
    drawn.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=8)
    return drawn


def plot_predictive_density(observed: Floats, replicates: Floats, *, xlabel: str, curves: int = 60) -> Figure:
    """The density of the observed numbers over those of some replicated data sets, which are (draws, points).

    All curves share one bandwidth, so a difference in shape is the model's.
    """
    shown = replicates[np.linspace(0, len(replicates) - 1, min(curves, len(replicates))).astype(int)]
    bandwidth = 0.8 * (np.std(observed) or np.std(shown) or 1) * len(observed) ** -0.2
    low, high = np.quantile(shown, [0.005, 0.995])
    low, high = min(low, observed.min()) - 2 * bandwidth, max(high, observed.max()) + 2 * bandwidth
    low = max(low, 0) if min(shown.min(), observed.min()) >= 0 else low
    bandwidth = max(bandwidth, (high - low) / 300)
    grid = np.linspace(low, high, 400)

    def density(values: Floats) -> Floats:
        return np.exp(-0.5 * ((grid[:, None] - values) / bandwidth) ** 2).mean(axis=1) / bandwidth / np.sqrt(2 * np.pi)

    drawn, [[axis]] = figure(size=(5.6, 3.8))
    faint = axis.plot(grid, np.transpose([density(row) for row in shown]), color=SKY, alpha=0.4, linewidth=0.7)
    bold = axis.plot(grid, density(observed), color=BLACK, linewidth=2)
    axis.set(xlabel=label(xlabel, 60), ylabel="Density", ylim=(0, None), xlim=(low, high))
    drawn.legend([bold[0], faint[0]], ["Observed", "Replicates"], loc="outside upper center", ncols=2, frameon=False)
    return drawn
