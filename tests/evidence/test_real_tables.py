"""What tables extracted from the literature get wrong or leave out, on made-up numbers."""

import warnings

import numpy as np
import pandas as pd
import pytest

import admbayes as adm
from admbayes.cli import main

PK = adm.parse_model("""function() {
  units <- list(time = "h", dosing = "mg", cp = "mg/L")
  ini({ tcl <- log(4); v <- 40; b <- 0.15; eta.cl ~ 0.09 })
  model({ cl <- exp(tcl + eta.cl); cp <- linCmt(cl, v); cp ~ prop(b) })
}""")
EMAX = adm.library_model("emax_time")
TIMES, MEANS, SDS = np.array([1.0, 4, 12]), np.array([2.2, 1.7, 0.8]), np.array([0.5, 0.4, 0.3])


def profile(study="A", scale=1.0, **changes):
    table = {"study": study, "n": 12, "dose": 100, "time": TIMES, "mean": MEANS * scale, "sd": SDS * scale}
    return pd.DataFrame(table | changes)


def trial(study, doses=(0, 10, 25), sds=(2.6, 3.0, 3.5), times=(4, 8, 12), **changes):
    rows = [
        {"study": study, "dose": dose, "n": n, "time": time, "mean": -(1 + dose / 9) * time / (4 + time) - study / 50}
        | {"se": sd * (1 + time / 50) / np.sqrt(n)}
        for dose, sd, n in zip(doses, sds, (80, 95, 110), strict=False)
        for time in times
    ]
    return pd.DataFrame(rows).assign(**changes)


def analysed(model, *tables, **options):
    """The analysis of the tables as one, and everything that it warned of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        analysis = adm.Analysis(model, adm.read_studies(pd.concat(tables), **options))
    return analysis, [str(each.message) for each in caught if each.category is adm.AdmbayesWarning]


def test_whole_blood_among_plasma_is_named():
    kinds = {"A": "plasma", "B": "Whole blood", "C": "Plasma"}
    _, (said,) = analysed(PK, *(profile(x, 1 + i / 9, matrix=kinds[x]) for i, x in enumerate(kinds)))
    assert "'B'" in said and "whole blood, among plasma" in said


def test_check_names_suspect_studies_and_unused_columns(tmp_path, capsys):
    table = pd.concat(
        [
            profile("Ames", matrix="plasma"),
            profile("Berg", 1.1, matrix="whole blood"),
            profile("Cole", matrix="plasma", mean=[0.7, 2.1, 0.9]),
            profile("Dunn", 1.2, matrix="plasma", flag=[None, "hard to read", None]),
        ]
    )
    table.assign(route="iv", pixel=range(12)).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "m.R").write_text(PK.to_nlmixr2())
    assert main(["check", str(tmp_path / "m.R"), str(tmp_path / "t.csv")]) == 0
    lines = "".join(capsys.readouterr()).splitlines()
    for words in [("Berg", "among plasma"), ("Cole", "bolus"), ("Dunn", "hard to read"), ("not used", "pixel")]:
        assert any(all(word in line for word in words) for line in lines), words


def test_a_fit_repeats_what_looked_wrong():
    analysis, _ = analysed(PK, profile("A", matrix="plasma"), profile("B", 1.1, matrix="blood", pixel=[3, 4, 5]))
    printed = str(analysis.fit("ml", progress=False))
    assert "Check the data of 'B'." in printed and "pixel" in printed


def test_a_converted_sd_wins_over_the_reported_sem():
    reported = {"reported_spread": "sem", "reported_value": (SDS / np.sqrt(12)).round(3)}
    analysis, said = analysed(PK, profile(**reported))
    np.testing.assert_array_equal(analysis.studies[0].sd, SDS)
    assert not said


def test_weights_are_completed_for_doses_per_kg():
    per_kg = {"dose": 1.4, "dose_unit": "mg/kg"}
    analysis, _ = analysed(
        PK,
        profile("range", 1.0, weight_min=50, weight_max=90, **per_kg),
        profile("mean", 1.1, weight=60, **per_kg),
        profile("none", 1.2, **per_kg),
        profile("flat", 1.3, dose_unit="mg"),
        population=adm.Population(WT=adm.LogNormal(mean=80, sd=16)),
    )
    weights = {study.name: study.population.margins["WT"] for study in analysis.studies}
    # The range of 12 normal values is 3.26 SDs on average.
    assert (weights["range"].mean, weights["range"].sd) == pytest.approx((70, 40 / 3.26), rel=0.05)
    assert (weights["mean"].mean, weights["mean"].sd) == pytest.approx((60, 12))
    assert (weights["none"].mean, weights["none"].sd) == pytest.approx((80, 16))
    assert [study.doses[0].per for study in analysis.studies] == ["WT", "WT", "WT", None]
    for study in analysis.studies[:3]:
        assert any("WT" in note and note in str(analysis) for note in study.notes), study.name


def test_errors_from_an_adjusted_analysis_are_named():
    _, (said,) = analysed(EMAX, trial(1), trial(2, sds=(3, 3, 3)))
    assert "'2'" in said and "adjusted" in said


def test_adjusted_errors_are_not_taken_for_spreads():
    analysis, said = analysed(EMAX, trial(1, adjusted=False), marked := trial(2, sds=(3, 3, 3), adjusted=True))
    assert not said
    arms = analysis.studies["2"]
    assert all(np.isnan(arm.sd).all() for arm in arms)
    np.testing.assert_allclose(np.concatenate([arm.mean_se for arm in arms]), marked.se)


@pytest.mark.parametrize(("times", "extension"), [((4, 8, 12), False), ((12, 24, 36), True)])
def test_a_trial_with_no_control_arm_is_named(times, extension):
    _, (said,) = analysed(EMAX, trial(1), trial(2), trial(3, doses=(10, 25), times=times))
    assert "'3'" in said and "no control arm" in said
    assert ("extension" in said) == extension


def test_rising_n_is_named_once_for_a_trial():
    _, (said,) = analysed(EMAX, trial(1, n=[80, 78, 70] * 3), trial(2, n=[80, 84, 70] * 3))
    assert "'2'" in said and "n rises from 80 to 84 at time 8" in said and "2 other arms" in said


@pytest.mark.parametrize(("unit", "per_mg_per_litre"), [("nmol/L", 4000), ("µM", 4), ("nM", 4000), ("umol/l", 4)])
def test_molar_concentrations(unit, per_mg_per_litre):
    table = profile(scale=per_mg_per_litre, unit=unit, lloq=0.05 * per_mg_per_litre, dose=400, dose_unit="umol")
    (study,) = analysed(PK, table, units={"molar_mass": 250})[0].studies
    np.testing.assert_allclose([study.mean, study.sd], [MEANS, SDS])
    assert (study.lloq, study.doses[0].amount) == pytest.approx((0.05, 100))
    with pytest.raises(adm.InputError, match="'A'.*molar mass"):
        analysed(PK, table)


@pytest.mark.parametrize(
    ("unit", "scale"),
    [("ng*h/mL", 1000), ("ng·hr/ml", 1000), ("h*ng/mL", 1000), ("mg.min/L", 60), ("µM*h", 4), ("ng/mL*h", 1000)],
)
@pytest.mark.parametrize("units", [{}, {"time": "min", "value": "ug/L"}])
def test_aucs_convert_in_time_and_concentration(unit, scale, units):
    row = {"study": "A", "n": 12, "dose": 100, "parameter": "AUC0-24h", "mean": 22 * scale, "sd": 6 * scale}
    (study,) = analysed(PK, pd.DataFrame([row | {"unit": unit}]), units=units | {"molar_mass": 250})[0].studies
    assert (study.mean[0], study.sd[0], study.exposure.end) == pytest.approx((22, 6, 24))


def test_the_window_of_an_auc_keeps_its_own_unit():
    row = {"study": "A", "n": 12, "dose": 100, "mean": 72, "sd": 18, "unit": "mg*min/L"}
    (study,) = analysed(PK, pd.DataFrame([row | {"parameter": "AUC0-30min"}]))[0].studies
    assert (study.mean[0], study.exposure.end) == pytest.approx((1.2, 0.5))
    (study,) = analysed(PK, pd.DataFrame([row | {"parameter": "AUCinf"}]))[0].studies
    assert study.mean[0] == pytest.approx(1.2)
    with pytest.raises(adm.InputError, match="'A'.*could be in min or in h"):
        analysed(PK, pd.DataFrame([row | {"parameter": "AUC0-30"}]))


def test_aucs_alone_give_the_clearance():
    # AUC to infinity is dose / CL, which is lognormal.
    row = {"study": "A", "n": 2000, "dose": 100, "parameter": "AUCinf", "unit": "ng*h/mL"}
    table = pd.DataFrame([row | {"geometric_mean": 20_000, "geometric_sd": np.exp(0.25)}])
    estimate = analysed(PK.fix("v", b=0.01), table)[0].fit("map", progress=False).summary().estimate
    assert (np.exp(estimate["tcl"]), np.sqrt(estimate["V(eta.cl)"])) == pytest.approx((5, 0.25), rel=0.02)


@pytest.mark.parametrize(
    "summary",
    [
        {"geometric_mean": 2, "geometric_sd": np.exp(0.5)},
        {"geometric_mean": 2, "geometric_cv": 100 * np.sqrt(np.expm1(0.25))},
        {"geometric_mean": 2, "ci_lower": 2 / np.exp(1.96 * 0.005), "ci_upper": 2 * np.exp(1.96 * 0.005)},
        {"value": 2, "statistic": "geometric mean", "spread": np.exp(0.5), "spread_type": "geometric SD"},
    ],
)
def test_geometric_summaries_give_the_lognormal_moments(summary):
    row = {"study": "A", "n": 10_000, "dose": 100, "time": 1, "unit": "ng/mL"}
    (study,) = adm.read_studies(pd.DataFrame([row | summary]), units={"value": "mg/L"})
    mean = 0.002 * np.exp(0.125)
    assert (study.mean[0], study.sd[0]) == pytest.approx((mean, mean * np.sqrt(np.expm1(0.25))), rel=1e-3)


def test_a_table_of_two_outputs_is_the_same_evidence_as_its_studies():
    model = adm.parse_model("""function() {
      units <- list(time = "h", dosing = "mg", cp = "mg/L", pressure = "mmHg")
      ini({ tcl <- log(4); v <- 40; slope <- 8; b <- 0.15; a <- 6; eta.cl ~ 0.09 })
      model({
        cl <- exp(tcl + eta.cl); cp <- linCmt(cl, v); pressure <- 150 - slope * cp
        cp ~ prop(b); pressure ~ add(a)
      })
    }""")
    effect = {"mean": [131, 137, 143], "sd": [6, 7, 6.5]}
    table = pd.concat(
        [profile(scale=1000, output="CP", unit="ng/mL"), profile(output="Pressure", unit="mmHg", **effect)]
    )
    read, said = analysed(model, table.sample(frac=1, random_state=1))
    design = {"n": 12, "dose": 100, "times": TIMES}
    typed = [
        adm.Study("A", output="cp", mean=MEANS, sd=SDS, **design),
        adm.Study("A", output="pressure", **effect, **design),
    ]
    assert not said
    fits = [each.fit("map", progress=False) for each in (read, adm.Analysis(model, typed))]
    pd.testing.assert_frame_equal(fits[0].summary(), fits[1].summary(), rtol=1e-3)
    assert fits[0].summary().estimate["slope"] == pytest.approx(8, rel=0.15)
