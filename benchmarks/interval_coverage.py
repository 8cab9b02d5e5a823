"""How often 95% intervals hold the truth, under the calibrated likelihood and the classic objective.

    python benchmarks/interval_coverage.py laplace [TRIALS [PROCESSES]]    300 a cell, by Laplace and reweighting
    python benchmarks/interval_coverage.py nuts [TRIALS [PROCESSES]]       100 of four cells, by the default fit
    python benchmarks/interval_coverage.py sandwich [TRIALS [PROCESSES]]   "ml" intervals and the likelihood-ratio test

With 0 processes it only prints what has finished.
"""

import sys
import zlib

import numpy as np
import resumable
import timing  # noqa: F401
from coverage_cells import BY_NUTS, CELLS

import admbayes as adm
from admbayes.inference.importance import describe, psis
from admbayes.inference.mode import find_mode

BY_SANDWICH = [name for name in CELLS if "1 x 200" in name]


def by_laplace(cell, model, studies, likelihood, rng):
    rule = adm.GaussHermite({"eta.cl": 7, "eta.v": 7, "eta.ka": 5} if cell.omega > 0.3 else 5)
    between = "auto" if cell.kappa else None
    analysis = adm.Analysis(model, studies, likelihood=likelihood, between=between, integration=rule)
    problem = analysis.problem()
    values, logs = find_mode(problem, seed=rng, for_sampling=True).weighted_draws(800, rng, nu=5)
    reported = analysis.likelihood_for("nuts").layout.reported(values)
    rows = describe(np.column_stack(list(reported.values())), psis(logs)[0])
    return {name: row[2:].tolist() for name, row in zip(reported, rows, strict=True)}, {}


def by_nuts(cell, model, studies, likelihood, rng):
    fit = adm.Analysis(model, studies).fit(seed=rng, progress=False)
    return fit.summary()[["lower", "upper"]].T.to_dict("list"), {"unsafe": bool(fit.warnings)}


def by_sandwich(cell, model, studies, likelihood, rng):
    """As a careful user would: with restarts wherever a first fit warns or the larger model fits worse."""
    analyses = [
        adm.Analysis(x, studies, integration=adm.GaussHermite(5)) for x in (model, model.fix(tcl=cell.truth["tcl"]))
    ]
    full, reduced = (analysis.fit("ml") for analysis in analyses)
    if full.warnings or not 0 <= reduced.objective - full.objective < 50:
        full, reduced = (analysis.fit("ml", restarts=4, seed=1) for analysis in analyses)
    if reduced.objective < full.objective:
        restarted = model.update(reduced.summary().estimate.to_dict() | {"tcl": cell.truth["tcl"]})
        full = adm.Analysis(restarted, studies, integration=adm.GaussHermite(5)).fit("ml")
    test = full.likelihood_ratio_test(reduced)
    flags = {"rejects": bool(test["p_value"] < 0.05), "plain test rejects": bool(test["plain_p_value"] < 0.05)}
    return full.summary()[["lower", "upper"]].T.to_dict("list"), flags | {
        "on a boundary": bool(full.mode.boundary.any())
    }


def one(job):
    way, name, likelihood, trial = job
    cell, rng = CELLS[name], np.random.default_rng([zlib.crc32(name.encode()), trial])
    model, studies = cell.model(rng), cell.trial(rng)
    intervals, flags = {"laplace": by_laplace, "nuts": by_nuts, "sandwich": by_sandwich}[way](
        cell, model, studies, likelihood, rng
    )
    return {"intervals": {x: [value, *intervals[x]] for x, value in cell.truth.items()}, "flags": flags}


def main(way, trials=None, processes=2):
    names = {"laplace": list(CELLS), "nuts": BY_NUTS, "sandwich": BY_SANDWICH}[way]
    likelihoods = {"laplace": ["calibrated", "classic"], "nuts": ["calibrated"], "sandwich": ["classic"]}[way]
    count = int(trials or (100 if way == "nuts" else 300))
    jobs = [(way, name, x, trial) for x in likelihoods for trial in range(count) for name in names]
    results = resumable.run(f"coverage_{way}", one, jobs, int(processes))
    print("| cell | likelihood | trials | mean | lowest | highest | notes |\n|---|---|---|---|---|---|---|")
    averages = {x: [] for x in likelihoods}
    for name in names:
        for likelihood in likelihoods:
            if done := [result for job, result in results.items() if job[1:3] == (name, likelihood)]:
                found = resumable.coverage([result["intervals"] for result in done])
                worst, mean = min(found, key=found.get), np.mean(list(found.values()))
                averages[likelihood].append(mean)
                notes = [f"{x} {100 * np.mean([result['flags'][x] for result in done]):.1f}%" for x in done[0]["flags"]]
                notes += ["below 90"] * int(resumable.significantly_below_90(found[worst], len(done)))
                row = (
                    name,
                    likelihood,
                    len(done),
                    f"{mean:.1f}",
                    f"{found[worst]:.1f} {worst}",
                    f"{max(found.values()):.1f}",
                )
                print("|", " | ".join(map(str, (*row, ", ".join(notes)))), "|")
    print(*(f"{x}: {np.mean(means):.1f}% on average" for x, means in averages.items() if means), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
