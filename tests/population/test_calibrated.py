"""The calibrated likelihood against its NumPy statement, and its sampling law against simulated trials."""

import calibrated_oracle
import numpy as np
import pytest
from reference_cases import load, numerical_gradient
from scipy_oracle import model_of

import admbayes as adm
from admbayes.likelihood.population import Precision
from admbayes.moments.population import node_moments
from admbayes.moments.simulation import Simulator, summarise

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")


@pytest.mark.parametrize(
    "name", ["oral2_full", "iv1_var", "three_trials", "warfarin", "mm_elim", "resid_lnorm", "resid_t"]
)
def test_equals_the_oracle(name):
    _, model, studies = load(name)
    rule = adm.GaussHermite(4)
    likelihood = adm.Analysis(model, studies, integration=rule).likelihood_for("nuts")
    values = likelihood.layout.start() + 0.02
    delta = values[likelihood.layout.positions["delta"]]
    for group, term in zip(likelihood.groups, likelihood.program(Precision(rule)).terms(values), strict=True):
        (study,), x = group.studies, node_moments(group.arms[0], group.source, rule, values)
        full = study.cov is not None
        moments = x.weights, x.f, x.m2, x.m3, x.k4 + 3 * x.m2**2
        spread = study.cov if full else np.diag(study.sd**2)
        assert term == pytest.approx(calibrated_oracle.loglik(*moments, study.mean, spread, study.n[0], delta, full))


INI = "tcl <- log(4); tv <- log(25); s <- 0.15; e1 ~ 0.05; e2 ~ 0.03"
PK = "cl <- exp(tcl + e1)\n v <- exp(tv + e2)\n cp <- linCmt()\n"
TIMES = np.array([0.5, 2, 5, 9])
DESIGNS = {
    "falling n": (INI, PK + "cp ~ prop(s)", {"n": [300, 240, 150, 90]}),
    "gaps": (INI, PK + "cp ~ lnorm(s)", {"gaps": True}),
    "autocorrelation": (INI + "; rho <- 0.8", PK + "cp ~ prop(s) + ar(rho)", {}),
    "autocorrelation, with a covariance": (INI + "; rho <- 0.8", PK + "cp ~ prop(s) + ar(rho)", {"full": True}),
    "change from baseline": (INI, PK + "cp ~ prop(s)", {"baseline": 0.1}),
    "change from baseline, with a covariance": (INI, PK + "cp ~ prop(s)", {"baseline": 0.1, "full": True}),
    "counts, with a covariance": (INI.replace("s <- 0.15;", ""), PK + "lam <- 2 * cp\n y ~ pois(lam)", {"full": True}),
    "an output of either sign": (INI, PK + "y <- cp - 2\n y ~ add(s)", {}),
    "values below the limit": (INI, PK + "cp ~ lnorm(s)", {"lloq": 0.8, "blq_value": 0.4}),
    "two outputs": (INI + "; b <- 2", PK + "y <- b * cp - 3\n cp ~ prop(s)\n y ~ add(0.5)", {"outputs": ["cp", "y"]}),
}


def trial(observed, n, outputs=(None,), full=False, gaps=False, **options):
    studies = []
    for output, part in zip(outputs, np.split(observed, len(outputs), axis=1), strict=True):
        mean, sd = summarise(part, np.broadcast_to(n, len(TIMES)))
        if gaps:
            mean[0] = sd[2] = np.nan
        spread = {"cov": np.cov(part.T)} if full else {"sd": sd}
        studies.append(adm.Study("a", n=n, times=TIMES, mean=mean, dose=100, output=output, **spread, **options))
    return studies


@pytest.mark.parametrize("name", DESIGNS)
def test_standardised_residuals_of_simulated_trials_are_white(name):
    ini, body, options = DESIGNS[name]
    model, options, rule = model_of(ini, body), {"n": 300} | options, adm.GaussHermite(9)
    rng = np.random.default_rng(0)

    def likelihood_of(observed):
        return adm.Analysis(model, trial(observed, **options), delta=0).likelihood_for("nuts")

    likelihood = likelihood_of(rng.uniform(1, 2, (300, 4 * len(options.get("outputs", "1")))))
    truth, simulate = likelihood.layout.start(), Simulator(likelihood.groups[0].arms[0], 0, 300)
    white = []
    for _ in range(150):
        likelihood = likelihood_of(simulate(truth, rng).observed)
        residual, covariance = likelihood.program(Precision(rule), residuals=True).probe(truth)
        white.append(np.linalg.solve(np.linalg.cholesky(covariance), residual))
    # Four standard errors for each entry, and three for the average square.
    assert np.abs(np.mean(white, axis=0)).max() < 4 / 150**0.5
    assert np.abs(np.cov(np.transpose(white)) - np.eye(len(residual))).max() < 4 * (2 / 150) ** 0.5
    assert np.mean(np.square(white)) == pytest.approx(1, abs=3 * (2 / np.size(white)) ** 0.5)

    function = likelihood.compiled(Precision(rule))
    np.testing.assert_allclose(function(truth)[1], numerical_gradient(lambda x: function(x)[0], truth), 1e-5, 1e-5)


def test_the_untempered_term_is_a_density():
    """It integrates to one over the reported mean and variance."""
    model, rule = model_of(INI, PK + "cp ~ prop(s)"), adm.GaussHermite(7)
    means, sds = 2.9 * np.exp(np.linspace(-0.45, 0.45, 19)), 0.6 * np.exp(np.linspace(-1.6, 1.6, 19))
    studies = [
        adm.Study(f"{i} {j}", n=20, times=[2], mean=[mean], sd=[sd], dose=100)
        for i, mean in enumerate(means)
        for j, sd in enumerate(sds)
    ]
    problem = adm.Analysis(model, studies, between=None, integration=rule).problem()
    terms = problem.likelihood(np.array([x.start for x in problem.parameters]))[2]
    density = np.exp(terms / problem.terms.temper + problem.terms.constant)
    assert density @ np.outer(means, sds**2).ravel() * 0.05 * (6.4 / 18) == pytest.approx(1, abs=0.01)


def test_adjusted_means_are_as_precise_as_their_standard_errors_say():
    model = model_of("mu <- 1; e ~ fix(4)", "y <- mu + e\n y ~ add(1)")
    study = adm.Study("a", n=400, times=[1], mean=[1.3], sem=[0.02], adjusted=True)
    assert adm.Analysis(model, [study]).fit("ml").summary().loc["mu", ["estimate", "sd"]].tolist() == pytest.approx(
        [1.3, 0.02], rel=1e-3
    )
    assert adm.Analysis(model, [study], delta=0).fit("map").summary().sd["mu"] == pytest.approx(0.02, rel=0.08)


@pytest.mark.parametrize(
    "kind, sampled", [("auc", ()), ("auc", (0.5, 1, 2, 4, 8, 12)), ("cmax", (0.5, 1, 2, 4, 8, 12))]
)
def test_published_exposures(kind, sampled):
    model = model_of(INI + "; ka <- 1.2", PK + "cp ~ prop(s)")
    study = adm.Study.from_exposure("a", kind, sampling_times=sampled, n=20, mean=[3.0], sd=[1.0], dose=100)
    analysis = adm.Analysis(model, [study])
    likelihood = analysis.likelihood_for("nuts")
    arm, truth = likelihood.groups[0].arms[0], likelihood.layout.start()
    x = node_moments(arm, 0, adm.GaussHermite(9), truth)
    mean = x.weights @ x.f[:, 0]
    sd = np.sqrt(x.weights @ ((x.f - mean) ** 2 + x.m2)[:, 0])
    if sampled:
        drawn = Simulator(arm, 0, 20_000)(truth, np.random.default_rng(0)).observed
        assert [mean, sd] == pytest.approx([drawn.mean(), drawn.std()], rel=0.02)
    else:  # dose over clearance
        assert [mean, sd] == pytest.approx(25 * np.exp(0.025) * np.array([1, np.expm1(0.05) ** 0.5]), rel=1e-5)
    function = analysis.problem().likelihood
    np.testing.assert_allclose(function(truth)[1], numerical_gradient(lambda x: function(x)[0], truth), 1e-4, 1e-5)


def test_noise_before_the_lag_does_not_force_the_lag_below_it():
    model = model_of(
        "tlag <- log(0.6); tka <- 0.4; tcl <- log(4); v <- fix(25); s <- 0.15; a <- 0.03; eta.cl ~ 0.09",
        "d/dt(depot) <- -exp(tka) * depot\n alag(depot) <- exp(tlag)\n"
        "d/dt(central) <- exp(tka) * depot - exp(tcl + eta.cl) / v * central\n cp <- central / v\n"
        "cp ~ add(a) + prop(s)",
    )
    times = [0.25, 0.75, 1, 1.5, 3, 6, 12]
    exact = adm.simulate_study(model, "a", n=24, times=times, dose=100, exact=True)
    study = adm.Study("a", n=24, times=times, mean=[0.004, *exact.mean[1:]], sd=exact.sd, dose=100)
    table = adm.Analysis(model, [study]).fit("map").summary()
    assert table.estimate["tlag"] == pytest.approx(np.log(0.6), abs=0.02)
