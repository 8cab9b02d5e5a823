"""Fitting under `integration="auto"`: find the mode cheaply, choose a rule there, fit, and check the rule."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from admbayes.analyses.fit import Estimate, Settings
from admbayes.inference.mode import RIVALRY, Mode, find_mode
from admbayes.inference.precision import ACCEPTABLE, Choice, Search, verified
from admbayes.inference.problem import Problem
from admbayes.inference.sampling import approximate_draws
from admbayes.inference.scouting import best_mode
from admbayes.integration.rules import Rule
from admbayes.kernels.native import Floats
from admbayes.likelihood.groups import check_autocorrelation
from admbayes.likelihood.population import PopulationLikelihood, Precision

if TYPE_CHECKING:
    from admbayes.analyses.population.analysis import Analysis

_TARGET_FOR_SAMPLING, _TARGET_FOR_OPTIMUM = 0.1, 0.02
_SAMPLING_TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-6)
_POINTS = 24
_ATTEMPTS = 3
_CHEAP_SOLVES = 2000  # ODE solutions in one likelihood


def _around(mode: Mode) -> Floats:
    """The mode, then rough posterior draws. Their seed is fixed, so that the rule depends on the problem alone."""
    rng = np.random.default_rng(0)
    draws, log_weights = mode.weighted_draws(6 * _POINTS, rng, nu=5)
    picked = np.argsort(-(log_weights + rng.gumbel(size=len(draws))))[:_POINTS]  # by weight, without replacement
    return np.vstack([mode.values, draws[picked[np.isfinite(log_weights[picked])]]])


def plain_problem(analysis: "Analysis") -> tuple[Problem, Floats]:
    """The posterior for another sampler, on a rule that needs no anchor, and values near its mode."""
    mode, _ = _first_mode(analysis, analysis.problem(), Settings("nuts", 0))
    if isinstance(analysis.integration, Rule):
        return mode.problem, mode.values
    choice = Search(analysis.likelihood_for("nuts"), _around(mode)).cheapest(_TARGET_FOR_SAMPLING)
    return analysis.problem_at("nuts", choice.used), mode.values


def _state(choice: Choice) -> dict[str, object]:
    finer = choice.finer if np.isfinite(choice.error) else choice.used.plain
    return {"used": choice.used.to_data(), "finer": finer.to_data(), "error": choice.error}


def _report(likelihood: PopulationLikelihood, choice: Choice, check: str = "") -> str:
    solver = f", ODE tolerance {choice.used.tolerance:g}" if likelihood.is_stepped else ""
    used, finer = (f"{likelihood.largest_node_count(each.rule):,} nodes" for each in (choice.used, choice.finer))
    error = f" Against {finer}, the log likelihood's error varies by {choice.error:.2g}{check}."
    return f"Integration: {choice.used.rule}, {used}{solver}." + (error if np.isfinite(choice.error) else "")


def _too_coarse(choice: Choice) -> tuple[str, ...]:
    if not np.isfinite(choice.error):
        return (
            "The model cannot be computed for subjects far out in its random effects, so the integration could not be "
            "checked, and the estimates may be held back from larger variances. A random effect that is added to a "
            "positive quantity does this: write it as exp(theta + eta).",
        )
    return (
        f"No affordable rule integrates this model well: estimates may be off by {choice.error:.2g} of their SDs. "
        "Remove random effects that the data cannot show, or give the largest ones tighter priors.",
    )


def _first_mode(analysis: "Analysis", problem: Problem, settings: Settings) -> tuple[Mode, tuple[str, ...]]:
    """The mode, and a note if it is not the one that the initial values led to. With flat priors it always is."""
    mode = analysis._find_mode(problem, settings)
    return best_mode(mode) if problem.has_proper_priors and settings.max_evaluations is None else (mode, ())


def _refound(analysis: "Analysis", precision: Precision, settings: Settings, pilot: Mode, moved: bool) -> Mode:
    """The mode on a finer rule: from the initial values again where that is cheap, for a history on one rule."""
    problem, likelihood = analysis.problem_at(settings.method, precision), analysis.likelihood_for(settings.method)
    can_carry_on = settings.restarts == 1 and settings.max_evaluations is None and pilot.converged
    solved = likelihood.largest_node_count(precision.rule) * len(likelihood.groups) * likelihood.is_stepped
    if not (moved or (can_carry_on and (problem.effects.names or solved > _CHEAP_SOLVES))):
        mode = analysis._find_mode(problem, settings)
        if mode.converged or not can_carry_on:
            return mode
    return analysis._find_mode(problem, replace(settings, restarts=1), pilot.values).following(pilot)


def _optimum(analysis: "Analysis", settings: Settings) -> Estimate:
    method, likelihood = settings.method, analysis.likelihood_for(settings.method)
    # The sampler's start is a cheaper pilot, but needs proper priors.
    problem = analysis.problem(method)
    pilot = replace(settings, method="nuts") if problem.has_proper_priors else settings
    mode, moved = _first_mode(analysis, problem, pilot)
    # The classic objective is compared with other programs', so its value matters too, from the first step on.
    exact, target = (0, 2.5 * _TARGET_FOR_OPTIMUM) if likelihood.calibrated else (2, _TARGET_FOR_OPTIMUM)
    starts, choice = np.tile(likelihood.layout.start(), (exact // 2, 1)), None
    for _ in range(_ATTEMPTS):
        search = Search(likelihood, np.insert(_around(mode), 1, starts, axis=0), exact=exact)
        if choice is not None:
            choice = replace(choice, error=search.error(choice.used, choice.finer))
            if choice.error <= 2 * target:
                break
        previous, choice = choice, search.cheapest(target)
        if previous is not None and previous.used == choice.used:
            break
        mode = _refound(analysis, choice.used, settings, mode, bool(moved))
    assert choice is not None
    fine, used = (likelihood.program(precision).terms(mode.values).sum() for precision in (choice.finer, choice.used))
    if not np.isfinite(fine):
        fine, choice = used, replace(choice, error=np.inf)
    warnings = () if choice.error <= ACCEPTABLE else _too_coarse(choice)
    notes = (*moved, *likelihood.notes, _report(likelihood, choice))
    return Estimate(mode.problem, mode, None, mode.objective - 2 * (fine - used), notes, warnings, _state(choice))


def _missed_modes(rivals: tuple[Floats, ...], mode: Mode, draws: Floats) -> tuple[str, ...]:
    """Chains that start around one optimum may never find another, and then R-hat cannot tell."""
    size = mode.space.size
    low, high = draws[:, :size].min(axis=0), draws[:, :size].max(axis=0)

    def unvisited(values: Floats) -> np.ndarray:
        return np.flatnonzero((values[:size] < low) | (values[:size] > high))

    for rival in (rival for rival in rivals if len(unvisited(rival)) and len(draws) >= 1000):
        other = find_mode(mode.problem, start=rival, seed=0, for_sampling=True)
        if len(apart := unvisited(other.values)) and other.objective < mode.objective + RIVALRY:
            where = ", ".join(f"{mode.space.names[i]} = {other.values[i]:.3g}" for i in apart[:4])
            return (
                f"The posterior has another mode, at {where}, which fits about as well and which the chains never "
                "reached, so these intervals are too narrow. That is a sign of misfit: look at the residuals, and try "
                "a richer model or leave out a study that disagrees.",
            )
    return ()


def _posterior(analysis: "Analysis", settings: Settings) -> Estimate:
    likelihood = analysis.likelihood_for("nuts")
    mode, moved = _first_mode(analysis, analysis.problem(), settings)
    # An error that is spread over many values moves each of them less.
    target = _TARGET_FOR_SAMPLING * float(np.clip(np.sqrt(len(mode.values) / 4), 1, 3))
    once, rivals = replace(settings, restarts=1), (mode.values, *mode.rivals)

    def chosen(points: Floats) -> Choice:
        return Search(likelihood, points, anchoring=True).cheapest(target, _SAMPLING_TOLERANCES)

    # The starting rule's mode may be well off, and an anchor is only good near its centre.
    for _ in range(_ATTEMPTS):
        points = np.vstack([_around(mode), approximate_draws(mode, _POINTS, np.random.default_rng(0))])
        choice = chosen(points)
        mode = analysis._find_mode(analysis.problem_at("nuts", choice.used), once, mode.values)
        if np.all(np.abs(mode.values - points[0]) <= points.std(axis=0)):
            break

    for attempt in range(_ATTEMPTS):
        chains = analysis._sample(mode.problem, mode, settings)
        check = verified(likelihood, choice, chains.flat)
        if check.passed or chains.interrupted or attempt == _ATTEMPTS - 1:
            break
        target = min(target, check.error, 2 * ACCEPTABLE) / 2
        spaced = chains.flat[np.linspace(0, len(chains.flat) - 1, 2 * _POINTS).astype(int)]
        refined = chosen(np.vstack([np.median(chains.flat, axis=0), spaced]))
        if refined.error > check.error:
            break
        choice = refined
        mode = analysis._find_mode(analysis.problem_at("nuts", choice.used), once, mode.values)
    choice = replace(choice, error=check.error)
    said = f" over the posterior and moves no mean by more than {check.shift:.2f} SD (Pareto k {check.k:.2f})"
    notes = (*moved, *likelihood.notes, _report(likelihood, choice, said))
    warnings = (*(() if check.passed else _too_coarse(choice)), *_missed_modes(rivals, mode, chains.flat))
    return Estimate(mode.problem, mode, chains, None, notes, warnings, _state(choice))


def estimate(analysis: "Analysis", settings: Settings) -> Estimate:
    method, likelihood = settings.method, analysis.likelihood_for(settings.method)
    if not likelihood.calibrated:
        check_autocorrelation(likelihood.layout, likelihood.groups)
    if not isinstance(analysis.integration, Rule):
        return (_posterior if method == "nuts" else _optimum)(analysis, settings)
    problem, precision = analysis.problem(method), analysis.starting_precision(method)
    mode, moved = _first_mode(analysis, problem, settings)
    chains = analysis._sample(problem, mode, settings) if method == "nuts" else None
    notes = (*moved, *likelihood.notes, f"Integration: {precision.rule} as given; its error was not checked.")
    warnings = _missed_modes(mode.rivals, mode, chains.flat) if chains else ()
    return Estimate(problem, mode, chains, None, notes, warnings, _state(Choice(precision, precision, np.nan)))
