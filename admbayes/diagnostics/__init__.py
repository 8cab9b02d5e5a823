"""The numbers behind every check. Nothing here draws."""
