import json
from pathlib import Path

import numpy as np
import pytest
from model_texts import structure, value
from scipy import integrate, special, stats

from admbayes import InputError
from admbayes.model.derivatives import gradient
from admbayes.model.expression import ZERO, evaluate, symbol
from admbayes.model.residuals import censored_moments, moments, sample

F = symbol("f")
# Simulated one-compartment studies, with admixr2 0.4.0's moments and objective at the initial values.
PEER = json.loads(Path(__file__).with_name("admixr2_residuals.json").read_text())


def residual(line):
    return structure("", f"y <- time; y ~ {line}").outputs[0].residual


def at(found, f):
    return np.array(evaluate(found, {F: f}), dtype=float)


@pytest.mark.parametrize("name", PEER)
def test_population_moments_equal_admixr2s(name):
    case = PEER[name]
    parsed = structure(case["ini"], f"cp <- CP; {case['equations']}", 'covariates <- "CP"')
    (output,) = parsed.outputs
    z, w = np.polynomial.hermite_e.hermegauss(21)
    weights, times = np.outer(w, w).ravel() / w.sum() ** 2, np.array(case["times"])
    cl, v = 3.6 * np.exp(0.12**0.5 * np.repeat(z, 21))[:, None], 24 * np.exp(0.2 * np.tile(z, 21))[:, None]
    cp = 200 / v * np.exp(-cl / v * times)
    f, m2 = (value(parsed, x, CP=cp) + 0 * cp for x in moments(output.residual, output.prediction)[:2])
    mean, sd = weights @ f, np.sqrt(m2)
    correlation = value(parsed, output.residual.ar) ** np.abs(times[:, None] - times)
    cov = np.cov(f.T, aweights=weights, bias=True) + (sd.T * weights) @ sd * correlation
    shift = {"boxcox": -0.022, "logitnorm": 0.12}.get(name)
    if shift is None:
        assert mean == pytest.approx(case["mean"], 1e-6) and cov == pytest.approx(np.array(case["cov"]), 1e-5)
        return
    # The peer takes a Taylor expansion here, and an exact computation moves its objective by `shift`.
    gap = case["observed_mean"] - mean
    spread = np.array(case["observed_cov"]) + np.outer(gap, gap)
    objective = case["n"] * (np.linalg.slogdet(cov)[1] + np.trace(np.linalg.solve(cov, spread)))
    assert objective - case["objective"] == pytest.approx(shift, rel=0.05)


LAWS = {
    "add(0.3) + prop(0.2)": (2, stats.norm(2, 0.5)),
    "add(0.3) + prop(0.2) + combined1()": (-2, stats.norm(-2, 0.7)),
    "pow(0.3, 0.5)": (4, stats.norm(4, 0.6)),
    "add(0.5) + t(12)": (2, stats.t(12, 2, 0.5)),
    "lnorm(0.3)": (2, stats.lognorm(0.3, scale=2)),
    "add(0.3) + boxCox(0)": (2, stats.lognorm(0.3, scale=2)),
    "add(0.3) + yeoJohnson(1)": (-0.1, stats.norm(-0.1, 0.3)),
    "pois(y)": (2.5, stats.poisson(2.5)),
    "binom(7, y)": (0.2, stats.binom(7, 0.2)),
    "nbinomMu(3, y)": (2, stats.nbinom(3, 0.6)),
    "beta(2, 6)": (0.25, stats.beta(2, 6)),
    "c(0.2, 0.5)": (2.1, stats.rv_discrete(values=([1, 2, 3], [0.2, 0.5, 0.3]))),
}


def yeo_johnson_inverse(x, shape):
    return special.inv_boxcox1p(x, shape) if x >= 0 else -special.inv_boxcox1p(-x, 2 - shape)


# Each observation as a function of its standardised noise, with the accuracy that the fixed rule reaches.
TRANSFORMS = {
    "add(0.33) + boxCox(0.3)": (2, lambda z: special.inv_boxcox(special.boxcox(2, 0.3) + 0.33 * z, 0.3), 1e-8),
    "prop(0.05) + boxCox(-0.5)": (2, lambda z: special.inv_boxcox(special.boxcox(2, -0.5) + 0.1 * z, -0.5), 1e-4),
    "add(0.4) + yeoJohnson(0.5)": (0.2, lambda z: yeo_johnson_inverse(special.boxcox1p(0.2, 0.5) + 0.4 * z, 0.5), 3e-3),
    "logitNorm(0.8, 1, 5)": (2, lambda z: 1 + 4 * special.expit(special.logit(0.25) + 0.8 * z), 3e-3),
    "probitNorm(0.4)": (0.9, lambda z: special.ndtr(special.ndtri(0.9) + 0.4 * z), 1e-4),
    "logitNorm(0.4) + t(4)": (0.3, lambda z: special.expit(special.logit(0.3) + 0.4 * z), 1e-4),
}


def standardised(found, reference):
    """Moments in units of the reference's SD."""
    return np.array(found) / reference[1] ** (np.arange(1, 5) / 2)


def integrated(observation, law=stats.norm, points=None):
    edge = 8 if law is stats.norm else 500

    def expect(function):
        return integrate.quad(
            lambda z: function(observation(z)) * law.pdf(z), -edge, edge, points=points or [-5, 0, 5]
        )[0]

    mean = expect(lambda y: y)
    m2, m3, m4 = (expect(lambda y, k=k: (y - mean) ** k) for k in (2, 3, 4))
    return [mean, m2, m3, m4 - 3 * m2**2]


@pytest.mark.parametrize("line", LAWS)
def test_moments_equal_scipys(line):
    f, law = LAWS[line]
    mean, variance, skew, kurtosis = law.stats(moments="mvsk")
    expected = [mean, variance, skew * variance**1.5, kurtosis * variance**2]
    assert at(moments(residual(line), F), f) == pytest.approx(expected, rel=1e-7, abs=1e-12)


@pytest.mark.parametrize("line", TRANSFORMS)
def test_transformed_moments_equal_adaptive_quadrature(line):
    f, observation, accuracy = TRANSFORMS[line]
    expected = integrated(observation, stats.t(4) if "t(4)" in line else stats.norm)
    found = at(moments(residual(line), F), f)
    assert standardised(found, expected) == pytest.approx(standardised(expected, expected), abs=accuracy)


@pytest.mark.parametrize("line", [*LAWS, *TRANSFORMS])
def test_draws_have_those_moments(line):
    f = (LAWS | TRANSFORMS)[line][0]
    mean, m2, m3, k4 = at(moments(residual(line), F), f)
    gap = sample(residual(line), None, np.full((50_000, 2), f), [0, 1], np.random.default_rng(1)).ravel() - mean
    for power, expected in enumerate([0, m2, m3, k4 + 3 * m2**2], 1):
        assert abs(np.mean(gap**power) - expected) < 4 * stats.sem(gap**power)


@pytest.mark.parametrize("tail", ["", "+ t(8)"])
def test_correlated_draws(tail):
    parsed = structure("s <- 2; rho <- 0.6", f"y <- time; y ~ add(s) + ar(rho) {tail}")
    times, rng = np.array([3, 0, 0.5]), np.random.default_rng(2)
    drawn = sample(parsed.outputs[0].residual, lambda x: value(parsed, x), np.zeros((200_000, 3)), times, rng)
    expected = 4 * (8 / 6 if tail else 1) * 0.6 ** np.abs(times[:, None] - times)
    assert np.cov(drawn.T) == pytest.approx(expected, abs=0.06)


def test_plain_noise_has_no_higher_cumulants_and_heavy_tails_stay_finite():
    assert moments(residual("add(1) + prop(1)"), F)[2:] == (ZERO, ZERO)
    assert list(at(moments(residual("add(1) + t(3)"), F), 0)) == [0, 3, 0, 12 * 9]


@pytest.mark.parametrize(
    "line",
    ["prop(s)", "pow(s, c)", "add(s) + pow(s, c) + combined1()", "lnorm(NA) + prop(s)", "add(s) + boxCox(c)",
     "prop(s) + boxCox(c)", "add(s) + boxCox(c - 0.5)", "add(s) + boxCox(-c)", "add(s) + boxCox(4 * c)",
     "add(s) + yeoJohnson(c)", "logitNorm(s)", "probitNorm(s) + prop(c)", "binom(3, y)", "nbinomMu(s, y)"],
)  # fmt: skip
@pytest.mark.parametrize("f", [0.0, 1e-300, 1.0])
def test_moments_and_derivatives_are_finite_at_the_edges(line, f):
    scatter = structure("s <- fix(0.3); c <- fix(0.5)", f"y <- time; y ~ {line}").outputs[0].residual
    values = {F: f, symbol("theta", "s"): 0.3, symbol("theta", "c"): 0.5}
    found = list(moments(scatter, F))
    if scatter.family == "normal" and scatter.transform in ("none", "lnorm"):
        found += censored_moments(scatter, F, 0.1, 0.05)
    slopes = [slope for moment in found for slope in gradient(moment, list(values))]
    assert np.isfinite(evaluate(found + slopes, values)).all()


@pytest.mark.parametrize("f", [0.6, 1, 3])
@pytest.mark.parametrize("line", ["add(0.4)", "lnorm(0.4)"])
def test_censored_moments(line, f):
    def observation(z):
        y = f + 0.4 * z if line == "add(0.4)" else f * np.exp(0.4 * z)
        return y if y >= 0.9 else 0.45

    expected = integrated(observation, points=[(0.9 - f if line == "add(0.4)" else np.log(0.9 / f)) / 0.4])
    assert at(censored_moments(residual(line), F, 0.9, 0.45), f) == pytest.approx(expected, rel=1e-6, abs=1e-9)


def test_censoring_other_residuals_is_refused():
    with pytest.raises(InputError, match="normal or lnorm"):
        censored_moments(residual("pois(y)"), F, 1, 0)
