"""What the speed benchmarks share. Import it first: it holds every library to one thread."""

import os
import sys
import time
import warnings
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", XLA_FLAGS="--xla_cpu_multi_thread_eigen=false")
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
warnings.simplefilter("ignore")

# admixr2 0.4.0 at five nodes per dimension, in gradients of baselines/oral2.stan at 3,125 nodes: (a warm fit with its
# covariance step, one gradient).
ADMIXR2 = {"oral2_full": (6000, 83), "three_trials": (710, 10), "mm_elim": (960, 9), "pkpd_turnover": (1500, 24)}


def cpu():
    """CPU seconds of this process and its finished children."""
    return time.process_time() + sum(os.times()[2:4])


def seconds_per_call(function, seconds=1.0):
    """The median over calls, after one to warm up."""
    function()
    times, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end or len(times) < 5:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return sorted(times)[len(times) // 2]


def stan_gradient_seconds(model, data, inits):
    """CPU time over the leapfrog steps of a short run at a fixed step size: the best of three."""
    times = []
    for seed in range(3):
        settings = {
            "iter_warmup": 0,
            "iter_sampling": 60,
            "adapt_engaged": False,
            "step_size": 1e-3,
            "max_treedepth": 5,
        }
        start = cpu()
        fit = model.sample(data, chains=1, inits=inits, seed=seed, show_progress=False, **settings)
        times.append((cpu() - start) / fit.draws_pd().n_leapfrog__.sum())
    return min(times)


def triazolam(path):
    """The rows that the JAX baseline uses, as a table and as our model and studies."""
    import pandas as pd

    import admbayes as adm

    table = pd.read_csv(path).query("time >= 0.45")
    model = adm.read_model(Path(__file__).parent / "baselines" / "triazolam.R")
    return table, model, adm.read_studies(table[["study", "arm", "n", "dose", "time", "mean", "sd"]])


def report(job, ours, peer, theirs, unit="us"):
    scale = {"us": 1e6, "ms": 1e3, "s": 1}[unit]
    print(
        f"{job}: {ours * scale:,.1f} {unit}; {peer} {theirs * scale:,.1f} {unit}; {theirs / ours:.1f} times", flush=True
    )
