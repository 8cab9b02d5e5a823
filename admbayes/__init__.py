"""Bayesian population PK/PD and meta-analysis from published summaries."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each name is imported on first use, so that reading a table or asking for help never waits for PyMC.
_HOMES = {
    "AdmbayesWarning": "errors",
    "InputError": "errors",
    "Model": "model.model",
    "parse_model": "model.parser",
    "read_model": "model.parser",
    "library_model": "model.library",
    "Dose": "evidence.dose",
    "Study": "evidence.study",
    "read_studies": "evidence.reader",
    "Studies": "evidence.studies",
    "summarise_individuals": "evidence.individuals",
    "Population": "evidence.population",
    "Binary": "evidence.margins",
    "Categorical": "evidence.margins",
    "LogNormal": "evidence.margins",
    "Normal": "evidence.margins",
    "FirstOrder": "integration.rules",
    "GaussHermite": "integration.rules",
    "Sobol": "integration.rules",
    "SparseGrid": "integration.rules",
    "Analysis": "analyses.population",
    "simulate_study": "analyses.prediction.trials",
    "Target": "analyses.prediction.dosing",
    "Network": "analyses.network",
    "MetaRegression": "analyses.regression",
    "effect_sizes": "evidence.effect_sizes",
    "example_data": "evidence.examples",
    "compare": "analyses.comparison",
    "load": "analyses.storage",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'admbayes' has no attribute {name!r}")
    return getattr(import_module(f"admbayes.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
