"""One program run many times over, on other nodes each time."""

from collections.abc import Sequence

import numpy as np

from admbayes.kernels.native import Floats
from admbayes.kernels.program import _CONSTANTS, Program, _run
from admbayes.kernels.tape import Ref


class BatchProgram(Program):
    """It writes over its own tables, so it is not for several threads at once."""

    def probe_each(self, stack: Floats, tables: Sequence[Ref], rows: Floats) -> list[Floats]:
        """As `probe`, with `tables` set to `rows[i]`, which is (table, node), for the value vector `stack[i]`.

        A small arm is solved in a few microseconds, so the loop does nothing that can be done outside it.
        """
        stack, terms, constants = self._stack(stack), np.empty(self.n_terms), self.table.arrays[_CONSTANTS]
        ends = np.cumsum([0, *(int(np.prod(shape)) for shape in self._shapes)])
        flat = np.empty((len(stack), ends[-1]))
        places = np.array([int(table.offsets) for table in tables], int)[:, None] + np.arange(rows.shape[-1])
        sources, targets = ((x.ctypes.data + x[0].nbytes * np.arange(len(x))).tolist() for x in (stack, flat))
        table, spare = self.table.address, terms.ctypes.data
        for row, source, target in zip(rows, sources, targets, strict=True):
            constants[places] = row
            _run.ctypes(table, 0, self.n_tapes, source, 0, spare, target)
        parts = np.split(flat, ends[1:-1], axis=1)
        return [part.reshape(len(stack), *shape) for part, shape in zip(parts, self._shapes, strict=True)]
