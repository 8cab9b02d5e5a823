"""A paper's own analysis: maximum likelihood on individual data, by adaptive Gauss-Hermite quadrature."""

import itertools

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp


def fit_individuals(y, predict, noise, start, n_etas, nodes):
    """`predict(p, eta)` maps (subject, node, eta) to (subject, node, time), and `noise(p, f)` gives the residual SD.

    The last `n_etas` entries of `p` are the logs of the random effects' SDs.
    """
    points, weights = np.polynomial.hermite_e.hermegauss(nodes)
    index = np.array(list(itertools.product(range(nodes), repeat=n_etas)))
    z = points[index]
    log_weights = np.log(weights)[index].sum(axis=1) + (z**2).sum(axis=1) / 2
    nudges, modes = np.vstack([np.zeros(n_etas), 1e-6 * np.eye(n_etas)]), np.zeros((len(y), 1, n_etas))

    def adapted(p, eta, steps):
        """Each subject's mode by Gauss-Newton, and a root of the covariance there."""
        precision = np.exp(-2 * p[-n_etas:])
        for _ in range(steps):
            f = predict(p, eta + nudges)
            sd = noise(p, f[:, :1])
            slopes = (f[:, 1:] - f[:, :1]) / 1e-6 / sd
            covariance = np.linalg.inv(slopes @ slopes.mT + np.diag(precision))
            eta = eta + np.clip((((y[:, None] - f[:, :1]) / sd) @ slopes.mT - eta * precision) @ covariance, -0.3, 0.3)
        return eta, np.linalg.cholesky(covariance)

    def loss(p):
        centre, root = adapted(p, modes, 1)
        eta = centre + z @ root.mT
        f = predict(p, eta)
        sd = noise(p, f)
        density = -(((y[:, None] - f) / sd) ** 2 / 2 + np.log(sd)).sum(axis=2)
        density -= ((eta / np.exp(p[-n_etas:])) ** 2).sum(axis=2) / 2 + p[-n_etas:].sum()
        return -(logsumexp(density + log_weights, axis=1) + np.log(np.linalg.det(root))).mean()

    p = np.array(start, float)
    bounds = [(None, None)] * (len(p) - n_etas) + [(np.log(0.01), None)] * n_etas
    for tolerance in (1e-4, 1e-8):
        modes = adapted(p, modes, 8)[0]
        p = minimize(loss, p, method="SLSQP", bounds=bounds, tol=tolerance).x
    return p
