"""What every kind of analysis hands to the optimiser and the sampler.

A vector of *values* holds the parameters on their declared scales, then the effects, group by group.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from admbayes.inference.priors import Prior
from admbayes.kernels.native import Floats
from admbayes.likelihood.compiled import CompiledLikelihood


@dataclass(frozen=True)
class Parameter:
    """One estimated number. With no `prior` it is flat on the unconstrained scale, which adds no Jacobian."""

    name: str
    start: float
    prior: Prior | None
    lower: float = -math.inf
    upper: float = math.inf
    scale: float = 1.0  # a large but plausible move on the unconstrained scale
    is_spread: bool = False  # an SD whose variance adds to others in the likelihood


@dataclass(frozen=True)
class Effects:
    """Exchangeable effects: one of each of `names` per group, independent and normal with mean zero.

    The SD of effect j is `factors[j]` times the product of the parameters that `scales[j]` names. Given the
    parameters, the likelihood is a sum over groups. It ignores the effects where `active` is false.
    """

    groups: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    scales: tuple[tuple[str, ...], ...] = ()
    factors: tuple[float, ...] = ()
    active: NDArray[np.bool_] | None = None  # (groups, names); None means all


@dataclass(frozen=True)
class Terms:
    """What the likelihood's terms are. A term's full log density is `term / temper + constant`."""

    labels: tuple[str, ...]
    sources: tuple[str, ...]  # the study of each term, which leave-one-out leaves out whole
    temper: Floats | float = 1.0
    constant: Floats | float = 0.0


@dataclass(frozen=True)
class Problem:
    parameters: tuple[Parameter, ...]
    likelihood: CompiledLikelihood
    terms: Terms
    effects: Effects = field(default_factory=Effects)

    @property
    def has_proper_priors(self) -> bool:
        return all(parameter.prior and not parameter.prior.flat for parameter in self.parameters)

    @property
    def value_names(self) -> list[str]:
        """The name of each entry of a value vector."""
        effects = [f"effect[{group}, {name}]" for group in self.effects.groups for name in self.effects.names]
        return [parameter.name for parameter in self.parameters] + effects


def families(names: Iterable[str]) -> dict[str, dict[str, str]]:
    """Gather `d[A]` and `d[B]` as `{"d": {"A": "d[A]", "B": "d[B]"}}`. Any other name has no members."""
    names, gathered = dict.fromkeys(names), dict[str, dict[str, str]]()
    for name in names:
        family, _, rest = name.partition("[")
        if family and rest.endswith("]") and family not in names:
            gathered.setdefault(family, {})[rest[:-1]] = name
        else:
            gathered[name] = {}
    return gathered


def variable_name(name: str) -> str:
    """A name that PyMC, xarray and netCDF accept: they read a slash as a path, and own `chain` and `draw`."""
    return name.replace("/", "\N{DIVISION SLASH}") + "_" * (name in ("chain", "draw"))
