"""Rank-normalised split R-hat and bulk effective sample size (Vehtari and colleagues, 2021).

They equal ArviZ's, but take thousands of quantities at once and spare every fit ArviZ's import.
"""

from functools import lru_cache
from statistics import NormalDist

import numpy as np

from admbayes.kernels.native import Floats

_AT_ONCE = 64


@lru_cache(maxsize=4)
def _scores(count: int) -> Floats:
    """The normal score of every whole and half rank."""
    ranks = np.arange(2, 2 * count + 1) / 2
    return np.array(list(map(NormalDist().inv_cdf, ((ranks - 3 / 8) / (count + 1 / 4)).tolist())))


def _rank_normalise(draws: Floats) -> Floats:
    flat = draws.reshape(len(draws), -1)
    order, places = flat.argsort(axis=1), np.arange(flat.shape[1])
    rises = np.diff(np.take_along_axis(flat, order, axis=1), prepend=-np.inf, append=np.inf) != 0
    first = np.maximum.accumulate(places * rises[:, :-1], axis=1)
    last = np.minimum.accumulate(np.where(rises[:, 1:], places, len(places))[:, ::-1], axis=1)[:, ::-1]
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, _scores(len(places))[first + last], axis=1)
    return scores.reshape(draws.shape)


def _variances(draws: Floats) -> tuple[Floats, Floats]:
    within = draws.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (1 - 1 / draws.shape[2]) + draws.mean(axis=2).var(axis=1, ddof=1)


def _effective_size(draws: Floats) -> Floats:
    count, chains, length = draws.shape
    power = abs(np.fft.rfft(draws - draws.mean(axis=2, keepdims=True), 2 * length)) ** 2
    autocovariance = np.fft.irfft(power.mean(axis=1))[:, :length] / length
    within, whole = _variances(draws)
    correlation = 1 - (within[:, None] - autocovariance) / whole[:, None]
    correlation[:, 0] = 1
    # Geyer's rule: add pairs of lags while they stay positive, and never let them grow.
    pairs = correlation[:, : 2 * max((length - 1) // 2, 1)].reshape(count, -1, 2).sum(axis=2)
    pairs[:, -1] = 0
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    next_lag = correlation[np.arange(count), 2 * kept.sum(axis=1)].clip(0)
    time = 2 * (np.minimum.accumulate(pairs, axis=1) * kept).sum(axis=1) - 1 + next_lag
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))


def mixing(draws: Floats) -> tuple[Floats, Floats]:
    """R-hat and bulk ESS for draws shaped (chain, draw, quantity). NaN for a quantity that never moves."""
    half, count = draws.shape[1] // 2, draws.shape[2]
    r_hat, ess = np.empty(count), np.empty(count)
    for start in range(0, count, _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        split = np.concatenate([draws[:, :half, part], draws[:, -half:, part]]).transpose(2, 0, 1).copy()
        with np.errstate(all="ignore"):
            bulk = _rank_normalise(split)
            folded = _rank_normalise(abs(split - np.median(split, axis=(1, 2), keepdims=True)))
            r_hat[part] = np.fmax(*(np.sqrt(whole / within) for within, whole in map(_variances, (bulk, folded))))
            ess[part] = np.where(np.isnan(r_hat[part]), np.nan, _effective_size(bulk))
    return r_hat, ess
