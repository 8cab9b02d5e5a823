"""The reference cases, for tests and benchmarks."""

import json
from pathlib import Path

import numpy as np

import admbayes as adm

FOLDER = Path(__file__).parent / "population" / "cases"
NAMES = sorted(path.stem for path in FOLDER.glob("*.json"))


def load(name):
    """The peer's figures, the model and the studies."""
    case = json.loads((FOLDER / f"{name}.json").read_text())
    studies = [
        adm.Study(
            entry["name"],
            **{key: entry[key] for key in ("n", "times", "mean", "output")},
            dose=[adm.Dose(**dose) for dose in entry["doses"]],
            denominator="n",
            **({"cov": entry["cov"]} if "cov" in entry else {"sd": np.sqrt(entry["var"])}),
        )
        for entry in case["studies"]
    ]
    return case, adm.read_model(FOLDER / f"{name}.R"), studies


def our_name(name, rows):
    """The summary's name for one of the peer's estimates."""
    if name in rows:
        return name
    return f"V({name})" if f"V({name})" in rows else next(row for row in rows if row.startswith("cov("))


def numerical_gradient(function, values, step=1e-5):
    moves = np.diag(step * np.maximum(np.abs(values), 0.05))
    return np.array([(function(values + move) - function(values - move)) / (2 * move.sum()) for move in moves])
