"""The set-up of a population analysis: model, evidence, study effects, likelihood and integration."""

from collections.abc import Callable, Mapping
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import expit, ndtr

from admbayes.analyses.base import BaseAnalysis
from admbayes.analyses.fit import Estimate, Fit, Settings
from admbayes.analyses.population.estimation import estimate, plain_problem
from admbayes.analyses.population.fit import PopulationFit
from admbayes.analyses.prediction.replay import ProfileCheck, Replay
from admbayes.errors import InputError, unknown
from admbayes.evidence.prepare import prepare
from admbayes.evidence.studies import Studies
from admbayes.inference.default_priors import parameters_of, with_natural_bounds
from admbayes.inference.precision import Search, starting_rule
from admbayes.inference.problem import Effects, Parameter, Problem, Terms
from admbayes.integration.rules import Rule, rule_from_data
from admbayes.kernels.native import Floats
from admbayes.likelihood.population import PopulationLikelihood, Precision
from admbayes.likelihood.score import score_covariance
from admbayes.model.model import Model
from admbayes.model.parser import parse_model
from admbayes.model.roles import roles
from admbayes.moments.layout import Layout

LIKELIHOODS = ("calibrated", "classic")


class Analysis(BaseAnalysis):
    """One model fitted to the summaries, and the published models, in `studies`.

    `between` gives each source its own effects: "auto" shifts every random effect once there are two sources, and a
    mapping names thetas or random effects as "exchangeable" or "free". `population` lends the covariates that a study
    does not report. `delta` fixes the calibrated likelihood's allowance for digitising error, instead of estimating it.
    """

    fit_class = PopulationFit

    def __init__(
        self,
        model: Model,
        studies: Any,
        *,
        priors: Mapping[str, Any] | None = None,
        between: Mapping[str, str] | str | None = "auto",
        likelihood: str = "calibrated",
        integration: Rule | str = "auto",
        population: Any = None,
        delta: float | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise InputError(f"model is a {type(model).__name__}. Read it with read_model or parse_model first.")
        if not (between is None or isinstance(between, Mapping) or (isinstance(between, str) and between == "auto")):
            raise InputError(
                f'between is {between!r}. Give "auto", None or a mapping like {{"eta.cl": "exchangeable"}}.'
            )
        if likelihood not in LIKELIHOODS:
            raise unknown("likelihood", likelihood, LIKELIHOODS)
        if not (isinstance(integration, Rule) or (isinstance(integration, str) and integration == "auto")):
            raise InputError(f'integration is {integration!r}. Give "auto" or a rule, such as adm.GaussHermite(5).')
        if delta is not None and not (isinstance(delta, Real) and 0 <= delta < 1):
            raise InputError(f"delta is {delta!r}. Give a relative error from 0 to 1, or None to estimate it.")
        model = model.update()  # a copy, so that building on the user's model later changes no fit
        self._set_up(model, prepare(studies, model.structure, population), between, likelihood, integration, delta)
        self._set_priors(priors)

    def _set_up(self, model: Model, studies: Studies, between: Any, likelihood: str, rule: Any, delta: Any) -> None:
        self.model, self.studies, self.likelihood, self.integration, self.delta = (
            model,
            studies,
            likelihood,
            rule,
            delta,
        )
        self.between = dict(between) if isinstance(between, Mapping) else between
        self._structure = with_natural_bounds(model.structure)
        self._likelihoods: dict[tuple[bool, tuple[Any, ...]], PopulationLikelihood] = {}
        self._parameters: dict[PopulationLikelihood, tuple[Parameter, ...]] = {}
        self._automatic = len(studies.sources) > 1
        Layout(self._structure, studies.sources, self.study_effects())  # refuses a bad `between` now

    def study_effects(self, method: str = "nuts") -> dict[str, str]:
        """The thetas and random effects that differ between sources."""
        if self.between != "auto":
            return dict(self.between or {})
        blocks = self._structure.eta_blocks if method != "ml" and self._automatic else ()
        return {name: "exchangeable" for block in blocks if block.level == "subject" for name in block.names}

    def _likelihood(self, calibrated: bool, between: Mapping[str, str]) -> PopulationLikelihood:
        key = calibrated, tuple(between.items())
        if key not in self._likelihoods:
            self._likelihoods[key] = PopulationLikelihood(
                self._structure, self.studies, between, calibrated, self.delta
            )
        return self._likelihoods[key]

    def likelihood_for(self, method: str) -> PopulationLikelihood:
        return self._likelihood(method != "ml" and self.likelihood == "calibrated", self.study_effects(method))

    def objective(self, values: Mapping[str, float] | None = None) -> float:
        """The classic objective, with no study effects, at the model's initial values updated by `values`."""
        likelihood, structure = self._likelihood(False, {}), self._structure
        if values:
            structure = with_natural_bounds(self.model.update(values).structure)
            if Layout(structure).form != likelihood.layout.form:  # a fixed value has changed
                likelihood = PopulationLikelihood(structure, self.studies, {}, False)
        start = Layout(structure).start()
        if isinstance(self.integration, Rule):
            precision = Precision(self.integration, 1e-8)
        else:
            precision = Search(likelihood, start[None]).cheapest(2e-3, (1e-7,)).finer
        return float(-2 * likelihood.program(precision).terms(start).sum())

    def problem_at(self, method: str, precision: Precision) -> Problem:
        return self._apply_priors(self._problem_at(method, precision), method)

    def starting_precision(self, method: str) -> Precision:
        given = self.integration
        return Precision(given if isinstance(given, Rule) else starting_rule(self.likelihood_for(method)))

    def _problem_at(self, method: str, precision: Precision) -> Problem:
        likelihood = self.likelihood_for(method)
        layout = likelihood.layout
        if likelihood not in self._parameters:
            self._parameters[likelihood] = parameters_of(likelihood)
        scales = [layout.effect_scale(name) for name in layout.effects]
        names, factors = tuple(x for x, _ in scales), tuple(x for _, x in scales)
        effects = Effects(layout.sources, layout.effects, names, factors) if scales else Effects()
        labels, sources = zip(
            *((group.title, layout.sources[group.source]) for group in likelihood.groups), strict=True
        )
        terms = Terms(labels, sources, *likelihood.normalisation())
        return Problem(self._parameters[likelihood], likelihood.compiled(precision), terms, effects)

    def _default_problem(self, method: str) -> Problem:
        return self._problem_at(method, self.starting_precision(method))

    def _restore_problem(self, method: str, state: dict[str, Any]) -> Problem:
        return self.problem_at(method, Precision.from_data(state["used"]))

    def _estimate(self, settings: Settings) -> Estimate:
        return estimate(self, settings)

    @cached_property
    def pymc_model(self) -> Any:
        """The same posterior as a plain `pm.Model`. Under "auto", its rule is chosen around the mode."""
        from admbayes.inference.pymc_model import build_model

        return build_model(*plain_problem(self))

    def _layout_of(self, problem: Problem) -> Layout:
        names = [parameter.name for parameter in problem.parameters]
        return next(x.layout for x in self._likelihoods.values() if list(x.layout.positions) == names)

    def _reported(self, problem: Problem, values: Floats) -> dict[str, Floats]:
        return self._layout_of(problem).reported(values)

    def _back_transforms(self) -> dict[str, Callable[[Floats], Floats]]:
        def inverse(link: Callable[[Floats], Floats], low: float, high: float) -> Callable[[Floats], Floats]:
            return lambda x: low + (high - low) * link(x)

        found: dict[str, Callable[[Floats], Floats]] = {}
        for name, role in roles(self._structure).items():
            if role.kind in ("log", "logit", "probit"):
                back = (
                    np.exp
                    if role.kind == "log"
                    else inverse(expit if role.kind == "logit" else ndtr, role.low, role.high)
                )
                free = self.study_effects().get(name) == "free"
                found |= dict.fromkeys(
                    [f"{name}[{source}]" for source in self.studies.sources] if free else [name], back
                )
        return found

    def _score_covariance(self, fit: Fit) -> Any:
        assert isinstance(fit, PopulationFit)
        values, space = fit.mode.values, fit.space
        moves = np.append(np.abs(space.slopes(fit.mode.point)) * space.scales, space.effect_sds(values).ravel())
        return score_covariance(fit.likelihood, fit.precision, values, np.maximum(1e-4 * moves, 1e-300))

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self.likelihood_for("nuts").groups, self._structure)

    def _observed(self) -> dict[str, Any]:
        return self._replay.observed()

    def _simulate(self, problem: Problem, values: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        return self._replay.simulate(self._layout_of(problem), values, rng)

    def prior_predictive(self, draws: int = 500, *, seed: int | None = None) -> ProfileCheck:
        """The means and SDs that the priors imply for each study, beside the real ones."""
        return self._replay.check(super().prior_predictive(draws, seed=seed), "prior_predictive", True)

    def _evidence(self, fit: Fit) -> Any:
        assert isinstance(fit, PopulationFit)
        return sorted(
            repr((group.title, [stratum.label for stratum in group.publication.strata] if group.publication else []))
            + repr(
                [(x.times.tolist(), x.n.tolist(), x.mean.tolist(), x.sd.tolist(), x.cov is None) for x in group.studies]
            )
            + repr(np.round(group.publication.means, 6).tolist() if group.publication else None)
            for group in fit.likelihood.groups
        )

    def _sample_size(self) -> float:
        """Subjects, as in NONMEM's and nlmixr2's subject-based BIC."""
        return float(sum(max(x.n.max() for x in group.studies) for group in self.likelihood_for("ml").groups))

    def _without(self, source: str) -> Self:
        reduced = self._from_parts(self.model, self.studies.without(source), self._to_data())
        reduced._automatic = self._automatic
        return reduced

    def _to_data(self) -> dict[str, Any]:
        return {
            "model": self.model.to_nlmixr2(),
            "studies": self.studies.to_data(),
            "between": self.between,
            "automatic": self._automatic,
            "likelihood": self.likelihood,
            "integration": self.integration.to_data() if isinstance(self.integration, Rule) else None,
            "delta": self.delta,
        }

    @classmethod
    def _from_data(cls, data: dict[str, Any]) -> Self:
        return cls._from_parts(parse_model(data["model"]), Studies.from_data(data["studies"]), data)

    @classmethod
    def _from_parts(cls, model: Model, studies: Studies, data: dict[str, Any]) -> Self:
        analysis, rule = object.__new__(cls), rule_from_data(data["integration"]) if data["integration"] else "auto"
        analysis._set_up(model, studies, data["between"], data["likelihood"], rule, data["delta"])
        analysis._automatic = data["automatic"]
        analysis._set_priors(None)
        return analysis

    def __repr__(self) -> str:
        effects = ", ".join(f"{name} ({kind})" for name, kind in self.study_effects().items()) or "none"
        lines = [repr(self.model), "", repr(self.studies), *self.likelihood_for("nuts").notes, ""]
        lines += [f"Likelihood: {self.likelihood}", f"Study effects: {effects}", f"Integration: {self.integration}"]
        return "\n".join([*lines, "", "Priors", repr(self.priors)])
