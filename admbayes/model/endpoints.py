"""Residual lines, such as `cp ~ add(a) + prop(b)`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from admbayes.errors import InputError, unknown
from admbayes.model.arithmetic import number, positional
from admbayes.model.expression import ONE, ZERO, Expr, sqrt, total
from admbayes.model.functions import is_missing
from admbayes.model.residuals import transformed
from admbayes.model.structure import Residual
from admbayes.model.syntax import Node

_ALIASES = {
    **{f"d{name}": name for name in ("pois", "binom", "bern", "beta", "t", "norm", "lnorm", "nbinom", "nbinomMu")},
    **{"logn": "lnorm", "dlogn": "lnorm", "tbs": "boxCox", "tbsYj": "yeoJohnson"},
    **{"comb1": "combined1", "comb2": "combined2"},
}
# Each term: the parts of the model that it fills, and its least and most arguments.
_NOISE = {
    "add": (("additive term",), 1, 1),
    **dict.fromkeys(("prop", "propT"), (("proportional term",), 1, 1)),
    **dict.fromkeys(("pow", "powT", "propF"), (("proportional term",), 2, 2)),
    "powF": (("proportional term",), 3, 3),
    "lnorm": (("additive term", "transform"), 1, 1),
    **dict.fromkeys(("logitNorm", "probitNorm"), (("additive term", "transform"), 1, 3)),
    **dict.fromkeys(("boxCox", "yeoJohnson"), (("transform",), 1, 1)),
    **dict.fromkeys(("combined1", "combined2"), (("way to combine",), 0, 0)),
    "norm": (("distribution",), 0, 0),
    "t": (("distribution",), 1, 1),
    "ar": (("correlation",), 1, 1),
    "var": (("scale",), 0, 0),
}
_WHOLE = {"pois": (1, 1), "binom": (1, 2), "bern": (1, 1), "nbinom": (2, 2), "nbinomMu": (2, 2), "beta": (2, 2)}
_NO_MOMENTS = ("cauchy", "dcauchy")
_OTHERS = ("chisq", "dchisq", "dexp", "df", "geom", "dgeom", "unif", "dunif", "weibull", "dweibull", "dgamma", "dv")


def is_residual(node: Node) -> bool:
    """Whether the right of a `~` is a residual model. rxode2 also uses `~` to assign."""
    terms = node.split("|")[0].split("+")
    return any(term.calls("c", *_ALIASES, *_NOISE, *_WHOLE, *_NO_MOMENTS, *_OTHERS) for term in terms)


def ordinal(probabilities: Sequence[Expr], scores: Sequence[float] | None = None) -> tuple[Expr, Residual]:
    """The mean score and its residual, from the probabilities of all categories but the last."""
    every = (*probabilities, 1 - total(probabilities))
    values = tuple(map(float, range(1, len(every) + 1) if scores is None else scores))
    if len(values) != len(every) or len(every) < 2:
        raise InputError("an ordinal output needs a score for each category, and a probability for all but the last.")
    mean = total(score * probability for score, probability in zip(values, every, strict=True))
    return mean, Residual("ordinal", probabilities=every, scores=values)


def beta(first: Expr, second: Expr) -> tuple[Expr, Residual]:
    return first / (first + second), Residual("beta", size=first + second)


def _ordinal(node: Node, value: Callable[[Node], Expr]) -> tuple[Expr, Residual]:
    pairs = [arg.named() for arg in node.args]
    if not any(name for name, _ in pairs):
        return ordinal([value(arg) for arg in node.args])
    if pairs[-1][0] or not all(name for name, _ in pairs[:-1]):
        raise node.error("write scores as c(p0 = 0, p1 = 1, 2): the last category takes the remaining probability.")
    return ordinal([value(arg.args[0]) for arg in node.args[:-1]], [number(score) for _, score in pairs])


def _whole(name: str, args: list[Expr]) -> tuple[Expr, Residual]:
    first, last = args[0], args[-1]
    match name:
        case "pois":
            return first, Residual("pois")
        case "binom" | "bern":
            return last, Residual("binom", size=first if len(args) == 2 else ONE)
        case "beta":
            return beta(first, last)
    return (last if name == "nbinomMu" else first * (1 - last) / last), Residual("nbinom", size=first)


def _term_name(term: Node) -> str:
    name = _ALIASES.get(term.text, term.text)
    if term.kind != "call":
        raise term.error("a residual model is a sum of terms such as add(a) + prop(b).")
    if name in _NO_MOMENTS:
        raise term.error("a Cauchy residual has no mean or variance for summaries to estimate. Use t() with df over 2.")
    if name in _OTHERS:
        raise term.error(f"{name}() is not supported as a residual. Choose from: {', '.join([*_NOISE, *_WHOLE])}.")
    if name != "c" and name not in _NOISE and name not in _WHOLE:
        raise unknown("residual term", name, [*_NOISE, *_WHOLE])
    return name


def _noise(terms: dict[str, list[Expr]], prediction: Expr) -> Residual:
    parts: dict[str, Any] = {"summed_sd": "combined1" in terms}
    as_sd = sqrt if "var" in terms else lambda sd: sd
    for name, args in terms.items():
        if name in ("add", "lnorm", "logitNorm", "probitNorm") and not is_missing(args[0]):
            parts["add"] = as_sd(args[0])
        if name in ("logitNorm", "probitNorm"):
            if any(limit.op != "number" for limit in args[1:]):
                raise InputError(f"the limits of {name}() must be numbers.")
            parts |= zip(("low", "high"), (limit.value for limit in args[1:]), strict=False)
        if "transform" in _NOISE[name][0]:
            parts |= {"transform": name, "shape": args[0] if name in ("boxCox", "yeoJohnson") else ONE}
        if name == "t":
            parts |= {"family": "t", "df": args[0]}
        if name == "ar":
            parts["ar"] = args[0]
    if not any({"additive term", "proportional term"} & set(_NOISE[name][0]) for name in terms):
        raise InputError("the residual model has no SD. Add add(), prop() or pow().")
    residual = Residual(**parts)
    for name, args in terms.items():
        if name.startswith(("prop", "pow")):
            sd, power = as_sd(args[0]), args[1] if name.startswith("pow") else ONE
            base = {"F": args[-1], "T": transformed(residual, prediction)}.get(name[-1], prediction)
            if base is not prediction:
                sd, power = sd * abs(base) ** power, ZERO
            residual = replace(residual, prop=sd, power=power)
    return residual


def read_residual(node: Node, variable: Node, value: Callable[[Node], Expr]) -> tuple[Expr, Residual]:
    """The prediction and the residual of `variable ~ node`."""
    summands = node.split("+")
    terms: dict[str, list[Expr]] = {}
    filled: dict[str, str] = {}
    for term in summands:
        name = _term_name(term)
        if name not in _NOISE:
            if len(summands) > 1:
                raise term.error(f"{term.text}() sets its own variance, so no other term can be added to it.")
            if name == "c":
                return _ordinal(term, value)
            return _whole(name, [value(arg) for arg in positional(term, *_WHOLE[name])])
        parts, least, most = _NOISE[name]
        for part in parts:
            if part in filled:
                raise term.error(f"{filled[part]}() and {name}() both give the {part}. Keep one.")
            filled[part] = name
        terms[name] = [value(arg) for arg in positional(term, least, most)]
    prediction = value(variable)
    return prediction, _noise(terms, prediction)
