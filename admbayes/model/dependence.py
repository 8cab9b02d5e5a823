"""What each node of a model's graph reads, what reads it, and which named quantity it belongs to."""

from collections import defaultdict
from functools import cache

from admbayes.model.expression import Expr, symbol, walk
from admbayes.model.graph import VARYING, roots
from admbayes.model.structure import Structure

LINKS = ("exp", "expit", "phi")


class Dependence:
    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.nodes = walk(roots(structure))
        self.free = frozenset(symbol("theta", theta.name) for theta in structure.thetas if not theta.fixed)
        self.parents: dict[Expr, list[tuple[Expr, int]]] = defaultdict(list)
        self.reads: dict[Expr, frozenset[Expr]] = {}
        for node in self.nodes:
            reads = frozenset([node] if node.op == "symbol" else [])
            for position, arg in enumerate(node.args):
                self.parents[arg].append((node, position))
                reads = self.reads[arg] if reads <= self.reads[arg] else reads | self.reads[arg]
            self.reads[node] = reads
        self.names = {expr: name for name, expr in reversed(structure.definitions) if expr in self.reads}
        self.above = cache(self._above)

    def of_kind(self, node: Expr, *kinds: str) -> frozenset[Expr]:
        return frozenset(read for read in self.reads[node] if read.kind in kinds)

    def estimates(self, node: Expr) -> frozenset[Expr]:
        return self.reads[node] & self.free

    def is_static(self, node: Expr) -> bool:
        """Whether `node` is constant in time."""
        return not self.of_kind(node, *VARYING)

    def is_known(self, node: Expr) -> bool:
        """Whether covariates, the dose and fixed values decide `node`."""
        return self.is_static(node) and not self.estimates(node) and not self.of_kind(node, "eta")

    def is_covariate_term(self, node: Expr) -> bool:
        return self.is_known(node) and bool(self.of_kind(node, "covariate")) and not self.of_kind(node, "dose")

    def _above(self, node: Expr) -> set[Expr]:
        """`node` and everything that reads it."""
        found, stack = {node}, [node]
        while stack:
            new = {parent for parent, _ in self.parents[stack.pop()]} - found
            found |= new
            stack += new
        return found

    def owners(self, node: Expr, coefficients: frozenset[Expr] = frozenset()) -> list[str]:
        """The parameters that `node` is part of: `cl`, rather than `tvcl` below it or `cl / v` above it."""
        holders = [expr for expr in self.nodes if expr in self.names and expr in self.above(node)]
        intercepts = {expr: self.of_kind(expr, "theta") - coefficients for expr in holders if self.is_static(expr)}
        owners: list[Expr] = []
        for expr in filter(intercepts.get, holders):
            below = [owner for owner in owners if expr in self.above(owner)]
            completes = expr.op in LINKS or any(self.reads[owner] < self.reads[expr] for owner in below)
            if not below or (completes and all(intercepts[owner] == intercepts[expr] for owner in below)):
                owners = [owner for owner in owners if owner not in below] + [expr]
        return [self.names[expr] for expr in owners or holders[:1]]
