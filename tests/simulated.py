"""Summaries of simulated subjects after an IV bolus, from a closed form that shares nothing with the package."""

from functools import cache

import numpy as np

import admbayes as adm

TIMES = np.array([0.5, 1, 2, 4, 8, 12])
MODEL = """function() {
  ini({
    tcl <- log(5); tv <- log(40); prop.sd <- 0.15
    eta.cl ~ 0.09
    eta.v ~ 0.04
  })
  model({
    cl <- exp(tcl + eta.cl); v <- exp(tv + eta.v)
    cp <- linCmt()
    cp ~ prop(prop.sd)
  })
}"""


def subjects(rng, n, times=TIMES, dose=100, cl=5.0, v=40.0, omega=0.3):
    cl, v = cl * np.exp(omega * rng.standard_normal((n, 1))), v * np.exp(0.2 * rng.standard_normal((n, 1)))
    return dose / v * np.exp(-cl / v * times) * (1 + 0.15 * rng.standard_normal((n, len(times))))


def study(rng, name, n=40, times=TIMES, dose=100, full=False, factor=1.0, truth=(), **options):
    """`factor` multiplies every observation, and `truth` replaces the true parameters."""
    y = factor * subjects(rng, n, times, dose, **dict(truth))
    spread = {"cov": np.cov(y.T)} if full else {"sd": y.std(axis=0, ddof=1)}
    return adm.Study(name, n=n, times=times, mean=y.mean(axis=0), dose=dose, **spread, **options)


def fit(studies, method="map", model=MODEL, **options):
    options = {"between": None, "integration": adm.GaussHermite(7)} | options
    analysis = adm.Analysis(adm.parse_model(model), studies, **options)
    return analysis.fit(method, seed=1, draws=250, chains=2, progress=False)


MIXED_MODEL = """function() {
  ini({
    tcl <- log(5); tv <- log(40); bwt <- 0.75; slope <- 2; prop.sd <- 0.15; add.sd <- 1
    eta.cl ~ 0.09
    eta.v ~ 0.04
  })
  model({
    cl <- exp(tcl + eta.cl) * (WT / 70)^bwt; v <- exp(tv + eta.v)
    cp <- linCmt()
    effect <- 10 - slope * cp
    cp ~ prop(prop.sd)
    effect ~ add(add.sd)
  })
}"""


def mixed_evidence():
    """One source of every shape: arms, outputs, gaps, falling n, means alone, exposures, changes and a model."""
    rng, units = np.random.default_rng(5), {"time": "h", "dose": "mg"}

    def arm(name, weight, dose=100, n=40, food="fed", **options):
        wt = weight * np.exp(0.15 * rng.standard_normal((n, 1)))
        cl, v = 5 * (wt / 70) ** 0.75 * rng.lognormal(0, 0.3, (n, 1)), rng.lognormal(np.log(40), 0.2, (n, 1))
        f = dose / v * np.exp(-cl / v * TIMES)
        cp, effect = f * (1 + 0.15 * rng.standard_normal(f.shape)), 10 - 2 * f + rng.standard_normal(f.shape)
        population = adm.Population(WT=adm.LogNormal(median=weight, sdlog=0.15))
        design = {"name": name, "n": n, "dose": dose, "population": population, "labels": {"food": food}}
        return cp, effect, (dose / cl)[:, 0], design | {"units": units | {"cp": "mg/L"}, "output": "cp"} | options

    def summary(y, design, **options):
        return adm.Study(**design | {"times": TIMES, "mean": y.mean(axis=0), "sd": y.std(axis=0, ddof=1)} | options)

    studies = []
    for dose in (50, 200):
        cp, effect, _, design = arm("arms", 50, dose, arm=f"{dose} mg")
        studies += [summary(cp, design, sd=None, cov=np.cov(cp.T)), summary(effect, design, output="effect")]
    cp, _, _, design = arm("gaps", 70, food="fasted")
    n = np.array([40, 40, 38, 35, 30, 20])
    mean, sd = np.array([(y[:k].mean(), y[:k].std(ddof=1)) for y, k in zip(cp.T, n, strict=True)]).T
    mean[3], sd[1] = np.nan, np.nan
    studies.append(summary(cp, design, n=n, mean=mean, sd=sd))
    cp, _, _, design = arm("means", 100, food="fasted")
    studies.append(summary(cp, design, sd=None))
    for dose in (100, 200):
        cp, _, auc, design = arm("exposure", 80, dose, arm=f"{dose} mg")
        design["units"], peak = units, cp.max(axis=1)
        studies.append(adm.Study.from_exposure(kind="auc", mean=auc.mean(), sd=auc.std(ddof=1), **design))
        spread = {"mean": peak.mean(), "sd": peak.std(ddof=1), "sampling_times": TIMES}
        studies.append(adm.Study.from_exposure(kind="cmax", **spread, **design))
    _, effect, _, design = arm("change", 60, output="effect", baseline=0.5, adjusted=True)
    change = (effect - effect[:, :1])[:, 1:]
    studies.append(summary(change, design, times=TIMES[1:], sd=None, sem=change.std(axis=0, ddof=1) / 40**0.5))
    population = adm.Population(WT=adm.LogNormal(median=90, sdlog=0.15))
    design = {"n": 60, "times": TIMES, "dose": 100, "output": "cp", "population": population, "strata_nodes": 3}
    return [*studies, adm.Study.from_model("model", adm.parse_model(MIXED_MODEL), **design)]


@cache
def mixed_fit(method, likelihood):
    options = {"between": "auto", "integration": adm.GaussHermite(5), "likelihood": likelihood}
    return fit(mixed_evidence(), method, MIXED_MODEL, **options)
