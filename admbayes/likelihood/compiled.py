"""A compiled log likelihood, as the optimiser, the sampler and the PyTensor Op all take it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from admbayes.kernels.native import Floats, Table, evaluate_likelihood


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

    def terms(self, values: Floats) -> Floats:
        """The terms for any stack of value vectors."""
        flat = np.ascontiguousarray(values, float).reshape(-1, self.n_values)
        gradient, terms = np.empty(self.n_values), np.empty((len(flat), self.n_terms))
        for row, result in zip(flat, terms, strict=True):
            evaluate_likelihood(self.function, self.table.address, row, gradient, result)
        return terms.reshape(*values.shape[:-1], self.n_terms)
