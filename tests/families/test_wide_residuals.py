"""Users' losses that bend only near their minimiser, on targets in large units, against Clarabel by hand."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, ndtri

import chanceglm as cg


class LogCosh(cg.Family):
    band = (1.0, 1.0)

    def value(self, y, eta):
        return np.logaddexp(y - eta, eta - y)

    def derivatives(self, y, eta):
        slope = np.tanh(eta - y)
        return slope, 1 - slope**2


class SmoothQuantile(cg.Family):
    def value(self, y, eta):
        return 0.9 * (y - eta) + np.logaddexp(0, eta - y)

    def derivatives(self, y, eta):
        below = expit(eta - y)
        return below - 0.9, below * (1 - below)


class Counts(cg.Family):
    def value(self, y, eta):
        return np.exp(eta) - y * eta

    def derivatives(self, y, eta):
        return np.exp(eta) - y, np.exp(eta)


def by_hand(family, residuals, unit):
    """The loss of unit * residuals, over the unit."""
    if family is LogCosh:
        return cp.sum(cp.log_sum_exp(unit * cp.vstack([residuals, -residuals]), axis=0)) / unit
    return cp.sum(0.9 * residuals + cp.logistic(-unit * residuals) / unit)


@pytest.mark.parametrize("is_banded", [False, True])
@pytest.mark.parametrize(("unit", "shift"), [(1, 10), (1, 1e4), (50, 150), (1e3, 0)])
@pytest.mark.parametrize("family", [LogCosh, SmoothQuantile])
def test_targets_in_any_units(family, unit, shift, is_banded):
    rng = np.random.default_rng(0)
    X, S = rng.normal(size=(150, 4)), rng.uniform(0.1, 0.3, (150, 4))
    y, w, b = X @ [1.0, -2.0, 0.5, 0.0] + rng.normal(size=150), cg.Variable(4), cg.Variable()
    band = cg.Prob(abs(cg.Normal(X, std=S).noise @ w) <= 0.6 * unit) >= 0.95
    solution = cg.Problem(family().loss(unit * y + shift, X @ w + b), [band] * is_banded).solve()

    v, c = cp.Variable(4), cp.Variable()
    their_band = ndtri(0.975) * cp.norm(S @ cp.diag(v), axis=1) <= 0.6
    optimum = cp.Problem(cp.Minimize(by_hand(family, y - X @ v - c, unit)), [their_band] * is_banded).solve("CLARABEL")
    assert solution.status == "optimal"
    assert solution.objective / unit == pytest.approx(optimum, rel=1e-6)
    assert_allclose(solution[w] / unit, v.value, atol=1e-3)


def test_the_default_start_is_each_rows_minimiser():
    y = np.array([-1e6, 0.0, 3.0, 1e4])
    assert_allclose(LogCosh().start(y), y)
    assert_allclose(SmoothQuantile().start(y), y + np.log(9), atol=1e-5)
    assert_allclose(Counts().start(np.array([0.0, 0.5, 1e9])), [0.0, np.log(0.5), np.log(1e9)], atol=1e-8)
