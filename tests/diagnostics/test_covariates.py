"""Where studies are put along a covariate, and what they are said to show there."""

import numpy as np
import pytest
import simulated

import admbayes as adm

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")


def weighing(median):
    return adm.Population(WT=adm.LogNormal(median=median, sdlog=0.1))


def test_outputs_that_miss_in_opposite_directions_do_not_cancel():
    rng, studies = np.random.default_rng(0), []
    for weight in (45, 70, 110):
        cp = simulated.subjects(rng, 100, cl=5 * (weight / 70) ** 0.75)
        design = {"n": 100, "times": simulated.TIMES, "dose": 100, "population": weighing(weight)}
        for output, y in (("cp", cp), ("effect", 10 - 2 * cp + rng.standard_normal(cp.shape))):
            studies.append(adm.Study(f"{weight} kg", output=output, mean=y.mean(axis=0), sd=y.std(axis=0), **design))
    fit = simulated.fit(studies, "ml", simulated.MIXED_MODEL.replace("bwt <- 0.75", "bwt <- fix(0)"))
    z = fit.covariate_residuals().pivot(index="x", columns="output", values="z")
    assert z["cp"].iloc[0] > 2 > -2 > z["cp"].iloc[-1] and z["effect"].iloc[0] < -2 < 2 < z["effect"].iloc[-1]
    assert [axis.get_title() for axis in fit.plot("covariate")["covariate_resid"].axes] == ["cp", "effect"]


def test_a_source_held_at_another_weight_lies_on_a_fit_that_reproduces_it():
    text = simulated.MODEL.replace("tcl <- log(5);", "tcl <- log(5); b <- 0.6;")
    text = text.replace("eta.cl);", "eta.cl) * (WT / 70)^0.75 * (CRCL / 90)^b;")
    design = {"n": 100, "times": simulated.TIMES, "dose": 100, "strata_nodes": 3}
    design["population"] = adm.Population(CRCL=adm.LogNormal(median=90, sdlog=0.2))
    studies = [adm.Study.from_model(f"{x} kg", adm.parse_model(text), at={"WT": x}, **design) for x in (20, 120)]
    marks = simulated.fit(studies, "ml", text).covariate_effects().query("kind == 'conditional'")
    assert list(marks["value"]) == pytest.approx([5, 5])  # at the pooled centre, which is 70 kg


def test_a_lent_covariate_is_not_taken_as_reported_and_codes_stay_apart():
    rng = np.random.default_rng(0)
    given = {"light": weighing(50), "heavy": weighing(90), "silent": None}
    studies = [
        simulated.study(rng, name, population=population, labels={"site": 100_001 + index})
        for index, (name, population) in enumerate(given.items())
    ]
    text = simulated.MODEL.replace("eta.cl);", "eta.cl) * (WT / 70)^0.75;")
    fit = simulated.fit(studies, "ml", text, population=weighing(70))
    assert set(fit.covariate_residuals()["source"]) == {"light", "heavy"}
    assert list(fit.subgroups("WT")["group"].unique()) == ["50", "90", "not reported"]
    assert list(fit.subgroups("site")["group"].unique()) == ["100001", "100002", "100003"]
    for windows in ({"minutes": (60, 240)}, [np.nan]):
        with pytest.raises(adm.InputError, match="windows is"):
            fit.subgroups("WT", windows)
    with pytest.raises(adm.InputError, match="another fit"):
        fit.plot_deviance(fit.dic())
