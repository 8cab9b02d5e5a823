"""Time to a first spline meta-regression, compiling included, beside brms.

    python benchmarks/spline.py        # with an Rscript that has brms on PATH

With conda-forge's R, also set TBB_INC and TBB_LIB to the environment's include and lib folders.

Each tool runs in a new process, from start-up to a posterior of 4 chains of 1000 draws at its default settings. The
first admbayes run has empty compile caches, and the second reuses them.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import admbayes as adm

PYTHON = """
import admbayes as adm
fit = adm.MetaRegression("yi ~ s(xi)", "spline.csv").fit(seed=1, progress=False)
print(f"tau {fit.summary().estimate['tau']:.3f}, {fit.chains.divergences} divergences")
"""
R = """
fit <- brms::brm(yi | se(sei, sigma = TRUE) ~ s(xi), data = read.csv("spline.csv"), seed = 1, refresh = 0)
divergences <- rstan::get_num_divergent(fit$fit)
cat(sprintf("tau %.3f, %d divergences\\n", mean(as.data.frame(fit)$sigma), divergences))
"""


def timed(name, command, folder):
    caches = {"NUMBA_CACHE_DIR": f"{folder}/numba", "PYTENSOR_FLAGS": f"base_compiledir={folder}/pytensor"}
    wall, cpu = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run(command, cwd=folder, env=os.environ | caches, capture_output=True, text=True)
    wall, cpu = time.perf_counter() - wall, sum(os.times()[2:4]) - cpu
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr}")
    print(f"{name:<16} {wall:6.1f} s wall {cpu:6.1f} s CPU   {done.stdout.splitlines()[-1]}", flush=True)
    return wall, cpu


def main():
    with tempfile.TemporaryDirectory() as folder:
        adm.example_data("spline").to_csv(Path(folder, "spline.csv"), index=False)
        Path(folder, "fit.R").write_text(R)
        ours = timed("admbayes, first", [sys.executable, "-c", PYTHON], folder)
        timed("admbayes, again", [sys.executable, "-c", PYTHON], folder)
        theirs = timed("brms", ["Rscript", "fit.R"], folder)
    print(
        f"A first fit takes {ours[0] / theirs[0]:.2f} of brms's wall time and {ours[1] / theirs[1]:.2f} of its CPU time"
    )


if __name__ == "__main__":
    main()
