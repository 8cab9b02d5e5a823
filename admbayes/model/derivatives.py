"""Reverse-mode derivatives of expressions, as expressions."""

import math
from collections.abc import Iterable, Sequence

from admbayes.model.expression import ONE, ZERO, Expr, apply, exp, log, sqrt, walk, where

_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def _partial(node: Expr, position: int) -> Expr:
    a, b = node.args[0], node.args[-1]
    first = position == 0
    match node.op:
        case "add":
            return ONE
        case "sub":
            return ONE if first else -ONE
        case "neg":
            return -ONE
        case "mul":
            return b if first else a
        case "div":
            return 1 / b if first else -(node * (1 / b))
        case "pow" if first and b.op == "number" and b.value >= 1:
            return b * a ** (b - 1)
        case "pow":
            # An empty compartment under a Hill exponent: the limits are zero where the formulas give NaN.
            return where(apply("eq", a, 0), 0, b * node / a if first else node * log(a))
        case "exp":
            return node
        case "log":
            return 1 / a
        case "log1p":
            return 1 / (1 + a)
        case "sqrt":
            return where(node > 0, 0.5 * (1 / node), 0)
        case "abs":
            return where(a < 0, -1, 1)
        case "sin":
            return apply("cos", a)
        case "cos":
            return -apply("sin", a)
        case "acos":
            return -1 / sqrt(1 - a * a)
        case "expit":
            return node * (1 - node)
        case "phi":
            return exp(-0.5 * a * a) / _ROOT_TWO_PI
        case "probit":
            return exp(0.5 * node * node) * _ROOT_TWO_PI
        case "lgamma":
            return apply("digamma", a)
        case "digamma":
            return (apply("digamma", a * 1.00001) - apply("digamma", a * 0.99999)) / (2e-5 * a)
        case "min":
            return a <= b if first else b < a
        case "max":
            return a >= b if first else b > a
        case "where" if not first:
            return where(a, position == 1, position == 2)
    return ZERO


def pullback(seeds: Iterable[tuple[Expr, Expr]], inputs: Sequence[Expr]) -> list[Expr]:
    """The sum of `weight * d output / d input` over `seeds` of (output, weight), for each of `inputs`."""
    adjoint: dict[Expr, Expr] = {}
    for output, weight in seeds:
        adjoint[output] = adjoint.get(output, ZERO) + weight
    order = walk(adjoint)
    active = set(inputs)
    for node in order:
        if any(arg in active for arg in node.args):
            active.add(node)

    # A branch that was not taken may hold NaN, which a zero weight would not cancel.
    unconditional = set(adjoint)
    for node in reversed(order):
        if node in unconditional:
            unconditional.update(node.args[:1] if node.op == "where" else node.args)

    for node in reversed(order):
        weight = adjoint.get(node, ZERO)
        if weight is ZERO:
            continue
        for position, arg in enumerate(node.args):
            if arg in active:
                slope = _partial(node, position)
                term = weight * slope
                if node not in unconditional and slope.op != "number":
                    term = where(weight, term, 0)
                adjoint[arg] = adjoint.get(arg, ZERO) + term
    return [adjoint.get(variable, ZERO) for variable in inputs]


def gradient(output: Expr, inputs: Sequence[Expr]) -> list[Expr]:
    return pullback([(output, ONE)], inputs)
