"""Coordinates in which a posterior is close to standard normal, and its density in them.

The parameters are `centre + W bend(z)`, where W is a root of their covariance and `bend` straightens a skewed
direction. Each group's likelihood is near a quadratic in its effects b, with curvature H and gradient
`g - C (u - centre)` at b = 0. With P = H + diag(1 / sd^2) = L L',

    b = P^-1 (g - C (u - centre)) + L^-T e

makes e standard normal whatever the SDs are: centred for a large study, non-centred for a small one, and no funnel.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from admbayes.inference.curvature import Layout, Root, differences
from admbayes.inference.laplace import Loss, invert_factors
from admbayes.inference.space import Space, constrain, effect_sds, log_likelihood, pull_through_sds
from admbayes.kernels.native import Floats, Ints, Table, compiled, floats, ints

HEADER, CENTRE, BENDS, TARGETS, ORIGINS, WEIGHTS, PULLS, CURVATURES, ACTIVE = range(9)
_LOG_2 = math.log(2.0)

type Entries = tuple[Ints, Ints, Floats]


@compiled
def _bend(z: float, bend: float) -> tuple[float, float, float]:
    """A map that is linear on one side and logarithmic on the other, with its slope and its log slope's slope.

    It is the log of a softplus, so it turns the wall in the log of a half-normal back into a normal tail.
    """
    w = 2 * _LOG_2 * bend * z
    small = math.exp(-abs(w))
    softplus, sigmoid = max(w, 0.0) + math.log1p(small), (1.0 if w > 0 else small) / (1 + small)
    ratio = sigmoid / softplus
    return math.log(softplus / _LOG_2) / bend, 2 * _LOG_2 * ratio, 2 * _LOG_2 * bend * (1 - sigmoid - ratio)


@compiled
def log_density(table: int, white: Floats, values: Floats, gradient: Floats) -> float:
    """The log posterior at `white`. Writes the values, and the gradient; with no room for that, the values alone."""
    space, centre, bends = ints(table, HEADER)[0], floats(table, CENTRE), floats(table, BENDS)
    targets, origins, weights = ints(table, TARGETS), ints(table, ORIGINS), floats(table, WEIGHTS)
    pulls, first = floats(table, PULLS), len(centre)
    # One list of sparse entries carries bend(z) to u - centre, and that to each group's gradient.
    linear, work = np.zeros(2 * first + len(pulls)), np.empty((5, first))
    point, slopes, prior_pull, stretch, stretch_pull = work[0], work[1], work[2], work[3], work[4]
    total = 0.0
    for i in range(first):
        linear[i], stretch[i], stretch_pull[i] = white[i], 1.0, 0.0
        if bends[i] != 0:
            linear[i], stretch[i], stretch_pull[i] = _bend(white[i], bends[i])
            total += math.log(stretch[i])
    for k in range(len(weights)):
        linear[targets[k]] += weights[k] * linear[origins[k]]
    for i in range(first):
        point[i] = centre[i] + linear[first + i]
    total += constrain(space, point, values, slopes, prior_pull)

    sds = effect_sds(space, values)
    groups, width = sds.shape
    active = ints(table, ACTIVE)
    inverses, means, shifted = np.empty((groups, width, width)), np.empty(sds.shape), np.empty(sds.shape)
    standard = np.zeros(sds.shape)
    total -= invert_factors(floats(table, CURVATURES).reshape(inverses.shape), sds, inverses)
    for s in range(groups):
        at = s * width
        for i in range(width):
            mean = 0.0
            for j in range(i + 1):
                mean += inverses[s, i, j] * sds[s, j] * (pulls[at + j] + linear[2 * first + at + j])
            means[s, i], shifted[s, i] = mean, mean + (white[active[at + i]] if active[at + i] >= 0 else 0.0)
            for j in range(i + 1):
                standard[s, j] += inverses[s, i, j] * shifted[s, i]
        for j in range(width):
            values[first + at + j] = sds[s, j] * standard[s, j]
            total -= 0.5 * standard[s, j] ** 2
    if len(gradient) == 0:
        return total

    pull = np.empty(len(values))
    total += log_likelihood(space, values, pull)
    back, by_log_sd, by_noise = np.zeros(len(linear)), np.zeros(width), np.empty(width)
    for s in range(groups):
        at = s * width
        for i in range(width):
            by_noise[i] = 0.0
            for j in range(i + 1):
                if active[at + j] >= 0:
                    by_noise[i] += inverses[s, i, j] * (sds[s, j] * pull[first + at + j] - standard[s, j])
            if active[at + i] >= 0:
                gradient[active[at + i]] = by_noise[i]
            for j in range(i + 1):
                back[2 * first + at + j] += sds[s, j] * inverses[s, i, j] * by_noise[i]
        # An SD enters the effects' prior and one diagonal entry of P, whose Cholesky adjoint is summed here.
        for j in range(width):
            rise, noise_so_far, mean_so_far = standard[s, j] ** 2 - 1, 0.0, 0.0
            for i in range(j, width):
                m = inverses[s, i, j]
                rise += 2 * m * (shifted[s, i] * noise_so_far + by_noise[i] * mean_so_far)
                rise += m * m * (1 + by_noise[i] * (shifted[s, i] + means[s, i]))
                noise_so_far += m * by_noise[i]
                mean_so_far += m * means[s, i]
            by_log_sd[j] += rise
    pull_through_sds(space, values, by_log_sd, pull)
    for i in range(first):
        back[first + i] = prior_pull[i] + pull[i] * slopes[i]
    for k in range(len(weights) - 1, -1, -1):
        back[origins[k]] += weights[k] * back[targets[k]]
    for i in range(first):
        gradient[i] = back[i] * stretch[i] + stretch_pull[i]
    return total


def _entries(rows: Ints, columns: Ints, weights: Floats, keep: np.ndarray) -> Entries:
    return np.broadcast_to(rows, keep.shape)[keep], np.broadcast_to(columns, keep.shape)[keep], weights[keep]


def cross_curvature(space: Space, point: Floats, values: Floats, layout: Layout, steps: Floats) -> Entries:
    """The slope of each effect's gradient in each unconstrained parameter, -C, as (effect, parameter, slope)."""

    def gradient_at(place: Floats) -> Floats | None:
        total, gradient, _ = space.problem.likelihood(np.append(space.constrain(place), values[space.size :]))
        return np.where(space.active.ravel(), gradient[space.size :], 0.0) if np.isfinite(total) else None

    found: list[Entries] = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    if space.active.size:
        rows = {source: row for row, source in enumerate(layout.sources)}
        own = np.vstack([layout.own, np.full(layout.own.shape[1], space.size)])
        owners = own[[rows.get(group, -1) for group in space.problem.effects.groups]].repeat(space.shape[1], axis=0)
        changes = differences(gradient_at, point, steps, layout, central=True)
        for moved, change in zip([*layout.shared, *owners.T], changes, strict=True):
            keep = (change != 0) & np.isfinite(change) & (moved < space.size)
            found.append(_entries(np.arange(len(change)), moved, change / np.append(steps, 1.0)[moved], keep))
    effects, parameters, slopes = map(np.concatenate, zip(*found, strict=True))
    return effects, parameters, slopes


@dataclass(frozen=True)
class Coordinates:
    space: Space
    centre: Floats
    root: Root
    bends: Floats
    pulls: Floats
    curvatures: Floats
    cross: Entries

    @classmethod
    def around(cls, space: Space, point: Floats, values: Floats, root: Root) -> "Coordinates":
        """From the quadratic approximation of each group's likelihood at `point`."""
        _, _, values, curvatures = Loss(space, values).solve(point)
        if curvatures.size:
            eigenvalues, vectors = np.linalg.eigh(curvatures)
            curvatures = vectors * eigenvalues.clip(0)[:, None, :] @ vectors.swapaxes(1, 2)
            curvatures *= space.active[:, :, None] & space.active[:, None, :]
        effects, sds = values[space.size :].reshape(space.shape), np.where(space.active, space.effect_sds(values), 1)
        pulls = np.einsum("sij,sj->si", curvatures, effects) + effects / sds**2
        cross = cross_curvature(space, point, values, root.layout, 1e-5 * space.scales)
        return cls(space, point, root, np.zeros(space.size), pulls, curvatures, cross)

    @property
    def size(self) -> int:
        return self.space.size + int(self.space.active.sum())

    @cached_property
    def table(self) -> Table:
        root, first = self.root, self.space.size
        shared, own = root.layout.shared, root.layout.own[:, :, None]
        shared_sds, own_sds = np.linalg.norm(root.shared, axis=1), np.linalg.norm(root.own, axis=2, keepdims=True)
        entries = [
            _entries(first + shared[:, None], shared, root.shared, root.shared != 0),
            _entries(first + own, own.swapaxes(1, 2), root.own, (root.own != 0) & (own.swapaxes(1, 2) < first)),
            _entries(first + own, first + shared, root.slope, abs(root.slope) * shared_sds > 1e-3 * own_sds),
            (2 * first + self.cross[0], first + self.cross[1], self.cross[2]),
        ]
        active = self.space.active.ravel()
        return Table(
            np.array([self.space.table.address, first + active.size]),
            self.centre,
            self.bends,
            *map(np.concatenate, zip(*entries, strict=True)),
            self.pulls,
            self.curvatures,
            np.where(active, first + np.cumsum(active) - 1, -1),
        )

    def _each(self, white: Floats, gradient: Floats) -> tuple[Floats, Floats]:
        values = np.empty((len(white), self.space.problem.likelihood.n_values))
        rows = zip(np.ascontiguousarray(white), values, strict=True)
        densities = np.array([log_density(self.table.address, z, row, gradient) for z, row in rows])
        return values, np.where(np.isfinite(densities), densities, -np.inf)

    def values(self, white: Floats) -> Floats:
        return self._each(white, np.empty(0))[0]

    def values_and_densities(self, white: Floats) -> tuple[Floats, Floats]:
        return self._each(white, np.empty(self.size))

    def straightened(self, values: Floats) -> "Coordinates":
        """With the vaguest parameters first in a triangular root, and a bend in each direction that is skewed."""
        space, shared = self.space, self.root.layout.shared
        vagueness = np.linalg.norm(self.root.shared, axis=1) / space.scales[shared]
        order = np.lexsort((-vagueness, ~np.isin(shared, space.scale_pairs[:, 1])))
        triangle = np.empty_like(self.root.shared)
        triangle[np.ix_(order, order)] = np.linalg.qr(self.root.shared[order].T, mode="r").T
        root, bends = replace(self.root, shared=triangle), np.zeros(space.size)
        loss = Loss(space, values)
        lowest = loss(self.centre)[0]
        for i in shared:
            direction = root.times(np.eye(1, space.size, i)[0])
            rises = np.array([loss(self.centre + side * direction)[0] - lowest for side in (2, -2)])
            ahead, behind = np.sqrt(rises.clip(0.01, 100))
            skew = (ahead - behind) / (ahead + behind)
            bends[i] = np.clip(1.6 * skew, -0.7, 0.7) * (abs(skew) > 0.1)
        return replace(self, root=root, bends=bends)
