"""Residual deviance, leverage and DIC of population fits, on simulated summaries."""

import numpy as np
import pytest
import renal
import simulated

import admbayes as adm

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")
WAYS = [("nuts", "calibrated"), ("map", "calibrated"), ("map", "classic"), ("ml", "classic")]


def studies(count, n=40, **options):
    rng = np.random.default_rng(8)
    return [simulated.study(rng, f"s{i}", n, **options) for i in range(count)]


@pytest.mark.parametrize(("full", "size"), [(False, 12), (True, 17)])
@pytest.mark.parametrize("method", ["map", "ml"])
def test_deviance_is_about_one_per_point(method, full, size):
    found = simulated.fit(studies(150, full=full), method, delta=0).dic()
    assert found.data_points == 150 * size
    assert found.residual_deviance / found.data_points == pytest.approx(1, abs=0.1)
    assert (found.pointwise["leverage"] > 0).all()


def test_effective_parameters():
    data = studies(6, 300)
    sampled, linearised = (simulated.fit(data, method, delta=0).dic() for method in ("nuts", "map"))
    assert sampled.pd == pytest.approx(5, abs=0.8) and linearised.pd == pytest.approx(5, abs=0.5)
    assert sampled.dic == pytest.approx(linearised.dic, abs=1.5)
    classic = simulated.fit(data, "map", likelihood="classic").dic()
    assert classic.pd == pytest.approx(5, abs=0.3)


def test_dic_after_ml_is_the_objective_and_twice_pd():
    fit = renal.fitted("proportional")
    assert fit.dic().dic == pytest.approx(fit.objective + 2 * fit.dic().pd, abs=1e-6)


@pytest.mark.parametrize(("method", "likelihood"), WAYS)
def test_dic_prefers_the_true_model(method, likelihood):
    wrong = simulated.MODEL.replace("eta.cl ~ 0.09", "").replace(" + eta.cl", "")
    true, other = (simulated.fit(studies(5), method, x, likelihood=likelihood) for x in (simulated.MODEL, wrong))
    assert true.dic().dic < other.dic().dic - 10
    [marks] = true.plot_deviance(other, ("true", "wrong")).axes[0].collections
    x, y = np.asarray(marks.get_offsets()).T
    assert len(x) == 5 and (y > x).all()


def test_dic_does_not_reward_an_inflated_variance():
    tight, loose = (simulated.fit(studies(5), delta=delta).dic() for delta in (0, 0.3))
    assert loose.residual_deviance < tight.residual_deviance / 2 and loose.dic > tight.dic + 20


@pytest.mark.parametrize(("method", "likelihood"), WAYS)
def test_a_planted_outlier_stands_out(method, likelihood):
    odd = simulated.study(np.random.default_rng(9), "odd", factor=np.array([1, 1, 0.65, 1, 0.7, 1]))
    fit = simulated.fit([*studies(8), odd], method, likelihood=likelihood)
    points = fit.dic().pointwise.set_index("study")
    assert points["residual_deviance"].idxmax() == "odd" and points.loc["odd", "signed_root_deviance"] < 0
    [axis] = fit.plot("leverage")["leverage"].axes
    assert [text.get_text() for text in axis.texts] == ["1", "2", "3", "4", "odd"]


@pytest.mark.parametrize(("method", "likelihood"), WAYS)
def test_points_count_what_each_source_reported(method, likelihood):
    found = simulated.mixed_fit(method, likelihood).dic()
    assert found.pointwise["size"].tolist() == [29, 29, 10, 6, 4, 4, 5, 6]
    assert 0.5 < found.residual_deviance / found.data_points < 1.5 and 4 < found.pd < 25


def test_a_published_model_that_estimated_nothing_is_scored_on_its_means():
    model = adm.parse_model(simulated.MODEL).fix("tcl", "tv", "prop.sd", "eta.cl", "eta.v")
    source = adm.Study.from_model("fixed", model, n=50, times=simulated.TIMES, dose=100)
    fit = simulated.fit([*studies(2), source], "ml")
    expected = (fit.moments().query("source == 'fixed'")["z"] ** 2).sum()
    assert fit.dic().pointwise["residual_deviance"].iloc[-1] == pytest.approx(expected)
