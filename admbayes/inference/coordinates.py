"""Choosing the coordinates of `density.py` from a quadratic approximation of the posterior."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from admbayes.inference.curvature import Layout, Root, differences
from admbayes.inference.density import log_density
from admbayes.inference.laplace import Loss
from admbayes.inference.space import Space
from admbayes.inference.target import Target, address_of
from admbayes.kernels.native import Floats, Ints, Table

VAGUE_SD = 0.1  # the SD of an SD's log, below which it makes no funnel
KNEE = 2.0  # a variance turns logarithmic below a rise of three conditional SDs, divided by this

type Entries = tuple[Ints, Ints, Floats]
NO_ENTRIES: Entries = (np.zeros(0, int), np.zeros(0, int), np.zeros(0))


def _entries(rows: Ints, columns: Ints, weights: Floats, keep: np.ndarray) -> Entries:
    return np.broadcast_to(rows, keep.shape)[keep], np.broadcast_to(columns, keep.shape)[keep], weights[keep]


def cross_curvature(space: Space, point: Floats, values: Floats, layout: Layout, steps: Floats) -> Entries:
    """The slope of each effect's gradient in each unconstrained parameter, -C, as (effect, parameter, slope)."""

    def gradient_at(place: Floats) -> Floats | None:
        total, gradient, _ = space.problem.likelihood(np.append(space.constrain(place), values[space.size :]))
        return np.where(space.active.ravel(), gradient[space.size :], 0.0) if np.isfinite(total) else None

    found = [NO_ENTRIES]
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
class Coordinates(Target):
    space: Space
    centre: Floats
    root: Root
    bends: Floats
    pulls: Floats
    curvatures: Floats
    cross: Entries
    widenings: Entries = NO_ENTRIES
    knees: Floats | None = None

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
    def function(self) -> int:
        return address_of(log_density)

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
            np.full(first, -math.inf) if self.knees is None else self.knees,
            *map(np.concatenate, zip(*entries, strict=True)),
            self.pulls,
            self.curvatures,
            np.where(active, first + np.cumsum(active) - 1, -1),
            *self.widenings,
            root.layout.join(root.shared.diagonal(), 0.0) * np.isin(np.arange(first), self.widenings[1]),
        )

    def in_variances(self) -> "Coordinates":
        """With each spread linear in its variance, down to the size of change that the posterior just notices.

        Variances add, so they trade off along a straight line, which in their logs is an L.
        """
        space, knees, origin = self.space, np.full(self.space.size, -math.inf), np.zeros((1, self.size))
        loss = Loss(space, self.values(origin)[0])
        lowest, pull = loss(self.centre)
        is_spread = np.array([parameter.is_spread for parameter in space.problem.parameters])
        for i in np.flatnonzero(is_spread):
            step = 0.2
            for _ in range(4):  # towards the step that is three conditional SDs
                rise = loss(self.centre + step * np.eye(1, space.size, i)[0])[0] - lowest - step * pull[i]
                step = min(step * float(np.clip(4.5 / max(rise, 1e-9), 1e-3, 20)) ** 0.4, 4.0)
            height = KNEE / math.expm1(2 * step)
            knees[i] = height + math.log(-math.expm1(-height))
        return replace(self, bends=self.bends * ~is_spread, knees=knees)

    def straightened(self, values: Floats) -> "Coordinates":
        """With the vaguest parameters first in a triangular root, and a bend in each direction that is skewed."""
        space, shared = self.space, self.root.layout.shared
        vagueness = np.linalg.norm(self.root.shared, axis=1) / space.scales[shared]
        order = np.lexsort((-vagueness, ~np.isin(shared, space.scale_pairs[:, 1])))
        triangle = np.empty_like(self.root.shared)
        triangle[np.ix_(order, order)] = np.linalg.qr(self.root.shared[order].T, mode="r").T
        root, bends = replace(self.root, shared=triangle), np.zeros(space.size)
        loss = Loss(space, values)
        (lowest, pull), widenings, sides = loss(self.centre), self._widenings(loss, root), np.array([2.0, -2.0])
        for i in shared:
            direction = root.times(np.eye(1, space.size, i)[0])
            rises = np.array([loss(self.centre + side * direction)[0] - lowest for side in sides])
            # Count the volume that widening adds, and leave out the slope: the centre need not be the mode.
            shares, logs = widenings[2][widenings[1] == i, None], sides * direction[i]
            widened = np.logaddexp(np.log1p(-shares), np.log(shares) + 2 * logs) / 2 - shares * logs
            rises -= sides * (pull @ direction) + widened.sum(axis=0)
            ahead, behind = np.sqrt(np.nan_to_num(rises, nan=100).clip(0.01, 100))
            skew = (ahead - behind) / (ahead + behind)
            bends[i] = np.clip(1.6 * skew, -0.7, 0.7) * (abs(skew) > 0.1)
        return replace(self, root=root, bends=bends, widenings=widenings)

    def _widenings(self, loss: Loss, root: Root) -> Entries:
        """With few studies a mean is only as sure as their SD is small. Find the share of each direction's variance
        that each SD accounts for, from how its curvature falls when that SD is raised."""
        size, shared = self.space.size, root.layout.shared
        is_sd = np.isin(shared, self.space.scale_pairs[:, 1])
        vague = is_sd & (abs(root.shared.diagonal()) > VAGUE_SD)
        directions = np.array([root.times(np.eye(1, size, i)[0]) for i in shared]).reshape(-1, size)

        def curvatures(point: Floats) -> Floats:
            pull, moves = loss(point)[1], 0.1 * directions[~is_sd]
            ahead = [loss(point + move) for move in moves]
            return np.array(
                [(g - pull) @ move if f < math.inf else 0 for (f, g), move in zip(ahead, moves, strict=True)]
            )

        if not vague.any():
            return NO_ENTRIES
        rises = directions[vague] / root.shared.diagonal()[vague, None]
        with np.errstate(all="ignore"):
            ratios = curvatures(self.centre) / np.array([curvatures(self.centre + 0.7 * rise) for rise in rises])
        shares = np.nan_to_num((ratios - 1) / math.expm1(1.4), posinf=0).clip(0, 1)
        shares /= np.maximum(shares.sum(axis=0) / 0.97, 1)
        return _entries(shared[~is_sd], shared[vague, None], shares, shares > 0.02)
