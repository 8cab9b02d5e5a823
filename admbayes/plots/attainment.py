"""The chance of reaching a target at each dose."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from admbayes.plots.style import BLUE, GREY, SKY, figure, label


def plot_attainment(table: pd.DataFrame, title: str, wanted: float) -> Figure:
    """Draw the table of `find_dose`. A hollow point marks a dose whose answer is extrapolated."""
    drawn, [[axis]] = figure(size=(6, 4))
    numeric = pd.api.types.is_numeric_dtype(table.index)
    table = table.sort_index() if numeric else table
    x, beyond = table.index.to_numpy() if numeric else np.arange(len(table)), table["extrapolates"].to_numpy()
    if "lower" in table:
        axis.vlines(x, table["lower"], table["upper"], color=SKY, linewidth=4, label="Share of subjects: 95%")
    axis.plot(x, table["probability"], color=BLUE, linestyle="-" if numeric else "")
    for rows, face, name in ((~beyond, BLUE, "Within the evidence"), (beyond, "white", "Extrapolated")):
        if rows.any():
            axis.plot(x[rows], table["probability"][rows], "o", color=BLUE, markerfacecolor=face, label=name)
    axis.axhline(wanted, color=GREY, linestyle="--", linewidth=0.9, label="Wanted")
    if not numeric:
        axis.set_xticks(x, [label(name, 14) for name in table.index], size=8)
    axis.set(xlabel="Dose", ylabel="Chance of reaching the target", ylim=(-0.03, 1.03))
    axis.set_title(label(title, 75), size=9.5)
    drawn.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=8)
    return drawn
