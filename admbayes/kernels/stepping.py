"""The ODE driver: blocks of nodes stepped together through their events, and the adjoint of that.

Each node sorts its own events, so a lag or an infusion's length may differ between nodes. All nodes of a block then
cross their own k-th interval in the same fractions of it, and the gradient reaches event times through the step sizes.
"""

import numba
import numpy as np

from admbayes.kernels.loop import LOOP
from admbayes.kernels.native import Floats, Ints, call, compiled, float_pointer, int_pointer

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


@compiled
def address(bases: int, place: int, node: int) -> int:
    return int_pointer(bases)[place & 7] + 8 * ((place >> 3) + (place & 1) * node)


@compiled
def read(bases: int, place: int, node: int) -> float:
    return float_pointer(address(bases, place, node))[0]


@compiled
def add_to_adjoint(bases: int, place: int, node: int, amount: float) -> None:
    if place & 7 < 2:
        float_pointer(address(bases, place + 2, node))[0] += amount


@compiled
def _first_event(at: Ints) -> int:
    return HEADER + at[N_STATES] + at[N_SHARED] + 1 + at[N_REPORTED]


@compiled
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
    keys, stages = times[-1 - at[N_EVENTS] // BLOCK :].reshape(-1), 0
    for q in range(lanes):
        times[0, q] = read(bases, at[HEADER + n + at[N_SHARED]], first + q)
        for event in range(at[N_EVENTS]):
            kind, time = at[events + _EVENT * event], read(bases, at[events + _EVENT * event + 2], first + q)
            if not np.isfinite(time):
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


@compiled
def _advance(
    bases: int, at: Ints, first: int, lanes: int, rows: Floats, times: Floats, order: Ints, own: Ints, record: Floats
) -> int:
    """Solve one block, keeping as many steps as `record` holds. Returns the number of steps, or -1 on failure."""
    n, moving, stages = at[N_STATES], at[N_STATES] + at[N_HELD], _load(bases, at, first, lanes, rows, times, order)
    new, checks, width = len(rows) - 3 - n, len(rows) - 3, (moving + 2) * lanes + 4
    tolerance, reported = read(bases, at[TOLERANCE], first), _first_event(at) - at[N_REPORTED]
    count, stiff, stiff_steps, step, switched = 0, 0, 0, np.inf, False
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
            pieces = max(1.0, np.ceil((1 - done) * span / step))
            fraction = (1 - done) / pieces
            for q in range(lanes):
                gap = times[stage + 1, q] - times[stage, q]
                rows[moving, q], rows[moving + 1, q] = times[stage, q] + done * gap, fraction * gap
            call(at[METHODS + 2 * stiff], (own.ctypes.data, own[8:].ctypes.data, 1, 0, lanes))
            error, stiffness, overreach = 1e-30, 0.0, 1e-30
            for q in range(lanes):
                error = max(error, rows[checks, q] / tolerance if rows[checks, q] >= 0 else np.inf)
                stiffness, overreach = max(stiffness, rows[checks + 1, q]), max(overreach, rows[checks + 2, q])
            growth = min(max(0.9 * error ** (-0.25 if stiff else -0.2), 0.1), 0.99 / overreach)
            accepted = error <= 1 and overreach <= 1
            if growth < 6 or (not accepted) or pieces > 1:  # an easy last step says little about the next
                step = fraction * span * min(growth, 6.0)
            else:
                step = max(step, 6 * fraction * span)
            tries += 1
            if tries > MAX_STEPS or not step > 1e-14 * span:
                return -1
            if not accepted:
                continue
            if (count + 1) * width <= len(record):
                at_step = count * width
                record[at_step], record[at_step + 1], record[at_step + 2], record[at_step + 3] = (
                    stage, done, fraction, stiff,
                )  # fmt: skip
                for i in range(moving + 2):
                    for q in range(lanes):
                        record[at_step + 4 + i * lanes + q] = rows[i, q]
            count += 1
            for i in range(n):
                for q in range(lanes):
                    rows[i, q] = rows[new + i, q]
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


@compiled
def _retreat(
    bases: int, at: Ints, first: int, lanes: int, rows: Floats, times: Floats, order: Ints, own: Ints, record: Floats
) -> None:
    """The adjoint of `_advance`, over every step in `record`. It takes up the observations' adjoints, leaving zero."""
    n, moving, stages = at[N_STATES], at[N_STATES] + at[N_HELD], _load(bases, at, first, lanes, rows, times, order)
    new, width, reported = len(rows) - 3 - n, (moving + 2) * lanes + 4, _first_event(at) - at[N_REPORTED]
    adjoints = numba.carray(float_pointer(own[3]), rows.shape)
    adjoints[:] = 0.0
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
            for i in range(moving + 2):
                for q in range(lanes):
                    rows[i, q] = record[at_step + 4 + i * lanes + q]
            for i in range(n):
                for q in range(lanes):
                    adjoints[new + i, q], adjoints[i, q] = adjoints[i, q], 0.0
            call(at[METHODS + 1 + 2 * int(record[at_step + 3])], (own.ctypes.data, own[8:].ctypes.data, 1, 0, lanes))
            for q in range(lanes):
                later = adjoints[moving, q] * done + adjoints[moving + 1, q] * fraction
                add_to_adjoint(bases, at[order[stage, q] + 2], first + q, later)
                if stage:
                    add_to_adjoint(bases, at[order[stage - 1, q] + 2], first + q, adjoints[moving, q] - later)
                adjoints[moving, q] = adjoints[moving + 1, q] = 0.0
            at_step -= width
    for i in range(n + at[N_SHARED]):
        for q in range(lanes):
            add_to_adjoint(bases, at[HEADER + i], first + q, adjoints[i if i < n else moving + 2 + i - n, q])


@compiled
def run(bases: int, operands: int, nodes: int, backwards: bool) -> None:
    """Solve, or take the adjoint of, every block; given a row of risks, only the blocks where it is not zero."""
    at = numba.carray(int_pointer(operands), int_pointer(operands)[LENGTH])
    moving, n_events = at[N_STATES] + at[N_HELD], at[N_EVENTS]
    height = moving + 2 + at[N_SHARED] + 2 * at[N_STATES] + 3
    work = np.empty((2 * height + n_events + 2 + n_events // BLOCK, BLOCK))
    rows, times, order = work[:height], work[2 * height :], np.empty((n_events, BLOCK), np.int64)
    own = np.empty(8 + height, np.int64)  # the bases and operands of a step
    own[1], own[3] = rows.ctypes.data, work[height:].ctypes.data
    for i in range(height):
        own[8 + i] = i * BLOCK
    for first in range(0, nodes, at[LANES]):
        lanes, needed = min(at[LANES], nodes - first), at[RISK] < 0
        for q in range(0 if needed else lanes):
            needed |= read(bases, at[RISK], first + q) != 0
        if not needed:
            continue
        slot = float_pointer(int_pointer(bases)[7] + 8 * (at[RECORD] + first // at[LANES] * at[CAPACITY]))
        kept = numba.carray(slot, at[CAPACITY])
        if not backwards:
            kept[0] = _advance(bases, at, first, lanes, rows, times, order, own, kept[1:])
            for k in range(_first_event(at) + _EVENT * n_events, len(at) if kept[0] < 0 else 0):
                for q in range(lanes):
                    float_pointer(address(bases, at[k], first + q))[0] = np.nan
        elif kept[0] >= 0:
            length = int(kept[0]) * ((moving + 2) * lanes + 4)
            record = kept[1 : 1 + length]
            if length >= len(kept):
                record = np.empty(length)
                _advance(bases, at, first, lanes, rows, times, order, own, record)
            _retreat(bases, at, first, lanes, rows, times, order, own, record)


@numba.cfunc(LOOP, cache=True)
def solve(bases: int, operands: int, items: int, start: int, stop: int) -> float:
    run(bases, operands, stop, stop < 0)
    return 0.0


@numba.cfunc(LOOP, cache=True)
def solve_adjoint(bases: int, operands: int, items: int, start: int, stop: int) -> float:
    run(bases, operands, stop, stop > 0)
    return 0.0
