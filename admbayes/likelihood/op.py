"""A compiled likelihood as a PyTensor Op."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from admbayes.kernels.native import Floats, evaluate_likelihood
from admbayes.likelihood.compiled import CompiledLikelihood


class LogLikelihood(Op):
    """From a value vector to the total, its gradient and the terms, in one call.

    The pullback of the total is the second output, so a density and its gradient share that call.
    """

    def __init__(self, likelihood: CompiledLikelihood) -> None:
        self.likelihood = likelihood

    def make_node(self, *inputs: Any) -> Apply:
        (values,), size = inputs, self.likelihood.n_values
        values = pt.specify_shape(pt.as_tensor(values).astype("float64"), size)
        shapes = ((), (size,), (self.likelihood.n_terms,))
        return Apply(self, [values], [pt.tensor(dtype="float64", shape=shape) for shape in shapes])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        total, outputs[1][0], outputs[2][0] = self.likelihood(inputs[0])
        outputs[0][0] = np.array(total if np.isfinite(total) else -np.inf)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if not all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            return [grad_not_implemented(self, 0, inputs[0], "Only the total has a gradient.")]
        return [cotangents[0] * outputs[1]]


@register_funcify_and_cache_key(LogLikelihood)
def _to_numba(op: LogLikelihood, node: Apply, **options: Any) -> tuple[Any, None]:
    likelihood = op.likelihood
    function, table, size, count = (
        likelihood.function,
        likelihood.table.address,
        likelihood.n_values,
        likelihood.n_terms,
    )

    @numba_njit
    def log_likelihood(values: Floats) -> tuple[Floats, Floats, Floats]:
        gradient, terms = np.empty(size), np.empty(count)
        total = evaluate_likelihood(function, table, values.copy(), gradient, terms)
        return np.array(total if np.isfinite(total) else -np.inf), gradient, terms

    # No cache key: the code holds addresses that mean nothing to another process.
    return log_likelihood, None
