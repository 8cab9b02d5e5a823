import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from arviz_stats.base import array_stats
from toys import POISSON, Toy, arms, exact_pooled, pooled

from admbayes import AdmbayesWarning, InputError
from admbayes.inference.density import log_density
from admbayes.inference.importance import psis
from admbayes.inference.mixing import mixing
from admbayes.inference.mode import find_mode
from admbayes.inference.priors import Prior


def three_effects():
    rng, study = np.random.default_rng(2), np.arange(4).repeat(5)
    z = np.column_stack([np.ones(20), rng.normal(size=20) * (study > 0), rng.normal(size=20)])
    return Toy(rng.poisson(4 + 3 * study), 1, {"a": 1, "b": z[:, 1]}, z, study, POISSON)


@pytest.mark.parametrize("toy", [three_effects(), arms(17)])
def test_the_samplers_density_has_the_right_gradient_and_jacobian(toy):
    mode = find_mode(toy.problem(), for_sampling=True)
    coordinates, space = mode.coordinates.straightened(mode.values), mode.space
    moving, steps = np.append(np.ones(space.size, bool), space.active), 1e-5 * np.eye(coordinates.size)
    assert coordinates.bends.any() and coordinates.widenings[2].any()
    gaps = []
    for white in np.random.default_rng(0).normal(size=(3, coordinates.size)):
        values, gradient = np.empty(len(moving)), np.empty(len(white))
        density = log_density(coordinates.table.address, white, values, gradient)
        ahead, behind = (coordinates.values_and_densities(white + side * steps) for side in (1, -1))
        np.testing.assert_allclose(gradient, (ahead[1] - behind[1]) / 2e-5, rtol=1e-5, atol=1e-5)
        sds, effects = space.effect_sds(values)[space.active], values[space.size :][space.active.ravel()]
        joint = toy.problem().likelihood(values)[0] - np.sum(0.5 * (effects / sds) ** 2 + np.log(sds))
        joint += sum(prior.logpdf(value) for prior, value in zip(toy.priors.values(), values, strict=False))
        gaps.append(density - joint - np.linalg.slogdet((ahead[0] - behind[0])[:, moving])[1])
    assert np.ptp(gaps) < 1e-5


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
