"""Pooling published models, each fitted by maximum likelihood to its own simulated subjects.

python benchmarks/published_models.py [TRIALS [PROCESSES]]
"""

import sys

import numpy as np
import pandas as pd
import resumable
import timing  # noqa: F401
from individual_fit import fit_individuals

import admbayes as adm

DOSE = 200


def model_of(ini, body):
    return adm.parse_model(f"function() {{ ini({{ {ini} }})\n model({{ {body} }}) }}")


def renal_model(with_renal_term):
    ini = (
        "tcl <- log(5); tv <- log(50); bsex <- 0.18; add.err <- 0.08; eta.cl ~ 0.05"
        + "; bcrcl <- 0.6" * with_renal_term
    )
    cl = "cl <- exp(tcl + eta.cl + bsex * SEX) * (WT / 70)^0.75" + " * (CRCL / 90)^bcrcl" * with_renal_term
    return model_of(ini, cl + "; v <- exp(tv) * WT / 70; cp <- linCmt(); cp ~ add(add.err)")


def renal_paper(name, n, median, sdlog, with_renal_term, rng):
    times = np.array([0.5, 1, 2, 4, 8, 12, 24])
    cohort = {"WT": rng.lognormal(np.log(76), 0.198, n), "CRCL": rng.lognormal(np.log(median), sdlog, n)}
    cohort = pd.DataFrame(cohort | {"SEX": rng.integers(0, 2, n)})
    weight, renal, sex = (
        cohort[x].to_numpy()[:, None, None] / scale for x, scale in (("WT", 70), ("CRCL", 90), ("SEX", 1))
    )

    def profile(tcl, tv, bsex, bcrcl, eta):
        v = np.exp(tv) * weight
        return DOSE / v * np.exp(-np.exp(tcl + eta + bsex * sex) * weight**0.75 * renal**bcrcl / v * times)

    y = profile(np.log(5), np.log(50), 0.18, 0.6, rng.normal(0, 0.05**0.5, (n, 1, 1)))[:, 0] + rng.normal(
        0, 0.08, (n, 7)
    )
    start = [
        np.log(5 * (1 if with_renal_term else median / 90) ** 0.6),
        np.log(50),
        0.18,
        *[0.6] * with_renal_term,
        -2.5,
        -1.4,
    ]
    p = fit_individuals(
        y, lambda p, eta: profile(*p[:3], p[3] * with_renal_term, eta), lambda p, f: np.exp(p[-2]), start, 1, 3
    )
    estimates = dict(zip(["tcl", "tv", "bsex", "bcrcl"], p[:-2], strict=False))
    estimates |= {"add.err": np.exp(p[-2]), "sd(eta.cl)": np.exp(p[-1])}
    design = {"times": times, "dose": DOSE, "population": cohort}
    return adm.Study.from_model(name, renal_model(with_renal_term), estimates=estimates, **design)


def equal_structures(rng):
    papers = [("normal", 260, 95, 0.15, False), ("mild", 210, 62, 0.35, True), ("moderate", 180, 38, 0.15, False)]
    return renal_model(True), [renal_paper(*paper, rng) for paper in papers]


def compartments(p, eta, times):
    """One compartment from (tcl, tv), or two from (tcl, tv, tq, tvp)."""
    cl, v = np.exp(p[0] + eta[..., :1]), np.exp(p[1] + eta[..., 1:])
    if len(p) == 2:
        return DOSE / v * np.exp(-cl / v * times)
    back, total = np.exp(p[2] - p[3]), (cl + np.exp(p[2])) / v + np.exp(p[2] - p[3])
    gap = np.sqrt(total**2 - 4 * cl / v * back)
    fast, slow = (total + gap) / 2, (total - gap) / 2
    return DOSE / v / gap * ((fast - back) * np.exp(-fast * times) + (back - slow) * np.exp(-slow * times))


def one_into_two(rng):
    ini = "tcl <- log(5); tv <- log(20); prop.sd <- 0.15; eta.cl ~ 0.09; eta.v ~ 0.04"
    body = "cl <- exp(tcl + eta.cl); v <- exp(tv + eta.v); {}cp <- linCmt(); cp ~ prop(prop.sd)"
    one = model_of(ini, body.format(""))
    two = model_of(ini + "; tq <- log(8); tvp <- log(40)", body.format("q <- exp(tq); vp <- exp(tvp); "))
    truth, sources = np.log([5, 20, 8, 40]), []
    papers = ("one", one, 200, [1, 4, 8, 12], np.log([7, 40])), ("two", two, 40, [0.25, 0.5, 1, 2, 4, 8, 12, 24], truth)
    for name, model, n, times, start in papers:
        y = compartments(truth, rng.normal(0, [0.3, 0.2], (n, 2)), np.array(times)) * rng.normal(
            1, 0.15, (n, len(times))
        )

        def predict(p, eta, times=times):
            return compartments(p[:-3], eta, np.array(times))

        p = fit_individuals(y, predict, lambda p, f: np.exp(p[-3]) * f, [*start, -1.5, -1.6, -2.2], 2, 3)
        estimates = dict(zip(["tcl", "tv", "tq", "tvp"], p[:-3], strict=False))
        estimates |= dict(zip(["prop.sd", "sd(eta.cl)", "sd(eta.v)"], np.exp(p[-3:]), strict=True))
        sources.append(adm.Study.from_model(name, model, n=n, times=times, dose=DOSE, estimates=estimates))
    return two, sources


SCENARIOS = {"equal structures": equal_structures, "one into two": one_into_two}


def one(job):
    model, sources = SCENARIOS[job[0]](np.random.default_rng([len(job[0]), job[1]]))
    table = adm.Analysis(model, sources, between=None, integration=adm.GaussHermite(5)).fit("map").summary()
    rows = table[["estimate", "lower", "upper"]].T.to_dict("list")
    return {name: [value, *rows[name]] for name, value in model.parameters.items()}


def main(trials=300, processes=2):
    jobs = [(name, trial) for trial in range(int(trials)) for name in SCENARIOS]
    results = resumable.run("published_models", one, jobs, int(processes))
    print("| scenario | parameter | trials | bias, % | coverage, % |\n|---|---|---|---|---|")
    for scenario in SCENARIOS:
        done = [result for job, result in results.items() if job[0] == scenario]
        for name, percent in resumable.coverage(done).items():
            truth, estimate = np.array([trial[name][:2] for trial in done]).T
            ratio = np.exp(estimate - truth) if name[0] == "t" else (estimate / truth) ** (0.5 if name[0] == "V" else 1)
            low = " (below 90)" * int(resumable.significantly_below_90(percent, len(done)))
            row = (
                scenario,
                name.replace("V(", "sd("),
                len(done),
                f"{100 * ratio.mean() - 100:+.1f}",
                f"{percent:.1f}{low}",
            )
            print("|", " | ".join(map(str, row)), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
