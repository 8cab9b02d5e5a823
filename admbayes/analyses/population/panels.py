"""The population panels: which table each is drawn from, and what its figures are called."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from admbayes.diagnostics.covariates import covariate_names
from admbayes.diagnostics.moments import QUANTITY
from admbayes.diagnostics.subgroups import label_names
from admbayes.plots.batch import Deferred

if TYPE_CHECKING:
    from admbayes.analyses.population.fit import PopulationFit


def _looks(fit: "PopulationFit") -> Any:
    from admbayes.plots.sheet import source_looks

    return source_looks(fit.likelihood.layout.sources)


def mean_panel(fit: "PopulationFit", level: str) -> Deferred:
    from admbayes.plots.mean import plot_mean
    from admbayes.plots.sheet import by_source

    looks, tables = _looks(fit), by_source(fit.moments(level=level))
    return Deferred(
        {f"mean_{name}": partial(plot_mean, rows, looks[rows["source"].iloc[0]]["color"]) for name, rows in tables}
    )


def covariance_panel(fit: "PopulationFit", level: str, se: str) -> Deferred:
    from admbayes.plots.covariance import plot_covariance
    from admbayes.plots.sheet import by_source

    table = fit.covariances(level=level, se=se)
    tables = by_source(table[table["window"] == ""])  # An AUC or a Cmax has only the SD that the mean panel shows.
    return Deferred(
        {f"cov_{name}": partial(plot_covariance, rows) for name, rows in tables if rows["obs_cov"].notna().any()}
    )


def covariate_panel(fit: "PopulationFit", level: str) -> dict[str, Any]:
    from admbayes.plots.covariates import plot_covariate_effects, plot_covariate_residuals

    figures, effects, residuals = {}, fit.covariate_effects(), fit.covariate_residuals(level)
    if len(effects):
        figures["covariate_effect"] = plot_covariate_effects(effects, _looks(fit))
    if residuals["contrast"].any():
        figures["covariate_resid"] = plot_covariate_residuals(residuals[residuals["contrast"]], _looks(fit))
    return figures


def sd_panel(fit: "PopulationFit", level: str) -> dict[str, Any]:
    from admbayes.plots.residuals import plot_sd

    table = fit.moments(level=level)
    return {"sd": plot_sd(table, _looks(fit))} if table["obs_sd"].notna().any() else {}


def residual_panel(fit: "PopulationFit", level: str) -> dict[str, Any]:
    from admbayes.plots.residuals import plot_residual_by_prediction, plot_residual_by_time

    table, looks = fit.moments(level=level), _looks(fit)
    figures = {"resid_pred": plot_residual_by_prediction(table, looks)}
    if len(curves := table[table["window"] == ""]):
        figures["resid_time"] = plot_residual_by_time(curves, looks)
    return figures


def comparisons(level: str = "population", se: str = "fourth-moment") -> dict[str, Callable[[Any], Mapping[str, Any]]]:
    """The panels that set data against predictions at some `level`."""
    panels: dict[str, Any] = {"mean": mean_panel, "cov": partial(covariance_panel, se=se), "covariate": covariate_panel}
    panels |= {"sd": sd_panel, "resid": residual_panel}
    return {name: partial(panel, level=level) for name, panel in panels.items()}


def subgroup_figures(fit: "PopulationFit", by: str, windows: Any = None) -> dict[str, Any]:
    from admbayes.plots.sheet import by_source
    from admbayes.plots.subgroups import plot_subgroups

    points, table = fit.subgroup_moments(by), fit.subgroups(by, windows)
    figures = {}
    for name, rows in by_source(points.dropna(subset="z").assign(source=by)):
        own = (table[QUANTITY] == rows[QUANTITY].iloc[0]).all(axis=1)
        figures[f"subgroups_{name}"] = plot_subgroups(rows, table[own], by)
    return figures


def subgroup_panel(fit: "PopulationFit") -> dict[str, Any]:
    """Every study label and covariate that sets some studies apart from others."""
    figures: dict[str, Any] = {}
    for by in dict.fromkeys([*label_names(fit._profiles), *covariate_names(fit.likelihood.groups)]):
        if fit.subgroup_moments(by)["group"].nunique() > 1:
            figures |= subgroup_figures(fit, by)
    return figures
