"""Pareto-smoothed importance sampling (Vehtari and colleagues, 2024), and summaries of weighted draws."""

import math

import numpy as np
from numpy.typing import ArrayLike

from admbayes.kernels.native import Floats

RELIABLE_K = 0.7


def log_sum_exp(logs: Floats, axis: int = -1) -> Floats:
    top = np.max(logs, axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis)


def _fit_pareto(excess: Floats) -> tuple[float, float]:
    """Zhang and Stephens's estimate of shape and scale from sorted excesses, with the shape drawn towards 0.5."""
    count = len(excess)
    points = 30 + int(math.sqrt(count))
    grid = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * excess[int(count / 4 + 0.5) - 1])
    shapes = np.log1p(-grid[:, None] * excess).mean(axis=1)
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    rate = grid @ np.exp(profile - log_sum_exp(profile))
    shape = np.log1p(-rate * excess).mean()
    return float((count * shape + 5) / (count + 10)), float(-shape / rate)


def psis(log_weights: ArrayLike) -> tuple[Floats, float]:
    """Smoothed log weights, normalised to sum to one, and Pareto's k. Above 0.7 they cannot be relied on."""
    logs = np.array(log_weights, float).ravel()
    logs[np.isnan(logs)] = -np.inf
    count = len(logs)
    if not np.isfinite(logs.max()):
        return np.full(count, -math.log(count)), math.inf
    logs -= logs.max()
    length, order = int(min(count / 5, 3 * math.sqrt(count))), np.argsort(logs)
    tail, cutoff = order[count - length :], math.exp(logs[order[count - length - 1]])
    excess, k = np.exp(logs[tail]) - cutoff, math.inf
    if cutoff > 1 - 1e-8:
        k = 0.0  # the largest weights are all equal
    elif length >= 5:
        with np.errstate(all="ignore"):
            shape, scale = _fit_pareto(excess)
        if math.isfinite(shape) and scale > 0:
            quantiles = scale * np.expm1(-shape * np.log1p(-(np.arange(length) + 0.5) / length)) / shape
            logs[tail], k = np.minimum(np.log(cutoff + quantiles), 0.0), shape
    return logs - log_sum_exp(logs), k


def describe(draws: Floats, log_weights: Floats | None = None) -> Floats:
    """Rows of mean, SD, 2.5% and 97.5% points for draws shaped (draw, quantity)."""
    if log_weights is None:
        return np.vstack([draws.mean(axis=0), draws.std(axis=0, ddof=1), np.quantile(draws, (0.025, 0.975), axis=0)]).T
    weights = np.exp(log_weights - log_sum_exp(log_weights))
    mean = weights @ draws
    ends = np.quantile(draws, (0.025, 0.975), axis=0, weights=weights, method="inverted_cdf")
    return np.vstack([mean, np.sqrt(weights @ (draws - mean) ** 2), ends]).T
