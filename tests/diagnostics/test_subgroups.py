"""Planted subgroup effects, and the calibration of the intervals when there are none."""

import numpy as np
import pytest
import renal
import simulated

import admbayes as adm

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")


def fit_with(factors, method="map", between=None, n=60):
    """`factors` lists each study's genotype, and what its concentrations are multiplied by."""
    rng = np.random.default_rng(3)
    studies = [
        simulated.study(rng, f"s{i}", n, factor=factor, labels={"genotype": group})
        for i, (group, factor) in enumerate(factors)
    ]
    return simulated.fit(studies, method, between=between)


@pytest.mark.parametrize(("method", "between"), [("ml", None), ("map", "auto"), ("nuts", "auto")])
def test_an_effect_that_cancels_when_pooled(method, between):
    fit = fit_with([("PM", 1.15)] * 3 + [("EM", 0.85)] * 3, method, between)
    assert abs(fit.moments()["z"].mean()) < 1
    table = fit.subgroups("genotype").query("window == 'all'").set_index("group")
    assert table["pattern"].all() and table["comparable"].all() and set(table["driven_by"]) == {""}
    assert table.loc["PM", "lower"] > 0 > table.loc["EM", "upper"]
    np.testing.assert_allclose(table.loc[["PM", "EM"], "relative_difference"], [0.15, -0.15], atol=0.04)
    assert table.loc["PM", ["studies", "subjects", "observations", "means"]].tolist() == [3, 180, 1080, 18]
    if between:  # study effects absorb it, so study-specific predictions would have hidden it
        assert (table["study_residual"].abs() < table["mean_residual"].abs() / 4).all()


def test_an_effect_that_cancels_between_early_and_late():
    tilt = np.array([1.12, 1.12, 1.12, 0.88, 0.86, 0.84])
    fit = fit_with([("PM", tilt)] * 3 + [("EM", 2 - tilt)] * 3, "ml")
    table = fit.subgroups("genotype").set_index(["group", "window"])
    assert not table.xs("all", level="window")["pattern"].any()
    assert table.loc[("PM", "early"), "lower"] > 0 > table.loc[("PM", "late"), "upper"]
    assert table.loc[("EM", "early"), "upper"] < 0 < table.loc[("EM", "late"), "lower"]
    for windows in ([4], [0, 4, 24], [(0, 4), (4, 12)], {"absorbing": (0, 2), "leaving": (3, np.inf)}):
        np.testing.assert_allclose(fit.subgroups("genotype", windows)["mean_residual"], table["mean_residual"])
    assert set(fit.subgroups("genotype", [])["window"]) == {"all"}


def test_a_pattern_that_one_study_drives():
    fit = fit_with([("PM", 1.4), ("PM", 1), ("PM", 1), *[("EM", 1)] * 12])
    row = fit.subgroups("genotype").set_index(["group", "window"]).loc["PM", "all"]
    assert row["driven_by"] == "s0" and row["mean_residual"] > 2


def test_groups_sampled_at_other_times():
    rng = np.random.default_rng(4)
    times = {"early": [0.5, 1, 2], "usual": [0.5, 1, 2, 4, 8, 12], "near": [0.6, 1.1, 2.2, 4.5, 9, 13]}

    def comparable(*names):
        studies = [simulated.study(rng, x, times=np.array(times[x]), labels={"design": x}) for x in names]
        return simulated.fit(studies, "ml").subgroups("design").query("window == 'all'")["comparable"].tolist()

    assert comparable("usual", "near") == [True, True]
    assert comparable("usual", "early") == [False, False]


@pytest.mark.parametrize("spread", [0, 0.12])
def test_intervals_respect_clustering(spread):
    """Many small subgroups with no effect, whose studies may differ from each other."""
    rng = np.random.default_rng(6)
    studies = [
        simulated.study(rng, f"s{i}", 40, factor=rng.lognormal(0, spread), labels={"set": f"g{i // 2}"})
        for i in range(300)
    ]
    table = simulated.fit(studies, "ml").subgroups("set", [])
    assert 0.015 < table["pattern"].mean() < 0.09
    assert (table["mean_residual"].abs() > 1.96 / np.sqrt(12)).mean() > 0.15  # as if rows were independent


def test_published_models_are_cut_on_a_covariate_that_the_analysis_omits():
    table = renal.fitted("no sex").subgroups("sex").query("window == 'late'").set_index("group")
    assert table["pattern"].all() and table.loc["0", "mean_residual"] > 2 > -2 > table.loc["1", "mean_residual"]
    assert table["subjects"].sum() == pytest.approx(650)
    assert not renal.fitted().subgroups("SEX")["pattern"].any()


def test_numbers_are_split_and_gaps_are_named():
    fit = simulated.mixed_fit("map", "calibrated")
    assert list(fit.subgroups("weight")["group"].sort_values().unique()) == ["> 70", "≤ 70"]
    rows = fit.subgroup_moments("food")
    assert set(rows.query("group == 'not reported'")["source"]) == {"model"}
    assert len(rows) == len(fit.moments())


@pytest.mark.parametrize(
    ("by", "windows", "message"),
    [
        ("genotype", None, "Choose from: .*SEX"),
        ("SEX", [(4, 2)], "windows is"),
        ("SEX", "early", "windows is"),
        ("SEX", {"early": 2}, "windows is"),
        ("SEX", {"all": (0, 2)}, "another name"),
    ],
)
def test_bad_input(by, windows, message):
    with pytest.raises(adm.InputError, match=message):
        renal.fitted().subgroups(by, windows)
