"""ArviZ's trace and rank plots, drawn into our own figures."""

import warnings
from typing import Any

import numpy as np

from admbayes.plots.optimiser import shown_rows
from admbayes.plots.style import COLOURS, grid, label

MOST_QUANTITIES = 16


def _draw(fit: Any, function: str, title: str, **options: Any) -> Any:
    import arviz_plots
    import xarray as xr

    reported = fit.reported(fit.chains.values)
    names = shown_rows([name for name, draws in reported.items() if np.ptp(draws) > 0], MOST_QUANTITIES)
    chains, draws = fit.chains.values.shape[:2]
    coords = {"chain": np.arange(chains), "draw": np.arange(draws)}
    posterior = xr.Dataset({f"q{i}": (tuple(coords), reported[name]) for i, name in enumerate(names)}, coords)
    statistics = xr.Dataset({"diverging": (tuple(coords), fit.chains.statistics["diverging"])}, coords)
    drawn, axes = grid(len(names), columns=3 if len(names) > 4 else 2, size=(4.0, 1.9))
    targets = xr.Dataset({key: xr.DataArray(axis) for key, axis in zip(posterior, axes, strict=True)})
    collection = arviz_plots.PlotCollection(
        posterior,
        xr.DataTree.from_dict({"/": xr.Dataset({"figure": xr.DataArray(drawn)}), "plot": targets}),
        aes={"color": ["chain"], "overlay": ["chain"]},
        color=list(COLOURS),
        backend="matplotlib",
    )
    tree = xr.DataTree.from_dict({"posterior": posterior, "sample_stats": statistics})
    with warnings.catch_warnings():  # ArviZ's own use of xarray, about which a user can do nothing
        warnings.filterwarnings("ignore", "Dataset.to_array is deprecated", FutureWarning)
        getattr(arviz_plots, function)(tree, plot_collection=collection, **options)
    for axis, name in zip(axes, names, strict=True):
        axis.set_title(label(name), fontsize="medium")
        axis.set(xlabel="", ylabel="")
    left_out = len(reported) - len(names)
    drawn.supxlabel(title + f" ({left_out} more quantities are in fit.idata)" * bool(left_out), size="medium")
    return drawn


def trace(fit: Any) -> dict[str, Any]:
    """Chains that have mixed overlap as one level band. Ticks along the bottom mark divergences."""
    if fit.chains is None:
        return {}
    return {"trace": _draw(fit, "plot_trace", "draw", visuals={"trace": {"linewidth": 0.5, "alpha": 0.7}})}


def rank(fit: Any) -> dict[str, Any]:
    """Each chain's ranks among all the draws, as their distribution's gap from uniform: flat if the chains agree."""
    if fit.chains is None or len(fit.chains.values) < 2:
        return {}
    return {"rank": _draw(fit, "plot_rank", "fractional rank, against its distribution's gap from uniform")}
