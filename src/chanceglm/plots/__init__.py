"""Plots, drawn with matplotlib (the `plot` extra). Each takes an optional `ax` and returns the Axes."""

from chanceglm.plots.search import plot_convergence, plot_trajectory

__all__ = ["plot_convergence", "plot_trajectory"]
