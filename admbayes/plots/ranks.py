"""Each treatment's probability of taking each rank."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from admbayes.plots.style import BLACK, BLUE, grid, label


def plot_ranks(ranks: pd.DataFrame, *, lower_is_better: bool) -> Figure:
    """Draw `fit.ranks()`, best first. SUCRA is the mean height of the cumulative curve before the last rank."""
    ranks = ranks.sort_values("sucra", ascending=False)
    count = len(ranks)
    places = np.arange(1, count + 1)
    drawn, axes = grid(count, columns=4 if count in (4, 7, 8) or count > 9 else 3, size=(2.3, 2.3), sharey=True)
    for axis, (name, row) in zip(axes, ranks.iterrows(), strict=True):
        chances = row[[f"rank_{place}" for place in places]].to_numpy(float)
        bars = axis.bar(places, chances, color=BLUE, width=0.75)
        [curve] = axis.plot(places, chances.cumsum(), color=BLACK, linewidth=1, marker=".", markersize=4)
        axis.set_title(f"{label(name, 28)}\nSUCRA {row['sucra']:.2f}", size=9)
        axis.set_ylim(0, 1.04)
        axis.set_xlim(0.4, count + 0.6)
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    drawn.supxlabel(f"Rank (1 has the {'lowest' if lower_is_better else 'highest'} outcome)", size=10)
    drawn.supylabel("Probability", size=10)
    names = ["This rank", "This rank or better"]
    drawn.legend([bars, curve], names, loc="outside upper center", ncols=2, frameon=False, fontsize=8)
    return drawn
