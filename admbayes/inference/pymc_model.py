"""A problem as a plain PyMC model."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from admbayes.inference.mode import Mode, find_mode
from admbayes.inference.priors import Prior
from admbayes.inference.problem import Problem, families, variable_name
from admbayes.inference.space import bounds_of
from admbayes.kernels.native import Floats
from admbayes.likelihood.op import LogLikelihood


def _on_interval(family: str, numbers: dict[str, Any], **options: Any) -> Any:
    """A Beta or LogitNormal stretched from (0, 1), or a log-logistic: the families that PyMC lacks."""

    def stretched(first: Any, second: Any, lower: Any, upper: Any, size: Any) -> Any:
        return lower + (upper - lower) * getattr(pm, family).dist(first, second, size=size)

    def log_logistic(alpha: Any, beta: Any, size: Any) -> Any:
        return pt.exp(pm.Logistic.dist(pt.log(alpha), 1 / beta, size=size))

    dist = log_logistic if family == "LogLogistic" else stretched
    return pm.CustomDist.dist(*numbers.values(), dist=dist, **options)


def to_pymc(prior: Prior, **options: Any) -> Any:
    """The prior as an unnamed PyMC distribution. A flat prior comes back whole, since PyMC cannot truncate one."""
    family, numbers, cut = prior.family, dict(prior.numbers), prior.to_dict()["truncation"]
    if family == "Uniform":
        return pm.Uniform.dist(prior.lower, prior.upper, **options)
    if family == "Normal" and cut:
        return pm.TruncatedNormal.dist(**numbers, **cut, **options)
    if family in ("Beta", "LogitNormal") and (numbers["lower"], numbers["upper"]) == (0, 1):
        del numbers["lower"], numbers["upper"]
    special = family == "LogLogistic" or (family != "Triangular" and "lower" in numbers)
    inner = {} if cut and not prior.flat else options
    whole = _on_interval(family, numbers, **inner) if special else getattr(pm, family).dist(**numbers, **inner)
    return pm.Truncated.dist(whole, **cut, **options) if cut and not prior.flat else whole


def _variable(model: Any, name: str, prior: Prior, start: Any, dim: str | None = None) -> Any:
    ends = [end if math.isfinite(end) else None for end in (prior.lower, prior.upper)]
    transforms = pm.distributions.transforms
    transform = None if ends == [None, None] else transforms.log if ends == [0, None] else transforms.Interval(*ends)
    dims = None if dim is None else (dim,)
    variable = to_pymc(prior, shape=np.shape(start))
    return model.register_rv(variable, name, dims=dims, default_transform=transform, initval=start)


def _effects(model: Any, mode: Mode, parameters: Any) -> Any:
    """Each effect is centred as far as its study's data, rather than its SD, decide it."""
    space, effects = mode.space, mode.problem.effects
    factors = effects.factors or [1.0] * len(effects.names)
    sds = pt.stack(
        [
            factor * pt.prod(parameters[space.scale_pairs[space.scale_pairs[:, 0] == j, 1]])
            for j, factor in enumerate(factors)
        ]
    )
    at_mode = np.where(space.active, space.effect_sds(mode.values), 1.0)
    information = mode.coordinates.curvatures.diagonal(axis1=1, axis2=2) * at_mode**2
    spread = (sds / at_mode) ** (information / (1 + information))
    model.add_coords({"effect_study": effects.groups, "effect_on": effects.names})
    dims = ("effect_study", "effect_on")
    raw = pm.Normal("study_effect_raw", 0, spread, dims=dims)
    return pm.Deterministic("study_effect", raw * sds / spread * space.active, dims=dims)


def build_model(problem: Problem, near: Floats | None = None) -> Any:
    """Each parameter is a variable of its own name, starting at the mode; a family such as `d[...]` is one vector."""
    mode = find_mode(problem, start=near, seed=0, for_sampling=True)
    starts = dict(zip(mode.space.names, mode.values, strict=False))
    priors = {each.name: (each.prior or Prior("Flat")).truncated(*bounds_of(each)) for each in problem.parameters}
    pieces, order = [], list[str]()
    with pm.Model(model=None) as model:
        for family, members in families(priors).items():
            names, name = list(members.values()) or [family], variable_name(family)
            if members:
                model.add_coord(f"{name}_dim", list(members))
            if members and len({priors[each] for each in names}) == 1:
                piece = _variable(
                    model, name, priors[names[0]], np.array([starts[each] for each in names]), f"{name}_dim"
                )
            else:
                piece = pt.stack([_variable(model, variable_name(each), priors[each], starts[each]) for each in names])
                if members:
                    pm.Deterministic(name, piece, dims=f"{name}_dim")
            pieces.append(piece)
            order += names
        place = {name: i for i, name in enumerate(order)}
        values = pt.concatenate(pieces)[np.array([place[name] for name in priors])]
        if mode.space.active.size:
            values = pt.concatenate([values, _effects(model, mode, values).ravel()])
        pm.Potential("likelihood", LogLikelihood(problem.likelihood).make_node(values).outputs[0])
    return model
