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


def bolus(ini="", effect=""):
    return model_of(
        f"tcl <- log(4); tv <- log(30); eta.cl ~ 0.1; eta.v ~ 0.05; prop.sd <- 0.15; {ini}",
        f"cl <- exp(tcl + eta.cl){effect}; v <- exp(tv + eta.v); cp <- linCmt(); cp ~ prop(prop.sd)",
    )


def bolus_study(name="a", model=None, n=40, **options):
    return adm.simulate_study(model or bolus(), name, n=n, times=[0.25, 1, 3, 6, 12, 20], dose=100, **options)


def ml(studies, model=None, integration=RULE, **options):
    return adm.Analysis(model or bolus(), studies, integration=integration, **options).fit("ml", seed=1)


def test_a_covariate_that_pushes_a_variance_to_zero_is_not_called_precise():
    model = bolus("b <- 0.75", " * (WT / 70)^b")
    fit = ml([bolus_study(model=model, n=80, population=adm.Population(WT=adm.Normal(70, 10)), seed=1)], model, "auto")
    row, step = fit.summary().loc["b"], fit.covariance()
    assert np.isnan(step.se["V(eta.cl)"]) and row["estimate"] - 4 * fit.covariance("r").se["b"] > 0.75
    assert row["lower"] < 0.75 and row["sd"] == pytest.approx(step.se["b"]) and " b = " in step.findings[1]
    assert np.quantile(fit.reported(fit.value_draws())["b"], 0.025) < 0.75


def test_a_correlation_of_one_leaves_the_variances_their_errors():
    model = model_of(
        "tcl <- log(4); tv <- log(30); eta.cl + eta.v ~ c(0.1, 0.0705, 0.05); prop.sd <- 0.15",
        "cl <- exp(tcl + eta.cl); v <- exp(tv + eta.v); cp <- linCmt(); cp ~ prop(prop.sd)",
    )
    fits = [ml([bolus_study(model=model, n=20, seed=seed, spread="cov")], model, "auto") for seed in range(4, 8)]
    assert any("cor(eta.cl,eta.v) sits on its boundary" in line for fit in fits for line in fit.warnings)
    assert all((fit.summary()["sd"] > 0).all() for fit in fits)


def test_a_barely_seen_sd_has_an_interval_like_its_profiles():
    fit = ml([bolus_study(f"s{i}", n=30, seed=i) for i in (1, 2)])
    row, upper = fit.summary().loc["prop.sd"], fit.profile("prop.sd").interval[1]
    assert row["sd"] > 2 * row["estimate"] and row["upper"] == pytest.approx(upper, rel=0.2)
    assert np.quantile(fit.reported(fit.value_draws())["prop.sd"], 0.975) == pytest.approx(upper, rel=0.2)
    with pytest.raises(adm.InputError, match="one or more numbers"):
        fit.profile("tcl", ["high"])


def test_a_theta_free_by_study_is_tested_against_a_common_one():
    studies = [bolus_study(f"s{i}", n=200, seed=i) for i in range(3)]
    free = ml(studies, between={"tcl": "free"})
    test, names = free.likelihood_ratio_test(ml(studies)), [f"tcl[s{i}]" for i in range(3)]
    contrasts = np.diff(np.eye(3), axis=0)
    gaps, matrix = contrasts @ free.summary()["estimate"][names], free.covariance().matrix.loc[names, names]
    wald = gaps @ np.linalg.solve(contrasts @ matrix.to_numpy() @ contrasts.T, gaps)
    assert test["plain_df"] == 2 and test["p_value"] == pytest.approx(stats.chi2.sf(wald, 2), abs=0.03)


def test_fits_that_differ_only_in_spreads_or_in_their_likelihood_are_not_compared():
    study = bolus_study(seed=1, spread="cov")
    uncorrelated = adm.Study("a", n=40, times=study.times, mean=study.mean, cov=np.diag(study.sd**2), dose=100)
    papers = [
        adm.Study.from_model("a", bolus(), estimates={"prop.sd": sd}, n=40, times=TIMES, dose=100) for sd in (0.1, 0.2)
    ]
    for first, other in ((study, uncorrelated), papers):
        with pytest.raises(adm.InputError, match="different data"):
            adm.compare({"first": ml([first]), "other": ml([other])})
    with pytest.raises(adm.InputError, match="to first order"):
        adm.compare({"first": ml([study]), "other": ml([study], integration=adm.FirstOrder())})
    analyses = {kind: adm.Analysis(bolus(), [study], likelihood=kind) for kind in ("calibrated", "classic")}
    with pytest.raises(adm.InputError, match="different scales"):
        adm.compare({kind: each.fit(seed=1, draws=20, chains=1, progress=False) for kind, each in analyses.items()})
