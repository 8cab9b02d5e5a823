"""Every study's likelihood under one population model, as one compiled program."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from admbayes.evidence.study import Study, naming
from admbayes.integration.rules import Rule, rule_from_data
from admbayes.kernels import program as driver
from admbayes.kernels.loop import Region
from admbayes.kernels.native import Floats
from admbayes.kernels.program import Program
from admbayes.kernels.tape import Constants, Mean, Ref, Tape
from admbayes.likelihood.calibrated import Summaries, record_calibrated
from admbayes.likelihood.classic import record_classic, record_joint
from admbayes.likelihood.compiled import CompiledLikelihood
from admbayes.likelihood.groups import Group, group_studies, logged_rows
from admbayes.likelihood.published import record_published
from admbayes.model.expression import Expr, maximum, minimum
from admbayes.model.structure import Structure
from admbayes.moments.layout import Layout
from admbayes.moments.observations import observe
from admbayes.moments.subjects import TOLERANCE


@dataclass(frozen=True)
class Precision:
    """How finely the likelihood is computed: a rule over subjects, and the ODE solver's tolerance.

    Across a posterior, most of a rule's error is a constant and a slope. Given an `anchor`, both are taken from that
    finer precision at `centre`, and the slope holds as far as `reach` along each value.
    """

    rule: Rule
    tolerance: float = TOLERANCE
    anchor: "Precision | None" = None
    centre: tuple[float, ...] = ()
    reach: tuple[float, ...] = ()

    @property
    def plain(self) -> "Precision":
        return Precision(self.rule, self.tolerance)

    def to_data(self) -> dict[str, Any]:
        return {**vars(self), "rule": self.rule.to_data(), "anchor": self.anchor and self.anchor.to_data()}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Precision":
        anchor = data["anchor"] and cls.from_data(data["anchor"])
        return cls(rule_from_data(data["rule"]), data["tolerance"], anchor, tuple(data["centre"]), tuple(data["reach"]))


def _tilt(term: Expr, value: Expr, centre: Expr, reach: Expr, slope: Expr, offset: Expr) -> Mean:
    return Mean(offset + slope * minimum(maximum(value - centre, -reach), reach), term)


def _add(term: Expr, part: Expr) -> Mean:
    return Mean(part, term)


class _CompiledProgram(CompiledLikelihood):
    """A likelihood that can give its terms without working out a gradient."""

    def __init__(self, program: Program, recipe: Callable[[], CompiledLikelihood]) -> None:
        super().__init__(driver.likelihood.address, program.table, program.n_values, program.n_terms, recipe)
        self.program = program

    def terms(self, values: Floats) -> Floats:
        return self.program.terms(values)


class PopulationLikelihood:
    """One term for each group of subjects. `delta` is None to estimate it, or its fixed value."""

    def __init__(
        self,
        structure: Structure,
        studies: Sequence[Study],
        between: Mapping[str, str],
        calibrated: bool,
        delta: float | None = None,
    ) -> None:
        self._arguments = structure, studies, between, calibrated, delta
        self.calibrated, self.delta = calibrated, delta
        estimates_delta = calibrated and delta is None and any(not hasattr(study, "model") for study in studies)
        self.layout = Layout(structure, list(dict.fromkeys(x.name for x in studies)), between, estimates_delta)
        self.groups, self.notes = group_studies(self.layout, studies, calibrated)

    def __reduce__(self) -> tuple[Any, ...]:
        return PopulationLikelihood, self._arguments

    @cached_property
    def summaries(self) -> list[Summaries | None]:
        """What the calibrated likelihood scores in each group; None where it does not apply."""
        structure = self.layout.structure
        return [
            Summaries.of(group.studies, logged_rows(structure, group.studies))
            if self.calibrated and group.publication is None
            else None
            for group in self.groups
        ]

    @cached_property
    def dimensions(self) -> list[tuple[str, ...]]:
        """Each distinct set of dimensions that some arm is integrated over."""
        return list(dict.fromkeys(arm.dimensions for group in self.groups for arm in group.arms))

    @cached_property
    def is_stepped(self) -> bool:
        return any(group.arms[0].is_stepped for group in self.groups)

    def normalisation(self) -> tuple[Floats, Floats]:
        """Each term's temper, and the constant that completes its untempered log density."""
        found = []
        for group, data in zip(self.groups, self.summaries, strict=True):
            if self.calibrated and group.publication is not None:
                projection = group.publication.projection
                found.append((1.0, (projection.log_determinant - projection.rank * math.log(2 * math.pi)) / 2))
            else:
                found.append((data.temper, data.constant) if data else (1.0, 0.0))
        temper, constant = np.array(found).T
        return temper, constant

    def _record(self, tape: Tape, group: Group, data: Summaries | None, precision: Precision) -> list[Ref]:
        """A group's term; if calibrated, also its residuals and, unless it is published, their covariance."""
        arms = [
            observe(tape, arm, group.source, arm.nodes(precision.rule), precision.tolerance, higher=data is not None)
            for arm in group.arms
        ]
        publication = group.publication
        if data is not None:
            delta = tape.input(self.layout.positions["delta"]) if self.delta is None else float(self.delta)
            return list(record_calibrated(*arms[0], data, delta))
        if publication is not None and self.calibrated:
            return list(record_published(publication, arms))
        if publication is not None:
            moments = zip(arms, publication.strata, publication.means, publication.covariances, strict=True)
            parts = [record_joint(*arm, stratum.n, mean, matrix) for arm, stratum, mean, matrix in moments]
        else:
            nodes, rows = arms[0]
            parts = [
                record_classic(nodes, rows.select(at), x) for x, at in zip(group.studies, group.rows(), strict=True)
            ]
        term = tape.allocate(Region.SCALAR)
        tape.once(_add, term, Ref(Region.SCALAR, [part.offsets for part in parts]))
        return [term]

    def program(self, precision: Precision, *, residuals: bool = False) -> Program:
        """With `residuals`, it probes all but the term of what `_record` lists, group by group."""
        constants, tapes, size = Constants(), [], self.layout.n_values
        for group, data in zip(self.groups, self.summaries, strict=True):
            tapes.append(tape := Tape(constants))
            with naming(group.studies[0].place):
                term, *rest = self._record(tape, group, data, precision)
            tape.terms.append(term)
            tape.probes += [(ref, 1) for ref in rest] if residuals else []
        plain = Program(tapes, constants, size)
        if precision.anchor is None:
            return plain

        centre, reach, finer = np.array(precision.centre), np.array(precision.reach), self.program(precision.anchor)
        for index, tape in enumerate(tapes):
            if at := list(tape.inputs):
                (value, slope), (fine_value, fine_slope) = (x.gradient(centre, index) for x in (plain, finer))
                inputs, offset = Ref(Region.SCALAR, list(tape.inputs.values())), (fine_value - value) / len(at)
                tape.once(
                    _tilt, tape.terms[0], inputs, centre[at], reach[at], (fine_slope - slope)[at], np.float64(offset)
                )
        return Program(tapes, constants, size)

    def compiled(self, precision: Precision) -> CompiledLikelihood:
        return _CompiledProgram(self.program(precision), partial(PopulationLikelihood.compiled, self, precision))

    def largest_node_count(self, rule: Rule) -> int:
        return max(len(arm.nodes(rule).weights) for group in self.groups for arm in group.arms[:1])


def finer_tolerance(precision: Precision) -> Precision:
    return replace(precision, tolerance=max(precision.tolerance / 30, 1e-11))
