"""Coordinates that follow a curved ridge of the posterior.

Along one direction t the posterior may have any shape, even two humps. Across it, it is taken as normal with a mean m
and a triangular root L that change with t. With z standard normal and Q a rotation, the inner coordinates are

    Q (t(z[0]), m(z[0]) + L(z[0]) z[1:])

where t, m and L are cubic B-splines. The Jacobian is exact, so a poor fit costs time and never accuracy.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np

from admbayes.inference.space import Space
from admbayes.inference.target import Target, address_of
from admbayes.kernels.native import Floats, Ints, Table, call, float_pointer, floats, ints

HEADER, MOVING, ROTATION, SPLINES = range(4)
REACH, SPACING = 5.0, 1 / 16
HOPS = 4
KNOTS = np.arange(-REACH, REACH + SPACING / 2, SPACING)
_CELLS = len(KNOTS) - 3


def _log_density(white_at: int, values_at: int, gradient_at: int, table: int) -> float:
    header, moving = ints(table, HEADER), ints(table, MOVING)
    rotation, splines = floats(table, ROTATION), floats(table, SPLINES)
    white, size, count = float_pointer(white_at), header[2], len(moving)
    room = np.empty(2 * size + 2 * count)
    turned, rise = 2 * size, 2 * size + count
    # Past the last cell, the splines carry straight on.
    place = (white[moving[0]] + REACH) / SPACING - 1
    inside = 0.0 if not place > 0 else place if place < _CELLS else float(_CELLS)
    cell = int(inside) if inside < _CELLS else _CELLS - 1
    s, beyond = inside - cell, place - inside
    r = 1 - s
    d0, d1, d2, d3 = -r * r / 2, s * (1.5 * s - 2), r * (2 - 1.5 * r), s * s / 2
    w0, w1, w2, w3 = r * r * r / 6, 2 / 3 + s * s * (s / 2 - 1), 2 / 3 + r * r * (r / 2 - 1), s * s * s / 6
    w0, w1, w2, w3 = w0 + beyond * d0, w1 + beyond * d1, w2 + beyond * d2, w3 + beyond * d3
    at, total, pull = cell, 0.0, 0.0
    for i in range(count):
        room[turned + i], room[rise + i] = 0.0, 0.0
        for j in range(i + 1):
            a, b, c, d = splines[at], splines[at + 1], splines[at + 2], splines[at + 3]
            height, slope = w0 * a + w1 * b + w2 * c + w3 * d, (d0 * a + d1 * b + d2 * c + d3 * d) / SPACING
            factor = white[moving[j]] if j else 1.0
            room[turned + i] += height * factor
            room[rise + i] += slope * factor
            if i == 0:
                total += math.log(slope)
                pull += (r * a + (3 * s - 2) * b + (3 * r - 2) * c + s * d) / (SPACING * SPACING * slope)
            elif i == j:
                total += math.log(height)
                pull += slope / height
            at += _CELLS + 3
    for i in range(size):
        room[i] = white[i]
    for i in range(count):
        room[moving[i]] = 0.0
        for j in range(count):
            room[moving[i]] += rotation[i * count + j] * room[turned + j]
    start = numba.int64(room.ctypes.data)
    total += call(header[0], (start, values_at, start + 8 * size if gradient_at else 0, header[1]))
    gradient, at = float_pointer(gradient_at), cell
    # `room` is read after the call on every path, which keeps it alive during the call.
    for i in range(size if gradient_at else 0):
        gradient[i] = room[size + i]
    for i in range(count if gradient_at else 0):
        back = 0.0
        for j in range(count):
            back += rotation[j * count + i] * room[size + moving[j]]
        gradient[moving[i]] = 0.0 if i else pull
        gradient[moving[0]] += back * room[rise + i]
        for j in range(i + 1):
            if j:
                height = w0 * splines[at] + w1 * splines[at + 1] + w2 * splines[at + 2] + w3 * splines[at + 3]
                gradient[moving[j]] += back * height
            at += _CELLS + 3
    return total


@dataclass(frozen=True)
class Ridge(Target):
    """`moving` lists the coordinates of `inner` that change. At each of `KNOTS`, `path` holds t and then m, and `roots`
    holds L. The ridge is `split` if a deep valley lies between two of its humps."""

    space: Space
    inner: Target
    moving: Ints
    rotation: Floats
    path: Floats
    roots: Floats
    split: bool = False

    @property
    def function(self) -> int:
        return address_of(_log_density)

    @cached_property
    def table(self) -> Table:
        count = len(self.moving)
        splines = np.zeros((count, count, len(KNOTS)))
        splines[:, 0], splines[1:, 1:] = self.path.T, self.roots.transpose(1, 2, 0)
        # The path ends straight and the roots end level, so that both stay valid however far out.
        splines[:, 1:, :2], splines[:, 1:, -2:] = splines[:, 1:, 2:3], splines[:, 1:, -3:-2]
        splines[:, 0, 0] = 2 * splines[:, 0, 1] - splines[:, 0, 2]
        splines[:, 0, -1] = 2 * splines[:, 0, -2] - splines[:, 0, -3]
        header = np.array([self.inner.function, self.inner.table.address, self.size])
        return Table(header, self.moving, self.rotation, splines[np.tril_indices(count)])

    def hopped(self, white: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draws after a few Metropolis steps that propose z[0] afresh, and their densities.

        The steps leave the posterior as it is, and cross a valley that turns trajectories back.
        """
        white, along = white.copy(), self.moving[0]
        densities = self.densities_and_gradients(white)[0]
        for _ in range(HOPS):
            proposed = white.copy()
            proposed[:, along] = rng.standard_normal(len(white))
            reached = self.densities_and_gradients(proposed)[0]
            gains = reached - densities + (proposed[:, along] ** 2 - white[:, along] ** 2) / 2
            taken = gains > -rng.standard_exponential(len(white))
            white[taken], densities[taken] = proposed[taken], reached[taken]
        return white, densities
