"""Which treatments have been compared with which."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from admbayes.plots.style import BLUE, GREY, figure, label


def plot_network(treatments: pd.DataFrame, comparisons: pd.DataFrame) -> Figure:
    """Draw a network's `treatments` and `comparisons`. Lines carry their number of studies.

    A node's area grows with its subjects, or with its studies where some sample sizes are unknown.
    """
    count = len(treatments)
    crowded = count > 12
    angles = np.pi / 2 - 2 * np.pi * np.arange(count) / count + (np.pi / count if count in (2, 4) else 0)
    places = pd.Series(np.exp(1j * angles), treatments.index)
    names = [label(name, 30 if crowded else 20) for name in treatments.index]
    radius = max(1.7, 0.075 * count)
    margin = 0.6 + 0.075 * max(len(line) for name in names for line in name.split("\n"))
    upright = margin if crowded else 0.6 + 0.15 * max(name.count("\n") for name in names)
    drawn, [[axis]] = figure(size=(2 * (radius + margin), 2 * (radius + upright) + 0.3))
    for first, second, studies in comparisons[["comparator", "treatment", "studies"]].itertuples(index=False):
        ends = places[[first, second]].to_numpy()
        width = 0.6 + 5 * (studies - 1) / max(comparisons["studies"].max() - 1, 4)
        axis.plot(ends.real, ends.imag, color=GREY, linewidth=width, zorder=1)
        if len(comparisons) <= 25:
            spot = 0.6 * ends[0] + 0.4 * ends[1]  # Off centre, because diagonals cross there.
            box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": "none"}
            axis.text(spot.real, spot.imag, str(studies), ha="center", va="center", size=8, bbox=box)
    measure = "subjects" if treatments["subjects"].notna().all() else "studies"
    areas = np.maximum((400 if crowded else 900) * treatments[measure] / treatments[measure].max(), 15)
    axis.scatter(np.cos(angles), np.sin(angles), areas, BLUE, edgecolors="white", zorder=3)
    for name, place, area in zip(names, places, areas, strict=True):
        if crowded:
            turn = np.degrees(np.angle(place if place.real >= 0 else -place))
            look = {"ha": "left" if place.real >= 0 else "right", "va": "center", "rotation": turn}
        else:
            look = {
                "ha": "center" if abs(place.real) < 0.2 else "left" if place.real > 0 else "right",
                "va": "center" if abs(place.imag) < 0.8 else "bottom" if place.imag > 0 else "top",
            }
        gap = place * (np.sqrt(area) / 2 + 5)
        offset = {"xytext": (gap.real, gap.imag), "textcoords": "offset points", "rotation_mode": "anchor"}
        axis.annotate(name, (place.real, place.imag), size=9, in_layout=False, **offset, **look)
    axis.set(xlim=np.array([-1, 1]) * (1 + margin / radius), ylim=np.array([-1, 1]) * (1 + upright / radius), aspect=1)
    axis.set_axis_off()
    drawn.supxlabel(f"Line width: studies. Node area: {measure}.", size=8, color=GREY)
    return drawn
