"""The tables of moments and covariances, against quadrature, closed forms and simulated subjects."""

import numpy as np
import pytest
import renal
import simulated

import admbayes as adm
from admbayes.diagnostics.moments import stars

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")
WAYS = [("nuts", "calibrated"), ("map", "calibrated"), ("map", "classic"), ("ml", "classic")]


def test_renal_moments_match_quadrature():
    table = renal.fitted().moments()
    assert " ".join(table.columns[:11]) == "study source output time n obs_mean pred_mean obs_sd pred_sd struct_sd z"
    assert table.groupby("source")["n"].first().to_dict() == {"normal": 260, "mild": 210, "moderate": 180}
    for source, expected in renal.EXPECTED["moments"].items():
        rows = table[table["source"] == source]
        for name in ("mean", "sd"):
            np.testing.assert_allclose(rows[f"obs_{name}"], expected[name], atol=1e-5)
            np.testing.assert_allclose(rows[f"pred_{name}"], expected[name], atol=2e-4)
        np.testing.assert_allclose(rows["struct_sd"], expected["struct_sd"], atol=2e-4)
    assert table["z"].abs().max() < 0.01


def test_proportional_error_leaves_a_wedge():
    table = renal.fitted("proportional").moments()
    assert table["z"].abs().max() == pytest.approx(renal.EXPECTED["proportional_error_fit"]["max_abs_z"], abs=0.002)
    low, high = table[table["pred_mean"] < 0.6], table[table["pred_mean"] > 2.9]
    assert low["z"].max() < -1.3 and high["z"].abs().max() < 0.2
    assert (low["obs_sd"] < low["pred_sd"]).all()


def test_strata_recombine_by_the_law_of_total_variance():
    fit = renal.fitted()
    strata = fit.moments(by="stratum").query("source == 'normal' and time == 8")
    [whole] = fit.moments().query("source == 'normal' and time == 8").itertuples()
    assert len(strata) == 18
    for side in ("obs", "pred"):
        mean, n = strata[f"{side}_mean"], strata["n"]
        within = np.average(strata[f"{side}_sd"] ** 2, weights=n)
        between = np.average((mean - np.average(mean, weights=n)) ** 2, weights=n)
        assert between > 0.02 * within
        assert getattr(whole, f"{side}_sd") ** 2 == pytest.approx(within + between)
    diagonal = fit.covariances().query("time == other_time")
    np.testing.assert_allclose(diagonal["obs_cov"], fit.moments()["obs_sd"] ** 2)
    np.testing.assert_allclose(diagonal["pred_cov"], fit.moments()["pred_sd"] ** 2)


def test_moments_integrate_over_covariates_and_give_back_the_objective():
    model = simulated.MODEL.replace("eta.cl);", "eta.cl) * WT / 70;")
    population = adm.Population(WT=adm.LogNormal(median=70, sdlog=0.5))
    rng = np.random.default_rng(0)
    study = simulated.study(rng, "a", 200, truth={"omega": 0.58}, population=population)
    fit = simulated.fit([study], "ml", model, integration="auto")
    table, p = fit.moments(), fit.summary()["estimate"]
    terms = (
        np.log(table["pred_sd"] ** 2)
        + (table["obs_sd"] ** 2 * 199 / 200 + table["residual"] ** 2) / table["pred_sd"] ** 2
    )
    assert 200 * terms.sum() == pytest.approx(fit.objective, abs=1e-6)

    cl = rng.lognormal(p["tcl"], np.sqrt(p["V(eta.cl)"] + 0.25), (400_000, 1))
    v = rng.lognormal(p["tv"], np.sqrt(p["V(eta.v)"]), cl.shape)
    f = 100 / v * np.exp(-cl / v * simulated.TIMES)
    np.testing.assert_allclose(table["pred_mean"], f.mean(axis=0), rtol=0.005)
    np.testing.assert_allclose(table["struct_sd"], f.std(axis=0), rtol=0.01)
    assert set(table["variability"]) == {"between-subject variability + WT"}
    assert set(table["error"]) == {"proportional error"}


@pytest.mark.parametrize(("method", "likelihood"), WAYS)
def test_every_shape_of_evidence(method, likelihood):
    fit = simulated.mixed_fit(method, likelihood)
    table = fit.moments()
    rows = dict(list(table.groupby("source")))
    assert rows["arms"].groupby(["study", "output"]).size().tolist() == [6] * 4
    assert rows["means"]["obs_sd"].isna().all() and rows["means"]["z"].notna().all()
    assert rows["gaps"]["z"].isna().tolist() == [False, False, False, True, False, False]
    np.testing.assert_allclose(rows["gaps"]["se"], rows["gaps"]["pred_sd"] / np.sqrt([40, 40, 38, 35, 30, 20]))
    np.testing.assert_allclose(rows["change"]["se"], fit.analysis.studies["change"][0].mean_se)
    assert set(rows["exposure"]["statistic"]) == {"auc", "cmax"}
    assert table["z"].abs().max() < 3 and table["z"].std() > 0.4
    assert (table["struct_sd"] <= table["pred_sd"]).all()
    for name in ("pred", "pred_sd"):
        centre = table["pred_mean" if name == "pred" else name]
        inside = (table[f"{name}_lower"] < centre) & (centre < table[f"{name}_upper"])
        assert inside.all() if method == "nuts" else table[f"{name}_lower"].isna().all()

    cells = fit.covariances()
    reported = cells["obs_cov"].notna().groupby([cells["source"], cells["output"]]).sum()
    assert reported["arms", "cp"] == 72 and reported["arms", "effect"] == 12
    assert reported["gaps", "cp"] == 5 and reported["means", "cp"] == 0
    assert cells["z"].notna().equals(cells["obs_cov"].notna())


def test_study_level_predictions_take_in_the_study_effect():
    rng = np.random.default_rng(1)
    studies = [simulated.study(rng, f"s{cl}", 200, truth={"cl": cl}) for cl in (4, 5, 6.5)]
    fit = simulated.fit(studies, between="auto")
    population, own = fit.moments(), fit.moments(level="study")
    assert (population.groupby("time")["pred_mean"].std() < 1e-12).all()
    assert population["z"].abs().max() > 6 and own["z"].abs().max() < 2.5


def test_covariance_standard_errors_match_the_spread_of_sample_covariances():
    rng = np.random.default_rng(2)
    studies = [simulated.study(rng, f"s{i}", 30, full=True) for i in range(150)]
    fit = simulated.fit(studies, "ml")
    fourth, normal = fit.covariances(), fit.covariances(se="normal")
    y = simulated.subjects(rng, 30 * 20_000).reshape(-1, 30, 6)
    y -= y.mean(axis=1, keepdims=True)
    spread = (y.transpose(0, 2, 1) @ y / 29).std(axis=0).ravel()
    np.testing.assert_allclose(fourth["se"][:36], spread, rtol=0.06)
    assert (normal["se"][:36] / spread).min() < 0.88
    assert 0.03 < (fourth["z"].abs() > 1.96).mean() < 0.065

    v = normal["pred_cov"][:36].to_numpy().reshape(6, 6)
    np.testing.assert_allclose(
        normal["se"][:2], np.sqrt([2 * v[0, 0] ** 2, v[0, 0] * v[1, 1] + v[0, 1] ** 2]) / 29**0.5
    )


def test_stars():
    assert stars(np.array([1.9, -2, 2.6, -3.3, np.nan])) == ["", "*", "**", "***", ""]


@pytest.mark.parametrize("option", [{"by": "arm"}, {"level": "subject"}, {"se": "robust"}])
def test_unknown_options_list_the_choices(option):
    with pytest.raises(adm.InputError, match="Choose from"):
        renal.fitted().covariances(**option)
