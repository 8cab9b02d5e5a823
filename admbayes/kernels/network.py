"""The network likelihood: a sparse linear predictor at each node, averaged on the outcome's scale over each point.

A point is an arm, a subject or a whitened contrast. It has one node, or many where a population is integrated over.
Terms leave out their constants: a count's term is minus half its deviance.
"""

import math
from typing import Any

import numpy as np

from admbayes.kernels.native import LIKELIHOOD, borrowing, c_function, floats, ints

NORMAL, BINOMIAL, POISSON = range(3)
IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG = range(5)


@borrowing
def _inverse_link(link: int, eta: float) -> tuple[float, float, float]:
    """The mean, one less the mean (without cancellation), and the mean's derivative."""
    if link == IDENTITY:
        return eta, 0.0, 1.0
    if link == LOGIT:
        odds = math.exp(-abs(eta))
        large = 1.0 / (1.0 + odds)
        small = odds * large
        return (large, small, large * small) if eta > 0 else (small, large, large * small)
    if link == PROBIT:
        z = eta / math.sqrt(2.0)
        return math.erfc(-z) / 2, math.erfc(z) / 2, math.exp(-z * z) / math.sqrt(2 * math.pi)
    rate = math.exp(eta)
    if link == LOG:
        return rate, 0.0, rate
    return -math.expm1(-rate), math.exp(-rate), math.exp(eta - rate)


@c_function(LIKELIHOOD)
def network_likelihood(values: Any, gradient: Any, terms: Any, table: int) -> float:
    """`size` is a binomial's n, a count's exposure or a normal's SE; `sigma` places an estimated SD, or is -1."""
    first_entry, column, entry = ints(table, 0), ints(table, 1), floats(table, 2)
    first_node, weight = ints(table, 3), floats(table, 4)
    family, link, term, sigma = ints(table, 5), ints(table, 6), ints(table, 7), ints(table, 8)
    observed, size = floats(table, 9), floats(table, 10)
    n_values, n_terms, most_nodes = ints(table, 11)[0], ints(table, 11)[1], ints(table, 11)[2]
    for j in range(n_values):
        gradient[j] = 0.0
    for j in range(n_terms):
        terms[j] = 0.0
    slopes = np.empty(most_nodes)
    total = 0.0
    for point in range(len(observed)):
        mean, rest, start = 0.0, 0.0, first_node[point]
        for node in range(start, first_node[point + 1]):
            eta = 0.0
            for k in range(first_entry[node], first_entry[node + 1]):
                eta += entry[k] * values[column[k]]
            node_mean, node_rest, slope = _inverse_link(link[point], eta)
            mean += weight[node] * node_mean
            rest += weight[node] * node_rest
            slopes[node - start] = weight[node] * slope

        y, n = observed[point], size[point]
        value, score = 0.0, 0.0
        if family[point] == NORMAL:
            sd = n if sigma[point] < 0 else values[sigma[point]]
            z = (y - mean) / sd
            value, score = -0.5 * z * z, z / sd
            if sigma[point] >= 0:
                value -= math.log(sd)
                gradient[sigma[point]] += (z * z - 1.0) / sd
        else:
            if y > 0:
                value, score = y * math.log(n * mean / y), y / mean
            if family[point] == POISSON:
                value += y - n * mean
                score -= n
            elif y < n:
                value += (n - y) * math.log(n * rest / (n - y))
                score -= (n - y) / rest
        terms[term[point]] += value
        total += value

        for node in range(start, first_node[point + 1]):
            pull = score * slopes[node - start]
            for k in range(first_entry[node], first_entry[node + 1]):
                gradient[column[k]] += pull * entry[k]
    return total
