"""A model's equations, cut down to what an arm observes and sorted by how they can be solved."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from admbayes.kernels.tape import SHARED_KINDS
from admbayes.model.derivatives import gradient
from admbayes.model.expression import (
    ZERO,
    Expr,
    apply,
    lift,
    maximum,
    substitute,
    symbol,
    symbols,
    walk,
    where,
)
from admbayes.model.structure import TIME, Compartment, Output, Structure

OCCASION = symbol("occasion")
STEPWISE = {"lt", "le", "eq", "floor", "min", "max", "abs"}


def eta_on(occasion: int, name: str) -> Expr:
    """An inter-occasion random effect's own symbol on each occasion."""
    return symbol("eta", f"{name}#{occasion + 1}" if occasion else name)


def expressions_in(item: Any) -> list[Expr]:
    """Every expression among the fields of a compartment, output or residual."""
    if isinstance(item, Expr):
        return [item]
    if hasattr(item, "__dataclass_fields__"):
        item = tuple(getattr(item, field.name) for field in fields(item))
    return [found for part in item for found in expressions_in(part)] if isinstance(item, tuple) else []


def _mapped(item: Any, change: Callable[[Expr], Expr]) -> Any:
    if isinstance(item, Expr):
        return change(item)
    if hasattr(item, "__dataclass_fields__"):
        return replace(item, **{field.name: _mapped(getattr(item, field.name), change) for field in fields(item)})
    return tuple(_mapped(part, change) for part in item) if isinstance(item, tuple) else item


def is_shared(expression: Expr) -> bool:
    """Whether an expression stays the same throughout a subject's profile."""
    return all(node.kind in SHARED_KINDS for node in symbols([expression]))


def _reading(roots: Iterable[Expr], names: Collection[Expr]) -> set[Expr]:
    """The parts of `roots` that depend on any of `names`."""
    found: set[Expr] = set()
    for node in walk(roots):
        if node in names or any(arg in found for arg in node.args):
            found.add(node)
    return found


def _tolerant(expression: Expr) -> Expr:
    """An empty compartment may come out of a solver a rounding error below zero, where a root or power has no value."""
    of_states = _reading([expression], symbols([expression], "state"))
    new: dict[Expr, Expr] = {}
    for node in walk([expression]):
        args = [new[arg] for arg in node.args]
        whole = node.op == "pow" and args[1].op == "number" and args[1].value.is_integer()
        if node.op in ("pow", "sqrt") and node.args[0] in of_states and not whole:
            args[0] = maximum(args[0], 0)
        new[node] = node.rebuilt(args)
    return new[expression]


@dataclass(frozen=True, eq=False)
class Equations:
    compartments: tuple[Compartment, ...]  # those that an output depends on
    outputs: dict[str, Output]
    dosing: dict[str, Compartment]  # every compartment, since a dose anywhere sets the time after dose

    @cached_property
    def states(self) -> list[Expr]:
        return [symbol("state", compartment.name) for compartment in self.compartments]

    @cached_property
    def rhs(self) -> list[Expr]:
        return [compartment.derivative for compartment in self.compartments]

    @cached_property
    def expressions(self) -> tuple[Expr, ...]:
        return tuple(expressions_in((*self.compartments, *self.outputs.values())))

    @cached_property
    def observed(self) -> list[Expr]:
        """The states and dose histories that the outputs read."""
        kinds = ("state", "last_dose_time", "last_dose_amount")
        return [node for node in symbols(expressions_in(tuple(self.outputs.values()))) if node.kind in kinds]

    @cached_property
    def jacobian(self) -> list[list[Expr]]:
        return [gradient(slope, self.states) for slope in self.rhs]

    @cached_property
    def components(self) -> list[list[int]]:
        """The sets of compartments that feed each other, each after all that feed it."""
        if not self.states:
            return []
        reads = np.array([[state in set(symbols([slope])) for state in self.states] for slope in self.rhs])
        _, label = connected_components(reads, connection="strong")
        upstream = reads | np.eye(len(reads), dtype=bool)
        for _ in range(len(reads).bit_length()):
            upstream = upstream @ upstream
        groups = [np.flatnonzero(label == group).tolist() for group in range(label.max() + 1)]
        return sorted(groups, key=lambda group: upstream[group[0]].sum())

    @cached_property
    def is_linear(self) -> bool:
        """Linear in the states, with coefficients and inflows that change only at events."""
        of_states = _reading(self.rhs, self.states)
        stepwise = any(node.op in STEPWISE for node in of_states)
        constant = not symbols((entry for row in self.jacobian for entry in row), "state")
        return constant and not stepwise and TIME not in symbols(self.switched_rhs)

    @cached_property
    def has_real_rates(self) -> bool:
        """Whether compartments exchange only in pairs that form trees, as around a central compartment."""
        for group in self.components:
            links = {(i, j) for i in group for j in group if i != j and self.jacobian[i][j] is not ZERO}
            if len(links) != 2 * (len(group) - 1) or any((j, i) not in links for i, j in links):
                return False
        return True

    @cached_property
    def switches(self) -> dict[Expr, tuple[Expr, bool]]:
        """Each comparison of time with a fixed quantity: when it flips, and whether it is true before that."""
        return {
            node: (node.args[node.args[0] is TIME], node.args[0] is TIME)
            for node in walk(self.rhs)
            if node.op in ("lt", "le") and TIME in node.args and is_shared(node.args[node.args[0] is TIME])
        }

    @cached_property
    def switched_rhs(self) -> list[Expr]:
        """The right-hand side with each switch as an input that an event flips, so that no step straddles one."""
        return substitute(self.rhs, {node: symbol("switch", str(i)) for i, node in enumerate(self.switches)})


@lru_cache(maxsize=256)
def equations_for(structure: Structure, outputs: frozenset[str], free: frozenset[str], occasions: int) -> Equations:
    """The equations behind `outputs`, with every theta that is not in `free` written as its number."""
    replacements = {symbol("theta", t.name): lift(t.value) for t in structure.thetas if t.name not in free}
    for block in structure.eta_blocks:
        for name in block.names if block.level == "occasion" else ():
            value = eta_on(0, name)
            for occasion in range(1, occasions):
                value = where(apply("eq", OCCASION, occasion), eta_on(occasion, name), value)
            replacements[eta_on(0, name)] = value

    def prepared(item: Any) -> Any:
        return _mapped(item, lambda expression: _tolerant(substitute([expression], replacements)[0]))

    wanted = {output.name: prepared(output) for output in structure.outputs if output.name in outputs}
    dosing = {compartment.name: prepared(compartment) for compartment in structure.compartments}
    needed: set[str] = set()
    frontier = expressions_in(tuple(wanted.values()))
    while frontier:
        found = {node.name for node in symbols(frontier, "state")} - needed
        needed |= found
        frontier = [dosing[name].derivative for name in found]
    return Equations(tuple(part for name, part in dosing.items() if name in needed), wanted, dosing)
