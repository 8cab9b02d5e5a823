import numpy as np
import pytest
from closed_forms import IV, iv_moments
from scipy.stats import norm

import admbayes as adm

pytestmark = pytest.mark.filterwarnings("ignore:This extrapolates")
MODEL = adm.parse_model(IV)
TIMES = np.array([0.5, 2, 8, 24])
RENAL = adm.parse_model(
    IV.replace("eta.cl);", "eta.cl) * (CRCL / 90)^b;").replace("prop.sd <-", "b <- 0.6; prop.sd <-")
)
EMAX = adm.parse_model("""function() {
  ini({ placebo <- -0.2; emax <- -1; led50 <- log(10); add.sd <- 0.5 })
  model({ y <- (placebo + emax * dose / (exp(led50) + dose)) * (1 - exp(-t / 4)); y ~ add(add.sd) })
}""")


@pytest.fixture(scope="module")
def fit():
    """Four sources that disagree on clearance."""
    studies = [
        adm.simulate_study(MODEL.update(tcl=np.log(5) + shift), f"s{k}", n=40, times=TIMES, dose=dose, seed=k)
        for k, (shift, dose) in enumerate([(-0.25, 50), (0.2, 100), (0, 100), (0.1, 200)])
    ]
    return adm.Analysis(MODEL, studies, between={"eta.cl": "exchangeable"}).fit(seed=1, chains=2, progress=False)


@pytest.fixture(scope="module")
def draws(fit):
    found = fit.reported(fit.value_draws())
    omega = np.sqrt(found["V(eta.cl)"])
    return found | {"omega": omega, "tau": omega * found["kappa(eta.cl)"]}


@pytest.fixture(scope="module")
def renal():
    studies = [
        adm.simulate_study(
            RENAL, f"s{x}", n=500, times=TIMES, dose=100, exact=True, population={"CRCL": adm.LogNormal(mean=x, sd=8)}
        )
        for x in (45, 95)
    ]
    return adm.Analysis(RENAL, studies).fit("ml", seed=1)


@pytest.fixture(scope="module")
def emax():
    studies = [
        adm.simulate_study(
            EMAX.update(placebo=placebo), f"t{k}", n=400, times=[4, 12], dose={"p": 0, "a": 5, "b": 50}, exact=True
        )
        for k, placebo in enumerate([-0.6, -0.1, 0.1])
    ]
    return adm.Analysis(EMAX, studies, between={"placebo": "free"}).fit("ml", seed=1)


def test_the_profile_is_the_closed_form(renal):
    x = renal.summary()["estimate"]
    mean, covariance = iv_moments(
        70,
        TIMES,
        np.exp(x["tcl"]) * (60 / 90) ** x["b"],
        np.exp(x["tv"]),
        *np.sqrt(x[["V(eta.cl)", "V(eta.v)"]]),
        x["prop.sd"],
    )
    asked = {"dose": 70, "times": TIMES[::-1], "at": {"CRCL": 60}}
    np.testing.assert_allclose(renal.predict(**asked)["estimate"][::-1], mean, rtol=1e-6)
    np.testing.assert_allclose(renal.predict(**asked, statistic="sd")["estimate"][::-1] ** 2, np.diag(covariance), 1e-5)


def test_exposures_are_the_closed_forms(renal):
    x = renal.summary()["estimate"]
    cl, v, asked = np.exp(x["tcl"]), np.exp(x["tv"]), {"at": {"CRCL": 90}, "draws": 50}
    steady = adm.Dose(100, interval=12, steady_state=True)

    def estimate(statistic, dose):
        return renal.predict(dose=dose, statistic=statistic, **asked)["estimate"].item()

    assert estimate("auc", 100) == pytest.approx(100 / cl * np.exp(x["V(eta.cl)"] / 2), rel=1e-5)
    assert estimate("auc", steady) == pytest.approx(estimate("auc", 100), rel=1e-5)
    assert estimate("cmax", 100) == pytest.approx(100 / v * np.exp(x["V(eta.v)"] / 2), rel=1e-5)
    series = iv_moments(100, 12 * np.arange(1, 400), cl, v, *np.sqrt(x[["V(eta.cl)", "V(eta.v)"]]))[0]
    assert estimate("trough", steady) == pytest.approx(series.sum(), rel=1e-5)


@pytest.mark.parametrize("level", ["population", "study"])
def test_predicting_at_the_data_gives_the_fitted_values(fit, level):
    fitted = fit.moments(level=level).query("source == 's0'")
    asked = {"dose": 50, "times": TIMES, "source": "s0" if level == "study" else None}
    np.testing.assert_allclose(fit.predict(**asked)["estimate"], fitted["pred_mean"], rtol=1e-3)
    np.testing.assert_allclose(fit.predict(**asked, statistic="sd")["estimate"], fitted["pred_sd"], rtol=2e-3)


def test_the_three_kinds_of_spread(fit, draws):
    rng = np.random.default_rng(0)
    typical = 100 * np.exp(-draws["tcl"])
    study = typical * np.exp(draws["tau"] * rng.standard_normal((50, len(typical))))
    subject = study * np.exp(draws["omega"] * rng.standard_normal(study.shape))
    lift = np.exp(draws["omega"] ** 2 / 2)
    for level, expected in {"population": typical * lift, "new_study": study * lift, "subject": subject}.items():
        row = fit.predict(dose=100, statistic="auc", level=level).iloc[0]
        np.testing.assert_allclose(row[["lower", "upper"]], np.quantile(expected, [0.025, 0.975]), rtol=0.04)
    assert row["sd_parameters"] == pytest.approx((typical * lift).std(), rel=0.01)
    assert row["sd_studies"] == pytest.approx(((study - typical) * lift).std(), rel=0.1)
    assert row["sd_subjects"] == pytest.approx((subject - study * lift).std(), rel=0.05)
    assert row["sd_residual"] == 0


@pytest.mark.parametrize(
    "asked", [{"level": "subject"}, {"level": "new_study", "n": 6}, {"level": "new_study", "n": 10**6}]
)
@pytest.mark.parametrize("reference", [None, 50])
def test_the_parts_add_up(fit, asked, reference):
    table = fit.predict(dose=100, times=TIMES, reference=reference, **asked)
    np.testing.assert_allclose(np.sqrt((table.filter(like="sd_") ** 2).sum(axis=1)), table["sd"], rtol=0.06)


def test_a_new_study_names_what_is_held_equal(fit):
    printed = repr(fit.predict(dose=100, times=[2], level="new_study"))
    assert "these vary: eta.cl." in printed
    assert "Held equal across studies: tv, prop.sd, sd(eta.cl), sd(eta.v)." in printed


def test_a_multiplied_typical_value_is_not_said_to_be_held_equal(fit):
    model = adm.parse_model(IV.replace("tcl <- log(5)", "tcl <- c(0, 5)").replace("exp(tcl + ", "tcl * exp("))
    other = adm.Analysis(model, fit.analysis.studies, between={"eta.cl": "exchangeable"}).fit("map")
    assert "Held equal across studies: tv, " in repr(other.predict(dose=100, times=[2], level="new_study", draws=10))


def test_a_free_placebo_response_is_averaged_and_cancels(emax):
    onset, effect = 1 - np.exp(-3), -20 / 30
    assert emax.predict(dose=20, times=[12])["estimate"].item() == pytest.approx((effect - 0.2) * onset, abs=1e-4)
    assert emax.predict(dose=0, times=[12], source="t0")["estimate"].item() == pytest.approx(-0.6 * onset, abs=1e-4)
    raw, net = (emax.predict(dose=20, times=[12], level="new_study", reference=x).iloc[0] for x in (None, 0))
    assert raw["sd_studies"] == pytest.approx(np.std([-0.6, -0.1, 0.1]) * onset, rel=0.05)
    assert net["sd_studies"] < 1e-12 and net["estimate"] == pytest.approx(effect * onset, abs=1e-4)


@pytest.mark.filterwarnings("error")
def test_extrapolation_is_flagged(renal):
    inside = {"dose": 100, "times": [1, 24], "at": {"CRCL": 70}, "draws": 10}
    assert renal.predict(**inside).extrapolated == []
    for change, said in [
        ({"dose": 300}, "dose is higher"),
        ({"dose": 10}, "dose is lower"),
        ({"dose": adm.Dose(100, interval=12, additional=1)}, "single doses"),
        ({"times": [48]}, "after time 24"),
        ({"at": {"CRCL": 15}}, "CRCL from"),
    ]:
        with pytest.warns(adm.AdmbayesWarning, match=said):
            assert len(renal.predict(**inside | change).extrapolated) == 1


def test_an_unstated_covariate_is_that_of_the_studies(renal):
    table = renal.predict(dose=100, times=[8])
    assert "CRCL was not given" in table.notes[0]
    assert table["estimate"].item() == pytest.approx(renal.moments().query("time == 8")["pred_mean"].mean(), rel=0.01)


def test_the_chance_of_a_target_is_the_closed_form(fit, draws):
    doses = [200, 60, 100, 150]
    choice = fit.find_dose(adm.Target("auc", lower=15, upper=50), doses=doses, probability=0.6)
    spread = np.hypot(draws["omega"], draws["tau"])
    under, within = (norm.cdf(np.log(x / np.c_[doses]), -draws["tcl"], spread).mean(axis=1) for x in (15, 50))
    np.testing.assert_allclose(choice.table[["too_low", "probability"]].T, [under, within - under], atol=0.012)
    assert choice.dose == min(np.array(doses)[within - under > 0.6]) == 100
    assert choice.plot().axes[0].get_xlabel() == "Dose"
    assert fit.find_dose(adm.Target("auc", lower=20, upper=21), doses=doses, draws=50).dose is None


def test_the_chance_of_a_target_includes_the_spread_of_a_covariate(renal):
    x, population = renal.summary()["estimate"], {"CRCL": adm.LogNormal(median=90, sdlog=0.6)}
    table = renal.find_dose(adm.Target("auc", lower=14), doses=[100], population=population, draws=64).table
    spread = np.sqrt(x["V(eta.cl)"] + (0.6 * x["b"]) ** 2)
    assert table["probability"].item() == pytest.approx(norm.sf(np.log(0.14), -x["tcl"], spread), abs=0.015)


def test_regimens_with_different_intervals(renal):
    def steady(amount, interval, **more):
        return adm.Dose(amount, interval=interval, steady_state=True, **more)

    def auc(dose, **more):
        return renal.predict(dose=dose, statistic="auc", draws=4, **more)["estimate"].item()

    assert auc([steady(100, 24), steady(50, 24, time=8)]) == pytest.approx(auc(150), rel=1e-4)
    assert auc(steady(75, 12, additional=1), window=(0, 24)) == pytest.approx(auc(150), rel=1e-4)
    with pytest.warns(adm.AdmbayesWarning, match="no dose is given at time 12"):
        auc(steady(75, 12), window=(0, 24))
    assert renal.match_dose(steady(75, 12), dose=steady(100, 24))["estimate"].item() == pytest.approx(150, rel=1e-4)
    with pytest.raises(adm.InputError, match="different intervals"):
        renal.find_dose(adm.Target("auc", lower=10), doses=[steady(75, 12), steady(150, 24)])


def test_a_subject_is_their_own_control_when_only_one_dose_is_by_size(renal):
    asked = {"dose": adm.Dose(50, per="BSA"), "reference": 100, "at": {"BSA": 2}, "times": [4], "draws": 20}
    assert renal.predict(**asked, level="subject", residual=False)["sd"].item() < 1e-9


def test_a_baseline_has_no_change_of_its_own(renal):
    sds = renal.predict(dose=100, times=[2, 8], baseline=2, statistic="sd", draws=4)["estimate"]
    assert sds[2] == 0 < sds[8]


def test_an_auc_with_no_limit_is_refused(emax):
    with pytest.raises(adm.InputError, match="does not return to zero"):
        emax.predict(dose=50, statistic="auc")


def test_subjects_with_no_steady_state_do_not_swamp_the_mean():
    model = adm.library_model("michaelis_menten")
    study = adm.simulate_study(model, "A", n=5000, times=TIMES, dose={"low": 100, "high": 800}, exact=True)
    fit = adm.Analysis(model, study).fit("ml", seed=1)

    def auc(amount, **regimen):
        return fit.predict(dose=adm.Dose(amount, interval=12, **regimen), statistic="auc", draws=10)["estimate"].item()

    assert auc(60, steady_state=True) == pytest.approx(auc(60, additional=30), rel=0.01)
    with pytest.raises(adm.InputError, match="never reach a steady state"):
        auc(200, steady_state=True)


def test_the_chance_for_the_population_mean(fit, draws):
    choice = fit.find_dose(adm.Target("auc", lower=20), doses=[100], level="population", draws=2000)
    expected = np.mean(100 * np.exp(draws["omega"] ** 2 / 2 - draws["tcl"]) > 20)
    assert choice.table["probability"].item() == pytest.approx(expected, abs=0.002)


def test_several_targets_must_all_be_met(fit):
    regimens = [adm.Dose(x, interval=12, steady_state=True) for x in (60, 120)]
    targets = [adm.Target("trough", lower=0.5), adm.Target("cmax", upper=4)]
    both, first, second = (fit.find_dose(x, doses=regimens, draws=64).table for x in (targets, *targets))
    np.testing.assert_allclose(both[["too_low", "too_high"]].T, [first["too_low"], second["too_high"]])
    assert (both["probability"] <= np.minimum(first["probability"], second["probability"]) + 1e-12).all()


def test_the_matching_dose_is_the_ratio_of_clearances(renal):
    row = renal.match_dose(100, at={"CRCL": 45}, reference_at={"CRCL": 90}).iloc[0]
    b = renal.reported(renal.value_draws(1000))["b"]
    assert row["estimate"] == pytest.approx(100 * 0.5 ** renal.summary().loc["b", "estimate"], rel=1e-5)
    ends = np.quantile(100 * 0.5**b, [0.025, 0.975], method="inverted_cdf")
    np.testing.assert_allclose(row[["lower", "upper"]], ends, rtol=1e-3)


def test_a_matching_dose_under_saturation(emax):
    row = emax.match_dose(20, dose=3, statistic="trough", window=(0, 12)).iloc[0]
    np.testing.assert_allclose(row[["estimate", "lower", "upper"]], 20, rtol=1e-3)


def test_trials_from_a_fit_vary_as_a_new_study_does(fit):
    trials = fit.simulate_study(n=10, times=[8], dose={"a": 100, "b": 100}, trials=2000, seed=1)
    means = np.array([[arm.mean[0] for arm in trial] for trial in trials])
    row = fit.predict(dose=100, times=[8], level="new_study", n=10).iloc[0]
    assert means.std() == pytest.approx(row["sd"], rel=0.07)
    assert np.cov(means.T)[0, 1] == pytest.approx(row["sd_parameters"] ** 2 + row["sd_studies"] ** 2, rel=0.2)


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"at": {"CRLC": 50}}, "Did you mean 'CRCL'"),
        ({"population": {"CRLC": 50}}, "lacks CRCL"),
        ({"level": "study"}, "new_study"),
        ({"n": 10}, "size of a new study"),
        ({"times": None}, "needs times"),
        ({"times": [np.nan]}, "no gap"),
        ({"times": None, "statistic": "trough"}, "window"),
        ({"statistic": "sd", "level": "subject"}, "several subjects"),
        ({"dose": adm.Dose(1, compartment="gut")}, "compartment"),
        ({"dose": adm.Dose(1, per="WT")}, "WT is not given"),
        ({"source": "nobody"}, "source"),
    ],
)
def test_refusals(renal, asked, said):
    with pytest.raises(adm.InputError, match=said):
        renal.predict(**{"dose": 100, "times": [1]} | asked)


@pytest.mark.parametrize("asked", [{}, {"lower": 2, "upper": 1}, {"lower": 1, "time": 2}, {"lower": 1, "window": 5}])
def test_a_bad_target_is_refused(asked):
    with pytest.raises(adm.InputError):
        adm.Target("auc", **asked)
