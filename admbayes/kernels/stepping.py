"""The ODE driver: blocks of nodes stepped together through their events, and the adjoint of that.

Each node sorts its own events, so a lag or an infusion's length may differ between nodes. All nodes of a block then
cross their own k-th interval in the same fractions of it, and the gradient reaches event times through the step sizes.
"""

from typing import Any

import numba
import numpy as np

from admbayes.kernels.loop import LOOP
from admbayes.kernels.native import (
    Floats,
    Ints,
    borrowing,
    c_function,
    call,
    float_pointer,
    inner,
    int_pointer,
    is_finite,
)

BLOCK = 32
MAX_STEPS = 20_000  # between two events
SIMULTANEOUS = 1e-9  # times this close, relative to their size, are one time

# A solve's operands open with these. `METHODS` starts four addresses: a step and its adjoint, then the stiff pair.
# The places of the inputs and of the events follow; a place is 8 * offset + region.
LENGTH, N_STATES, N_HELD, N_SHARED, N_EVENTS, N_REPORTED, LANES, RISK, RECORD, CAPACITY, TOLERANCE, METHODS = range(12)
HEADER = METHODS + 4
# An event is a kind, a target (a state, a held input, or where an observation's outputs are listed), a time, an amount.
ADD, SET, OBSERVE_AFTER, OBSERVE_BEFORE = range(4)
_EVENT = 4

# A block's own rows are the states, the held inputs, time, step size and shared values, which a step reads; then each
# state's peak so far, the new states, and the step's error, stiffness and overreach.


@borrowing
def address(bases: int, place: int, node: int) -> int:
    return int_pointer(bases)[place & 7] + 8 * ((place >> 3) + (place & 1) * node)


@borrowing
def read(bases: int, place: int, node: int) -> float:
    return float_pointer(address(bases, place, node))[0]


@borrowing
def add_to_adjoint(bases: int, place: int, node: int, amount: float) -> None:
    if place & 7 < 2:
        float_pointer(address(bases, place + 2, node))[0] += amount


@borrowing
def is_needed(bases: int, risk: int, nodes: int) -> bool:
    """Whether there is no row of risks, or one of its first `nodes` is not zero."""
    if risk < 0:
        return True
    risks, total = float_pointer(address(bases, risk, 0)), 0.0
    for q in range(nodes if risk & 1 else 1):
        total += risks[q]
    return total != 0


@borrowing
def _row(rows: Floats, index: int) -> Any:
    return float_pointer(rows.ctypes.data + 8 * BLOCK * index)


@borrowing
def _copy(target: int, at: int, source: int, origin: int, count: int) -> None:
    """Through pointers, which spares each element numba's check for a negative index, so that it vectorises."""
    to, of = float_pointer(target + 8 * at), float_pointer(source + 8 * origin)
    for q in range(count):
        to[q] = of[q]


@borrowing
def _first_event(at: Ints) -> int:
    return HEADER + at[N_STATES] + at[N_SHARED] + 1 + at[N_REPORTED]


@borrowing
def _load(bases: int, at: Ints, first: int, lanes: int, rows: Floats, times: Floats, order: Ints) -> int:
    """Fill a block's rows and sort each node's events. Returns how many events it takes to reach every observation."""
    n, moving, events = at[N_STATES], at[N_STATES] + at[N_HELD], _first_event(at)
    for i in range(len(rows)):
        place = -1
        if i < n:
            place = at[HEADER + i]
        elif moving + 2 <= i < moving + 2 + at[N_SHARED]:
            place = at[HEADER + n + i - moving - 2]
        for q in range(lanes):
            rows[i, q] = 0.0 if place < 0 else read(bases, place, first + q)
    keys, stages = _row(times, at[N_EVENTS] + 1), 0  # in spare rows
    for q in range(lanes):
        times[0, q] = read(bases, at[HEADER + n + at[N_SHARED]], first + q)
        for event in range(at[N_EVENTS]):
            kind, time = at[events + _EVENT * event], read(bases, at[events + _EVENT * event + 2], first + q)
            if not is_finite(time):
                return -1
            key = time + SIMULTANEOUS * (1 + abs(time)) * ((kind == OBSERVE_AFTER) - (kind == OBSERVE_BEFORE))
            k = event
            while k and keys[k - 1] > key:
                keys[k], order[k, q], times[k + 1, q] = keys[k - 1], order[k - 1, q], times[k, q]
                k -= 1
            keys[k], order[k, q], times[k + 1, q] = key, events + _EVENT * event, time
        for k in range(stages, at[N_EVENTS]):
            if at[order[k, q]] >= OBSERVE_AFTER:
                stages = k + 1
    return stages


@borrowing
def _advance(
    bases: int, at: Ints, first: int, lanes: int, rows: Floats, times: Floats, order: Ints, own: Ints, record: Floats
) -> int:
    """Solve one block, keeping as many steps as `record` holds. Returns the number of steps, or -1 on failure."""
    n, moving, stages = at[N_STATES], at[N_STATES] + at[N_HELD], _load(bases, at, first, lanes, rows, times, order)
    new, width = len(rows) - 3 - n, (moving + 2) * BLOCK + 4
    clock, errors = _row(rows, moving), _row(rows, len(rows) - 3)
    step_operands = np.int64(own.ctypes.data), np.int64(own.ctypes.data) + 64, 1, 0, lanes
    tolerance, reported = read(bases, at[TOLERANCE], first), _first_event(at) - at[N_REPORTED]
    count, stiff, stiff_steps, step, switched = 0, 0, 0, np.inf, False
    # At an equilibrium every step looks exact, though its derivatives are not.
    longest = 2 * tolerance**0.2 * (times[max(stages, 0), 0] - times[0, 0]) + 1e-300 if at[METHODS + 2] else np.inf
    for stage in range(stages):
        span, movable = 0.0, False
        for q in range(lanes):
            span = max(span, abs(times[stage + 1, q] - times[stage, q]))
            movable |= at[order[stage, q] + 2] & 7 < 2 or at[order[max(stage - 1, 0), q] + 2] & 7 < 2
        # An empty interval still takes its step if either end has a derivative.
        done, tries = 0.0 if span or movable else 1.0, 0
        if switched and span:  # a long first step could pass over an input that has just begun
            step, switched = min(step, 1e-2 * span), False
        while done < 1:
            pieces = max(1.0, np.ceil((1 - done) * span / min(step, longest)))
            fraction = (1 - done) / pieces
            ends = _row(times, stage)
            for q in range(BLOCK):
                gap = ends[BLOCK + q] - ends[q]
                clock[q], clock[BLOCK + q] = ends[q] + done * gap, fraction * gap
            call(at[METHODS + 2 * stiff], step_operands)
            error, stiffness, overreach = 1e-30, 0.0, 1e-30
            for q in range(lanes):
                error = max(error, errors[q] if errors[q] >= 0 else np.inf)
                stiffness, overreach = max(stiffness, errors[BLOCK + q]), max(overreach, errors[2 * BLOCK + q])
            error /= tolerance
            growth = min(max(0.9 * error ** (-0.25 if stiff else -0.2), 0.1), 0.99 / overreach)
            accepted = error <= 1 and overreach <= 1
            if not accepted and error < np.inf and done < 1e-6 and fraction < (1e-8 if stiffness < 0.05 else 1e-13):
                # A state that leaves zero as a power of time has the same relative error however short the step.
                # A very fast reaction only looks like that, until the step is short enough to follow it.
                accepted, growth = True, 1.0
            if growth < 6 or (not accepted) or pieces > 1:  # an easy last step says little about the next
                step = fraction * span * min(growth, 6.0)
            else:
                step = max(step, 6 * fraction * span)
            tries += 1
            if tries > MAX_STEPS or not step > 1e-16 * span:
                return -1
            if not accepted:
                continue
            if (count + 1) * width <= len(record):
                at_step = count * width
                record[at_step], record[at_step + 1], record[at_step + 2], record[at_step + 3] = (
                    stage, done, fraction, stiff,
                )  # fmt: skip
                _copy(record.ctypes.data, at_step + 4, rows.ctypes.data, 0, width - 4)
            count += 1
            _copy(rows.ctypes.data, 0, rows.ctypes.data, new * BLOCK, n * BLOCK)
            done = 1.0 if pieces == 1 else done + fraction
            stiff_steps += stiffness > 1.5
            if stiff_steps > 10 and at[METHODS + 2] and times[stages, 0] - rows[moving, 0] > 150 * step:
                stiff = 1
        for q in range(lanes):
            event = order[stage, q]
            kind, target = at[event], at[event + 1]
            if kind >= OBSERVE_AFTER:
                for j in range(at[N_REPORTED]):
                    float_pointer(address(bases, at[target + j], first + q))[0] = rows[at[reported + j], q]
            else:
                switched |= kind == SET
                rows[target, q] = read(bases, at[event + 3], first + q) + (rows[target, q] if kind == ADD else 0.0)
    return count if stages >= 0 else -1


@inner
def _retreat(
    bases: int, at: Ints, first: int, lanes: int, rows: Floats, times: Floats, order: Ints, own: Ints, record: Floats
) -> None:
    """The adjoint of `_advance`, over every step in `record`. It takes up the observations' adjoints, leaving zero."""
    n, moving, stages = at[N_STATES], at[N_STATES] + at[N_HELD], _load(bases, at, first, lanes, rows, times, order)
    new, width, reported = len(rows) - 3 - n, (moving + 2) * BLOCK + 4, _first_event(at) - at[N_REPORTED]
    adjoints = numba.carray(float_pointer(own[3]), rows.shape)
    for q in range(rows.size):
        float_pointer(own[3])[q] = 0.0
    # The adjoints of the step's time and size, and of the two ends of its interval, which borrow the checks' rows.
    clock, ends = _row(adjoints, moving), _row(adjoints, len(rows) - 2)
    step_operands = np.int64(own.ctypes.data), np.int64(own.ctypes.data) + 64, 1, 0, lanes
    at_step = len(record) - width
    for stage in range(stages - 1, -1, -1):
        for q in range(lanes):
            event = order[stage, q]
            kind, target = at[event], at[event + 1]
            if kind >= OBSERVE_AFTER:
                for j in range(at[N_REPORTED]):
                    seed = float_pointer(address(bases, at[target + j] + 2, first + q))
                    adjoints[at[reported + j], q] += seed[0]
                    seed[0] = 0.0
            else:
                add_to_adjoint(bases, at[event + 3], first + q, adjoints[target, q])
                if kind == SET:
                    adjoints[target, q] = 0.0
        while at_step >= 0 and record[at_step] == stage:
            done, fraction = record[at_step + 1], record[at_step + 2]
            _copy(rows.ctypes.data, 0, record.ctypes.data, at_step + 4, width - 4)
            _copy(adjoints.ctypes.data, new * BLOCK, adjoints.ctypes.data, 0, n * BLOCK)
            for q in range(n * BLOCK):
                float_pointer(own[3])[q] = 0.0
            call(at[METHODS + 1 + 2 * int(record[at_step + 3])], step_operands)
            for q in range(BLOCK):
                later = clock[q] * done + clock[BLOCK + q] * fraction
                ends[q], ends[BLOCK + q] = ends[q] + clock[q] - later, ends[BLOCK + q] + later
                clock[q] = clock[BLOCK + q] = 0.0
            at_step -= width
        for q in range(lanes):
            add_to_adjoint(bases, at[order[stage, q] + 2], first + q, ends[BLOCK + q])
            ends[q], ends[BLOCK + q] = 0.0, ends[q]
    for i in range(n + at[N_SHARED]):
        for q in range(lanes):
            add_to_adjoint(bases, at[HEADER + i], first + q, adjoints[i if i < n else moving + 2 + i - n, q])


@c_function(LOOP)
def solve(bases: int, operands: int, items: int, start: int, nodes: int, backwards: int) -> float:
    """Solve, or take the adjoint of, every block; given a row of risks, only the blocks where it is not zero."""
    at = numba.carray(int_pointer(operands), int_pointer(operands)[LENGTH])
    if not is_needed(bases, at[RISK], nodes):
        return 0.0
    moving, n_events = at[N_STATES] + at[N_HELD], at[N_EVENTS]
    height = moving + 2 + at[N_SHARED] + 2 * at[N_STATES] + 3
    work = np.zeros((2 * height + n_events + 2 + n_events // BLOCK, BLOCK))
    rows, times, order = work[:height], work[2 * height :], np.empty((n_events, BLOCK), np.int64)
    own = np.empty(8 + height, np.int64)  # the bases and operands of a step
    own[1], own[3] = rows.ctypes.data, work[height:].ctypes.data
    for i in range(height):
        own[8 + i] = i * BLOCK
    for first in range(0, nodes, at[LANES]):
        lanes = min(at[LANES], nodes - first)
        if at[RISK] >= 0 and not is_needed(bases, at[RISK] + 8 * first * (at[RISK] & 1), lanes):
            continue
        slot = float_pointer(int_pointer(bases)[7] + 8 * (at[RECORD] + first // at[LANES] * at[CAPACITY]))
        kept = numba.carray(slot, at[CAPACITY])
        length = int(kept[0]) * ((moving + 2) * BLOCK + 4) if backwards else len(kept) - 1
        record = np.empty(length) if length >= len(kept) else kept[1 : 1 + max(length, 0)]
        if not backwards or length >= len(kept):
            kept[0] = _advance(bases, at, first, lanes, rows, times, order, own, record)
        if kept[0] < 0:
            for k in range(_first_event(at) + _EVENT * n_events, len(at)):
                for q in range(lanes):
                    float_pointer(address(bases, at[k], first + q))[0] = np.nan
        elif backwards:
            _retreat(bases, at, first, lanes, rows, times, order, own, record)
    return 0.0
