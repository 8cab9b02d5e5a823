"""The families of priors: each one's numbers, support, SciPy twin and compiled log density."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from admbayes.kernels.native import borrowing

INF = math.inf


class Family(NamedTuple):
    """`numbers` are named as in PyMC, with their defaults. `frozen` takes `scipy.stats` and those numbers."""

    code: int
    numbers: dict[str, float | None]
    positive: tuple[str, ...]
    support: Callable[..., tuple[float, float]]
    frozen: Callable[..., Any] | None


def _real(*_: float) -> tuple[float, float]:
    return -INF, INF


def _half(*_: float) -> tuple[float, float]:
    return 0.0, INF


def _interval(*numbers: float) -> tuple[float, float]:
    return numbers[-2], numbers[-1]


(
    CONSTANT, NORMAL, HALF_NORMAL, LOG_NORMAL, STUDENT, HALF_STUDENT, CAUCHY, HALF_CAUCHY, EXPONENTIAL, GAMMA,
    INVERSE_GAMMA, BETA, LOGIT_NORMAL, LAPLACE, LOGISTIC, WEIBULL, GUMBEL, PARETO, SKEW_NORMAL, TRIANGULAR, WALD,
    LOG_LOGISTIC,
) = range(22)  # fmt: skip

_LOCATION: dict[str, float | None] = {"mu": 0.0, "sigma": 1.0}
_SHAPES: dict[str, float | None] = {"alpha": None, "beta": None}
_UNIT: dict[str, float | None] = {"lower": 0.0, "upper": 1.0}
_BOTH = ("alpha", "beta")

FAMILIES = {
    "Flat": Family(CONSTANT, {}, (), _real, None),
    "HalfFlat": Family(CONSTANT, {}, (), _half, None),
    "Uniform": Family(CONSTANT, _UNIT, (), _interval, lambda st, lo, hi: st.uniform(lo, hi - lo)),
    "Normal": Family(NORMAL, _LOCATION, ("sigma",), _real, lambda st, a, b: st.norm(a, b)),
    "HalfNormal": Family(HALF_NORMAL, {"sigma": 1.0}, ("sigma",), _half, lambda st, a: st.halfnorm(0, a)),
    "LogNormal": Family(LOG_NORMAL, _LOCATION, ("sigma",), _half, lambda st, a, b: st.lognorm(b, 0, math.exp(a))),
    "StudentT": Family(STUDENT, {"nu": None} | _LOCATION, ("nu", "sigma"), _real, lambda st, *numbers: st.t(*numbers)),
    # SciPy has no half t: `Prior` cuts the whole one at the edge of the support.
    "HalfStudentT": Family(
        HALF_STUDENT, {"nu": None, "sigma": 1.0}, ("nu", "sigma"), _half, lambda st, a, b: st.t(a, 0, b)
    ),
    "Cauchy": Family(CAUCHY, _SHAPES, ("beta",), _real, lambda st, a, b: st.cauchy(a, b)),
    "HalfCauchy": Family(HALF_CAUCHY, {"beta": None}, ("beta",), _half, lambda st, a: st.halfcauchy(0, a)),
    "Exponential": Family(EXPONENTIAL, {"lam": 1.0}, ("lam",), _half, lambda st, a: st.expon(0, 1 / a)),
    "Gamma": Family(GAMMA, _SHAPES, _BOTH, _half, lambda st, a, b: st.gamma(a, 0, 1 / b)),
    "InverseGamma": Family(INVERSE_GAMMA, _SHAPES, _BOTH, _half, lambda st, a, b: st.invgamma(a, 0, b)),
    "Beta": Family(BETA, _SHAPES | _UNIT, _BOTH, _interval, lambda st, a, b, lo, hi: st.beta(a, b, lo, hi - lo)),
    "LogitNormal": Family(
        LOGIT_NORMAL,
        _LOCATION | _UNIT,
        ("sigma",),
        _interval,
        lambda st, a, b, lo, hi: st.johnsonsb(-a / b, 1 / b, lo, hi - lo),
    ),
    "Laplace": Family(LAPLACE, {"mu": None, "b": None}, ("b",), _real, lambda st, a, b: st.laplace(a, b)),
    "Logistic": Family(LOGISTIC, {"mu": 0.0, "s": 1.0}, ("s",), _real, lambda st, a, b: st.logistic(a, b)),
    "Weibull": Family(WEIBULL, _SHAPES, _BOTH, _half, lambda st, a, b: st.weibull_min(a, 0, b)),
    "Gumbel": Family(GUMBEL, {"mu": None, "beta": None}, ("beta",), _real, lambda st, a, b: st.gumbel_r(a, b)),
    "Pareto": Family(
        PARETO, {"alpha": None, "m": None}, ("alpha", "m"), lambda a, b: (b, INF), lambda st, a, b: st.pareto(a, 0, b)
    ),
    "SkewNormal": Family(
        SKEW_NORMAL, _LOCATION | {"alpha": 1.0}, ("sigma",), _real, lambda st, a, b, c: st.skewnorm(c, a, b)
    ),
    "Triangular": Family(
        TRIANGULAR,
        {"c": 0.5} | _UNIT,
        (),
        _interval,
        lambda st, c, lo, hi: st.triang((c - lo) / (hi - lo), lo, hi - lo),
    ),
    "Wald": Family(WALD, {"mu": None, "lam": None}, ("mu", "lam"), _half, lambda st, a, b: st.invgauss(a / b, 0, b)),
    "LogLogistic": Family(LOG_LOGISTIC, _SHAPES, _BOTH, _half, lambda st, a, b: st.fisk(b, 0, a)),
}


@borrowing
def log_density(code: int, a: float, b: float, c: float, d: float, x: float) -> tuple[float, float]:
    """The log density at `x` up to a constant, and its slope. `a` to `d` are the family's numbers, in order."""
    if code == HALF_NORMAL:
        code, a, b = NORMAL, 0.0, a
    elif code == HALF_STUDENT:
        code, b, c = STUDENT, 0.0, b
    elif code == CAUCHY:
        code, a, b, c = STUDENT, 1.0, a, b
    elif code == HALF_CAUCHY:
        code, a, b, c = STUDENT, 1.0, 0.0, a

    if code == NORMAL:
        z = (x - a) / b
        return -0.5 * z * z, -z / b
    if code == STUDENT:
        z = (x - b) / c
        return -0.5 * (a + 1) * math.log1p(z * z / a), -(a + 1) * z / ((a + z * z) * c)
    if code == LOG_NORMAL:
        z = (math.log(x) - a) / b
        return -0.5 * z * z - math.log(x), -(z / b + 1) / x
    if code == EXPONENTIAL:
        return -a * x, -a
    if code == GAMMA:
        return (a - 1) * math.log(x) - b * x, (a - 1) / x - b
    if code == INVERSE_GAMMA:
        return -(a + 1) * math.log(x) - b / x, (b / x - a - 1) / x
    if code == BETA:
        return (a - 1) * math.log(x - c) + (b - 1) * math.log(d - x), (a - 1) / (x - c) - (b - 1) / (d - x)
    if code == LOGIT_NORMAL:
        left, right = x - c, d - x
        z = (math.log(left / right) - a) / b
        return -0.5 * z * z - math.log(left * right), -z / b * (1 / left + 1 / right) - 1 / left + 1 / right
    if code == LAPLACE:
        return -abs(x - a) / b, (-1 / b if x > a else 1 / b)
    if code == LOGISTIC:
        z = (x - a) / b
        return -abs(z) - 2 * math.log1p(math.exp(-abs(z))), -math.tanh(z / 2) / b
    if code == WEIBULL:
        z = (x / b) ** a
        return (a - 1) * math.log(x) - z, (a - 1 - a * z) / x
    if code == GUMBEL:
        z = (x - a) / b
        return -z - math.exp(-z), math.expm1(-z) / b
    if code == PARETO:
        return -(a + 1) * math.log(x), -(a + 1) / x
    if code == SKEW_NORMAL:
        z = (x - a) / b
        tail = math.erfc(-c * z / math.sqrt(2.0))
        return -0.5 * z * z + math.log(tail), (
            c * math.sqrt(2 / math.pi) * math.exp(-0.5 * (c * z) ** 2) / tail - z
        ) / b
    if code == TRIANGULAR:
        if x < a:
            return math.log((x - b) / (a - b)), 1 / (x - b)
        return math.log((c - x) / (c - a)), -1 / (c - x)
    if code == WALD:
        return -1.5 * math.log(x) - b * (x - a) ** 2 / (2 * a * a * x), -1.5 / x - 0.5 * b * (1 / a**2 - 1 / x**2)
    if code == LOG_LOGISTIC:
        z = (x / a) ** b
        return (b - 1) * math.log(x) - 2 * math.log1p(z), (b - 1 - 2 * b * z / (1 + z)) / x
    return 0.0, 0.0
