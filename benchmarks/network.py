"""Effective samples per CPU second on the smoking network, beside Stan.

    CMDSTAN=/path/to/cmdstan python benchmarks/network.py [--runs 5]

Both fit the same random-effects model and priors with 4 chains of 1000 draws. Stan runs at multinma's defaults (1000
warm-up draws, adapt_delta 0.95). CPU time covers each whole fit with its warm-up, and leaves out compiling. ESS is the
smallest bulk ESS over d and tau, by ArviZ for both.
"""

import argparse
import logging
import os
import shutil
import tempfile
from pathlib import Path

import arviz as az
import cmdstanpy
import numpy as np
import pandas as pd
import pymc as pm
from scipy import linalg, sparse

import admbayes as adm

REFERENCE = "no_contact"


def stan_data(data):
    treatments = [REFERENCE, *sorted(set(data.treatment) - {REFERENCE})]
    blocks = []
    for _, arms in data.groupby("study", sort=False):
        treated = (arms.treatment != REFERENCE).to_numpy()
        blocks.append(np.eye(len(arms))[:, treated] @ np.linalg.cholesky((np.eye(treated.sum()) + 1) / 2))
    factor = sparse.csr_array(linalg.block_diag(*blocks))
    return {
        "A": len(data),
        "S": data.study.nunique(),
        "T": len(treatments),
        "study": pd.factorize(data.study)[0] + 1,
        "trt": pd.Index(treatments).get_indexer(data.treatment) + 1,
        "binary": 1,
        "events": data.events.to_numpy(),
        "n": data.n.to_numpy(),
        "y": [],
        "se": [],
        "R": factor.shape[1],
        "NZ": factor.nnz,
        "w": factor.data,
        "col": factor.indices + 1,
        "row_start": factor.indptr + 1,
    }


def cpu_seconds():
    """Of this process's threads and its finished children."""
    return sum(os.times()[:4])


def row(tool, seconds, draws, divergences):
    ess = min(float(az.ess(each)) for each in draws)
    return {"tool": tool, "cpu_s": seconds, "ess": ess, "ess_per_cpu_s": ess / seconds, "divergences": divergences}


def run_admbayes(data, priors, seed):
    start = cpu_seconds()
    fit = adm.Network(data, reference=REFERENCE, priors=priors).fit(seed=seed, progress=False)
    seconds = cpu_seconds() - start
    return row("admbayes", seconds, fit.reported(fit.chains.values).values(), fit.chains.divergences)


def run_stan(model, data, seed):
    start = cpu_seconds()
    fit = model.sample(data, chains=4, parallel_chains=1, adapt_delta=0.95, seed=seed, show_progress=False)
    seconds = cpu_seconds() - start
    kept = [name.startswith(("d[", "tau[")) for name in fit.column_names]
    return row("Stan", seconds, fit.draws()[:, :, kept].T, int(fit.divergences.sum()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    cmdstanpy.utils.get_logger().setLevel(logging.WARNING)
    data = adm.example_data("smoking")
    priors = {"intercept": pm.Normal.dist(0, 100), "d": pm.Normal.dist(0, 100), "tau": pm.HalfNormal.dist(5)}
    with tempfile.TemporaryDirectory() as folder:
        model = cmdstanpy.CmdStanModel(stan_file=shutil.copy(Path(__file__).with_suffix(".stan"), folder))
        run_admbayes(data, priors, 0)
        rows = []
        for seed in range(1, runs + 1):
            rows += [run_admbayes(data, priors, seed), run_stan(model, stan_data(data), seed)]
    table = pd.DataFrame(rows)
    print(table.round(2).to_string(index=False))
    rates = table.groupby("tool").ess_per_cpu_s.median()
    print(f"admbayes gives {rates['admbayes'] / rates['Stan']:.1f} times Stan's effective samples per CPU second")


if __name__ == "__main__":
    main()
