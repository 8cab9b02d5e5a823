import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
import renal
from scipy import stats
from scipy_oracle import model_of

import admbayes as adm
from admbayes.analyses import refits
from admbayes.inference.priors import Prior

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")
PRIORS = {"tcl": Prior("Normal", mu=1, sigma=1)}


def model(error="prop"):
    return model_of(
        "tcl <- log(3); tv <- log(20); eta.cl ~ 0.09; noise <- 0.15",
        "cl <- exp(tcl + eta.cl); v <- exp(tv); d/dt(central) <- -cl / v * central; cp <- central / v;"
        f"cp ~ {error}(noise)",
    )


def analysis(error="prop"):
    studies = [
        adm.simulate_study(
            model().update({"tcl": np.log(3) + shift}), f"s{i}", n=12, times=[0.5, 4, 12], dose=50 + 50 * i, seed=i
        )
        for i, shift in enumerate([-0.2, 0.1, 0, 0.25, -0.1, 0.05])
    ]
    return adm.Analysis(model(error), studies, priors=PRIORS, integration=adm.GaussHermite(5))


@cache
def fitted(error="prop"):
    return analysis(error).fit(seed=1, chains=2, progress=False)


def test_reweighted_leave_one_out_agrees_with_refits(monkeypatch):
    fit = fitted()
    reweighted = fit.loo(refit=False)
    monkeypatch.setattr(refits, "RELIABLE_K", -np.inf)
    refitted = refits._leave_one_out(fit, True, None)
    reliable = reweighted.pointwise["method"] == "reweighted"
    assert reliable.sum() >= 4 and (refitted.pointwise["method"] == "refitted").all()
    np.testing.assert_allclose(reweighted.pointwise["elpd"][reliable], refitted.pointwise["elpd"][reliable], atol=0.3)
    np.testing.assert_allclose(reweighted.influence[reliable], refitted.influence[reliable], atol=0.3)


def test_a_study_that_alone_informs_a_parameter_is_named_and_not_called_harmless():
    marked = model_of(
        "tcl <- log(3); tv <- log(20); b <- 0.3; eta.cl ~ 0.09; noise <- 0.15",
        "cl <- exp(tcl + (b + eta.cl) * ILL); v <- exp(tv); cp <- linCmt(); cp ~ prop(noise)",
    )
    design = {"n": 12, "times": [0.5, 4, 12], "dose": 100}
    studies = [adm.simulate_study(marked, f"s{i}", at={"ILL": i // 2}, seed=i, **design) for i in range(3)]
    fit = adm.Analysis(marked, studies, integration=adm.GaussHermite(3)).fit(seed=1, draws=50, progress=False)
    loo, alone = fit.loo(refit=False), ["b", "V(eta.cl)", "kappa(eta.cl)"]
    assert loo.only_source == {"s2": alone} and "Only s2 informs b" in str(loo)
    assert loo.influence.loc["s2", alone].isna().all() and loo.influence.isna().sum(axis=None) == 3


def test_a_grid_keeps_priors_that_print_alike():
    grid = {"tcl": [Prior("Normal", mu=1, sigma=sigma) for sigma in (1.0001, 1.0002)]}
    assert len(fitted().prior_sensitivity(grid, quantities="tcl").table) == 3
    with pytest.raises(adm.InputError, match="name each function"):
        fitted().prior_sensitivity(quantities=lambda draws: draws["tcl"])


def test_compare_prefers_the_true_error_model():
    table = adm.compare({"additive": fitted("add"), "proportional": fitted()})
    assert table.index[0] == "proportional" and table.loc["additive", "elpd_diff"] < -2 * table.loc["additive", "dse"]


def test_a_reweighted_prior_agrees_with_a_refit():
    priors = {"tcl": Prior("Normal", mu=1.4, sigma=0.2)}
    table = fitted().prior_sensitivity({"higher": priors}).table.loc["higher"]
    refit = analysis().with_priors(priors).fit(seed=2, progress=False).summary()
    assert (table["method"] == "reweighted").all() and table.loc["tcl", "shift"] > 0.3
    assert (abs(table["estimate"] - refit["estimate"]) < 0.15 * refit["sd"]).all()
    assert fitted().prior_sensitivity().table.loc["tv", "diagnosis"] == "the data decide"


def test_refits_are_the_same_in_another_process_and_on_dask():
    from distributed import Client, LocalCluster

    def table(executor=None):
        fit = analysis().fit(seed=1, draws=100, chains=2, progress=False)
        return fit.prior_sensitivity({"far": {"tv": Prior("Normal", mu=3.3, sigma=0.02)}}, executor=executor).table

    serial = table()
    assert (serial.loc["far", "method"] == "refitted").all() and serial.loc[("far", "tv"), "shift"] > 3
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pd.testing.assert_frame_equal(table(pool), serial, check_exact=True)
    cluster = LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        pd.testing.assert_frame_equal(table(client), serial, check_exact=True)


def results(fit):
    population = {"population": adm.Population(WT=70, CRCL=60, SEX=1)} if "bcrcl" in fit.summary().index else {}
    prediction = fit.predict(dose=100, times=[1, 6], draws=50, seed=1, **population)
    return "\n".join([str(fit), str(prediction), *fit.plot(["mean", "covariance"])])


def test_loaded_fits_plot_and_predict_in_a_new_process(tmp_path):
    published = adm.Analysis(adm.parse_model(renal.TRUE), renal.sources(), integration=adm.GaussHermite(3))
    fits = [fitted(), adm.Analysis(model(), analysis().studies).fit("ml"), published.fit("map", seed=1)]
    for i, fit in enumerate(fits):
        fit.save(tmp_path / f"{i}.nc")
    script = (
        "import runpy, sys, admbayes as adm; results = runpy.run_path(sys.argv[1])['results'];"
        "print(*(results(adm.load(f'{i}.nc')) for i in range(3)))"
    )
    command = [sys.executable, "-c", f"import sys; sys.path[:0] = {sys.path!r}; {script}", __file__]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert printed.stdout.strip() == " ".join(map(results, fits)), printed.stderr


def test_the_pymc_model_has_the_fits_density_and_samples_its_posterior():
    import pymc as pm
    import pytensor

    fit = fitted()
    pymc_model, names, priors = fit.analysis.pymc_model, fit.space.names, fit.analysis.priors
    named = pymc_model.replace_rvs_by_values([pymc_model[name] for name in [*names, "study_effect"]])
    outputs = [pymc_model.logp(jacobian=False), *named]
    function = pytensor.function(pymc_model.value_vars, outputs, mode="FAST_COMPILE")
    rng, start = np.random.default_rng(0), pymc_model.initial_point()
    point = {name: value + 0.1 * rng.normal(size=value.shape) for name, value in start.items()}
    density, *parameters, effects = function(**point)
    values = np.append(parameters, effects)
    joint = fit.problem.likelihood(values)[0] + stats.norm(0, fit.space.effect_sds(values)).logpdf(effects).sum()
    joint += sum(priors[name].logpdf(value) for name, value in zip(names, parameters, strict=True))
    assert density == pytest.approx(joint + np.log(effects / point["study_effect_raw"]).sum(), abs=1e-6)

    posterior = pm.sample(600, tune=400, chains=2, random_seed=1, progressbar=False, model=pymc_model).posterior
    ours = fit.value_draws()[:, : len(names)]
    theirs = np.array([float(posterior[name].mean()) for name in names])
    assert (abs(theirs - ours.mean(axis=0)) < 0.25 * ours.std(axis=0)).all()
