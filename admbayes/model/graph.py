"""Looking through the expressions of a `Structure`."""

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import Any

from admbayes.model.expression import Expr, Operand, substitute, symbols
from admbayes.model.structure import Structure

VARYING = frozenset({"state", "time", "last_dose_time", "last_dose_amount"})  # kinds that change within a subject


def expressions_of(part: Any) -> list[Expr]:
    """The expressions held by a compartment or a residual."""
    values = [getattr(part, field.name) for field in fields(part)]
    return [value for value in values if isinstance(value, Expr)] + list(getattr(part, "probabilities", ()))


def roots(structure: Structure) -> list[Expr]:
    """Every expression that the observations can depend on."""
    found = [expr for compartment in structure.compartments for expr in expressions_of(compartment)]
    for output in structure.outputs:
        found += [output.prediction, *expressions_of(output.residual)]
    return found


def every_expression(structure: Structure) -> list[Expr]:
    """The named quantities, used or not, and then the roots."""
    return [expr for _, expr in structure.definitions] + roots(structure)


def kinds(*expressions: Expr) -> set[str]:
    return {node.kind for node in symbols(expressions)}


def substituted(structure: Structure, replacements: Mapping[Expr, Operand]) -> Structure:
    old = every_expression(structure)
    new = dict(zip(old, substitute(old, replacements), strict=True))

    def swap(part: Any, **others: Any) -> Any:
        values = {field.name: getattr(part, field.name) for field in fields(part)}
        return replace(part, **{key: new[value] for key, value in values.items() if isinstance(value, Expr)}, **others)

    return replace(
        structure,
        compartments=tuple(map(swap, structure.compartments)),
        outputs=tuple(
            swap(
                output, residual=swap(output.residual, probabilities=tuple(map(new.get, output.residual.probabilities)))
            )
            for output in structure.outputs
        ),
        definitions=tuple((name, new[expr]) for name, expr in structure.definitions),
    )


def _flatten(expr: Expr, same: str, opposite: str, whole: Collection[Expr]) -> list[tuple[Expr, int]]:
    found: dict[tuple[Expr, int], None] = {}
    stack, seen = [(expr, 1)], set()
    while stack:
        item = node, direction = stack.pop()
        if item in seen:
            continue
        seen.add(item)
        if node not in whole and node.op in (same, opposite):
            stack += [(node.args[1], direction if node.op == same else -direction), (node.args[0], direction)]
        elif node not in whole and node.op == "neg":
            stack.append((node.args[0], -direction if same == "add" else direction))
        else:
            found[item] = None
    return list(found)


def terms(expr: Expr) -> list[tuple[Expr, int]]:
    """The distinct terms of a sum, each with 1 if added and -1 if subtracted."""
    return _flatten(expr, "add", "sub", ())


def factors(expr: Expr, whole: Collection[Expr] = ()) -> list[tuple[Expr, int]]:
    """The distinct factors of a product, sign aside, each with 1 above the line and -1 below. `whole` stay unsplit."""
    return _flatten(expr, "mul", "div", whole)
