"""Formulas as checked data. No part of one is ever executed.

formulaic expands the term algebra. Each factor, such as `log(dose)`, is read here into a tree of allowed operations,
so that formulaic is only ever asked to look up finished columns.
"""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from admbayes.errors import InputError, unknown
from admbayes.kernels.native import Floats

LONGEST, MOST_PRODUCTS, DEEPEST = 2000, 12, 20
_OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
_FUNCTIONS = {"I": np.positive, "abs": np.abs} | {
    name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt")
}
_STANDARDISERS = ("center", "scale")
_NAME = re.compile(r"`[^`]*`|(?<![\w.])[^\W\d][\w.]*(?![\w.]|\s*[(=])")


@dataclass(frozen=True)
class Factor:
    """One ingredient of a term. `tree` is a column's name, a number, or a tuple of an operation and its operands."""

    text: str
    tree: Any
    kind: str = "plain"  # or "category", for C(x), or "smooth"
    k: int = 10

    @property
    def columns(self) -> list[str]:
        def within(tree: Any) -> list[str]:
            if isinstance(tree, tuple):
                return [name for operand in tree[1:] for name in within(operand)]
            return [tree] if isinstance(tree, str) else []

        return list(dict.fromkeys(within(self.tree)))


def evaluate(tree: Any, column: Callable[[str], Floats], fitted_column: Callable[[str], Floats]) -> Any:
    """A tree's values. `center` and `scale` use the fitted data's mean and SD, also at new points."""
    if not isinstance(tree, tuple):
        return column(tree) if isinstance(tree, str) else tree
    operation, operands = tree[0], [evaluate(operand, column, fitted_column) for operand in tree[1:]]
    with np.errstate(all="ignore"):
        if operation not in _STANDARDISERS:
            return operation(*operands)
        fitted = evaluate(tree[1], fitted_column, fitted_column)
        return (operands[0] - np.mean(fitted)) / (np.std(fitted, ddof=1) if operation == "scale" else 1)


def _read_factor(text: str) -> Factor:
    names: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        key = f"_{len(names)}"
        names[key] = match[0].strip("`")
        return key

    refusal = InputError(
        f"Formula: cannot read {text!r}. Use columns, numbers, + - * / ^, C(x), s(x), s(x, k=5), and "
        f"{', '.join([*_FUNCTIONS, *_STANDARDISERS])} of one argument."
    )

    def tree(node: ast.expr) -> Any:
        match node:
            case ast.Name(id=key) if key in names:
                return names[key]
            case ast.Constant(value=int(number) | float(number)) if abs(number) < 1e300:
                return float(number)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return np.negative, tree(operand)
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)], tree(left), tree(right)
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name not in ("s", "C", "factor"):
                if name not in (*_FUNCTIONS, *_STANDARDISERS):
                    raise unknown("function", name, ["s", "C", "factor", *_FUNCTIONS, *_STANDARDISERS], "Formula")
                return _FUNCTIONS.get(name, name), tree(argument)
        raise refusal

    try:
        root = ast.parse(_NAME.sub(stand_in, text).replace("^", "**"), mode="eval").body
    except SyntaxError:
        raise refusal from None
    match root:
        case ast.Call(func=ast.Name(id="C" | "factor"), args=[ast.Name() as argument], keywords=[]):
            return Factor(text, tree(argument), "category")
        case ast.Call(func=ast.Name(id="s"), args=[argument], keywords=[]):
            return Factor(text, tree(argument), "smooth")
        case ast.Call(func=ast.Name(id="s"), args=[argument], keywords=[ast.keyword("k", ast.Constant(int(k)))]):
            if not 3 <= k <= 50:
                raise InputError(f"Formula: k is {k} in {text}. Choose it between 3 and 50.")
            return Factor(re.sub(r",\s*k\s*=\s*\d+\s*\)$", ")", text), tree(argument), "smooth", k)
    return Factor(text, tree(root))


def _check_text(text: object) -> None:
    if not isinstance(text, str):
        raise InputError(f'The formula is a {type(text).__name__}. Give it as text, such as "yi ~ s(dose)".')
    bare = re.sub(r"`[^`]*`", "x", text)
    if "|" in bare:
        raise InputError(
            'Formula: "|" is not used here. Each row has its own random effect already, and se="column" names the '
            "standard errors."
        )
    if stray := re.search(r"[^\w\s.+\-*/:^~(),=]", bare):
        raise InputError(f"Formula: {stray[0]!r} is not allowed. Put a column name that contains it in `backticks`.")
    depth = np.cumsum([0, *((character == "(") - (character == ")") for character in bare)])
    if depth[-1] or depth.min() < 0:
        raise InputError(f"Formula: the brackets in {text!r} do not pair up.")
    products = len(re.findall(r"\*+|[/^]|\)\s*:", bare))
    high_power = re.search(r"\)\s*(\^|\*\*)\s*([5-9]|\d\d)", bare)
    if len(text) > LONGEST or depth.max() > DEEPEST or products > MOST_PRODUCTS or high_power:
        raise InputError(
            f"The formula is too large. The limits are {LONGEST} characters, {DEEPEST} nested brackets, "
            f"{MOST_PRODUCTS} products and powers, and a bracket to the power 4. Compute columns beforehand."
        )


def read_formula(text: str) -> tuple[Factor | None, list[tuple[Factor, ...]]]:
    """The response, if there is one, and the terms. The intercept is the term with no factors."""
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    _check_text(text)
    try:
        parsed = Formula(text)
    except (FormulaicError, SyntaxError) as error:
        cause = str(error).splitlines()[0].split(". ")[0].rstrip(".")
        raise InputError(
            f"Cannot read the formula {text!r}: {cause}. Put unusual column names in `backticks`."
        ) from None

    def terms(side: Any) -> list[tuple[Factor, ...]]:
        if not isinstance(side, SimpleFormula) or any(
            factor.eval_method.value == "literal" and factor.expr != "1" for term in side for factor in term.factors
        ):
            raise InputError(f"Cannot read the formula {text!r}. Use one ~, and put arithmetic inside I(...).")
        return [
            tuple(
                Factor(factor.expr, factor.expr) if factor.eval_method.value == "lookup" else _read_factor(factor.expr)
                for factor in term.factors
                if factor.eval_method.value != "literal"
            )
            for term in side
        ]

    right = terms(getattr(parsed, "rhs", parsed))
    for term in right:
        if len(term) > 1 and any(factor.kind == "smooth" for factor in term):
            raise InputError(
                f"Formula: {':'.join(f.text for f in term)} puts a smooth in an interaction. Add it with +."
            )
    match terms(parsed.lhs) if hasattr(parsed, "lhs") else []:
        case []:
            return None, right
        case [(response,)] if response.kind == "plain":
            return response, right
    raise InputError(f"Formula: the left of {text!r} must be one column of effect sizes.")
