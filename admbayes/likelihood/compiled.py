"""A compiled log likelihood, as the optimiser, the sampler and the PyTensor Op all take it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from admbayes.kernels.native import Floats, Table, evaluate_likelihood
from admbayes.kernels.threads import for_each


class CompiledLikelihood:
    """A `LIKELIHOOD` function's address with its data. `recipe()` builds it again in another process."""

    def __init__(
        self, function: int, table: Table, n_values: int, n_terms: int, recipe: Callable[[], "CompiledLikelihood"]
    ) -> None:
        self.function, self.table, self.n_values, self.n_terms, self.recipe = function, table, n_values, n_terms, recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe, ()

    def __call__(self, values: Floats) -> tuple[float, Floats, Floats]:
        """The log likelihood, its gradient and its terms."""
        gradient, terms = np.empty(self.n_values), np.empty(self.n_terms)
        values = np.ascontiguousarray(values, float).reshape(self.n_values)
        return evaluate_likelihood(self.function, self.table.address, values, gradient, terms), gradient, terms

    def gradients_and_terms(self, values: Floats) -> tuple[Floats, Floats]:
        """Both, for any stack of value vectors."""
        flat = np.ascontiguousarray(values, float).reshape(-1, self.n_values)
        gradients, terms, table = np.empty_like(flat), np.empty((len(flat), self.n_terms)), self.table.address
        for_each(lambda i: evaluate_likelihood(self.function, table, flat[i], gradients[i], terms[i]), len(flat))
        return gradients.reshape(values.shape), terms.reshape(*values.shape[:-1], self.n_terms)

    def terms(self, values: Floats) -> Floats:
        return self.gradients_and_terms(values)[1]
