"""One step of each ODE method, as expressions. Their adjoints are derived, so gradients are exact for the steps taken.

Each method takes the right-hand side in terms of `states` and `time`, and returns the states one step `h` later with
what the step-size control needs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from admbayes.model.derivatives import gradient
from admbayes.model.expression import ONE, ZERO, Expr, Operand, maximum, sqrt, substitute, total

type Vector = list[Expr]
type Matrix = list[list[Expr]]


class Step(NamedTuple):
    states: Vector
    errors: Vector
    stiffness: Expr = ZERO  # h times the fastest rate
    overreach: Expr = ZERO  # h over the longest step for which the method holds


def _combine(weights: Sequence[float], vectors: Sequence[Vector]) -> Vector:
    return [total(w * x for w, x in zip(weights, column, strict=True)) for column in zip(*vectors, strict=True)]


def _at(rhs: Vector, states: Vector, time: Expr, new_states: Vector, new_time: Expr) -> Vector:
    return substitute(rhs, {**dict(zip(states, new_states, strict=True)), time: new_time})


_DORMAND_PRINCE = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_DORMAND_PRINCE_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


def explicit(rhs: Vector, states: Vector, time: Expr, h: Expr) -> Step:
    """Dormand and Prince's 5(4) pair. Its last two stages share a time, which shows the fastest rate."""
    slopes, points = [[h * slope for slope in rhs]], []
    for row in _DORMAND_PRINCE:
        points.append(_combine((1, *row), [states, *slopes]))
        slopes.append([h * slope for slope in _at(rhs, states, time, points[-1], time + round(sum(row), 14) * h)])
    rise, run = (total(x * x for x in _combine((1, -1), last[-2:])) for last in (slopes, points))
    return Step(points[-1], _combine(_DORMAND_PRINCE_ERROR, slopes), stiffness=sqrt(rise / (run + 1e-300)))


class _Complex(NamedTuple):
    real: Expr
    imaginary: Expr = ZERO

    def times(self, other: "_Complex") -> "_Complex":
        return _Complex(self[0] * other[0] - self[1] * other[1], self[0] * other[1] + self[1] * other[0])

    def minus(self, other: "_Complex") -> "_Complex":
        return _Complex(self[0] - other[0], self[1] - other[1])

    def reciprocal(self) -> "_Complex":
        if self.imaginary is ZERO:
            return _Complex(1 / self.real)
        scale = 1 / (self[0] * self[0] + self[1] * self[1])
        return _Complex(self[0] * scale, -(self[1] * scale))


def _resolvent(shift: complex, jacobian: Matrix, h: Expr) -> Callable[[Vector], list[_Complex]]:
    """Solves `(shift - h J) x = b` by sparse elimination. The shift keeps the diagonal large, so nothing pivots."""
    size = len(jacobian)
    # Taking the least connected states first leaves a tree of compartments with no fill-in.
    order = sorted(range(size), key=lambda i: sum(x is not ZERO for x in [*jacobian[i], *(r[i] for r in jacobian)]))
    lu = [
        [_Complex(shift.real * (i == j) - h * jacobian[i][j], ONE * shift.imag * (i == j)) for j in order]
        for i in order
    ]
    for k in range(size):
        lu[k][k] = lu[k][k].reciprocal()
        for i in range(k + 1, size):
            lu[i][k] = lu[i][k].times(lu[k][k])
            for j in range(k + 1, size if lu[i][k] != (ZERO, ZERO) else 0):
                lu[i][j] = lu[i][j].minus(lu[i][k].times(lu[k][j]))

    def solve(right: Vector) -> list[_Complex]:
        x = [_Complex(right[i]) for i in order]
        for i in range(size):
            for j in range(i):
                x[i] = x[i].minus(lu[i][j].times(x[j]))
        for i in reversed(range(size)):
            for j in range(i + 1, size):
                x[i] = x[i].minus(lu[i][j].times(x[j]))
            x[i] = x[i].times(lu[i][i])
        return [x[order.index(i)] for i in range(size)]

    return solve


# Hairer and Wanner's RODAS: for each stage after the first, its point, its coupling and its time.
_RODAS_LAST = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
_RODAS = (
    ((1.544,), (-5.6688,), 0.386),
    ((0.9466785280815826, 0.2557011698983284), (-2.430093356833875, -0.2063599157091915), 0.21),
    (
        (3.314825187068521, 2.896124015972201, 0.9986419139977817),
        (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
        0.63,
    ),
    (_RODAS_LAST, (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160), 1.0),
    (
        (*_RODAS_LAST, 1.0),
        (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
        1.0,
    ),
)
_RODAS_DRIFT = (0.25, -0.1043, 0.1035, -0.0362, 0.0, 0.0)


def rosenbrock(rhs: Vector, states: Vector, time: Expr, h: Expr) -> Step:
    """An L-stable linearly implicit method of order 4(3), for stiff systems."""
    partials = [gradient(slope, [*states, time]) for slope in rhs]
    solve = _resolvent(4.0, [row[:-1] for row in partials], h)
    drift = [h * h * row[-1] for row in partials]
    stages: list[Vector] = []
    for (weights, coupling, fraction), lead in zip((((), (), 0.0), *_RODAS), _RODAS_DRIFT, strict=True):
        point = _combine((1, *weights), [states, *stages])
        slopes = [h * slope for slope in _at(rhs, states, time, point, time + fraction * h)]
        stages.append([x.real for x in solve(_combine((1, lead, *coupling), [slopes, drift, *stages]))])
    return Step(_combine((1, 1), [point, stages[-1]]), stages[-1])


_CONTOUR_POINTS = 20  # the error falls as 3.89 to the minus this


def exponential(rhs: Vector, states: Vector, time: Expr, h: Expr) -> Step:
    """The matrix exponential of a linear system whose coupled compartments form trees, so that its rates are real.

    `exp(h A) x` is the Cauchy integral of `e^z (z - h A)^-1 x`, and a constant inflow adds the same over `z`. It is
    taken on a Talbot contour (Trefethen, Weideman and Schmelzer): neither stiffness nor equal rates matter.
    """
    matrix = [gradient(slope, states) for slope in rhs]
    inflow = [h * term for term in substitute(rhs, dict.fromkeys(states, 0.0))]
    angles = np.pi * np.arange(1, _CONTOUR_POINTS, 2) / _CONTOUR_POINTS
    cotangent = 1 / np.tan(0.6407 * angles)
    points = _CONTOUR_POINTS * (0.5017 * angles * cotangent - 0.6122 + 0.2645j * angles)
    tangents = 0.5017 * (cotangent - 0.6407 * angles * (1 + cotangent**2)) + 0.2645j
    result = [ZERO] * len(states)
    for point, weight in zip(points.tolist(), (-2j * np.exp(points) * tangents).tolist(), strict=True):
        solve = _resolvent(point, matrix, h)
        for right, factor in ((states, weight), (inflow, weight / point)):
            terms = [factor.real * x.real - factor.imag * x.imaginary for x in solve(right)]
            result = _combine((1, 1), [result, terms])
    return Step(result, [ZERO] * len(states), overreach=4 * h * _spectrum_overhang(matrix))


def _spectrum_overhang(matrix: Matrix) -> Expr:
    """A bound on how far any eigenvalue lies right of zero or off the real axis: zero for ordinary kinetics."""
    indices = range(len(matrix))
    coupled = [[j for j in indices if j != i and ZERO not in (matrix[i][j], matrix[j][i])] for i in indices]

    def largest(values: list[Expr]) -> Expr:
        result: Operand = 0.0
        for value in values:
            result = maximum(value, result)
        return ONE * result

    by_rows = largest([matrix[i][i] + total(abs(matrix[i][j]) for j in coupled[i]) for i in indices])
    by_columns = largest([matrix[i][i] + total(abs(matrix[j][i]) for j in coupled[i]) for i in indices])
    turning = largest([-(matrix[i][j] * matrix[j][i]) for i in indices for j in coupled[i] if i < j])
    return -maximum(-by_rows, -by_columns) + 2 * sqrt(turning)
