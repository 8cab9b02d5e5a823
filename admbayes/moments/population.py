"""The moments of any arms as NumPy arrays, for any stack of value vectors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from admbayes.integration.rules import GaussHermite, Rule, Sobol
from admbayes.kernels.native import Floats
from admbayes.kernels.program import Program
from admbayes.kernels.tape import Constants, Tape
from admbayes.moments.observations import covariance, observe
from admbayes.moments.subjects import TOLERANCE, Arm


class Moments(NamedTuple):
    """One arm's rows, on the last axis."""

    mean: Floats
    variance: Floats  # of one observation across subjects
    structural: Floats  # the same before residual error
    covariance: Floats | None = None


class NodeMoments(NamedTuple):
    """One arm at one value vector: each node's conditional moments, as (node, row)."""

    weights: Floats
    f: Floats
    m2: Floats
    m3: Floats
    k4: Floats
    linked: Floats | None  # (node, row, row): the covariance of residuals at different rows, where there is any


def fine_rule(arms: Sequence[Arm], budget: int = 20_000) -> Rule:
    """As many nodes as `budget` allows, for moments that are needed once."""
    dimensions = max(len(arm.dimensions) for arm in arms)
    count = min(21, int(budget ** (1 / max(dimensions, 1)) + 1e-9))
    return GaussHermite(count) if count >= 5 else Sobol(2 ** int(np.log2(budget)))


class MomentProgram:
    """`arms` pairs each arm with the position of its source in the layout."""

    def __init__(
        self, arms: Sequence[tuple[Arm, int]], rule: Rule, tolerance: float = TOLERANCE, *, full: bool = False
    ) -> None:
        constants, tapes = Constants(), []
        for arm, source in arms:
            tapes.append(tape := Tape(constants))
            nodes, rows = observe(tape, arm, source, arm.nodes(rule), tolerance)
            tape.probes += [(ref, 1) for ref in (rows.mean, rows.square, rows.noise)]
            tape.probes += [(covariance(nodes, rows), 1)] if full else []
        self.inputs = sorted({position for tape in tapes for position in tape.inputs})
        self._program, self._each = Program(tapes, constants, arms[0][0].layout.n_values), 3 + full

    def __call__(self, values: Floats) -> list[Moments]:
        probed, found = self._program.probe(values), []
        for start in range(0, len(probed), self._each):
            mean, square, noise, *matrix = probed[start : start + self._each]
            structural = np.maximum(square - mean**2, 0)
            found.append(Moments(mean, structural + noise, structural, *matrix))
        return found

    def slopes(self, values: Floats, steps: Floats) -> list[Moments]:
        """The derivatives in each of `inputs`, on the first axis, by central differences of the given `steps`."""
        moves = np.eye(len(values))[self.inputs] * steps
        sizes = 2 * steps[self.inputs]
        return [
            Moments(*(((part[0] - part[1]).T / sizes).T for part in arm if part is not None))
            for arm in self(np.stack([values + moves, values - moves]))
        ]


def node_moments(arm: Arm, source: int, rule: Rule, values: Floats, tolerance: float = TOLERANCE) -> NodeMoments:
    tape, points = Tape(Constants()), arm.nodes(rule)
    nodes, rows = observe(tape, arm, source, points, tolerance, higher=True)
    wanted = rows.f, rows.m2, rows.m3, rows.k4, rows.link, rows.correlation
    tape.probes += [(ref, nodes.count if ref.region % 2 else 1) for ref in wanted if ref]
    probed = iter(Program([tape], tape.constants, len(values)).probe(values))
    f, m2, m3, k4, link, correlation = (next(probed).T if ref else np.zeros(1) for ref in wanted)
    linked = link[:, :, None] * link[:, None] * correlation if rows.link else None
    return NodeMoments(points.weights, f, m2, m3 + 0 * f, k4 + 0 * f, linked)
