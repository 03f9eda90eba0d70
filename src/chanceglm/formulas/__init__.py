"""Models from a formula and a table, and their saved form."""
