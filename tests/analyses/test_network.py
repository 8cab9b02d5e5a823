import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import admbayes as adm
from admbayes.inference.priors import Prior

PEERS = json.loads(Path(__file__).with_name("network_peers.json").read_text())
VAGUE = {"intercept": Prior("Normal", mu=0, sigma=100), "d": Prior("Normal", mu=0, sigma=100)}
SMOKING, PARKINSONS = adm.example_data("smoking"), adm.example_data("parkinsons")


@cache
def peer_fit(name, effects):
    options = {"reference": "no_contact"} if name == "smoking" else {"reference": "Placebo", "lower_is_better": True}
    priors = VAGUE | ({"tau": Prior("HalfNormal", sigma=5)} if effects == "random" else {})
    return adm.Network(adm.example_data(name), effects=effects, priors=priors, **options).fit(
        seed=1, draws=10_000 if name == "parkinsons" else 3000, progress=False
    )


def ml(data, reference, **options):
    return adm.Network(data, reference=reference, **{"effects": "fixed"} | options).fit("ml").summary()


@pytest.mark.parametrize("effects", ["random", "fixed"])
@pytest.mark.parametrize("name", ["smoking", "parkinsons"])
def test_matches_stan_and_quadrature_arm_by_arm(name, effects):
    fit, peer = peer_fit(name, effects), PEERS[name][effects]
    summary, deviance = fit.summary(), fit.dic()
    assert fit.chains.divergences == 0
    assert set(summary.index) == set(peer["summary"])
    for row, expected in peer["summary"].items():
        error = expected["sd"] / np.sqrt(summary.ess_bulk[row])
        assert summary.estimate[row] == pytest.approx(expected["mean"], abs=4 * np.hypot(error, expected["sd"] / 200))
        assert summary.sd[row] == pytest.approx(expected["sd"], rel=0.1)
    assert deviance.data_points == len(adm.example_data(name))
    assert deviance.residual_deviance == pytest.approx(peer["residual_deviance"], abs=0.5)
    assert deviance.pd == pytest.approx(peer["pd"], abs=0.5)
    assert deviance.dic == pytest.approx(peer["dic"], abs=1)
    for column, expected in peer["arms"].items():
        np.testing.assert_allclose(deviance.pointwise[column], expected, rtol=0.02, atol=0.08)


def test_default_priors_leave_the_answer_to_the_data():
    fit = adm.Network(SMOKING, reference="no_contact").fit(seed=2, progress=False)
    assert fit.summary().estimate["tau"] == pytest.approx(0.84, abs=0.02)
    assert fit.dic().dic == pytest.approx(97.9, abs=1.5)
    assert not fit.warnings


def test_ranks_and_pairwise_effects():
    fit = peer_fit("smoking", "random")
    ranks = fit.ranks()
    for treatment, chances in PEERS["smoking"]["ranks"].items():
        np.testing.assert_allclose(ranks.filter(like="rank_").loc[treatment], chances, atol=0.025)
    for name in ("smoking", "parkinsons"):
        assert peer_fit(name, "random").ranks().sucra.to_dict() == pytest.approx(PEERS[name]["sucra"], abs=0.02)
    np.testing.assert_allclose(fit.ranks(lower_is_better=True).sucra, 1 - ranks.sucra)
    pairs, d = fit.relative_effects(), fit.summary().estimate
    assert len(pairs) == 6
    assert pairs.estimate["self_help vs ind_counseling"] == pytest.approx(d["d[self_help]"] - d["d[ind_counseling]"])
    assert fit.relative_effects("self_help").estimate["no_contact vs self_help"] == pytest.approx(-d["d[self_help]"])
    width = (pairs.prediction_upper - pairs.prediction_lower) / 3.92
    np.testing.assert_allclose(width, np.hypot(pairs.sd, 0.86), rtol=0.05)


def test_absolute_predictions():
    fit = peer_fit("smoking", "fixed")
    d = fit.reported(fit.value_draws())["d[self_help]"]
    stated = fit.predict(0.1).estimate
    assert stated["no_contact"] == pytest.approx(0.1)
    assert stated["self_help"] == pytest.approx(special.expit(special.logit(0.1) + d).mean())
    assert fit.predict("1").estimate["no_contact"] == pytest.approx(164.151 / 731, rel=0.01)
    assert fit.predict(Prior("Beta", alpha=10, beta=90)).sd["no_contact"] == pytest.approx(
        stats.beta(10, 90).std(), rel=0.01
    )
    controls = fit.dic().pointwise.assign(n=SMOKING.n).query("treatment == 'no_contact'")
    assert fit.predict().estimate["no_contact"] == pytest.approx((controls.fitted / controls.n).mean())
    with pytest.raises(adm.InputError, match="between 0 and 1"):
        fit.predict(10)


def contrast_forms():
    arms = PARKINSONS.assign(se=PARKINSONS.sd / np.sqrt(PARKINSONS.n))[
        ["study", "treatment", "mean", "se"]
    ].reset_index()
    pairs = arms.merge(arms, on="study", suffixes=("", "_0")).query("index > index_0")
    pairs = pairs.assign(
        diff=pairs["mean"] - pairs.mean_0, se=np.hypot(pairs.se, pairs.se_0), comparator=pairs.treatment_0
    )
    against_first = pairs[pairs.index_0 == pairs.groupby("study").index_0.transform("min")]
    kept = ["study", "treatment", "diff", "se"]
    blank_rows = pd.concat([against_first[kept], arms.drop_duplicates("study")[["study", "treatment", "se"]]])
    return {
        "all pairs": pairs[[*kept, "comparator"]],
        "comparator": against_first[[*kept, "comparator", "se_0"]].rename(columns={"se_0": "baseline_se"}),
        "blank rows": blank_rows,
        "mixed": pd.concat([blank_rows[blank_rows.study < "K"], PARKINSONS[PARKINSONS.study >= "K"]]),
    }


@pytest.mark.parametrize("form", contrast_forms())
def test_contrasts_with_a_three_arm_trial_equal_arms(form):
    columns = ["estimate", "sd"]
    expected = ml(PARKINSONS, "Placebo")[columns]
    np.testing.assert_allclose(ml(contrast_forms()[form], "Placebo")[columns], expected, atol=1e-4)


def test_ml_finds_the_same_tau_from_arms_as_from_contrasts():
    rng = np.random.default_rng(1)
    treatments = np.concatenate([rng.permutation(list("ABCD"))[:3] for _ in range(20)])
    arms = pd.DataFrame({"study": np.repeat(range(20), 3), "treatment": treatments, "se": rng.uniform(0.2, 0.6, 60)})
    arms["mean"] = rng.normal(arms.study, np.hypot(arms.se, 0.4))
    first, later = arms.groupby("study").transform("first"), arms.study.duplicated()
    contrasts = arms.assign(diff=(arms["mean"] - first["mean"])[later], se=np.hypot(arms.se, first.se * later))
    fit, expected = (
        adm.Network(arms, reference="A").fit("ml"),
        ml(contrasts.drop(columns="mean"), "A", effects="random"),
    )
    assert expected.estimate["tau"] > 0.3
    np.testing.assert_allclose(fit.summary().estimate, expected.estimate, atol=1e-3)
    controls = fit.dic().pointwise.query("treatment == 'A'")
    assert fit.predict().estimate["A"] == pytest.approx(controls.fitted.mean())


def test_random_effects_on_contrasts_match_quadrature():
    priors = {"d": VAGUE["d"], "tau": Prior("HalfNormal", sigma=5)}
    fit = adm.Network(contrast_forms()["all pairs"], reference="Placebo", priors=priors).fit(
        seed=1, draws=2000, progress=False
    )
    for row, expected in PEERS["parkinsons"]["random"]["summary"].items():
        assert fit.summary().estimate[row] == pytest.approx(expected["mean"], abs=0.08 * expected["sd"])
    deviance = fit.dic()
    assert (deviance.data_points, sorted(deviance.pointwise["size"])) == (8, [1] * 6 + [2])
    # Each of the 7 intercepts that contrasts do without would add 1 to both.
    assert deviance.residual_deviance == pytest.approx(13.62 - 7, abs=0.3)
    assert deviance.pd == pytest.approx(12.45 - 7, abs=0.3)


@pytest.mark.parametrize(
    ("link", "forward"),
    [("logit", special.logit), ("probit", special.ndtri), ("cloglog", lambda p: np.log(-np.log1p(-p)))],
)
def test_binomial_links(link, forward):
    data = pd.DataFrame({"study": 1, "treatment": ["A", "B"], "events": [20, 55], "n": [100, 110]})
    assert ml(data, "A", link=link).estimate["d[B]"] == pytest.approx(forward(0.5) - forward(0.2), abs=1e-5)


def test_poisson_arms():
    data = pd.DataFrame({"study": 1, "treatment": ["A", "B"], "events": [40, 25], "exposure": [1000.0, 1250.0]})
    np.testing.assert_allclose(ml(data, "A").loc["d[B]"][:2], [np.log(0.5), np.sqrt(1 / 40 + 1 / 25)], rtol=1e-4)
    fit = adm.Network(data, reference="A", effects="fixed").fit(seed=1, progress=False)
    assert fit.dic().residual_deviance == pytest.approx(2, abs=0.2)
    assert fit.predict().estimate["B"] == pytest.approx(0.02, rel=0.02)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_likelihood_is_the_binomial_with_its_gradient(link):
    network = adm.Network(SMOKING, reference="no_contact", link=link)
    problem = network.problem()
    values = np.random.default_rng(1).normal(-0.3, 0.3, problem.likelihood.n_values)
    _, gradient, terms = problem.likelihood(values)
    fitted = next(network.layout.fitted(values[None]))[0][0]
    np.testing.assert_allclose(
        terms + problem.terms.constant, stats.binom.logpmf(SMOKING.events, SMOKING.n, fitted / SMOKING.n)
    )
    np.testing.assert_allclose(
        gradient, optimize.approx_fprime(values, lambda x: problem.likelihood(x)[0], 1e-7), rtol=1e-4, atol=1e-3
    )


def test_units_and_row_order_change_nothing():
    def mode(data):
        return adm.Network(data, reference="Placebo").fit("map").summary().estimate

    minutes = PARKINSONS.assign(mean=PARKINSONS["mean"] * 60 + 5000, sd=PARKINSONS.sd * 60).sample(
        frac=1, random_state=1
    )
    np.testing.assert_allclose(mode(minutes) / 60, mode(PARKINSONS), atol=2e-3)


@pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")
@pytest.mark.parametrize("method", ["nuts", "map", "ml"])
@pytest.mark.parametrize("share", [0, 1])
def test_events_in_everyone_or_no_one_give_a_finite_deviance(share, method):
    data = SMOKING.head(9).assign(events=lambda rows: share * rows.n)
    deviance = (
        adm.Network(data, reference="no_contact", effects="fixed").fit(method, seed=1, draws=100, progress=False).dic()
    )
    assert np.isfinite(deviance.pointwise.select_dtypes("number")).all(axis=None)
    assert 0 <= deviance.residual_deviance < deviance.data_points


@pytest.mark.parametrize("events", [0, 40])
def test_ml_is_unmoved_by_a_study_with_events_in_no_one_or_everyone(events):
    extra = pd.DataFrame({"study": 99, "treatment": ["no_contact", "self_help"], "events": events, "n": 40})
    fit, without = (adm.Network(x, reference="no_contact").fit("ml") for x in (pd.concat([SMOKING, extra]), SMOKING))
    np.testing.assert_allclose(fit.summary(), without.summary(), rtol=1e-3)
    assert fit.objective == pytest.approx(without.objective, abs=1e-5)
    assert not fit.warnings and not fit.prior_driven


def test_a_narrow_prior_on_an_intercept_is_on_the_reference_arm():
    data = pd.DataFrame({"study": 1, "treatment": ["A", "B"], "mean": [0.0, 3.0], "se": 1.0})
    priors = {"intercept": Prior("Normal", mu=1, sigma=0.01), "d": Prior("Normal", mu=0, sigma=0.01)}
    network = adm.Network(data, reference="A").with_priors(priors)
    assert network.fit("map", seed=1).predict().estimate["A"] == pytest.approx(1, abs=0.001)


def test_unrelated_effects_and_node_splitting_find_a_planted_inconsistency():
    rows = [
        (f"{first}{second}{k}", treatment, mean, 0.1)
        for first, second, effect in (("A", "B", 1.0), ("A", "C", 2.0), ("B", "C", 0.0), ("C", "D", 1.0))
        for k in range(2)
        for treatment, mean in ((first, k), (second, k + effect))
    ]
    network = adm.Network(
        pd.DataFrame(rows, columns=["study", "treatment", "mean", "se"]), reference="A", effects="fixed"
    )
    splits = network.node_split(seed=1)
    assert list(splits.index) == ["B vs A", "C vs A", "C vs B"]
    expected = [[1, 0.1, 2, 0.1414], [2, 0.1, 1, 0.1414], [0, 0.1, 1, 0.1414]]
    np.testing.assert_allclose(splits[["direct", "direct_sd", "indirect", "indirect_sd"]], expected, atol=0.012)
    assert (splits.p_value < 0.01).all()
    unrelated = network.unrelated().fit(seed=1, progress=False)
    assert unrelated.summary().estimate["d[C vs B]"] == pytest.approx(0, abs=0.01)
    # The loop misses by 1 with variance 0.03, and the unrelated model pays 2 for its extra parameter.
    assert network.fit(seed=1, progress=False).dic().dic - unrelated.dic().dic == pytest.approx(1 / 0.03 - 2, abs=1.5)
    with pytest.raises(adm.InputError, match="does not assume consistency"):
        unrelated.ranks()
    with pytest.raises(adm.InputError, match="direct and indirect"):
        network.split("C", "D")


def test_a_saved_spreadsheet_reads_like_the_clean_table(tmp_path):
    theirs = SMOKING.set_axis(["Study", "Intervention", "Quit", "N"], axis=1)
    (tmp_path / "a.csv").write_text("Smoking trials\n\n" + theirs.to_csv(sep=";", index=False) + ";;;\n")
    read = ml(tmp_path / "a.csv", "no_contact", columns={"treatment": "Intervention", "events": "Quit"})
    pd.testing.assert_frame_equal(read, ml(SMOKING, "no_contact"))


def changed(data, row, **cells):
    data = data.astype(object)
    data.loc[row, list(cells)] = list(cells.values())
    return data


THREE_ARMS = contrast_forms()["comparator"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            SMOKING.query("study in (1, 15)")
            .replace({"treatment": {"grp_counseling": "X"}})
            .assign(treatment=list("ABCD")),
            r"\(A, B\); \(C, D\)",
        ),
        (changed(SMOKING, 3, events=500), r"row 3 \(study 2\): events is 500. It cannot exceed n"),
        (changed(SMOKING, 3, events=0.16), "whole number"),
        (changed(SMOKING, 3, n=np.nan), "n is blank"),
        (changed(SMOKING, 3, treatment="no_contact"), "has that treatment already"),
        (changed(SMOKING, 3, treatment="IND_counseling"), "letter case"),
        (changed(SMOKING, 3, study=np.nan), "study is blank"),
        (SMOKING.drop(index=0), "Study 1 has one arm"),
        (SMOKING.drop(columns="events"), "no complete outcome"),
        (changed(PARKINSONS, 0, sd=0), "above 0"),
        (pd.concat([SMOKING, PARKINSONS.replace("Placebo", "no_contact")]), "different kinds"),
        (THREE_ARMS.drop(columns="baseline_se"), "contrasts are correlated"),
        (THREE_ARMS.assign(baseline_se=5.0), "cannot all be right"),
        (THREE_ARMS.drop(columns="comparator"), "does not say what its contrasts are against"),
        (PARKINSONS, "Unknown reference treatment 'no_contact'"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(data, message):
    with pytest.raises(adm.InputError, match=message):
        adm.Network(data, reference="no_contact")
