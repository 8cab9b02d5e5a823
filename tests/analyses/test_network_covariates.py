from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats

import admbayes as adm

EFFECT, PROGNOSTIC, MODIFIER = {"A": 0.0, "B": -1.0, "C": -2.0}, 1.0, 0.6
AGES = {"AC1": (1.0, 1.5), "AC2": (0.0, 1.2)}


def risk(treatment, x, intercept=-0.5):
    return special.expit(intercept + EFFECT[treatment] + (PROGNOSTIC + MODIFIER * (treatment != "A")) * x)


def mean_risk(treatment, mean, sd):
    return integrate.quad(lambda x: risk(treatment, x) * stats.norm.pdf(x, mean, sd), mean - 9 * sd, mean + 9 * sd)[0]


@cache
def simulated(seed=0):
    rng = np.random.default_rng(seed)

    def trial(study, treatments, n, mean, sd):
        rows = pd.DataFrame(
            {"study": study, "treatment": np.repeat(list(treatments), n), "x": rng.normal(mean, sd, 2 * n)}
        )
        return rows.assign(
            outcome=rng.binomial(1, np.concatenate([risk(t, rows.x[rows.treatment == t]) for t in treatments]))
        )

    summarised = pd.concat([trial(study, "AC", 8000, *margin) for study, margin in AGES.items()])
    arms = summarised.groupby(["study", "treatment"], as_index=False).agg(
        events=("outcome", "sum"), n=("x", "size"), x=("x", "mean")
    )
    return trial("AB", "AB", 1500, 0.0, 1.3), arms


def multilevel(seed=0, **options):
    individuals, arms = simulated(seed)
    populations = {study: adm.Population(x=adm.Normal(mean=mean, sd=sd)) for study, (mean, sd) in AGES.items()}
    defaults = {
        "reference": "A",
        "effects": "fixed",
        "modifiers": ["x"],
        "individuals": individuals,
        "populations": populations,
    }
    return adm.Network(arms, **defaults | options)


def test_integrating_recovers_the_modifier_and_a_target_effect_where_arm_means_are_biased():
    target, risks = adm.Population(x=adm.Normal(mean=-1.0, sd=0.5)), [mean_risk(t, -1.0, 0.5) for t in "AC"]

    def errors(fit):
        """In posterior SDs."""
        found = [
            (fit.summary().loc["interaction[x]"], MODIFIER),
            (fit.relative_effects(population=target).loc["C vs A"], EFFECT["C"] - MODIFIER),
            (fit.predict(risks[0], population=target).loc["C"], risks[1]),
            (
                fit.relative_effects(population=target, marginal=True, baseline=risks[0]).loc["C vs A"],
                np.diff(special.logit(risks))[0],
            ),
        ]
        return [(row.estimate - truth) / row.sd for row, truth in found]

    repeated = np.array([errors(multilevel(seed).fit("map", seed=1)) for seed in range(16)])
    assert np.abs(repeated.mean(axis=0)).max() < 3 / np.sqrt(16)
    assert repeated.std(axis=0) == pytest.approx(np.ones(4), abs=0.5)
    assert min(np.abs(errors(multilevel(populations=None).fit("map", seed=1))[:2])) > 2.5

    fit = multilevel().fit(seed=1, draws=400, progress=False)
    np.testing.assert_allclose(errors(fit), repeated[0], atol=0.35)
    assert fit.summary().sd["interaction[x]"] < 0.12
    assert fit.predict(risks[0], population=target).estimate["A"] == pytest.approx(risks[0], abs=1e-6)
    assert fit.dic().data_points == 3004


def test_an_arm_is_integrated_over_its_population():
    network = multilevel()
    centre, layout = network.covariates.centre[0], network.layout
    truth = {"beta[x]": PROGNOSTIC, "interaction[x]": MODIFIER} | {
        f"d[{t}]": EFFECT[t] + MODIFIER * centre for t in "BC"
    }
    values = np.array([truth.get(name, -0.5 + PROGNOSTIC * centre) for name in layout.names])
    expected = [mean_risk(treatment, *margin) for margin in AGES.values() for treatment in "AC"]
    np.testing.assert_allclose(next(layout.fitted(values[None]))[0][0, :4] / 8000, expected, atol=3e-4)
    likelihood = network.problem().likelihood
    slopes = optimize.approx_fprime(values, lambda x: likelihood(x)[0], 1e-7)
    np.testing.assert_allclose(likelihood(values)[1], slopes, atol=2e-3)


def test_a_study_covariate_gives_the_meta_regression_of_the_contrasts():
    bcg = adm.example_data("bcg")
    contrasts = bcg.assign(treatment="BCG", comparator="none")[
        ["study", "treatment", "comparator", "yi", "sei", "ablat", "alloc"]
    ]
    network = adm.Network(contrasts, reference="none", modifiers="ablat + alloc", effects="fixed").fit("ml")
    regression = adm.MetaRegression("yi ~ ablat + alloc", bcg, effects="fixed").fit("ml")
    assert network.summary().estimate["interaction[alloc[random]]"] == pytest.approx(
        regression.summary().estimate["alloc[random]"], abs=1e-5
    )
    at = {"ablat": 20, "alloc": "random"}
    assert network.relative_effects(population=at).estimate.item() == pytest.approx(
        regression.predict(at).estimate.item(), abs=1e-5
    )


def test_normal_individuals_give_least_squares():
    rng = np.random.default_rng(3)
    rows = pd.DataFrame(
        {"study": "S", "treatment": np.repeat(["A", "B"], 60), "age": rng.normal(60, 9, 120), "name": "private"}
    )
    treated, age = 1.0 * (rows.treatment == "B"), rows.age - rows.age.mean()
    rows["outcome"] = 10 + 2 * treated + 0.2 * age + 0.1 * age * treated + rng.normal(0, 3, 120)
    network = adm.Network(individuals=rows, reference="A", effects="fixed", modifiers=["age"])
    solution, squares = np.linalg.lstsq(np.column_stack([treated, age, age * treated, np.ones(120)]), rows.outcome)[:2]
    np.testing.assert_allclose(
        network.fit("ml").summary().estimate, [*solution[:3], np.sqrt(squares[0] / 120)], atol=1e-4
    )
    assert network.fit(seed=1, progress=False).dic().pd == pytest.approx(5, abs=0.4)
    assert "private" not in str(network._to_data())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modifiers": None}, "would go unused"),
        ({"modifiers": ["weight"]}, "Study AC1 has no weight"),
        ({"modifiers": "s(x)"}, "plain terms"),
        ({"populations": {"AC3": {"x": 1}}}, "unknown summarised study 'AC3'"),
        ({"interactions": {"E": "new"}}, "unknown treatment 'E'"),
        ({"interactions": "independent", "populations": {"AC1": {"x": 1}, "AC2": {"x": 1}}}, r"interaction\[x:C\]"),
        ({"individuals": simulated()[0].assign(study="AC1")}, "count twice"),
        ({"individuals": simulated()[0].assign(outcome=2)}, "0 or 1"),
        ({"individuals": simulated()[0].assign(x="old")}, "numbers in every study"),
    ],
)
def test_bad_covariates_are_refused_with_the_cause(options, message):
    with pytest.raises(adm.InputError, match=message):
        multilevel(**options).fit("map")
