"""The likelihoods of a network and of a meta-regression, each one fixed kernel."""

from functools import partial
from importlib import import_module

from admbayes.kernels.native import Table
from admbayes.likelihood.compiled import CompiledLikelihood


def from_kernel(name: str, table: Table, n_values: int, n_terms: int) -> CompiledLikelihood:
    """`name` is "network" or "regression". Importing a kernel compiles it, so only the one in use is imported."""
    function = getattr(import_module(f"admbayes.kernels.{name}"), f"{name}_likelihood")
    return CompiledLikelihood(
        function.address, table, n_values, n_terms, partial(from_kernel, name, table, n_values, n_terms)
    )
