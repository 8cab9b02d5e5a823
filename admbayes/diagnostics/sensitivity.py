"""How much of a posterior is owed to its priors."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from admbayes.errors import InputError, unknown
from admbayes.inference.importance import RELIABLE_K, psis
from admbayes.inference.mode import Mode
from admbayes.inference.priors import Prior, as_prior
from admbayes.inference.problem import Problem
from admbayes.inference.sampling import Chains
from admbayes.inference.space import bounds_of
from admbayes.kernels.native import Floats

SENSITIVE = 0.05  # the threshold of Kallioinen and colleagues (2024)
CONFLICT_Z = 2.5
HEAVIEST = 6.0  # the largest weight that reweighting accepts, over the mean weight
MOST_ALTERNATIVES = 1000


def prior_driven(mode: Mode, chains: Chains | None) -> list[str]:
    """The parameters whose priors supply over half of their precision."""
    space = mode.space
    if not space.jacobians.any():
        return []
    step = 1e-3 * space.scales
    precision = (space.prior_gradient(mode.point - step) - space.prior_gradient(mode.point + step)) / (2 * step)
    variance = mode.curvature.root(space.scales).variances()
    if chains is not None:
        # The log of an SD has a long tail whatever the data say, so only unbounded parameters use the draws.
        variance = np.where(space.bounded, variance, chains.flat[:, : space.size].var(axis=0))
    proper = [parameter.prior is not None and not parameter.prior.flat for parameter in mode.problem.parameters]
    return [space.names[i] for i in np.flatnonzero((precision * variance > 0.5) & proper)]


def by_prior(problem: Problem) -> dict[Prior, list[int]]:
    """The parameters that share each prior, cut to their bounds."""
    groups: dict[Prior, list[int]] = {}
    for i, parameter in enumerate(problem.parameters):
        groups.setdefault((parameter.prior or Prior("Flat")).truncated(*bounds_of(parameter)), []).append(i)
    return groups


def log_priors(problem: Problem, values: Floats) -> Floats:
    """Each parameter's log prior, for any stack of value vectors."""
    logs = np.empty((*values.shape[:-1], len(problem.parameters)))
    for prior, members in by_prior(problem).items():
        logs[..., members] = prior.logpdf(values[..., members])
    return logs


def reweight(problem: Problem, other: Problem, values: Floats) -> tuple[Floats | None, float]:
    """Log weights that turn draws under one problem's priors into draws under another's, and Pareto's k.

    No weights if they would be unreliable, or if the new priors allow values that the old ones ruled out.
    """
    old, new = (np.array([bounds_of(parameter) for parameter in each.parameters]) for each in (problem, other))
    if (new[:, 0] < old[:, 0]).any() or (new[:, 1] > old[:, 1]).any():
        return None, np.inf
    ratios = (log_priors(other, values) - log_priors(problem, values)).sum(axis=1)
    weights, k = psis(ratios)
    # A wider prior can move mass into a tail that no draw reached. k misses that; the outermost draws' weights do not.
    even = np.isfinite(ratios.max()) and 1 / np.exp(ratios - ratios.max()).mean() <= HEAVIEST
    return (weights if k < RELIABLE_K and even else None), k


def read_alternatives(given: Any) -> dict[str, dict[str, Prior]]:
    """Named sets of priors, from such sets or from a grid: a list of priors for each parameter."""
    if not isinstance(given, Mapping) or not given:
        raise InputError(
            'alternatives must map labels to priors, as in {"wide": {"tau": pm.HalfNormal.dist(5)}}, '
            "or parameters to lists of priors."
        )
    if all(isinstance(priors, Mapping) for priors in given.values()):
        return {
            str(label): {name: as_prior(prior, f"{label}: the prior of {name}") for name, prior in priors.items()}
            for label, priors in given.items()
        }
    axes = [
        [as_prior(prior, f"A prior of {name}") for prior in (priors if isinstance(priors, list | tuple) else [priors])]
        for name, priors in given.items()
    ]
    if not 0 < (count := np.prod([float(len(axis)) for axis in axes])) <= MOST_ALTERNATIVES:
        raise InputError(f"This grid has {count:,.0f} sets of priors. Give from 1 to {MOST_ALTERNATIVES:,}.")
    sets = [dict(zip(given, priors, strict=True)) for priors in itertools.product(*axes)]
    labels = [", ".join(f"{name} ~ {prior}" for name, prior in priors.items()) for priors in sets]
    if len(set(labels)) < len(labels):  # priors that differ beyond the printed digits
        labels = [f"{number}: {label}" for number, label in enumerate(labels, 1)]
    return dict(zip(labels, sets, strict=True))


def select_quantities(reported: dict[str, Floats], quantities: Any) -> pd.DataFrame:
    """The draws of the quantities asked for: all, some by name, or functions of them."""
    if quantities is None:
        return pd.DataFrame(reported)
    if not isinstance(quantities, Mapping):
        names = (
            list(quantities) if isinstance(quantities, Iterable) and not isinstance(quantities, str) else [quantities]
        )
        if not all(isinstance(name, str) for name in names):
            raise InputError(
                'quantities must list rows of summary(), or name each function, as in {"double": lambda draws: ...}.'
            )
        quantities = {name: name for name in names}
    count, chosen = len(next(iter(reported.values()))), {}
    for name, rule in quantities.items():
        try:
            chosen[name] = np.asarray(rule(reported) if callable(rule) else reported[rule], float)
        except KeyError as error:
            raise unknown("quantity", error.args[0], reported, "quantities") from None
        if chosen[name].shape != (count,) or not np.isfinite(chosen[name]).all():
            raise InputError(f"quantities: {name} must give one finite number for each of the {count} draws.")
    if not chosen:
        raise InputError("quantities is empty. Name at least one, or leave it out.")
    return pd.DataFrame(chosen)


def _power_scaling(draws: Floats, log_component: Floats) -> Floats:
    """The slope of each column's distance from its base posterior, as the component is raised to a power."""
    from arviz_stats.base import array_stats

    if np.ptp(log_component) < 1e-9:
        return np.zeros(draws.shape[1])
    delta = 0.01
    lower, upper = (np.exp(psis((power - 1) * log_component)[0]) for power in (1 / (1 + delta), 1 + delta))
    scaled = lower[None], upper[None], 1 / (1 + delta), 1 + delta
    return np.array([array_stats.power_scale_sense(x[None], *scaled) if np.ptp(x) else 0.0 for x in draws.T])


def conflicts(problem: Problem, values: Floats) -> list[str]:
    """Where the data, taken alone, lie far out in a prior that also pulls on the estimate.

    On the scale where the prior is standard normal, a posterior with mean m and variance v implies that the data lie
    m / sqrt(1 - v) prior predictive SDs from the prior's centre.
    """
    logs, said = log_priors(problem, values), []
    for prior, members in by_prior(problem).items():
        if prior.flat:
            continue
        scores = prior.normal_scores(values[:, members])
        distances = scores.mean(axis=0) / np.sqrt((1 - scores.var(axis=0)).clip(0.05))
        for i, distance in zip(members, distances, strict=True):
            if abs(distance) > CONFLICT_Z and _power_scaling(values[:, [i]], logs[:, i])[0] > SENSITIVE:
                said.append(
                    f"Prior-data conflict: the data put {problem.parameters[i].name} far "
                    f"{'above' if distance > 0 else 'below'} its prior, {prior}, and the posterior is a compromise "
                    "that neither supports. Check the prior's centre and units, or widen it."
                )
    return said


def power_scaling(problem: Problem, values: Floats, draws: pd.DataFrame) -> pd.DataFrame:
    """Each quantity's sensitivity to the strength of the priors and of the likelihood."""
    logs = {"prior": log_priors(problem, values), "likelihood": problem.likelihood.terms(values)}
    table = pd.DataFrame(
        {part: _power_scaling(draws.to_numpy(), log.sum(axis=1)) for part, log in logs.items()}, draws.columns
    )
    prior, likelihood = table["prior"] > SENSITIVE, table["likelihood"] > SENSITIVE
    verdicts = ["prior and data both matter", "the prior decides"]
    return table.assign(diagnosis=np.select([prior & likelihood, prior], verdicts, "the data decide"))


@dataclass(frozen=True, repr=False)
class Sensitivity:
    """`table` has a row per quantity after power-scaling, and per alternative and quantity otherwise."""

    table: pd.DataFrame
    conflicts: list[str]
    warnings: list[str]

    def plot(self) -> Any:
        """One matplotlib Figure of the table."""
        from admbayes.plots.sensitivity import sensitivity

        return sensitivity(self.table)

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.3g}".format, max_rows=120, na_rep="")
        return "\n".join([table, *(f"WARNING: {line}" for line in self.conflicts + self.warnings)])
