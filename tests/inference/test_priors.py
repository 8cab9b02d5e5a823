import json

import numpy as np
import preliz as pz
import pymc as pm
import pytest

from admbayes import InputError
from admbayes.inference.families import FAMILIES, log_density
from admbayes.inference.priors import Prior, as_prior
from admbayes.inference.pymc_model import to_pymc

DISTRIBUTIONS = [
    pm.Normal.dist(1, tau=4),
    pm.HalfNormal.dist(2),
    pm.LogNormal.dist(1, 0.5),
    pm.StudentT.dist(3, mu=1, sigma=2),
    pm.HalfStudentT.dist(3, 2),
    pm.Cauchy.dist(1, 2),
    pm.HalfCauchy.dist(2),
    pm.Exponential.dist(2),
    pm.Gamma.dist(2, 3),
    pm.InverseGamma.dist(2, 3),
    pm.Beta.dist(2, 3),
    pm.Uniform.dist(1, 3),
    pm.Laplace.dist(1, 2),
    pm.Logistic.dist(1, 2),
    pm.LogitNormal.dist(1, 2),
    pm.Weibull.dist(2, 3),
    pm.Gumbel.dist(1, 2),
    pm.Pareto.dist(2, 3),
    pm.SkewNormal.dist(mu=1, sigma=2, alpha=3),
    pm.Triangular.dist(0, 3, 1),
    pm.Wald.dist(1.5, 2),
    pm.ChiSquared.dist(3),
    pm.TruncatedNormal.dist(1, 2, lower=0),
    pm.Truncated.dist(pm.Gamma.dist(2, 3), upper=1),
    pm.Truncated.dist(pm.StudentT.dist(4, mu=1, sigma=2), lower=0),
    pm.Truncated.dist(pm.Weibull.dist(2, 3), lower=1, upper=4),
]
PRELIZ = [
    pz.Gamma(mu=2, sigma=1),
    pz.BetaScaled(2, 3, -1, 1),
    pz.LogLogistic(2, 3),
    pz.Truncated(pz.Normal(0, 1), 1, 3),
]


def pymc_logp(dist, x):
    return pm.logp(dist, x).eval(mode="FAST_COMPILE")


def check_kernel(prior, x):
    numbers = [*prior.numbers.values(), 0.0, 0.0, 0.0, 0.0][:4]
    density, slope = np.array([log_density(FAMILIES[prior.family].code, *numbers, each) for each in x]).T
    assert np.ptp(density - prior.logpdf(x)) < 1e-9
    np.testing.assert_allclose(slope, (prior.logpdf(x + 1e-6) - prior.logpdf(x - 1e-6)) / 2e-6, rtol=1e-5, atol=1e-7)
    assert Prior.from_dict(json.loads(json.dumps(prior.to_dict()))) == prior
    np.testing.assert_allclose(pymc_logp(to_pymc(prior), x), prior.logpdf(x), atol=1e-6)


@pytest.mark.parametrize("dist", DISTRIBUTIONS, ids=lambda dist: str(dist.owner.op)[:12])
def test_a_pymc_prior_keeps_its_density(dist):
    prior = as_prior(dist)
    x = prior.quantile([0.1, 0.4, 0.9])
    np.testing.assert_allclose(prior.logpdf(x), pymc_logp(dist, x), atol=1e-6)
    check_kernel(prior, x)


@pytest.mark.parametrize("dist", PRELIZ, ids=lambda dist: type(dist).__name__)
def test_a_preliz_prior_keeps_its_density(dist):
    prior = as_prior(dist)
    x = prior.quantile([0.1, 0.4, 0.9])
    np.testing.assert_allclose(prior.logpdf(x), np.log(dist.pdf(x)), atol=1e-6)
    check_kernel(prior, x)


def test_draws_stay_exact_far_out_in_a_tail():
    draws = Prior("Exponential", lam=1, lower=50).sample(4000, np.random.default_rng(0))
    assert draws.min() > 50 and draws.mean() == pytest.approx(51, abs=0.05)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (3.0, "unnamed PyMC"),
        (pm.Poisson.dist(3), "family of priors"),
        (pm.Normal.dist([0, 1], 1), "several components"),
        (pm.Normal.dist(pm.Normal.dist(), 1), "another random variable"),
        (pm.Normal.dist(0, -1), "above 0"),
        (pm.Censored.dist(pm.Normal.dist(), 0, 1), "Give constants"),
        (pz.Normal(), "no numbers"),
    ],
)
def test_an_unusable_prior_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        as_prior(given, "The prior of tau")
