"""The renal example of admixr2's article on diagnostic plots: three published models, by creatinine clearance."""

import json
from functools import cache
from pathlib import Path

import pandas as pd

import admbayes as adm

FOLDER = Path(__file__).parent / "diagnostics" / "renal"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
TRUE = (FOLDER / "model.R").read_text()
MODELS = {
    "true": TRUE,
    "proportional": TRUE.replace("add.err <- 0.08", "prop.sd <- c(0, 0.1)").replace("add(add.err)", "prop(prop.sd)"),
    "no renal": TRUE.replace("bcrcl <- 0.6", "").replace(" * (CRCL / 90)^bcrcl", ""),
    "no sex": TRUE.replace("bsex <- 0.18", "").replace(" + bsex * SEX", ""),
}


def sources(marginal=False):
    """With `marginal`, two of the papers held the renal exponent fixed, as the article draws them."""
    design = {"dose": 200, "times": [0.5, 2, 8, 24]}
    cohort = adm.parse_model(TRUE.replace("bcrcl <- 0.6", "bcrcl <- fix(0.6)") if marginal else TRUE)
    normal, moderate = (
        adm.Study.from_model(name, cohort, population=pd.read_csv(FOLDER / f"{name}_cohort.csv"), **design)
        for name in ("normal", "moderate")
    )
    table = adm.Population(
        WT=adm.LogNormal(median=76, sdlog=0.198), CRCL=adm.LogNormal(median=62, sdlog=0.05), SEX=adm.Binary(0.5)
    )
    design |= {"n": 210, "population": table, "ranges": {"CRCL": (50, 75)}, "strata_nodes": 1}
    return [normal, adm.Study.from_model("mild", adm.parse_model(TRUE), **design), moderate]


@cache
def fitted(model="true", method="ml", marginal=False):
    analysis = adm.Analysis(adm.parse_model(MODELS[model]), sources(marginal))
    return analysis.fit(method, seed=1, draws=300, chains=2, progress=False)
