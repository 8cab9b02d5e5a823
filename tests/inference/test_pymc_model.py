import pickle

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats
from toys import arms, exact_pooled, pooled

from admbayes.inference.priors import Prior
from admbayes.likelihood.op import LogLikelihood


def test_the_op_gives_density_and_gradient_from_one_call():
    likelihood, x = arms(3).problem().likelihood, pt.dvector()
    total, _, terms = pickle.loads(pickle.dumps(LogLikelihood(likelihood)))(x)
    function = pytensor.function([x], [total, pt.grad(2 * total, x) / 2, terms], mode="NUMBA")
    assert sum(isinstance(node.op, LogLikelihood) for node in function.maker.fgraph.apply_nodes) == 1
    values = np.linspace(0.1, 1, likelihood.n_values)
    for found, expected in zip(function(values), likelihood(values), strict=True):
        np.testing.assert_allclose(found, expected)


def test_the_models_density_is_the_one_that_fit_samples():
    toy = arms(3).with_priors(
        {"d": Prior("Beta", alpha=2, beta=3, lower=-1, upper=2), "tau": Prior("Cauchy", alpha=0, beta=1)}
    )
    model = toy.pymc_model
    assert [variable.name for variable in model.free_RVs] == ["intercept", "d", "tau", "study_effect_raw"]
    outputs = model.replace_rvs_by_values([model[name] for name in ("intercept", "d", "tau", "study_effect")])
    function = pytensor.function(model.value_vars, [model.logp(jacobian=False), *outputs], mode="FAST_COMPILE")
    raw = np.array([[0.3], [-0.2], [0.5]])
    density, *pieces = function(np.array([3.0, 2.5, 3.2]), 0.4, -0.3, raw)
    values = np.concatenate([piece.ravel() for piece in pieces])
    joint = toy.problem().likelihood(values)[0] + stats.norm(0, values[4]).logpdf(values[5:]).sum()
    joint += sum(prior.logpdf(value) for prior, value in zip(toy.priors.values(), values, strict=False))
    assert density == pytest.approx(joint + np.log(values[5:] / raw.ravel()).sum(), abs=1e-6)


def test_pm_sample_runs_an_extended_model():
    with pooled().pymc_model as model:
        pm.Deterministic("twice", 2 * model["mu"])
        posterior = pm.sample(random_seed=1, chains=2, progressbar=False).posterior
    mu, tau = exact_pooled()[:2]
    assert float(posterior["twice"].mean()) == pytest.approx(2 * mu, abs=0.1)
    assert float(posterior["tau"].mean()) == pytest.approx(tau, abs=0.05)
