"""Effect sizes and their standard errors from two-arm summaries, by metafor's default formulas."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaln

from admbayes.errors import unknown
from admbayes.evidence.columns import Columns, read_columns
from admbayes.kernels.native import Floats

_OF_COUNTS, _OF_MEANS = ("RR", "OR", "RD"), ("MD", "SMD", "ROM")


def _of_counts(table: Columns, measure: str) -> tuple[Floats, Floats]:
    events = np.array([table.numbers(f"events_{arm}", count=True) for arm in "tc"])
    n = np.array([table.numbers(f"n_{arm}", count=True, positive=True) for arm in "tc"])
    for arm, within in zip("tc", events <= n, strict=True):
        table.require(within, f"events_{arm}", f"It cannot exceed n_{arm}.")
    empty_cell = np.any((events == 0) | (events == n), axis=0)
    events, n = events + empty_cell / 2, n + empty_cell
    risk = events / n
    if measure == "RR":
        return np.log(risk), 1 / events - 1 / n
    if measure == "OR":
        return np.log(events / (n - events)), 1 / events + 1 / (n - events)
    return risk, risk * (1 - risk) / n


def _of_means(table: Columns, measure: str) -> tuple[Floats, Floats]:
    mean = np.array([table.numbers(f"mean_{arm}") for arm in "tc"])
    sd, n = (np.array([table.numbers(f"{name}_{arm}", positive=True) for arm in "tc"]) for name in ("sd", "n"))
    if measure == "MD":
        return mean, sd**2 / n
    if measure == "ROM":
        table.require(mean[0] * mean[1] > 0, "mean_t", "A ratio needs both means on one side of 0. Use MD or SMD.")
        return np.log(np.abs(mean)), sd**2 / (n * mean**2)
    freedom = n.sum(axis=0) - 2
    table.require(freedom > 1, "n_t", "SMD needs 4 or more subjects in the two arms together.")
    pooled_sd = np.sqrt(((n - 1) * sd**2).sum(axis=0) / freedom)
    correction = np.exp(gammaln(freedom / 2) - gammaln((freedom - 1) / 2)) / np.sqrt(freedom / 2)
    standardised = correction * (mean - mean[1]) / pooled_sd
    return standardised, 1 / n + standardised**2 / (2 * n.sum(axis=0))


def effect_sizes(data: Any, measure: str, *, columns: dict[str, str] | None = None, sheet: Any = None) -> pd.DataFrame:
    """A copy of `data` with the effect size `yi`, treated (`_t`) against control (`_c`), and its standard error `sei`.

    "RR", "OR" and "RD" read `events_t, n_t, events_c, n_c`. A study with an empty cell has 1/2 added to all four.
    "MD", "SMD" (Hedges' g) and "ROM" read `mean_t, sd_t, n_t, mean_c, sd_c, n_c`. Ratios are natural logarithms.
    `columns` maps these names to the table's own.
    """
    name = str(measure).upper()
    if name not in (*_OF_COUNTS, *_OF_MEANS):
        raise unknown("effect measure", measure, (*_OF_COUNTS, *_OF_MEANS))
    expected = [f"{part}_{arm}" for part in ("events", "mean", "sd", "n") for arm in "tc"]
    table = read_columns(data, ["study", *expected], columns=columns, sheet=sheet)
    by_arm, variances = (_of_counts if name in _OF_COUNTS else _of_means)(table.renamed(columns), name)
    frame = data if isinstance(data, pd.DataFrame) and len(data) == len(table) else table.frame.reset_index(drop=True)
    return frame.assign(yi=by_arm[0] - by_arm[1], sei=np.sqrt(variances.sum(axis=0)))
