"""A fitted network."""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from admbayes.analyses.meta import MetaFit
from admbayes.analyses.network.checks import network_deviance
from admbayes.analyses.network.outcomes import Outcomes
from admbayes.diagnostics.deviance import Deviance
from admbayes.errors import InputError, unknown
from admbayes.evidence.columns import as_text
from admbayes.kernels.native import Floats


def network_figure(network: Any) -> dict[str, Any]:
    from admbayes.plots.network import plot_network
    from admbayes.plots.style import Figures

    return Figures(network=plot_network(network.treatments, network.comparisons))


def _forest(fit: Any) -> dict[str, Any]:
    from admbayes.plots.forest import plot_forest

    structure = fit.analysis.structure
    reference, xlabel = structure.treatments[0], structure.link.effect
    if structure.split:
        table = fit.summary().loc[["direct", "indirect"]].rename(str.capitalize)
        xlabel += ": {1} against {0}".format(*structure.split)
    elif not structure.consistent:
        table = fit.summary().filter(regex=r"^d\[", axis=0).rename(lambda name: name[2:-1])
    else:
        table = fit.relative_effects(reference).set_index("treatment").sort_values("estimate")
        xlabel += f" against {reference}"
    return {"forest": plot_forest(table, xlabel=xlabel)}


def _ranks(fit: Any) -> dict[str, Any]:
    from admbayes.plots.ranks import plot_ranks

    if fit.analysis.structure.split or not fit.analysis.structure.consistent:
        return {}
    return {"ranks": plot_ranks(fit.ranks(), lower_is_better=fit.analysis.lower_is_better)}


def split_row(network: Any, **fit_options: Any) -> dict[str, float]:
    """Fit a split network, and give its row of the node-splitting table."""
    fit = network.fit(**fit_options)
    summary, omega = fit.summary(), fit.reported(fit.value_draws())["omega"]
    row: dict[str, float] = {}
    for name in ("direct", "indirect", "omega"):
        row |= {name: summary.loc[name, "estimate"], f"{name}_sd": summary.loc[name, "sd"]}
    row["p_value"] = 2 * min(np.mean(omega > 0), np.mean(omega < 0))
    return row | {"tau": summary["estimate"].get("tau", 0.0), "dic": fit.dic().dic}


class NetworkFit(MetaFit):
    """`population` is a Population, a mapping of covariate values or a DataFrame of subjects, in every method."""

    panels = {"network": lambda fit: network_figure(fit.analysis), "forest": _forest, "ranks": _ranks, **MetaFit.panels}

    @cached_property
    def prior_driven(self) -> list[str]:
        return [] if self.method == "ml" else super().prior_driven  # Under "ml", a pinned intercept is no prior belief.

    def _outcomes(self, values: Floats) -> Outcomes:
        return Outcomes(self.analysis.layout, self.analysis.covariates, values)

    def _absolute(self, values: Floats, baseline: Any, population: Any) -> Floats:
        return self._outcomes(values).absolute(baseline, population, np.random.default_rng(self.settings.seed))

    def relative_effects(
        self, reference: Any = None, *, population: Any = None, marginal: bool = False, baseline: Any = None
    ) -> pd.DataFrame:
        """Every pair's effect on the link scale, or each treatment's against `reference`.

        By default an effect is the mean of the subjects' own, in `population` or else in the whole network. With
        `marginal` it compares the population's mean outcomes, as a trial there would; `baseline` is as in `predict`.
        With random effects, `prediction_lower` and `prediction_upper` bound the true effect in a new study.
        """
        structure = self.analysis.structure
        names, pairs = structure.treatments, list(combinations(range(len(structure.treatments)), 2))
        if baseline is not None and not marginal:
            raise InputError("baseline matters only to marginal effects. Add marginal=True, or leave it out.")
        if reference is not None:
            if (reference := as_text(reference)) not in names:
                raise unknown("treatment", reference, names)
            pairs = [(names.index(reference), place) for place, name in enumerate(names) if name != reference]
        first, second = np.transpose(pairs)

        def differences(values: Floats) -> Floats:
            if marginal:
                levels = structure.link.forward(self._absolute(values, baseline, population))
            else:
                levels = self._outcomes(values).conditional(population)
            return levels[:, second] - levels[:, first]

        table = self._table(differences, pd.Index([f"{names[j]} vs {names[i]}" for i, j in pairs], name="comparison"))
        if structure.random and not marginal:
            values = self.value_draws()
            ends = self._with_heterogeneity(differences(values), self.reported(values)["tau"], np.array([0.025, 0.975]))
            table["prediction_lower"], table["prediction_upper"] = ends
        return table.assign(treatment=np.take(names, second), comparator=np.take(names, first))

    def predict(self, baseline: Any = None, *, population: Any = None) -> pd.DataFrame:
        """Each treatment's absolute outcome: a proportion, a rate or a mean.

        `baseline` is the outcome on the reference, as a number or a distribution, or a study's name as text. By
        default the outcomes are averaged over the studies that have a reference arm, each counting equally.
        """
        index = pd.Index(self.analysis.structure.treatments, name="treatment")
        return self._table(lambda values: self._absolute(values, baseline, population), index)

    def ranks(self, *, lower_is_better: bool | None = None, population: Any = None) -> pd.DataFrame:
        """`mean_rank`, `sucra` and the probability of each rank, `rank_1` being the best."""
        lower = self.analysis.lower_is_better if lower_is_better is None else lower_is_better
        effects = self._outcomes(self.value_draws()).conditional(population)
        places, count = np.argsort(effects if lower else -effects, axis=1).argsort(axis=1), effects.shape[1]
        table = {"mean_rank": 1 + places.mean(axis=0), "sucra": 1 - places.mean(axis=0) / (count - 1)}
        table |= {f"rank_{place + 1}": np.mean(places == place, axis=0) for place in range(count)}
        return pd.DataFrame(table, pd.Index(self.analysis.structure.treatments, name="treatment"))

    def dic(self) -> Deviance:
        return network_deviance(self.analysis.layout, self.value_draws(), None if self.chains else self.point_values)
