"""The meta-regression likelihood, y_i ~ Normal(x_i' b, se_i^2 + tau^2), with study effects integrated out."""

import math
from typing import Any

from admbayes.kernels.native import LIKELIHOOD, c_function, floats, ints


@c_function(LIKELIHOOD)
def regression_likelihood(values: Any, gradient: Any, terms: Any, table: int) -> float:
    """The table holds y, se^2, the design with a column per value, and the place of tau among them (-1 for none)."""
    y, sampling_variance, design, place = floats(table, 0), floats(table, 1), floats(table, 2), ints(table, 3)[0]
    width = len(design) // len(y)
    tau = values[place] if place >= 0 else 0.0
    for j in range(width):
        gradient[j] = 0.0
    total = 0.0
    for i in range(len(y)):
        residual = y[i]
        for j in range(width):
            residual -= design[i * width + j] * values[j]
        precision = 1.0 / (sampling_variance[i] + tau * tau)
        score = residual * precision
        terms[i] = 0.5 * (math.log(precision / (2 * math.pi)) - residual * score)
        total += terms[i]
        for j in range(width):
            gradient[j] += score * design[i * width + j]
        if place >= 0:
            gradient[place] += tau * (score * score - precision)
    return total
