"""What a model, or a fit, says about regimens and trials that nobody has run."""
