"""A published model meets an analysis model that has other units, names or routes."""

import json

import numpy as np
import pytest

import admbayes as adm
from admbayes.evidence.prepare import prepare
from admbayes.likelihood.published import Publication

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")


def oral(time="h", dose="mg", unit="mg/L", weight="WT", residual="add(a) + prop(s)", hour=1.0, mg=1.0, mg_l=1.0):
    """One drug, written out for units in which an hour, a mg and a mg/L are these numbers."""
    return adm.parse_model(f"""function() {{
      units <- list(time = "{time}", dosing = "{dose}", concentration = "{unit}")
      ini({{ tcl <- log(5 / {hour}); ka <- 1 / {hour}; b <- 0.7; eta ~ 0.09; s <- 0.1
             {f"a <- 0.05 * {mg_l}" * ("(a" in residual)} }})
      model({{
        cl <- exp(tcl + eta) * ({weight} / 70)^b * ifelse(time > 3 * {hour}, 1.5, 1)
        d/dt(depot) <- -ka * depot; d/dt(central) <- ka * depot - cl * central / 40; alag(depot) <- 0.25 * {hour}
        Cc <- central / {mg} / 40 * {mg_l}; Cc ~ {residual}
      }})
    }}""")


def publication(model, analysis, hour=1, amount=100, **options):
    dose = adm.Dose(amount, interval=6 * hour, additional=1)
    population = {"weight": adm.LogNormal(mean=70, sd=10)}
    times = np.array([1, 2, 5, 9]) * hour
    source = adm.Study.from_model(
        "p", model, n=50, times=times, dose=dose, population=population, strata_nodes=2, **options
    )
    (source,) = prepare(prepare(source, analysis.structure), analysis.structure)
    return Publication(adm.Study.from_data(json.loads(json.dumps(source.to_data()))), analysis.structure.covariates)


@pytest.mark.parametrize("residual", ["add(a) + prop(s)", "lnorm(s)"])
def test_other_units_give_the_same_evidence(residual):
    ours = oral(residual=residual)
    theirs = oral("min", "ug", "nmol/L", "BW", residual, hour=60, mg=1000, mg_l=2500)
    expected, found = publication(ours, ours), publication(theirs, ours, 60, 1e5, molar_mass=400)
    assert found.source.times == pytest.approx([1, 2, 5, 9])
    assert (found.source.doses[0].amount, found.source.doses[0].interval) == pytest.approx((100, 6))
    np.testing.assert_allclose(found.means, expected.means, rtol=1e-7)
    np.testing.assert_allclose(found.covariances, expected.covariances, rtol=1e-6)
    np.testing.assert_allclose(found.projection.power, expected.projection.power, atol=1e-4)


def test_units_that_the_analysis_does_not_declare_must_agree():
    bare = adm.parse_model(oral().to_nlmixr2().replace("units <-", "remark <-"))
    design = {"n": 9, "times": [1], "dose": 1, "at": {"WT": 70}}
    with pytest.raises(adm.InputError, match="declares no unit"):
        prepare([adm.Study.from_model(x, oral(unit=x), **design) for x in ("mg/L", "ng/mL")], bare.structure)
    (source,) = prepare(adm.Study.from_model("p", bare, **design | {"dose": adm.Dose(1, unit="g")}), oral().structure)
    assert source.own_doses[0].amount == source.doses[0].amount == 1000


def entering(dosing):
    return adm.parse_model(f"""function() {{ ini({{ k <- 0.2; fr <- 0.3; s <- 0.1 }})
      model({{ {dosing}; cp <- central; cp ~ prop(s) }}) }}""")


def test_a_dose_that_a_model_splits_is_given_once():
    split = entering(
        "d/dt(depot) <- -depot; d/dt(central) <- depot - k * central; f(depot) <- fr; f(central) <- 1 - fr;"
        "dur(central) <- 2"
    )
    area = adm.Study.from_exposure("a", "auc", n=9, mean=500, dose=100)
    assert [dose.compartment for dose in prepare(area, split.structure)[0].doses] == ["depot", "central"]
    for dose in 100, [adm.Dose(100, compartment=name) for name in ("depot", "central")]:
        source = adm.Study.from_model("p", split, n=9, times=[1], dose=dose)
        for analysis, expected in (split, ["depot", "central"]), (adm.library_model("oral_1cmt"), ["depot"]):
            assert [each.compartment for each in prepare(source, analysis.structure)[0].doses] == expected


def test_zero_order_absorption_is_not_taken_for_an_injection():
    model, analysis = entering("d/dt(central) <- -k * central; dur(central) <- fr"), adm.library_model("oral_1cmt")
    source = adm.Study.from_model("p", model, n=9, times=[1], dose=adm.Dose(100, route="oral"))
    assert prepare(source, analysis.structure)[0].doses[0].compartment == "depot"
    with pytest.raises(adm.InputError, match="absorption or an infusion"):
        prepare(adm.Study.from_model("p", model, n=9, times=[1], dose=100), analysis.structure)
