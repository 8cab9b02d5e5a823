"""Names beside chosen points of a scatter plot."""

from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np

from admbayes.kernels.native import Floats
from admbayes.plots.style import GREY, label

MOST_LABELS, LONGEST_IN_PLACE = 8, 26


def label_extremes(axis: Any, x: Floats, y: Floats, names: Sequence[str], excess: Floats) -> None:
    """Name the points with the largest positive `excess`, clear of the points and of each other. Call it last.

    Where names are long, the points get letters, and a key goes under the plot.
    """
    import textalloc

    chosen = [index for index in np.argsort(-excess)[:MOST_LABELS] if excess[index] > 0]
    if not chosen:
        return
    texts = [label(names[index], 85) for index in chosen]
    if max(len(names[index]) for index in chosen) > LONGEST_IN_PLACE:
        letters = list(ascii_lowercase[: len(chosen)])
        key = "\n".join(f"({letter}) {text}" for letter, text in zip(letters, texts, strict=True))
        axis.figure.set_figheight(axis.figure.get_figheight() + 0.125 * (key.count("\n") + 1))
        axis.figure.supxlabel(key, x=0.1, ha="left", size=7)
        texts = letters
    axis.figure.draw_without_rendering()  # The layout must be settled before text is measured against it.
    textalloc.allocate(
        axis,
        x[chosen],
        y[chosen],
        texts,
        x_scatter=x,
        y_scatter=y,
        textsize=8,
        linecolor=GREY,
        linewidth=0.5,
        margin=0.012,
        min_distance=0.025,
        max_distance=0.6,
        nbr_candidates=1200,
        draw_all=False,
        in_layout=False,
    )
