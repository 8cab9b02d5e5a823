"""A fit written out for people: tables, figures and one HTML page."""
