"""The law of one observation given its prediction: its moments as expressions, and random draws."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from admbayes.errors import InputError
from admbayes.model.expression import (
    ONE,
    ZERO,
    Expr,
    Operand,
    apply,
    evaluate,
    exp,
    lift,
    log,
    log1p,
    maximum,
    minimum,
    sqrt,
    symbol,
    total,
    where,
)
from admbayes.model.functions import logit, probit
from admbayes.model.structure import Residual

_NODES = 11
_TINY = 1e-30
_EDGE = 1e-12
# With df of 4 or less the fourth moment is infinite, though no sample's is. This is the excess kurtosis at df 4.5.
_HEAVY_KURTOSIS = 12.0
# With a negative lambda the inverse transform has a pole, so an observation is capped at 1,000 times its prediction.
_LOG_CAP = math.log(1000)


class Moments(NamedTuple):
    """The mean, the variance, the third central moment and the fourth cumulant, `m4 - 3 m2^2`."""

    mean: Expr
    m2: Expr
    m3: Expr
    k4: Expr


def _proportional_sd(residual: Residual, f: Expr) -> Expr:
    return residual.prop * abs(f) ** residual.power


def noise_variance(residual: Residual, f: Expr) -> Expr:
    """The squared scale of the noise, on the transformed scale."""
    if residual.summed_sd:
        sd = residual.add + _proportional_sd(residual, f)
        return sd * sd
    proportional = residual.prop * f if residual.power is ONE else _proportional_sd(residual, f)
    return residual.add * residual.add + proportional * proportional


def _noise_sd(residual: Residual, f: Expr) -> Expr:
    if residual.summed_sd or ZERO in (residual.add, residual.prop):
        return abs(residual.add + _proportional_sd(residual, f))
    return sqrt(noise_variance(residual, f))


def _clip(x: Expr, low: float, high: float) -> Expr:
    return minimum(maximum(x, low), high)


def _box_cox(logarithm: Expr, shape: Expr) -> Expr:
    """(x^shape - 1) / shape from log x, smooth through shape 0."""
    small = abs(shape) < 1e-6
    return where(small, logarithm * (1 + shape * logarithm / 2), (exp(shape * logarithm) - 1) / where(small, 1, shape))


def _log_inverse_box_cox(x: Expr, shape: Expr) -> Expr:
    small = abs(shape) < 1e-6
    exact = log1p(maximum(shape * x, _EDGE - 1)) * (1 / where(small, 1, shape))
    return where(small, x * (1 - shape * x / 2), exact)


def _mirrored(x: Expr, shape: Expr, function: Callable[[Expr, Expr], Expr]) -> Expr:
    """Yeo-Johnson treats a negative value as its mirror image, with shape 2 - lambda."""
    return where(x < 0, -1, 1) * function(abs(x), where(x < 0, 2 - shape, shape))


def transformed(residual: Residual, f: Expr) -> Expr:
    """`f` on the scale where the noise is added."""
    low, high = lift(residual.low), lift(residual.high)
    margin = _EDGE * (residual.high - residual.low)
    match residual.transform:
        case "lnorm":
            return log(maximum(f, _TINY))
        case "boxCox":
            return _box_cox(log(maximum(f, _TINY)), residual.shape)
        case "yeoJohnson":
            return _mirrored(f, residual.shape, lambda x, shape: _box_cox(log1p(x), shape))
        case "logitNorm" | "probitNorm":
            link = logit if residual.transform == "logitNorm" else probit
            return link(_clip(f, residual.low + margin, residual.high - margin), low, high)
    return f


def _observation(residual: Residual, f: Expr, z: Operand) -> Expr:
    """The observation whose standardised noise is `z`."""
    sd, shape, width = _noise_sd(residual, f), residual.shape, residual.high - residual.low
    match residual.transform:
        case "lnorm":
            return f * exp(sd * z)
        case "boxCox":
            # As a ratio to the prediction, which keeps its precision when that is small.
            centre = maximum(f, _TINY)
            ratio = _log_inverse_box_cox(sd * exp(-shape * log(centre)) * z, shape)
            return centre * exp(minimum(ratio, where(shape < 0, _LOG_CAP, 150)))
        case "yeoJohnson":
            cap = log1p(abs(f) + sd) + _LOG_CAP
            noisy = transformed(residual, f) + sd * z
            return _mirrored(noisy, shape, lambda x, power: exp(minimum(_log_inverse_box_cox(x, power), cap)) - 1)
        case "logitNorm":
            # Scaling the odds needs no logit, so it holds at both limits, and its exp() is the same at every time.
            p = _clip((f - residual.low) / width, 0, 1)
            scaled = p * exp(_clip(sd * z, -100, 100))
            return residual.low + width * (scaled / (1 - p + scaled))
        case "probitNorm":
            return residual.low + width * apply("phi", transformed(residual, f) + sd * z)
    return f + sd * z


def _noise_rule(residual: Residual) -> tuple[list[float], Sequence[Operand]]:
    if residual.family == "normal":
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        return nodes.tolist(), (weights / weights.sum()).tolist()
    # The trapezoid rule in asinh(z) reaches the t's far tails.
    points = np.sinh(np.linspace(-5, 5, 41)).tolist()
    df = residual.df
    heights = [math.hypot(1, z) * exp(-(df + 1) / 2 * log1p(z * z / df)) for z in points]
    return points, [height / total(heights) for height in heights]


def _discrete(values: Sequence[Operand], weights: Sequence[Operand], mean: Expr) -> Moments:
    m2 = m3 = m4 = ZERO
    for value, weight in zip(values, weights, strict=True):
        gap = value - mean
        square = weight * gap * gap
        m2, m3, m4 = m2 + square, m3 + square * gap, m4 + square * gap * gap
    return Moments(mean, m2, m3, m4 - 3 * m2 * m2)


def _noise_moments(residual: Residual, f: Expr) -> Moments:
    variance = noise_variance(residual, f)
    if residual.transform == "none" and residual.family == "normal":
        return Moments(f, variance, ZERO, ZERO)
    if residual.transform == "none":
        df = residual.df
        m2 = variance * (df / (df - 2))
        return Moments(f, m2, ZERO, where(df > 4, 6 / maximum(df - 4, _EDGE), _HEAVY_KURTOSIS) * m2 * m2)
    if residual.transform == "lnorm":
        mean, w = f * exp(variance / 2), exp(variance)
        m2 = mean * mean * (w - 1)
        return Moments(mean, m2, m2 * mean * ((w - 1) * (w + 2)), m2 * m2 * ((w - 1) * (((w + 3) * w + 6) * w + 6)))
    nodes, weights = _noise_rule(residual)
    values = [_observation(residual, f, z) for z in nodes]
    return _discrete(values, weights, total(weight * value for weight, value in zip(weights, values, strict=True)))


def moments(residual: Residual, f: Expr) -> Moments:
    """The moments of one observation given its prediction `f`.

    The SD terms of a t residual are its scale, so its variance is larger by df / (df - 2). An ordinal residual reads
    its own `probabilities`, of which `f` must be the mean score.
    """
    size, spread = residual.size, f * (1 - f)
    match residual.family:
        case "pois":
            return Moments(f, f, f, f)
        case "binom":
            m2 = size * spread
            return Moments(size * f, m2, m2 * (1 - 2 * f), m2 * (1 - 6 * spread))
        case "nbinom":
            excess = f * (1 / size)
            m2 = f * (1 + excess)
            return Moments(f, m2, m2 * (1 + 2 * excess), m2 * (1 + 6 * excess * (1 + excess)))
        case "beta":
            m2, tilt = spread / (size + 1), 1 - 2 * f
            k4 = 6 * m2 * (tilt * tilt / (size + 2) - m2) / (size + 3)
            return Moments(f, m2, 2 * m2 * tilt / (size + 2), k4)
        case "ordinal":
            return _discrete(residual.scores, residual.probabilities, f)
    return _noise_moments(residual, f)


def censored_moments(residual: Residual, f: Expr, limit: Operand, replacement: Operand) -> Moments:
    """The moments of an observation that is reported as `replacement` whenever it falls below `limit`."""
    if residual.family != "normal" or residual.transform not in ("none", "lnorm"):
        raise InputError("A limit of quantification needs a normal or lnorm residual. Change the residual, or drop it.")
    sd = maximum(_noise_sd(residual, f), _TINY)
    gap = limit - f if residual.transform == "none" else log(maximum(limit, _TINY**2)) - transformed(residual, f)
    a = _clip(gap / sd, -30, 30)
    above = apply("phi", -a)
    # partial[j] is the mean of (y - origin)^j over the observations at or above the limit, times their share.
    if residual.transform == "none":
        origin, density = f, exp(-a * a / 2) / math.sqrt(math.tau)
        standard = [above, density, above + a * density, (a * a + 2) * density, 3 * above + a * (a * a + 3) * density]
        partial = [sd**j * moment for j, moment in enumerate(standard)]
    else:
        origin = ZERO
        partial = [f**j * exp(j * j / 2 * sd * sd) * apply("phi", j * sd - a) for j in range(5)]
    below = apply("phi", a)
    mean = below * replacement + above * origin + partial[1]
    m2, m3, m4 = (
        below * (replacement - mean) ** k
        + total(math.comb(k, j) * (origin - mean) ** (k - j) * partial[j] for j in range(k + 1))
        for k in (2, 3, 4)
    )
    return Moments(mean, m2, m3, m4 - 3 * m2 * m2)


def _standard_noise(
    residual: Residual, value: Callable[[Expr], np.ndarray], times: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    rho = value(residual.ar)
    z = rng.standard_normal(rho.shape)
    correlated = bool(rho.any())
    if correlated:
        order = np.argsort(times)
        for before, now in zip(order, order[1:], strict=False):
            link = rho[..., now] ** (times[now] - times[before])
            z[..., now] = link * z[..., before] + np.sqrt(1 - link**2) * z[..., now]
    if residual.family == "t":
        # One mixing draw a subject keeps both the t margins and the correlation exact.
        df = value(residual.df)[..., :1] if correlated else value(residual.df)
        z *= np.sqrt(df / rng.chisquare(df))
    return z


def sample(
    residual: Residual, evaluate_expr: Callable[[Expr], Any], f: Any, times: Any, rng: np.random.Generator
) -> np.ndarray:
    """Observations around the predictions `f`, an array of subjects by `times`.

    `evaluate_expr` gives the value of a field of `residual`, or of one of its probabilities, as anything that
    broadcasts to the shape of `f`.
    """
    f = np.asarray(f, dtype=float)

    def value(expr: Expr) -> np.ndarray:
        return np.broadcast_to(expr.value if expr.op == "number" else evaluate_expr(expr), f.shape)

    match residual.family:
        case "pois":
            return rng.poisson(np.maximum(f, 0)).astype(float)
        case "binom":
            return rng.binomial(np.rint(value(residual.size)).astype(int), f.clip(0, 1)).astype(float)
        case "nbinom":
            size = value(residual.size)
            return rng.poisson(rng.gamma(size, np.maximum(f, 0) / size)).astype(float)
        case "beta":
            size, mean = value(residual.size), f.clip(_EDGE, 1 - _EDGE)
            return rng.beta(mean * size, (1 - mean) * size)
        case "ordinal":
            cumulative = np.cumsum([value(probability) for probability in residual.probabilities[:-1]], axis=0)
            return np.array(residual.scores)[(rng.random(f.shape) >= cumulative).sum(axis=0)]
    prediction, noise = symbol("draw", "f"), symbol("draw", "z")
    values = {prediction: f, noise: _standard_noise(residual, value, np.asarray(times, dtype=float), rng)}
    fields = {name: getattr(residual, name) for name in ("add", "prop", "power", "shape")}
    stand_ins: dict[str, Any] = {name: symbol("draw", name) for name, expr in fields.items() if expr.op != "number"}
    values |= {stand_in: value(fields[name]) for name, stand_in in stand_ins.items()}
    (drawn,) = evaluate([_observation(replace(residual, **stand_ins), prediction, noise)], values)
    return np.array(drawn)
