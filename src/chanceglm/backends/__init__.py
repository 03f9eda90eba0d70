"""Solvers of a Program."""
