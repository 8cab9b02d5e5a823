"""The two matrix steps of a likelihood: mean cross-products over nodes, and a Gaussian score."""

from functools import cache
from typing import Any

import numpy as np

from admbayes.kernels.loop import LOOP, Region
from admbayes.kernels.native import Floats, Ints, borrowing, c_function, float_pointer, int_pointer
from admbayes.kernels.tape import Instruction, Mean, Nodes, Ref, Tape
from admbayes.model.expression import Expr

_TILE = 3  # nine running sums and their factors fit in sixteen registers


@cache
def pairs(size: int, offset: int = 0) -> tuple[Ints, Ints]:
    """The rows and columns of an upper triangle, from diagonal number `offset` up."""
    rows, columns = np.triu_indices(size, offset)
    return rows, columns


@cache
def _triangle_positions(size: int) -> Ints:
    positions = np.empty((size, size), np.int64)
    rows, columns = pairs(size)
    positions[rows, columns] = positions[columns, rows] = np.arange(len(rows))
    return positions


def symmetric(triangle: Ref, size: int) -> Ref:
    """The full matrix over an upper triangle listed as `pairs` lists it."""
    return triangle[_triangle_positions(size)]


def _tile(left: list[Expr], right: list[Expr]) -> list[Mean]:
    return [Mean(a * b) for a in left for b in right]


def _diagonal_tile(rows: list[Expr]) -> list[Mean]:
    return [Mean(a * b) for i, a in enumerate(rows) for b in rows[i:]]


def cross_products(nodes: Nodes, rows: Ref) -> Ref:
    """The symmetric matrix of `E[rows[i] rows[j]]`."""
    size = len(rows)
    tiles = -(-size // _TILE)
    padded = rows[np.minimum(np.arange(tiles * _TILE), size - 1).reshape(tiles, _TILE)]
    places = np.empty((tiles, _TILE, tiles, _TILE), np.int64)
    each, (upper, right) = np.arange(tiles), pairs(tiles, 1)
    sums = nodes.map(_diagonal_tile, [padded[:, i] for i in range(_TILE)])
    for i, j, result in zip(*pairs(_TILE), sums, strict=True):
        places[each, i, each, j] = places[each, j, each, i] = result.offsets
    sums = nodes.map(_tile, [padded[upper, i] for i in range(_TILE)], [padded[right, i] for i in range(_TILE)])
    for (i, j), result in zip(np.ndindex(_TILE, _TILE), sums, strict=True):
        places[upper, i, right, j] = places[right, j, upper, i] = result.offsets
    return Ref(Region.SCALAR, places.reshape(tiles * _TILE, -1)[:size, :size])


# The operands of a Gaussian score: these five, then the places of the residuals and of the matrix.
_SIZE, _RESULTS, _WORK, _SPREAD, _HEADER = range(5)


@borrowing
def _invert(matrix: Any, pivot_row: Any, size: int) -> float:
    """Turn a positive definite matrix into minus its inverse by sweeping each pivot; return its log determinant."""
    log_determinant = 0.0
    for k in range(size):
        pivot = matrix[size * k + k]
        if not pivot > 0:
            return np.nan
        log_determinant += np.log(pivot)
        inverse = 1 / pivot
        for j in range(size):
            pivot_row[j] = matrix[size * k + j]
        for i in range(size):
            factor = pivot_row[i] * inverse
            for j in range(size):
                matrix[size * i + j] -= factor * pivot_row[j]
        for i in range(size):
            matrix[size * i + k] = matrix[size * k + i] = pivot_row[i] * inverse
        matrix[size * k + k] = -inverse
    return log_determinant


@borrowing
def _score(bases: int, operands: int) -> float:
    base, at = int_pointer(bases), int_pointer(operands)
    size = at[_SIZE]
    scalars = float_pointer(base[0])
    work = float_pointer(base[7] + 8 * at[_WORK])
    for i in range(size):
        for j in range(size):
            work[size * i + j] = scalars[at[_HEADER + size * (i + 1) + j]]
    scalars[at[_RESULTS]] = _invert(work, float_pointer(base[7] + 8 * (at[_WORK] + size * size)), size)
    quadratic = 0.0
    for i in range(size):
        solved = 0.0
        for j in range(size):
            solved -= work[size * i + j] * scalars[at[_HEADER + j]]
        work[size * size + i] = solved
        quadratic += solved * scalars[at[_HEADER + i]]
    if at[_SPREAD] >= 0:
        spread = float_pointer(base[4] + 8 * at[_SPREAD])
        for i in range(size):
            for j in range(size):
                quadratic -= work[size * i + j] * spread[size * i + j]
    scalars[at[_RESULTS] + 1] = quadratic
    return 0.0


@borrowing
def _score_adjoint(bases: int, operands: int) -> float:
    """d log|W| = tr(W^-1 dW), and d W^-1 = -W^-1 dW W^-1."""
    base, at = int_pointer(bases), int_pointer(operands)
    size = at[_SIZE]
    adjoints = float_pointer(base[2])
    work = float_pointer(base[7] + 8 * at[_WORK])
    of_determinant, of_quadratic = adjoints[at[_RESULTS]], adjoints[at[_RESULTS] + 1]
    solved = float_pointer(base[7] + 8 * (at[_WORK] + size * size))
    product = float_pointer(base[7] + 8 * (at[_WORK] + size * (size + 1)))
    spread = float_pointer(base[4] + 8 * at[_SPREAD])
    for i in range(size):
        adjoints[at[_HEADER + i]] += 2 * of_quadratic * solved[i]
        if at[_SPREAD] >= 0:
            for k in range(size):
                entry = 0.0
                for j in range(size):
                    entry += work[size * i + j] * spread[size * k + j]
                product[k] = entry
        for j in range(i + 1):
            outer = solved[i] * solved[j]
            if at[_SPREAD] >= 0:
                for k in range(size):
                    outer += product[k] * work[size * j + k]
            slope = -of_determinant * work[size * i + j] - of_quadratic * outer
            adjoints[at[_HEADER + size * (i + 1) + j]] += slope if i == j else 2 * slope
    return 0.0


@c_function(LOOP)
def _either_way(bases: int, operands: int, items: int, start: int, stop: int, backwards: int) -> float:
    return _score_adjoint(bases, operands) if backwards else _score(bases, operands)


def gaussian_score(tape: Tape, matrix: Ref, residual: Ref, spread: Floats | None = None) -> tuple[Ref, Ref]:
    """`log|W|`, and `r' W^-1 r + tr(W^-1 S)`. The first is NaN unless `W` is positive definite."""
    size = len(residual)
    results = tape.allocate(Region.SCALAR, (2,))
    work = tape.allocate(Region.SAVED, (), -(-size * (size + 2) // 8) * 8)
    header = [size, results.offsets[0], work.offsets, -1 if spread is None else tape.constant(spread).offsets[0, 0]]
    operands = np.concatenate([header, residual.offsets, matrix.offsets.ravel()])
    tape.instructions.append(Instruction(_either_way.address, _either_way.address, operands, 1, 1, 1))
    return results[0], results[1]
