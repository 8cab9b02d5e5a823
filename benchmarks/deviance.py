"""Residual deviance and DIC on simulated summaries, and how often a true model's covariances get a star.

python benchmarks/deviance.py              # everything
python benchmarks/deviance.py nuts stars   # some of the parts: nuts, map, classic, ml, stars
"""

import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import simulated

# The method, the likelihood and the number of simulated sets for each of four designs.
FITS = {
    "nuts": ("nuts", "calibrated", 40),
    "map": ("map", "calibrated", 100),
    "classic": ("map", "classic", 100),
    "ml": ("ml", "classic", 100),
}
WITHOUT_ETA_CL = simulated.MODEL.replace("eta.cl ~ 0.09", "").replace(" + eta.cl", "")


def deviance(method, likelihood, replicates):
    def dic(studies, model):
        return simulated.fit(studies, method, model, likelihood=likelihood, delta=0).dic()

    for seed, (full, (count, n)) in enumerate(product((False, True), ((6, 12), (4, 100)))):
        rng = np.random.default_rng(seed)
        sets = [[simulated.study(rng, f"s{i}", n, full=full) for i in range(count)] for _ in range(replicates)]
        true = [dic(studies, simulated.MODEL) for studies in sets]
        wins = [true[i].dic < dic(sets[i], WITHOUT_ETA_CL).dic for i in range(replicates // 5)]
        ratios = [x.residual_deviance / x.data_points for x in true]
        print(
            f"{method}, {likelihood}, {count} x {n}, {'covariance' if full else 'SDs'}: deviance per point",
            f"{np.mean(ratios):.2f} ± {np.std(ratios) / replicates**0.5:.2f}, pD {np.mean([x.pd for x in true]):.1f},",
            f"DIC prefers the truth in {sum(wins)} of {len(wins)}",
            flush=True,
        )


def stars():
    for omega, n in ((0.3, 12), (0.3, 100), (0.6, 100)):
        rng = np.random.default_rng(2)
        studies = [simulated.study(rng, f"s{i}", n, full=True, truth={"omega": omega}) for i in range(500)]
        fit = simulated.fit(studies, "ml")
        fourth, normal = ((fit.covariances(se=se)["z"].abs() > 1.96).mean() for se in ("fourth-moment", "normal"))
        print(f"omega {omega}, n {n}: {fourth:.1%} of cells starred, and {normal:.1%} under normal theory", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or [*FITS, "stars"]:
        stars() if part == "stars" else deviance(*FITS[part])
