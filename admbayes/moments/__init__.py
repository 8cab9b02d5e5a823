"""A model and a design become moments or simulated subjects."""
