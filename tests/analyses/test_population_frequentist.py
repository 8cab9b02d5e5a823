import numpy as np
import pandas as pd
import pytest
import renal
from reference_cases import load
from scipy import stats
from scipy_oracle import model_of

import admbayes as adm

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")
RULE, TIMES = adm.GaussHermite(5), [0.5, 1, 2, 4, 8, 12]


def emax_with_no_plateau():
    model = model_of(
        "e0 <- 5; temax <- log(200); tec50 <- log(2000); eta ~ 0.04; add.sd <- 0.5",
        "y <- e0 + exp(temax + eta) * time / (exp(tec50) + time); y ~ add(add.sd)",
    )
    study = adm.simulate_study(model, "a", n=100, times=[0, 10, 25, 50, 100], dose=None, exact=True, spread="cov")
    return adm.Analysis(model, [study], integration=RULE)


def oral(bioavailability="logit(0.6)"):
    return model_of(
        f"tka <- log(2); tcl <- log(3); tv <- log(20); tf <- {bioavailability}; eta.cl ~ 0.09; prop.sd <- 0.1",
        "ka <- exp(tka); cl <- exp(tcl + eta.cl); v <- exp(tv); d/dt(depot) <- -ka * depot; f(depot) <- expit(tf);"
        "d/dt(central) <- ka * depot - cl / v * central; cp <- central / v; cp ~ prop(prop.sd)",
    )


def oral_analysis(model, seed=1):
    study = adm.simulate_study(oral(), "a", n=60, times=TIMES, dose=100, seed=seed)
    return adm.Analysis(model, [study], integration=RULE)


@pytest.mark.parametrize("method", ["ml", "nuts"])
def test_an_emax_curve_with_no_plateau_is_found(method):
    findings = emax_with_no_plateau().fit(method, seed=1, chains=2, progress=False).covariance().findings
    (finding,) = [line for line in findings if "correlation of temax and tec50" in line]
    assert "beyond 0.99" in finding and "no plateau" in finding


def test_bioavailability_beside_volume_makes_r_singular():
    covariance = oral_analysis(oral()).fit("ml").covariance()
    finding = covariance.findings[0]
    assert "R is singular" in finding and "bioavailability" in finding and covariance.se.isna().all()
    assert [f"{name} (" in finding for name in ("tf", "tv", "tcl", "tka")] == [True, True, True, False]
    assert not oral_analysis(oral("fix(0.4)")).fit("ml").covariance().findings


def test_a_posterior_also_shows_that_bioavailability_and_volume_are_one():
    findings = " ".join(oral_analysis(oral()).fit(seed=1, chains=2, progress=False).covariance().findings)
    assert "over-parameterised" in findings and "bioavailability" in findings and "tv" in findings
    assert "tka" not in findings


def test_theophs_residual_sits_on_its_boundary():
    _, model, studies = load("theoph")
    fit = adm.Analysis(model, studies, integration=RULE).fit("ml")
    (warning,) = fit.warnings
    assert "add.sd sits on its boundary at 0" in warning
    errors = fit.covariance().se
    assert np.isnan(errors["add.sd"]) and (errors.drop("add.sd") > 0).all()


def test_a_profile_equals_refits_and_the_test_and_criteria_agree_with_it():
    model = oral("fix(0.4)")
    full = oral_analysis(model).fit("ml")
    profile = full.profile("tka")
    plain, corrected = (
        oral_analysis(model.fix({"tka": end})).fit("ml") for end in (profile.plain_interval[0], profile.interval[1])
    )
    assert plain.objective - full.objective == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.01)
    assert full.likelihood_ratio_test(corrected)["p_value"] == pytest.approx(0.05, abs=1e-3)
    row = full.summary().loc["tka"]
    np.testing.assert_allclose(profile.interval, row[["lower", "upper"]], atol=0.3 * row["sd"])

    criteria = full.information_criteria()
    penalty = np.trace(np.linalg.solve(full.covariance("r").matrix, full.covariance().matrix))
    assert criteria["bic"] == pytest.approx(full.objective + 5 * np.log(60))
    assert criteria["corrected_aic"] == pytest.approx(full.objective + 2 * penalty)
    assert adm.compare({"held": plain, "full": full}).loc["held", "aic"] - criteria["aic"] == pytest.approx(1.84, 0.01)


def test_fits_to_other_data_are_not_compared():
    model = oral("fix(0.4)")
    first, other = oral_analysis(model).fit("ml"), oral_analysis(model.fix({"tka": 0.7}), seed=2).fit("ml")
    with pytest.raises(adm.InputError, match="different data"):
        first.likelihood_ratio_test(other)


def test_fits_to_other_strata_are_not_compared():
    model = adm.parse_model(renal.TRUE)
    whole, marginal = (
        adm.Analysis(model, renal.sources(each), integration=adm.GaussHermite(3)).fit("ml") for each in (False, True)
    )
    with pytest.raises(adm.InputError, match="different data or strata"):
        adm.compare({"whole": whole, "marginal": marginal})


def test_a_year_and_its_square_are_not_singular():
    rng = np.random.default_rng(1)
    year = rng.integers(2012, 2020, 40)
    trials = pd.DataFrame({"year": year, "centred": year - 2016, "yi": rng.normal(0, 0.4, 40), "sei": 0.2})
    raw, centred = (adm.MetaRegression(f"yi ~ {x} + I({x}^2)", trials).fit("ml") for x in ("year", "centred"))
    np.testing.assert_allclose(raw.summary().iloc[2:4], centred.summary().iloc[2:4], rtol=1e-3)
    findings = " ".join(raw.covariance().findings)
    assert "centre it" in findings and "singular" not in findings and "Emax" not in findings
