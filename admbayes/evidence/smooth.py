"""A penalised cubic spline, written as a straight line plus independent normal coefficients."""

import numpy as np

from admbayes.kernels.native import Floats

MOST_KNOTS = 60


class Smooth:
    """The curved part of `s(x)`: the `k - 2` smoothest natural cubic splines that are orthogonal to a line over `x`.

    Each is scaled to the same integrated squared second derivative, so one SD for all their coefficients is the
    smoothing spline's penalty. That SD is the curve's root mean square distance from a line, whatever the unit of `x`.
    The basis is fixed by the fitted points, and runs straight beyond them.
    """

    def __init__(self, x: Floats, k: int) -> None:
        from scipy.interpolate import CubicSpline

        self._origin, self._span = x.min(), np.ptp(x)
        unit = (x - self._origin) / self._span
        distinct = np.unique(unit.round(6))  # Nearly equal knots would ruin the penalty's conditioning.
        knots = np.quantile(distinct, np.linspace(0, 1, min(len(distinct), MOST_KNOTS)))
        cardinal = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")

        # Second derivatives are piecewise linear, and zero at the ends: their values at the inner knots fix the curve.
        widths = np.diff(knots)
        gram = np.diag((widths[:-1] + widths[1:]) / 3) + np.diag(widths[1:-1] / 6, 1) + np.diag(widths[1:-1] / 6, -1)
        curves = np.linalg.pinv(np.linalg.cholesky(gram).T @ cardinal(knots[1:-1], 2))

        at_data = cardinal(unit) @ curves
        line = np.linalg.lstsq(np.vander(unit, 2), at_data)[0]
        _, sizes, directions = np.linalg.svd(at_data - np.vander(unit, 2) @ line, full_matrices=False)
        at_knots = (curves - np.vander(knots, 2) @ line) @ directions[: k - 2].T
        at_knots *= np.sqrt(len(x) / np.sum(sizes[: k - 2] ** 2))
        # Singular vectors' signs vary between machines, and saved coefficients must keep their meaning.
        at_knots *= np.where(at_knots[0] < 0, -1, 1)
        self.width: int = at_knots.shape[1]
        self._spline = CubicSpline(knots, at_knots, bc_type="natural")

    def __call__(self, x: Floats) -> Floats:
        unit = (x - self._origin) / self._span
        inside = np.clip(unit, 0, 1)
        return self._spline(inside) + (unit - inside)[:, None] * self._spline(inside, 1)
