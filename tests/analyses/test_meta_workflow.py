"""The shared verbs, on a network and on a meta-regression."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import admbayes as adm
from admbayes.inference.priors import Prior

SMOKING = adm.example_data("smoking").replace({"self_help": "self-help/leaflet [$5]"})
BCG = adm.example_data("bcg").astype({"alloc": pd.CategoricalDtype(["systematic", "random", "alternate"])})


def multilevel():
    rng = np.random.default_rng(1)
    subjects = pd.DataFrame(
        {"study": "S", "treatment": ["A", "B"] * 40, "age": rng.normal(60, 9, 80), "sex": list("FFMM") * 20}
    )
    subjects["outcome"] = rng.normal(0.1 * subjects.age + (subjects.treatment == "B"), 2)
    arms = pd.DataFrame({"study": ["T", "T", "U", "U"], "treatment": list("ABAB"), "se": [0.3, 0.3, np.nan, 0.4]})
    arms = arms.assign(mean=[6, 7.2, np.nan, np.nan], diff=[np.nan, np.nan, np.nan, 0.8])
    population = adm.Population(age=adm.Normal(mean=65, sd=7), sex=adm.Categorical({"F": 0.3, "M": 0.7}))
    options = {"modifiers": "age + sex", "individuals": subjects, "populations": {"T": population, "U": population}}
    return adm.Network(arms, reference="A", effects="fixed", **options)


@cache
def fitted(kind):
    build = {
        "network": lambda: adm.Network(SMOKING, reference="no_contact", priors={"tau": Prior("HalfNormal", sigma=2)}),
        "regression": lambda: adm.MetaRegression("yi ~ s(ablat, k=4) + alloc", BCG),
        "multilevel": multilevel,
    }
    return build[kind]().fit(seed=1, progress=False)


@pytest.mark.parametrize("kind", ["network", "regression", "multilevel"])
def test_a_loaded_fit_gives_the_same_results(kind, tmp_path):
    fit = fitted(kind)
    fit.save(tmp_path / "fit.nc")
    loaded = adm.load(tmp_path / "fit.nc")
    assert loaded.analysis.priors == fit.analysis.priors
    for result in (
        lambda f: f.summary(),
        lambda f: f.predict(),
        lambda f: f.dic().pointwise,
        lambda f: f.posterior_predictive().table,
    ):
        pd.testing.assert_frame_equal(result(loaded), result(fit))
    assert "forest" in loaded.plot("forest")


@pytest.mark.parametrize("kind", ["network", "regression"])
def test_reweighting_to_another_prior_agrees_with_a_refit(kind):
    fit, priors = fitted(kind), {"tau": Prior("HalfNormal", sigma=0.7)}
    row = fit.prior_sensitivity({"tight": priors}).table.loc["tight", "tau"]
    refit = fit.analysis.with_priors(priors).fit(seed=2, progress=False).summary().loc["tau"]
    assert row.method == "reweighted"
    assert row.estimate == pytest.approx(refit.estimate, abs=0.15 * refit.sd)
    assert fit.covariance().se["tau"] == pytest.approx(fit.summary().sd["tau"])


@pytest.mark.parametrize(("kind", "variable"), [("network", "proportion"), ("regression", "yi")])
def test_arviz_takes_the_predictive_groups(kind, variable):
    fit = fitted(kind)
    prior = fit.analysis.prior_predictive(200, seed=1)
    for tree, group in (
        (fit.idata, "posterior"),
        (fit.posterior_predictive().idata, "posterior"),
        (prior.idata, "prior"),
    ):
        drawn = az.plot_ppc_dist(tree, group=f"{group}_predictive", kind="ecdf", num_samples=3, backend="none")
        assert variable in drawn.data
    assert prior.summary().inside_95.item() == 1
    assert "tau" in az.psense_summary(fit.idata, var_names=["tau"]).index


def test_new_studies_vary_more_and_a_check_exposes_fixed_effects():
    same, new = (fitted("network").posterior_predictive(new_studies=new) for new in (False, True))
    assert np.mean(new.draws.std(axis=0) / same.draws.std(axis=0)) > 1.5
    np.testing.assert_allclose(same.table.observed, SMOKING.events / SMOKING.n)
    assert new.summary().p_value.item() > 0.05
    fixed = adm.Network(SMOKING, reference="no_contact", effects="fixed").fit(seed=1, progress=False)
    assert fixed.posterior_predictive().summary().p_value.item() < 0.01
    assert list(adm.compare({"fixed": fixed, "random": fitted("network")}).index) == ["random", "fixed"]


def test_network_loo_equals_the_gaussian_algebra():
    """Two treatments come from few studies, so some studies can only be left out by refitting."""
    data, tau = adm.example_data("parkinsons"), 0.5
    priors = {
        "intercept": Prior("Normal", mu=0, sigma=10),
        "d": Prior("Normal", mu=0, sigma=3),
        "tau": Prior("Normal", mu=tau, sigma=1e-3),
    }
    loo = adm.Network(data, reference="Placebo", priors=priors).fit(seed=1, progress=False).loo()
    same_study, same_treatment = (
        np.equal.outer(data[name].to_numpy(), data[name].to_numpy()) for name in ("study", "treatment")
    )
    treated = np.outer(*[data.treatment != "Placebo"] * 2)
    covariance = (
        100 * same_study
        + treated * (9 * same_treatment + tau**2 * same_study * (1 + same_treatment) / 2)
        + np.diag(data.sd**2 / data.n)
    )

    def evidence(rows):
        return stats.multivariate_normal(cov=covariance[np.ix_(rows, rows)]).logpdf(data["mean"][rows])

    for study, elpd in loo.pointwise.elpd.items():
        assert elpd == pytest.approx(evidence(data.n > 0) - evidence(data.study != study), abs=0.15)


def test_node_splits_are_the_same_in_another_process():
    network = adm.Network(adm.example_data("parkinsons"), reference="Placebo", effects="fixed")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        elsewhere = network.node_split(executor=pool, method="map", seed=1)
    pd.testing.assert_frame_equal(elsewhere, network.node_split(method="map", seed=1))
