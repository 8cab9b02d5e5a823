import numpy as np
import pandas as pd
import pytest
from scipy import stats

from admbayes import InputError
from admbayes.diagnostics import deviance
from admbayes.diagnostics.predictive import tail_probability

POINT = pd.DataFrame({"study": ["a"], "label": ["a"]})


def test_count_deviances_are_likelihood_ratios_even_at_the_ends():
    events, n, fitted = np.array([0, 3, 10, 10, 0]), np.full(5, 10), np.array([1.5, 4.2, 9.1, 10, 0])
    ratio = stats.binom.logpmf(events, n, events / n) - stats.binom.logpmf(events, n, fitted / n)
    np.testing.assert_allclose(deviance.binomial_deviance(events, n, fitted), 2 * ratio)
    ratio = stats.poisson.logpmf(events, events) - stats.poisson.logpmf(events, fitted)
    np.testing.assert_allclose(deviance.poisson_deviance(events, fitted), 2 * ratio)


def test_a_block_fitted_by_one_mean_has_leverage_one():
    covariance, y = 0.5 * np.eye(3) + 0.3, np.array([1.0, -0.5, 0.1])
    residuals = y - np.random.default_rng(1).normal(y.mean(), np.sqrt(covariance.mean()), (40_000, 1))
    mean, plug_in = deviance.block_deviance(residuals, covariance)
    assert (mean, plug_in) == pytest.approx(deviance.block_deviance(residuals, np.tile(covariance, (40_000, 1, 1))))
    table = deviance.deviance_table(POINT, [mean], [plug_in], [-1], size=3)
    assert table.pd == pytest.approx(1, abs=0.03)
    assert table.dic == pytest.approx(np.sum((y - y.mean()) ** 2) / 0.5 + 2, abs=0.06)
    assert table.data_points == 3
    assert table.pointwise.signed_root_deviance.item() == pytest.approx(-np.sqrt(mean))


def test_the_whole_density_sets_dic_and_the_quadratic_form_the_plot():
    table = deviance.deviance_table(POINT, [1.2], [1.0], [1], whole=([9.0], [8.5]))
    assert (table.dic, table.pd, table.residual_deviance) == pytest.approx((9.5, 0.5, 1.2))
    assert table.pointwise.leverage.item() == pytest.approx(0.2)


def test_fits_to_different_data_are_not_paired():
    first, second = (deviance.deviance_table(POINT.assign(label=name), [1], [0], [1]) for name in "ab")
    with pytest.raises(InputError, match="same data"):
        deviance.paired_deviances(first, second)


def test_ties_count_half_in_a_tail_probability():
    replicates = np.tile([[0.0], [1.0], [1.0], [2.0]], 3)
    np.testing.assert_array_equal(tail_probability(np.array([1, 2, np.nan]), replicates), [0.5, 0.125, np.nan])
