"""A problem on the unconstrained scale: its transforms, its priors and the SDs of its effects."""

import math

import numpy as np
from numba import types

from admbayes.errors import InputError
from admbayes.inference.families import FAMILIES, log_density
from admbayes.inference.problem import Parameter, Problem
from admbayes.kernels.native import Floats, Table, borrowing, c_function, call, float_pointer, floats, inner, ints

HEADER, CODES, NUMBERS, BOUNDS, JACOBIANS, FACTORS, SCALES, ACTIVE = range(8)


@c_function(types.float64(*[types.int64] * 5))
def _constrain(table: int, at_point: int, at_values: int, at_slopes: int, at_pull: int) -> float:
    point, values = float_pointer(at_point), float_pointer(at_values)
    slopes, pull = float_pointer(at_slopes), float_pointer(at_pull)
    codes, numbers = ints(table, CODES), floats(table, NUMBERS)
    bounds, jacobians = floats(table, BOUNDS), floats(table, JACOBIANS)
    total = 0.0
    for i in range(len(codes)):
        u, lower, upper = point[i], bounds[2 * i], bounds[2 * i + 1]
        if lower > -math.inf and upper < math.inf:
            near = 1 / (1 + math.exp(abs(u)))
            x = upper - (upper - lower) * near if u > 0 else lower + (upper - lower) * near
            slope = (upper - lower) * near * (1 - near)
            jacobian, bend = math.log(slope), -math.tanh(u / 2)
        elif lower > -math.inf:
            slope = math.exp(u)
            x, jacobian, bend = lower + slope, u, 1.0
        elif upper < math.inf:
            slope = math.exp(-u)
            x, jacobian, bend = upper - slope, -u, -1.0
        else:
            x, slope, jacobian, bend = u, 1.0, 0.0, 0.0
        a, b, c, d = numbers[4 * i], numbers[4 * i + 1], numbers[4 * i + 2], numbers[4 * i + 3]
        density, rise = log_density(codes[i], a, b, c, d, x)
        total += density + jacobians[i] * jacobian
        values[i], slopes[i], pull[i] = x, slope, rise * slope + jacobians[i] * bend
    return total


@borrowing
def constrain(table: int, point: Floats, values: Floats, slopes: Floats, pull: Floats) -> float:
    """The log prior of `point`. Writes the parameters, their slopes in `point`, and the log prior's gradient."""
    arrays = point.ctypes.data, values.ctypes.data, slopes.ctypes.data, pull.ctypes.data
    return call(ints(table, HEADER)[4], (table, arrays[0], arrays[1], arrays[2], arrays[3]))


@inner
def effect_sds(table: int, values: Floats) -> Floats:
    """The SD of each effect in each group, or zero where it is inactive."""
    factors, scales, active = floats(table, FACTORS), ints(table, SCALES), floats(table, ACTIVE)
    width = len(factors)
    sds = np.empty((ints(table, HEADER)[3], width))
    for j in range(width):
        sd = factors[j]
        for pair in range(0, len(scales), 2):
            if scales[pair] == j:
                sd *= values[scales[pair + 1]]
        for group in range(len(sds)):
            sds[group, j] = sd * active[group * width + j]
    return sds


@borrowing
def pull_through_sds(table: int, values: Floats, by_log_sd: Floats, gradient: Floats) -> None:
    """Add a gradient in the effects' log SDs to one in the parameters."""
    scales = ints(table, SCALES)
    for pair in range(0, len(scales), 2):
        gradient[scales[pair + 1]] += by_log_sd[scales[pair]] / values[scales[pair + 1]]


@inner
def log_likelihood(table: int, values: Floats, gradient: Floats) -> float:
    header = ints(table, HEADER)
    terms = np.empty(header[2] + 1)
    terms[0] = call(header[0], (values.ctypes.data, gradient.ctypes.data, terms.ctypes.data, header[1]))
    return terms[0]  # numba frees an array after its last use by name


def bounds_of(parameter: Parameter) -> tuple[float, float]:
    """Where both the parameter's bounds and its prior allow it to be."""
    if parameter.prior is None:
        return parameter.lower, parameter.upper
    try:
        prior = parameter.prior.truncated(parameter.lower, parameter.upper)
    except InputError as error:
        raise InputError(f"{parameter.name}: {error}") from None
    return prior.lower, prior.upper


class Space:
    """With `sampling`, flat priors add their Jacobian too, as a density must."""

    def __init__(self, problem: Problem, *, sampling: bool = False) -> None:
        self.problem, self.sampling = problem, sampling
        parameters, effects, likelihood = problem.parameters, problem.effects, problem.likelihood
        self.names = [parameter.name for parameter in parameters]
        self.size = len(parameters)
        self.shape = (len(effects.groups) if effects.names else 0, len(effects.names))
        self.scales = np.array([parameter.scale for parameter in parameters], float)
        bounds = np.array([bounds_of(parameter) for parameter in parameters], float).reshape(-1, 2)
        self.lower, self.upper = bounds.T
        self.bounded = np.isfinite(bounds).any(axis=1)
        self.active = np.ones(self.shape, bool) if effects.active is None else np.reshape(effects.active, self.shape)
        pairs = [(j, self.names.index(name)) for j, names in enumerate(effects.scales) for name in names]
        self.scale_pairs = np.array(pairs, np.int64).reshape(-1, 2)

        codes, numbers, self.jacobians = np.zeros(self.size, np.int64), np.zeros((self.size, 4)), np.zeros(self.size)
        for i, parameter in enumerate(parameters):
            if (prior := parameter.prior) is not None:
                codes[i], self.jacobians[i] = FAMILIES[prior.family].code, sampling or not prior.flat
                numbers[i, : len(prior.numbers)] = list(prior.numbers.values())
        header = np.array(
            [likelihood.function, likelihood.table.address, likelihood.n_terms, self.shape[0], _constrain.address]
        )
        self._factors = factors = np.array(effects.factors or [1.0] * self.shape[1], float)
        self.table = Table(header, codes, numbers, bounds, self.jacobians, factors, self.scale_pairs, 1.0 * self.active)

    def constrain(self, points: Floats) -> Floats:
        """The parameters for any stack of unconstrained points."""
        flat = np.ascontiguousarray(points, float).reshape(-1, self.size)
        values, spare = np.empty_like(flat), np.empty(self.size)
        source, target, unused = flat.ctypes.data, values.ctypes.data, spare.ctypes.data
        for row in range(len(flat)):
            offset = 8 * self.size * row
            _constrain.ctypes(self.table.address, source + offset, target + offset, unused, unused)
        return values.reshape(np.shape(points))

    def _derivatives(self, point: Floats) -> Floats:
        work = np.empty((4, self.size))
        work[0] = point
        _constrain.ctypes(self.table.address, *(row.ctypes.data for row in work))
        return work[2:]

    def slopes(self, point: Floats) -> Floats:
        """The derivative of each parameter in its unconstrained coordinate."""
        return self._derivatives(point)[0]

    def prior_gradient(self, point: Floats) -> Floats:
        return self._derivatives(point)[1]

    def unconstrain(self, values: Floats) -> Floats:
        """The points for any stack of value vectors. Not finite for a value on or outside its bounds."""
        x = values[..., : self.size]
        with np.errstate(all="ignore"):
            above = np.where(np.isfinite(self.lower), np.log(x - self.lower), 0.0)
            below = np.where(np.isfinite(self.upper), np.log(self.upper - x), 0.0)
        return np.where(self.bounded, above - below, x)

    def start(self, values: Floats | None = None) -> Floats:
        """The starting point, with any value that its prior or its bounds rule out moved inside them."""
        parameters = self.problem.parameters
        x = np.array([parameter.start for parameter in parameters] if values is None else values[: self.size], float)
        for i in np.flatnonzero(~np.isfinite(self.unconstrain(x))):
            prior = parameters[i].prior
            if prior is not None and not prior.flat:
                x[i] = prior.truncated(self.lower[i], self.upper[i]).quantile(0.5)
        point = self.unconstrain(x)
        return np.where(np.isfinite(point), point, np.where(x <= self.lower, -3.0, 3.0))

    def effect_sds(self, values: Floats) -> Floats:
        """The SD of every effect, as (..., groups, names), for any stack of value vectors."""
        sds = np.ones((*values.shape[:-1], 1, 1)) * self._factors
        for effect, parameter in self.scale_pairs.tolist():
            sds[..., 0, effect] *= values[..., parameter]
        return sds * self.active

    def with_new_effects(self, values: Floats, rng: np.random.Generator) -> Floats:
        """The same parameters, with every effect drawn afresh as for a new study."""
        sds = self.effect_sds(values).reshape(*values.shape[:-1], -1)
        return np.concatenate([values[..., : self.size], sds * rng.standard_normal(sds.shape)], axis=-1)
