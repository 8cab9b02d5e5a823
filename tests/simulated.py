"""Summaries of simulated subjects after an IV bolus, from a closed form that shares nothing with the package."""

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
