"""Draw the pictures of diagnostics.md: python docs/images/draw_diagnostics.py"""

import io
import sys
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[1] / "tests"))
import renal  # noqa: E402
import simulated  # noqa: E402


def save(name, figure):
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png", dpi=85)
    Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(HERE / f"{name}.png", optimize=True)


warnings.simplefilter("ignore")
wrong_error = renal.fitted("proportional").plot(["mean", "cov", "resid"])
save("mean", wrong_error["mean_normal"])
save("covariance", wrong_error["cov_normal"])
save("resid_pred", wrong_error["resid_pred"])
save("covariate_effect", renal.fitted("true", "nuts", True).plot("covariate")["covariate_effect"])
save("covariate_resid", renal.fitted("no renal").plot("covariate")["covariate_resid"])
save("subgroups", renal.fitted("no sex").plot_subgroups("SEX")["subgroups_SEX"])
rng = np.random.default_rng(0)
studies = [simulated.study(rng, f"Study {i}", 12 + 8 * i) for i in range(1, 12)]
studies.append(simulated.study(rng, "Study 12", factor=np.array([1, 1, 0.75, 1, 1, 1])))
save("leverage", simulated.fit(studies, between="auto").plot("leverage")["leverage"])
