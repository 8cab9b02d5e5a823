"""The optimiser's path: its objective and each parameter, with a line for each restart."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from admbayes.plots.style import figure, grid, label, look

MOST_PARAMETERS = 30


def shown_rows(names: list[str], most: int) -> list[str]:
    """At most `most` names in their order, dropping members of the largest family, such as `intercept[...]`, first."""
    families = [name.partition("[")[0] for name in names]
    sizes = dict(zip(*np.unique(families, return_counts=True), strict=True))
    kept = sorted(range(len(names)), key=lambda i: sizes[families[i]])[:most]
    return [names[i] for i in sorted(kept)]


def _lines(axis: Any, history: Any, values: Any) -> None:
    for restart, rows in history.groupby("restart").indices.items():
        steps = history["iteration"].to_numpy()[rows]
        axis.plot(steps, values[rows], **look(restart), markevery=[-1], markersize=5, label=f"restart {restart}")
    axis.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def _legend(drawn: Any, axis: Any) -> None:
    if 1 < len(axis.lines) <= 12:
        drawn.legend(handles=list(axis.lines), loc="outside right upper", frameon=False, fontsize="small")


def objective_trace(fit: Any) -> dict[str, Any]:
    """Restarts that agree all fall to zero; one that levels off above it has found another optimum."""
    if fit.chains is not None:
        return {}
    history = fit.history
    objective = history.iloc[:, 2].to_numpy()
    drawn, axes = figure(size=(6.4, 3.8))
    _lines(axes[0, 0], history, objective - objective.min())
    axes[0, 0].set_yscale("symlog", linthresh=0.01)
    axes[0, 0].set(xlabel="iteration", ylabel=f"objective above the best, {objective.min():.3f}", ylim=(-0.002, None))
    axes[0, 0].set_title("Objective")
    _legend(drawn, axes[0, 0])
    return {"nll_trace": drawn}


def parameter_trace(fit: Any) -> dict[str, Any]:
    """A parameter that still drifts after the objective has levelled off is weakly identified."""
    if fit.chains is not None:
        return {}
    history = fit.history
    names = shown_rows(list(history.columns[3:]), MOST_PARAMETERS)
    drawn, axes = grid(len(names), columns=4 if len(names) > 9 else 3, size=(3.0, 2.1))
    natural = fit.analysis._back_transforms()
    for axis, name in zip(axes, names, strict=True):
        _lines(axis, history.iloc[:, :3], natural.get(name, np.asarray)(history.iloc[:, 3:][name].to_numpy()))
        axis.set_title(label(name, 28), fontsize="medium")
        axis.set_ylabel("back-transformed" * (name in natural), fontsize="small")
    left_out = history.shape[1] - 3 - len(names)
    drawn.supxlabel("iteration" + f" ({left_out} more parameters are in fit.history)" * bool(left_out), size="medium")
    _legend(drawn, axes[0])
    return {"par_trace": drawn}
