"""Second derivatives in the parameters, kept as an arrow matrix so that their cost is linear in the studies."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from admbayes.inference.space import Space
from admbayes.kernels.native import Floats, Ints

DENSE_UP_TO = 16  # parameters
WEAK = 1e-4  # an eigenvalue of the scaled Hessian that rounding in its differences may have spoilt


@dataclass(frozen=True)
class Layout:
    """`shared` lists the parameters that several sources read; row r of `own` those that only `sources[r]` reads.

    Rows are padded with `size`, which indexes a zero appended to any vector.
    """

    size: int
    shared: Ints
    own: Ints
    sources: tuple[str, ...] = ()

    @classmethod
    def of(cls, space: Space, point: Floats, dense_up_to: int = DENSE_UP_TO) -> "Layout":
        """Found by moving each parameter, and seeing whose terms change."""
        problem, owned = space.problem, dict[str, list[int]]()
        if space.size > dense_up_to and set(problem.effects.groups) <= set(problem.terms.sources):
            sources, source_of = np.unique(problem.terms.sources, return_inverse=True)
            values = np.zeros(problem.likelihood.n_values)
            # Off the start, where a coefficient of zero could hide what another parameter does.
            point = point + 1e-3 * space.scales * np.cos(np.arange(space.size))
            values[: space.size], moved = space.constrain(np.array([point, point + 1e-3 * space.scales]))
            terms = problem.likelihood(values)[2]
            for i in np.setdiff1d(np.arange(space.size), space.scale_pairs[:, 1]):
                kept, values[i] = values[i], moved[i]
                readers = source_of[problem.likelihood(values)[2] != terms]
                values[i] = kept
                if len(readers) and readers.min() == readers.max():
                    owned.setdefault(str(sources[readers[0]]), []).append(int(i))
        own = np.full((len(owned), max(map(len, owned.values()), default=0)), space.size)
        for row, members in zip(own, owned.values(), strict=True):
            row[: len(members)] = members
        return cls(space.size, np.setdiff1d(np.arange(space.size), own), own, tuple(owned))

    def batches(self) -> Iterator[Ints]:
        """Sets of parameters that can be moved together: each shared one alone, then each column of `own`."""
        yield from self.shared[:, None]
        for column in self.own.T:
            yield column[column < self.size]

    def split(self, vector: Floats, padding: float = 0.0) -> tuple[Floats, Floats]:
        return vector[self.shared], np.append(vector, padding)[self.own]

    def join(self, shared: Floats, own: Floats | float) -> Floats:
        vector = np.empty(self.size + 1)
        vector[self.shared], vector[self.own] = shared, own
        return vector[:-1]


def differences(
    gradient_at: Callable[[Floats], Floats | None], point: Floats, steps: Floats, layout: Layout, *, central: bool
) -> Iterator[Floats]:
    """The change in a gradient over one step of each batch: one-sided beside a wall, and zero between two."""
    here = gradient_at(point)
    assert here is not None
    for batch in layout.batches():
        step = np.zeros(len(point))
        step[batch] = steps[batch]
        ahead = gradient_at(point + step)
        behind = gradient_at(point - step) if central or ahead is None else None
        sides = (ahead is not None) + (behind is not None)
        yield ((here if ahead is None else ahead) - (here if behind is None else behind)) / max(sides, 1)


@dataclass(frozen=True)
class Root:
    """A square root W of a covariance: shared = `shared` z, and each source's own = `own` z + `slope` shared."""

    layout: Layout
    shared: Floats
    own: Floats
    slope: Floats

    def times(self, white: Floats) -> Floats:
        if not self.own.size:
            return self.shared @ white
        shared, own = self.layout.split(white)
        shared = self.shared @ shared
        return self.layout.join(shared, np.einsum("sij,sj->si", self.own, own) + self.slope @ shared)

    def variances(self) -> Floats:
        own = np.square(self.own).sum(axis=2) + np.square(self.slope @ self.shared).sum(axis=2)
        return self.layout.join(np.square(self.shared).sum(axis=1), own)

    def transposed_times(self, gradient: Floats) -> Floats:
        if not self.own.size:
            return gradient @ self.shared
        shared, own = self.layout.split(gradient)
        shared = shared + np.einsum("siq,si->q", self.slope, own)
        return self.layout.join(shared @ self.shared, np.einsum("sij,si->sj", self.own, own))


def _inverse_root(matrices: Floats, gradients: Floats, floor: float) -> Floats:
    """The symmetric inverse root, with each eigenvalue made positive and large enough to keep a step within 1."""
    if not matrices.size:
        return matrices
    eigenvalues, vectors = np.linalg.eigh(matrices)
    eigenvalues = np.maximum(abs(eigenvalues), abs(np.einsum("...ij,...i->...j", vectors, gradients)).clip(floor))
    return vectors / np.sqrt(eigenvalues)[..., None, :] @ vectors.swapaxes(-1, -2)


@dataclass(frozen=True)
class Curvature:
    """The Hessian of a loss: among the shared parameters, within each source's own, and across the two.

    It is `sharp` if it has weak directions, and `sharpened` found each of them to be well curved after all.
    """

    layout: Layout
    shared: Floats
    own: Floats
    cross: Floats
    sharp: bool = False

    @classmethod
    def measure(
        cls, loss: Callable[[Floats], tuple[float, Floats]], point: Floats, steps: Floats, layout: Layout, central: bool
    ) -> "Curvature":
        def gradient_at(place: Floats) -> Floats | None:
            value, gradient = loss(place)
            return gradient if value < np.inf else None

        changes = np.zeros((layout.size + 1, len(layout.shared) + layout.own.shape[1]))
        for column, change in enumerate(differences(gradient_at, point, steps, layout, central=central)):
            changes[:-1, column] = change
        count, (shared_steps, own_steps) = len(layout.shared), layout.split(steps, 1.0)
        shared = changes[layout.shared, :count] / shared_steps
        own = changes[layout.own, count:] / own_steps[:, None, :]
        cross = changes[layout.own, :count] / shared_steps
        return cls(layout, (shared + shared.T) / 2, (own + own.swapaxes(1, 2)) / 2, cross)

    def sharpened(self, loss: Callable[[Floats], tuple[float, Floats]], point: Floats, scales: Floats) -> "Curvature":
        """With each weak direction measured again by a long step along it, where the loss is quadratic that far.

        Nearly collinear terms, such as a year and its square, leave a curvature that short steps lose in rounding.
        """
        units = np.sqrt(abs(self.shared.diagonal()))
        if self.own.size or not units.all():
            return self
        eigenvalues, vectors = np.linalg.eigh(self.shared / np.outer(units, units))
        weak = np.flatnonzero(abs(eigenvalues) < WEAK)
        rotated, directions = np.diag(eigenvalues), vectors / units[:, None]
        for k in weak[::-1]:
            move, columns = 1 / np.max(abs(directions[:, k]) / scales), []
            for length in (0.003 * move, 0.01 * move):
                (ahead, rise), (behind, fall) = (loss(point + side * length * directions[:, k]) for side in (1, -1))
                if max(ahead, behind) == np.inf:
                    return self
                columns.append((rise - fall) @ directions / (2 * length))
            near, far = columns
            if not (far[k] * move**2 > 1 and abs(near[k] - far[k]) < 0.01 * far[k]):
                return self
            rotated[k] = rotated[:, k] = far
        if not len(weak):
            return self
        return replace(self, shared=vectors @ rotated @ vectors.T * np.outer(units, units), sharp=True)

    def to_data(self) -> dict[str, Any]:
        layout = self.layout
        blocks = {"shared": self.shared, "own": self.own, "cross": self.cross}
        return {"layout": [layout.shared, layout.own, layout.sources], "sharp": self.sharp, **blocks}

    @classmethod
    def from_data(cls, data: dict[str, Any], size: int) -> "Curvature":
        shared, own, sources = data["layout"]
        count, groups, width = len(shared), len(own), max(map(len, own), default=0)
        layout = Layout(size, np.array(shared, int), np.array(own, int).reshape(groups, width), tuple(sources))
        if sorted([*layout.shared, *layout.own[layout.own != size]]) != list(range(size)):
            raise ValueError("its curvature does not belong to its model")
        shapes = {"shared": (count, count), "own": (groups, width, width), "cross": (groups, width, count)}
        blocks = {name: np.array(data[name], float).reshape(shape) for name, shape in shapes.items()}
        return cls(layout, sharp=data["sharp"], **blocks)

    def diagonal(self) -> Floats:
        return self.layout.join(self.shared.diagonal(), self.own.diagonal(axis1=1, axis2=2))

    def dense(self) -> Floats:
        shared, own = self.layout.shared, self.layout.own
        matrix = np.zeros((self.layout.size + 1,) * 2)
        matrix[np.ix_(shared, shared)] = self.shared
        matrix[own[:, :, None], own[:, None, :]] = self.own
        matrix[own[:, :, None], shared] = matrix[shared, own[:, :, None]] = self.cross
        return matrix[:-1, :-1]

    def root(self, units: Floats, gradient: Floats | None = None, floor: float = 1e-10) -> Root:
        """A root of the inverse, made positive definite in `units`. A parameter whose unit is zero is held fixed.

        Given a `gradient`, Newton's step is also kept to about one unit in each direction.
        """
        shared_units, own_units = self.layout.split(units)
        shared_pull, own_pull = self.layout.split(units * (0.0 if gradient is None else gradient))
        own = self.own * own_units[:, :, None] * own_units[:, None, :]
        own = own_units[:, :, None] * _inverse_root(own, own_pull, floor)
        slope = -own @ (own.swapaxes(1, 2) @ self.cross)
        rest = (self.shared + np.tensordot(self.cross, slope, ((0, 1), (0, 1)))) * np.outer(shared_units, shared_units)
        return Root(self.layout, shared_units[:, None] * _inverse_root(rest, shared_pull, floor), own, slope)
