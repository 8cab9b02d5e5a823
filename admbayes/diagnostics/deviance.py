"""Residual deviance, leverage and DIC, as NICE DSU TSD 2 defines them, for every kind of analysis.

A point's residual deviance is the posterior mean of its deviance. Its leverage is that, less the deviance at the
posterior mean fitted value. A point may be a block of correlated values, which is then one quadratic form.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import kl_div, rel_entr

from admbayes.errors import InputError
from admbayes.kernels.native import Floats


@dataclass(frozen=True, repr=False)
class Deviance:
    """How well a fit matches each data point, and how hard each point pulls its own fitted value.

    In a good fit `residual_deviance` is near `data_points`. Of two fits to the same data, the lower `dic` wins.
    `pointwise` has a row per point: `study`, `label`, `size` (its number of values), `residual_deviance`,
    `leverage`, `signed_root_deviance` (negative where the data lie below the fit) and `dic`.
    """

    pointwise: pd.DataFrame
    dic: float
    residual_deviance: float
    data_points: int
    pd: float

    def __repr__(self) -> str:
        return (
            f"Residual deviance {self.residual_deviance:.1f} on {self.data_points} data points; "
            f"pD {self.pd:.1f}; DIC {self.dic:.1f}"
        )


def binomial_deviance(events: Floats, n: Floats, fitted: Floats) -> Floats:
    """2 [r log(r/f) + (n-r) log((n-r)/(n-f))] for a fitted count f, with 0 log 0 = 0."""
    return 2 * (rel_entr(events, fitted) + rel_entr(n - events, np.maximum(n - fitted, 0)))


def poisson_deviance(events: Floats, fitted: Floats) -> Floats:
    return 2 * kl_div(events, fitted)


def block_deviance(residuals: Floats, covariance: Floats) -> tuple[float, float]:
    """The posterior mean of r' V^-1 r, and its value at the mean residual, for one block of m values.

    `residuals` is (draws, m). `covariance` is (m, m), or (draws, m, m) where it is estimated; the plug-in value then
    takes the mean precision, so that leverage measures the pull on the fitted value alone.
    """
    precision = np.linalg.inv(covariance).reshape(-1, *covariance.shape[-2:])
    each = residuals[:, None, :] @ precision @ residuals[:, :, None]
    mean = residuals.mean(axis=0)
    return float(each.mean()), float(mean @ precision.mean(axis=0) @ mean)


def deviance_table(
    points: pd.DataFrame,
    mean_deviance: ArrayLike,
    plug_in_deviance: ArrayLike,
    residual: ArrayLike,
    *,
    size: ArrayLike = 1,
    whole: tuple[ArrayLike, ArrayLike] | None = None,
) -> Deviance:
    """Assemble the table from one number per point in each argument.

    `points` has the columns `study` and `label` (unique), and any others worth showing. `residual` gives the sign:
    observed less fitted, summed over a block of `size` values.

    Where the variance is estimated, a bare quadratic form would reward inflating it. Pass `whole`: -2 times each
    point's untempered log density, as its posterior mean and at the plug-in fit. DIC and pD then come from those.
    """
    mean, plug_in = np.asarray(mean_deviance, float), np.asarray(plug_in_deviance, float)
    scored, scored_plug_in = (mean, plug_in) if whole is None else (np.asarray(part, float) for part in whole)
    table = points.reset_index(drop=True).assign(
        size=np.broadcast_to(size, mean.shape).astype(int),
        residual_deviance=mean,
        leverage=mean - plug_in,
        signed_root_deviance=np.where(np.asarray(residual) < 0, -1, 1) * np.sqrt(np.maximum(mean, 0)),
        dic=2 * scored - scored_plug_in,
    )
    return Deviance(
        pointwise=table,
        dic=float(table["dic"].sum()),
        residual_deviance=float(mean.sum()),
        data_points=int(table["size"].sum()),
        pd=float(np.sum(scored - scored_plug_in)),
    )


def paired_deviances(first: Deviance, second: Deviance) -> pd.DataFrame:
    """Each point's residual deviance under two fits, in the columns `first` and `second`."""
    keys = ["study", "label", "size"]
    one, other = (fit.pointwise[[*keys, "residual_deviance"]] for fit in (first, second))
    paired = one.set_axis([*keys, "first"], axis=1).merge(other.set_axis([*keys, "second"], axis=1), "outer", on=keys)
    unmatched = paired.loc[paired.isna().any(axis=1), "label"]
    if len(unmatched):
        raise InputError(
            f"Only one of the two fits has the data point {unmatched.iloc[0]!r}. Compare fits to the same data."
        )
    return paired
