import numpy as np
import pytest
from closed_forms import IV, iv_moments

import admbayes as adm

MODEL = adm.parse_model(IV)
TIMES = np.array([0.5, 2, 8, 24])
MEAN, COVARIANCE = iv_moments(100, TIMES)
SD = np.sqrt(np.diag(COVARIANCE))


def replicates(studies, draws=3000, model=MODEL):
    """At the model's own values, where the closed forms hold."""
    analysis = adm.Analysis(model, studies, between=None)
    values = np.tile(analysis.likelihood_for("nuts").layout.start(), (draws, 1))
    return analysis._observed(), analysis._simulate(analysis.problem(), values, np.random.default_rng(1))


def test_falling_n_and_gaps():
    n = np.array([16, 16, 8, 4])
    study = adm.Study("a", n=n, times=TIMES, mean=MEAN, sd=SD * [1, np.nan, 1, 1], dose=100)
    observed, drawn = replicates([study])
    assert list(observed["sd"].index) == ["a, cp at 0.5", "a, cp at 8", "a, cp at 24"]
    expected = COVARIANCE / np.maximum.outer(n, n)
    scale = np.outer(*[np.sqrt(np.diag(expected))] * 2)
    np.testing.assert_allclose(np.cov(drawn["mean"].T) / scale, expected / scale, atol=0.08)
    np.testing.assert_allclose(np.mean(drawn["sd"] ** 2, axis=0), SD[[0, 2, 3]] ** 2, rtol=0.07)


def test_a_huge_study_and_adjusted_means_have_their_own_standard_errors():
    huge = adm.Study("a", n=100_000, times=TIMES, mean=MEAN, sd=SD, dose=100)
    adjusted = adm.Study("b", n=20, times=TIMES, mean=MEAN, sem=[0.01] * 4, adjusted=True, dose=100)
    drawn = replicates([huge, adjusted], 800)[1]
    errors = np.append(SD / 100_000**0.5, [0.01] * 4)
    np.testing.assert_allclose(drawn["mean"].std(axis=0), errors, rtol=0.1)
    assert np.all(abs(drawn["mean"].mean(axis=0) - np.tile(MEAN, 2)) < 0.15 * errors)


def test_an_exposure():
    auc = 20 * np.exp(0.045)
    observed, drawn = replicates([adm.Study.from_exposure("a", "auc", n=10, dose=100, mean=auc, sd=6)])
    assert list(observed["mean"].index) == ["a, AUC 0-inf of cp at 0"]
    assert drawn["mean"].mean() == pytest.approx(auc, rel=0.01)
    assert np.mean(drawn["sd"] ** 2) == pytest.approx(auc**2 * np.expm1(0.09), rel=0.05)


def test_a_published_model_is_replayed_whole():
    model = adm.parse_model(
        IV.replace("eta.cl);", "eta.cl) * (WT / 70)^b;").replace("prop.sd <-", "b <- 1; prop.sd <-")
    )
    population = adm.Population(WT=adm.LogNormal(median=70, sdlog=0.4))
    source = adm.Study.from_model("a", model, n=30, times=TIMES, dose=100, population=population)
    observed, drawn = replicates([source], 2000, model)
    mean, covariance = iv_moments(100, TIMES, omega_cl=0.5)
    np.testing.assert_allclose([observed["mean"], observed["sd"] ** 2], [mean, np.diag(covariance)], rtol=1e-3)
    np.testing.assert_allclose(drawn["mean"].var(axis=0), np.diag(covariance) / 30, rtol=0.1)


@pytest.fixture(scope="module")
def studies():
    shifted = [MODEL.update(tcl=np.log(5) + shift) for shift in (-0.3, 0, 0.3)]
    times = [0.25, 1, 2, 4, 8, 12, 24, 36, 48]
    return [adm.simulate_study(x, f"${k}$", n=80, times=times, dose=100, seed=k) for k, x in enumerate(shifted)]


@pytest.fixture(scope="module")
def fit(studies):
    return adm.Analysis(MODEL, studies).fit(seed=1, chains=2, progress=False)


@pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")
def test_a_check_exposes_the_wrong_error_model():
    additive = adm.parse_model(IV.replace("prop(", "add(").replace("prop.sd", "add.sd"))
    data = adm.simulate_study(additive, "a", n=80, times=[0.25, 1, 2, 4, 8, 12], dose={"x": 20, "y": 200}, seed=1)
    right, wrong = (
        adm.Analysis(model, data).fit(seed=1, chains=2, progress=False).posterior_predictive().summary().loc["sd"]
        for model in (additive, MODEL)
    )
    assert right["p_value"] > 0.05 and right["inside_95"] > 0.85
    assert wrong["p_value"] < 0.005 and wrong["inside_95"] < 0.7


def test_axes_carry_the_units_that_the_studies_state():
    study = adm.Study("a", n=20, times=TIMES, mean=MEAN, sd=SD, dose=100, units={"value": "mg/L", "time": "h"})
    axis = adm.Analysis(MODEL, [study]).prior_predictive(20, seed=1).plot()["predictive_sd"].axes[0]
    assert (axis.get_xlabel(), axis.get_ylabel()) == ("Time (h)", "SD of cp (mg/L)")


def test_new_studies_vary_more_and_the_prior_most(fit):
    checks = (
        fit.posterior_predictive(),
        fit.posterior_predictive(new_studies=True),
        fit.analysis.prior_predictive(seed=1),
    )
    same, new, prior = (x.table.query("statistic == 'mean' and time == 12").eval("upper - lower") for x in checks)
    assert (2 * same < new).all() and (new < prior).all()
    for check in checks:
        figures = check.plot()
        assert list(figures) == ["predictive_mean", "predictive_sd", "predictive_tails"]
    figures["predictive_sd"].canvas.draw()
    assert len(figures["predictive_sd"].axes) == 3


@pytest.mark.parametrize("function", ["plot_ppc_dist", "plot_ppc_pit", "plot_ppc_tstat", "plot_ppc_interval"])
@pytest.mark.filterwarnings("ignore")
def test_arviz_takes_idata_as_it_is(fit, function):
    import arviz as az

    assert set(fit.idata["posterior_predictive"].data_vars) == set(fit.idata["observed_data"].data_vars)
    assert getattr(az, function)(fit.idata, backend="none") is not None
