import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import admbayes as adm

PEERS = json.loads(Path(__file__).with_name("regression_peers.json").read_text())
BCG, SPLINE = adm.example_data("bcg"), adm.example_data("spline")


@cache
def posterior(name):
    return adm.MetaRegression("yi ~ s(xi)" if name == "spline" else "yi ~ xi", SPLINE).fit(seed=1, progress=False)


def test_ml_equals_metafor():
    fit, peer = adm.MetaRegression("yi ~ dose", adm.example_data("dose")).fit("ml"), PEERS["dose"]
    summary = fit.summary()
    for column, key in (("estimate", "coefficients"), ("sd", "se"), ("lower", "ci_lower"), ("upper", "ci_upper")):
        np.testing.assert_allclose(summary[column][["Intercept", "dose"]], list(peer[key].values()), rtol=1e-4)
    assert summary.estimate["tau"] ** 2 == pytest.approx(peer["tau2"], rel=1e-4)
    assert summary.estimate["I2"] == pytest.approx(peer["I2"], rel=1e-4)
    assert fit.objective == pytest.approx(-2 * peer["log_likelihood"], abs=1e-7)


def test_ml_with_levels_and_an_uncentred_year_equals_metafor():
    fit = adm.MetaRegression("yi ~ year + alloc", BCG).fit("ml")
    assert list(fit.summary().index) == ["Intercept", "year", "alloc[random]", "alloc[systematic]", "tau", "I2"]
    expected = [-60.032773, 0.03032762, -0.58645553, -0.18832556, np.sqrt(0.1643148), 77.385197]
    np.testing.assert_allclose(fit.summary().estimate, expected, rtol=1e-4)
    np.testing.assert_allclose(fit.summary().sd[:4], [28.080129, 0.01431219, 0.38193910, 0.41863962], rtol=1e-4)
    predicted = fit.predict({"year": 1960, "alloc": "random"}).iloc[0]
    np.testing.assert_allclose(
        predicted, [-1.1770942, 0.2379215, -1.6434117, -0.7107766, -2.0983219, -0.2558664], atol=1e-4
    )


def test_fixed_effects_with_transformed_terms_equal_metafor():
    summary = (
        adm.MetaRegression("yi ~ log(ablat) + I(ablat^2)", BCG.assign(vi=BCG.sei**2), variance="vi", effects="fixed")
        .fit("ml")
        .summary()
    )
    np.testing.assert_allclose(summary.estimate, [0.22474122, -0.08002711, -0.00043509219], rtol=1e-4)
    np.testing.assert_allclose(summary.sd, [0.76799831, 0.30031081, 0.00018481287], rtol=1e-4)


def test_shrunken_study_effects_equal_metafor():
    effects = adm.MetaRegression("yi ~ 1", BCG).fit("ml", seed=1).study_effects()
    np.testing.assert_allclose(effects.estimate[:2], [-0.7935561, -1.2269869], atol=1e-4)
    np.testing.assert_allclose(effects.sd[:2], [0.3989, 0.3461], rtol=0.1)


@pytest.mark.parametrize(("name", "sds"), [("spline", 0.25), ("linear", 0.1)])
def test_matches_brms_without_divergences(name, sds):
    fit, peer = posterior(name), PEERS[name]
    predicted = fit.predict({"xi": peer["x"]})
    assert fit.chains.divergences == 0 and not fit.warnings
    assert np.abs((predicted.estimate - peer["mean"]) / peer["sd"]).max() < sds
    np.testing.assert_allclose(predicted.sd, peer["sd"], rtol=0.1)
    np.testing.assert_allclose(
        [predicted.prediction_lower, predicted.prediction_upper], [peer["pi_lower"], peer["pi_upper"]], atol=0.04
    )
    assert fit.summary().estimate["tau"] == pytest.approx(peer["tau"], abs=0.004)


def test_loo_and_dic_prefer_the_spline():
    spline, linear = posterior("spline"), posterior("linear")
    assert spline.loo().elpd == pytest.approx(PEERS["spline"]["elpd_loo"], abs=0.5)
    assert linear.loo().elpd == pytest.approx(PEERS["linear"]["elpd_loo"], abs=0.2)
    assert list(adm.compare({"linear": linear, "spline": spline}).index) == ["spline", "linear"]
    assert linear.dic().pd == pytest.approx(3, abs=0.4)
    for fit, name in ((spline, "spline"), (linear, "linear")):
        assert fit.dic().dic == pytest.approx(-2 * PEERS[name]["elpd_loo"], abs=2)
        assert fit.dic().residual_deviance == pytest.approx(80, rel=0.12)


def test_predicting_at_some_of_the_data_gives_their_fitted_values():
    fit = adm.MetaRegression("yi ~ s(year, k=5) + scale(log(ablat)) + alloc", BCG).fit("map", seed=1)
    fitted = fit.analysis.matrix @ fit.point_values
    for rows in ([4], [0, 1, 2], list(range(13))[::-1]):
        np.testing.assert_allclose(fit.predict(BCG.iloc[rows]).estimate, fitted[rows], atol=1e-10)
    np.testing.assert_allclose(
        posterior("spline").predict(SPLINE.head(3)).estimate, posterior("spline").dic().pointwise.fitted[:3]
    )
    with pytest.warns(adm.AdmbayesWarning, match="extrapolates"):
        beyond = posterior("spline").predict({"xi": [16, 18, 20]}).estimate
    assert np.diff(beyond, 2) == pytest.approx(0, abs=1e-10)
    with pytest.raises(adm.InputError, match="fitted levels are"):
        fit.predict({"year": 1960, "ablat": 30, "alloc": "other"})


def test_two_smooths_each_find_their_own_smoothness():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"dose (mg)": rng.uniform(0, 600, 150), "body.wt": rng.uniform(50, 90, 150), "sei": 0.15})
    truth = np.sin(data["dose (mg)"] / 70) + 0.02 * data["body.wt"]
    data["yi"] = rng.normal(truth, np.hypot(0.15, 0.1))
    fit = adm.MetaRegression("yi ~ s(`dose (mg)`) + s(body.wt)", data).fit(seed=1, progress=False)
    wavy, straight = fit.summary().estimate.filter(like="sd(")
    assert wavy > 10 * straight and not fit.warnings
    assert truth.between(fit.predict(data).lower, fit.predict(data).upper).mean() > 0.85
    likelihood, values = fit.problem.likelihood, fit.point_values
    np.testing.assert_allclose(
        likelihood(values)[1], optimize.approx_fprime(values, lambda x: likelihood(x)[0], 1e-9), rtol=1e-3, atol=0.1
    )


def test_units_change_nothing():
    other = SPLINE.assign(yi=SPLINE.yi * 1e4, sei=SPLINE.sei * 1e4, xi=SPLINE.xi * 1e-5 + 3)
    first, second = (adm.MetaRegression("yi ~ s(xi)", data).fit("map").predict().estimate for data in (SPLINE, other))
    np.testing.assert_allclose(second / 1e4, first, atol=1e-3)


def test_replicates_of_the_same_studies_and_of_new_ones():
    fit = posterior("linear")
    new, same = fit.posterior_predictive(), fit.posterior_predictive(new_studies=False)
    np.testing.assert_allclose(new.draws.std(axis=0), np.hypot(SPLINE.sei, 0.24), rtol=0.1)
    np.testing.assert_allclose(same.draws.mean(axis=0), fit.study_effects().estimate, atol=0.05)
    assert 0.1 < new.summary().p_value.item() < 0.9
    no_heterogeneity = adm.MetaRegression("yi ~ xi", SPLINE, effects="fixed").fit("map", seed=1)
    assert no_heterogeneity.posterior_predictive().summary().p_value.item() < 0.01


@pytest.mark.parametrize(
    "call", ["open('made', 'w')", "{open(`made`, `w`)}", "open(year)", "year.to_csv(ablat)", "s(year, k=print(1))"]
)
def test_a_formula_is_never_executed(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(adm.InputError, match="Formula"):
        adm.MetaRegression(f"yi ~ {call}", BCG)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("yi ~ ablt", BCG, "Did you mean 'ablat'"),
        ("ablat", BCG, "both sides"),
        ("yi ~ ablat +", BCG, "Cannot read the formula"),
        ("yi ~ (ablat", BCG, "brackets"),
        ("yi | se(sei) ~ ablat", BCG, "not used here"),
        ("yi ~ s(ablat):alloc", BCG, "smooth in an interaction"),
        ("yi ~ ablat + s(ablat)", BCG, r"cannot tell s\(ablat\) apart"),
        ("yi ~ s(ablat)", BCG.head(3), "distinct values"),
        ("yi ~ log(ablat - 13)", BCG, r"study 5\): log\(ablat - 13\) is -inf"),
        ("yi ~ ablat", BCG.assign(ablat=[*BCG.ablat[:12], "high"]), r"study 13\): ablat is 'high'"),
        ("yi ~ ablat", BCG.assign(ablat=[*BCG.ablat[:12], np.nan]), "ablat is blank"),
        ("yi ~ 1", BCG.assign(sei=0), "above 0"),
        ("yi ~ " + "*".join("abcdefghijklmnopqrstuvwx"), BCG, "too large"),
    ],
)
def test_bad_input_is_refused_with_the_cause(formula, data, message):
    with pytest.raises(adm.InputError, match=message):
        adm.MetaRegression(formula, data)


def test_a_constant_quantity_has_no_sensitivity():
    fit = adm.MetaRegression("yi ~ 1", adm.example_data("spline")).fit(seed=1, progress=False)
    table = fit.prior_sensitivity(quantities={"zero": lambda draws: 0 * draws["tau"]}).table
    assert table.loc["zero", ["prior", "likelihood"]].tolist() == [0, 0]
