"""Scalar expressions as data: a restricted tree that can be evaluated, differentiated, printed and compiled.

Equal expressions are one object, so `is` compares them and shared parts are computed once. Comparisons are
numbers, 0 or 1. The constructors fold constants and drop zeros and ones; they never reorder a sum or product.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from scipy import special

NUMPY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "neg": np.negative,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "floor": np.floor,
    "sin": np.sin,
    "cos": np.cos,
    "acos": np.arccos,
    "expit": special.expit,
    "phi": special.ndtr,
    "probit": special.ndtri,
    "lgamma": special.gammaln,
    "digamma": special.digamma,
    "min": np.minimum,
    "max": np.maximum,
    "lt": lambda a, b: np.less(a, b) * 1.0,
    "le": lambda a, b: np.less_equal(a, b) * 1.0,
    "eq": lambda a, b: np.equal(a, b) * 1.0,
    "where": lambda condition, a, b: np.where(np.not_equal(condition, 0), a, b),
    "frozen": lambda a: a,  # its argument's value, with no derivative
}


class Expr:
    """A number (`op` "number", in `value`), a symbol (`op` "symbol", with `kind` and `name`) or `op` over `args`."""

    __slots__ = ("op", "args", "value", "kind", "name", "__weakref__")
    __array_ufunc__ = None
    op: str
    args: tuple[Expr, ...]
    value: float
    kind: str
    name: str

    def rebuilt(self, args: Iterable[Expr]) -> Expr:
        """The same operation on other arguments."""
        args = tuple(args)
        return self if args == self.args else apply(self.op, *args)

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> Expr:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Expr:
        return apply("div", other, self)

    def __pow__(self, other: Operand) -> Expr:
        return apply("pow", self, other)

    def __rpow__(self, other: float) -> Expr:
        return apply("pow", other, self)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __lt__(self, other: Operand) -> Expr:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return apply("le", other, self)

    def __bool__(self) -> bool:
        raise TypeError("An expression has no truth value: use where().")

    def __reduce__(self) -> tuple[Any, ...]:
        return _intern, (self.op, self.args, self.value, self.kind, self.name)

    def __repr__(self) -> str:
        if self.op == "number":
            return repr(self.value)
        return f"{self.kind}:{self.name}" if self.op == "symbol" else f"{self.op}(...)"


type Operand = Expr | float

_KNOWN: weakref.WeakValueDictionary[tuple[Any, ...], Expr] = weakref.WeakValueDictionary()
_LOCK = threading.RLock()


def _intern(op: str, args: tuple[Expr, ...] = (), value: float = 0.0, kind: str = "", name: str = "") -> Expr:
    key = (op, args, value, kind, name)
    with _LOCK:
        node = _KNOWN.get(key)
        if node is None:
            node = _KNOWN[key] = Expr()
            node.op, node.args, node.value, node.kind, node.name = key
    return node


def symbol(kind: str, name: str = "") -> Expr:
    return _intern("symbol", kind=kind, name=name)


def lift(value: Operand) -> Expr:
    """`value` as an expression."""
    return value if isinstance(value, Expr) else _intern("number", value=float(value) + 0.0)


ZERO, ONE, MINUS_ONE = lift(0), lift(1), lift(-1)


def apply(op: str, *operands: Operand) -> Expr:
    """The expression `op(*operands)`, for any `op` in `NUMPY`."""
    args = tuple(map(lift, operands))
    if all(arg.op == "number" for arg in args):
        with np.errstate(all="ignore"):
            return lift(NUMPY[op](*(arg.value for arg in args)))
    simpler = _simplified(op, args)
    return _intern(op, args) if simpler is None else simpler


def _simplified(op: str, args: tuple[Expr, ...]) -> Expr | None:
    a, b = args[0], args[-1]
    match op:
        case "add" | "sub" if b is ZERO:
            return a
        case "add" if a is ZERO:
            return b
        case "sub" if a is ZERO:
            return -b
        case "sub" if a is b:
            return ZERO
        case "mul" | "div" if a is ZERO:
            return ZERO
        case "mul" if b is ZERO or a is ONE:
            return b
        case "mul" | "div" | "pow" if b is ONE:
            return a
        case "mul" if MINUS_ONE in args:
            return -(b if a is MINUS_ONE else a)
        case "pow" if b is ZERO:
            return ONE
        case "neg" if a.op == "neg":
            return a.args[0]
        case "where" if a.op == "number" or args[1] is b:
            return args[1] if a.value else b
    return None


def exp(x: Operand) -> Expr:
    return apply("exp", x)


def log(x: Operand) -> Expr:
    return apply("log", x)


def log1p(x: Operand) -> Expr:
    return apply("log1p", x)


def sqrt(x: Operand) -> Expr:
    return apply("sqrt", x)


def floor(x: Operand) -> Expr:
    return apply("floor", x)


def minimum(a: Operand, b: Operand) -> Expr:
    return apply("min", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply("max", a, b)


def where(condition: Operand, a: Operand, b: Operand) -> Expr:
    return apply("where", condition, a, b)


def total(terms: Iterable[Operand]) -> Expr:
    return sum(terms, ZERO)  # type: ignore[return-value]


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every distinct node under `roots`, each after its arguments."""
    done: dict[Expr, None] = {}
    stack = list(roots)[::-1]
    while stack:
        waiting = [arg for arg in reversed(stack[-1].args) if arg not in done]
        if waiting:
            stack += waiting
        else:
            done[stack.pop()] = None
    return list(done)


def symbols(roots: Iterable[Expr], kind: str | None = None) -> list[Expr]:
    return [node for node in walk(roots) if node.op == "symbol" and kind in (None, node.kind)]


def substitute(roots: Iterable[Expr], replacements: Mapping[Expr, Operand]) -> list[Expr]:
    """`roots` with each key of `replacements`, a symbol or any other node, swapped for its value."""
    roots = list(roots)
    new: dict[Expr, Expr] = {}
    for node in walk(roots):
        new[node] = lift(replacements[node]) if node in replacements else node.rebuilt(new[arg] for arg in node.args)
    return [new[root] for root in roots]


def evaluate(roots: Iterable[Expr], values: Mapping[Expr, Any]) -> list[Any]:
    """`roots` in NumPy, given an array or number for each symbol. This is the oracle for the compiled code."""
    roots = list(roots)
    known: dict[Expr, Any] = {}
    with np.errstate(all="ignore"):
        for node in walk(roots):
            if node.args:
                known[node] = NUMPY[node.op](*(known[arg] for arg in node.args))
            else:
                known[node] = node.value if node.op == "number" else values[node]
    return [known[root] for root in roots]
