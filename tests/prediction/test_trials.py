import numpy as np
import pytest
from closed_forms import IV, iv_moments

import admbayes as adm

MODEL = adm.parse_model(IV)
TIMES = np.array([0.5, 2, 8, 24])
DESIGN = {"times": TIMES, "dose": 100}


def test_exact_moments_are_the_closed_form():
    study = adm.simulate_study(MODEL, "a", n=30, exact=True, spread="cov", **DESIGN)
    mean, covariance = iv_moments(100, TIMES)
    np.testing.assert_allclose(study.mean, mean, rtol=1e-6)
    np.testing.assert_allclose(study.cov, covariance, rtol=1e-5)


def test_many_small_trials_have_the_sampling_law():
    trials = adm.simulate_study(MODEL, "a", n=5, trials=4000, spread="cov", seed=1, **DESIGN)
    mean, covariance = iv_moments(100, TIMES)
    means = np.array([study.mean for study in trials])
    assert np.all(abs(means.mean(axis=0) - mean) < 4 * np.sqrt(np.diag(covariance) / 20_000))
    np.testing.assert_allclose(means.var(axis=0), np.diag(covariance) / 5, rtol=0.1)
    np.testing.assert_allclose(np.mean([study.cov for study in trials], axis=0), covariance, rtol=0.1, atol=0.002)


def test_summaries_are_those_of_the_individuals_who_stay():
    study, table = adm.simulate_study(MODEL, "a", n=[9, 9, 6, 3], individuals=True, seed=2, **DESIGN)
    by_time = table.groupby("TIME")["DV"]
    assert by_time.size().tolist() == [9, 9, 6, 3]
    np.testing.assert_allclose([study.mean, study.sd], [by_time.mean(), by_time.std()])


def test_each_subject_is_dosed_by_their_own_weight():
    flat = MODEL.fix({"eta.v": 0})
    population = adm.Population(WT=adm.LogNormal(mean=70, sd=15))
    _, table = adm.simulate_study(
        flat, "a", n=700, times=[1e-9], dose=adm.Dose(2, per="WT"), population=population, individuals=True, seed=3
    )
    np.testing.assert_allclose(table["IPRED"], 2 * table["WT"] / 50, rtol=1e-6)
    assert table["WT"].nunique() == 700 and abs(table["WT"].mean() - 70) < 2


def test_a_seed_repeats_and_the_global_stream_is_untouched():
    before = np.random.get_state()[1].copy()
    first, again, other = (adm.simulate_study(MODEL, "a", n=8, seed=seed, **DESIGN) for seed in (1, 1, 2))
    assert first == again != other
    assert (np.random.get_state()[1] == before).all()


def test_arms_of_different_sizes():
    arms = adm.simulate_study(MODEL, "A", n={"b": 20, "a": 10}, times=[2], dose={"a": 50, "b": 100}, seed=1)
    assert {study.arm: study.n.item() for study in arms} == {"a": 10, "b": 20}


def test_means_only_and_change_from_baseline():
    study = adm.simulate_study(MODEL, "a", n=20_000, spread=None, baseline=0.5, seed=1, **DESIGN)
    mean = iv_moments(100, TIMES)[0]
    assert np.isnan(study.sd).all()
    np.testing.assert_allclose(study.mean, mean - mean[0], atol=0.02)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"n": 2.5}, "whole number"),
        ({"n": [4, 4, 3, 3], "spread": "cov"}, "same two or more subjects"),
        ({"n": 4, "spread": "sem"}, "spread"),
        ({"n": 4, "exact": True, "individuals": True}, "no subjects"),
        ({"n": 10**9}, "exact=True"),
        ({"n": 4, "populaton": None}, "population"),
        ({"n": 4, "trials": 0}, "trials"),
    ],
)
def test_refusals(options, said):
    with pytest.raises(adm.InputError, match=said):
        adm.simulate_study(MODEL, "a", **DESIGN, **options)
