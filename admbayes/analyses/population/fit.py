"""A fitted population analysis."""

from functools import cached_property

import pandas as pd

from admbayes.analyses.fit import Fit
from admbayes.analyses.population import panels as drawing
from admbayes.diagnostics.moments import covariance_table, moments_table
from admbayes.diagnostics.profiles import Profiles
from admbayes.likelihood.population import PopulationLikelihood, Precision

DIAGNOSTIC_DRAWS = 200


class PopulationFit(Fit):
    panels = {"mean": drawing.mean_panel, **Fit.panels}

    @property
    def likelihood(self) -> PopulationLikelihood:
        return self.analysis.likelihood_for(self.method)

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
