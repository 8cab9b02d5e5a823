"""Tables and populations as people copy them from papers."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import admbayes as adm
from admbayes.evidence.prepare import prepare

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")

ORAL = adm.library_model("oral_1cmt")  # in h, mg and mg/L
BY_SEX = adm.parse_model(ORAL.to_nlmixr2().replace("eta.cl)", "eta.cl) * 2^SEXF"))


def read(header, *rows, model=ORAL, **options):
    return prepare(adm.read_studies(io.StringIO("\n".join([header, *rows])), **options), model.structure)


def one(header, row, **options):
    return read(f"study,n,dose,time,{header}", f"A,9,100,1,{row}", **options)[0]


def study(name="a", **changes):
    return adm.Study(name, **{"n": 9, "times": [1, 4], "mean": [3, 2], "sd": [1, 0.7], "dose": 100} | changes)


def concerns(*studies, model=ORAL):
    return " ".join(prepare(studies, model.structure).concerns)


@pytest.mark.parametrize(
    ("header", "row", "sd"),
    [
        ("Mean ± SD (ng/mL)", "1200 ± 300", 0.3),
        ("Mean (ng/mL) (SEM)", "1200 (100)", 0.3),
        ("Mean (CV%) [ng mL⁻¹]", "1200 (25%)", 0.3),
        ("Mean (SD)", '"1,2 (0,3)"', 0.3),
        ("Mean (90% CI)", "1.2 (1.0-1.4)", 0.6 / stats.t.ppf(0.95, 8)),
        ("mean,90% CI", "1.2,1.0 to 1.4", 0.6 / stats.t.ppf(0.95, 8)),
        ("mean,ci90_lower,ci90_upper", "1.2,1.0,1.4", 0.6 / stats.t.ppf(0.95, 8)),
        ("conc,conc_se", "1.2,0.1", 0.3),
        ("mean,change,change_sd", "1.2,-1,0.1", np.nan),
        ("mean,RSD (%)", "1.2,25", 0.3),
    ],
)
def test_a_spread_however_it_is_printed(header, row, sd):
    found = one(header, row)
    np.testing.assert_allclose([found.mean[0], found.sd[0]], [1.2, sd])


@pytest.mark.parametrize(("header", "row"), [("Median [IQR]", "5.2 [4-6.9]"), ("median,IQR", "5.2,4-6.9")])
def test_printed_quartiles_match_metafor(header, row):
    assert (one(header, row).mean[0], one(header, row).sd[0]) == pytest.approx((5.38583333, 2.53657245))


@pytest.mark.parametrize("key", ["cp", "CP", "Value", "concentration"])
def test_a_unit_is_used_under_any_of_its_names(key):
    assert one("mean", "1200", units={key: "ng/mL"}).mean[0] == pytest.approx(1.2)
    assert prepare(study(units={key: "ng/mL (plasma)"}), ORAL.structure)[0].mean[0] == pytest.approx(0.003)


def test_a_dose_cell_keeps_its_route_and_regimen():
    (dose,) = read("study,n,dose,time (h),mean", "A,9,0.1 g i.v. BID for 3 days,30,1")[0].doses
    assert (dose.amount, dose.compartment, dose.interval, dose.additional) == (100, "central", 12, 5)
    assert adm.Dose(1, route="subcutaneous infusion").route == "sc"


def test_a_model_dosed_per_kg_takes_no_weight():
    model = ORAL.with_units(dose="mg/kg")
    (dose,) = prepare(study(dose=adm.Dose(500, unit="ug/kg")), model.structure)[0].doses
    assert (dose.amount, dose.per) == (0.5, None)
    with pytest.raises(adm.InputError, match="mg/kg"):
        prepare(study(dose=adm.Dose(5, unit="mg")), model.structure)


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["study,n,dose,time,mean,unit", "A,9,1,1,3,ng/mL", "B,9,1,1,3,"], {}, "unit is blank"),
        (["study,n,dose,time,mean,dose_unit", "A,9,1,1,3,g", "B,9,1,1,3,"], {}, "dose_unit is blank"),
        (["study,n,dose,time,mean,time_unit", "A,9,1,1,3,min", "B,9,1,1,3,"], {}, "time_unit is blank"),
        (["study,n,dose,time,mean", "A,9,1,1,3"], {"units": {"tiem": "min"}}, "tiem"),
        (["study,n,dose,regimen,day,time,mean", "A,9,1,QD x 7,7,48,3"], {}, "count from the first dose"),
        (["study,n,dose,time,mean", "A,9,2 x 50 mg,1,3"], {}, "cannot be read"),
        (["study,n,dose,time,mean,female", "A,9,1,1,3,4"], {"model": BY_SEX}, "n_female"),
        (["study,n,time,mean", "A,9,1,3"], {}, "no dose"),
        (["study,n,dose,time,mean (95% CI)", "A,9,1,1,3 (4-5)"], {}, "outside"),
    ],
)
def test_what_could_be_misread_is_refused(lines, options, message):
    with pytest.raises(adm.InputError, match=message):
        read(*lines, **options)


def test_nullable_columns_have_gaps():
    table = pd.DataFrame(
        {"study": "A", "n": [9, None], "dose": "1 mg per kg", "time": [1, 2], "mean": 3, "sd": [1.5, None]}
    )
    assert adm.read_studies(table.convert_dtypes()) == adm.read_studies(table)


def test_one_authors_papers_stay_apart():
    studies = read("author,year,n,dose,time,mean", "Li,2001,9,1,1,3", "Li.,2004,9,1,2,3", "Wu,2004,9,1,2,3")
    assert studies.sources == ("Li 2001", "Li 2004", "Wu")


def test_a_table_of_exposures():
    rows = ["Cmax (ng/mL),,3000", "AUCτ (mg*h/L),,30", "Half-life,24,8", "Tmax (h),,2 (1-4)"]
    peak, area = read("study,n,dose,regimen,parameter,time,mean", *(f"A,9,1,QD x 3,{row}" for row in rows))
    assert (peak.mean[0], area.mean[0], area.exposure[1:3]) == (3, 30, (48, 72))
    steady = adm.Dose(1, interval=12, steady_state=True)
    assert adm.Study.from_exposure("a", "auc", n=9, mean=3, dose=steady).exposure[1:3] == (0, 12)


@pytest.mark.parametrize(
    ("header", "row"),
    [("Weight (kg)", "72 ± 12"), ("Mean weight (SE)", "72 (4)"), ("wt,wt_sd,weight_unit", "158.733,26.4555,lb")],
)
def test_a_printed_weight(header, row):
    weight = one(f"mean,{header}", f"3,{row}").population.margins["WT"]
    assert (weight.mean, weight.sd) == pytest.approx((72, 12), rel=1e-5)


def test_sexf_is_one_in_women():
    def share(**described):
        return prepare(study(**described), BY_SEX.structure)[0].population.mean("SEXF")

    sexes = adm.Categorical({"male": 3, "female": 7})
    assert [share(population={name: sexes}) for name in ("SEXF", "SEX")] == pytest.approx([0.7, 0.7])
    assert share(at={"SEXF": "female"}) == 1
    assert share(population=pd.DataFrame({"SEXF": ["F", "f", "F", "M"]})) == pytest.approx(0.75)
    for header, row in ("Sex (M/F)", "3/7"), ("% female", "70%"), ("female", "70%"):
        assert one(f"mean,{header}", f"3,{row}", model=BY_SEX).population.mean("SEXF") == pytest.approx(0.7)


def test_a_percent_is_a_share_and_not_a_level():
    assert one("mean,smokers", "3,40%", covariates={"SMOKE": "smokers"}).population.mean("SMOKE") == pytest.approx(0.4)


def test_a_subject_with_several_rows_counts_once():
    table = pd.DataFrame({"ID": [1, 1, 1, 2, 3], "WT": [50, 50, 50, 70, 90]})
    assert adm.Population(table).margins["WT"].mean == pytest.approx(70)
    assert adm.Study.from_model("p", ORAL, times=[1, 2], dose=1, population=table).n[0] == 3
    with pytest.raises(adm.InputError, match="-99"):
        adm.Population(table.assign(WT=[50, 50, 50, 70, -99]))


def test_the_same_subjects_have_one_population():
    peak = adm.Study.from_exposure("a", "cmax", n=9, mean=3, dose=adm.Dose(100, unit="mg"), at={"SEXF": 1})
    assert len(prepare([study(sd=None, at={"SEXF": 1}), peak], BY_SEX.structure)) == 2
    with pytest.raises(adm.InputError, match="different populations"):
        prepare([study(at={"SEXF": 0}), peak], BY_SEX.structure)


def test_doubtful_regimens_are_named():
    bolus = adm.Dose(100, route="iv", interval=12, steady_state=True)
    assert "troughs" in concerns(study(dose=bolus, times=[0, 1], mean=[1, 3]))
    assert not concerns(study(dose=bolus, times=[0, 1], mean=[3, 2]))
    assert "only once" in concerns(study(dose=adm.Dose(100, interval=2)))
    assert "for ever" in concerns(study(dose=[200, adm.Dose(100, time=168, interval=24, steady_state=True)]))
    assert not concerns(study(dose=[adm.Dose(100, time=time, interval=24, steady_state=True) for time in (0, 8)]))
    week = adm.Dose(100, interval=24, additional=6)
    assert "second dose" in concerns(adm.Study.from_exposure("a", "auc", window=(0, 24), n=9, mean=3, dose=week))


def test_steady_state_after_other_records_is_refused():
    records = [(1, 0, np.nan, 100, 0, 0), (1, 1, 3, 0, 0, 0), (1, 168, np.nan, 100, 1, 24), (1, 169, 5, 0, 0, 0)]
    with pytest.raises(adm.InputError, match="resets"):
        adm.summarise_individuals(pd.DataFrame(records, columns=["ID", "TIME", "DV", "AMT", "SS", "II"]))


def test_a_paper_that_mislabels_all_its_arms_is_no_yardstick_for_itself():
    arms = [study("small", arm=str(k), mean=[3 + k, 2], sd=[(3 + k) / 9, 2 / 9]) for k in range(3)]
    found = concerns(*arms, study("b"), study("c", mean=[3.1, 2]))
    assert found.count("SEMs labelled") == found.count("'small'") == 3


@pytest.mark.parametrize("wrong", [{"at": 5}, {"labels": "x"}, {"units": "mg/L"}, {"adjusted": "no"}, {"output": 3}])
def test_arguments_of_the_wrong_type(wrong):
    with pytest.raises(adm.InputError, match=next(iter(wrong))):
        study(**wrong)
