"""A network's data against its fitted values: deviance and replicates."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from admbayes.analyses.network.layout import Layout
from admbayes.analyses.network.links import STATISTICS
from admbayes.diagnostics.deviance import Deviance, binomial_deviance, deviance_table, poisson_deviance
from admbayes.kernels.native import Floats
from admbayes.kernels.network import BINOMIAL, NORMAL, POISSON

_STEP = 0.01
_LARGEST_COUNT = 1e15  # Vague priors reach rates that no generator can draw from.


def point_deviances(family: int, observed: Floats, fitted: Floats, size: Floats) -> Floats:
    if family == BINOMIAL:
        return binomial_deviance(observed, size, fitted)
    return poisson_deviance(observed, fitted) if family == POISSON else ((observed - fitted) / size) ** 2


def _deviances(layout: Layout, fitted: Floats, size: Floats) -> Floats:
    observed, deviances = layout.points["observed"].to_numpy(), np.empty(fitted.shape)
    for family in np.unique(layout.family):
        own = layout.family == family
        deviances[..., own] = point_deviances(family, observed[own], fitted[..., own], size[..., own])
    return deviances


def _averages(layout: Layout, values: Floats) -> Floats:
    """Each point's fitted value; its deviance, averaged and at that value; and both with any estimated SD's log."""
    sums = np.zeros((4, len(layout.points)))
    for fitted, size in layout.fitted(values):
        sums += [part.sum(axis=0) for part in (_deviances(layout, fitted, size), fitted, size**-2, 2 * np.log(size))]
    mean, fitted, precision, log_variance = sums / len(values)
    plug_in = _deviances(layout, fitted, np.where(layout.sigma < 0, layout.points["size"], precision**-0.5))
    estimated = layout.sigma >= 0
    return np.array([fitted, mean, plug_in, mean + estimated * log_variance, plug_in - estimated * np.log(precision)])


def network_deviance(layout: Layout, values: Floats, mode: Floats | None = None) -> Deviance:
    """One row for each arm, each subject, and each study's block of contrasts. `values` is (draws, values).

    Draws from a normal approximation come with their `mode`. Their tails reach risks that the data rule out, so the
    averages are then taken to second order, from small mirrored steps.
    """
    if mode is None:
        averages = _averages(layout, values)
        fitted = averages[0]
    else:
        at_mode, steps = _averages(layout, mode[None]), _STEP * (values - mode)
        averages = at_mode + (_averages(layout, mode + np.vstack([steps, -steps])) - at_mode) / _STEP**2
        fitted, averages[1] = at_mode[0], averages[1].clip(0)  # The small steps magnify rounding.
    columns = averages[1:]

    rows, blocks, start = [], [], 0
    for trial in layout.trials:
        own = slice(start, start + len(trial.observed))
        start = own.stop
        if trial.covariance is not None:
            expected = np.linalg.cholesky(trial.covariance) @ fitted[own]
            name, compared = layout.terms[layout.points["term"][own.start]][0], ", ".join(trial.treatments[1:])
            rows.append((trial.name, compared, name, trial.observed.mean(), expected.mean(), len(expected)))
            blocks.append(columns[:, own].sum(axis=1, keepdims=True))
            continue
        for place, (arm, observed, expected) in enumerate(zip(trial.arm, trial.observed, fitted[own], strict=True)):
            subject = f", subject {place + 1}" if trial.kind == "individuals" else ""
            treatment = trial.treatments[arm]
            rows.append((trial.name, treatment, f"{trial.name}: {treatment}{subject}", observed, expected, 1))
        blocks.append(columns[:, own])
    points = pd.DataFrame(rows, columns=["study", "treatment", "label", "observed", "fitted", "size"])
    mean, plug_in, whole, whole_plug_in = np.hstack(blocks)
    residual = points["observed"] - points["fitted"]
    return deviance_table(points, mean, plug_in, residual, size=points["size"], whole=(whole, whole_plug_in))


def reported_points(layout: Layout) -> tuple[pd.DataFrame, Any]:
    """Each arm's proportion, rate or mean and each contrast, and the matrix that makes them from the points."""
    rows, summaries = [], []
    for trial in layout.trials:
        if trial.covariance is not None:
            summaries.append(np.linalg.cholesky(trial.covariance))
            names = [f"{treatment} vs {trial.treatments[0]}" for treatment in trial.treatments[1:]]
        else:
            members = trial.arm == np.arange(len(trial.treatments))[:, None]
            total = members.sum(axis=1) if trial.family == "normal" else members @ trial.size
            summaries.append(members / total[:, None])
            names = list(trial.treatments)
        rows += [(trial.name, name, f"{trial.name}: {name}", STATISTICS[trial.family]) for name in names]
    summarise = sparse.block_diag([sparse.csr_array(block) for block in summaries], "csr")
    points = pd.DataFrame(rows, columns=["study", "treatment", "label", "statistic"])
    return points.assign(observed=summarise @ layout.points["observed"].to_numpy()), summarise


def replicate(layout: Layout, values: Floats, rng: np.random.Generator) -> Floats:
    """The reported points, simulated once for each draw."""
    summarise, batches = reported_points(layout)[1], []
    for fitted, size in layout.fitted(values):
        normal, binomial, poisson = (layout.family == family for family in (NORMAL, BINOMIAL, POISSON))
        drawn = np.empty(fitted.shape)
        drawn[:, normal] = rng.normal(fitted[:, normal], size[:, normal])
        drawn[:, binomial] = rng.binomial(size[:, binomial].astype(int), fitted[:, binomial] / size[:, binomial])
        drawn[:, poisson] = rng.poisson(np.minimum(fitted[:, poisson], _LARGEST_COUNT))
        batches.append((summarise @ drawn.T).T)
    return np.vstack(batches)
