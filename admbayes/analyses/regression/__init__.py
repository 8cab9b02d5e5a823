"""Meta-regression on effect sizes."""

from admbayes.analyses.regression.analysis import MetaRegression

__all__ = ["MetaRegression"]
