"""Bad input and bad surroundings give a right result or a clear error."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy_oracle import model_of

import admbayes as adm

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")
MODEL = model_of(
    "tcl <- log(3); tv <- log(20); eta.cl ~ 0.09; noise <- 0.15",
    "cl <- exp(tcl + eta.cl); v <- exp(tv); d/dt(central) <- -cl / v * central; cp <- central / v; cp ~ prop(noise)",
)
STUDY = {"n": 20, "times": [1, 4, 12], "mean": [4.3, 2.7, 0.9], "sd": [0.7, 0.6, 0.45], "dose": 100}
POOLING = """
import admbayes as adm, pandas as pd
trials = pd.DataFrame({"yi": [1.0, 2.0, 6.0], "sei": 1.0})
print(adm.__file__, round(adm.MetaRegression("yi ~ 1", trials, effects="fixed").fit("ml").summary().iloc[0, 0], 6))
"""


def analysis(**changes):
    return adm.Analysis(MODEL, [adm.Study("trial", **STUDY | changes)], integration=adm.GaussHermite(5))


def python(script, folder, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script], cwd=folder, env=environment, **pipes)


def test_with_no_writable_cache_a_fit_still_runs_and_leaves_nothing(tmp_path):
    package = tmp_path / "admbayes"
    shutil.copytree(Path(adm.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file where each cache's folder would be stops even a user whom permissions do not.
    for source in list(package.rglob("__init__.py")):
        (source.parent / "__pycache__").touch()
    home, temporary = tmp_path / "home", tmp_path / "temporary"
    home.touch()
    temporary.mkdir()
    printed, errors = python(
        POOLING, tmp_path, HOME=str(home), XDG_CACHE_HOME=str(home), TMPDIR=str(temporary)
    ).communicate()
    assert printed.split() == [str(package / "__init__.py"), "3.0"], errors
    assert not list(temporary.iterdir())


def test_two_processes_fill_one_cache_at_once_and_a_third_reads_it(tmp_path):
    cache = str(tmp_path / "cache")
    for process in [python(POOLING, tmp_path, NUMBA_CACHE_DIR=cache) for _ in range(2)]:
        printed, errors = process.communicate()
        assert printed.endswith(" 3.0\n"), errors
    printed, errors = python(POOLING, tmp_path, NUMBA_CACHE_DIR=cache, NUMBA_DEBUG_CACHE="1").communicate()
    assert printed.endswith(" 3.0\n") and "data loaded" in printed and "data saved" not in printed, errors


def test_ctrl_c_keeps_a_population_fits_draws_and_they_can_be_saved(tmp_path):
    script = f"""
import runpy, signal, sys, admbayes as adm
sys.path[:0] = {sys.path!r}
analysis = runpy.run_path({__file__!r})["analysis"]()
analysis.fit(seed=1, draws=50, chains=1, progress=False)
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 2)
analysis.fit(seed=1, draws=5_000_000, chains=1, progress=False).save("fit.nc")
fit = adm.load("fit.nc")
print(fit.chains.values.shape[1] < 5_000_000, round(fit.summary().loc["tv", "estimate"]), fit.warnings[0])
"""
    printed, errors = python(script, tmp_path, **os.environ).communicate()
    assert printed.startswith("True 3 Sampling was interrupted"), errors


@pytest.mark.parametrize(
    "field, value",
    [
        *((field, [1, bad, 0.5]) for field in ("mean", "sd", "times") for bad in (np.inf, -np.inf)),
        *(("n", bad) for bad in (np.nan, np.inf, -3, 0)),
        *(("dose", bad) for bad in (np.nan, np.inf, -100)),
        ("times", [1, np.nan, 12]),
        ("mean", [np.nan] * 3),
        ("mean", [4.3, -2.7, 0.9]),
        ("sd", [0.7, -0.6, 0.45]),
    ],
)
def test_impossible_numbers_are_refused_by_study(field, value):
    with pytest.raises(adm.InputError, match="trial"):
        analysis(**{field: value}).fit("ml")


def test_a_missing_mean_is_a_gap():
    gap = analysis(times=[1, 2, 4, 12], mean=[4.3, np.nan, 2.7, 0.9], sd=[0.7, np.nan, 0.6, 0.45])
    assert gap.objective() == pytest.approx(analysis().objective())


@pytest.mark.parametrize("column", ["yi", "sei", "dose"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_regression_names_the_column_of_a_bad_number(column, bad):
    trials = pd.DataFrame({"yi": [0.1, 0.5, 0.2, 0.9], "sei": 0.2, "dose": [1.0, 2, 3, 4]})
    trials.loc[2, column] = bad
    with pytest.raises(adm.InputError, match=column):
        adm.MetaRegression("yi ~ dose", trials)


def test_one_subject_has_no_spread_but_still_informs_a_fit():
    with pytest.raises(adm.InputError, match="one subject has no spread"):
        analysis(n=1)
    alone = adm.Study("case report", **STUDY | {"n": 1, "sd": None, "mean": [3.5, 1.5, 0.2]})
    both = adm.Analysis(MODEL, [adm.Study("trial", **STUDY), alone], between=None, integration=adm.GaussHermite(5))
    for method in ("ml", "map"):
        without, added = (each.fit(method).summary() for each in (analysis(), both))
        assert 0 < added.loc["tcl", "estimate"] - without.loc["tcl", "estimate"] < 0.1
        assert np.isfinite(added.loc["tcl", "sd"])


@pytest.mark.parametrize("factor", [1.0, 1.1])
def test_a_row_given_twice_is_never_counted_twice(factor):
    table = pd.DataFrame(
        {"study": "trial", "time": STUDY["times"]} | {x: STUDY[x] for x in ("n", "mean", "sd", "dose")}
    )
    doubled = pd.concat([table, table[1:2].assign(mean=lambda row: factor * row["mean"])])
    with pytest.raises(adm.InputError, match=r"trial.*\b4\b"):
        adm.Analysis(MODEL, adm.read_studies(doubled))


def test_a_study_given_twice_is_refused():
    with pytest.raises(adm.InputError, match="trial"):
        adm.Analysis(MODEL, [adm.Study("trial", **STUDY)] * 2)


def test_covariances_that_are_not_positive_definite_are_refused():
    impossible = [[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]]
    with pytest.raises(adm.InputError, match=r"trial.*positive"):
        analysis(sd=None, cov=impossible)
    with pytest.raises(adm.InputError, match="positive"):
        model_of("m <- 1; a + b ~ c(1, 2, 1); s <- 1", "y <- m + a + b * time; y ~ add(s)")


def test_a_sample_covariance_of_fewer_subjects_than_times_is_used():
    subjects = np.array([[4.9, 3.1, 1.2], [3.8, 2.4, 0.6]])
    fit = analysis(n=2, mean=subjects.mean(axis=0), sd=None, cov=np.cov(subjects.T)).fit("map")
    assert fit.summary().loc["tv", "estimate"] == pytest.approx(np.log(20), abs=0.2)
