"""Steady state as the fixed point of one dosing cycle, by Newton's method, with its adjoint.

With `P` the cycle, it solves `P(x) - x = leak (x - initial)`. A tiny leak ties a conserved total to its initial value;
a huge one holds a state that only accumulates, such as an AUC, at its initial value.
"""

import numba
import numpy as np

from admbayes.kernels.loop import LOOP
from admbayes.kernels.native import Floats, call, compiled, float_pointer, int_pointer
from admbayes.kernels.stepping import add_to_adjoint, address, read

# The operands: these, then for each state the places of `_PER_STATE`, then the operands of the cycle's solve.
N_STATES, IS_LINEAR, INVERSE, SOLVE, SOLVE_ADJOINT, TOLERANCE, RISK, HEADER = range(8)
_INITIAL, _LEAK, _GUESS, _CYCLED, _RESULT, _PER_STATE = range(6)
_MAX_ITERATIONS = 60


@compiled
def _row(bases: int, operands: int, state: int, role: int, adjoint: int, nodes: int) -> Floats:
    place = int_pointer(operands)[HEADER + _PER_STATE * state + role]
    return numba.carray(float_pointer(address(bases, place + 2 * adjoint, nodes * 0)), nodes)


@compiled
def _needed(bases: int, risk: int, nodes: int) -> bool:
    found = risk < 0
    for q in range(0 if found else nodes):
        found |= read(bases, risk, q) != 0
    return found


@compiled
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


@numba.cfunc(LOOP, cache=True, error_model="numpy")
def settle(bases: int, operands: int, items: int, start: int, nodes: int) -> float:
    at = int_pointer(operands)
    if not _needed(bases, at[RISK], nodes):
        return 0.0
    n, primal, adjoint = at[N_STATES], start, start + 1
    cycle = (bases, operands + 8 * (HEADER + _PER_STATE * n), items, start, nodes)
    inverse = numba.carray(float_pointer(int_pointer(bases)[7] + 8 * at[INVERSE]), (n, n, nodes))
    initial, leak, excess = np.empty((n, nodes)), np.empty(n), np.empty((n, nodes))
    for i in range(n):
        leak[i] = read(bases, at[HEADER + _PER_STATE * i + _LEAK], start)
        guess = _row(bases, operands, i, np.int64(_GUESS), primal, nodes)
        _row(bases, operands, i, np.int64(_CYCLED), primal, nodes)[:] = 0.0  # stays so where the cycle skips a block
        for q in range(nodes):
            guess[q] = initial[i, q] = read(bases, at[HEADER + _PER_STATE * i + _INITIAL], q)

    for iteration in range(_MAX_ITERATIONS):
        call(at[SOLVE], cycle)
        for i in range(n):
            guess = _row(bases, operands, i, np.int64(_GUESS), primal, nodes)
            cycled = _row(bases, operands, i, np.int64(_CYCLED), primal, nodes)
            for q in range(nodes):
                excess[i, q] = cycled[q] - guess[q] - leak[i] * (guess[q] - initial[i, q])
        for i in range(0 if at[IS_LINEAR] and iteration else n):
            for j in range(n):
                _row(bases, operands, j, np.int64(_GUESS), adjoint, nodes)[:] = 0.0
                _row(bases, operands, j, np.int64(_CYCLED), adjoint, nodes)[:] = 1.0 * (i == j)
            call(at[SOLVE_ADJOINT], cycle)
            for j in range(n):
                slopes = _row(bases, operands, j, np.int64(_GUESS), adjoint, nodes)
                for q in range(nodes):
                    inverse[i, j, q] = ((i == j) - slopes[q]) + leak[i] * (i == j)
            if i == n - 1:
                _invert(inverse)

        settled, limit = True, read(bases, at[TOLERANCE], start)
        for i in range(n):
            guess = _row(bases, operands, i, np.int64(_GUESS), primal, nodes)
            cycled = _row(bases, operands, i, np.int64(_CYCLED), primal, nodes)
            result = _row(bases, operands, i, np.int64(_RESULT), primal, nodes)
            for q in range(nodes):
                move, largest = 0.0, 0.0
                for j in range(n):
                    move += inverse[i, j, q] * excess[j, q]
                    largest = max(largest, abs(read(bases, at[HEADER + _PER_STATE * j + _GUESS], q)))
                if not np.isfinite(move):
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
    _row(bases, operands, start, np.int64(_RESULT), primal, nodes)[:] = np.nan
    return 0.0


@numba.cfunc(LOOP, cache=True, error_model="numpy")
def settle_adjoint(bases: int, operands: int, items: int, start: int, nodes: int) -> float:
    """By the implicit function theorem: the adjoint of the last cycle, seeded through the inverse."""
    at = int_pointer(operands)
    if not _needed(bases, at[RISK], nodes):
        return 0.0
    n, adjoint = at[N_STATES], start + 1
    inverse = numba.carray(float_pointer(int_pointer(bases)[7] + 8 * at[INVERSE]), (n, n, nodes))
    for j in range(n):
        seed = _row(bases, operands, j, np.int64(_CYCLED), adjoint, nodes)
        for i in range(n):
            result = _row(bases, operands, i, np.int64(_RESULT), adjoint, nodes)
            for q in range(nodes):
                seed[q] += inverse[i, j, q] * result[q]
        leak = read(bases, at[HEADER + _PER_STATE * j + _LEAK], start)
        for q in range(nodes):
            add_to_adjoint(bases, at[HEADER + _PER_STATE * j + _INITIAL], q, leak * seed[q])
    return call(at[SOLVE_ADJOINT], (bases, operands + 8 * (HEADER + _PER_STATE * n), items, start, nodes))
