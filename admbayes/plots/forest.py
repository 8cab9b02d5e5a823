"""Estimates with their intervals, one to a row."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from admbayes.plots.style import BLACK, BLUE, GREY, RED, SKY, figure, label

MOST_NAMED_ROWS = 150


def row_figure(names: Iterable[object], width: float = 4.6) -> tuple[Figure, Any]:
    """A figure with a named row for each of `names`, the first on top. Very many rows go unnamed."""
    texts = [label(name, 48) for name in names]
    if len(texts) > MOST_NAMED_ROWS:
        drawn, [[axis]] = figure(size=(width + 1, 9))
        axis.set_yticks([])
    else:
        longest = max(len(line) for text in texts for line in text.split("\n"))
        row = 0.09 + 0.135 * max(text.count("\n") + 1 for text in texts)
        drawn, [[axis]] = figure(size=(width + 0.068 * longest, 1.3 + row * len(texts)))
        axis.set_yticks(range(len(texts)), texts, size=8)
    axis.set_ylim(len(texts) - 0.4, -0.6)
    axis.tick_params(axis="y", length=0)
    axis.spines["left"].set_visible(False)
    return drawn, axis


def plot_forest(table: pd.DataFrame, *, xlabel: str, legend: str = "Estimate, 95% interval") -> Figure:
    """Draw the columns `estimate, lower, upper`, with rows named by the index.

    Optional columns: `weight` sizes the squares; `pooled` rows are diamonds; `prediction_lower, prediction_upper`
    add the range of a new study's true effect, and `fitted, fitted_lower, fitted_upper` the model's value for the row.
    """
    drawn, axis = row_figure(table.index, width=6)
    table = table.reset_index(drop=True)
    pooled = table["pooled"].eq(True) if "pooled" in table else pd.Series(False, table.index)
    rows = table[~pooled]
    axis.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
    if "prediction_lower" in table:
        ends = table["prediction_lower"], table["prediction_upper"]
        axis.hlines(table.index, *ends, color=SKY, alpha=0.55, linewidth=5, label="New study's true effect, 95%")
    shift = 0.14 if "fitted" in table else 0
    axis.hlines(rows.index - shift, rows["lower"], rows["upper"], color=BLACK, linewidth=1)
    area = 8 + 50 * rows["weight"] / rows["weight"].max() if "weight" in rows else 22
    axis.scatter(rows["estimate"], rows.index - shift, area, BLACK, marker="s", linewidths=0, zorder=3, label=legend)
    if "fitted" in table:
        axis.hlines(rows.index + 0.22, rows["fitted_lower"], rows["fitted_upper"], color=BLUE, linewidth=1)
        axis.scatter(rows["fitted"], rows.index + 0.22, 12, BLUE, linewidths=0, label="Its true effect, as fitted")
    for y, row in table[pooled].iterrows():
        corners = [row["lower"], row["estimate"], row["upper"], row["estimate"]]
        axis.fill(corners, y + np.array([0, 0.32, 0, -0.32]), color=RED, linewidth=0, zorder=3)
    if len(table) <= MOST_NAMED_ROWS:
        digits = int(np.clip(2 - np.floor(np.log10(np.median(table["upper"] - table["lower"]) * 2)), 0, 8))
        texts = [
            "{:z.{d}f} [{:z.{d}f}, {:z.{d}f}]".format(*row, d=digits).replace("-", "\N{MINUS SIGN}")
            for row in table[["estimate", "lower", "upper"]].to_numpy()
        ]
        numbers = axis.secondary_yaxis("right")
        numbers.set_yticks(table.index, texts, size=8)
        numbers.tick_params(length=0)
        numbers.spines["right"].set_visible(False)
    axis.set_xlabel(label(xlabel, 60))
    drawn.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8)
    return drawn
