from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import admbayes as adm
from admbayes.plots.leverage import plot_leverage

SMOKING = adm.example_data("smoking")


@pytest.fixture(scope="module")
def smoking():
    return {
        effects: adm.Network(SMOKING, reference="no_contact", effects=effects).fit(seed=1, progress=False)
        for effects in ("random", "fixed")
    }


def names_on(figure):
    figure.draw_without_rendering()
    texts = [text for text in figure.axes[0].texts if text.get_text() not in "1234"]
    assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in combinations(texts, 2))
    return {text.get_text() for text in texts}


def test_leverage_has_four_contours_and_names_the_outliers(smoking):
    figure = smoking["random"].plot("leverage")["leverage"]
    for level, line in enumerate(figure.axes[0].lines[:4], 1):
        np.testing.assert_allclose(line.get_xdata() ** 2 + line.get_ydata(), level)
    assert sum(len(points.get_offsets()) for points in figure.axes[0].collections) == 50
    assert names_on(figure) == {"19: no_contact"}
    assert names_on(smoking["fixed"].plot("leverage")["leverage"]) == set(
        smoking["fixed"].dic().pointwise.nlargest(8, "dic").label
    )


def test_a_block_is_drawn_per_value_and_a_long_name_goes_in_a_key():
    name = "A trial with a very long name, costing $5 and $^"
    row = {
        "label": name,
        "size": 4,
        "signed_root_deviance": -6.0,
        "residual_deviance": 36.0,
        "leverage": 2.0,
        "dic": 38,
    }
    figure = plot_leverage(pd.DataFrame([row]))
    np.testing.assert_allclose(figure.axes[0].collections[1].get_offsets(), [[-3, 0.5]])
    assert names_on(figure) == {"a"}
    assert figure.get_supxlabel() == "(a) " + name.replace("$", r"\$")


def test_deviance_against_deviance(smoking):
    figure = smoking["random"].plot_deviance(smoking["fixed"], ("random", "fixed"))
    totals = figure.axes[0].collections[0].get_offsets().sum(axis=0)
    np.testing.assert_allclose(totals, [fit.dic().residual_deviance for fit in smoking.values()])
    assert "1: no_contact" in names_on(figure)


def test_network_forest_and_rank_plots_show_their_tables(smoking):
    fit = smoking["random"]
    figures = fit.plot(["network", "forest", "ranks", "predictive"])
    assert len(figures["network"].axes[0].lines) == 6
    assert "15" in {text.get_text() for text in figures["network"].axes[0].texts}
    drawn = figures["forest"].axes[0].collections[-1].get_offsets()[:, 0]
    np.testing.assert_allclose(drawn, sorted(fit.summary().estimate.filter(like="d[")))
    heights = [bar.get_height() for bar in figures["ranks"].axes[0].patches]
    np.testing.assert_allclose(heights, fit.ranks().filter(like="rank_").loc["grp_counseling"])
    assert len(figures["predictive_proportion"].axes[0].get_yticks()) == 50


def test_bubbles_go_by_precision_and_the_band_holds_no_sampling_error():
    data = adm.example_data("spline")
    fit = adm.MetaRegression("yi ~ s(xi)", data).fit(seed=1, progress=False)
    figures = fit.plot(["bubble", "funnel", "forest"])
    widest, *_, bubbles = figures["bubble_xi"].axes[0].collections
    np.testing.assert_allclose(bubbles.get_offsets(), data[["xi", "yi"]])
    assert np.ptp((bubbles.get_sizes() * data.sei**2)[data.sei < 0.2]) < 1e-9
    edge = widest.get_paths()[0].vertices
    assert edge[edge[:, 0] == 0, 1].min() == pytest.approx(-0.408, abs=0.03)  # brms: the curve and tau alone
    np.testing.assert_allclose(
        figures["funnel"].axes[0].collections[1].get_offsets()[:, 0], data.yi - fit.predict().estimate.to_numpy()
    )
    assert len(figures["forest"].axes[0].get_yticks()) == 80
