"""Steady state as the fixed point of one dosing cycle, by Newton's method, with its adjoint.

With `P` the cycle, it solves `P(x) - x = leak (x - initial)`. A tiny leak ties a conserved total to its initial value;
a huge one holds a state that only accumulates, such as an AUC, at its initial value.
"""

import numba
import numpy as np

from admbayes.kernels.loop import LOOP
from admbayes.kernels.native import Floats, c_function, call, float_pointer, inner, int_pointer, is_finite
from admbayes.kernels.stepping import add_to_adjoint, address, is_needed, read

# The operands: these, then for each state the places of `_PER_STATE`, then the operands of the cycle's solve.
N_STATES, IS_LINEAR, INVERSE, SOLVE, TOLERANCE, RISK, HEADER = range(7)
_INITIAL, _LEAK, _GUESS, _CYCLED, _RESULT, _PER_STATE = range(6)
_VALUES, _ADJOINTS = range(2)
_MAX_ITERATIONS = 60


@inner
def _row(bases: int, operands: int, state: int, role: int, adjoint: int, nodes: int) -> Floats:
    place = int_pointer(operands)[HEADER + _PER_STATE * state + role]
    return numba.carray(float_pointer(address(bases, place + 2 * adjoint, 0)), nodes)


@inner
def _cycle(bases: int, operands: int, nodes: int, backwards: int) -> float:
    at = int_pointer(operands)
    return call(at[SOLVE], (bases, operands + 8 * (HEADER + _PER_STATE * at[N_STATES]), 1, 0, nodes, backwards))


@inner
def _invert(matrices: Floats) -> None:
    """Gauss-Jordan in place, for each node on the last axis. A contraction's `1 - dP/dx` needs no pivoting."""
    size, _, nodes = matrices.shape
    for q in range(nodes):
        for k in range(size):
            inverse, matrices[k, k, q] = 1 / matrices[k, k, q], 1.0
            for j in range(size):
                matrices[k, j, q] *= inverse
            for i in range(size):
                if i != k:
                    factor, matrices[i, k, q] = matrices[i, k, q], 0.0
                    for j in range(size):
                        matrices[i, j, q] -= factor * matrices[k, j, q]


@inner
def _settle(bases: int, operands: int, nodes: int) -> float:
    at = int_pointer(operands)
    n = at[N_STATES]
    inverse = numba.carray(float_pointer(int_pointer(bases)[7] + 8 * at[INVERSE]), (n, n, nodes))
    initial, leak, excess = np.empty((n, nodes)), np.empty(n), np.empty((n, nodes))
    for i in range(n):
        leak[i] = read(bases, at[HEADER + _PER_STATE * i + _LEAK], 0)
        guess = _row(bases, operands, i, _GUESS, _VALUES, nodes)
        _row(bases, operands, i, _CYCLED, _VALUES, nodes)[:] = 0.0  # stays so where the cycle skips a block
        for q in range(nodes):
            guess[q] = initial[i, q] = read(bases, at[HEADER + _PER_STATE * i + _INITIAL], q)

    for iteration in range(_MAX_ITERATIONS):
        _cycle(bases, operands, nodes, 0)
        for i in range(n):
            guess = _row(bases, operands, i, _GUESS, _VALUES, nodes)
            cycled = _row(bases, operands, i, _CYCLED, _VALUES, nodes)
            for q in range(nodes):
                excess[i, q] = cycled[q] - guess[q] - leak[i] * (guess[q] - initial[i, q])
        for i in range(0 if at[IS_LINEAR] and iteration else n):
            for j in range(n):
                _row(bases, operands, j, _GUESS, _ADJOINTS, nodes)[:] = 0.0
                _row(bases, operands, j, _CYCLED, _ADJOINTS, nodes)[:] = 1.0 * (i == j)
            _cycle(bases, operands, nodes, 1)
            for j in range(n):
                slopes = _row(bases, operands, j, _GUESS, _ADJOINTS, nodes)
                for q in range(nodes):
                    inverse[i, j, q] = ((i == j) - slopes[q]) + leak[i] * (i == j)
            if i == n - 1:
                _invert(inverse)

        settled, limit = True, read(bases, at[TOLERANCE], 0)
        for i in range(n):
            guess = _row(bases, operands, i, _GUESS, _VALUES, nodes)
            cycled = _row(bases, operands, i, _CYCLED, _VALUES, nodes)
            result = _row(bases, operands, i, _RESULT, _VALUES, nodes)
            for q in range(nodes):
                move, largest = 0.0, 0.0
                for j in range(n):
                    move += inverse[i, j, q] * excess[j, q]
                    largest = max(largest, abs(read(bases, at[HEADER + _PER_STATE * j + _GUESS], q)))
                if not is_finite(move):
                    result[q] = np.nan
                    continue
                result[q] = guess[q] + move
                # Slow elimination magnifies the solver's own error, so in the end a cycle that closes is enough.
                miss = abs(move) if iteration < 12 else min(abs(move), abs(excess[i, q]) / 10)
                settled &= miss <= limit * (abs(guess[q]) + 1e-6 * largest)
                # A step that would empty an amount has left the range where the cycle is near linear.
                overshoots = not at[IS_LINEAR] and result[q] < 0 <= guess[q] and cycled[q] >= 0
                guess[q] = 0.1 * min(guess[q], cycled[q]) if overshoots else result[q]
        if settled:
            return 0.0
    _row(bases, operands, 0, _RESULT, _VALUES, nodes)[:] = np.nan
    return 0.0


@inner
def _settle_adjoint(bases: int, operands: int, nodes: int) -> float:
    """By the implicit function theorem: the adjoint of the last cycle, seeded through the inverse."""
    at = int_pointer(operands)
    n = at[N_STATES]
    inverse = numba.carray(float_pointer(int_pointer(bases)[7] + 8 * at[INVERSE]), (n, n, nodes))
    for j in range(n):
        seed = _row(bases, operands, j, _CYCLED, _ADJOINTS, nodes)
        for i in range(n):
            result = _row(bases, operands, i, _RESULT, _ADJOINTS, nodes)
            for q in range(nodes):
                seed[q] += inverse[i, j, q] * result[q]
        leak = read(bases, at[HEADER + _PER_STATE * j + _LEAK], 0)
        for q in range(nodes):
            add_to_adjoint(bases, at[HEADER + _PER_STATE * j + _INITIAL], q, leak * seed[q])
    return _cycle(bases, operands, nodes, 1)


@c_function(LOOP)
def settle(bases: int, operands: int, items: int, start: int, nodes: int, backwards: int) -> float:
    if not is_needed(bases, int_pointer(operands)[RISK], nodes):
        return 0.0
    return _settle_adjoint(bases, operands, nodes) if backwards else _settle(bases, operands, nodes)
