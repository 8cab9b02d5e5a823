"""What each population panel must show, read back from its artists."""

import io
import warnings
from functools import cache
from itertools import combinations

import numpy as np
import pytest
import renal
import simulated
from matplotlib.colors import to_hex

import admbayes as adm

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")


def drawn(axis, gid):
    return [artist for artist in axis.get_children() if artist.get_gid() == gid]


def legend(figure):
    return [text.get_text().replace("\n", " ") for text in figure.legends[0].get_texts()]


def edges(axis, gid, x):
    """The bottom and top of a ribbon at each x."""
    points = drawn(axis, gid)[0].get_paths()[0].vertices
    return np.array([[pick(points[points[:, 0] == each, 1]) for each in x] for pick in (min, max)])


@cache
def figures(which, *case):
    return renal.fitted(*case).plot(which)


def test_mean_panel():
    rows = renal.fitted("proportional").moments().query("source == 'normal'")
    figure = figures("mean", "proportional")["mean_normal"]
    observed, predicted, raw, z = figure.axes
    for axis, centre, half in [
        (observed, "obs_mean", "obs_sd"),
        *((predicted, "pred_mean", x) for x in ("pred_sd", "struct_sd")),
    ]:
        np.testing.assert_allclose(drawn(axis, centre)[0].get_ydata(), rows[centre])
        np.testing.assert_allclose(
            edges(axis, half, rows["time"]), [rows[centre] - rows[half], rows[centre] + rows[half]]
        )
    assert observed.get_ylim() == predicted.get_ylim()
    np.testing.assert_allclose(edges(raw, "se", rows["time"])[1], 2 * rows["pred_sd"] / np.sqrt(260))
    np.testing.assert_allclose(drawn(raw, "residual")[0].get_ydata(), rows["obs_mean"] - rows["pred_mean"])
    np.testing.assert_allclose(drawn(z, "z")[0].get_ydata(), rows["z"])
    assert [(text.get_text(), text.xy[0]) for text in z.texts] == [("*", 24)]
    assert legend(figure)[0].endswith("between-subject variability + CRCL, SEX, WT + proportional error")
    assert not drawn(predicted, "pred_lower")


def test_covariance_panel():
    fit = renal.fitted("proportional")
    for se in ("fourth-moment", "normal"):
        rows = fit.covariances(se=se).query("source == 'mild'")
        axes = fit.plot("cov", se=se)["cov_mild"].axes[:4]
        images = [axis.images[0] for axis in axes]
        for image, column in zip(images, ("obs_cov", "pred_cov", "residual", "z"), strict=True):
            np.testing.assert_allclose(image.get_array().ravel(), rows[column])
            assert image.get_clim()[0] == -image.get_clim()[1]
        assert len(drawn(axes[3], "stars")) == (rows["z"].abs() > 1.96).sum() > 0
    for axis, image in zip(axes[1:], images[1:], strict=True):
        [ramp], ticks = axis.artists, drawn(axis, "scale")
        assert ramp.cmap is image.cmap and tuple(ramp.get_array()[[0, -1], 0]) == image.get_clim() and len(ticks) > 2
        for tick in ticks:
            assert image.norm(float(tick.get_text().replace("−", "-"))) == pytest.approx(tick.get_position()[1])
    assert images[0].get_clim() == images[1].get_clim() and images[0].cmap.name == "RdBu_r"
    assert [to_hex(images[2].cmap(x)) for x in (0.0, 0.5, 1.0)] == ["#762a83", "#ffffff", "#01665e"]


def test_names_units_and_gaps_for_every_shape_of_evidence():
    found = simulated.mixed_fit("nuts", "calibrated").plot(["mean", "cov", "covariate", "sd", "resid"])
    means = "arms.cp arms.effect gaps means exposure.auc exposure.cmax change model"
    names = [f"mean_{x}" for x in means.split()] + ["cov_arms.cp", "cov_arms.effect", "cov_gaps", "cov_model"]
    assert list(found) == [*names, "covariate_effect", "covariate_resid", "sd", "resid_pred", "resid_time"]
    predicted = found["mean_arms.cp"].axes[1]
    assert (predicted.get_xlabel(), predicted.get_ylabel()) == ("Time (h)", "cp (mg/L)")
    assert len(drawn(predicted, "pred_mean")) == len(drawn(predicted, "pred_lower")) == 2
    assert found["mean_change"].axes[0].get_yscale() == "linear"  # its means span 50-fold, but could be negative
    assert not drawn(found["mean_means"].axes[0], "obs_sd")
    shown = ~found["cov_gaps"].axes[0].images[0].get_array().mask
    np.testing.assert_array_equal(shown, np.diag([True, False, True, True, True, True]))
    assert "95% credible band" in legend(found["covariate_effect"])


@pytest.mark.parametrize("method", ["ml", "nuts"])
def test_covariate_effect_panel(method):
    figure = figures("covariate", "true", method, True)["covariate_effect"]
    axes = {axis.get_title(): axis for axis in figure.axes}
    assert set(axes) == {"cl against CRCL", "cl against SEX"}  # WT has a fixed exponent
    renal_axis, sex = axes["cl against CRCL"], axes["cl against SEX"]

    [fit], [own] = drawn(renal_axis, "fit"), drawn(renal_axis, "line mild")
    assert (to_hex(fit.get_color()), fit.get_linestyle(), own.get_linestyle()) == ("#000000", ":", "-")
    assert tuple(own.get_xdata()[[0, -1]]) == (50, 75)
    scale = own.get_ydata()[0] / (50 / 90) ** 0.6
    assert min(abs(scale / (5 * (76.3 / 70) ** 0.75 * np.exp([0, 0.18])) - 1)) < 0.002
    np.testing.assert_allclose(fit.get_ydata(), scale * (fit.get_xdata() / 90) ** 0.6, rtol=0.03)
    assert len(drawn(renal_axis, "credible")[0].get_paths()) == (method == "nuts")

    assert not drawn(renal_axis, "line normal") and not drawn(renal_axis, "whisker mild")
    thin, thick = (x.get_segments()[0][:, 0] for x in drawn(renal_axis, "whisker normal"))
    np.testing.assert_allclose([*thin, *thick], 95 * np.exp(0.051 * np.array([-1.96, 1.96, -1.28, 1.28])), rtol=0.005)
    shaded = [(x.get_x(), x.get_x() + x.get_width()) for x in drawn(renal_axis, "extrapolation")]
    assert len(shaded) == 4 and shaded[1][1] == pytest.approx(50) and shaded[2] == pytest.approx((75, thin[0]))

    [fit] = drawn(sex, "fit")
    assert (fit.get_marker(), fit.get_markerfacecolor(), list(fit.get_xdata())) == ("s", "none", [0, 1])
    assert list(sex.get_xticks()) == [0, 1] and not drawn(sex, "extrapolation")
    colours = set()
    for source in ("normal", "mild", "moderate"):
        [line] = drawn(sex, f"line {source}")
        assert line.get_ydata()[1] / line.get_ydata()[0] == pytest.approx(np.exp(0.18))
        [mark] = drawn(renal_axis, f"{'conditional' if source == 'mild' else 'marginal'} {source}")
        assert to_hex(mark.get_facecolor()[0]) == to_hex(line.get_color())
        colours.add(to_hex(line.get_color()))
    assert len(colours - {"#000000"}) == 3

    def area(axis, gid):
        return drawn(axis, gid)[0].get_sizes()

    np.testing.assert_allclose(area(sex, "conditional mild"), area(renal_axis, "conditional mild")[0] / 2)
    assert area(renal_axis, "marginal normal") / area(renal_axis, "marginal moderate") == pytest.approx(260 / 180)


def test_a_source_is_drawn_from_its_own_estimates():
    other = adm.parse_model(renal.TRUE).update({"bcrcl": 1.0})
    normal, mild, moderate = renal.sources()
    fit = adm.Analysis(adm.parse_model(renal.TRUE), [normal, mild.replace(model=other), moderate]).fit("ml")
    rows = fit.covariate_effects().query("covariate == 'CRCL'")
    lines = {"own": rows.query("kind == 'line' and source == 'mild'"), "fit": rows.query("kind == 'fit'")}
    slopes = {name: np.polyfit(np.log(x["x"]), np.log(x["value"]), 1)[0] for name, x in lines.items()}
    assert slopes == pytest.approx({"own": 1.0, "fit": fit.summary().loc["bcrcl", "estimate"]})


def test_covariate_residual_panel():
    def facets(model):
        return {axis.get_xlabel(): axis for axis in figures("covariate", model)["covariate_resid"].axes}

    true, omitted = facets("true"), facets("no renal")
    assert set(true) == set(omitted) == {"CRCL", "SEX"}  # the cohorts' weights differ only by chance
    assert np.abs(drawn(true["CRCL"], "trend")[0].get_ydata()).max() < 0.01
    z = [drawn(omitted["CRCL"], f"conditional {x}")[0].get_offsets()[0, 1] for x in ("moderate", "mild", "normal")]
    assert z[0] > 4 > z[1] > -4 > z[2]
    [trend] = drawn(omitted["CRCL"], "trend")
    assert trend.get_linestyle() == "--" and np.diff(trend.get_ydata()) < -10
    assert len(figures("covariate", "no renal")["covariate_effect"].axes) == 1

    sex = facets("no sex")["SEX"]
    assert list(sex.get_xticks()) == [0, 1] and not drawn(sex, "trend")
    for source in ("normal", "mild", "moderate"):
        [pair] = drawn(sex, f"pair {source}")
        assert to_hex(pair.get_color()) == "#777777" and np.diff(pair.get_ydata()) < -2


def test_arms_reported_at_levels_are_paired_and_equal_sizes_need_no_key():
    rng = np.random.default_rng(0)
    model = simulated.MODEL.replace("tcl <- log(5);", "tcl <- log(5); b <- 0.1;").replace(
        "+ eta.cl", "+ eta.cl + b * SEX"
    )
    studies = [
        simulated.study(rng, name, arm=f"sex {sex}", at={"SEX": sex}, truth={"cl": 5 + 2 * sex})
        for name in "ab"
        for sex in (0, 1)
    ]
    found = simulated.fit(studies, "ml", model).plot("covariate")
    assert list(drawn(found["covariate_resid"].axes[0], "pair a")[0].get_xdata()) == [0, 1]
    assert not any(text.startswith("n =") for text in legend(found["covariate_resid"]))
    assert not drawn(found["covariate_effect"].axes[0], "line a")  # summaries publish no clearance of their own


def test_a_study_effect_draws_no_line_and_a_mixture_sits_at_no_level():
    rng, names = np.random.default_rng(0), [f"CYP2D6 {x} metaboliser" for x in ("extensive", "intermediate", "poor")]
    model = simulated.MODEL.replace("tcl <- log(5);", "tcl <- log(5); b <- 0.1;").replace(
        "+ eta.cl", "+ eta.cl + b * G"
    )
    population = adm.Population(G=adm.Categorical(dict(zip(names, (0.45, 0.1, 0.45), strict=True))))
    studies = [simulated.study(rng, "a", arm=x, population=population, at={"G": x}) for x in names]
    studies.append(simulated.study(rng, "b", population=population))  # its mean code is that of "intermediate"
    for figure in simulated.fit(studies, model=model, between={"tcl": "exchangeable"}).plot("covariate").values():
        [axis] = figure.axes
        ticks = {x.get_position()[0]: x.get_text().replace("\n", " ") for x in axis.get_xticklabels()}
        assert list(ticks.values()) == [*names, "mixed"]
        assert ticks[drawn(axis, "marginal b")[0].get_offsets()[0, 0]] == "mixed" and not drawn(axis, "line a")


def test_single_times_wide_ranges_and_large_studies_stay_readable():
    rng = np.random.default_rng(0)
    studies = [simulated.study(rng, "once", 10, np.array([4.0]), dose, arm=f"{dose} mg") for dose in (10, 20, 40)]
    studies.append(simulated.study(rng, "long", 12_000, np.array([1.0, 12, 48])))
    found = simulated.fit(studies, "ml").plot(["mean", "resid"])
    once, long = found["mean_once"].axes[0], found["mean_long"]
    assert [line.get_xdata()[0] for line in drawn(once, "obs_mean")] == list(once.get_xticks()) == [0, 1, 2]
    assert [x.get_text() for x in once.get_xticklabels()] == ["10 mg", "20 mg", "40 mg"]
    assert [axis.get_yscale() for axis in long.axes] == ["log", "log", "linear", "linear"]
    assert long.get_suptitle().endswith("12000")
    assert drawn(found["resid_pred"].axes[0], "once")[0].get_sizes().min() > 5


def test_rank_plot_warns_of_nothing():
    fit = simulated.mixed_fit("nuts", "calibrated")
    with warnings.catch_warnings():
        warnings.simplefilter("error", FutureWarning)
        assert list(fit.plot("rank")) == ["rank"]


def test_ready_panels():
    fit = renal.fitted("proportional")
    rows, found = fit.moments().query("source == 'mild'"), fit.plot(["sd", "resid"])
    sd, prediction, time = (found[name].axes[0] for name in ("sd", "resid_pred", "resid_time"))
    np.testing.assert_allclose(drawn(sd, "mild")[0].get_offsets(), rows[["pred_sd", "obs_sd"]])
    assert sd.get_xscale() == sd.get_yscale() == "log" and sd.get_xlim() == sd.get_ylim() and drawn(sd, "identity")
    np.testing.assert_allclose(drawn(prediction, "mild")[0].get_offsets(), rows[["pred_mean", "z"]])
    np.testing.assert_allclose(drawn(time, "mild")[0].get_xydata(), rows[["time", "z"]])
    assert {line.get_ydata()[0] for line in time.lines if line.get_gid() is None} == {-1.96, 0, 1.96}


def test_parameter_trace_is_on_the_natural_scale():
    axes = {axis.get_title(): axis for axis in figures("par")["par_trace"].axes}
    ends = {name: axis.lines[0].get_ydata()[-1] for name, axis in axes.items()}
    expected = {"tcl": 5, "tv": 50, "bcrcl": 0.6, "bsex": 0.18, "add.err": 0.08, "V(eta.cl)": 0.05}
    assert ends == pytest.approx(expected, rel=0.01)


def test_subgroup_panel_keeps_the_two_kinds_of_prediction_apart():
    fit = simulated.mixed_fit("nuts", "calibrated")
    rows = fit.subgroup_moments("food").query("group == 'fed' and output == 'cp' and statistic == 'value'")
    axes = fit.plot_subgroups("food")["subgroups_food.cp"].axes
    np.testing.assert_allclose(drawn(axes[0], "fed")[0].get_offsets(), rows[["pred_mean", "obs_mean"]])
    np.testing.assert_allclose(drawn(axes[1], "fed")[0].get_offsets(), rows[["study_pred_mean", "obs_mean"]])
    assert len(drawn(axes[2], "fed")) == 2
    assert [text.get_text() for text in axes[4].get_xticklabels()] == ["all", "early", "late"]


def test_a_fit_with_no_covariates_draws_the_rest():
    fit = simulated.fit([simulated.study(np.random.default_rng(0), "a")], "ml")
    assert {"mean_a", "cov_a", "sd", "leverage", "nll_trace", "par_trace"} <= set(found := fit.plot())
    assert not any(name.startswith("covariate") for name in found)


def test_thirty_long_names_overlap_nothing_and_leave_nothing_open():
    from matplotlib import pyplot

    rng, studies = np.random.default_rng(0), []
    for i in range(30):
        name = f"_Study {i} of the $Consortium$ for Very Long Names in Clinical Pharmacology, second report, 2019"
        population = adm.Population(WT=adm.LogNormal(median=50 + 2 * i, sdlog=0.1))
        studies.append(simulated.study(rng, name, 12 + i, population=population))
    fit = simulated.fit(studies, "ml")
    found = fit.plot(["mean", "covariate", "sd", "resid"])
    assert len(found) == 34 and not pyplot.get_fignums()
    assert len({line.get_color() for line in found["resid_time"].axes[0].lines if line.get_gid()}) == 30
    for figure in list(found.values())[29:]:
        figure.savefig(io.BytesIO(), format="raw")
        boxes = [part.get_tightbbox() for part in (*figure.axes, *figure.legends, *figure.texts)]
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
        assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
