"""Every residual model and every library model on the compiled path, under both likelihoods."""

import numpy as np
import pytest
from reference_cases import numerical_gradient
from scipy_oracle import model_of

import admbayes as adm
from admbayes.likelihood.population import Precision
from admbayes.model.library import library_names

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")

PK = "cl <- exp(tcl + eta.cl)\n v <- exp(tv)\n cp <- linCmt()\n"
SHARE = "p <- cp / (2 + cp)\n"
RESIDUALS = {
    "combined2": ("s <- 0.1; b <- 0.15", "cp ~ add(s) + prop(b) + combined2()"),
    "estimated power": ("s <- 0.15; k <- 0.7", "cp ~ pow(s, k)"),
    "yeoJohnson": ("s <- 0.2; k <- fix(0.4)", "cp ~ add(s) + yeoJohnson(k)"),
    "probitNorm": ("s <- 0.2", SHARE + "p ~ probitNorm(s)"),
    "beta": ("s <- 30", SHARE + "a <- s * p\n b <- s * (1 - p)\n y ~ beta(a, b)"),
    "ordinal": ("s <- 0.6", SHARE + "p0 <- s * p\n p1 <- (1 - s) * p\n y ~ c(p0, p1)"),
    "three kinds at once": (
        "s <- 0.2; k <- 9",
        SHARE + "r <- 4 * cp\n cp ~ lnorm(s)\n y ~ nbinomMu(k, r)\n z ~ binom(12, p)",
    ),
}


def gradients_agree(model, studies, rule):
    for method in ("ml", "nuts"):
        likelihood = adm.Analysis(model, studies).likelihood_for(method)
        function, values = likelihood.compiled(Precision(rule, 1e-9)), likelihood.layout.start() + 0.01
        expected = numerical_gradient(lambda x, function=function: function(x)[0], values)
        np.testing.assert_allclose(function(values)[1], expected, rtol=1e-3, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", RESIDUALS)
def test_a_large_simulated_trial_gives_back_the_truth(name):
    ini, body = RESIDUALS[name]
    model = model_of(f"tcl <- log(4); tv <- log(25); eta.cl ~ 0.09; {ini}", PK + body)
    study = adm.simulate_study(model, "a", n=2000, times=[0.5, 2, 5, 9], dose=100, spread="cov", seed=3)
    gradients_agree(model, [study], adm.GaussHermite(5))
    for method in ("ml", "map"):
        table = adm.Analysis(model, [study]).fit(method).summary()
        for row in table.index.drop("delta", errors="ignore"):
            assert abs(table.estimate[row] - model.parameters[row]) < 3.5 * table.sd[row]


@pytest.mark.parametrize("name", library_names())
def test_library_models_have_exact_gradients(name):
    model = adm.library_model(name)
    study = adm.simulate_study(model, "a", n=30, times=[0.7, 3, 8, 20], dose=100, exact=True)
    gradients_agree(model, [study], adm.GaussHermite(2))
