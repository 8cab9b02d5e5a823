"""A fitted population analysis."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from admbayes.analyses.checks import deviance_pairs_figure, leverage_panel
from admbayes.analyses.population import panels as drawing
from admbayes.analyses.prediction.methods import PredictingFit
from admbayes.diagnostics.covariate_effects import effect_table
from admbayes.diagnostics.covariates import residual_table
from admbayes.diagnostics.deviance import Deviance
from admbayes.diagnostics.moments import covariance_table, moments_table
from admbayes.diagnostics.profile_deviance import affordable_draws, axial_points, profile_deviance
from admbayes.diagnostics.profiles import Profiles
from admbayes.diagnostics.subgroups import subgroup_moments, subgroup_table
from admbayes.errors import InputError
from admbayes.likelihood.population import PopulationLikelihood, Precision
from admbayes.plots.batch import rare_collections

DIAGNOSTIC_DRAWS = 200
MOST_NAMED = 20


class PopulationFit(PredictingFit):
    panels = {
        **drawing.comparisons(),
        "leverage": leverage_panel,
        "subgroups": drawing.subgroup_panel,
        **PredictingFit.panels,
    }
    on_request = PredictingFit.on_request | {"subgroups"}

    @property
    def likelihood(self) -> PopulationLikelihood:
        return self.analysis.likelihood_for(self.method)

    @property
    def notes(self) -> list[str]:
        """How the fitting went, what was left unread, and which papers looked wrong."""
        studies = self.analysis.studies
        said = [*super().notes, *studies.table_notes[-MOST_NAMED:]]
        if names := list(dict.fromkeys(repr(study.name) for study in studies if study.concerns)):
            more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
            said.append(f"Check the data of {', '.join(names[:MOST_NAMED])}{more}. Printing the analysis says why.")
        return said

    @cached_property
    def precision(self) -> Precision:
        """The rule and the ODE tolerance that the fit used."""
        return Precision.from_data(self.estimate.state["used"]).plain

    @cached_property
    def _profiles(self) -> Profiles:
        finer = Precision.from_data(self.estimate.state["finer"]).plain
        draws = self.value_draws(DIAGNOSTIC_DRAWS) if self.chains else None
        return Profiles(self.likelihood, self.precision, finer, self.point_values, draws)

    def moments(self, by: str = "source", level: str = "population") -> pd.DataFrame:
        """Observed and predicted means and SDs, with a row for each arm, output and time.

        `struct_sd` is `pred_sd` before residual error, and `z` is `residual / se`. After NUTS, predictions are
        posterior means with 95% limits. `by="stratum"` keeps a published model's strata apart, and `level="study"`
        includes each source's own effects.
        """
        return moments_table(self._profiles.by(by, level))

    def covariances(self, by: str = "source", level: str = "population", *, se: str = "fourth-moment") -> pd.DataFrame:
        """Observed and predicted covariances for each pair of times. What a paper did not report is NaN.

        `se="normal"` gives normal-theory standard errors, which are too small for skewed concentrations.
        """
        return covariance_table(self._profiles.by(by, level), se)

    def covariate_effects(self) -> pd.DataFrame:
        """Each estimated effect across its covariate (`kind` "fit"), and each source's own value and coverage.

        Other covariates are at the pooled centre. A source is "marginal" or "conditional", and "line" rows trace a
        conditional source's own model.
        """
        return effect_table(self._profiles)

    def covariate_residuals(self, level: str = "population") -> pd.DataFrame:
        """Each study's mean `z` for each output, at its place on each covariate, whether the model reads it or not.

        `contrast` is false where the studies' centres barely differ, and the panel leaves those covariates out.
        """
        return residual_table(self._profiles, level)

    def subgroups(self, by: str, windows: Any = None) -> pd.DataFrame:
        """Residuals from population predictions for each level of a covariate or study label, overall and by window.

        `windows` are times to cut at, (start, end) pairs, or a mapping of names to pairs; by default, early and late.
        `pattern` marks a 95% interval that excludes zero, `driven_by` names a source that alone makes a pattern, and
        `comparable` is false where a subgroup was sampled at other times than the rest.
        """
        return subgroup_table(self._profiles, by, windows)

    def subgroup_moments(self, by: str) -> pd.DataFrame:
        """The rows of `moments()` by `group`, with `study_pred_mean` and `study_z` from study-specific predictions."""
        return subgroup_moments(self._profiles, by)

    @cached_property
    def _deviance(self) -> Deviance:
        mode, profiles = self.mode.values, self._profiles
        if self.chains:
            draws, scale = self.value_draws(affordable_draws(profiles)), 1.0
        else:
            draws, scale = axial_points(self.space, mode, self.value_draws(max(4000, 4 * len(mode))))
        return profile_deviance(profiles, self.analysis.studies, self.problem.terms, mode, draws, scale)

    def dic(self) -> Deviance:
        """Residual deviance, leverage and DIC. After "map" or "ml" they rest on the normal approximation."""
        return replace(self._deviance, pointwise=self._deviance.pointwise.copy())

    def plot(
        self, which: str | Iterable[str] | None = None, *, level: str = "population", se: str = "fourth-moment"
    ) -> dict[str, Any]:
        """Matplotlib figures by name: every panel that applies, or those in `which`. Options are the tables'."""
        with rare_collections():
            return self._figures(self.panels | drawing.comparisons(level, se), which)

    def plot_subgroups(self, by: str, windows: Any = None) -> dict[str, Any]:
        """The figures of `subgroups`, one for each output."""
        from admbayes.plots.style import Figures

        return Figures(drawing.subgroup_figures(self, by, windows))

    def plot_deviance(self, other: "PopulationFit", names: tuple[str, str] = ("this fit", "the other fit")) -> Any:
        """Each arm's residual deviance here against that in another fit to the same data."""
        if not isinstance(other, PopulationFit):
            raise InputError(f"other is a {type(other).__name__}. Give another fit of an Analysis to the same data.")
        return deviance_pairs_figure(self.dic(), other.dic(), names)
