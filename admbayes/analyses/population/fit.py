"""A fitted population analysis."""

from functools import cached_property

from admbayes.analyses.fit import Fit
from admbayes.likelihood.population import PopulationLikelihood, Precision


class PopulationFit(Fit):
    @property
    def likelihood(self) -> PopulationLikelihood:
        return self.analysis.likelihood_for(self.method)

    @cached_property
    def precision(self) -> Precision:
        """The rule and the ODE tolerance that the fit used."""
        return Precision.from_data(self.estimate.state["used"]).plain
