"""How the estimates move with the priors, and with leaving a study out."""

from typing import Any

import numpy as np
import pandas as pd

from admbayes.diagnostics.sensitivity import SENSITIVE
from admbayes.plots.optimiser import shown_rows
from admbayes.plots.style import BLUE, DIVERGING, GREY, RED, figure, grid, label

MOST_QUANTITIES, MOST_ROWS = 12, 40


def _power_scaling(table: pd.DataFrame) -> Any:
    table = table.loc[shown_rows(table.index.tolist(), MOST_ROWS)]
    drawn, axes = figure(size=(6.4, 1.4 + 0.3 * len(table)))
    axis, rows = axes[0, 0], np.arange(len(table))
    axis.plot(table["prior"], rows, "o", color=RED, label="to the priors", clip_on=False)
    axis.plot(table["likelihood"], rows, "s", color=BLUE, fillstyle="none", label="to the likelihood")
    axis.axvline(SENSITIVE, color=GREY, linestyle="--", linewidth=1)
    axis.set_yticks(rows, [label(name) for name in table.index])
    axis.set(xlabel="sensitivity to power-scaling", xlim=(0, None), ylim=(len(table) - 0.5, -0.5))
    drawn.legend(loc="outside upper center", ncols=2, frameon=False)
    return drawn


def sensitivity(table: pd.DataFrame) -> Any:
    """After power-scaling, a circle right of the dashed line marks a quantity that the priors move. With alternatives,
    each row is a posterior mean and 95% interval, and the band is the original interval."""
    if table.index.nlevels == 1:
        return _power_scaling(table)
    names = shown_rows(table.index.unique("quantity").tolist(), MOST_QUANTITIES)
    labels = [label(name, 45) for name in table.index.unique("alternative")[:MOST_ROWS]]
    height = 1.0 + 0.2 * sum(text.count("\n") + 1.5 for text in labels)
    drawn, axes = grid(len(names), size=(3.4 + 3 / min(len(names), 3), height), sharey=True)
    for axis, name in zip(axes, names, strict=True):
        rows, places = table.xs(name, level="quantity")[:MOST_ROWS], np.arange(len(labels))
        axis.axvspan(rows["lower"].iloc[0], rows["upper"].iloc[0], color=GREY, alpha=0.12, linewidth=0)
        axis.hlines(places, rows["lower"], rows["upper"], color=BLUE)
        axis.plot(rows["estimate"], places, "o", color=BLUE)
        axis.set_title(label(name), fontsize="medium")
    axes[0].set_yticks(range(len(labels)), labels, fontsize="small")
    axes[0].set_ylim(len(labels) - 0.5, -0.5)
    return drawn


def influence(shifts: pd.DataFrame) -> Any:
    """Each cell is how far an estimate moves without a study. Of many studies, the most influential are shown."""
    largest = shifts.abs().max(axis=1).nlargest(MOST_ROWS).index
    shifts = shifts.loc[shifts.index.isin(largest), shown_rows(shifts.columns.tolist(), 2 * MOST_QUANTITIES)]
    drawn, axes = figure(size=(3.5 + 0.45 * shifts.shape[1], 2.2 + 0.25 * len(shifts)))
    axis, limit = axes[0, 0], max(1.0, shifts.abs().max(axis=None))
    image = axis.imshow(shifts, cmap=DIVERGING, vmin=-limit, vmax=limit, aspect="auto")
    drawn.colorbar(image, label="shift without the study, in posterior SDs")
    labels = [label(name, 24) for name in shifts.columns]
    axis.set_xticks(range(len(labels)), labels, rotation=45, ha="right", rotation_mode="anchor")
    axis.set_yticks(range(len(shifts)), [label(name) for name in shifts.index])
    return drawn
