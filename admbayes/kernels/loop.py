"""Loops over nodes, compiled to machine code, and the adjoint of any such loop.

Every loop is the C function `f(bases, operands, items, start, stop)`. `bases` holds the address of each region of
memory. For each of `items` rows of `operands`, which are offsets into those regions, it runs nodes `start` to `stop`.
"""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any

from llvmlite import binding as llvm
from numba import types
from numba.core.codegen import get_host_cpu_features

from admbayes.kernels.vector_ir import Printer
from admbayes.model.derivatives import pullback
from admbayes.model.expression import ZERO, Expr, substitute, symbol, symbols, walk

LOOP = types.float64(*[types.int64] * 6)  # a sixth argument tells a loop written in numba to run its adjoint
LANES = 8  # node counts are padded to a multiple of this


class Region(IntEnum):
    """Where an operand lives. Odd regions hold one value per node. The first two carry derivatives, two places on."""

    SCALAR = 0
    ROW = 1
    SCALAR_ADJOINT = 2
    ROW_ADJOINT = 3
    CONSTANT = 4
    TABLE = 5
    SAVED = 7


_REGIONS = {region.name: region for region in Region}
_WORTH_SAVING = {"exp", "log", "log1p", "pow", "expit", "phi", "probit", "lgamma", "sin", "cos", "acos"}


def operand(region: Region, position: int) -> Expr:
    return symbol(region.name, str(position))


def region_of(operand: Expr) -> Region:
    return _REGIONS[operand.kind]


def _adjoint_of(primal: Expr) -> Expr:
    return operand(Region(region_of(primal) + 2), int(primal.name))


def varying(roots: Iterable[Expr]) -> set[Expr]:
    """The parts of `roots` that differ between nodes."""
    found: set[Expr] = set()
    for node in walk(roots):
        if region_of(node) % 2 if node.op == "symbol" else any(arg in found for arg in node.args):
            found.add(node)
    return found


@dataclass(frozen=True)
class Loop:
    """Assignments to operands. Adjoints and scalars are added to, a scalar with the sum over nodes; rows are set."""

    stores: tuple[tuple[Expr, Expr], ...]
    n_operands: int
    over_nodes: bool = True

    def with_adjoint(self, save: bool = True) -> tuple["Loop", "Loop"]:
        """This loop and its adjoint. With `save`, costly values pass between them in extra operands."""
        values = [value for _, value in self.stores]
        inputs = [node for node in symbols(values) if region_of(node) <= Region.ROW]
        seeds = [(value, _adjoint_of(target)) for target, value in self.stores if region_of(target) <= Region.ROW]
        slopes = pullback(seeds, inputs)
        saved: dict[Expr, Expr] = {}
        if save and self.over_nodes:
            forward = varying(values)
            costly = [node for node in walk(slopes) if node.op in _WORTH_SAVING and node in forward]
            trial = {node: operand(Region.SAVED, self.n_operands + i) for i, node in enumerate(costly)}
            used = set(symbols(substitute(slopes, trial)))
            kept = [node for node in costly if trial[node] in used]
            saved = {node: operand(Region.SAVED, self.n_operands + i) for i, node in enumerate(kept)}
            slopes = substitute(slopes, saved)
        count = self.n_operands + len(saved)
        reverse = tuple((_adjoint_of(x), slope) for x, slope in zip(inputs, slopes, strict=True) if slope is not ZERO)
        stores = self.stores + tuple((target, node) for node, target in saved.items())
        return Loop(stores, count, self.over_nodes), Loop(reverse, count, self.over_nodes)


def _width(loop: Loop, n_sums: int) -> int:
    """Two AVX2 registers a value hide latency, unless the running sums would then no longer fit in registers."""
    if not loop.over_nodes:
        return 1
    return LANES if n_sums <= 4 or "+avx512f" in _features() else LANES // 2


def _function(name: str, loop: Loop) -> tuple[str, set[str]]:
    sums = [(target, value) for target, value in loop.stores if region_of(target) % 2 == 0]
    rows = [(target, value) for target, value in loop.stores if region_of(target) % 2]
    out = Printer(_width(loop, len(sums)))
    nodes = walk(value for _, value in loop.stores)
    per_node = varying(nodes)

    def element(pointer: str, index: object) -> str:
        return out.emit(f"getelementptr double, ptr {pointer}, i64 {index}")

    def accumulate(pointer: str, value: str, kind: str) -> None:
        added = out.emit(f"fadd contract {kind} {out.emit(f'load {kind}, ptr {pointer}, align 8')}, {value}")
        out.lines.append(f"store {kind} {added}, ptr {pointer}, align 8")

    out.lines += ["br label %item", "item:", "%i = phi i64 [0, %entry], [%i.next, %finish]"]
    offsets = element("%operands", out.emit(f"mul i64 %i, {loop.n_operands}"))
    pointers = {}
    for place in dict.fromkeys([*(node for node in nodes if node.op == "symbol"), *(t for t, _ in loop.stores)]):
        base = out.emit(f"load ptr, ptr {element('%bases', int(region_of(place)))}")
        pointers[place] = element(base, out.emit(f"load i64, ptr {element(offsets, place.name)}"))
    for node in nodes:
        if node not in per_node:
            if node.op == "symbol":
                out.names[node] = out.broadcast(out.emit(f"load double, ptr {pointers[node]}"))
            out.define(node)

    out.lines += ["br label %node", "node:", "%q = phi i64 [%start, %item], [%q.next, %node]"]
    out.lines += [f"%sum{k} = phi {out.real} [zeroinitializer, %item], [%sum{k}.next, %node]" for k in range(len(sums))]
    for node in nodes:
        if node in per_node:
            if node.op == "symbol":
                out.names[node] = out.emit(f"load {out.real}, ptr {element(pointers[node], '%q')}, align 8")
            out.define(node)
    for k, (_, value) in enumerate(sums):
        out.lines.append(f"%sum{k}.next = fadd contract nsz {out.real} %sum{k}, {out.names[value]}")
    for target, value in rows:
        pointer = element(pointers[target], "%q")
        if region_of(target) == Region.ROW_ADJOINT:
            accumulate(pointer, out.names[value], out.real)
        else:
            out.lines.append(f"store {out.real} {out.names[value]}, ptr {pointer}, align 8")
    more = out.emit(f"icmp slt i64 {out.emit(f'add i64 %q, {out.width}')}, %stop") if loop.over_nodes else "false"
    out.lines += [f"%q.next = add i64 %q, {out.width}", f"br i1 {more}, label %node, label %finish", "finish:"]

    for k, (target, _) in enumerate(sums):
        accumulate(pointers[target], out.lane_sum(f"%sum{k}.next"), "double")
    out.lines += ["%i.next = add i64 %i, 1", "%more = icmp slt i64 %i.next, %items"]
    out.lines += ["br i1 %more, label %item, label %done", "done:", "ret double 0.0"]
    head = f"define double @{name}(ptr %bases, ptr %operands, i64 %items, i64 %start, i64 %stop) nounwind {{\nentry:"
    return "\n".join([head, *out.lines, "}"]), out.declarations


@cache
def _features() -> str:
    return str(get_host_cpu_features())


@cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=_features(), opt=2, jit=True
    )
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


_ADDRESSES: dict[Loop, int] = {}
_COMPILING = threading.Lock()


def address_of(loop: Loop) -> int:
    """The compiled loop. Equal loops share their code, which lives as long as the process."""
    with _COMPILING:
        if loop not in _ADDRESSES:
            name = f"admbayes_loop_{len(_ADDRESSES)}"
            body, declarations = _function(name, loop)
            engine = _engine()
            engine.add_module(llvm.parse_assembly("\n".join([*sorted(declarations), body])))
            engine.finalize_object()
            _ADDRESSES[loop] = engine.get_function_address(name)
        return _ADDRESSES[loop]
