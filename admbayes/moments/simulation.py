"""Simulated subjects, through the same compiled solvers as the likelihood."""

from typing import NamedTuple

import numpy as np

from admbayes.integration.nodes import NodeSet, sampled_subjects
from admbayes.kernels.loop import LANES
from admbayes.kernels.native import Floats
from admbayes.kernels.program import Program
from admbayes.kernels.tape import Constants, Tape, bind
from admbayes.model.residuals import sample
from admbayes.moments.design import Series
from admbayes.moments.equations import expressions_in
from admbayes.moments.exposure import exposure_grid
from admbayes.moments.subjects import Arm, Subjects


class Simulated(NamedTuple):
    """Arrays are (subject, row), over the rows of the arm's series in turn."""

    observed: Floats
    predicted: Floats  # before residual error
    covariates: dict[str, Floats]


class Simulator:
    """Draws `count` new subjects of an arm on each call. It is not for several threads at once."""

    def __init__(self, arm: Arm, source: int, count: int) -> None:
        self.arm, self.count, self._padded = arm, count, count + -count % LANES
        # Distinct stand-ins give each random effect and covariate a table of its own, which every draw overwrites.
        rows = iter(np.arange(1.0, 1 + len(arm.etas) + len(arm.covariates))[:, None] + np.zeros(self._padded))
        weights = np.zeros(self._padded)
        points = NodeSet(weights, {x: next(rows) for x in arm.etas}, {x: next(rows) for x in arm.covariates})
        tape = Tape(Constants())
        subjects = Subjects(tape, arm, source, points)
        self._wanted = []
        for series in arm.design.series:
            output = arm.equations.outputs[series.output]
            others = [x for x in expressions_in(output.residual) if x.op != "number"]
            self._wanted.append(wanted := tuple(dict.fromkeys([output.prediction, *others])))
            places = subjects.nodes.map(bind, wanted, *subjects.at(arm.design.solved_at(series)))
            tape.probes += [(place, count) for place in places]
        subjects.finish()
        self._tables, self._program = subjects.tables, Program([tape], tape.constants, arm.layout.n_values)

    def __call__(self, values: Floats, rng: np.random.Generator) -> Simulated:
        design = self.arm.design
        drawn = sampled_subjects(self._padded, self.arm.etas, design.population, rng)
        for name, place in self._tables.items():
            self._program.overwrite(place, (drawn.z if name.kind == "z" else drawn.covariates)[name.name])
        probed, observed, predicted = iter(self._program.probe(values)), [], []
        for series, wanted in zip(design.series, self._wanted, strict=True):
            known = {expression: next(probed).T for expression in wanted}
            output, f = self.arm.equations.outputs[series.output], known[wanted[0]]
            solved = np.isfinite(f)
            y = sample(output.residual, known.__getitem__, np.where(solved, f, 0), design.solved_at(series), rng)
            if series.censoring is not None:
                y = np.where(y < series.censoring[0], series.censoring[1], y)
            observed.append(self._reduced(series, np.where(solved, y, np.nan), f))
            predicted.append(self._reduced(series, f, f))
        covariates = {name: column[: self.count] for name, column in drawn.covariates.items()}
        return Simulated(np.hstack(observed), np.hstack(predicted), covariates)

    def _reduced(self, series: Series, y: Floats, f: Floats) -> Floats:
        if series.exposure is None:
            return y if series.baseline is None else y[:, :-1] - y[:, -1:]
        grid = exposure_grid(series.exposure, self.arm.design.doses)
        y = np.where(grid.sampled, y, f)
        return (y @ grid.weights if series.exposure.kind == "auc" else y.max(axis=1))[:, None]


def summarise(observed: Floats, n: Floats) -> tuple[Floats, Floats]:
    """Each row's mean and SD over its first `n` subjects, as when the others have dropped out."""
    present = np.arange(len(observed))[:, None] < np.rint(n)
    count = present.sum(axis=0)
    mean = np.where(present, observed, 0).sum(axis=0) / count
    squares = np.where(present, (observed - mean) ** 2, 0).sum(axis=0)
    return mean, np.sqrt(squares / np.where(count > 1, count - 1, np.nan))
