"""What the three kinds of analysis share: priors, fitting, and the hooks through which each kind differs.

A subclass calls `_set_priors(priors)` last in its `__init__`, sets `fit_class`, and writes `_default_problem`,
`_without`, `_to_data` and `_from_data`. The other hooks have defaults. `inference/problem.py` defines value vectors.
"""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from admbayes.analyses.arguments import generator, whole_number
from admbayes.analyses.fit import Estimate, Fit, Settings
from admbayes.errors import InputError, unknown, warn
from admbayes.inference.covariance import SIMPLIFY_MODEL, SIMPLIFY_TERMS
from admbayes.inference.mode import Mode, find_mode
from admbayes.inference.priors import Prior, as_prior
from admbayes.inference.problem import Problem
from admbayes.inference.sampling import Chains, sample
from admbayes.inference.space import Space, bounds_of
from admbayes.kernels.native import Floats

if TYPE_CHECKING:
    import pandas as pd

METHODS = ("nuts", "map", "ml")
MOST_NUMBERS = 500_000_000  # draws times chains times values: 4 GB


class Priors(dict[str, Prior]):
    """Priors by parameter name, which print one a line. A run of `d[...]` with one prior prints as `d`."""

    def __repr__(self) -> str:
        families: dict[str, dict[str, Prior]] = {}
        for name, prior in self.items():
            families.setdefault(name.partition("[")[0], {})[name] = prior
        lines: dict[str, Any] = {}
        for family, members in families.items():
            alike = len(members) > 1 and len(set(members.values())) == 1
            lines |= {family: next(iter(members.values()))} if alike else members
        width = max(map(len, lines), default=0)
        return "\n".join(f"{name:<{width}} ~ {prior}" for name, prior in lines.items())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


class BaseAnalysis:
    fit_class: ClassVar[type[Fit]] = Fit
    _user_priors: dict[str, Prior]
    _problems: dict[str, Problem]

    # Hooks that every subclass writes.

    def _default_problem(self, method: str) -> Problem:
        """The problem for "nuts", "map" or "ml", with the default priors. The user's are put in, or all taken out
        for "ml", by `_apply_priors`. The parameters under "nuts" are the names that `priors=` accepts."""
        raise NotImplementedError

    def _without(self, source: str) -> Self:
        """The same analysis without one source, for leave-one-out refits. Parameters must keep their names and
        meanings; those that only this source informed may go. The caller puts this analysis's priors back."""
        raise NotImplementedError

    def _to_data(self) -> dict[str, Any]:
        """Everything but the priors, as plain data for JSON (NaN and NumPy arrays are allowed, and arrays come back
        as lists). Saved fits and worker processes get their analysis from it."""
        raise NotImplementedError

    @classmethod
    def _from_data(cls, data: dict[str, Any]) -> Self:
        """The inverse of `_to_data`, with default priors."""
        raise NotImplementedError

    # Hooks with defaults.

    def _reported(self, problem: Problem, values: Floats) -> dict[str, Floats]:
        """The rows of `summary()` in order, from any stack of value vectors: (..., values) to arrays shaped (...)."""
        return {parameter.name: values[..., i] for i, parameter in enumerate(problem.parameters)}

    def _back_transforms(self) -> dict[str, Callable[[Floats], Floats]]:
        """A monotone map to the natural scale, such as `np.exp`, for each reported quantity that has one."""
        return {}

    def _estimate(self, settings: Settings) -> Estimate:
        """Do the fitting. `_find_mode` and `_sample` run the two steps with the user's settings."""
        problem = self.problem(settings.method)
        mode = self._find_mode(problem, settings)
        return Estimate(problem, mode, self._sample(problem, mode, settings) if settings.method == "nuts" else None)

    def _restore_problem(self, method: str, state: dict[str, Any]) -> Problem:
        """The problem that a saved fit used, given its `Estimate.state`."""
        return self.problem(method)

    def _score_covariance(self, fit: Fit) -> Any:
        """The model-implied covariance of the log likelihood's gradient over all values, at `fit.mode.values`, given
        the effects: an array or a SciPy sparse array. None says that the likelihood is a true one."""
        return None

    def _advice(self) -> str:
        """What to do about parameters that the data cannot tell apart."""
        return SIMPLIFY_MODEL if hasattr(self, "model") else SIMPLIFY_TERMS

    def _observed(self) -> dict[str, "pd.Series"]:
        """The data, for `idata.observed_data`. Each Series has unique text labels; its index's name is the dimension.
        The first names `idata.log_likelihood` if it has one entry per term."""
        return {}

    def _simulate(self, problem: Problem, values: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        """Replicates of `_observed`, as (draw, entry) for value vectors shaped (draw, value), using their effects."""
        return {}

    def _evidence(self, fit: Fit) -> Any:
        """Plain data that is equal for two fits exactly when their likelihoods score the same data and strata."""
        observed = {name: sorted(series.dropna().items()) for name, series in self._observed().items()}
        return [type(self).__name__, sorted(fit.problem.terms.labels), observed]

    def _sample_size(self) -> float:
        """The n of BIC."""
        return len(self.problem("ml").terms.labels)

    # Priors.

    def _set_priors(self, priors: Mapping[str, Any] | None) -> None:
        """Check and keep the user's priors. A name such as `d` covers every `d[...]` that is not named itself."""
        if not isinstance(priors, Mapping | None):
            raise InputError('priors must map names to distributions, such as {"tau": pm.HalfNormal.dist(1)}.')
        self._user_priors, self._problems = {}, {}
        if priors:
            names = [parameter.name for parameter in self._default_problem("nuts").parameters]
            valid = dict.fromkeys([name.partition("[")[0] for name in names] + names)
            for name, prior in priors.items():
                if name not in valid:
                    raise unknown("parameter", name, valid, "priors")
                self._user_priors[name] = as_prior(prior, f"The prior of {name}")
            for parameter in self.problem("nuts").parameters:
                bounds_of(parameter)

    def _apply_priors(self, problem: Problem, method: str) -> Problem:
        given = self._user_priors

        def prior_of(name: str, default: Prior | None) -> Prior | None:
            return None if method == "ml" else given.get(name, given.get(name.partition("[")[0], default))

        parameters = tuple(replace(each, prior=prior_of(each.name, each.prior)) for each in problem.parameters)
        return replace(problem, parameters=parameters)

    def problem(self, method: str = "nuts") -> Problem:
        """What the optimiser and the sampler are handed."""
        if method not in self._problems:
            self._problems[method] = self._apply_priors(self._default_problem(method), method)
        return self._problems[method]

    @property
    def priors(self) -> Priors:
        """Every parameter's prior, cut to its bounds."""
        parameters = self.problem().parameters
        return Priors({each.name: each.prior.truncated(each.lower, each.upper) for each in parameters if each.prior})

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        """A copy with these priors in place of the present ones of the same names."""
        if not isinstance(priors, Mapping):
            raise InputError('priors must map names to distributions, such as {"tau": pm.HalfNormal.dist(1)}.')
        changed = object.__new__(type(self))
        changed.__dict__.update(
            {key: copy.copy(value) if type(value) is dict else value for key, value in vars(self).items()}
        )
        changed.__dict__.pop("pymc_model", None)
        kept = {name: prior for name, prior in self._user_priors.items() if name.partition("[")[0] not in priors}
        changed._set_priors(kept | dict(priors))
        return changed

    def prior_values(self, draws: int, rng: np.random.Generator) -> Floats:
        """Value vectors drawn from the priors."""
        priors, space = self.priors, Space(self.problem())
        for name in space.names:
            if name not in priors or priors[name].flat:
                raise InputError(f"{name} has a flat prior, so nothing can be drawn from it. Give it a proper prior.")
        return space.with_new_effects(np.column_stack([priors[name].sample(draws, rng) for name in space.names]), rng)

    def prior_predictive(self, draws: int = 500, *, seed: int | None = None) -> Any:
        """Draws from the priors and the data that they imply, as a DataTree for ArviZ."""
        from admbayes.analyses.idata import prior_tree

        rng = generator(seed)
        return prior_tree(self, self.prior_values(self._replicate_count(self.problem(), draws), rng), rng)

    def _replicate_count(self, problem: Problem, draws: Any) -> int:
        numbers = problem.likelihood.n_values + sum(map(len, self._observed().values()))
        if whole_number("draws", draws, 1) * numbers > MOST_NUMBERS:
            raise InputError(f"{draws:,} replicates of the data would take over 4 GB. Ask for fewer draws.")
        return int(draws)

    @cached_property
    def pymc_model(self) -> Any:
        """The same posterior as a plain `pm.Model`, to sample with `pm.sample` or to extend."""
        from admbayes.inference.pymc_model import build_model

        return build_model(self.problem())

    # Fitting.

    def _find_mode(self, problem: Problem, settings: Settings, start: Floats | None = None) -> Mode:
        return find_mode(
            problem,
            start=start,
            restarts=settings.restarts,
            restart_sd=settings.restart_sd,
            seed=settings.seed,
            max_evaluations=settings.max_evaluations,
            for_sampling=settings.method == "nuts",
        )

    def _sample(self, problem: Problem, mode: Mode, settings: Settings) -> Chains:
        draws, chains = settings.draws, settings.chains
        if draws * chains * problem.likelihood.n_values > MOST_NUMBERS:
            raise InputError(f"{chains} chains of {draws:,} draws would take over 4 GB. Ask for fewer.")
        return sample(problem, mode, draws=draws, chains=chains, seed=settings.seed, progress=settings.progress)

    def _fit(self, settings: Settings) -> Fit:
        return self.fit_class(self, settings, self._estimate(settings))

    def fit(
        self,
        method: str = "nuts",
        *,
        seed: int | np.random.Generator | None = None,
        draws: int = 1000,
        chains: int = 4,
        restarts: int = 1,
        restart_sd: float = 0.5,
        max_evaluations: int | None = None,
        progress: bool = True,
    ) -> Any:
        """Fit by "nuts" (the posterior), "map" (its mode) or "ml" (the mode with flat priors).

        The optimiser, which also starts NUTS, runs `restarts` times: from the initial values, then from points about
        `restart_sd` away on the unconstrained scale, each for at most `max_evaluations` trial points.
        """
        if method not in METHODS:
            raise unknown("method", method, METHODS)
        if not isinstance(restart_sd, Real) or not 0 <= float(restart_sd) < math.inf:
            raise InputError(f"restart_sd is {restart_sd!r}. Give a number of at least 0.")
        if seed is None or isinstance(seed, np.random.Generator):
            seed = int(np.random.default_rng(seed).integers(2**32))
        settings = Settings(
            method,
            whole_number("seed", seed, 0),
            whole_number("draws", draws, 4),
            whole_number("chains", chains, 1, 256),
            whole_number("restarts", restarts, 1, 1000),
            float(restart_sd),
            None if max_evaluations is None else whole_number("max_evaluations", max_evaluations, 1),
            bool(progress),
        )
        fit = self._fit(settings)
        for problem in fit.warnings:
            warn(problem)
        return fit

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild, (type(self), self._to_data(), self._user_priors)


def rebuild(kind: type[BaseAnalysis], data: dict[str, Any], priors: dict[str, Prior]) -> BaseAnalysis:
    analysis = kind._from_data(data)
    return analysis.with_priors(priors) if priors else analysis
