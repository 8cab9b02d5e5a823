"""Published models as evidence."""

import numpy as np
import pytest
import renal
from reference_cases import numerical_gradient
from scipy_oracle import model_of

import admbayes as adm

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")

TRUTH = {"tcl": np.log(5), "tv": np.log(50), "bcrcl": 0.6, "bsex": 0.18, "add.err": 0.08, "V(eta.cl)": 0.05}


def test_renal_objective_and_the_proportional_error_fit():
    assert adm.Analysis(adm.parse_model(renal.TRUE), renal.sources()).objective() == pytest.approx(
        renal.EXPECTED["objective_at_truth"], abs=0.01
    )
    fit, expected = renal.fitted("proportional"), renal.EXPECTED["proportional_error_fit"]
    assert fit.objective == pytest.approx(expected["objective"], abs=0.01)
    assert fit.summary().estimate.to_dict() == pytest.approx(expected["estimates"], abs=2e-4)


def test_renal_posterior_contains_the_truth():
    table = renal.fitted("true", "nuts").summary()
    assert all(table.lower[name] < value < table.upper[name] for name, value in TRUTH.items())


def test_gradient():
    analysis = adm.Analysis(adm.parse_model(renal.MODELS["proportional"]), renal.sources())
    function, values = analysis.problem().likelihood, analysis.likelihood_for("nuts").layout.start()
    np.testing.assert_allclose(function(values)[1], numerical_gradient(lambda x: function(x)[0], values), 1e-5, 1e-4)


def sources_without_a_renal_term():
    model, sources = adm.parse_model(renal.MODELS["no renal"]), []
    for name, n, median in (("normal", 260, 95), ("mild", 210, 62), ("moderate", 180, 38)):
        population = adm.Population(
            WT=adm.LogNormal(median=76, sdlog=0.198), CRCL=adm.LogNormal(median=median, sdlog=0.05), SEX=adm.Binary(0.5)
        )
        design = {"n": n, "dose": 200, "times": [0.5, 2, 8, 24], "population": population}
        sources.append(adm.Study.from_model(name, model, estimates={"tcl": np.log(5 * (median / 90) ** 0.6)}, **design))
    return sources


def test_an_effect_that_no_paper_saw_is_recovered_across_them():
    model, sources = adm.parse_model(renal.TRUE).update(bcrcl=0.1), sources_without_a_renal_term()
    pooled, default = (
        adm.Analysis(model, sources, between=x).fit(seed=1, progress=False).summary().loc["bcrcl"]
        for x in (None, "auto")
    )
    assert pooled.estimate == pytest.approx(0.6, abs=0.05)
    assert default.sd > 2 * pooled.sd


def test_a_simpler_paper_does_not_speak_of_what_it_left_out():
    """The one-compartment estimates are from maximum likelihood on 20,000 subjects of the two-compartment model."""
    etas = "cl <- exp(tcl + eta.cl)\n v <- exp(tv + eta.v)\n"
    ini = "tcl <- log(5); tv <- log(20); s <- 0.15; eta.cl ~ 0.09; eta.v ~ 0.04"
    one = model_of(ini, etas + "cp <- linCmt()\n cp ~ prop(s)")
    two = model_of(
        ini + "; tq <- log(8); tvp <- log(40)", etas + "q <- exp(tq)\n vp <- exp(tvp)\n cp <- linCmt()\n cp ~ prop(s)"
    )
    sparse, rich = (
        {"n": 200, "times": [1, 4, 8, 12], "dose": 200},
        {"n": 40, "times": [0.25, 0.5, 1, 2, 4, 8, 12, 24], "dose": 200},
    )
    fitted = {"tcl": 1.8649, "tv": 3.7012, "s": 0.3324, "sd(eta.cl)": 0.1456, "sd(eta.v)": 0.01}
    sources = [
        adm.Study.from_model("one", one, estimates=fitted, **sparse),
        adm.Study.from_model("two", two, **rich),
    ]
    analysis = adm.Analysis(two, sources, between=None)
    posterior, classic = (analysis.fit(method).summary().estimate for method in ("map", "ml"))
    for name in ("tcl", "tv", "tq", "tvp"):
        assert posterior[name] == pytest.approx(two.parameters[name], abs=0.02)
    assert abs(classic["tq"] - np.log(8)) > 0.3


def test_published_models_and_digitised_data_mix():
    model = adm.parse_model(renal.TRUE)
    population = adm.Population(WT=adm.LogNormal(mean=70, sd=9), CRCL=adm.LogNormal(mean=22, sd=4), SEX=adm.Binary(0.4))
    severe = adm.simulate_study(
        model, "severe", n=60, times=[1, 6, 24, 48], dose=100, population=population, exact=True
    )
    normal = sources_without_a_renal_term()[0]
    table = adm.Analysis(model.update(bcrcl=0.2), [normal, severe], between=None).fit("map").summary()
    assert table.estimate["bcrcl"] == pytest.approx(0.6, abs=0.02)
    assert "delta" in table.index
