"""Trials whose results are appended to a file as they finish, so that a stopped study carries on."""

import json
import multiprocessing
from pathlib import Path

import numpy as np
from scipy.stats import binom

RESULTS = Path(__file__).parent / "results"


def run(name, function, jobs, processes):
    """`function(job)` for each job, a tuple of plain values, by job. Delete `results/NAME.jsonl` to start afresh."""
    RESULTS.mkdir(exist_ok=True)
    path, done = RESULTS / f"{name}.jsonl", {}
    for line in path.read_text().splitlines() if path.exists() else ():
        if line.endswith("]"):
            job, result = json.loads(line)
            done[tuple(job)] = result
    waiting = [job for job in jobs if job not in done] if processes else []
    if waiting:
        with multiprocessing.get_context("spawn").Pool(processes) as pool, path.open("a", buffering=1) as file:
            for job, result in zip(waiting, pool.imap(function, waiting, chunksize=2), strict=True):
                done[job] = result
                file.write("\n" + json.dumps([job, result]))
                file.flush()
    return {job: done[job] for job in jobs if job in done}


def coverage(trials):
    """Each parameter's percentage of `trials` whose interval, the last two of its numbers, holds the first.

    An estimate on a boundary has no interval, and is not counted.
    """
    return {
        x: 100 * np.mean([t[x][-2] <= t[x][0] <= t[x][-1] for t in trials if not np.isnan(t[x][-1])]) for x in trials[0]
    }


def significantly_below_90(percent, trials):
    """One-sided, at 5%."""
    return binom.cdf(round(percent * trials / 100), trials, 0.9) < 0.05
