"""What a fitted population analysis can be asked about regimens and trials."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from admbayes.analyses.arguments import generator
from admbayes.analyses.fit import Fit
from admbayes.analyses.prediction import dosing
from admbayes.analyses.prediction.extrapolation import Studied
from admbayes.analyses.prediction.matching import match_dose
from admbayes.analyses.prediction.predict import Prediction, new_trials, predict
from admbayes.analyses.prediction.replay import ProfileCheck
from admbayes.analyses.prediction.scenario import Scenario


class PredictingFit(Fit):
    """In each method, `population` and `at` say who is treated; a covariate that they leave out is as in the studies'
    subjects. `source` names a paper whose own study effects, and subjects, stand in for a typical or a new study's.
    """

    panels = {"predictive": lambda fit: fit.posterior_predictive().plot(), **Fit.panels}
    replicates_per_chain = 125
    likelihood: Any
    _profiles: Any

    @cached_property
    def _ranges(self) -> dict[str | None, Studied]:
        return {}

    def _studied(self, source: str | None) -> Studied:
        if source not in self._ranges:
            self._ranges[source] = Studied([x for x in self.likelihood.groups if source in (None, x.studies[0].name)])
        return self._ranges[source]

    def posterior_predictive(
        self, draws: int = 500, *, new_studies: bool = False, seed: int | None = None
    ) -> ProfileCheck:
        """Replay each study on new subjects: with its own effects, or as a new study of the same design."""
        tree = super().posterior_predictive(draws, new_studies=new_studies, seed=seed)
        return self.analysis._replay.check(tree, "posterior_predictive", new_studies)

    def predict(
        self,
        *,
        dose: Any,
        times: Any = None,
        population: Any = None,
        at: Mapping[str, Any] | None = None,
        output: str | None = None,
        statistic: str = "mean",
        level: str = "population",
        n: int | None = None,
        reference: Any = None,
        window: tuple[float, float] | None = None,
        baseline: float | None = None,
        source: str | None = None,
        residual: bool = True,
        draws: int = 2000,
        seed: int | None = None,
    ) -> Prediction:
        """`estimate, sd, lower, upper` (95%) of the "mean" or "sd" at `times`, or of the "auc", "cmax" or "trough".

        At `level="population"` the spread is the parameters' uncertainty. "new_study" adds variation between studies
        and, given `n`, the sampling of that many subjects. "subject" is one subject of a new study, with residual
        error unless `residual=False`. Further columns then give the SD of each part. `reference` is a dose whose
        result is subtracted, and `baseline` a time whose value is. An exposure's `window` is by default the span of
        `times`, or else the last dosing interval, or else all time.
        """
        centre = self.point_values[None] if self._profiles.draws is None else self._profiles.draws
        return predict(
            Scenario(self, population, at, source, seed),
            centre,
            dose,
            times,
            output=output,
            statistic=statistic,
            level=level,
            n=n,
            reference=reference,
            window=window,
            baseline=baseline,
            residual=residual,
            draws=draws,
        )

    def find_dose(
        self,
        target: dosing.Target | list[dosing.Target],
        *,
        doses: Any,
        probability: float = 0.9,
        population: Any = None,
        at: Mapping[str, Any] | None = None,
        output: str | None = None,
        level: str = "subject",
        source: str | None = None,
        draws: int = 1000,
        seed: int | None = None,
    ) -> dosing.DoseChoice:
        """The chance of reaching every `target` under each of `doses`, and the lowest whose chance is `probability`.

        The chance is a new subject's; with `level="new_study"` or "population", it is that of the group's mean.
        """
        scenario = Scenario(self, population, at, source, seed)
        return dosing.find_dose(scenario, target, doses, probability, level, output, draws)

    def match_dose(
        self,
        reference: Any,
        *,
        population: Any = None,
        at: Mapping[str, Any] | None = None,
        reference_population: Any = None,
        reference_at: Mapping[str, Any] | None = None,
        dose: Any = None,
        statistic: str = "auc",
        window: tuple[float, float] | None = None,
        output: str | None = None,
        draws: int = 1000,
    ) -> Prediction:
        """The amount that gives `population` the mean exposure that the dose `reference` gives `reference_population`.

        `dose` is the regimen to scale, by default the reference's own. The answer is the amount of its first dose.
        """
        scenario = Scenario(self, population, at, None, None)
        standard = Scenario(self, reference_population, reference_at, None, None)
        return match_dose(scenario, standard, reference, dose, statistic, window, output, draws)

    def simulate_study(
        self,
        name: str = "simulated",
        *,
        n: Any,
        times: Any,
        dose: Any,
        population: Any = None,
        at: Mapping[str, Any] | None = None,
        source: str | None = None,
        trials: int | None = None,
        seed: Any = None,
        **options: Any,
    ) -> Any:
        """As `admbayes.simulate_study`, but each trial draws its own parameters and study effects from this fit."""
        scenario = Scenario(self, population, at, source, generator(seed))
        return new_trials(scenario, name, trials, options | {"n": n, "times": times, "dose": dose})
