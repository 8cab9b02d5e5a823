"""What an analysis must get right whatever the order, names, units or starting values of its input."""

import pickle

import numpy as np
import pytest
from reference_cases import load
from scipy_oracle import model_of

import admbayes as adm
from admbayes.inference.priors import Prior
from admbayes.moments.simulation import Simulator

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")

INI = "tcl <- log(4); tv <- log(25); s <- 0.15; eta.cl ~ 0.09; eta.v ~ 0.04"
PK = "cl <- exp(tcl + eta.cl)\n v <- exp(tv + eta.v)\n cp <- linCmt()\n cp ~ prop(s)"
TIMES = np.array([0.5, 2, 5, 9, 16])


def simulated(model, name="a", n=40, seed=0, times=TIMES, dose=100, **options):
    return adm.simulate_study(model, name, n=n, times=times, dose=dose, seed=seed, **options)


def test_row_order_and_study_names_change_nothing():
    model, rng = model_of(INI, PK), np.random.default_rng(0)
    names = [*(f"Study{i}" for i in range(1, 13)), "a_s1", "a"]
    studies = [simulated(model, name, seed=i, spread="cov") for i, name in enumerate(names)]
    shuffled = []
    for index in rng.permutation(len(names)):
        x, rows = studies[index], rng.permutation(len(TIMES))
        rows = {"times": x.times[rows], "mean": x.mean[rows], "cov": x.cov[np.ix_(rows, rows)]}
        shuffled.append(adm.Study(names[-1 - index], n=40, dose=100, **rows))
    first, second = (adm.Analysis(model, x, integration=adm.GaussHermite(5)) for x in (studies, shuffled))
    assert first.objective() == pytest.approx(second.objective(), abs=1e-8)
    assert first.fit("map").objective == pytest.approx(second.fit("map").objective, abs=1e-4)


def test_standard_errors_follow_their_parameters():
    study = simulated(model_of(INI, PK))
    reordered = "s <- 0.15; eta.v ~ 0.04; tv <- log(25); eta.cl ~ 0.09; tcl <- log(4)"
    first, second = (adm.Analysis(model_of(ini, PK), [study]).fit("ml").summary() for ini in (INI, reordered))
    np.testing.assert_allclose(first.sd, second.sd[first.index], rtol=1e-2)


def test_a_fit_leaves_the_global_random_stream_alone_and_needs_no_random_effect():
    model = model_of(
        "tcl <- log(4); tv <- log(25); s <- 0.15", "cl <- exp(tcl)\n v <- exp(tv)\n cp <- linCmt()\n cp ~ prop(s)"
    )
    np.random.seed(1)
    expected = np.random.rand()
    np.random.seed(1)
    table = adm.Analysis(model, [simulated(model)]).fit(seed=1, progress=False).summary()
    assert np.random.rand() == expected
    truth = {"tcl": np.log(4), "tv": np.log(25), "s": 0.15}
    assert all(abs(table.estimate[name] - value) < 3 * table.sd[name] for name, value in truth.items())


@pytest.mark.parametrize("factor", [0.1, 10])
def test_a_start_ten_times_off_moves_no_estimate(factor):
    ini = "cl <- {0}; tv <- log({1}); e0 <- {2}; slope <- {3}; s <- {4}; eta ~ 0.09"
    body = "v <- exp(tv + eta)\n d/dt(central) <- -cl / v * central\n y <- e0 + slope * time + central / v\n y ~ add(s)"
    truth = np.array([4, 25, -3, 0.2, 0.3])
    study = simulated(model_of(ini.format(*truth), body), n=300, times=[0.2, 1, 2, 4, 7, 12, 20, 30], spread="cov")
    near, far = (
        adm.Analysis(model_of(ini.format(*start), body), [study]).fit("map").summary().drop("delta")
        for start in (truth, truth * factor)
    )
    assert (np.abs(near.estimate - far.estimate) < 0.1 * near.sd).all()


def test_units_move_no_estimate():
    def fitted(unit):
        model = model_of(
            f"e0 <- 0; emax <- {2 * unit}; s <- {unit}; eta ~ {unit**2}",
            "y <- e0 + eta + emax * time / (3 + time)\n y ~ add(s)",
        )
        study = adm.Study(
            "a", n=30, times=[1, 4, 12], mean=np.array([5.6, 6.4, 7.3]) * unit, sd=np.array([1.4, 1.2, 1.5]) * unit
        )
        return adm.Analysis(model, [study]).fit("map").summary().loc[["e0", "emax", "s"], ["estimate", "sd"]] / unit

    np.testing.assert_allclose(fitted(1000.0), fitted(0.001), rtol=2e-3)


def test_rows_before_the_first_dose_are_left_out_with_a_note():
    model = model_of(INI + "; ka <- fix(1.5)", PK)
    study = simulated(model)
    padded = adm.Study("a", n=40, dose=100, times=[0, *TIMES], mean=[0, *study.mean], sd=[0, *study.sd])
    fit = adm.Analysis(model, [padded]).fit("map")
    assert fit.objective == pytest.approx(adm.Analysis(model, [study]).fit("map").objective)
    assert any("zero at times 0" in note for note in fit.notes)


def test_study_effects_by_name():
    model = model_of(
        "placebo <- 0; emax <- -1; s <- 0.5; eta ~ 0.2", "y <- placebo + eta + emax * dose / (10 + dose)\n y ~ add(s)"
    )
    levels = {"a": 0.8, "b": -0.5, "c": 0.1}
    studies = [
        simulated(
            model.update(placebo=level), name, n=200, times=[4, 8], dose=dose, arm=str(dose), exact=True, spread="cov"
        )
        for name, level in levels.items()
        for dose in (0, 10 + 40 * (level > 0))
    ]
    analysis = adm.Analysis(model, studies, between={"placebo": "free"})
    estimates = analysis.fit("ml").summary().estimate
    assert [estimates[f"placebo[{name}]"] for name in levels] == pytest.approx(list(levels.values()), abs=1e-3)
    assert estimates["emax"] == pytest.approx(-1, abs=1e-3)
    assert "tau(emax)" in adm.Analysis(model, studies, between={"emax": "exchangeable"}).priors
    for between, message in (
        ({"emx": "free"}, "emx.*emax"),
        ({"eta": "free"}, "Name the theta"),
        ({"emax": "x"}, "exchangeable"),
    ):
        with pytest.raises(adm.InputError, match=message):
            adm.Analysis(model, studies, between=between)


def test_correlated_random_effects_keep_their_initial_covariance():
    ini = "tcl <- log(4); tv <- log(25); tka <- 0; s <- 0.15; a + b + c ~ c(0.09, 0.02, 0.04, -0.03, 0.01, 0.16)"
    model = model_of(ini, "cl <- exp(tcl + a)\n v <- exp(tv + b)\n ka <- exp(tka + c)\n cp <- linCmt()\n cp ~ prop(s)")
    first = adm.Analysis(model, [simulated(model)]).fit("ml", max_evaluations=1).history.iloc[0]
    rows = ["V(a)", "cov(a,b)", "V(b)", "cov(a,c)", "cov(b,c)", "V(c)"]
    assert first[rows].tolist() == pytest.approx([0.09, 0.02, 0.04, -0.03, 0.01, 0.16])


@pytest.mark.parametrize("name", ["iv1_var", "resid_ar", "resid_lnorm", "resid_nbinom", "pkpd_turnover"])
def test_the_score_covariance_is_that_of_simulated_scores(name):
    from admbayes.likelihood.population import Precision
    from admbayes.likelihood.score import score_covariance

    _, model, studies = load(name)
    precision, rng = Precision(adm.GaussHermite(7), 1e-6), np.random.default_rng(0)
    studies = [study for study in studies if study.name == studies[0].name]
    likelihood = adm.Analysis(model, studies).likelihood_for("ml")
    (group,), truth = likelihood.groups, likelihood.layout.start()
    simulate, scores = Simulator(group.arms[0], 0, int(studies[0].n[0])), []
    for _ in range(300):
        y = simulate(truth, rng).observed
        trial = [
            x.replace(
                mean=y[:, at].mean(0), sd=y[:, at].std(0, ddof=1), cov=None if x.cov is None else np.cov(y[:, at].T)
            )
            for x, at in zip(group.studies, group.rows(), strict=True)
        ]
        scores.append(type(likelihood)(model.structure, trial, {}, False).program(precision).gradient(truth)[1])
    expected = score_covariance(likelihood, precision, truth, np.full(len(truth), 1e-5)).toarray()
    sd = np.sqrt(np.diag(expected))
    np.testing.assert_allclose(np.std(scores, axis=0), sd, rtol=0.17)
    np.testing.assert_allclose(np.corrcoef(np.transpose(scores)), expected / np.outer(sd, sd), atol=0.22)


def test_an_unsolvable_start_is_a_clear_error():
    model = model_of("k <- 0.1; s <- 1", "y <- log(-exp(k) - time)\n y ~ add(s)")
    with pytest.raises(adm.InputError, match="cannot be computed at the initial values"):
        adm.Analysis(model, [adm.Study("a", n=9, times=[1, 2], mean=[1, 2], sd=[1, 1])]).fit("ml")


def test_a_likelihood_is_rebuilt_in_another_process_from_its_pickle():
    _, model, studies = load("three_trials")
    analysis = adm.Analysis(model, studies)
    likelihood, start = analysis.problem().likelihood, analysis.likelihood_for("nuts").layout.start()
    assert pickle.loads(pickle.dumps(likelihood))(start)[0] == likelihood(start)[0]


def test_new_data_compile_nothing():
    from admbayes.kernels import loop

    model = model_of(INI, PK)
    adm.Analysis(model, [simulated(model, name, seed=i) for i, name in enumerate("ab")]).problem()
    other = [simulated(model, name, n=9, times=[1, 3, 4, 6, 8, 9, 20], dose=30) for name in "xyz"]
    before = len(loop._ADDRESSES)
    adm.Analysis(model.update(tcl=2.0), other).problem()
    assert len(loop._ADDRESSES) == before


@pytest.mark.parametrize("method", ["map", "ml"])
def test_a_zero_just_before_a_bolus_is_not_an_observation_after_it(method):
    model = model_of(INI, PK)
    study = simulated(model)
    padded = adm.Study("a", n=40, dose=100, times=[0, *TIMES], mean=[0, *study.mean], sd=[0, *study.sd])
    first, second = (adm.Analysis(model, [x]).fit(method).objective for x in (study, padded))
    assert first == pytest.approx(second)


def test_a_study_that_lacks_its_dose_is_refused():
    model = model_of(INI, PK)
    undosed = adm.Study("b", n=9, times=[1, 2], mean=[3, 2], sd=[1, 1])
    with pytest.raises(adm.InputError, match="'b'.*dose"):
        adm.Analysis(model, [simulated(model), undosed]).fit("map")


def test_autocorrelation_needs_a_covariance_under_the_classic_objective():
    model = model_of(INI + "; rho <- 0.5", PK + " + ar(rho)")
    with pytest.raises(adm.InputError, match="autocorrelation rho"):
        adm.Analysis(model, [simulated(model)]).fit("ml")


@pytest.mark.parametrize("method", ["map", "ml"])
def test_responder_rates(method):
    """With no random effect this is a logistic regression on dose, here on its own expected rates."""
    model = model_of("a <- 0; b <- 0.01", "p <- expit(a + b * dose)\n y ~ binom(1, p)")
    doses = np.array([0, 10, 20, 40])
    rates = 1 / (1 + np.exp(1 - 0.05 * doses))
    studies = [
        adm.Study("a", arm=str(x), n=400, times=[12], mean=[p], dose=x) for x, p in zip(doses, rates, strict=True)
    ]
    table = adm.Analysis(model, studies).fit(method).summary().loc[["a", "b"]]
    design = np.column_stack([np.ones(4), doses])
    se = np.sqrt(np.diag(np.linalg.inv(400 * (design.T * rates * (1 - rates)) @ design)))
    assert (np.abs(table.estimate - [-1, 0.05]) < 0.1 * se).all()
    np.testing.assert_allclose(table.sd, se, rtol=0.2)


def test_a_mode_that_the_chains_never_reach_is_named():
    """The sign of `a` cannot be known, and the valley between its two values is far too deep to cross."""
    model = model_of("a <- 0.2; s <- 1", "y <- a^2 * time\n y ~ add(s)")
    study = adm.Study("a", n=500, times=[1, 2, 3], mean=[4, 8, 12], sd=[1, 1, 1])
    analysis = adm.Analysis(model, [study], priors={"a": Prior("Normal", sigma=3)}, likelihood="classic")
    fit = analysis.fit(seed=1, restarts=12, restart_sd=3, progress=False)
    assert any("another mode, at a = " in warning for warning in fit.warnings)


def test_a_start_with_absorption_and_elimination_swapped_still_finds_the_truth():
    truth = model_of(
        "tka <- log(2); tcl <- log(6); tv <- log(50); s <- 0.15; eta.cl ~ 0.09; eta.v ~ 0.04",
        "ka <- exp(tka)\n cl <- exp(tcl + eta.cl)\n v <- exp(tv + eta.v)\n cp <- linCmt()\n cp ~ prop(s)",
    )
    study = adm.simulate_study(truth, "a", n=100, times=[0.3, 0.7, 1.5, 3, 6, 12, 24], dose=100, spread="cov", seed=1)
    swapped = adm.Analysis(truth.update(tka=np.log(0.2), tv=np.log(5)), [study])
    assert swapped.fit("ml").summary().back_transformed["tka"] < 0.2
    fit = swapped.fit("map")
    assert fit.summary().back_transformed["tka"] == pytest.approx(2, rel=0.15)
    assert "local optimum" in " ".join(fit.notes) and fit.history.tka[0] == pytest.approx(np.log(0.2))
