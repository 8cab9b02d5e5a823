"""Names beside chosen points of a scatter plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from admbayes.kernels.native import Floats
from admbayes.plots.style import GREY, label

MOST_LABELS = 8


def label_extremes(axis: Any, x: Floats, y: Floats, names: Sequence[str], excess: Floats) -> None:
    """Name the points with the largest positive `excess`, clear of the points and of each other. Call it last."""
    import textalloc

    chosen = [index for index in np.argsort(-excess)[:MOST_LABELS] if excess[index] > 0]
    if not chosen:
        return
    axis.figure.draw_without_rendering()  # The layout must be settled before text is measured against it.
    textalloc.allocate(
        axis,
        x[chosen],
        y[chosen],
        [label(names[index], 26) for index in chosen],
        x_scatter=x,
        y_scatter=y,
        textsize=7,
        linecolor=GREY,
        linewidth=0.5,
        margin=0.012,
        min_distance=0.02,
        max_distance=0.6,
        nbr_candidates=1200,
        draw_all=False,
        in_layout=False,
    )
