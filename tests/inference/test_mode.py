from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats
from toys import NORMAL, POISSON, PRODUCT, Toy, arms, exact_pooled, pooled

from admbayes import AdmbayesWarning, InputError
from admbayes.inference.curvature import Curvature, Layout
from admbayes.inference.importance import psis
from admbayes.inference.laplace import Loss
from admbayes.inference.mode import find_mode
from admbayes.inference.priors import Prior
from admbayes.inference.space import Space


def slopes(kind):
    """Six studies with an exchangeable intercept and slope; the last has no slope."""
    rng, study = np.random.default_rng(1), np.arange(6).repeat(4)
    x = rng.normal(size=24) * (study < 5)
    return Toy(rng.poisson(5 + 2 * study), 0.7, {"a": 1, "b": x}, np.column_stack([np.ones(24), x]), study, kind)


def test_laplace_is_exact_for_a_gaussian_likelihood():
    toy, point = slopes(NORMAL), np.array([8.0, 0.3, 0.5, -1.0])
    design, problem = toy.design()[0], toy.problem("ml")
    covariance = design[:, 4:] * np.tile(np.exp(2 * point[2:]), 6) @ design[:, 4:].T + np.diag(toy.se**2)
    exact = stats.multivariate_normal(design[:, :2] @ point[:2], covariance).logpdf(toy.y)
    assert -Loss(Space(problem))(point)[0] + problem.terms.constant.sum() == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize("kind", [NORMAL, POISSON])
def test_the_laplace_gradient_matches_differences(kind):
    loss, point = Loss(Space(slopes(kind).problem("map"))), np.array([1.0, 0.3, -0.5, -1.0])
    differences = [(loss(point + step)[0] - loss(point - step)[0]) / 2e-3 for step in 1e-3 * np.eye(4)]
    np.testing.assert_allclose(loss(point)[1], differences, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("start", [(0.0, 0.5), (50.0, 30.0), (-5.0, 1e-7)])
def test_ml_reaches_the_closed_form_from_any_start(start):
    y = np.array([1.0, 3.0, -2.0, 6.0, 4.0])
    mode = find_mode(pooled(y, 1.0).problem("ml"), start=np.array(start))
    np.testing.assert_allclose(mode.values[:2], [y.mean(), np.sqrt(y.var() - 1)], rtol=1e-3)
    assert mode.converged and not mode.boundary.any()
    assert mode.objective == pytest.approx(5 * (1 + np.log(y.var())), abs=1e-5)
    np.testing.assert_allclose(mode.history.loc[0, ["mu", "tau"]], start)


def test_map_with_flat_priors_repeats_ml_step_for_step():
    toy = slopes(POISSON)
    flat = toy.with_priors({"a": Prior("Flat"), "b": Prior("Flat"), "tau": Prior("HalfFlat")})
    np.testing.assert_array_equal(find_mode(flat.problem("map")).path, find_mode(toy.problem("ml")).path)


def test_map_is_the_mode_on_the_unconstrained_scale():
    toy = pooled()

    def loss(u):
        marginal = stats.norm(u[0], np.sqrt(toy.se**2 + np.exp(2 * u[1]))).logpdf(toy.y).sum()
        return -marginal + 0.5 * (u[0] / 10) ** 2 + 0.5 * np.exp(2 * u[1]) - u[1]

    np.testing.assert_allclose(toy.fit("map").mode.point, optimize.minimize(loss, [0, 0]).x, atol=1e-3)


def test_an_estimate_on_its_boundary_is_named_and_has_no_standard_error():
    with pytest.warns(AdmbayesWarning, match="tau sits on its boundary at 0"):
        table = pooled().fit("ml").summary()
    assert table.loc["mu", "sd"] == pytest.approx(np.sum(pooled().se ** -2) ** -0.5, rel=1e-4)
    assert np.isnan(table.loc["tau", "sd"])


def test_a_descent_far_out_on_a_plateau_finds_its_way_back():
    problem = pooled([-3.0, 0.0, 3.0], 0.5).problem("ml")
    mode = find_mode(problem, start=np.array([0.0, 1e-40]))
    assert mode.values[1] == pytest.approx((6 - 0.5**2) ** 0.5, rel=1e-3) and not mode.boundary.any()


def test_restarts_are_seeded_and_say_whether_they_agree():
    first, second = (arms(4).fit("map", restarts=3, seed=5) for _ in range(2))
    assert first.history.equals(second.history) and "All 3 restarts agree." in first.notes
    two_optima = Toy([0.3, 0.2, 6], [1, 1, 0.3], {"a": [1, 0, 0], "b": [0, 1, 0]}, kind=PRODUCT)
    two_optima.se[:2] = 1.5
    problem = two_optima._default_problem("ml")
    assert "restarts disagree" in find_mode(problem, restarts=12, restart_sd=3, seed=1).problems()[0]


def test_a_spent_budget_is_reported():
    with pytest.warns(AdmbayesWarning) as caught:
        fit = arms(4).fit("ml", max_evaluations=3)
    assert len(fit.history) <= 3 and "did not converge" in str(caught[0].message)
    assert fit.summary()["sd"].isna().all()


def test_a_start_that_cannot_be_computed_is_jittered_and_then_refused():
    problem = Toy([3, 4], 1, {"a": 1000}, kind=POISSON).problem("ml")
    mode = find_mode(problem, start=np.array([0.72]), seed=0)
    assert mode.values[0] == pytest.approx(np.log(3.5) / 1000, rel=1e-4)
    with pytest.raises(InputError, match="row 0, row 1 cannot be computed at the initial values"):
        find_mode(problem, start=np.array([500.0]), seed=0)


def test_the_arrow_matrix_equals_the_dense_one():
    mode = find_mode(arms(20).problem("map"))
    size = mode.space.size
    assert len(mode.curvature.layout.shared) == 2
    whole = Layout(size, np.arange(size), np.zeros((0, 0), int))
    dense = Curvature.measure(Loss(mode.space), mode.point, np.full(size, 1e-3), whole, central=True).shared
    np.testing.assert_allclose(mode.curvature.dense(), dense, atol=0.01)
    root = mode.curvature.root(mode.space.scales)
    np.testing.assert_allclose(root.variances(), np.diag(np.linalg.inv(dense)), rtol=0.01)


def test_weighted_laplace_draws_give_the_exact_posterior():
    values, log_weights = find_mode(pooled().problem()).weighted_draws(20000, np.random.default_rng(0), nu=4)
    np.testing.assert_allclose(np.exp(psis(log_weights)[0]) @ values[:, :2], exact_pooled()[:2], atol=0.02)


def test_a_prior_and_the_bounds_intersect():
    problem = pooled(priors={"tau": Prior("Uniform", lower=-1, upper=0.2)}).problem()
    assert (Space(problem).lower[1], Space(problem).upper[1]) == (0, 0.2)
    assert 0 < find_mode(problem).values[1] < 0.2
    with pytest.raises(InputError, match="tau: The prior .* allows no value"):
        pooled(priors={"tau": Prior("Uniform", lower=-2, upper=-1)})
    with pytest.raises(InputError, match="nothing to estimate"):
        find_mode(replace(problem, parameters=()))
