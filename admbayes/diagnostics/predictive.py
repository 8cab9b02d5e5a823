"""Predictive checks: where each reported number lies among its replicates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from admbayes.kernels.native import Floats


def tail_probability(observed: Floats, replicates: Floats) -> Floats:
    """P(replicate > observed) over the first axis. Ties count half, so that counts centre on 0.5 too."""
    above = np.mean(replicates > observed, axis=0) + np.mean(replicates == observed, axis=0) / 2
    return np.where(np.isnan(observed), np.nan, above)


@dataclass(frozen=True, repr=False)
class Replicates:
    """Reported numbers beside the same numbers simulated from the prior or the posterior.

    `idata` is the DataTree for ArviZ, with one variable per statistic in `observed_data` and in `group`. `points` has
    a row per number, in each variable's order, with the columns `study`, `label`, `statistic` (the variable's name,
    such as "mean" or "sd") and `observed`, and any others worth showing.
    """

    points: pd.DataFrame
    idata: Any
    group: str = "posterior_predictive"  # or "prior_predictive"
    new_studies: bool = False

    @cached_property
    def draws(self) -> Floats:
        """The replicates as (draw, point)."""
        replicates = self.idata[self.group]
        draws = np.empty((replicates.sizes["chain"] * replicates.sizes["draw"], len(self.points)))
        for statistic, places in self.points.groupby("statistic").indices.items():
            draws[:, places] = replicates[statistic].to_numpy().reshape(len(draws), -1)
        return draws

    @property
    def table(self) -> pd.DataFrame:
        """The replicates' median and 95% interval, and `p_value`: near 0 or 1 where the model misses the data."""
        lower, median, upper = np.quantile(self.draws, [0.025, 0.5, 0.975], axis=0)
        p_value = tail_probability(self.points["observed"].to_numpy(float), self.draws)
        return self.points.assign(predicted=median, lower=lower, upper=upper, p_value=p_value)

    def summary(self) -> pd.DataFrame:
        """For each statistic: the share of points inside their 95% interval, and an overall tail probability.

        That is the chance that a replicate's squared standardised residuals sum to more than the data's do.
        """
        table = self.table.reset_index(drop=True)
        rows = {}
        for statistic, part in table.dropna(subset="observed").groupby("statistic", sort=False):
            draws = self.draws[:, part.index]
            centre, spread = draws.mean(axis=0), draws.std(axis=0)
            observed, replicated = (
                np.sum(((values - centre) / np.where(spread > 0, spread, 1)) ** 2, axis=-1)
                for values in (part["observed"].to_numpy(float), draws)
            )
            inside = part["observed"].between(part["lower"], part["upper"]).mean()
            rows[statistic] = (len(part), inside, float(tail_probability(observed, replicated)))
        return pd.DataFrame.from_dict(rows, orient="index", columns=["points", "inside_95", "p_value"])

    def __repr__(self) -> str:
        subject = "new studies of the same designs" if self.new_studies else "the same studies"
        opening = f"{self.group.replace('_', ' ').capitalize()} check, for {subject}"
        return f"{opening}\n{self.summary().round(3).to_string()}"
