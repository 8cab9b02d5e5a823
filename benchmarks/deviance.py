"""Residual deviance, DIC and covariance stars on simulated summaries: python benchmarks/deviance.py [REPLICATES]."""

import sys
import warnings
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import simulated

CASES = [("nuts", "calibrated"), ("map", "calibrated"), ("map", "classic"), ("ml", "classic")]
WRONG = simulated.MODEL.replace("eta.v ~ 0.04", "").replace(" + eta.v", "")


def main(replicates):
    print("spread  studies x n  method  likelihood  deviance / points   pD  DIC prefers the truth")
    for full in (False, True):
        for count, n in ((6, 12), (4, 100)):
            rng = np.random.default_rng(1)
            sets = [[simulated.study(rng, f"s{i}", n, full=full) for i in range(count)] for _ in range(replicates)]
            for method, likelihood in CASES:
                true, wrong = (
                    [simulated.fit(studies, method, model, likelihood=likelihood, delta=0).dic() for studies in some]
                    for model, some in ((simulated.MODEL, sets), (WRONG, sets[: replicates // 4]))
                )
                ratios = [x.residual_deviance / x.data_points for x in true]
                print(
                    f"{'cov' if full else 'SDs':7} {count} x {n:<8} {method:7} {likelihood:11}",
                    f"{np.mean(ratios):.2f} ± {np.std(ratios) / replicates**0.5:.2f}       ",
                    f"{np.mean([x.pd for x in true]):4.1f}  {sum(a.dic < b.dic for a, b in zip(true, wrong, strict=False))}",
                    f"of {len(wrong)}",
                    flush=True,
                )
    print("omega  n    cells starred: fourth-moment  normal")
    for omega, n in ((0.3, 12), (0.3, 100), (0.6, 100)):
        rng = np.random.default_rng(2)
        studies = [simulated.study(rng, f"s{i}", n, full=True, truth={"omega": omega}) for i in range(300)]
        fit = simulated.fit(studies, "ml")
        starred = [(fit.covariances(se=se)["z"].abs() > 1.96).mean() for se in ("fourth-moment", "normal")]
        print(f"{omega}    {n:<4} {starred[0]:28.1%} {starred[1]:7.1%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 40)
