"""How linear and quadratic functions of one subject's observations vary, from third and fourth moments."""

import numpy as np

from admbayes.kernels.native import Floats
from admbayes.moments.population import NodeMoments


def covariance_of_forms(nodes: NodeMoments, linear: Floats, quadratic: Floats) -> Floats:
    """The covariance of several `a'(y - mu) + (y - mu)' C (y - mu)`; `a` is (form, row) and C (form, row, row)."""
    w, (count, size) = nodes.weights, linear.shape
    d = nodes.f - w @ nodes.f
    bent = (quadratic.reshape(-1, size) @ d.T).reshape(count, size, -1)
    own = np.einsum("ptt->pt", quadratic)
    given = linear @ d.T + np.einsum("ptq,qt->pq", bent, d) + own @ nodes.m2.T
    slope = linear[:, :, None] + 2 * bent
    flat, products = slope.reshape(count, -1), (nodes.m2.T * w) @ nodes.m2
    within = (flat * (nodes.m2.T * w).ravel()) @ flat.T
    if nodes.linked is None:
        within += 2 * (quadratic * products).reshape(count, -1) @ quadratic.reshape(count, -1).T
    else:
        given += np.einsum("pst,qst->pq", quadratic, nodes.linked)
        within += np.einsum("q,psq,qst,rtq->pr", w, slope, nodes.linked, slope, optimize=True)
        turned = quadratic[:, None] @ (nodes.linked + nodes.m2[:, :, None] * np.eye(size))
        within += 2 * np.einsum("q,pqst,rqts->pr", w, turned, turned, optimize=True)
    if nodes.m3.any() or nodes.k4.any():
        skew = np.einsum("ptq,qt->pt", slope, nodes.m3 * w[:, None]) @ own.T
        within += skew + skew.T + (own * (w @ nodes.k4)) @ own.T
    given -= (given @ w)[:, None]
    return (given * w) @ given.T + within
