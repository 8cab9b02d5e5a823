"""Tapes linked into one compiled likelihood."""

from collections.abc import Sequence

import numpy as np
from numba import types

from admbayes.errors import InputError
from admbayes.kernels.loop import Region
from admbayes.kernels.native import (
    Floats,
    Ints,
    Table,
    borrowing,
    c_function,
    call,
    float_pointer,
    floats,
    int_pointer,
    ints,
    words_on_a_new_page,
)
from admbayes.kernels.tape import Constants, Ref, Tape
from admbayes.kernels.threads import for_each

MOST_BYTES = 4_000_000_000  # of working memory in one call; each chain that is running has its own

# The arrays of a program's table.
_TAPES, _INSTRUCTIONS, _OPERANDS, _CONSTANTS, _INPUTS, _TERMS, _PROBES, _SIZES = range(8)
# The columns of a tape's record: where its entries start in four of those arrays, then its memory.
_FIRST_INSTRUCTION, _FIRST_INPUT, _FIRST_TERM, _FIRST_PROBE, _N_SCALARS, _N_ROWS, _RECORD = range(7)


@borrowing
def _sweep(instructions: Ints, operands: int, bases: int, first: int, last: int, backwards: int) -> None:
    for position in range(first, last):
        at = 6 * (first + last - 1 - position if backwards else position)
        function, offset = instructions[at + backwards], instructions[at + 2]
        items, nodes, chunk = instructions[at + 3], instructions[at + 4], instructions[at + 5]
        for start in range(0, nodes, chunk):
            call(function, (bases, operands + 8 * offset, items, start, min(start + chunk, nodes), backwards))


@c_function(types.float64(*[types.int64] * 7))
def _run(table: int, first: int, last: int, values: int, gradient: int, terms: int, probed: int) -> float:
    """Run tapes `first` to `last`. The last four arguments are addresses; `gradient` and `probed` may be zero."""
    tapes, instructions, inputs = ints(table, _TAPES), ints(table, _INSTRUCTIONS), ints(table, _INPUTS)
    places, probes, sizes = ints(table, _TERMS), ints(table, _PROBES), ints(table, _SIZES)
    operands = np.int64(ints(table, _OPERANDS).ctypes.data)
    n_values, n_scalars, n_rows, n_saved = sizes[0], sizes[1], sizes[2], sizes[3]

    memory = np.empty(2 * n_scalars + 2 * n_rows + n_saved + 8)
    # This also aligns the stack of the loops below, whose speed otherwise varied by a third with the caller.
    at_bases = words_on_a_new_page()
    bases = int_pointer(at_bases)
    bases[0] = (np.int64(memory.ctypes.data) + 63) // 64 * 64
    bases[2] = bases[0] + 8 * n_scalars
    bases[1] = bases[2] + 8 * n_scalars
    bases[3] = bases[1] + 8 * n_rows
    bases[7] = bases[3] + 8 * n_rows
    bases[4] = bases[5] = floats(table, _CONSTANTS).ctypes.data
    scalars, scalar_adjoints, row_adjoints = float_pointer(bases[0]), float_pointer(bases[2]), float_pointer(bases[3])

    if gradient:
        for i in range(n_values):
            float_pointer(gradient)[i] = 0.0
    total = 0.0
    for tape in range(first, last):
        this, following = _RECORD * tape, _RECORD * (tape + 1)
        for i in range(tapes[this + _N_SCALARS]):
            scalars[i] = 0.0
        for i in range(tapes[this + _FIRST_INPUT], tapes[following + _FIRST_INPUT]):
            scalars[inputs[2 * i + 1]] = float_pointer(values)[inputs[2 * i]]
        _sweep(instructions, operands, at_bases, tapes[this], tapes[following], 0)
        for i in range(tapes[this + _FIRST_TERM], tapes[following + _FIRST_TERM]):
            float_pointer(terms)[i] = scalars[places[i]]
            total += scalars[places[i]]
        if probed:
            for i in range(tapes[this + _FIRST_PROBE], tapes[following + _FIRST_PROBE]):
                source = float_pointer(bases[probes[3 * i]] + 8 * probes[3 * i + 1])
                for q in range(probes[3 * i + 2]):
                    float_pointer(probed)[q] = source[q]
                probed += 8 * probes[3 * i + 2]
        if gradient:
            for i in range(tapes[this + _N_ROWS]):
                row_adjoints[i] = 0.0
            for i in range(tapes[this + _N_SCALARS]):
                scalar_adjoints[i] = 0.0
            for i in range(tapes[this + _FIRST_TERM], tapes[following + _FIRST_TERM]):
                scalar_adjoints[places[i]] = 1.0
            _sweep(instructions, operands, at_bases, tapes[this], tapes[following], 1)
            for i in range(tapes[this + _FIRST_INPUT], tapes[following + _FIRST_INPUT]):
                float_pointer(gradient)[inputs[2 * i]] += scalar_adjoints[inputs[2 * i + 1]]
    memory[0] = total  # numba frees an array after its last use by name, whoever still holds its address
    return memory[0]


@c_function(types.float64(*[types.int64] * 4))  # a `LIKELIHOOD`, with its pointers as integers
def likelihood(values: int, gradient: int, terms: int, table: int) -> float:
    return call(ints(table, _SIZES)[4], (table, 0, len(ints(table, _TAPES)) // _RECORD - 1, values, gradient, terms, 0))


def _round_up(size: int) -> int:
    return size + -size % 8


class Program:
    """The sum of its tapes' terms, with its gradient, and any values that the tapes asked to have probed."""

    def __init__(self, tapes: Sequence[Tape], constants: Constants, n_values: int) -> None:
        records, instructions, operands = [], list[tuple[int, ...]](), [np.zeros(1, np.int64)]
        inputs: list[tuple[int, int]] = []
        terms: list[int] = []
        probes: list[tuple[int, int, int]] = []
        self._shapes: list[tuple[int, ...]] = []
        offset = 1
        for tape in [*tapes, Tape(constants)]:
            starts = len(instructions), len(inputs), len(terms), len(probes)
            records.append((*starts, tape.sizes[Region.SCALAR], tape.sizes[Region.ROW]))
            for step in tape.instructions:
                instructions.append((step.forward, step.reverse, offset, step.items, step.nodes, step.chunk))
                operands.append(step.operands)
                offset += len(step.operands)
            inputs += tape.inputs.items()
            terms += [int(term.offsets) for term in tape.terms]
            for ref, length in tape.probes:
                probes += [(ref.region, place, length) for place in ref.offsets.ravel().tolist()]
                self._shapes.append(ref.offsets.shape + ((length,) if ref.region % 2 else ()))
        regions = Region.SCALAR, Region.ROW, Region.SAVED
        sizes = [n_values, *(_round_up(max(tape.sizes[region] for tape in tapes)) for region in regions), _run.address]
        if (needed := 8 * (2 * sizes[1] + 2 * sizes[2] + sizes[3])) > MOST_BYTES:
            nodes = max(step[4] for step in instructions)
            raise InputError(
                f"Solving one arm at {nodes:,} nodes would take {needed / 1e9:.1f} GB, over the limit of "
                f"{MOST_BYTES / 1e9:g} GB. Give a rule with fewer nodes, such as adm.Sobol(1024), or use fewer times."
            )
        self.table = Table(
            *(np.array(entries, np.int64) for entries in (records, instructions)),
            np.concatenate(operands),
            constants.array(),
            *(np.array(entries, np.int64) for entries in (inputs, terms, probes, sizes)),
        )
        self.n_tapes, self.n_values, self.n_terms = len(tapes), n_values, len(terms)

    def _call(self, first: int, last: int, values: Floats, *results: Floats | None) -> float:
        addresses = [0 if result is None else result.ctypes.data for result in results]
        return float(_run.ctypes(self.table.address, first, last, values.ctypes.data, *addresses))

    def _stack(self, values: Floats) -> Floats:
        return np.ascontiguousarray(values, float).reshape(int(np.prod(values.shape[:-1])), self.n_values)

    def terms(self, values: Floats) -> Floats:
        """The terms, without the gradient, for any stack of value vectors."""
        stack = self._stack(values)
        terms = np.empty((len(stack), self.n_terms))
        for_each(lambda i: self._call(0, self.n_tapes, stack[i], None, terms[i], None), len(stack))
        return terms.reshape(*values.shape[:-1], self.n_terms)

    def gradient(self, values: Floats, tape: int | None = None) -> tuple[float, Floats]:
        """The sum of all the terms, or of one tape's, and its gradient."""
        gradient, tapes = np.empty(self.n_values), (0, self.n_tapes) if tape is None else (tape, tape + 1)
        return self._call(*tapes, self._stack(values)[0], gradient, np.empty(self.n_terms), None), gradient

    def probe(self, values: Floats, tables: Sequence[Ref] = (), rows: Floats | None = None) -> list[Floats]:
        """Each probed array in turn, behind the leading axes of `values`. A row adds a last axis of nodes.

        `rows[i]`, which is (table, node), overwrites `tables` for value vector i: then use one thread at a time.
        """
        stack, terms = self._stack(values), np.empty(self.n_terms)
        ends = np.cumsum([0, *(int(np.prod(shape)) for shape in self._shapes)])
        flat = np.empty((len(stack), ends[-1]))
        # A small arm is solved in a few microseconds, so the loop does nothing that can be done outside it.
        starts = np.array([int(table.offsets) for table in tables], int)[:, None]
        places = starts + np.arange(0 if rows is None else rows.shape[-1])
        sources, targets = ((x.ctypes.data + x.strides[0] * np.arange(len(x))).tolist() for x in (stack, flat))
        spare = terms.ctypes.data
        for i, (source, target) in enumerate(zip(sources, targets, strict=True)):
            if rows is not None:
                self.table.arrays[_CONSTANTS][places] = rows[i]
            _run.ctypes(self.table.address, 0, self.n_tapes, source, 0, spare, target)
        spans = zip(ends[:-1], ends[1:], self._shapes, strict=True)
        return [flat[:, start:end].reshape(values.shape[:-1] + shape) for start, end, shape in spans]
