import json
import pickle

import numpy as np
import pandas as pd
import pytest

import admbayes as adm
from admbayes.evidence.copula import tensor_rule
from admbayes.evidence.prepare import prepare
from admbayes.integration.strata import stratify

TABLE = {"study": "A", "n": 9, "dose": 2.5, "time": [1, 2, 4], "mean": [8.5, 6.25, 3.5], "sd": [2.5, np.nan, 1.25]}


def model(effects=(), fixed=False):
    thetas = "".join(f"b{x} <- {'fix(0.5)' if fixed else 0.5};" for x in effects)
    terms = "".join(f" * {x}^b{x}" for x in effects)
    return adm.parse_model(
        f"function() {{ ini({{ tcl<-1; ka<-1; {thetas} a<-0.1; eta~0.1 }}); model({{ cl <- exp(tcl + eta){terms};"
        "d/dt(gut) <- -ka * gut; d/dt(body) <- ka * gut - cl * body; cp <- body / 20; cp ~ prop(a) }) }"
    )


def read(**changes):
    return adm.read_studies(pd.DataFrame(TABLE | changes))


def test_rows_and_covariance_are_sorted_together_and_survive_saving():
    study = adm.Study("a", n=5, times=[2, 1], mean=[3, 4], cov=[[4, 1], [1, 8]], denominator="n", dose=1)
    assert study.mean.tolist() == [4, 3]
    np.testing.assert_allclose(study.cov, [[10, 1.25], [1.25, 5]])
    assert adm.Study.from_data(json.loads(json.dumps(study.to_data()))) == pickle.loads(pickle.dumps(study)) == study


@pytest.mark.parametrize("spread", [{"sem": 1}, {"variance": 9}, {"cv": 30}, {"ci": (7.694, 12.306)}])
def test_spreads_become_sds(spread):
    assert adm.Study("a", n=9, times=[1], mean=[10], **spread).sd[0] == pytest.approx(3, rel=1e-4)


def test_a_cv_typed_as_a_fraction():
    with pytest.warns(adm.AdmbayesWarning, match="fraction"):
        assert adm.Study("a", n=9, times=[1], mean=[10], cv=0.3).sd[0] == pytest.approx(3)


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ({"range": (2.1, 9.3)}, (5.41748226, 2.40938873)),
        ({"quartiles": (4, 6.9)}, (5.38583333, 2.53657245)),
        ({"range": (2.1, 9.3), "quartiles": (4, 6.9)}, (5.46996847, 2.43576129)),
    ],
)
def test_order_statistics_match_metafor(ends, expected):
    study = adm.Study("a", n=9, times=[1], median=[5.2], **ends)
    assert (study.mean[0], study.sd[0]) == pytest.approx(expected)


def test_a_median_is_never_taken_for_a_mean():
    skewed = adm.Study("a", n=5000, times=[1], median=[1], quartiles=(np.exp(-0.6745), np.exp(0.6745)))
    assert skewed.mean[0] == pytest.approx(np.exp(0.5), rel=1e-3)
    with pytest.raises(adm.InputError, match="no spread"):
        adm.Study("a", n=9, times=[1], median=[1])


def test_truncation_shifts_a_correlated_partner():
    cut = adm.Population(X=adm.Normal(0, 1), Y=adm.Normal(0, 1), correlation={("X", "Y"): 0.6}).truncated(
        {"X": (0, None)}
    )
    z, weights = tensor_rule([15, 15])
    values, origin, factor = cut.expand(["Y"], z)
    expected = 0.6 * np.sqrt(2 / np.pi)
    assert np.average(values["Y"], weights=weights[origin] * factor) == pytest.approx(expected, abs=1e-4)
    assert cut.sample(20_000, 1)["Y"].mean() == pytest.approx(expected, abs=0.025)


def test_a_normal_weight_stays_positive():
    assert all(adm.Population(WT=adm.Normal(70, sd)).quantile("WT", 1e-15) > 0 for sd in (15, 40))


@pytest.mark.parametrize(("fixed", "nodes", "count"), [(True, 9, 1), (False, 9, 42), (False, 18, 1024)])
def test_strata_are_few_matched_and_only_on_estimated_effects(fixed, nodes, count):
    names = list("ABCDE")
    population = adm.Population(dict.fromkeys(names, adm.LogNormal(median=1, sdlog=0.2)))
    source = adm.Study.from_model(
        "p", model(names, fixed), n=50, times=[1], dose=1, population=population, strata_nodes=nodes
    )
    strata = stratify(source, names)
    assert len(strata) == count
    assert sum(x.n for x in strata) == pytest.approx(50)
    assert fixed or sum(x.n * np.log(x.at["A"]) ** 4 for x in strata) / 50 == pytest.approx(3 * 0.2**4)


@pytest.mark.parametrize("seed", range(20))
def test_a_messy_file_reads_like_a_clean_one(seed, tmp_path):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(TABLE).sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    frame.columns = [name.upper() if rng.random() < 0.5 else name for name in frame.columns]
    text = frame.to_csv(index=False, sep=rng.choice([";", "\t", ","]).item(), decimal=rng.choice([".", ","]).item())
    (tmp_path / "t.csv").write_text("Table 1\n\n" * rng.integers(2) + text.replace("\n", "\n\n", 2), "utf-8-sig")
    assert adm.read_studies(tmp_path / "t.csv") == read()


def test_excel_and_a_row_for_each_statistic(tmp_path):
    long = pd.DataFrame(TABLE).melt(["study", "n", "dose", "time"], var_name="statistic")
    long.to_excel(tmp_path / "t.xlsx", index=False, startrow=2)
    assert adm.read_studies(tmp_path / "t.xlsx") == read()


def test_units_reach_the_limit_of_quantification():
    (study,) = adm.read_studies(pd.DataFrame(TABLE | {"unit": "ng/mL", "lloq": 2}), units={"value": "mg/L"})
    assert (study.mean[0], study.lloq) == pytest.approx((0.0085, 0.002))


def test_dosing_columns_are_read_or_refused():
    (dose,) = read(regimen="BID for 5 days")[0].doses
    assert (dose.interval, dose.additional) == (12, 9)
    assert prepare(read(route="i.v."), model().structure)[0].doses[0].compartment == "body"
    with pytest.raises(adm.InputError, match="loading_dose"):
        read(loading_dose=5)


def test_a_spread_is_borrowed_and_noted():
    studies = read(dose_unit="mg/kg", weight=80)
    with pytest.raises(adm.InputError, match="nothing to borrow"):
        prepare(studies, model().structure)
    prepared = prepare(studies, model().structure, adm.Population(WT=adm.LogNormal(mean=70, sd=14)))
    assert prepared[0].population.margins["WT"].sd == pytest.approx(16)
    assert "borrowed" in str(prepared)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reported_spread": "sem", "reported_value": TABLE["sd"]}, "unconverted"),
        ({"route": "iv", "mean": [3, 9, 5]}, "bolus"),
        ({"sd": 0.2}, "SEMs labelled as SDs"),
        ({"n": [8, 9, 9]}, "n rises"),
    ],
)
def test_suspicious_studies_are_named(changes, message):
    with pytest.warns(adm.AdmbayesWarning, match=f"'A'.*{message}"):
        prepare(read(**changes), model().structure)


def test_a_negative_concentration_is_refused():
    with pytest.raises(adm.InputError, match="'A'.*time 4"):
        prepare(read(mean=[8, 6, -1]), model().structure)


def test_a_published_auc():
    (study,) = read(time=None, parameter=["AUC0-24"], mean=[50], sd=[10])
    assert study.exposure == ("auc", 0, 24, ())


def test_individuals_are_summarised():
    values = np.array([[5, 3], [7, 4], [6, 2.0]])
    rows = [(i, t, dv, 10 * (t == 0), 60 + i) for i, row in enumerate(values) for t, dv in enumerate([None, *row])]
    (study,) = adm.summarise_individuals(pd.DataFrame(rows, columns=["ID", "TIME", "DV", "AMT", "WT"]))
    np.testing.assert_allclose(study.cov, np.cov(values.T))
    assert (study.doses[0].amount, study.population.margins["WT"].mean) == pytest.approx((10, 61))


def test_a_row_of_totals_is_not_taken_for_a_study():
    table = pd.DataFrame(TABLE)
    table.loc[3] = ["Total", *table.iloc[:, 1:].sum()]
    with pytest.raises(adm.InputError, match="'Total'.*sum of the rows above"):
        adm.read_studies(table)


def test_an_exposures_usual_window_holds_both_a_morning_and_an_evening_dose():
    doses = [adm.Dose(100, interval=24, additional=2), adm.Dose(50, time=12, interval=24, additional=2)]
    study = adm.Study.from_exposure("A", "auc", n=9, mean=40, sd=8, dose=doses)
    assert (study.exposure.start, study.exposure.end) == (48, 72)
