"""Bayesian population PK/PD and meta-analysis from published summaries."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # what editors and type checkers see of `_HOMES`
    from admbayes.analyses.comparison import compare as compare
    from admbayes.analyses.network import Network as Network
    from admbayes.analyses.population import Analysis as Analysis
    from admbayes.analyses.prediction.dosing import Target as Target
    from admbayes.analyses.prediction.trials import simulate_study as simulate_study
    from admbayes.analyses.regression import MetaRegression as MetaRegression
    from admbayes.analyses.storage import load as load
    from admbayes.errors import AdmbayesWarning as AdmbayesWarning
    from admbayes.errors import InputError as InputError
    from admbayes.evidence.dose import Dose as Dose
    from admbayes.evidence.effect_sizes import effect_sizes as effect_sizes
    from admbayes.evidence.examples import example_data as example_data
    from admbayes.evidence.individuals import summarise_individuals as summarise_individuals
    from admbayes.evidence.margins import Binary as Binary
    from admbayes.evidence.margins import Categorical as Categorical
    from admbayes.evidence.margins import LogNormal as LogNormal
    from admbayes.evidence.margins import Normal as Normal
    from admbayes.evidence.population import Population as Population
    from admbayes.evidence.reader import read_studies as read_studies
    from admbayes.evidence.studies import Studies as Studies
    from admbayes.evidence.study import Study as Study
    from admbayes.integration.rules import FirstOrder as FirstOrder
    from admbayes.integration.rules import GaussHermite as GaussHermite
    from admbayes.integration.rules import Sobol as Sobol
    from admbayes.integration.rules import SparseGrid as SparseGrid
    from admbayes.model.library import library_model as library_model
    from admbayes.model.model import Model as Model
    from admbayes.model.parser import parse_model as parse_model
    from admbayes.model.parser import read_model as read_model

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
