"""What papers report, as plain descriptions."""
