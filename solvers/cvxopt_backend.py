"""CVXOPT's own solvers, with no cvxpy between."""

from chanceglm.backends.registry import get_backend

backend = get_backend("cvxopt")
