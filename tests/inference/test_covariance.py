import numpy as np
import pytest
from scipy import stats
from toys import PRODUCT, Toy, pooled

import admbayes as adm
from admbayes.inference.mode import Mode
from admbayes.inference.sandwich import Information

X = np.linspace(-1, 2, 12)
TRUTH = 2 * 0.8 ** abs(np.subtract.outer(range(12), range(12)))
Y = 1 + 0.5 * X + np.random.default_rng(0).multivariate_normal(np.zeros(12), TRUTH)
DESIGN = np.column_stack([np.ones(12), X])
BREAD = np.linalg.inv(DESIGN.T @ DESIGN)
MEAT = DESIGN.T @ TRUTH @ DESIGN


def line(y=Y, **x):
    """Least squares that wrongly takes correlated errors as independent."""
    return Toy(y, 1, {"a": 1} | x, truth=TRUTH).fit("ml")


def test_the_three_methods_equal_their_closed_forms():
    fit = line(b=X)
    for method, expected in {"r": BREAD, "s": np.linalg.inv(MEAT), "sandwich": BREAD @ MEAT @ BREAD}.items():
        np.testing.assert_allclose(fit.covariance(method).matrix, expected, rtol=1e-6)
    table, covariance = fit.summary(), fit.covariance()
    np.testing.assert_allclose(table["upper"] - table["estimate"], 1.959964 * covariance.se, rtol=1e-5)
    np.testing.assert_allclose(np.cov(fit.value_draws(20000).T), covariance.matrix, atol=0.03)
    rho = abs(covariance.correlation.iloc[0, 1])
    assert covariance.condition_number == pytest.approx((1 + rho) / (1 - rho)) and not covariance.findings


def test_the_sandwich_projects_the_effects_out():
    y, truth = np.array([1.0, 3.0, -2.0, 6.0, 4.0]), 3 * np.eye(5)
    honest, wrong = (pooled(y, 1.0, truth=errors).fit("ml") for errors in (np.eye(5), truth))
    np.testing.assert_allclose(honest.covariance().matrix, honest.covariance("r").matrix, rtol=1e-3, atol=1e-4)
    tau = wrong.summary().loc["tau", "estimate"]
    assert wrong.covariance().se["mu"] ** 2 == pytest.approx((3 + tau**2) / 5, rel=1e-3)


@pytest.mark.parametrize(
    "toy", [Toy(Y, 1, {"a": X, "b": 2 * X, "c": 1}), Toy(Y + 5, 1, {"a": 0, "b": 0, "c": X}, kind=PRODUCT)]
)
def test_a_flat_direction_fails_the_step_and_is_named(toy):
    with pytest.warns(adm.AdmbayesWarning):
        fit = toy.fit("ml", restarts=3, seed=0)
        covariance = fit.covariance()
    (finding,) = covariance.findings
    assert "R is singular" in finding and "a (" in finding and "b (" in finding and "c (" not in finding
    assert covariance.se.isna().all() and fit.summary()["lower"].isna().all() and np.isnan(covariance.condition_number)
    assert "singular" in fit.plot("covariance")["covariance"].axes[0].texts[0].get_text()


def test_a_saddle_is_named_with_its_direction():
    toy = Toy([0, 0, 6], 1, {"a": [1, 0, 0], "b": [0, 1, 0]}, kind=PRODUCT)
    origin = Mode(toy.problem("ml"), np.zeros(2), np.zeros(2), 36.0, np.zeros((1, 5)), True, np.zeros(2, bool))
    (finding,) = Information(origin, lambda values: toy._reported(origin.problem, values)).covariance("r").findings
    assert "not positive semi-definite" in finding and "a (+0.71)" in finding and "b (+0.71)" in finding


def test_a_singular_s_spoils_the_r_method_too():
    with pytest.warns(adm.AdmbayesWarning, match="S is singular"):
        fit = Toy(Y, 1, {"a": 1, "b": X}, truth=np.ones((12, 12))).fit("ml")
    with pytest.warns(adm.AdmbayesWarning, match="S is singular"):
        assert fit.covariance("r").se.isna().all()


@pytest.mark.parametrize("method", ["ml", "nuts"])
def test_collinear_parameters_are_found(method):
    toy = Toy(Y, 0.1, {"a": 1, "b": X + 30, "c": np.cos(9 * X)})
    findings = " ".join(toy.fit(method, seed=1, progress=False).covariance().findings)
    assert "correlation of a and b is -0.999, beyond 0.99" in findings or "is -1.000, beyond 0.99" in findings
    assert "over 1000" in findings and "c (" not in findings


def test_criteria_test_and_profile_are_corrected():
    full, reduced = line(b=X), line()
    sandwich, slope = (BREAD @ MEAT @ BREAD)[1, 1], (BREAD @ DESIGN.T @ Y)[1]
    criteria = full.information_criteria()
    assert criteria["corrected_aic"] - full.objective == pytest.approx(2 * np.trace(BREAD @ MEAT), rel=1e-5)
    assert criteria["bic"] - full.objective == pytest.approx(2 * np.log(12))
    test = full.likelihood_ratio_test(reduced)
    assert test["p_value"] == pytest.approx(stats.chi2.sf(slope**2 / sandwich, 1), rel=1e-4)
    assert test["plain_statistic"] == pytest.approx(slope**2 / BREAD[1, 1], rel=1e-5)
    profile = full.profile("b", [0.0])
    np.testing.assert_allclose(profile.interval, slope + np.array([-1, 1]) * 1.959964 * sandwich**0.5, rtol=1e-3)
    assert profile.table["objective"][0] == pytest.approx(reduced.objective)
    assert adm.compare({"full": full, "reduced": reduced})["corrected_aic"].is_monotonic_increasing


def test_the_profile_of_an_estimate_on_its_boundary_ends_there():
    toy = pooled(np.array([0.1, -0.1, 0.2, -0.2]), 1.0)
    with pytest.warns(adm.AdmbayesWarning, match="boundary"):
        lower, upper = toy.fit("ml").profile("tau").interval
    assert lower == 0
    assert 4 * np.log(1 + upper**2) + 0.1 / (1 + upper**2) - 0.1 == pytest.approx(3.8415, abs=0.01)


def test_other_data_and_models_that_are_not_nested_are_refused():
    with pytest.raises(adm.InputError, match="different data"):
        adm.compare({"a": line(), "b": line(Y + 1)})
    with pytest.raises(adm.InputError, match="not nested"):
        line(b=X).likelihood_ratio_test(line(c=X**2))
