"""PyTensor graphs as expressions. Importing this module imports PyTensor, so only the Python builder does."""

from collections.abc import Callable
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort

from admbayes.errors import InputError
from admbayes.model.expression import Expr, lift, log1p
from admbayes.model.functions import FUNCTIONS, OPERATORS, negated

_OPERATORS = {"Add": "+", "Sub": "-", "Mul": "*", "TrueDiv": "/", "Pow": "^", "Mod": "%%", "IntDiv": "%/%"}
_OPERATORS |= {"LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQ": "==", "NEQ": "!=", "AND": "&", "OR": "|"}
_RENAMED = {"Switch": "ifelse", "IfElse": "ifelse", "Sigmoid": "expit", "GammaLn": "lgamma", "Psi": "digamma"}
_RENAMED |= {"Maximum": "max", "Minimum": "min", "RoundHalfAwayFromZero": "round"}
_OTHERS: dict[str, Callable[..., Expr]] = {
    **dict.fromkeys(("Cast", "Identity", "DimShuffle", "TensorFromScalar", "ScalarFromTensor"), lambda x: x),
    "LogAddExp": lambda a, b: a + FUNCTIONS["softplus"][0](b - a),
    "Neg": Expr.__neg__,
    "Invert": negated,
    "Sqr": lambda x: x**2,
    "Reciprocal": lambda x: 1 / x,
    "Exp2": lambda x: 2**x,
    "Log1mexp": lambda x: log1p(-FUNCTIONS["exp"][0](x)),
    "Second": lambda _, x: x,
    "Erfinv": lambda x: FUNCTIONS["probit"][0]((x + 1) / 2) / 2**0.5,
    "Erfcinv": lambda x: -FUNCTIONS["probit"][0](x / 2) / 2**0.5,
    "Clip": lambda x, low, high: FUNCTIONS["min"][0](FUNCTIONS["max"][0](x, low), high),
}


class _Part(pt.TensorVariable):
    """`SEX == 1` is a comparison of values here. On a plain PyTensor variable it is False, whatever SEX is."""

    __hash__ = pt.TensorVariable.__hash__

    def __eq__(self, other: object) -> Any:
        return pt.eq(self, other) if isinstance(other, Real) else self is other

    def __ne__(self, other: object) -> Any:
        return pt.neq(self, other) if isinstance(other, Real) else self is not other


def variable(name: str, expr: Expr) -> pt.TensorVariable:
    """A PyTensor scalar that stands for `expr`."""
    scalar = _Part(pt.dscalar, None, name=name)
    scalar.tag.model_expression = expr
    return scalar


def _leaf(leaf: Variable) -> Expr:
    if hasattr(leaf.tag, "model_expression"):
        return leaf.tag.model_expression
    if isinstance(leaf, Constant) and np.ndim(leaf.data) == 0:
        return lift(leaf.data)
    raise InputError(f"`{leaf}` is not a number or a part of the model. Make it with theta(), eta() or covariates().")


def _applied(op: Any, args: list[Expr]) -> Expr:
    name = type(getattr(op, "scalar_op", op) if type(op).__name__ == "Elemwise" else op).__name__
    function = _RENAMED.get(name, name.lower().replace("arc", "a"))
    if name in _OPERATORS:
        return reduce(OPERATORS[_OPERATORS[name]], args)
    if name in _OTHERS:
        return _OTHERS[name](*args)
    if function in FUNCTIONS and (name in _RENAMED or hasattr(op, "scalar_op") and type(op).__name__ == "Elemwise"):
        return FUNCTIONS[function][0](*args)
    raise InputError(f"PyTensor's {name} cannot be used in a model. Use arithmetic, switches and scalar functions.")


def to_expression(value: Any) -> Expr:
    if isinstance(value, Real | np.bool_):
        return lift(float(value))
    if not isinstance(value, Variable) or getattr(value, "ndim", None) != 0:
        raise InputError(f"A model's quantities are numbers or scalar PyTensor expressions, not {value!r}.")
    known: dict[Variable, Expr] = {}
    for node in toposort([value]):
        args = [known[arg] if arg in known else _leaf(arg) for arg in node.inputs]
        known[node.outputs[0]] = _applied(node.op, args)
    return known[value] if value in known else _leaf(value)
