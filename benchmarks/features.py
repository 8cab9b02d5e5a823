"""Seconds for each feature, through Python and the command line, on 3 and on 40 oral studies.

python benchmarks/features.py
"""

import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import timing  # noqa: F401
from coverage_cells import Cell

import admbayes as adm


def measure(count, folder):
    rng, cell, seconds = np.random.default_rng(5), Cell(studies=count, n=24, kappa=0.4, route="oral"), {}
    rows = [
        pd.DataFrame(
            {"study": x.name, "n": x.n, "dose": x.doses[0].amount, "time": x.times, "mean": x.mean, "sd": x.sd}
        )
        for x in cell.trial(rng)
    ]
    table, text = folder / "studies.csv", folder / "model.R"
    pd.concat(rows).to_csv(table, index=False)
    text.write_text(cell.model(rng).to_nlmixr2())

    def timed(job, function):
        start = time.perf_counter()
        result = function()
        seconds[job] = time.perf_counter() - start
        print(f"{count} studies, {job}: {seconds[job]:.2f}", file=sys.stderr, flush=True)
        return result

    def shell(*words):
        subprocess.run([Path(sys.executable).parent / "admbayes", *map(str, words)], check=True, capture_output=True)

    def draw(figures):
        for figure in figures.values():
            figure.savefig(io.BytesIO())

    studies = timed("read the table", lambda: adm.read_studies(table))
    analysis = timed("set up and print", lambda: (x := adm.Analysis(adm.read_model(text), studies), repr(x))[0])
    timed('`"ml"` and its covariance', lambda: analysis.fit("ml").covariance())
    timed('`"map"`', lambda: analysis.fit("map").summary())
    fit = timed('`"nuts"`', lambda: analysis.fit(seed=1, progress=False))
    timed("`idata`", lambda: fit.idata)
    timed("moments and DIC", lambda: (fit.moments(), fit.dic()))
    timed("every figure, saved", lambda: draw(fit.plot()))
    timed("predictive check", lambda: fit.posterior_predictive().summary())
    timed("power-scaling", fit.prior_sensitivity)
    timed("LOO without refits", lambda: fit.loo(refit=False))
    timed("predict", lambda: fit.predict(dose=150, times=np.linspace(0.5, 24, 48), level="new_study", n=12))
    timed("find a dose", lambda: fit.find_dose(adm.Target("auc", lower=20), doses=[50, 100, 200], probability=0.8))
    timed("save and load", lambda: (fit.save(folder / "fit.nc"), adm.load(folder / "fit.nc").summary()))
    timed("`admbayes --help`", lambda: shell("--help"))
    timed("`admbayes check`", lambda: shell("check", text, table))
    timed(
        "`admbayes fit --method ml`", lambda: shell("fit", text, table, "--method", "ml", "--out", folder / str(count))
    )
    return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        small, large = (measure(count, Path(name)) for count in (3, 40))
    print("| job | 3 studies | 40 studies |\n|---|---|---|")
    print(*(f"| {job} | {small[job]:.2f} | {large[job]:.2f} |" for job in small), sep="\n")
