"""Every stated limit is refused quickly, in a process with little memory to spare."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import admbayes as adm
from admbayes.analyses import base
from admbayes.analyses.prediction import scenario, trials
from admbayes.diagnostics import sensitivity
from admbayes.evidence import checks, design, formula
from admbayes.inference.priors import Prior
from admbayes.integration import rules
from admbayes.model import limits
from admbayes.moments import layout

SPARE_BYTES, CPU_SECONDS = 1_500_000_000, 10


def model(ini="", body="y <- exp(a + e - time)", residual="y ~ add(s)"):
    return adm.parse_model(f"function() {{ ini({{ a <- 1; s <- 1; e ~ 1; {ini} }}); model({{ {body}\n{residual} }}) }}")


def each(pattern, limit):
    return "".join(pattern.format(i) for i in range(limit + 1))


def study(count=3, name="trial", **more):
    return adm.Study(name, n=10, times=np.arange(count), mean=np.ones(count), sd=np.ones(count), **more)


def fit(rule=None, *parts, method="ml", count=3, **more):
    return adm.Analysis(model(*parts), [study(count, **more)], integration=rule or adm.GaussHermite(3)).fit(method)


def read(text):
    Path("table.csv").write_text("study,n,time,mean,sd" + text)
    return adm.read_studies("table.csv")


def large_file():
    with Path("large.csv").open("wb") as file:
        file.truncate(checks.MAX_FILE_BYTES + 1)
    return adm.read_studies("large.csv")


def regression(text="yi ~ 1", count=4):
    columns = {"yi": np.arange(count), "sei": 1.0, "x": np.arange(count), "level": [f"l{i}" for i in range(count)]}
    return adm.MetaRegression(text, pd.DataFrame(columns))


def many_levels():
    levels = adm.Population(**{f"X{i}": adm.Binary(0.5) for i in range(14)})
    return fit(None, "", "y <- a + e" + each(" + X{}", 13), population=levels)


def many_occasions():
    return fit(None, "o ~ 1 | occ", "y <- a + e + o", count=60, occasions=range(layout.MAX_OCCASIONS + 1))


def too_many_priors():
    grid = {"tau": [Prior("HalfNormal", sigma=1 + i) for i in range(sensitivity.MOST_ALTERNATIVES + 1)]}
    return regression().fit(seed=1, draws=20, chains=1, progress=False).prior_sensitivity(grid)


SIX = each("e{} ~ 1;", 4), "y <- a + e" + each(" + e{} * time", 4)
# Each case, with the figure that its message and the manual both give.
CASES = {
    "characters": (lambda: model("#" * limits.CHARACTERS + "\n"), limits.CHARACTERS),
    "tokens": (lambda: model("", "y <- e" + "+a" * (limits.TOKENS // 2)), limits.TOKENS),
    "nesting": (lambda: model("", "y <- " + "(" * 5000 + "a + e" + ")" * 5000), limits.NESTING),
    "thetas": (lambda: model(each("t{} <- 1;", limits.THETAS)), limits.THETAS),
    "random effects": (lambda: model(each("e{} ~ 1;", limits.RANDOM_EFFECTS)), limits.RANDOM_EFFECTS),
    "states": (lambda: model("", "y <- a + e;" + each("d/dt(x{}) <- 1;", limits.STATES)), limits.STATES),
    "outputs": (
        lambda: model("", each("y{} <- a + e;", limits.OUTPUTS), each("y{} ~ add(s);", limits.OUTPUTS)),
        limits.OUTPUTS,
    ),
    "covariates": (lambda: model("", "y <- a + e" + each("+X{}", limits.COVARIATES)), limits.COVARIATES),
    "definitions": (lambda: model("", each("x{} <- a;", limits.DEFINITIONS) + "y <- a + e"), limits.DEFINITIONS),
    "operations": (lambda: model("", "y <- e" + "+a" * (limits.OPERATIONS + 1)), limits.OPERATIONS),
    "file size": (large_file, checks.MAX_FILE_BYTES // 10**6),
    "rows": (lambda: read("\na,5,1,1,1" * (checks.MAX_ROWS + 1)), checks.MAX_ROWS),
    "columns": (lambda: read(each(",x{}", checks.MAX_COLUMNS) + "\na,5,1,1,1"), checks.MAX_COLUMNS),
    "arms": (lambda: read(each("\ns{},5,1,1,1", checks.MAX_STUDIES)), checks.MAX_STUDIES),
    "times": (lambda: study(checks.MAX_TIMES + 1), checks.MAX_TIMES),
    "doses": (lambda: study(dose=adm.Dose(1, interval=1, additional=10**9)), checks.MAX_DOSES),
    "occasions": (many_occasions, layout.MAX_OCCASIONS),
    "levels": (many_levels, checks.MAX_LEVEL_COMBINATIONS),
    "strata": (
        lambda: adm.Study.from_model("paper", model(), n=10, times=[1], dose=None, strata_nodes=10**9),
        checks.MAX_STRATA_NODES,
    ),
    "nodes along a dimension": (lambda: adm.GaussHermite(10**9), rules.MAX_NODES_PER_DIMENSION),
    "Sobol points": (lambda: adm.Sobol(10**12), rules.MAX_NODES),
    "product nodes": (lambda: fit(adm.GaussHermite(100), *SIX), rules.MAX_NODES),
    "sparse nodes": (lambda: fit(adm.SparseGrid(30), *SIX), rules.MAX_NODES),
    "nodes times rows": (lambda: fit(adm.GaussHermite(10), *SIX, count=2000), "4 GB"),
    "formula": (lambda: regression("yi ~ x" + " + x" * formula.LONGEST), formula.LONGEST),
    "products": (lambda: regression("yi ~ x" + " * x" * 40), formula.MOST_PRODUCTS),
    "coefficients": (lambda: regression("yi ~ level", 5000), design.MOST_COLUMNS),
    "draws": (lambda: regression().fit(draws=base.MOST_NUMBERS), "4 GB"),
    "chains": (lambda: regression().fit(chains=10**6), 256),
    "restarts": (lambda: regression().fit(restarts=10**6), 1000),
    "prior draws": (lambda: regression().prior_predictive(10**10), "4 GB"),
    "predictive draws": (lambda: regression().fit("map").posterior_predictive(10**10), "4 GB"),
    "sets of priors": (too_many_priors, sensitivity.MOST_ALTERNATIVES),
    "prediction draws": (lambda: fit(method="map").predict(dose=None, times=[1], draws=10**9), scenario.MOST_DRAWS),
    "trials": (lambda: adm.simulate_study(model(), "a", n=5, times=[1], dose=None, trials=10**9), trials.MOST_TRIALS),
    "subjects": (lambda: adm.simulate_study(model(), "a", n=10**9, times=[1], dose=None), trials.MOST_OBSERVATIONS),
}


def try_each_under_a_cap():
    import resource

    fit(method="map")
    regression().fit(seed=1, draws=20, chains=1, progress=False)
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 6 * CPU_SECONDS,) * 2)
    for name, (attempt, _) in CASES.items():
        start, outcome = time.process_time(), "accepted"
        try:
            attempt()
        except adm.InputError as error:
            outcome = f"InputError: {error}"
        except MemoryError:
            outcome = "out of memory"
        print(json.dumps([name, [outcome, time.process_time() - start]]), flush=True)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    done = subprocess.run([sys.executable, __file__], cwd=tmp_path_factory.mktemp("limits"), capture_output=True)
    assert done.returncode == 0, (done.stdout[-300:], done.stderr[-2000:])
    return dict(map(json.loads, done.stdout.splitlines()))


@pytest.mark.skipif(sys.platform != "linux", reason="The cap on memory is Linux's.")
@pytest.mark.parametrize("name", CASES)
def test_a_limit_is_refused_quickly_and_named(name, outcomes):
    outcome, seconds = outcomes[name]
    assert outcome.startswith("InputError") and str(CASES[name][1]) in outcome.replace(",", "")
    assert seconds < CPU_SECONDS


def test_the_manual_states_each_limit():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text().replace(",", "")
    assert [name for name, (_, figure) in CASES.items() if f" {figure} " not in page] == []


if __name__ == "__main__":
    try_each_under_a_cap()
