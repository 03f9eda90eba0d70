"""GLM families: a loss per row, and what follows from it."""
