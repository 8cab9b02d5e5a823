"""Time and memory as the number of studies grows, each size in a process of its own.

python benchmarks/scaling.py
"""

import resource
import subprocess
import sys
import time

import numpy as np
import timing
from coverage_cells import Cell

import admbayes as adm
from admbayes.kernels import loop


def measure(count):
    rng, cell = np.random.default_rng(0), Cell(studies=count, n=20, kappa=0.5)
    model, studies = cell.model(rng), cell.trial(rng)
    start = time.perf_counter()
    analysis = adm.Analysis(model, studies)
    likelihood, values = analysis.problem().likelihood, analysis.likelihood_for("nuts").layout.start()
    built, gradient = time.perf_counter() - start, timing.seconds_per_call(lambda: likelihood(values))
    line = f"{count} studies: set-up {built:.1f} s, {len(loop._ADDRESSES)} loops compiled"
    line += f", {gradient * 1e3:.2f} ms a gradient"
    if count <= 200:
        start = time.perf_counter()
        fit = analysis.fit(seed=1, progress=False)
        line += f", default posterior {time.perf_counter() - start:.0f} s ({fit.notes[0]})"
    print(f"{line}, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(int(sys.argv[1]))
    else:
        for count in (20, 200, 2000):
            subprocess.run([sys.executable, __file__, str(count)], check=True)
