"""Compiled code: node-wise expressions, solvers, reductions and scores."""
