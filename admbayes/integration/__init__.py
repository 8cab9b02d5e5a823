"""Rules over random effects and covariates, and the strata of a published model."""
