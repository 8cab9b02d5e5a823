"""Whole posteriors and compile times, beside plain PyMC, Stan, NumPyro and admixr2.

    python benchmarks/posteriors.py [TRIAZOLAM.csv]      needs CmdStan, found through CMDSTAN

On oral2_full all three use the classic objective, the baselines' priors and 243 nodes. On triazolam both use the
calibrated likelihood, the baseline's priors and 125 nodes. Effective samples are the smallest bulk ESS.
"""

import logging
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import timing
from baselines import oral2
from reference_cases import FOLDER, load

import admbayes as adm
from admbayes.inference.mixing import mixing
from admbayes.inference.priors import Prior

NODES = 3
FIRST_GRADIENT = """
import sys; sys.path.insert(0, {tests!r})
from reference_cases import load
import admbayes as adm
_, model, studies = load("oral2_full")
adm.Analysis(model, studies, integration=adm.GaussHermite(3)).fit(draws=4, chains=1, progress=False, seed=1)
"""


def rate(draws, seconds):
    return np.nanmin(mixing(draws)[1]) / seconds


def our_rate(analysis):
    analysis.fit(draws=4, chains=1, progress=False, seed=1)
    start = timing.cpu()
    fit = analysis.fit(seed=1, progress=False)
    seconds = timing.cpu() - start
    print(*fit.notes[:1], *fit.warnings, f"{seconds:.1f} s of CPU.")
    return rate(fit.chains.values[..., : fit.space.size], seconds)


def ratio(job, ours, peer, theirs):
    print(
        f"{job}: {ours:.1f} effective samples a CPU second; {peer} {theirs:.2f}; {ours / theirs:.1f} times", flush=True
    )


def against_pymc_and_stan(stan):
    import nutpie

    case, model, studies = load("oral2_full")
    names = ["cl", "v1", "v2", "q", "ka"]
    priors = {f"t{x}": Prior("Normal", mu=mu, sigma=1) for x, mu in zip(names, oral2.THETA, strict=True)}
    priors |= {f"sd(eta.{x})": Prior("LogNormal", mu=np.log(0.3), sigma=0.5) for x in names}
    priors["prop.sd"] = Prior("LogNormal", mu=np.log(0.2), sigma=0.5)
    ours = our_rate(
        adm.Analysis(model, studies, priors=priors, likelihood="classic", integration=adm.GaussHermite(NODES))
    )

    compiled = nutpie.compile_pymc_model(oral2.pymc_model(case["studies"][0], NODES), jitter_rvs=set())
    start = timing.cpu()
    trace = nutpie.sample(compiled, chains=4, tune=500, seed=1, adaptation="low_rank", progress_bar=False).posterior
    draws = np.concatenate([trace[x].to_numpy().reshape(4, 1000, -1) for x in ("theta", "log_omega", "log_prop")], -1)
    ratio("oral2_full", ours, "plain PyMC", rate(draws, timing.cpu() - start))

    data, inits = oral2.stan_inputs(case["studies"][0], NODES)
    start = timing.cpu()
    fit = stan.sample(data, chains=4, inits=inits, metric="dense_e", seed=1, show_progress=False)
    ratio("oral2_full", ours, "Stan", rate(fit.draws()[..., 7:].swapaxes(0, 1), timing.cpu() - start))


def against_numpyro(path):
    import jax
    from baselines import triazolam
    from numpyro.infer import MCMC, NUTS, init_to_median

    table, model, studies = timing.triazolam(path)
    centres = {f"sd(eta.{x})": 0.3 for x in ("cl", "v", "ktr")} | {"prop.sd": 0.15, "add.sd": 0.03}
    priors = {name: Prior("LogNormal", mu=np.log(x), sigma=0.7) for name, x in centres.items()}
    priors |= {name: Prior("Normal", mu=np.log(x), sigma=1) for name, x in {"tcl": 30, "tv": 100, "tktr": 4}.items()}
    ours = our_rate(adm.Analysis(model, studies, priors=priors, integration=adm.GaussHermite(5)))

    mcmc = MCMC(
        NUTS(triazolam.model, init_strategy=init_to_median), num_warmup=500, num_samples=1000, progress_bar=False
    )
    start = timing.cpu()
    mcmc.run(jax.random.key(0), *triazolam.padded(table))
    draws = [np.reshape(x, (1, 1000, -1)) for name, x in mcmc.get_samples().items() if name != "shift"]
    ratio("triazolam", ours, "NumPyro", rate(np.concatenate(draws, -1), timing.cpu() - start))


def new_process(**environment):
    """Wall seconds from starting Python to a first few draws."""
    start, code = time.perf_counter(), FIRST_GRADIENT.format(tests=str(FOLDER.parents[1]))
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True, env=os.environ | environment)
    return time.perf_counter() - start


def main():
    logging.getLogger("cmdstanpy").disabled = True
    case, model, studies = load("oral2_full")
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        stan = oral2.stan_model(folder)
        compiling = time.perf_counter() - start
        for job in ("first fit after installing", "new model in a new process"):
            timing.report(job, new_process(NUMBA_CACHE_DIR=folder), "Stan's compile", compiling, "s")
        yardstick = timing.stan_gradient_seconds(stan, *oral2.stan_inputs(case["studies"][0], 5))
        adm.Analysis(model, studies, integration=adm.GaussHermite(3)).fit(draws=4, chains=1, progress=False)
        walls, peer = [], timing.ADMIXR2["oral2_full"][0] * yardstick
        for seed in range(1, 10):
            start = time.perf_counter()
            fit = adm.Analysis(model, studies).fit(seed=seed, progress=False)
            walls.append(time.perf_counter() - start)
            print(*fit.notes[:2], *fit.warnings)
        for name, pick in (("median", np.median), ("slowest", max)):
            timing.report(f"default oral2_full posterior, {name}", pick(walls), "admixr2's point estimate", peer, "s")
        against_pymc_and_stan(stan)
    if len(sys.argv) > 1:
        against_numpyro(sys.argv[1])


if __name__ == "__main__":
    main()
