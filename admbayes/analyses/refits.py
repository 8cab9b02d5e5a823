"""The diagnostics that fit again where reweighting fails, and the batches that run those fits."""

import hashlib
import json
from collections.abc import Hashable
from concurrent.futures import Executor, as_completed
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from admbayes.analyses.fit import COLUMNS, Fit, Settings
from admbayes.diagnostics import sensitivity
from admbayes.diagnostics.loo import HeldOut, LeaveOneOut, expected_log_density
from admbayes.errors import InputError, warn
from admbayes.inference.importance import RELIABLE_K, describe, psis
from admbayes.inference.priors import Prior
from admbayes.kernels.native import Floats

if TYPE_CHECKING:
    from admbayes.analyses.base import BaseAnalysis

LOO_DRAWS = 1000  # each costs an integral over every study's effects
REFIT_DRAWS = 1000


class Refit(NamedTuple):
    parameters: dict[str, Floats]
    reported: dict[str, Floats]
    warnings: list[str]
    refusal: str | None = None


def _refit(analysis: "BaseAnalysis", settings: Settings, priors: dict[str, Prior], without: str | None) -> Refit:
    try:
        if without is not None:
            # Default priors can depend on the data, and the refit must keep the full fit's.
            priors, analysis = dict(analysis.priors), analysis._without(without)
            kept = {parameter.name for parameter in analysis.problem().parameters}
            priors = {name: prior for name, prior in priors.items() if name in kept}
        fit = analysis.with_priors(priors)._fit(settings)
    except InputError as error:
        return Refit({}, {}, [], str(error))
    if fit.chains is not None and fit.chains.interrupted:
        raise KeyboardInterrupt
    values = fit.value_draws(None if without is None else REFIT_DRAWS)
    return Refit(dict(zip(fit.space.names, values.T.copy(), strict=False)), fit.reported(values), fit.warnings)


def _refit_elsewhere(recipe: tuple[Any, ...], *task: Any) -> Refit:
    """Build the analysis inside the task. A failure to unpickle would kill a Dask worker, and hang the batch."""
    build, parts = recipe
    return _refit(build(*parts), *task)


def run_refits(fit: Fit, tasks: dict[str, tuple[dict[str, Prior], str | None]], executor: Any) -> dict[str, Refit]:
    """Fit each task: other priors, or a source to leave out. Each result is kept in `fit.finished` as it arrives.

    A task's seed depends only on the fit's and on what the task is, so order and executor make no difference.
    """
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)  # a Dask client
    if not isinstance(executor, Executor | None):
        raise InputError(f"executor is {executor!r}. Give a concurrent.futures.Executor or a Dask Client.")
    keys, waiting = dict[str, Hashable](), {}
    for label, (priors, without) in tasks.items():
        described = [fit.settings.seed, {name: prior.to_dict() for name, prior in priors.items()}, without]
        keys[label] = seed = int.from_bytes(hashlib.sha256(json.dumps(described, sort_keys=True).encode()).digest()[:7])
        if seed not in fit.finished:
            waiting[seed] = (replace(fit.settings, seed=seed, progress=False), priors, without)
    if executor is None:
        for key in _tracked(waiting, len(waiting), fit.settings.progress):
            fit.finished[key] = _refit(fit.analysis, *waiting[key])
    else:
        recipe = fit.analysis.__reduce__()
        futures = {executor.submit(_refit_elsewhere, recipe, *task): key for key, task in waiting.items()}
        try:
            for future in _tracked(as_completed(futures), len(futures), fit.settings.progress):
                future.result()
        finally:
            for future, key in futures.items():
                if not future.cancel() and future.done() and future.exception() is None:
                    fit.finished[key] = future.result()
    return {label: fit.finished[key] for label, key in keys.items()}


def _tracked(items: Any, total: int, shown: bool) -> Any:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True, force_jupyter=False)
    return track(items, "Refitting", total, console=console, transient=True) if shown and console.is_terminal else items


def prior_sensitivity(
    fit: Fit, alternatives: Any, quantities: Any, executor: Executor | None
) -> sensitivity.Sensitivity:
    values, warnings = fit.value_draws(), list[str]()
    draws = sensitivity.select_quantities(fit.reported(values), quantities)
    if alternatives is None:
        table = sensitivity.power_scaling(fit.problem, values, draws)
    else:
        sets = sensitivity.read_alternatives(alternatives)
        base = "as fitted" + "_" * ("as fitted" in sets)
        found: dict[str, tuple[Floats, float, str]] = {base: (describe(draws.to_numpy()), np.nan, "fit")}
        tasks: dict[str, tuple[dict[str, Prior], str | None]] = {}
        for label, priors in sets.items():
            other = fit.analysis.with_priors(priors)._apply_priors(fit.problem, "nuts")
            weights, k = sensitivity.reweight(fit.problem, other, values)
            found[label] = (describe(draws.to_numpy(), weights), k, "reweighted")
            if weights is None:
                tasks[label] = (priors, None)
        for label, refit in run_refits(fit, tasks, executor).items():
            numbers = np.full((draws.shape[1], len(COLUMNS)), np.nan)
            if refit.refusal is None:
                numbers = describe(sensitivity.select_quantities(refit.reported, quantities).to_numpy())
            found[label] = (numbers, found[label][1], "refitted")
            warnings += [f"{label}: {line}" for line in [*refit.warnings, refit.refusal] if line]
        centre, spread = found[base][0][:, :2].T
        tables = {
            label: pd.DataFrame(numbers, draws.columns, COLUMNS).assign(
                shift=(numbers[:, 0] - centre) / np.where(spread > 0, spread, np.nan), pareto_k=k, method=method
            )
            for label, (numbers, k, method) in found.items()
        }
        table = pd.concat(tables, names=["alternative", "quantity"])
    result = sensitivity.Sensitivity(table, sensitivity.conflicts(fit.problem, values), warnings)
    for line in result.conflicts + warnings:
        warn(line)
    return result


def _in_full(fit: Fit, refit: Refit, own: list[int], rng: np.random.Generator) -> Floats:
    """A refit's draws as the full fit's value vectors. A shared parameter that it lacks comes from its prior."""
    count, priors = len(next(iter(refit.parameters.values()))), fit.analysis.priors
    values = np.tile(fit.point_values, (count, 1))
    for i, name in enumerate(fit.space.names):
        if i not in own:
            values[:, i] = refit.parameters[name] if name in refit.parameters else priors[name].sample(count, rng)
    return values


def _resting_on(fit: Fit, sole: dict[int, str], values: Floats) -> dict[str, list[str]]:
    """For each source, the reported quantities that change with a parameter which it alone informs."""
    found = {}
    for source in dict.fromkeys(sole.values()):
        columns, pair = [i for i in sole if sole[i] == source], values[[0, 0]]
        pair[:, columns] = values[:, columns].min(axis=0), values[:, columns].max(axis=0)
        found[source] = [name for name, (low, high) in fit.reported(pair).items() if low != high]
    return {source: names for source, names in found.items() if names}


def leave_one_out(fit: Fit, refit: bool, executor: Executor | None) -> LeaveOneOut:
    if len(set(fit.problem.terms.sources)) < 2:
        raise InputError("Leave-one-out needs at least two studies, and this analysis has one.")
    if ("loo", refit) not in fit.finished:
        fit.finished["loo", refit] = _leave_one_out(fit, refit, executor)
    for line in fit.finished["loo", refit].warnings:
        warn(line)
    return fit.finished["loo", refit]


def _leave_one_out(fit: Fit, refit: bool, executor: Executor | None) -> LeaveOneOut:
    held_out = HeldOut(replace(fit.mode, problem=fit.problem))
    values = fit.value_draws(LOO_DRAWS * (1 if held_out.width > 2 else 2) if held_out.width else None)
    sole, names = held_out.sole_sources(values[0]), fit.space.names
    by_study = {names[i] for i, source in sole.items() if names[i].endswith(f"[{source}]")}
    reported = pd.DataFrame(fit.reported(values)).drop(columns=list(by_study), errors="ignore")
    only_source = _resting_on(fit, {i: source for i, source in sole.items() if names[i] not in by_study}, values)
    summary = fit.summary().loc[reported.columns]
    rows, means, warnings = dict[str, dict[str, Any]](), {}, list[str]()
    for source, tempered, whole in zip(held_out.sources, *held_out(values).swapaxes(1, 2), strict=True):
        weights, k = psis(-tempered)
        elpd, within = expected_log_density(whole, weights), expected_log_density(whole)
        rows[source] = {"elpd": elpd, "p": within, "pareto_k": k, "method": "reweighted"}
        # As a shift, so that the Monte Carlo error of using only some of the draws cancels.
        means[source] = summary["estimate"] + np.exp(weights) @ reported - reported.mean()
    failed = [source for source, row in rows.items() if not row["pareto_k"] < RELIABLE_K]
    refits = run_refits(fit, {source: ({}, source) for source in failed if refit}, executor)
    for source in failed:
        again = refits.get(source)
        if again is None or again.refusal is not None:
            why = "Use refit=True." if again is None else f"The refit was refused: {again.refusal}"
            warnings.append(f"Without {source}, reweighting is unreliable (k = {rows[source]['pareto_k']:.2f}). {why}")
            rows[source]["method"] = "unreliable"
            continue
        draws = _in_full(fit, again, held_out.own_parameters, np.random.default_rng(fit.settings.seed))
        elpd = expected_log_density(held_out(draws)[1, :, held_out.sources.index(source)])
        rows[source] |= {"elpd": elpd, "method": "refitted"}
        means[source] = pd.DataFrame(again.reported).mean().reindex(reported.columns)
        warnings += [f"Without {source}: {line}" for line in again.warnings]
    pointwise = pd.DataFrame.from_dict(rows, orient="index").rename_axis("study")
    pointwise["p"] -= pointwise["elpd"]
    estimates = pd.DataFrame(means).T.rename_axis("study")
    for source, quantities in only_source.items():
        estimates.loc[source, estimates.columns.intersection(quantities)] = np.nan
    influence = (estimates - summary["estimate"]) / summary["sd"]
    return LeaveOneOut(pointwise, estimates, influence, warnings, only_source)
