"""A computation recorded as a list of compiled loops, which can run forwards and then backwards for the gradient.

A formula is a Python function of expressions. `Tape.once` and `Nodes.map` trace it the first time they see it, derive
its adjoint, and from then on only record where its operands live. Operands are arrays of places that broadcast as in
NumPy, so one call records the formula for every time, or pair of times, of an arm. The design is therefore data: new
times, doses or studies need no compile.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from admbayes.kernels.loop import LANES, Loop, Region, address_of, operand
from admbayes.kernels.native import Floats, Ints
from admbayes.model.expression import ZERO, Expr, Operand, lift, substitute, walk

CHUNK = 256  # nodes at a time, so that rows shared between the items of a call stay in the first-level cache


class Ref:
    """An array of places in one region of a tape's memory."""

    __slots__ = ("region", "offsets")

    def __init__(self, region: Region, offsets: Any) -> None:
        self.region, self.offsets = region, np.asarray(offsets)

    def __getitem__(self, index: Any) -> Ref:
        return Ref(self.region, self.offsets[index])

    def __len__(self) -> int:
        return len(self.offsets)

    def __bool__(self) -> bool:
        return True

    @property
    def places(self) -> Ints:
        """Region and offset in one number, as the ODE driver takes them."""
        return 8 * self.offsets + int(self.region)


def join(refs: Sequence[Ref]) -> Ref:
    return Ref(refs[0].region, np.concatenate([ref.offsets.ravel() for ref in refs]))


class Mean(NamedTuple):
    """A formula's result that is a scalar: the weighted mean over nodes of `value`, added to `into` if given."""

    value: Operand
    into: Expr | None = None


def bind(expressions: tuple[Expr, ...], symbols: tuple[Expr, ...], values: list[Expr]) -> list[Expr]:
    """The formula for expressions that are already written, given a value for each of their symbols."""
    return substitute(expressions, dict(zip(symbols, values, strict=True)))


class Instruction(NamedTuple):
    forward: int
    reverse: int
    operands: Ints
    items: int
    nodes: int
    chunk: int


@dataclass(frozen=True)
class _Trace:
    forward: int
    reverse: int
    shared: tuple[Expr, ...]  # the model's own expressions, which the loop takes ready-made
    results: tuple[Region | None, ...]  # None for a result that is added to an operand
    n_saved: int
    single: bool


def split_shared(roots: Sequence[Expr], fixed_kinds: frozenset[str]) -> tuple[list[Expr], list[Expr]]:
    """`roots` rearranged, and the largest parts of them whose symbols are all of `fixed_kinds`."""
    fixed: set[Expr] = set()
    new: dict[Expr, Expr] = {}
    for node in walk(roots):
        if node.kind in fixed_kinds if node.op == "symbol" else all(arg in fixed for arg in node.args):
            fixed.add(node)
            new[node] = node
        elif node.op == "div" and node.args[1] in fixed and node.args[1].op != "number":
            fixed.add(reciprocal := 1 / node.args[1])
            new[node] = new[node.args[0]] * reciprocal
        else:
            new[node] = node.rebuilt([new[arg] for arg in node.args])
    roots = [new[root] for root in roots]
    used = [*roots, *(arg for node in walk(roots) if node not in fixed for arg in node.args)]
    return roots, [node for node in dict.fromkeys(used) if node in fixed and node.op != "number"]


SHARED_KINDS = frozenset({"theta", "eta", "covariate", "dose"})


@cache
def is_uniform(expression: Expr) -> bool:
    """Whether a shared expression is the same at every node."""
    return all(node.op != "symbol" or node.kind == "theta" for node in walk([expression]))


@cache
def _trace(formula: Callable[..., Any], signature: tuple[Any, ...], over_nodes: bool) -> _Trace:
    count = int(over_nodes)  # the weights come first

    def next_operand(region: Region) -> Expr:
        nonlocal count
        count += 1
        return operand(region, count - 1)

    def argument(entry: Any) -> Any:
        if isinstance(entry, Region):
            return next_operand(entry)
        return [argument(item) for item in entry[1]] if entry[0] is list else entry[1]

    returned = formula(*[argument(entry) for entry in signature])
    single = not isinstance(returned, list | tuple) or isinstance(returned, Mean)
    items = [returned] if single else list(returned)
    values, shared = split_shared([lift(i.value if isinstance(i, Mean) else i) for i in items], SHARED_KINDS)
    values = substitute(values, {x: next_operand(Region.SCALAR if is_uniform(x) else Region.ROW) for x in shared})

    weight = operand(Region.TABLE, 0)
    stores: list[tuple[Expr, Expr]] = []
    results: list[Region | None] = []
    for item, value in zip(items, values, strict=True):
        is_mean = isinstance(item, Mean)
        if is_mean and over_nodes:
            value = weight * value.args[0] * value.args[1] if value.op == "mul" else weight * value
        if is_mean and item.into is not None:
            stores += [(item.into, value)] if value is not ZERO else []
            results.append(None)
        else:
            results.append(Region.ROW if over_nodes and not is_mean else Region.SCALAR)
            stores.append((next_operand(results[-1] or Region.SCALAR), value))
    forward, reverse = Loop(tuple(stores), count, over_nodes).with_adjoint()
    return _Trace(
        address_of(forward), address_of(reverse), tuple(shared), tuple(results), forward.n_operands - count, single
    )


class Constants:
    """The numbers that all the tapes of a program read: designs, data, nodes and weights."""

    def __init__(self) -> None:
        self._parts: list[Floats] = []
        self._size = 0
        self._tables: dict[bytes, int] = {}

    def add(self, values: Floats) -> int:
        self._parts.append(values.ravel())
        self._size += values.size
        return self._size - values.size

    def table(self, row: Floats) -> int:
        """Studies mostly share their nodes, so each distinct row is kept once."""
        key = row.tobytes()
        if key not in self._tables:
            self.add(np.zeros(-self._size % LANES))
            self._tables[key] = self.add(row)
        return self._tables[key]

    def array(self) -> Floats:
        return np.concatenate([*self._parts, np.zeros(1)])


class Tape:
    """One self-contained part of a likelihood, such as an arm. Tapes run one after another in the same memory."""

    def __init__(self, constants: Constants) -> None:
        self.constants = constants
        self.instructions: list[Instruction] = []
        self.sizes = {Region.SCALAR: 0, Region.ROW: 0, Region.SAVED: 0}
        self.inputs: dict[int, int] = {}
        self.terms: list[Ref] = []
        self.probes: list[tuple[Ref, int]] = []

    def allocate(self, region: Region, shape: tuple[int, ...] = (), length: int = 1) -> Ref:
        """New places, each `length` long. Scalars start at zero."""
        count = 1
        for extent in shape:
            count *= extent
        start = self.sizes[region]
        self.sizes[region] += count * length
        return Ref(region, np.arange(start, self.sizes[region], length).reshape(shape))

    def input(self, position: int) -> Ref:
        """The entry of the vector of values at `position`."""
        if position not in self.inputs:
            self.inputs[position] = int(self.allocate(Region.SCALAR).offsets)
        return Ref(Region.SCALAR, self.inputs[position])

    def constant(self, values: ArrayLike) -> Ref:
        array = np.asarray(values, float)
        start = self.constants.add(array)
        return Ref(Region.CONSTANT, np.arange(start, start + array.size).reshape(array.shape))

    def once(self, formula: Callable[..., Any], *arguments: Any) -> Any:
        """Record a formula of scalars. Arguments are as for `Nodes.map`."""
        return self.record(formula, arguments, None)

    def record(
        self,
        formula: Callable[..., Any],
        arguments: Sequence[Any],
        nodes: Nodes | None,
        results: Sequence[Ref | None] | None = None,
    ) -> Any:
        """Record a formula over `nodes`, or once. Its results get new places unless `results` gives them."""
        columns = [] if nodes is None else [nodes.weights.offsets]

        def describe(argument: Any) -> Any:
            if isinstance(argument, np.ndarray | np.generic):
                argument = self.constant(argument)
            if isinstance(argument, Ref):
                columns.append(argument.offsets)
                return argument.region
            return (list, tuple(map(describe, argument))) if isinstance(argument, list) else (None, argument)

        trace = _trace(formula, tuple(map(describe, arguments)), nodes is not None)
        columns += [nodes.shared(expression).offsets for expression in trace.shared] if nodes else []
        shape = np.broadcast_shapes(*{column.shape for column in columns})
        stride = 1 if nodes is None else nodes.stride
        results = results or [
            None if region is None else self.allocate(region, shape, stride if region == Region.ROW else 1)
            for region in trace.results
        ]
        columns += [result.offsets for result in results if result is not None]
        columns += [self.allocate(Region.SAVED, shape, stride).offsets for _ in range(trace.n_saved)]
        if columns and 0 not in shape:
            operands = np.empty((*shape, len(columns)), np.int64)
            for position, column in enumerate(columns):
                operands[..., position] = column
            items, count = operands.size // len(columns), 1 if nodes is None else nodes.padded
            chunk = CHUNK if items > 1 and count > 1.5 * CHUNK else count
            self.instructions.append(Instruction(trace.forward, trace.reverse, operands.ravel(), items, count, chunk))
        return results[0] if trace.single else results


class Nodes:
    """A set of weighted nodes on a tape.

    The parts of a formula that hold only the model's parameters and covariates are the same at every time. They are
    noted in `wanted`, for the owner to record once, ahead of all that reads them.
    """

    def __init__(self, tape: Tape, weights: Floats) -> None:
        self.tape = tape
        self.count = len(weights)
        self.padded = self.count + -self.count % LANES
        self.stride = self.padded + (LANES if self.padded % 128 == 0 else 0)  # keeps rows off one cache set
        self._heaviest = int(np.argmax(weights))
        self.weights = Ref(Region.TABLE, tape.constants.table(np.append(weights, np.zeros(self.padded - self.count))))
        self.wanted: dict[Expr, Ref] = {}

    def shared(self, expression: Expr) -> Ref:
        if expression not in self.wanted:
            self.wanted[expression] = self.tape.allocate(Region.SCALAR) if is_uniform(expression) else self.rows()
        return self.wanted[expression]

    def table(self, row: Floats) -> Ref:
        """A known value at each node. The padding copies a central node, where every model is well behaved."""
        padded = np.append(row, np.full(self.padded - self.count, row[self._heaviest]))
        return Ref(Region.TABLE, self.tape.constants.table(padded))

    def rows(self, *shape: int) -> Ref:
        return self.tape.allocate(Region.ROW, shape, self.stride)

    def map(self, formula: Callable[..., Any], *arguments: Any) -> Any:
        """Record a formula at every node; each result is a row, or a scalar where it is wrapped in `Mean`.

        A `Ref` or a NumPy value reaches the formula as a symbol, a list as a list of such, and anything else as it
        is, compiled in.
        """
        return self.tape.record(formula, arguments, self)
