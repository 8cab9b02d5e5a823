"""Predictive checks: where each reported number lies among its replicates."""

from dataclasses import dataclass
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

    `points` has a row per number, with the columns `study`, `label`, `statistic` (such as "mean" or "sd") and
    `observed`, and any others worth showing. Labels are unique within a statistic. `draws` is (chain, draw, point).
    """

    points: pd.DataFrame
    draws: Floats
    group: str = "posterior_predictive"  # or "prior_predictive"
    level: str = "study"  # or "new_study"

    @property
    def table(self) -> pd.DataFrame:
        """The replicates' median and 95% interval, and `p_value`: near 0 or 1 where the model misses the data."""
        flat = self.draws.reshape(-1, self.draws.shape[-1])
        lower, median, upper = np.quantile(flat, [0.025, 0.5, 0.975], axis=0)
        p_value = tail_probability(self.points["observed"].to_numpy(float), flat)
        return self.points.assign(predicted=median, lower=lower, upper=upper, p_value=p_value)

    def summary(self) -> pd.DataFrame:
        """For each statistic: the share of points inside their 95% interval, and an overall tail probability.

        That is the chance that a replicate's squared standardised residuals sum to more than the data's do.
        """
        table, flat = self.table.reset_index(drop=True), self.draws.reshape(-1, self.draws.shape[-1])
        rows = {}
        for statistic, part in table.dropna(subset="observed").groupby("statistic", sort=False):
            draws = flat[:, part.index]
            centre, spread = draws.mean(axis=0), draws.std(axis=0)
            observed, replicated = (
                np.sum(((values - centre) / np.where(spread > 0, spread, 1)) ** 2, axis=-1)
                for values in (part["observed"].to_numpy(float), draws)
            )
            inside = part["observed"].between(part["lower"], part["upper"]).mean()
            rows[statistic] = (len(part), inside, float(tail_probability(observed, replicated)))
        return pd.DataFrame.from_dict(rows, orient="index", columns=["points", "inside_95", "p_value"])

    def groups(self) -> dict[str, Any]:
        """The datasets that ArviZ's predictive functions take, by group, with one variable per statistic."""
        import xarray as xr

        observed, replicated, coords = {}, {}, {}
        for statistic, part in self.points.reset_index(drop=True).groupby("statistic", sort=False):
            dimension = f"{statistic}_point"
            coords[dimension] = part["label"].to_numpy(str)
            observed[statistic] = ((dimension,), part["observed"].to_numpy(float))
            replicated[statistic] = (("chain", "draw", dimension), self.draws[..., part.index])
        sample = {"chain": np.arange(self.draws.shape[0]), "draw": np.arange(self.draws.shape[1])}
        return {"observed_data": xr.Dataset(observed, coords), self.group: xr.Dataset(replicated, coords | sample)}

    @property
    def idata(self) -> Any:
        import xarray as xr

        return xr.DataTree.from_dict(self.groups())

    def __repr__(self) -> str:
        subject = "a new study of the same design" if self.level == "new_study" else "the same study"
        opening = f"{self.group.replace('_', ' ').capitalize()} check, for {subject}"
        return f"{opening}\n{self.summary().round(3).to_string()}"
