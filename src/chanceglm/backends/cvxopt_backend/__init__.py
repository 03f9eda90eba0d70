"""CVXOPT's own solvers, called without cvxpy."""

from chanceglm.backends.cvxopt_backend.backend import CvxoptBackend

__all__ = ["CvxoptBackend"]
