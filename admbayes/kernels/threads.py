"""Compiled code frees the GIL, so threads share its work between cores."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_QUICKEST_CALL, _BATCH = 25e-6, 5e-3  # seconds: below these, threads would spend their time waiting for each other


def cores() -> int:
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1


def for_each(work: Callable[[int], object], count: int) -> None:
    """Call `work` on each index below `count`, in any order: on every core, if the first calls show that to pay."""

    def run(indices: range) -> None:
        for index in indices:
            work(index)

    first, rest, start = range(count)[:2], range(count)[2:], time.perf_counter()
    run(first)
    each = (time.perf_counter() - start) / 2
    if each < _QUICKEST_CALL or each * len(rest) < 2 * _BATCH or cores() == 1:
        run(rest)
    else:
        size = int(_BATCH / each) + 1
        with ThreadPoolExecutor(cores()) as pool:
            list(pool.map(run, (rest[at : at + size] for at in range(0, len(rest), size))))
