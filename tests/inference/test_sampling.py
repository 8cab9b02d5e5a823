import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from arviz_stats.base import array_stats
from reference_cases import load
from toys import POISSON, PRODUCT, Toy, arms, exact_pooled, pooled

import admbayes as adm
from admbayes import AdmbayesWarning, InputError
from admbayes.inference import nuts
from admbayes.inference.centre import centred
from admbayes.inference.importance import psis
from admbayes.inference.mixing import mixing
from admbayes.inference.mode import find_mode
from admbayes.inference.priors import Prior
from admbayes.inference.ridge import Ridge
from admbayes.inference.sampling import approximate_draws, sample
from admbayes.inference.tracing import unfolded


def three_effects():
    rng, study = np.random.default_rng(2), np.arange(4).repeat(5)
    z = np.column_stack([np.ones(20), rng.normal(size=20) * (study > 0), rng.normal(size=20)])
    return Toy(rng.poisson(4 + 3 * study), 1, {"a": 1, "b": z[:, 1]}, z, study, POISSON)


def with_spreads(problem):
    return replace(problem, parameters=tuple(replace(each, is_spread=each.lower == 0) for each in problem.parameters))


def flip_flop(se=0.2):
    """The data give a b and a + b, so a and b can swap: a hyperbola with two humps. A third row has an effect."""
    return Toy([2, 5.3, 2], [0.02, se, 100], {"a": [0, 1, 0], "b": [0, 1, 0]}, [0, 0, 1], kind=PRODUCT)


def flip_flop_mode(problem):
    return find_mode(problem, start=np.array([0.8, 2.5, 0.5, 0, 0, 0]), for_sampling=True)


@pytest.fixture
def runs(monkeypatch):
    """The target, the settings and the gradients after warm-up of every run of NUTS."""
    made, run_chains = [], nuts.run_chains

    def recorded(target, **settings):
        result = run_chains(target, **settings)
        made.append((target, settings, result[1]["n_steps"].sum()))
        return result

    monkeypatch.setattr(nuts, "run_chains", recorded)
    return made


@pytest.mark.parametrize("kind", ["bent", "in variances", "two ridges"])
@pytest.mark.parametrize("toy", [three_effects(), arms(17)])
def test_the_samplers_density_has_the_right_gradient_and_jacobian(toy, kind):
    mode = find_mode(with_spreads(toy.problem()), for_sampling=True)
    target, space = mode.coordinates.straightened(mode.values), mode.space
    assert target.bends.any() and target.widenings[2].any()
    if kind != "bent":
        target = target.in_variances()
        assert np.isfinite(target.knees).any()
    if kind == "two ridges":
        target = unfolded(target, insist=True)
        target = replace(target, inner=target, path=target.path / 2, roots=target.roots / 2)
    moving, steps = np.append(np.ones(space.size, bool), space.active), 1e-5 * np.eye(target.size)
    points, gaps = np.random.default_rng(0).normal(size=(4, target.size)), []
    if kind == "two ridges":
        points[:2, target.moving[0]] = -5.5, 5.5  # beyond the splines' ends
    for white in points:
        values, ((density,), (gradient,)) = target.values(white[None])[0], target.densities_and_gradients(white[None])
        ahead, behind = (target.values_and_densities(white + side * steps) for side in (1, -1))
        np.testing.assert_allclose(gradient, (ahead[1] - behind[1]) / 2e-5, rtol=1e-5, atol=1e-5)
        sds, effects = space.effect_sds(values)[space.active], values[space.size :][space.active.ravel()]
        joint = toy.problem().likelihood(values)[0] - np.sum(0.5 * (effects / sds) ** 2 + np.log(sds))
        joint += sum(prior.logpdf(value) for prior, value in zip(toy.priors.values(), values, strict=False))
        gaps.append(density - joint - np.linalg.slogdet((ahead[0] - behind[0])[:, moving])[1])
    assert np.ptp(gaps) < 1e-5


@pytest.mark.parametrize("se", [0.3, 0.14, 0.11])  # valleys 1, 6 and 9 deep, in log density
def test_both_humps_of_a_curved_ridge_are_sampled_at_the_first_try(runs, se):
    problem = with_spreads(flip_flop(se).problem())
    chains = sample(problem, flip_flop_mode(problem), seed=1, progress=False)
    assert not chains.problems() and len(runs) == 1 and runs[0][2] < 80_000
    a, product = np.linspace(0.3, 5, 2000)[:, None], np.linspace(1.9, 2.1, 101)
    b = product / a
    weights = (
        np.exp(-0.5 * (((product - 2) / 0.02) ** 2 + ((product + a + b - 5.3) / se) ** 2 + (a**2 + b**2) / 100)) / a
    )
    drawn = chains.values[..., 0]
    for function in (lambda x: x, lambda x: 1.0 * (x > np.sqrt(2)), lambda x: (x - 1.6) ** 2):
        mcse = array_stats.mcse(function(drawn), chain_axis=0, draw_axis=1, method="mean")
        assert abs(function(drawn).mean() - np.sum(function(a) * weights) / weights.sum()) < 4 * mcse


def test_approximate_draws_follow_the_ridge():
    a, b = approximate_draws(flip_flop_mode(with_spreads(flip_flop().problem())), 2000, np.random.default_rng(0)).T[:2]
    assert np.mean(a > b) == pytest.approx(0.5, abs=0.05) and np.std(a * b) == pytest.approx(0.02, rel=0.15)


def test_a_ridge_is_followed_after_a_stuck_run(runs):
    problem = flip_flop().problem()
    chains = sample(problem, flip_flop_mode(problem), seed=1, progress=False)
    assert not chains.problems() and [isinstance(run[0], Ridge) for run in runs] == [False, True]


def test_a_posterior_without_a_ridge_keeps_its_coordinates():
    coordinates = centred(find_mode(three_effects().problem(), for_sampling=True))
    assert unfolded(coordinates) is coordinates


def test_a_sound_but_short_run_is_extended(runs, monkeypatch):
    monkeypatch.setattr("admbayes.inference.sampling.SAFE_R_HAT", 1.0)
    monkeypatch.setattr("admbayes.inference.sampling._shortfall", lambda run: -run.attempts)
    problem = Toy([1.0], 1, {"mu": 1}).problem()
    chains = sample(problem, find_mode(problem), draws=301, seed=1, progress=False)
    assert [settings["thin"] for _, settings, _ in runs] == [1, 1, 2, 4][: len(runs)] and len(runs) > 2
    assert chains.values.shape == (4, 301, 1) and chains.statistics["n_steps"].sum() == sum(run[2] for run in runs)


def test_a_hopeless_posterior_is_given_up_soon_and_called_unsafe(runs):
    # A cross: a b is known to be zero, so either may be anything while the other is tiny.
    problem = Toy([0.0], 1e-4, {"a": 0, "b": 0}, kind=PRODUCT).problem()
    chains = sample(problem, find_mode(problem), seed=1, progress=False)
    assert "unsafe" in chains.problems()[0]
    assert sum(run[2] for run in runs[1:]) < 12 * max(runs[0][2], 28_000)  # the depth limit is rounded


def test_absorption_that_swaps_with_distribution_is_sampled_along_its_ridge(runs):
    _, model, studies = load("oral2_full")
    fit = adm.Analysis(model, studies, integration=adm.GaussHermite(3)).fit(seed=1, draws=500, progress=False)
    volumes = fit.chains.flat[:, fit.chains.problem.value_names.index("tv1")]
    # One run in six is extended, by chance, and rounding on another processor changes which.
    assert not fit.chains.problems() and isinstance(runs[0][0], Ridge) and runs[0][2] < 30_000
    assert np.mean(volumes < 2.4) > 0.1 and np.mean(volumes > 2.8) > 0.1


@pytest.mark.parametrize(
    ("y", "se", "scale"),
    [
        (pooled().y, pooled().se, 1.0),
        (pooled().y, pooled().se / 100, 1.0),  # large studies, which want centred effects
        (np.array([0.1, 0.5, 0.3]), np.array([0.1, 0.1, 0.2]), 5.0),  # a long tail in tau, and a funnel in mu
    ],
)
def test_the_posterior_is_the_exact_one(y, se, scale):
    fit = pooled(y, se, priors={"tau": Prior("HalfNormal", sigma=scale)}).fit(seed=1, progress=False)
    table = fit.summary()
    assert not fit.warnings
    # Bulk ESS works on ranks, so it understates the Monte Carlo error of a skewed quantity's mean.
    mcse = array_stats.mcse(fit.chains.values[..., :2], chain_axis=0, draw_axis=1, method="mean")
    errors = (table["estimate"] - list(exact_pooled(y, se, scale)[:2])) / mcse
    assert errors.abs().max() < 4


def test_a_seed_repeats_a_fit_and_spares_the_global_stream():
    before = np.random.get_state()[1].copy()
    first, again, other = (pooled().fit(seed=seed, progress=False).chains.values for seed in (3, 3, 4))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert not np.array_equal(first[0], first[1]) and np.array_equal(before, np.random.get_state()[1])


def test_an_unsafe_result_says_so():
    with pytest.warns(AdmbayesWarning, match="unsafe to use: .*ESS is"):
        fit = pooled().fit(seed=1, draws=30, chains=2, progress=False)
    assert "WARNING: This posterior is unsafe" in repr(fit) and "unsafe" in fit._repr_html_()


def test_the_fewest_draws_allowed_are_returned():
    with pytest.warns(AdmbayesWarning, match="unsafe"):
        fit = pooled().fit(seed=1, draws=4, chains=1, progress=False)
    assert fit.chains.values.shape[:2] == (1, 4) and np.isfinite(fit.summary()["estimate"]).all()


@pytest.mark.parametrize("bad", [{"method": "mcmc"}, {"draws": 0}, {"chains": 1.5}, {"seed": -1}, {"restart_sd": -1}])
def test_bad_arguments_are_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        pooled().fit(**bad)


def test_mixing_equals_arviz():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(4, 501))
    walk = np.cumsum(noise, axis=1)
    draws = np.stack(
        [noise, walk, noise + 0.7 * np.roll(noise, 1, axis=1), noise.round(1), np.exp(noise) * [[1], [1], [1], [3]]], -1
    )
    r_hat, ess = mixing(draws)
    np.testing.assert_allclose(r_hat, array_stats.rhat(draws, chain_axis=0, draw_axis=1), rtol=1e-4)
    np.testing.assert_allclose(ess, array_stats.ess(draws, chain_axis=0, draw_axis=1), rtol=0.01)


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_psis_finds_the_shape_of_a_pareto_tail(shape):
    weights, k = psis(-shape * np.log((np.arange(40000) + 0.5) / 40000))
    assert k == pytest.approx(shape, abs=0.02) and np.exp(weights).sum() == pytest.approx(1)


@pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="needs an alarm")
def test_ctrl_c_returns_the_draws_so_far():
    script = """
import signal, sys, toys
toy = toys.pooled()
toy.fit(seed=1, progress=False)
assert "arviz" not in sys.modules and "pymc" not in sys.modules
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.5)
fit = toy.fit(seed=1, draws=1_000_000, progress=False)
print(fit.chains.values.shape[1] < 1_000_000, fit.warnings[0])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.stdout.startswith("True Sampling was interrupted"), done.stderr
