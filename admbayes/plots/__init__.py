"""One panel a file, drawn from public tables."""
