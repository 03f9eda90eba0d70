"""Backends for the tests of the verifier."""

import pytest

import chanceglm as cg
from chanceglm.backends.registry import get_backend


def installed(*names):
    """A test parameter for each backend, which is skipped where that backend is missing."""
    reasons = {name: get_backend(name).missing() for name in names}
    return [pytest.param(name, marks=pytest.mark.skipif(bool(why), reason=why or "")) for name, why in reasons.items()]


CONVEX = installed("native", "clarabel", "scs", "ecos", "cvxopt")


class Fixed(cg.Backend):
    """Gives back its starting point, and calls it optimal."""

    name = "fixed"

    def solve(self, program, *, tol, time_limit, start):
        return cg.Result("optimal", start, iterations=1, message="as given")
