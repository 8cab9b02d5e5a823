"""The rules against known moments, and "auto" against far finer rules."""

import numpy as np
import pytest
from scipy_oracle import model_of

import admbayes as adm
from admbayes.analyses.population import estimation

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")

FIVE = tuple("abcde")


@pytest.mark.parametrize(
    "rule, count, degree", [(adm.GaussHermite(3), 243, 5), (adm.SparseGrid(4), 241, 7), (adm.Sobol(256), 256, 3)]
)
def test_polynomials_up_to_a_rules_degree_are_exact(rule, count, degree):
    z, weights = rule.points(FIVE)
    assert len(weights) == count
    direction = np.array([0.1, 0.7, -0.5, 0.3, 0.4])
    moments = [weights @ (direction @ z) ** power for power in range(degree + 1)]
    assert moments == pytest.approx([1, 0, 1, 0, 3, 0, 15, 0][: degree + 1], abs=1e-10)


def test_a_rule_beyond_the_limit_is_refused():
    with pytest.raises(adm.InputError, match="limit"):
        adm.GaussHermite(30).points(FIVE)
    for rule in (adm.GaussHermite, adm.SparseGrid, adm.Sobol):
        with pytest.raises(adm.InputError, match="whole number"):
            rule(0)


def shift(model, studies, finer, **options):
    """How far the automatic posterior means are from a far finer rule's, in posterior SDs, by reweighting."""
    analysis = adm.Analysis(model, studies, **options)
    fit = analysis.fit(seed=1, progress=False)
    draws = fit.value_draws(400)
    fine = fit.likelihood.program(type(fit.precision)(finer, 1e-8)).terms(draws).sum(axis=1)
    logs = fine - fit.problem.likelihood.terms(draws).sum(axis=1)
    weights = np.exp(logs - logs.max())
    return fit, np.abs((weights @ draws / weights.sum() - draws.mean(axis=0)) / draws.std(axis=0)).max()


WIDE = model_of(
    "tcl <- log(4); tv <- log(25); s <- 0.15; eta.cl ~ 0.81; eta.v ~ 0.81",
    "cl <- exp(tcl + eta.cl)\n v <- exp(tv + eta.v)\n cp <- linCmt()\n cp ~ prop(s)",
)


def wide_study():
    return adm.simulate_study(WIDE, "a", n=300, times=[0.5, 2, 5, 9, 16], dose=100, spread="cov", seed=1)


def test_very_variable_subjects():
    fit, moved = shift(WIDE, [wide_study()], adm.GaussHermite(100))
    assert moved < 0.2
    assert any(note.startswith("Integration: ") and "Pareto k" in note for note in fit.notes)


def test_a_rule_that_fails_its_check_is_refined(monkeypatch):
    monkeypatch.setattr(estimation, "_TARGET_FOR_SAMPLING", 50)
    checks = []
    real = estimation.verified
    monkeypatch.setattr(estimation, "verified", lambda *given: checks.append(real(*given)) or checks[-1])
    _, moved = shift(WIDE, [wide_study()], adm.GaussHermite(100))
    assert [checks[0].passed, checks[-1].passed] == [False, True]
    assert moved < 0.2


def test_a_random_effect_on_a_lag():
    model = model_of(
        "tlag <- log(0.6); tcl <- log(4); v <- 25; ka <- 2; s <- 0.1; a <- fix(0.05); eta.lag ~ 0.25; eta.cl ~ 0.09",
        "cl <- exp(tcl + eta.cl)\n d/dt(depot) <- -ka * depot\n alag(depot) <- exp(tlag + eta.lag)\n"
        "d/dt(central) <- ka * depot - cl / v * central\n cp <- central / v\n cp ~ add(a) + prop(s)",
    )
    study = adm.simulate_study(model, "a", n=100, times=[0.5, 0.75, 1, 1.5, 3, 6, 12], dose=100, seed=1)
    finer = adm.Sobol(2**16)
    assert shift(model, [study], finer)[1] < 0.2
    assert adm.Analysis(model, [study]).objective() == pytest.approx(
        adm.Analysis(model, [study], integration=adm.Sobol(2**20)).objective(), abs=0.05
    )


def test_a_stepped_dose_rule():
    model = model_of(
        "tcl <- log(4); v <- 25; s <- 0.1; eta ~ 0.09",
        "d/dt(central) <- -exp(tcl + eta) / v * central\n f(central) <- ifelse(WT > 80, 1.5, 1)\n"
        "cp <- central / v\n cp ~ prop(s)",
    )
    design = {
        "times": [0.5, 2, 6, 12],
        "dose": 100,
        "population": adm.Population(WT=adm.LogNormal(median=74, sdlog=0.2)),
    }
    study = adm.simulate_study(model, "a", n=100, seed=1, **design)
    assert shift(model, [study], adm.Sobol(2**16))[1] < 0.2


def test_covariates_that_only_add_to_a_random_effect_take_no_dimension():
    model = model_of(
        "tcl <- log(4); tv <- log(25); b <- 0.6; c <- -0.01; s <- 0.1; eta.cl ~ 0.04; eta.v ~ 0.04",
        """cl <- exp(tcl + eta.cl + c * (X - 50)) * (CRCL / 90)^b * (WT / 70)^0.75
        v <- exp(tv + eta.v) * WT / 70\n cp <- linCmt()\n cp ~ prop(s)""",
    )
    margins = {"WT": adm.LogNormal(mean=75, sd=14), "CRCL": adm.LogNormal(mean=70, sd=30), "X": adm.Normal(10, 15)}
    objectives = []
    # A correlation too small to matter keeps the covariates apart.
    for correlation, dimensions in (({}, 3), ({("CRCL", "X"): 1e-9}, 5)):
        population = adm.Population(**margins, correlation=correlation)
        study = adm.Study("a", n=50, times=[1, 6], mean=[3.2, 1.3], sd=[0.9, 0.6], dose=100, population=population)
        analysis = adm.Analysis(model, [study], integration=adm.GaussHermite(11))
        likelihood = analysis.likelihood_for("ml")
        assert len(likelihood.dimensions[0]) == dimensions
        objectives.append(np.append(*analysis.problem("ml").likelihood(likelihood.layout.start())[:2]))
    np.testing.assert_allclose(*objectives, rtol=1e-4)


# Subjects whose volume comes out negative have no prediction.
ADDED = model_of(
    "tcl <- log(4); tv <- 25; s <- 0.15; eta.cl ~ 0.09; eta.v ~ 16",
    "v <- tv + eta.v\n cp <- dose / v * exp(-exp(tcl + eta.cl) * time / 5 / sqrt(v))\n cp ~ prop(s)",
)


def test_where_the_model_is_undefined_is_not_taken_for_a_boundary():
    study = adm.simulate_study(ADDED, "a", n=300, times=[0.5, 2, 6, 12], dose=100, spread="cov", seed=1)
    fit = adm.Analysis(ADDED, [study], integration=adm.GaussHermite(5)).fit("ml")
    assert not fit.warnings and fit.summary().lower["tv"] < 25 < fit.summary().upper["tv"]


def test_a_rule_that_cannot_be_checked_says_so_and_is_not_refined():
    ini = "m <- 10; s <- 0.5; a ~ 1; b ~ fix(1); c ~ fix(1); d ~ fix(1)"
    model = model_of(ini, "y <- m + a * time + b * exp(-time) + c / (1 + time) + sqrt(2.5 + d)\n y ~ add(s)")
    study = adm.Study("a", n=50, times=[0, 1, 2, 4], mean=[11.4, 11.6, 11.5, 11.7], sd=[1.6, 1.4, 2.1, 4.2])
    fit = adm.Analysis(model, [study]).fit("ml")
    assert fit.precision.rule.size(tuple("abcd")) == 81
    assert np.isfinite(fit.objective) and np.isfinite(fit.moments().pred_mean).all()
    assert any("could not be checked" in line for line in fit.warnings)
