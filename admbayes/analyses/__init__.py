"""The three kinds of analysis and their fits."""
