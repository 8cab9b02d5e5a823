"""One population PK/PD model fitted to published profiles and published models."""

from admbayes.analyses.population.analysis import Analysis

__all__ = ["Analysis"]
