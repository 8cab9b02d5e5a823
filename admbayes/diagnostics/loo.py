"""Leave-one-study-out: the density of each source's data with everything that is its own integrated out.

That means its exchangeable effects, and any parameter that no other source informs, such as a trial's baseline. Each
is given a standard normal coordinate, and integrated by Gauss-Hermite quadrature around its conditional mode.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from admbayes.diagnostics.sensitivity import by_prior
from admbayes.errors import InputError
from admbayes.inference.curvature import Layout
from admbayes.inference.importance import log_sum_exp
from admbayes.inference.mode import Mode
from admbayes.inference.space import Space
from admbayes.kernels.native import Floats

NODES = {1: 9, 2: 5, 3: 3, 4: 3}  # per dimension; beyond these, random pairs
NUMBERS_AT_ONCE = 2_000_000
NEAR_ENOUGH = 0.1  # the squared distance from a mode, in its SDs


def _rule(width: int) -> tuple[Floats, Floats]:
    """Nodes and log weights for a standard normal."""
    if width > max(NODES):
        half = np.linalg.qr(np.random.default_rng(0).standard_normal((max(48, 4 * width), width)))[0]
        nodes = math.sqrt(len(half)) * np.vstack([half, -half])
        return nodes, np.full(len(nodes), -math.log(len(nodes)))
    nodes, weights = np.polynomial.hermite_e.hermegauss(NODES[width])
    grid = np.array(list(itertools.product(range(len(nodes)), repeat=width)))
    return nodes[grid], np.log(weights / weights.sum())[grid].sum(axis=1)


class HeldOut:
    """The log density of each source given the shared parameters alone."""

    def __init__(self, mode: Mode) -> None:
        self.problem, self.space = mode.problem, Space(mode.problem)
        self.source_of, sources = pd.factorize(np.array(self.problem.terms.sources, object))
        self.sources = [str(source) for source in sources]
        layout, size = Layout.of(self.space, mode.point, dense_up_to=0), self.space.size
        own: dict[str, list[int]] = {source: [] for source in self.sources}
        for source, row in zip(layout.sources, layout.own, strict=True):
            own[source] += row[row < size].tolist()
        self.own_parameters = sorted(i for members in own.values() for i in members)
        for g, j in np.argwhere(self.space.active):
            own.get(self.problem.effects.groups[g], []).append(size + g * self.space.shape[1] + j)
        self.width = max(map(len, own.values()))
        self.used = np.arange(self.width) < np.array([len(members) for members in own.values()])[:, None]
        self.index = np.array([i for members in own.values() for i in members], int)
        self.priors = {}
        for prior, members in by_prior(self.problem).items():
            if (columns := np.flatnonzero(np.isin(self.index, members))).size:
                if prior.flat:
                    raise InputError(
                        f"Only one study informs {self.space.names[self.index[columns[0]]]}, and its prior is flat, "
                        "so the others cannot predict that study. Give it a proper prior."
                    )
                self.priors[prior] = columns

    def sole_sources(self, values: Floats) -> dict[int, str]:
        """The parameters that one source alone informs, with that source. `values` is any draw.

        They are its own, and the SDs of effects that no other source reads.
        """
        owners = np.repeat(self.sources, self.used.sum(axis=1)).tolist()
        sole = {i: source for i, source in zip(self.index.tolist(), owners, strict=True) if i < self.space.size}
        terms, size = self.problem.likelihood(values)[2], self.space.size
        for i in np.unique(self.space.scale_pairs[:, 1]).tolist():
            moved = values.copy()
            moved[i] *= 0.99
            moved[size:] += (self.space.effect_sds(moved) - self.space.effect_sds(values)).ravel()
            if len(readers := np.unique(self.source_of[self.problem.likelihood(moved)[2] != terms])) == 1:
                sole[i] = self.sources[readers[0]]
        return sole

    def _by_source(self, terms: Floats) -> Floats:
        totals = np.zeros((len(self.sources), len(terms)))
        np.add.at(totals, self.source_of, terms.T)
        return np.nan_to_num(totals.T, nan=-np.inf, neginf=-np.inf)

    def _place(self, values: Floats, sds: Floats, local: Floats) -> tuple[Floats, Floats]:
        """The value vectors at standard coordinates `local`, and the slope of each own value in its coordinate."""
        scores, slopes, values = local[:, self.used], sds.copy(), values.copy()
        own = scores * sds
        for prior, columns in self.priors.items():
            own[:, columns], slopes[:, columns] = prior.from_normal_scores(scores[:, columns])
        values[:, self.index] = own
        return values, slopes

    def _joint(self, values: Floats, sds: Floats, local: Floats) -> tuple[Floats, Floats]:
        values, slopes = self._place(values, sds, local)
        gradients, terms = self.problem.likelihood.gradients_and_terms(values)
        gradient = -local
        gradient[:, self.used] += np.nan_to_num(gradients[:, self.index] * slopes, posinf=0, neginf=0)
        return self._by_source(terms) - 0.5 * np.square(local).sum(axis=2), gradient

    def _modes(self, values: Floats, sds: Floats, local: Floats) -> tuple[Floats, Floats]:
        """Each source's conditional mode and a root of its covariance there, by Newton's method."""
        centres, roots = local.copy(), np.empty((*local.shape, self.width))
        rows, (joint, gradient) = np.arange(len(values)), self._joint(values, sds, local)
        for _ in range(30):
            moved = [self._joint(values[rows], sds[rows], local + 1e-6 * unit)[1] for unit in np.eye(self.width)]
            curvature = (gradient[..., None] - np.stack(moved, axis=-1)) / 1e-6
            eigenvalues, vectors = np.linalg.eigh((curvature + curvature.swapaxes(2, 3)) / 2)
            root = roots[rows] = vectors / np.sqrt(abs(eigenvalues).clip(0.5))[..., None, :]
            white = np.einsum("nsij,nsi->nsj", root, gradient)
            step, distance = np.einsum("nsij,nsj->nsi", root, white) * self.used, np.square(white).sum(axis=2)
            far = distance.max(axis=1) >= NEAR_ENOUGH
            centres[rows] = local + step * (distance < NEAR_ENOUGH)[..., None]
            rows, local, step, joint, gradient = (x[far] for x in (rows, local, step, joint, gradient))
            if not len(rows):
                break
            waiting = distance[far] > 0.01
            for length in (1.0, 0.3, 0.1, 0.01):
                if (some := waiting.any(axis=1)).any():
                    trial, reached, pull = local + length * step, np.full_like(joint, np.nan), np.empty_like(gradient)
                    reached[some], pull[some] = self._joint(values[rows[some]], sds[rows[some]], trial[some])
                    better = waiting & (reached >= joint)
                    local[better], joint[better], gradient[better] = trial[better], reached[better], pull[better]
                    waiting &= ~better
        return centres, roots

    def _scored(self, values: Floats) -> Floats:
        terms, about = self.problem.likelihood.terms(values), self.problem.terms
        return np.array([self._by_source(terms), self._by_source(terms / about.temper + about.constant)])

    def _integrate(self, values: Floats) -> Floats:
        sds = np.hstack(
            [np.ones((len(values), self.space.size)), self.space.effect_sds(values).reshape(len(values), -1)]
        )
        sds = sds[:, self.index]
        local, scores = np.zeros((len(values), *self.used.shape)), (values[:, self.index] / sds)
        scores = np.where(self.index >= self.space.size, scores.clip(-4, 4), scores)
        for prior, columns in self.priors.items():
            scores[:, columns] = prior.normal_scores(scores[:, columns])
        # A draw scatters around its conditional mode. Its regression on the shared parameters is a nearer start.
        shared = np.delete(values[:, : self.space.size], self.own_parameters, axis=1)
        shared = np.linalg.qr(np.column_stack([np.ones(len(values)), shared]))[0]
        local[:, self.used] = shared @ (shared.T @ scores)
        centre, root = self._modes(values, sds, local)
        total = np.full((2, *centre.shape[:2]), -np.inf)
        for node, log_weight in zip(*_rule(self.width), strict=True):
            local = centre + root @ node
            correction = log_weight + 0.5 * (node @ node - np.square(local).sum(axis=2))
            total = np.logaddexp(total, self._scored(self._place(values, sds, local)[0]) + correction)
        return total + np.linalg.slogdet(root)[1]

    def __call__(self, values: Floats) -> Floats:
        """Two arrays shaped (draw, source): the density as the posterior weighs it, and the untempered one."""
        if not self.width:
            return self._scored(values)
        blocks = math.ceil(len(values) * len(self.sources) * self.width**2 / NUMBERS_AT_ONCE)
        return np.concatenate([self._integrate(block) for block in np.array_split(values, blocks)], axis=1)


def expected_log_density(log_densities: Floats, log_weights: Floats | None = None) -> float:
    return float(log_sum_exp(log_densities + (-math.log(len(log_densities)) if log_weights is None else log_weights)))


@dataclass(frozen=True, repr=False)
class LeaveOneOut:
    """`pointwise` has each study's `elpd`, effective parameters `p`, `pareto_k` and `method`. `estimates` has the
    posterior means without each study, and `influence` their shift from the full fit's, in posterior SDs. Both are
    NaN for the quantities that `only_source` lists under a study, of which the others say nothing."""

    pointwise: pd.DataFrame
    estimates: pd.DataFrame
    influence: pd.DataFrame
    warnings: list[str]
    only_source: dict[str, list[str]]

    @property
    def elpd(self) -> float:
        return float(self.pointwise["elpd"].sum(skipna=False))

    @property
    def se(self) -> float:
        return math.sqrt(len(self.pointwise) * self.pointwise["elpd"].var())

    @property
    def p(self) -> float:
        return float(self.pointwise["p"].sum(skipna=False))

    def plot(self) -> Any:
        """A Figure of each study's influence on each estimate."""
        from admbayes.plots.sensitivity import influence

        return influence(self.influence)

    def __repr__(self) -> str:
        shifts = self.influence.abs().fillna(0)
        table = self.pointwise.assign(most_moved=shifts.idxmax(axis=1), by_sds=shifts.max(axis=1))
        head = f"Leave-one-study-out: elpd {self.elpd:.2f} (SE {self.se:.2f}), effective parameters {self.p:.1f}"
        rows = table.to_string(float_format="{:.2f}".format, max_rows=80)
        alone = [f"Only {source} informs {', '.join(names)}." for source, names in self.only_source.items()]
        return "\n".join([head, rows, *alone[:20], *(f"WARNING: {line}" for line in self.warnings)])
