"""Any system, recorded for the ODE driver: its steps, its events, and the steady state that it starts from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from admbayes.evidence.dose import Dose
from admbayes.kernels import stepping, steps
from admbayes.kernels.loop import LANES, Loop, Region, address_of, operand
from admbayes.kernels.native import Floats, Ints
from admbayes.kernels.tape import SHARED_KINDS, Instruction, Nodes, Ref, bind, split_shared
from admbayes.model.derivatives import gradient
from admbayes.model.expression import ZERO, Expr, evaluate, maximum, substitute, symbol, symbols, total, where
from admbayes.model.structure import TIME, Compartment, last_dose_amount, last_dose_time
from admbayes.moments.equations import OCCASION, Equations
from admbayes.moments.regimen import AMOUNT, SETTING, Delivery, delivery, dose_times, setting, steady_period

_START, _REACH = symbol("start"), symbol("reach")
_RECORD_BUDGET = 4_000_000  # doubles; a block that needs more than its share is solved again on the way back


def _inflow(compartment: str) -> Expr:
    return symbol("inflow", compartment)


@dataclass(frozen=True, eq=False)
class _Stepper:
    moving: list[Expr]  # the states, then the inputs that hold their value between events
    shared: list[Expr]
    methods: list[int]


def _compiled_step(method: Any, rhs: list[Expr], moving: list[Expr], n_shared: int) -> list[int]:
    """A step and its adjoint, on the rows that `stepping` lays out."""
    n, n_moving = len(rhs), len(moving)
    rows = [operand(Region.ROW, i) for i in range(n_moving + 2 + n_shared + 2 * n + 3)]
    states, peaks, new = rows[:n], rows[-3 - 2 * n : -3 - n], rows[-3 - n : -3]
    step = method(rhs, states, rows[n_moving], rows[n_moving + 1])
    heights = [maximum(peak, abs(state)) for peak, state in zip(peaks, states, strict=True)]
    # The error is relative, with floors that come from the solution itself, so that units do not matter.
    doses = [row for row, name in zip(rows, moving, strict=False) if name.kind == "last_dose_amount"]
    floor = 1e-9 * reduce(maximum, heights + [abs(amount) for amount in (*step.states, *doses)], ZERO) + 1e-300
    error = total(
        abs(miss) / (maximum(abs(after), abs(before)) + 1e-4 * height + floor)
        for miss, after, before, height in zip(step.errors, step.states, states, heights, strict=True)
    )
    advance = tuple(zip(new, step.states, strict=True))
    checks = (*zip(peaks, heights, strict=True), *zip(rows[-3:], (error, *step[2:]), strict=True))
    reverse = Loop(advance, len(rows)).with_adjoint(save=False)[1]
    return [address_of(Loop(advance + checks, len(rows))), address_of(reverse)]


@lru_cache(maxsize=256)
def _stepper(equations: Equations, infused: frozenset[str]) -> _Stepper:
    rhs = [
        slope + (_inflow(part.name) if part.name in infused else 0)
        for slope, part in zip(equations.switched_rhs, equations.compartments, strict=True)
    ]
    exact = equations.is_linear and equations.has_real_rates
    if exact:  # in terms of the matrix itself, whose entries are then worked out once
        constants = substitute(rhs, dict.fromkeys(equations.states, 0.0))
        rhs = [
            constant + total(map(Expr.__mul__, gradient(slope, equations.states), equations.states))
            for constant, slope in zip(constants, rhs, strict=True)
        ]
    rhs, shared = split_shared(rhs, SHARED_KINDS)
    inputs = [
        node for node in symbols([*rhs, *equations.observed]) if node.kind not in {*SHARED_KINDS, "state", "time"}
    ]
    moving = [*equations.states, *inputs]
    rows = {node: operand(Region.ROW, i) for i, node in enumerate([*moving, TIME, symbol("step"), *shared])}
    rhs = substitute(rhs, rows)
    methods = [steps.exponential] if exact else [steps.explicit, steps.rosenbrock]
    addresses = [address for method in methods for address in _compiled_step(method, rhs, moving, len(shared))]
    return _Stepper(moving, shared, [*addresses, 0, 0][:4])


@lru_cache(maxsize=256)
def _dose_events(given: Delivery, compartment: str, steady: bool) -> list[tuple[int, Expr, Expr, Expr]]:
    """The kind, target, time and amount of each event of a dose. What came before the start is already in the state."""
    arrival = TIME + given.lag

    def begun(time: Expr) -> Expr:
        return time >= _START - stepping.SIMULTANEOUS * (1 + abs(_START))

    if given.duration is None:
        events = [
            (stepping.ADD, symbol("state", compartment), arrival, given.amount * (begun(arrival) if steady else 1))
        ]
    else:
        rate = given.amount / maximum(given.duration, 1e-300)
        events = [
            (stepping.ADD, _inflow(compartment), arrival + given.duration * k, rate * (1 - 2 * k)) for k in (0, 1)
        ]
    for name in dict.fromkeys([compartment, ""]):
        events += [(stepping.SET, last_dose_time(name), arrival, arrival)]
        events += [(stepping.SET, last_dose_amount(name), arrival, given.nominal)]
    return [(kind, target, where(begun(time), time, _START), amount) for kind, target, time, amount in events]


def _place(nodes: Nodes, expression: Expr, known: Mapping[Expr, Any]) -> Ints:
    """Where an expression's values are: among the constants, unless the model's parameters come into it."""
    used = symbols([expression])
    if all(node in known for node in used):
        return nodes.tape.constant(evaluate([expression], known)[0]).places
    if not any(node in known for node in used):
        return nodes.shared(expression).places
    names = tuple(node for node in used if node in known)
    return nodes.map(bind, (expression,), names, [np.asarray(known[name], float) for name in names])[0].places


@dataclass
class _Arm:
    nodes: Nodes
    equations: Equations
    doses: Sequence[Dose]
    occasions: Sequence[float]
    start: float
    tolerance: Ref
    risk: Ref | None

    def __post_init__(self) -> None:
        names = [dose.compartment or "" for dose in self.doses]
        parts = [self.equations.dosing.get(name, Compartment(name, ZERO)) for name in names]
        self.deliveries = list(zip(self.doses, names, map(delivery, self.doses, parts), strict=True))
        infused = frozenset(name for _, name, given in self.deliveries if given.duration is not None)
        self.stepper = _stepper(self.equations, infused)

    def events(self, end: float, cycle: bool) -> list[Ints]:
        """Doses, occasions and switches up to `end`. A cycle has the steady-state doses alone, continued."""
        found: list[Ints] = []

        def add(kind: int, target: Expr, time: Expr, amount: Expr, known: dict[Expr, Any]) -> None:
            if target in self.stepper.moving:
                places = (_place(self.nodes, part, {_START: self.start, **known}) for part in (time, amount))
                columns = np.broadcast_arrays(kind, self.stepper.moving.index(target), *places, known.get(TIME, 0))
                found.append(np.stack(columns[:4], -1).reshape(-1, 4))

        for index, begins in enumerate(self.occasions[1:], 1):
            add(stepping.SET, OCCASION, TIME, AMOUNT, {TIME: max(begins, self.start), AMOUNT: index})
        for index, (flips, before) in enumerate(self.equations.switches.values()):
            for time, value in ((_START, before), (maximum(flips, _START), not before)):
                add(stepping.SET, symbol("switch", str(index)), time, AMOUNT, {AMOUNT: float(value)})
        for dose, name, given in self.deliveries:
            if cycle and not dose.steady_state:
                continue
            # Earlier doses may still be on their way. Where the model times them, three intervals back are covered.
            timed = given.lag is not ZERO or given.duration not in (None, SETTING)
            reach = (dose.duration or 0) + (dose.interval or 0) * (3 if timed else 0)
            times = dose_times(dose, self.start - reach, end if cycle else None)
            times = times[times <= end + stepping.SIMULTANEOUS * (1 + abs(end))]
            occasion = np.maximum(np.searchsorted(self.occasions, times, "right") - 1, 0)
            known = {TIME: times, AMOUNT: dose.amount, SETTING: setting(dose), OCCASION: occasion}
            for kind, target, time, amount in _dose_events(given, name, dose.steady_state) if len(times) else ():
                if dose.steady_state and timed:
                    late = given.lag + (ZERO if given.duration is None else given.duration) > _REACH
                    time = where(late, math.inf, time)
                add(kind, target, time, amount, known | {_REACH: reach + (dose.interval or 0)})
        return found

    def operands(self, initial: Ints, times: Floats, reported: list[Expr], results: Ints, cycle: bool) -> Ints:
        """The driver's operands. `results` has a place for each time and reported value."""
        nodes, stepper, n = self.nodes, self.stepper, len(self.equations.states)
        kind = stepping.OBSERVE_BEFORE if cycle else stepping.OBSERVE_AFTER
        events = self.events(times[-1], cycle)
        n_events = sum(map(len, events)) + len(times)
        inputs = np.concatenate(
            [
                initial,
                [nodes.shared(expression).places for expression in stepper.shared],
                [nodes.tape.constant(self.start).places],
                [stepper.moving.index(node) for node in reported],
            ]
        )
        first_result = stepping.HEADER + len(inputs) + 4 * n_events
        listed_at = first_result + len(reported) * np.arange(len(times))
        events.append(np.stack(np.broadcast_arrays(kind, listed_at, nodes.tape.constant(times).places, 0), -1))
        lanes = stepping.BLOCK if self.risk is None else LANES
        blocks, width = -(-nodes.padded // lanes), (len(stepper.moving) + 2) * stepping.BLOCK + 4
        n_steps = n_events + 1 if stepper.methods[2] == 0 else 200 + 20 * n_events
        capacity = 8 + min(n_steps * width, _RECORD_BUDGET // blocks) // 8 * 8 * (self.risk is None)
        header = [
            *(first_result + results.size, n, len(stepper.moving) - n, len(stepper.shared), n_events, len(reported)),
            *(lanes, -1 if self.risk is None else self.risk.places),
            *(nodes.tape.allocate(Region.SAVED, (), blocks * capacity).offsets, capacity, self.tolerance.places),
            *stepper.methods,
        ]
        return np.concatenate([header, inputs.astype(np.int64), *(part.ravel() for part in events), results.ravel()])

    def record(self, driver: Any, operands: Ints) -> None:
        count = self.nodes.padded
        self.nodes.tape.instructions.append(Instruction(driver.address, driver.address, operands, 1, count, count))

    def steady_state(self, initial: Ints, period: float) -> Ints:
        from admbayes.kernels import periodic  # compiles on first import, so only for those who need it

        equations, nodes, n = self.equations, self.nodes, len(initial)
        guess, cycled, result = (nodes.rows(n).places for _ in range(3))
        cycle = self.operands(guess, np.array([self.start + period]), equations.states, cycled, cycle=True)
        accumulating = {g[0] for g in equations.components if len(g) == 1 and equations.jacobian[g[0]][g[0]] is ZERO}
        leak = nodes.tape.constant([1e30 if i in accumulating else 1e-11 for i in range(n)]).places
        inverse = nodes.tape.allocate(Region.SAVED, (), n * n * nodes.padded).offsets
        header = [n, equations.is_linear, inverse, stepping.solve.address]
        states = np.stack([initial, leak, guess, cycled, result], -1).ravel()
        risk = -1 if self.risk is None else self.risk.places
        operands = np.concatenate([header, [self.tolerance.places, risk], states, cycle])
        self.record(periodic.settle, operands)
        return result


def integrate(
    nodes: Nodes,
    equations: Equations,
    doses: Sequence[Dose],
    occasions: Sequence[float],
    times: Floats,
    tolerance: float,
    patch: tuple[list[Ref], Expr] | None = None,
) -> list[Ref]:
    """Rows of each observed value at sorted `times`. Given a `patch` of rows and their risk, it mends those instead."""
    start = min(0.0, times[0], *(dose.time for dose in doses))
    risk = None if patch is None else nodes.shared(patch[1])
    arm = _Arm(nodes, equations, doses, occasions, start, nodes.tape.constant(tolerance), risk)
    known = {TIME: start, OCCASION: 0.0}
    initial = np.array([_place(nodes, part.initial, known) for part in equations.compartments], np.int64)
    period = steady_period(doses)
    if period is not None and len(initial):
        initial = arm.steady_state(initial, period)
    results = [nodes.rows(len(times)) for _ in equations.observed] if patch is None else patch[0]
    places = np.stack([result.places for result in results], -1)
    arm.record(stepping.solve, arm.operands(initial, times, equations.observed, places, False))
    return results
