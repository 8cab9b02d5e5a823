"""Integration over a multivariate normal that is conditioned on some coordinates and cut to a box in others."""

import numpy as np

from admbayes.evidence.margins import between

_BOX_POINTS = 2_000  # the most spent on the probability of a box in correlated coordinates


def condition(covariance: np.ndarray, known: list[int], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean (coordinates x points) and covariance of a centred normal, given `values` of the `known` ones."""
    gain = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known]).T
    return gain @ values, covariance - gain @ covariance[known]


def draw_in_box(
    mean: np.ndarray, covariance: np.ndarray, box: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal nodes `z` mapped into `box` (coordinates x 2), and the factor for each node's weight.

    Each coordinate is drawn from its cut law given those before it, so both results are smooth in `z`.
    """
    factor = np.linalg.cholesky(covariance)
    innovations, weight = np.array(z, dtype=float), np.ones(z.shape[1])
    for i, (low, high) in enumerate(box):
        if np.isfinite(low) or np.isfinite(high):
            centre = mean[i] + factor[i, :i] @ innovations[:i]
            innovations[i], mass = between(z[i], (low - centre) / factor[i, i], (high - centre) / factor[i, i])
            weight *= mass
    return mean + factor @ innovations, weight


def box_probability(mean: np.ndarray, covariance: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The probability of `box` under each column of `mean`."""
    # Only a coordinate that a later one depends on needs nodes; the last one's mass is exact.
    linked = np.flatnonzero((np.abs(np.tril(covariance, -1)) > 1e-12).any(axis=0))
    count = int(np.clip(_BOX_POINTS ** (1 / max(linked.size, 1)), 2, 20))
    nodes, weights = tensor_rule([count if i in linked else 1 for i in range(len(box))])
    points = mean.shape[1]
    mass = draw_in_box(mean.repeat(weights.size, axis=1), covariance, box, np.tile(nodes, points))[1]
    return mass.reshape(points, -1) @ weights


def tensor_rule(counts: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite nodes (dimensions x points) and weights for independent standard normals."""
    nodes, weights = np.empty((0, 1)), np.ones(1)
    for count in counts:
        x, w = np.polynomial.hermite_e.hermegauss(count)
        nodes = np.vstack([nodes.repeat(count, axis=1), np.tile(x, weights.size)])
        weights = np.outer(weights, w / w.sum()).ravel()
    return nodes, weights
