"""Default posteriors where integration is hard, against far finer rules or strata.

python benchmarks/hard_integrals.py [wide] [thirteen] [strata]
"""

import sys
import time

import numpy as np
import timing
from scipy_oracle import model_of

import admbayes as adm
from admbayes.inference.importance import psis
from admbayes.likelihood.population import Precision


def report(name, analysis, finer_analysis, finer_rule, count=500):
    """Reweights `count` of the draws, which leaves far less noise in the shift than a second run would."""
    wall, start = time.perf_counter(), timing.cpu()
    fit = analysis.fit(seed=1, progress=False)
    wall, seconds, draws = time.perf_counter() - wall, timing.cpu() - start, fit.value_draws(count)
    fine = finer_analysis.likelihood_for("nuts").program(Precision(finer_rule, 1e-8)).terms(draws).sum(axis=1)
    logs, k = psis(fine - fit.problem.likelihood.terms(draws).sum(axis=1))
    rows = np.column_stack(list(fit.reported(draws).values()))
    shift = np.abs(np.exp(logs) @ rows - rows.mean(axis=0)) / rows.std(axis=0)
    print(f"{name}: {wall:.0f} s ({seconds:.0f} s of CPU); largest shift {shift.max():.3f} SD (Pareto k {k:.2f})")
    print(*fit.notes, *fit.warnings, sep="\n", flush=True)


def wide():
    ini = "tcl <- log(4); tv <- log(25); tka <- 0.4; s <- 0.15; eta.cl ~ 0.81; eta.v ~ 0.81; eta.ka ~ 0.81"
    body = "".join(f"{x} <- exp(t{x} + eta.{x}); " for x in ("cl", "v", "ka")) + "cp <- linCmt(); cp ~ prop(s)"
    model = model_of(ini, body)
    study = adm.simulate_study(model, "a", n=200, times=[0.25, 0.5, 1, 2, 4, 8, 16], dose=100, spread="cov", seed=1)
    analysis = adm.Analysis(model, [study])
    report("omega 0.9", analysis, analysis, adm.GaussHermite(32), 4000)


def thirteen():
    """A parent with two absorption steps and two peripheral compartments, and a chain of two metabolites."""
    typical = {"ka": 2.5, "kt": 5, "cl": 6, "v": 20, "q": 15, "vp": 30, "q2": 2, "vp2": 60}
    typical |= {"clm": 9, "vm": 25, "qm": 5, "vpm": 40, "kn": 0.1}
    ini = "; ".join(f"t{x} <- log({value}); eta.{x} ~ 0.09" for x, value in typical.items())
    body = "".join(f"{x} <- exp(t{x} + eta.{x})\n" for x in typical)
    body += """d/dt(gut) <- -ka * gut
        d/dt(wall) <- ka * gut - kt * wall
        d/dt(central) <- kt * wall - (cl + q + q2) * central / v + q * fast / vp + q2 * slow / vp2
        d/dt(fast) <- q * (central / v - fast / vp)
        d/dt(slow) <- q2 * (central / v - slow / vp2)
        d/dt(met) <- cl * central / v - (clm + qm) * met / vm + qm * tissue / vpm
        d/dt(tissue) <- qm * (met / vm - tissue / vpm)
        d/dt(second) <- clm * met / vm - kn * second
        cp <- central / v; cm <- met / vm; cn <- second / 30
        cp ~ prop(s); cm ~ prop(s); cn ~ prop(s)"""
    model = model_of(ini + "; s <- 0.15", body)
    times = {"cp": [0.25, 0.5, 1, 2, 4, 8, 24, 48], "cm": [1, 2, 4, 12, 36], "cn": [4, 12, 48]}
    studies = [
        adm.simulate_study(model, "a", arm="oral", n=100, times=times, dose=100, seed=1),
        adm.simulate_study(model, "a", arm="iv", n=100, times=times, dose=adm.Dose(100, route="iv"), seed=2),
    ]
    analysis = adm.Analysis(model, studies)
    report("13 random effects, 8 states", analysis, analysis, adm.Sobol(2**15, seed=7))


def strata():
    names = ["WT", "AGE", "CRCL", "ALB", "BILI"]
    ini = "tcl <- log(5); tv <- log(50); s <- 0.15; eta.cl ~ 0.05; eta.v ~ 0.03; "
    ini += "; ".join(f"b{x} <- {b}" for x, b in zip(names, (0.7, -0.3, 0.5, 0.4, -0.2), strict=True))
    cl = "cl <- exp(tcl + eta.cl)" + "".join(f" * ({x} / 50)^b{x}" for x in names)
    model = model_of(ini, cl + "; v <- exp(tv + eta.v) * WT / 50; cp <- linCmt(); cp ~ prop(s)")
    population = adm.Population(**{x: adm.LogNormal(median=55, sdlog=0.3) for x in names})
    design = {"n": 300, "times": [0.5, 2, 8, 24], "dose": 200, "population": population}
    default, refined = (
        adm.Analysis(model, [adm.Study.from_model("a", model, strata_nodes=x, **design)]) for x in (None, 18)
    )
    print("strata:", *(len(x.likelihood_for("nuts").groups[0].arms) for x in (default, refined)))
    report("five conditional covariates", default, refined, adm.GaussHermite(7))


if __name__ == "__main__":
    for job in sys.argv[1:] or ("wide", "thirteen", "strata"):
        {"wide": wide, "thirteen": thirteen, "strata": strata}[job]()
