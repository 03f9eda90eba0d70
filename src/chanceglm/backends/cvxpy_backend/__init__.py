"""Clarabel, ECOS, SCS and any other solver that cvxpy can call."""

from chanceglm.backends.cvxpy_backend.backend import CvxpyBackend

__all__ = ["CvxpyBackend"]
