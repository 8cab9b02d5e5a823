"""Simulated subjects, through the same compiled solvers as the likelihood."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from admbayes.integration.nodes import NodeSet, sampled_subjects
from admbayes.kernels.loop import LANES
from admbayes.kernels.native import Floats
from admbayes.kernels.program import Program
from admbayes.kernels.tape import Constants, Tape, bind
from admbayes.model.expression import Expr
from admbayes.model.residuals import moments, sample
from admbayes.moments.design import Series
from admbayes.moments.equations import expressions_in
from admbayes.moments.exposure import exposure_grid
from admbayes.moments.population import MomentProgram, fine_rule
from admbayes.moments.subjects import TOLERANCE, Arm, Subjects

_BLOCK = 512  # subjects solved at once
_NUMBERS = 400_000  # held at once for one expression, before they are reduced to rows
_MOST_SUBJECTS = 1_000  # simulated for one summary
_LARGEST_COUNT = 1e12  # NumPy refuses a Poisson mean near 2**63, which a wide prior can reach


class Simulated(NamedTuple):
    """Arrays are (..., subject, row), over the rows of the arm's series in turn; NaN where nothing was solved."""

    observed: Floats
    predicted: Floats  # each subject's own mean, free of residual error
    covariates: dict[str, Floats]  # (..., subject)


class Simulator:
    """Solves `count` subjects of an arm at each of a stack of value vectors. It is not for several threads at once."""

    def __init__(self, arm: Arm, source: int, count: int, tolerance: float = TOLERANCE) -> None:
        self.arm, self.count = arm, count
        self._blocks = -(-count // max(LANES, min(_BLOCK, _NUMBERS // len(arm.design.times))))
        size = -(-count // self._blocks)
        self._size = size + -size % LANES
        # Distinct stand-ins give each random effect and covariate a table of its own, which every block overwrites.
        rows = iter(np.arange(1.0, 1 + len(arm.etas) + len(arm.covariates))[:, None] + np.zeros(self._size))
        points = NodeSet(
            np.zeros(self._size), {x: next(rows) for x in arm.etas}, {x: next(rows) for x in arm.covariates}
        )
        tape = Tape(Constants())
        subjects = Subjects(tape, arm, source, points, tolerance)
        self._wanted, self._means, self._grids = [], [], []
        for series in arm.design.series:
            output = arm.equations.outputs[series.output]
            self._means.append(mean := moments(output.residual, output.prediction).mean)
            others = [x for x in expressions_in(output.residual) if x.op != "number"]
            self._wanted.append(wanted := tuple(dict.fromkeys([output.prediction, mean, *others])))
            places = subjects.nodes.map(bind, wanted, *subjects.at(arm.design.solved_at(series)))
            tape.probes += [(place, self._size) for place in places]
            self._grids.append(series.exposure and exposure_grid(series.exposure, arm.design.doses))
        subjects.finish()
        self._tables, self._program = subjects.tables, Program([tape], tape.constants, arm.layout.n_values)

    def __call__(self, values: Floats, rng: np.random.Generator, noise: np.random.Generator | None = None) -> Simulated:
        """New subjects for every value vector. Residual errors come from `noise`, if it is given."""
        shape, population = (*values.shape[:-1], self.count), self.arm.design.population
        drawn = sampled_subjects(int(np.prod(shape)), self.arm.etas, population, rng)
        observed, predicted = self._rows(values, drawn, noise or rng)
        return Simulated(observed, predicted, {name: x.reshape(shape) for name, x in drawn.covariates.items()})

    def predicted(self, values: Floats, subjects: NodeSet) -> Floats:
        """These `count` subjects' own means at every value vector, as (..., subject, row)."""
        return self._rows(values, subjects, None)[1]

    def _solved(self, stack: Floats, subjects: NodeSet) -> Iterator[list[Floats]]:
        """Each probed expression as (subject, time), for some blocks at a time. Padding repeats a block's subjects."""
        places = np.arange(self._blocks * self._size).reshape(self._blocks, -1)
        columns = [
            (subjects.z if name.kind == "z" else subjects.covariates)[name.name].reshape(-1, self.count)
            for name in self._tables
        ]
        runs, at_once = len(stack) * self._blocks, max(1, _NUMBERS // (self._size * len(self.arm.design.times)))
        for first in range(0, runs, at_once):
            draw, block = np.divmod(np.arange(first, min(first + at_once, runs)), self._blocks)
            rows = np.empty((len(draw), len(columns), self._size))
            for index, column in enumerate(columns):
                rows[:, index] = column[draw[:, None] % len(column), places[block] % self.count]
            probed = self._program.probe(stack[draw], list(self._tables.values()), rows)
            yield [part.mT[places[block] < self.count] for part in probed]

    def _rows(self, values: Floats, subjects: NodeSet, rng: np.random.Generator | None) -> tuple[Floats, Floats]:
        observed, predicted = [], []
        stack = values.reshape(int(np.prod(values.shape[:-1])), values.shape[-1])
        with np.errstate(all="ignore"):
            for parts in map(iter, self._solved(stack, subjects)):
                known = [{expression: next(parts) for expression in wanted} for wanted in self._wanted]
                means = [each[mean] for each, mean in zip(known, self._means, strict=True)]
                predicted.append(self._reduced(means, means))
                if rng is not None:
                    noisy = [self._measured(*pair, rng) for pair in zip(self.arm.design.series, known, strict=True)]
                    observed.append(self._reduced(noisy, means))
        shape = (*values.shape[:-1], self.count, -1)
        smooth = np.concatenate(predicted).reshape(shape)
        return np.concatenate(observed).reshape(shape) if observed else smooth, smooth

    def _measured(self, series: Series, known: dict[Expr, Floats], rng: np.random.Generator) -> Floats:
        output = self.arm.equations.outputs[series.output]
        solved = np.logical_and.reduce([np.isfinite(part) for part in known.values()])
        if output.residual.family in ("pois", "nbinom"):
            solved &= known[output.prediction] < _LARGEST_COUNT
        if not solved.all():
            known = {expression: np.where(solved, part, 0.5) for expression, part in known.items()}
        y = sample(output.residual, known.__getitem__, known[output.prediction], self.arm.design.solved_at(series), rng)
        if series.censoring is not None:
            y = np.where(y < series.censoring[0], series.censoring[1], y)
        return np.where(solved, y, np.nan)

    def _reduced(self, measured: list[Floats], means: list[Floats]) -> Floats:
        rows = []
        for series, grid, y, mean in zip(self.arm.design.series, self._grids, measured, means, strict=True):
            if series.exposure and grid:
                y = np.where(grid.sampled, y, mean) if y is not mean else y
                y = (y @ grid.weights if series.exposure.kind == "auc" else y.max(axis=1))[:, None]
            elif series.baseline is not None:
                y = (y[:, :-1] - y[:, -1:]) * (series.times != series.baseline)
            rows.append(y)
        return np.hstack(rows)


def summarise(observed: Floats, n: Floats) -> tuple[Floats, Floats]:
    """Each row's mean and SD over its first `n` subjects, as when the others have dropped out."""
    present = np.arange(observed.shape[-2])[:, None] < np.rint(n)
    count = present.sum(axis=0)
    with np.errstate(all="ignore"):
        mean = np.where(present, observed, 0).sum(axis=-2) / count
        squares = np.where(present, (observed - mean[..., None, :]) ** 2, 0).sum(axis=-2)
        return mean, np.sqrt(squares / np.where(count > 1, count - 1, np.nan))


def sample_summaries(
    arm: Arm,
    source: int,
    values: Floats,
    n: Floats,
    rng: np.random.Generator,
    mean_se: Floats | None = None,
    *,
    residual: bool = True,
) -> tuple[Floats, Floats]:
    """The means and SDs, as (draw, row), of one new sample of `n` subjects for each value vector.

    A very large sample is a smaller one, shrunk towards the population's moments until it has the larger one's
    standard errors. A mean with a `mean_se` is rescaled in the same way, to that standard error.
    """
    n = np.maximum(np.rint(n), 1)
    used = np.ceil(n * min(1, _MOST_SUBJECTS / n.max()) - 1e-9)
    simulator = Simulator(arm, source, int(used.max()))
    batches = np.array_split(values, min(len(values), 1 + len(values) * simulator.count * len(n) // _NUMBERS))
    samples = (simulator(batch, rng) for batch in batches)
    parts = [summarise(x.observed if residual else x.predicted, used) for x in samples]
    mean, sd = map(np.concatenate, zip(*parts, strict=True))
    stated = np.full(len(n), np.nan) if mean_se is None else mean_se
    if (used == n).all() and np.isnan(stated).all():
        return mean, sd
    exact = MomentProgram([(arm, source)], fine_rule([arm], 2_048))(values)[0]
    with np.errstate(all="ignore"):
        spread, shrink = np.sqrt(exact.variance), np.sqrt(used / n)
        rescale = np.where(stated > 0, stated * np.sqrt(used) / np.where(spread > 0, spread, np.inf), shrink)
        return exact.mean + rescale * (mean - exact.mean), spread + shrink * (sd - spread)
