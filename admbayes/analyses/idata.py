"""Fits and simulations as the DataTrees that ArviZ takes."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from admbayes import __version__
from admbayes.diagnostics.sensitivity import log_priors
from admbayes.inference.problem import Problem, families, variable_name
from admbayes.kernels.native import Floats

if TYPE_CHECKING:
    from admbayes.analyses.base import BaseAnalysis
    from admbayes.analyses.fit import Fit

SAMPLE = ("chain", "draw")


def _dataset(variables: dict[str, Any], coords: dict[str, Any] | None = None) -> xr.Dataset:
    data = xr.Dataset(variables, coords, {"inference_library": "admbayes", "inference_library_version": __version__})
    return data.assign_coords({dim: np.arange(data.sizes[dim]) for dim in SAMPLE if dim in data.dims})


def named_draws(draws: dict[str, Floats]) -> xr.Dataset:
    """Draws shaped (chain, draw) by name, with each family such as `d[...]` gathered into one variable."""
    variables, coords = dict[str, Any](), {}
    for family, members in families(draws).items():
        name = variable_name(family)
        if members:
            coords[f"{name}_dim"] = list(members)
            variables[name] = ((*SAMPLE, f"{name}_dim"), np.stack([draws[each] for each in members.values()], axis=-1))
        else:
            variables[name] = (SAMPLE, draws[family])
    return _dataset(variables, coords)


def _quantities(analysis: "BaseAnalysis", problem: Problem, values: Floats) -> xr.Dataset:
    parameters = {parameter.name: values[..., i] for i, parameter in enumerate(problem.parameters)}
    reported = analysis._reported(problem, values)
    data, effects = named_draws(reported | parameters), problem.effects
    if effects.groups and effects.names:
        shaped = values[..., len(parameters) :].reshape(*values.shape[:2], len(effects.groups), -1)
        coords = {"effect_study": list(effects.groups), "effect_on": list(effects.names)}
        data["study_effect"] = xr.DataArray(shaped, coords, (*SAMPLE, *coords))
    return data


def _like_observed(analysis: "BaseAnalysis", arrays: dict[str, Floats] | None = None) -> xr.Dataset:
    """The data, or `arrays` of replicates with the data's labels."""
    variables, coords = {}, {}
    for name, series in analysis._observed().items():
        if arrays is None or name in arrays:
            dim = str(series.index.name or f"{name}_dim")
            coords[dim] = [str(label) for label in series.index]
            variables[name] = ((dim,), series.to_numpy()) if arrays is None else ((*SAMPLE, dim), arrays[name])
    return _dataset(variables, coords)


def _replicates(analysis: "BaseAnalysis", problem: Problem, values: Floats, rng: np.random.Generator) -> xr.Dataset:
    simulated = analysis._simulate(problem, values.reshape(-1, values.shape[-1]), rng)
    return _like_observed(analysis, {name: array.reshape(*values.shape[:2], -1) for name, array in simulated.items()})


def _tree(analysis: "BaseAnalysis", **groups: xr.Dataset) -> xr.DataTree:
    groups["observed_data"] = _like_observed(analysis)
    return xr.DataTree.from_dict({name: data for name, data in groups.items() if data.data_vars})


def _log_likelihood(fit: "Fit", values: Floats) -> xr.Dataset:
    """The terms as the posterior weighs them, tempering included."""
    terms = fit.problem.terms
    logs = fit.problem.likelihood.terms(values) + terms.constant * terms.temper
    for name, series in list(fit.analysis._observed().items())[:1]:
        if len(series) == len(terms.labels):
            return _like_observed(fit.analysis, {name: logs})
    return _dataset({"terms": ((*SAMPLE, "term"), logs)}, {"term": list(terms.labels)})


def fit_tree(fit: "Fit", *, predictive: bool = True) -> xr.DataTree:
    analysis, problem = fit.analysis, fit.problem
    values = fit.value_draws()[None] if fit.chains is None else fit.chains.values
    priors = dict(zip(fit.space.names, np.moveaxis(log_priors(problem, values), -1, 0), strict=True))
    groups = {
        "posterior": _quantities(analysis, problem, values).assign_attrs(method=fit.method),
        "log_likelihood": _log_likelihood(fit, values),
        "log_prior": named_draws(priors),
    }
    if fit.chains is not None:
        groups["sample_stats"] = _dataset({name: (SAMPLE, array) for name, array in fit.chains.statistics.items()})
    if predictive:
        rng = np.random.default_rng(fit.settings.seed)
        groups["posterior_predictive"] = _replicates(analysis, problem, values[:, : fit.replicates_per_chain], rng)
    return _tree(analysis, **groups)


def prior_tree(analysis: "BaseAnalysis", values: Floats, rng: np.random.Generator) -> xr.DataTree:
    problem = analysis.problem()
    replicates = _replicates(analysis, problem, values[None], rng)
    return _tree(analysis, prior=_quantities(analysis, problem, values[None]), prior_predictive=replicates)


def predictive_tree(fit: "Fit", values: Floats, rng: np.random.Generator) -> xr.DataTree:
    analysis, problem = fit.analysis, fit.problem
    replicates = _replicates(analysis, problem, values[None], rng)
    return _tree(analysis, posterior=_quantities(analysis, problem, values[None]), posterior_predictive=replicates)
