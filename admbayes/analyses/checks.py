"""Model checks as users get them: the numbers of `diagnostics`, able to draw themselves."""

from typing import Any

import numpy as np

from admbayes.diagnostics.deviance import Deviance, paired_deviances
from admbayes.diagnostics.predictive import Replicates
from admbayes.errors import InputError


class PredictiveCheck(Replicates):
    """`table` has every reported number's tail probability, `summary()` the totals, and `idata` the draws for ArviZ."""

    def plot(self) -> dict[str, Any]:
        """For each statistic, its values among their replicates' intervals, and their density over the replicates'."""
        from admbayes.plots.predictive import plot_predictive_density, plot_predictive_intervals
        from admbayes.plots.style import Figures

        figures, table = Figures(), self.table.reset_index(drop=True)
        for statistic, rows in table.dropna(subset="observed").groupby("statistic", sort=False):
            xlabel = {"yi": "Effect size", "sd": "SD"}.get(statistic, statistic.capitalize())
            figures[f"predictive_{statistic}"] = plot_predictive_intervals(rows, xlabel=xlabel)
            observed, replicates = np.asarray(rows["observed"]), self.draws[:, rows.index]
            figures[f"density_{statistic}"] = plot_predictive_density(observed, replicates, xlabel=xlabel)
        return figures


def leverage_panel(fit: Any) -> dict[str, Any]:
    """An entry of `Fit.panels`, for any fit with `dic()`."""
    from admbayes.plots.leverage import plot_leverage

    return {"leverage": plot_leverage(fit.dic().pointwise)}


def deviance_pairs_figure(first: Deviance, second: Deviance, names: tuple[str, str]) -> Any:
    from admbayes.plots.deviance_pairs import plot_deviance_pairs

    if not isinstance(names, tuple | list) or len(names) != 2:
        raise InputError(f'names is {names!r}. Give one for each fit, such as ("additive", "proportional").')
    return plot_deviance_pairs(paired_deviances(first, second), names)
