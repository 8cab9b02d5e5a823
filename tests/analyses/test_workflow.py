import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from toys import SCHOOLS_SE, SCHOOLS_Y, Toy, arms, exact_pooled, pooled

import admbayes as adm
from admbayes.analyses import refits
from admbayes.diagnostics.loo import HeldOut
from admbayes.inference.priors import Prior

GRID = {"tau": [Prior("HalfNormal", sigma=sigma) for sigma in (0.6, 0.05, 10)]}


def fitted(toy=None):
    return (toy or pooled()).fit(seed=1, progress=False)


def test_a_family_name_covers_its_members_and_unknown_names_are_refused():
    narrow, wide = Prior("Normal", sigma=1), Prior("Normal", sigma=5)
    toy = arms(2).with_priors({"intercept[1]": narrow, "intercept": wide})
    assert list(toy.priors.values())[:2] == [wide, narrow]
    assert toy.with_priors({"intercept": wide}).priors["intercept[1]"] == wide and toy.priors["intercept[1]"] == narrow
    with pytest.raises(adm.InputError, match="Did you mean 'tau'"):
        toy.with_priors({"taus": wide})


def test_alternative_priors_give_the_exact_posteriors():
    table = fitted().prior_sensitivity(GRID, quantities={"tau": "tau", "double": lambda q: 2 * q["mu"]}).table
    tau, double = (table.xs(name, level="quantity").iloc[1:] for name in ("tau", "double"))
    assert tau["method"].tolist() == ["reweighted", "refitted", "refitted"]
    exact = np.array([exact_pooled(tau_scale=prior.numbers["sigma"]) for prior in GRID["tau"]])
    np.testing.assert_allclose(tau[["estimate", "sd"]], exact[:, 1:3], rtol=0.07)
    np.testing.assert_allclose(double["estimate"], 2 * exact[:, 0], atol=0.06)


def test_a_prior_that_allows_new_values_is_refitted():
    fit = fitted(pooled(priors={"tau": Prior("Uniform", upper=0.5)}))
    row = fit.prior_sensitivity({"wider": {"tau": Prior("Uniform", upper=2)}}).table.loc["wider", "tau"]
    assert row["method"] == "refitted" and row["upper"] > 1


def test_power_scaling_equals_arviz_and_a_conflict_is_named():
    fit = fitted()
    result, theirs = fit.prior_sensitivity(), az.psense_summary(fit.idata, var_names=["mu", "tau"])
    np.testing.assert_allclose(result.table[["prior", "likelihood"]], theirs[["prior", "likelihood"]], atol=0.002)
    assert not result.conflicts and "mu" not in fit.prior_driven
    clash = fitted(Toy([1.0], 0.3, {"a": 1}, priors={"a": Prior("Normal", sigma=0.15)}))
    with pytest.warns(adm.AdmbayesWarning, match="the data put a far above its prior"):
        clash.prior_sensitivity()
    assert clash.prior_driven == ["a"]


@pytest.mark.parametrize("outlier", [0, 30])
def test_leave_one_out_equals_the_ratio_of_evidences(outlier):
    y = SCHOOLS_Y + outlier * np.eye(8)[0]
    fit = fitted(pooled(y))
    loo, whole = fit.loo(), exact_pooled(y)
    without = np.array([exact_pooled(np.delete(y, i), np.delete(SCHOOLS_SE, i)) for i in range(8)])
    assert loo.pointwise["method"].tolist() == ["refitted" if outlier else "reweighted"] + ["reweighted"] * 7
    np.testing.assert_allclose(loo.pointwise["elpd"][1:], (whole[3] - without[:, 3])[1:], atol=0.05)
    np.testing.assert_allclose((loo.estimates - without[:, :2]) / fit.summary()["sd"], 0, atol=0.12)
    if not outlier:
        assert loo.elpd == pytest.approx(np.sum(whole[3] - without[:, 3]), abs=0.1)
        assert az.loo(fit.idata).elpd == pytest.approx(loo.elpd, abs=0.5)


def test_a_studys_own_baseline_is_integrated_out():
    study, treated = np.arange(4).repeat(2), np.tile([0.0, 1.0], 4)
    x = {f"intercept[{s}]": study == s for s in range(4)} | {"d": treated}
    fit = fitted(Toy([1, 2, 5, 5.5, -3, -1, 0, 1.2], 0.4, x, treated, study))
    values = fit.value_draws(3)
    for row, found in zip(values, HeldOut(fit.mode)(values)[1], strict=True):
        pair = stats.multivariate_normal([0, row[4]], 100 + np.diag([0.16, 0.16 + row[5] ** 2]))
        np.testing.assert_allclose(found, pair.logpdf(fit.analysis.y.reshape(4, 2)), atol=1e-5)


def test_compare_prefers_the_true_model():
    x = np.linspace(-1, 1, 15)
    y = 2 * x + np.random.default_rng(0).normal(0, 0.3, 15)
    table = adm.compare({"level": fitted(pooled(y, 0.2)), "line": fitted(Toy(y, 0.2, {"mu": 1, "b": x}, np.ones(15)))})
    assert table.index[0] == "line" and table.loc["level", "elpd_diff"] < -2 * table.loc["level", "dse"] < 0


def test_executors_give_the_serial_result():
    from distributed import Client, LocalCluster

    serial = fitted().prior_sensitivity(GRID).table
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pd.testing.assert_frame_equal(fitted().prior_sensitivity(GRID, executor=pool).table, serial, check_exact=True)
    cluster = LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        pd.testing.assert_frame_equal(fitted().prior_sensitivity(GRID, executor=client).table, serial, check_exact=True)


def test_an_interrupted_batch_keeps_what_it_finished(monkeypatch):
    fit, real, calls = fitted(), refits._refit, []

    def interrupted_once(*task):
        calls.append(task)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return real(*task)

    monkeypatch.setattr(refits, "_refit", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        fit.prior_sensitivity(GRID)
    fit.prior_sensitivity(GRID)
    assert len(calls) == 3


def test_the_prior_predictive_has_the_priors_spread():
    replicates = pooled().prior_predictive(4000, seed=0).prior_predictive["y"]
    np.testing.assert_allclose(replicates.std(("chain", "draw")), np.sqrt(101 + SCHOOLS_SE**2), rtol=0.05)


def test_every_panel_draws_with_awkward_names_and_leaves_nothing_open():
    toy = Toy(SCHOOLS_Y, SCHOOLS_SE, {r"cost $\bad$ mg/kg": 1}, np.ones(8))
    posterior, mode, before = fitted(toy), toy.fit("map", restarts=2, seed=1), plt.get_fignums()
    figures = posterior.plot(["trace", "rank"]) | mode.plot()
    assert list(figures) == ["trace", "rank", "nll_trace", "par_trace", "covariance"]
    results = posterior.loo(), posterior.prior_sensitivity(), posterior.prior_sensitivity(GRID), mode.profile("tau")
    for figure in [*figures.values(), *(result.plot() for result in results)]:
        assert figure._repr_png_().startswith(b"\x89PNG")
    assert plt.get_fignums() == before
    with pytest.raises(adm.InputError, match="no such figure"):
        mode.plot("trace")
