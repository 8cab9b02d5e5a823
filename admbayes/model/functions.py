"""rxode2's operators, functions and constants, built from the operations of `expression`."""

import math
from collections.abc import Callable
from functools import partial, reduce

from admbayes.model.expression import (
    ONE,
    ZERO,
    Expr,
    apply,
    exp,
    floor,
    lift,
    log,
    log1p,
    maximum,
    minimum,
    sqrt,
    where,
)

MISSING = lift(math.nan)  # the value of a name on a path that never assigns it


def is_missing(x: Expr) -> bool:
    return x.op == "number" and math.isnan(x.value)


def equal(a: Expr, b: Expr) -> Expr:
    return apply("eq", a, b)


def negated(x: Expr) -> Expr:
    return equal(x, ZERO)


def truth(x: Expr) -> Expr:
    """1 where `x` is not zero."""
    comparisons = ("lt", "le", "eq")
    plain = x.op in comparisons or (x.op in ("mul", "max") and all(arg.op in comparisons for arg in x.args))
    return x if plain else negated(negated(x))


def expit(x: Expr, low: Expr = ZERO, high: Expr = ONE) -> Expr:
    return low + (high - low) * apply("expit", x)


def logit(x: Expr, low: Expr = ZERO, high: Expr = ONE) -> Expr:
    return log((x - low) / (high - x))


def probit(x: Expr, low: Expr = ZERO, high: Expr = ONE) -> Expr:
    return apply("probit", (x - low) / (high - low))


def probit_inverse(x: Expr, low: Expr = ZERO, high: Expr = ONE) -> Expr:
    return low + (high - low) * apply("phi", x)


def sign(x: Expr) -> Expr:
    return (x > 0) - (x < 0)


def _softplus(x: Expr) -> Expr:
    return maximum(x, 0) + log1p(exp(-abs(x)))


def _arctangent(x: Expr) -> Expr:
    return math.pi / 2 - apply("acos", x / sqrt(1 + x * x))


def _rounded(x: Expr, digits: Expr = ZERO) -> Expr:
    return sign(x) * floor(abs(x) * 10**digits + 0.5) / 10**digits


_lgamma = partial(apply, "lgamma")
_ONE_ARGUMENT: dict[str, Callable[[Expr], Expr]] = {
    **{op: partial(apply, op) for op in ("exp", "log1p", "sqrt", "abs", "floor", "sin", "cos", "acos", "digamma")},
    **dict.fromkeys(("lgamma", "lgammafn", "loggamma"), _lgamma),
    **dict.fromkeys(("gamma", "gammafn"), lambda x: exp(_lgamma(x))),
    **dict.fromkeys(("lfactorial", "lgamma1p"), lambda x: _lgamma(x + 1)),
    **dict.fromkeys(("phi", "normcdf"), partial(apply, "phi")),
    **dict.fromkeys(("ceil", "ceiling"), lambda x: -floor(-x)),
    **dict.fromkeys(("softplus", "log1pexp"), _softplus),
    **dict.fromkeys(("as.numeric", "as.double"), lambda x: x),
    "factorial": lambda x: exp(_lgamma(x + 1)),
    "fabs": abs,
    "sign": sign,
    "trunc": lambda x: sign(x) * floor(abs(x)),
    "expm1": lambda x: exp(x) - 1,
    "log10": lambda x: log(x) / math.log(10),
    "log2": lambda x: log(x) / math.log(2),
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "sinpi": lambda x: apply("sin", math.pi * x),
    "cospi": lambda x: apply("cos", math.pi * x),
    "asin": lambda x: math.pi / 2 - apply("acos", x),
    "atan": _arctangent,
    "sinh": lambda x: (exp(x) - exp(-x)) / 2,
    "cosh": lambda x: (exp(x) + exp(-x)) / 2,
    "tanh": lambda x: 2 * expit(2 * x) - 1,
    "asinh": lambda x: log(x + sqrt(x * x + 1)),
    "acosh": lambda x: log(x + sqrt(x * x - 1)),
    "atanh": lambda x: (log1p(x) - log1p(-x)) / 2,
    "erf": lambda x: 2 * apply("phi", math.sqrt(2) * x) - 1,
    "erfc": lambda x: 2 * apply("phi", -math.sqrt(2) * x),
    "ReLU": lambda x: maximum(x, 0),
}

# Each function with the least and the most arguments that it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Expr], int, float]] = {
    **{name: (function, 1, 1) for name, function in _ONE_ARGUMENT.items()},
    **dict.fromkeys(("pow", "R_pow", "R_pow_di"), (partial(apply, "pow"), 2, 2)),
    **dict.fromkeys(("min", "pmin", "fmin2"), (lambda *xs: reduce(minimum, xs), 1, math.inf)),
    **dict.fromkeys(("max", "pmax", "fmax2"), (lambda *xs: reduce(maximum, xs), 1, math.inf)),
    **dict.fromkeys(("round", "fround"), (_rounded, 1, 2)),
    "sum": (lambda *xs: reduce(Expr.__add__, xs), 1, math.inf),
    "prod": (lambda *xs: reduce(Expr.__mul__, xs), 1, math.inf),
    "log": (lambda x, base=None: log(x) if base is None else log(x) / log(base), 1, 2),
    "ifelse": (where, 3, 3),
    "expit": (expit, 1, 3),
    "logit": (logit, 1, 3),
    "plogis": (expit, 1, 1),
    "qlogis": (logit, 1, 1),
    "probit": (probit, 1, 3),
    "probitInv": (probit_inverse, 1, 3),
    "pnorm": (lambda x, mean=ZERO, sd=ONE: apply("phi", (x - mean) / sd), 1, 3),
    "qnorm": (lambda p, mean=ZERO, sd=ONE: mean + sd * apply("probit", p), 1, 3),
    "lbeta": (lambda a, b: _lgamma(a) + _lgamma(b) - _lgamma(a + b), 2, 2),
}

OPERATORS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "+": Expr.__add__,
    "-": Expr.__sub__,
    "*": Expr.__mul__,
    "/": Expr.__truediv__,
    "<": Expr.__lt__,
    "<=": Expr.__le__,
    ">": Expr.__gt__,
    ">=": Expr.__ge__,
    "==": equal,
    "!=": lambda a, b: negated(equal(a, b)),
    "%%": lambda a, b: a - b * floor(a / b),
    "%/%": lambda a, b: floor(a / b),
    **dict.fromkeys(("^", "**"), Expr.__pow__),
    **dict.fromkeys(("&", "&&"), lambda a, b: truth(a) * truth(b)),
    **dict.fromkeys(("|", "||"), lambda a, b: maximum(truth(a), truth(b))),
}

CONSTANTS = {
    "TRUE": ONE,
    "FALSE": ZERO,
    "NA": MISSING,
    "NaN": MISSING,
    "Inf": lift(math.inf),
    "pi": lift(math.pi),
    "M_PI": lift(math.pi),
    "M_2PI": lift(math.tau),
    "M_E": lift(math.e),
    "M_LN2": lift(math.log(2)),
    "M_LN10": lift(math.log(10)),
    "M_SQRT2": lift(math.sqrt(2)),
}
