"""Units outside the header's own row, and an arm's covariates beside a stated population."""

import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

import admbayes as adm
from admbayes.evidence.prepare import prepare
from admbayes.integration.strata import stratify

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")

ORAL = adm.library_model("oral_1cmt")  # in h, mg and mg/L
HEADER = ["study", "n", "dose", "time (min)", "mean", "sd"]
ROWS = [["A", 9, 100, 30, 3000, 900], ["A", 9, 100, 120, 2000, 600]]
GENOTYPES = adm.Categorical({"EM": 0.9, "PM": 0.1})


def reading(covariate):
    return adm.parse_model(ORAL.to_nlmixr2().replace("eta.cl)", f"eta.cl) * 2^{covariate}"))


def read(text, model=ORAL, **options):
    return prepare(adm.read_studies(io.StringIO(text), **options), model.structure)


def population(header, cells, model=ORAL, **stated):
    return read(f"study,n,dose,time,mean,{header}\nA,10,1,1,1,{cells}", model, population=stated)[0].population


@pytest.mark.parametrize(
    ("top", "merged"),
    [
        ([["study", "n", "dose", "time", "mean", "sd"], [None, None, "mg", "min", "ng/mL", "ng/mL"]], []),
        ([HEADER, [None, None, "(mg)", None, "(ng/mL)"]], ["A1:A2", "B1:B2", "D1:D2"]),
        (
            [[*HEADER[:4], "Concentration (ng/mL)"], [*[None] * 4, "mean", "sd"]],
            ["E1:F1", *(f"{x}1:{x}2" for x in "ABCD")],
        ),
        ([["Design", None, None, None, "Plasma (ng/mL)"], HEADER], ["A1:D1", "E1:F1"]),
        ([["Table 1", "doses (mg)"], [*HEADER[:4], "mean (ng/mL)", "sd"]], ["B1:F1"]),
    ],
)
def test_units_above_or_below_the_header(tmp_path, top, merged):
    book = openpyxl.Workbook()
    for row in [*top, *ROWS, ["Means (ng/mL)"]]:
        book.active.append(row)
    for cells in [*merged, "A5:F5"]:
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    (study,) = prepare(adm.read_studies(tmp_path / "t.xlsx"), ORAL.structure)
    assert np.allclose([study.times, study.mean, study.sd], [[0.5, 2], [3, 2], [0.9, 0.6]])


def test_a_row_of_units_under_a_header_with_brackets():
    (study,) = read("study,n,dose,time,Mean (SD)\n,,ug,h,ng/mL\nA,9,500,1,3000 (900)")
    assert np.allclose([study.doses[0].amount, *study.mean, *study.sd], [0.5, 3, 0.9])


@pytest.mark.parametrize(("header", "last"), [("time", "2 h"), ("time (min)", "120")])
def test_a_unit_in_a_time_cell(header, last):
    assert read(f"study,n,dose,mean,{header}\nA,9,1,1,0\nA,9,1,3,30 min\nA,9,1,2,{last}")[0].times.tolist() == [
        0,
        0.5,
        2,
    ]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("time,dose\nA,9,3,30 min,1\nA,9,2,2,1", {}, "Other rows name a unit"),
        ("time,dose,day\nA,9,3,4,1,1\nA,9,2,0,1,2", {}, "count from the first dose"),
        ("time,dose,dose_unit\nA,9,3,4,1 mg,mg/kg", {}, "itself is in mg"),
        ("time,dose\nA,9,3,4,1", {"sheet": "pk"}, "not a workbook"),
        ("time,dose\nA,9,3,4,1", {"units": {"molar_mass": "abc"}}, "molar_mass"),
    ],
)
def test_ambiguous_tables_and_idle_options_are_refused(text, options, message):
    with pytest.raises(adm.InputError, match=message):
        read(f"study,n,mean,{text}", **options)


def test_a_column_for_the_length_of_treatment_is_harmless():
    assert read("study,n,mean,dose,regimen,days,time\nA,9,3,1,QD x 7,7,1\nA,9,3,1,QD x 7,7,150")[0].labels == {
        "days": 7
    }


@pytest.mark.parametrize(
    ("cell", "stated", "mean", "sd"),
    [
        ("1", adm.Binary(0.2), 1, 0),
        ("yes", adm.Binary(0.2), 1, 0),
        ("0.5", adm.Binary(0.2), 0.5, 0.5),
        ("PM", GENOTYPES, 1, 0),
        ("8", adm.LogNormal(mean=10, sd=1), 8, 0.8),
    ],
)
def test_nothing_is_borrowed_over_an_arms_own_value(cell, stated, mean, sd):
    margin = population("x", cell, reading("X"), X=stated).margins["X"]
    assert (margin.mean, margin.sd) == pytest.approx((mean, sd))


@pytest.mark.parametrize("header", ["Female n (%)", "Female (%)"])
def test_a_count_with_its_percent(header):
    assert population(header, "4 (40)", reading("SEX"), SEX=adm.Binary(0.1)).mean("SEX") == pytest.approx(0.6)


@pytest.mark.parametrize(("header", "cells", "name"), [("age", ">65", "AGE"), ("x_em_pct,x_pm_pct", "60,20", "X")])
def test_an_unreadable_covariate_is_refused_only_where_needed(header, cells, name):
    assert not population(header, cells).names
    with pytest.raises(adm.InputError, match=f"{name} is needed"):
        population(header, cells, reading(name), **{name: 1})


def test_sex_in_another_coding_keeps_its_correlations():
    rng = np.random.default_rng(0)
    male = rng.random(2000) < 0.4
    weight = np.exp(4.1 + 0.15 * male + 0.12 * rng.standard_normal(2000))
    for sexes in {"SEX": np.where(male, "M", "F")}, {"male": male}:
        for at in None, {"SEXF": 1}:
            subjects = pd.DataFrame({"WT": weight, **sexes})
            study = adm.Study("a", n=9, times=[1], mean=[1], dose=1, population=subjects, at=at)
            women = prepare([study], reading("SEXF").structure)[0].population
            women = women if at else women.given({"SEXF": 1})
            assert women.mean("WT") == pytest.approx(weight[~male].mean(), rel=0.01)


def test_what_was_borrowed_is_known_under_the_models_name_and_after_saving():
    stated = {"weight": adm.LogNormal(mean=70, sd=9), "AGE": adm.LogNormal(mean=40, sd=9)}
    (study,) = read("study,n,dose,time,mean,age\nA,9,1,1,1,30", reading("WT"), population=stated)
    loaded = adm.Study.from_data(json.loads(json.dumps(study.to_data())))
    assert loaded.population.borrowed == {"WT": "all", "AGE": "spread"}


def test_strata_are_named_by_level():
    model = adm.parse_model(ORAL.to_nlmixr2().replace("eta.cl)", "eta.cl + tka * GENO)"))
    source = adm.Study.from_model("p", model, n=50, times=[1], dose=1, population={"GENO": GENOTYPES}, by="GENO")
    assert [stratum.label for stratum in stratify(source, ["GENO"])] == ["p [GENO=EM]", "p [GENO=PM]"]


def test_individuals_share_their_mean_dose_and_belong_to_one_group():
    table = pd.DataFrame(
        {"ID": [1, 1, 2, 2], "TIME": [0, 1] * 2, "AMT": [101, 0, 99.4, 0], "DV": [0, 1, 0, 2], "WT": 50}
    )
    assert adm.summarise_individuals(table, per="WT")[0].doses[0].amount == pytest.approx(2.004)
    with pytest.raises(adm.InputError, match="several values of TRIAL"):
        adm.summarise_individuals(table.assign(TRIAL=[1, 2, 1, 2]), by="TRIAL")
    with pytest.raises(adm.InputError, match="EVID"):
        adm.summarise_individuals(table.assign(EVID=[101, 0] * 2))
