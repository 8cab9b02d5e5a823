"""Network meta-analysis."""

from admbayes.analyses.network.analysis import Network

__all__ = ["Network"]
