"""Priors, the optimiser, NUTS and the covariance step, for every kind of analysis."""
