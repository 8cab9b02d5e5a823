"""The classic objective, its optimum and its standard errors, against admixr2's."""

import numpy as np
import pymc as pm
import pytest
from reference_cases import NAMES, load, numerical_gradient, our_name

import admbayes as adm

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")

# admixr2 expands these two residual models in a series. This is the exact objective less its own.
PEER_ERROR = {"resid_boxcox": -0.022, "resid_logitnorm": 0.115}


@pytest.mark.parametrize("name", NAMES)
def test_objective_at_the_initial_values(name):
    case, model, studies = load(name)
    expected = case["at_initial"]["objective"] + PEER_ERROR.get(name, 0)
    assert adm.Analysis(model, studies).objective() == pytest.approx(expected, abs=0.01)
    five = adm.Analysis(model, studies, integration=adm.GaussHermite(5))
    expected = case["at_initial"]["objective_5_nodes"] + PEER_ERROR.get(name, 0)
    assert five.objective() == pytest.approx(expected, abs=0.01)
    assert five.fit("ml", max_evaluations=1).history.objective[0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("name", NAMES)
def test_optimum_and_standard_errors(name):
    case, model, studies = load(name)
    fit, optimum = adm.Analysis(model, studies).fit("ml"), case["optimum"]
    assert fit.objective == pytest.approx(optimum["objective"], abs=0.3 if name in PEER_ERROR else 0.05)
    estimates, errors = fit.summary().estimate, fit.covariance("r").se
    for theirs, se in optimum["se"].items():
        row = our_name(theirs, estimates.index)
        if (name, theirs) != ("theoph", "add.sd"):  # on its boundary
            assert estimates[row] == pytest.approx(optimum["estimates"][theirs], abs=se / 10)
            assert errors[row] == pytest.approx(se, rel=0.03)


@pytest.mark.parametrize("name", ["oral2_full", "iv3", "three_trials", "emax_algebraic", "pkpd_turnover", "resid_ar"])
def test_first_order(name):
    case, model, studies = load(name)
    objective = adm.Analysis(model, studies, integration=adm.FirstOrder()).objective()
    assert objective == pytest.approx(case["at_initial"]["objective_fo"], abs=0.01)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("likelihood", ["classic", "calibrated"])
def test_gradients(name, likelihood):
    _, model, studies = load(name)
    analysis = adm.Analysis(model, studies, likelihood=likelihood, integration=adm.GaussHermite(3))
    function, start = analysis.problem().likelihood, analysis.likelihood_for("nuts").layout.start()
    values = start + 0.01 * np.random.default_rng(0).uniform(size=len(start))
    expected = numerical_gradient(lambda x: function(x)[0], values)
    np.testing.assert_allclose(function(values)[1], expected, rtol=1e-4, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("name", ["three_trials", "mm_elim"])
def test_map_with_flat_priors_is_ml_step_for_step(name):
    case, model, studies = load(name)
    options = {"between": None, "likelihood": "classic"}
    flat = dict.fromkeys(adm.Analysis(model, studies, **options).priors, pm.Flat.dist())
    mode, ml = adm.Analysis(model, studies, priors=flat, **options).fit("map"), adm.Analysis(model, studies).fit("ml")
    assert mode.history.equals(ml.history)
    assert mode.history.objective.iloc[0] == pytest.approx(case["at_initial"]["objective"], abs=0.01)
    assert mode.objective == pytest.approx(case["optimum"]["objective"], abs=0.01)


def test_objective_at_other_values():
    case, model, studies = load("theoph_fixed")
    values = {name: value for name, value in case["optimum"]["estimates"].items() if name != "add.sd"}
    assert adm.Analysis(model, studies).objective(values) == pytest.approx(case["optimum"]["objective"], abs=0.01)


def test_a_fixed_value_is_part_of_the_model():
    """Two models that differ only in a fixed residual SD must not share compiled code."""
    _, fixed, studies = load("theoph_fixed")
    case, free, _ = load("theoph")
    assert adm.Analysis(fixed, studies).objective() != pytest.approx(case["at_initial"]["objective"], abs=1)
    for objective in (
        adm.Analysis(fixed, studies).objective({"add.sd": 0.8}),
        adm.Analysis(free.fix("add.sd"), studies).objective(),
    ):
        assert objective == pytest.approx(case["at_initial"]["objective"], abs=0.01)
