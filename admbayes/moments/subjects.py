"""One arm's subjects on a tape: their parameters, then their states at any times."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from admbayes.errors import InputError
from admbayes.integration.nodes import NodeSet, dimensions_of, node_set
from admbayes.integration.rules import FirstOrder, Rule
from admbayes.kernels.native import Floats
from admbayes.kernels.tape import Nodes, Ref, Tape, bind, is_uniform
from admbayes.model.derivatives import gradient
from admbayes.model.expression import ONE, ZERO, Expr, sqrt, substitute, symbol, symbols
from admbayes.model.structure import ARM_DOSE, TIME
from admbayes.moments.design import Design
from admbayes.moments.equations import OCCASION, Equations, equations_for
from admbayes.moments.folding import Fold, folds
from admbayes.moments.layout import MAX_OCCASIONS, Layout
from admbayes.moments.ode import integrate
from admbayes.moments.regimen import AMOUNT
from admbayes.moments.superposition import closed_form, superpose

TOLERANCE = 1e-4  # of the ODE solver, per step and relative, unless a fit measures that it needs another
_MENDING_TOLERANCE = 1e-9


@lru_cache(maxsize=1024)
def _resolved(
    expressions: tuple[Expr, ...], replacements: tuple[tuple[Expr, Expr], ...]
) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    resolved = substitute(expressions, dict(replacements))
    return tuple(resolved), tuple(symbols(resolved))


class Arm:
    """A design under a model: its equations, and the random effects and covariates that reach its outputs."""

    def __init__(self, layout: Layout, design: Design) -> None:
        self.layout, self.design = layout, design
        structure = layout.structure
        varies = any(block.level == "occasion" for block in structure.eta_blocks)
        self.occasions = design.occasions if varies else ()
        if len(self.occasions) > MAX_OCCASIONS:
            raise InputError(f"{len(self.occasions)} occasions are over the limit of {MAX_OCCASIONS}. Merge some.")
        count = max(len(self.occasions), 1)
        outputs = frozenset(series.output for series in design.series)
        self.equations: Equations = equations_for(structure, outputs, layout.symbolic, count)
        first = design.doses[0] if design.doses else None
        self.first_amount = first.amount if first else 0.0
        size = symbol("covariate", first.per) if first and first.per else ONE
        self.replacements = (*layout.replacements(count), (ARM_DOSE, AMOUNT * size))
        lags = tuple(part.lag for part in self.equations.dosing.values())
        used = _resolved(self.equations.expressions + lags, self.replacements)[1]
        self.etas = tuple(sorted(node.name for node in used if node.kind == "z"))
        sizes = {dose.per for dose in design.doses if dose.per}
        self.covariates = tuple(sorted({node.name for node in used if node.kind == "covariate"} | sizes))
        self.folds: tuple[Fold, ...] = ()
        if design.population and self.covariates:
            alone = tuple(x.names[0] for x in structure.eta_blocks if len(x.names) == 1 and x.level == "subject")
            self.folds = folds(self.equations, design.population, self.covariates, alone, frozenset(sizes))
        self._unfolded = tuple(name for name in self.covariates if name not in [x.covariate for x in self.folds])

    @property
    def dimensions(self) -> tuple[str, ...]:
        return dimensions_of(self.etas, self.design.population, self._unfolded)

    @property
    def is_stepped(self) -> bool:
        """Whether its solution depends on the ODE solver's tolerance."""
        equations = self.equations
        exact = equations.is_linear and equations.has_real_rates
        return bool(equations.states) and not exact and closed_form(equations, self.design.doses) is None

    def nodes(self, rule: Rule) -> NodeSet:
        population = self.design.population if self.covariates else None
        if isinstance(rule, FirstOrder) or not self.folds:
            return node_set(rule, self.etas, population, self.covariates)
        points = node_set(rule, self.etas, population, self._unfolded)
        medians = {fold.covariate: np.full(len(points.weights), fold.median) for fold in self.folds}
        return replace(points, covariates=points.covariates | medians, folded=True)

    def folded_replacements(self) -> tuple[tuple[Expr, Expr], ...]:
        found, extra = dict(self.replacements), dict.fromkeys((fold.eta for fold in self.folds), ZERO)
        for fold in self.folds:
            extra[fold.eta] += (substitute([fold.coefficient], found)[0] * symbol("folded", fold.covariate)) ** 2
        for name, variance in extra.items():
            eta, z = symbol("eta", name), symbol("z", name)
            (sd,), (shift,) = gradient(found[eta], [z]), substitute([found[eta]], {z: 0})
            found[eta] = shift + sqrt(sd * sd + variance) * z
        return tuple(found.items())


class Subjects:
    """Solves an arm at its nodes. Call `finish` once everything that reads their parameters has been recorded."""

    def __init__(
        self, tape: Tape, arm: Arm, source: int, points: NodeSet, tolerance: float = TOLERANCE, spread: float = 1.0
    ) -> None:
        self.arm, self.source, self.points, self.spread = arm, source, points, spread
        self.nodes = Nodes(tape, points.weights)
        self._first_instruction = len(tape.instructions)
        equations, doses, times = arm.equations, arm.design.doses, arm.design.times
        self.states: list[Ref] = []
        self.tables: dict[Expr, Ref] = {}
        if (modes := closed_form(equations, doses)) is not None:
            self.states = superpose(self.nodes, equations, doses, times)
            integrate(self.nodes, equations, doses, (), times, _MENDING_TOLERANCE, (self.states, modes.risk))
        elif equations.observed:
            self.states = integrate(self.nodes, equations, doses, arm.occasions, times, tolerance)

    def at(self, times: Floats) -> tuple[tuple[Expr, ...], list[Ref | Floats]]:
        """The symbols that an output may read, and their values at some of the design's times."""
        index = np.searchsorted(self.arm.design.times, times)
        occasion = np.maximum(np.searchsorted(self.arm.occasions, times, "right") - 1.0, 0)
        clock = self.nodes.tape.constant([times, occasion])
        return (TIME, OCCASION, *self.arm.equations.observed), [clock[0], clock[1], *(x[index] for x in self.states)]

    def _place(self, name: Expr) -> Ref:
        if name.kind in ("z", "covariate"):
            row = self.spread * self.points.z[name.name] if name.kind == "z" else self.points.covariates[name.name]
            self.tables[name] = self.nodes.table(row)
            return self.tables[name]
        if name.kind == "folded":
            return self.nodes.tape.constant(next(fold.sd for fold in self.arm.folds if fold.covariate == name.name))
        if name is AMOUNT:
            return self.nodes.tape.constant(self.arm.first_amount)
        return self.nodes.tape.input(self.arm.layout.position(name, self.source))

    def finish(self) -> None:
        tape, wanted = self.nodes.tape, self.nodes.wanted
        later = tape.instructions[self._first_instruction :]
        del tape.instructions[self._first_instruction :]
        replacements = self.arm.folded_replacements() if self.points.folded else self.arm.replacements
        for uniform in (True, False):
            if group := tuple(expression for expression in wanted if is_uniform(expression) == uniform):
                resolved, names = _resolved(group, replacements)
                arguments = resolved, names, [self._place(name) for name in names]
                tape.record(bind, arguments, None if uniform else self.nodes, [wanted[x] for x in group])
        tape.instructions += later
