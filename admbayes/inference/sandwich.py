"""The covariance step: R, the curvature at the optimum; S, the covariance of the score; and R^-1 S R^-1.

Both are on the unconstrained scale and for half the objective, so each estimates the information of a true likelihood.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from admbayes.inference.covariance import (
    MOST_LISTED,
    SIMPLIFY_TERMS,
    Covariance,
    Report,
    direction_in_words,
    independent,
    jacobian,
    reported_at,
)
from admbayes.inference.curvature import Layout, Root
from admbayes.inference.holding import Held
from admbayes.inference.mode import Mode
from admbayes.kernels.native import Floats

Z_95 = 1.959963984540054
FLAT = 1e-3  # a curvature, per plausible move squared, that tells nothing
WELL_SEEN = 1.0  # a variance's relative standard error, up to which its log is taken as normal


def _inverse(matrix: Floats) -> Floats:
    units = np.outer(*[np.sqrt(np.diag(matrix))] * 2)
    return np.linalg.inv(matrix / units) / units


def _positive_root(matrix: Floats, units: Floats) -> Floats:
    eigenvalues, vectors = np.linalg.eigh(matrix / np.outer(units, units))
    return units[:, None] * vectors * np.sqrt(eigenvalues.clip(0))


class Information:
    """`score` is the covariance of the log likelihood's gradient in all values, or None for a true likelihood.

    An estimate on a boundary is held there: matrices cover the `free` parameters only. But it may be there only
    because another took over its share of the spread, so the sandwich's errors also allow for its moving off.
    """

    def __init__(self, mode: Mode, report: Report, score: Any = None, advice: str = SIMPLIFY_TERMS) -> None:
        self.mode, self.report, self.score, self.advice = mode, report, score, advice
        self.free = np.flatnonzero(~mode.boundary)
        self.r = mode.curvature.dense()[np.ix_(self.free, self.free)]
        estimates = report(mode.values)
        self.names, self.estimates = list(estimates), np.array(list(estimates.values()), float)

    @cached_property
    def slopes(self) -> Floats:
        return jacobian(self.mode, self.report)

    def _projection(self) -> Floats:
        """The map from the likelihood's gradient to the score, given that the effects follow the parameters."""
        space, values, coordinates = self.mode.space, self.mode.values, self.mode.coordinates
        slopes, cross = space.slopes(self.mode.point), np.zeros((*space.shape, space.size))
        cross.reshape(-1, space.size)[coordinates.cross[0], coordinates.cross[1]] = coordinates.cross[2]
        effects, sds = values[space.size :].reshape(space.shape), np.where(space.active, space.effect_sds(values), 1)
        for j, i in space.scale_pairs:
            cross[:, j, i] += 2 * effects[:, j] / sds[:, j] ** 2 * slopes[i] / values[i]
        precisions = coordinates.curvatures + np.eye(space.shape[1]) / sds[:, :, None] ** 2
        follow = np.linalg.solve(precisions, cross).reshape(-1, space.size)
        return np.hstack([np.diag(slopes), follow.T])[self.free]

    @cached_property
    def s(self) -> Floats:
        if self.score is None:
            return self.r
        mode = self.mode
        if not mode.space.active.any():
            projection = (
                np.eye(mode.space.size, len(mode.values))[self.free] * mode.space.slopes(mode.point)[self.free, None]
            )
            return projection @ (self.score @ projection.T)
        # R is the likelihood's curvature along the projection, plus what the spread of the effects adds. Only the
        # first part needs replacing: the effects' distribution is a true one.
        projection, units = self._projection(), np.sqrt(abs(np.diag(self.r)) + 1 / mode.space.scales[self.free] ** 2)
        likelihood, steps = mode.problem.likelihood, 1e-3 / units
        changes = [
            (likelihood(mode.values - step * row)[1] - likelihood(mode.values + step * row)[1]) / (2 * step)
            for step, row in zip(steps, projection, strict=True)
        ]
        within = projection @ np.array(changes).T
        between = _positive_root(np.nan_to_num(self.r - (within + within.T) / 2), units)
        return projection @ (self.score @ projection.T) + between @ between.T

    def _faults(self, label: str, matrix: Floats, precision: float) -> list[str]:
        """A direction is flat if its curvature is within the matrix's `precision`, or tells nothing."""
        space, point = self.mode.space, self.mode.point
        if not np.isfinite(matrix).all():
            return [f"The covariance step failed: {label} cannot be computed at the estimates. Simplify the model."]
        moves = np.maximum(space.scales, abs(point) * ~space.bounded)[self.free]
        units = np.sqrt(abs(np.diag(matrix)) + FLAT / precision / moves**2)
        eigenvalues, vectors = np.linalg.eigh(matrix / np.outer(units, units))
        names, said = [space.names[i] for i in self.free], []
        for eigenvalue, vector in zip(eigenvalues[eigenvalues < precision][:5], vectors.T, strict=False):
            along = direction_in_words(names, vector)
            if eigenvalue < -100 * precision:
                said.append(
                    f"The covariance step failed: {label} is not positive semi-definite, so this is a saddle point "
                    f"and not a minimum. The objective falls along {along}. Restart along it, or simplify the model."
                )
            else:
                cure = self.advice if np.sort(abs(vector))[:-1].max(initial=0) > 0.1 else "Fix it or remove it."
                said.append(
                    f"The covariance step failed: {label} is singular. The data say nothing along {along}, "
                    f"so the model is over-parameterised. {cure}"
                )
        return said

    @cached_property
    def _r_faults(self) -> list[str]:
        precision = 1e-14 if self.mode.curvature.sharp else 2e-5 if self.mode.space.active.any() else 1e-6
        faults = self._faults("R", self.r, precision)
        return faults + ["The covariance step failed: the estimates are not at an optimum."] * (not self.mode.converged)

    @cached_property
    def _s_faults(self) -> list[str]:
        return self._r_faults if self.score is None else self._faults("S", self.s, 1e-9)

    def failures(self, method: str = "sandwich") -> list[str]:
        """A flat or falling objective spoils every method, whichever matrix that method inverts.

        So does a singular S: no prediction changes along its direction, and R curves there only by misfit or rounding.
        """
        spared = method == "r" and not any("is singular" in fault for fault in self._s_faults)
        return list(dict.fromkeys(self._r_faults + ([] if spared else self._s_faults)))

    @cached_property
    def _r_inverse(self) -> Floats:
        return _inverse(self.r)

    def unconstrained(self, method: str = "sandwich") -> Floats:
        """The covariance of all the unconstrained parameters: zero for those on a boundary, NaN after a failure."""
        matrix = np.zeros((self.mode.space.size,) * 2)
        if self.failures(method):
            return matrix + np.nan
        if method == "r" or self.score is None:
            inner = self._r_inverse
        else:
            inner = _inverse(self.s) if method == "s" else self._r_inverse @ self.s @ self._r_inverse
        matrix[np.ix_(self.free, self.free)] = inner
        return matrix

    @property
    def effective_parameters(self) -> float:
        """The trace of R^-1 S, with one for each estimate on a boundary."""
        return np.nan if self.failures() else float(np.sum(self._r_inverse * self.s) + self.mode.boundary.sum())

    @property
    def mean_weight(self) -> float:
        """The mean eigenvalue of R^-1 S. It stands in for the correction that an estimate on a boundary lacks."""
        return float(np.sum(self._r_inverse * self.s) / len(self.free)) if len(self.free) else 1.0

    @cached_property
    def _limits(self) -> Floats:
        """For each estimate on a boundary, the values at the far end of its 95% profile interval."""
        mode = self.mode
        held = [] if self.score is None or self.failures() else np.flatnonzero(mode.boundary).tolist()
        limits = [Held(mode, i).off_boundary(Z_95**2 * self.mean_weight) for i in held]
        return np.reshape(limits, (len(held), len(mode.values)))

    @cached_property
    def _shifts(self) -> Floats:
        """How far each quantity has moved at each of `_limits`."""
        shifts = [np.array(list(self.report(values).values())) - self.estimates for values in self._limits]
        return np.reshape(shifts, (len(shifts), len(self.names)))

    def _trade_offs(self) -> list[str]:
        """The quantities that owe most of their uncertainty to an estimate on a boundary."""
        said, space = [], self.mode.space
        for i, limit, shifts in zip(np.flatnonzero(self.mode.boundary), self._limits, self._shifts, strict=False):
            held = np.einsum("qp,qp->q", self.slopes @ self.unconstrained(), self.slopes)
            if (moved := np.flatnonzero((shifts**2 > Z_95**2 * held) & ~self._on_boundary)[:MOST_LISTED]).size:
                places = ", ".join(f"{self.names[k]} = {self.estimates[k] + shifts[k]:.3g}" for k in moved)
                said.append(
                    f"{space.names[i]} = {limit[i]:.3g} also fits, with {places}: the data barely tell them apart. "
                    'The sandwich allows for that, and the errors by "r" and "s" do not.'
                )
        return said

    @cached_property
    def _on_boundary(self) -> np.ndarray:
        """The quantities that rest on such an estimate. A variance does not on a correlation, except by rounding."""
        changes = abs(self.slopes) * self.mode.space.scales
        return changes[:, self.mode.boundary].sum(axis=1) >= 0.01 * changes.sum(axis=1)

    def covariance(self, method: str) -> Covariance:
        slopes = np.where(self._on_boundary[:, None], np.nan, self.slopes)
        matrix = slopes @ self.unconstrained(method) @ slopes.T
        if method == "sandwich":
            # For a quadratic objective with its minimum on the bound, this restores the whole inverse.
            matrix += self._shifts.T @ self._shifts / Z_95**2
        table = pd.DataFrame((matrix + matrix.T) / 2, self.names, self.names)
        inside = np.flatnonzero(~self._on_boundary)
        core = inside[independent(self.slopes[inside])]
        remarks = (*self.mode.boundaries(), *self._trade_offs())
        return Covariance(method, table, core, tuple(self.failures(method)), remarks, self.advice)

    @cached_property
    def _powers(self) -> Floats:
        """For each SD with a flat prior, the power of its variance that is taken as normal; 0 stands for the log.

        A variance that the data barely see is a small share of a sum, and its likelihood is normal in the variance
        itself. On the log scale its interval would run to thousands of times the estimate.
        """
        space = self.mode.space
        is_sd = np.array([parameter.is_spread for parameter in space.problem.parameters])
        is_sd[space.scale_pairs[:, 1]] = True
        is_sd &= (space.jacobians == 0) & (space.lower == 0) & (space.upper == np.inf)
        relative_error = 2 * np.sqrt(np.nan_to_num(np.diag(self.unconstrained())))
        return is_sd * (relative_error - WELL_SEEN).clip(0, 1)

    def _unskewed(self, moves: Floats) -> Floats:
        """Unconstrained `moves` from the mode, as far as they go when made on the scale of `_powers`."""
        weak, moves = self._powers > 0, moves.copy()
        twice = 2 * self._powers[weak]
        moves[:, weak] = np.log((1 + twice * moves[:, weak]).clip(1e-4**twice)) / twice
        return moves

    def summary(self) -> Floats:
        """Each quantity's estimate, standard error and 95% interval.

        An interval ends where the quantity stands 1.96 SDs away on the unconstrained scale, so it respects bounds.
        """
        table = np.full((len(self.names), 4), np.nan)
        table[:, 0] = self.estimates
        if not self.failures():
            along = self.slopes @ self.unconstrained()
            sds = np.sqrt(np.einsum("qp,qp->q", along, self.slopes))
            table[:, 1], moves = sds, Z_95 * along / np.where(sds > 0, sds, 1)[:, None]
            for column, side in ((2, -1), (3, 1)):
                blocks = reported_at(self.mode, self.report, self.mode.point + self._unskewed(side * moves))
                table[:, column] = np.vstack([*blocks]).diagonal()
            # A product, such as a covariance, can turn back on the way: there the plain interval stands.
            turned = (table[:, 2] > table[:, 0]) | (table[:, 3] < table[:, 0])
            table[turned, 2:] = table[turned, :1] + np.outer(sds[turned], (-Z_95, Z_95))
            table[:, 1] = np.hypot(sds, np.linalg.norm(self._shifts, axis=0) / Z_95)
            table[:, 2] = np.minimum(table[:, 2], self.estimates + self._shifts.min(axis=0, initial=0))
            table[:, 3] = np.maximum(table[:, 3], self.estimates + self._shifts.max(axis=0, initial=0))
            table[self._on_boundary, 1:] = np.nan
        return table

    def draws(self, n: int, rng: np.random.Generator) -> Floats:
        """Value vectors from the approximation that `summary` describes."""
        values, space = self._normal_draws(n, rng), self.mode.space
        if (weak := np.flatnonzero(self._powers)).size:
            moves = self._unskewed(space.unconstrain(values) - self.mode.point)
            values[:, weak] = self.mode.values[weak] * np.exp(moves[:, weak])
        for limit in self._limits:
            moved = values + rng.standard_normal((n, 1)).clip(0) / Z_95 * (limit - self.mode.values)
            inside = np.isfinite(space.unconstrain(moved)).all(axis=1)
            values[inside] = moved[inside]
        return values

    def _normal_draws(self, n: int, rng: np.random.Generator) -> Floats:
        if self.score is None or self.failures():
            return self.mode.draws(n, rng)
        size, covariance = self.mode.space.size, self.unconstrained()
        layout = Layout(size, np.arange(size), np.zeros((0, 0), int))
        shared = _positive_root(covariance, np.sqrt(np.diag(covariance)) + self.mode.boundary)
        root = Root(layout, shared * ~self.mode.boundary[:, None], np.zeros((0, 0, 0)), np.zeros((0, 0, size)))
        coordinates = replace(self.mode.coordinates, root=root)
        return coordinates.values(rng.standard_normal((n, coordinates.size)))
