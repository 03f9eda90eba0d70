"""Outliers, constants and uneven weights make an objective large. They must not blur the coefficients."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.linear_model import LogisticRegression

import chanceglm as cg
from chanceglm.backends.native import NativeBackend

W, B, T = cg.Variable(3, name="w"), cg.Variable(name="b"), cg.Variable(name="t")


def regression(rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 3))
    return X, X @ [1.0, -2.0, 0.5] + rng.normal(size=rows)


def with_outliers(y, size):
    return np.where(np.arange(len(y)) % 9 == 0, size, y)


def coefficients(objective, constraints=(), backend="auto"):
    solution = cg.Problem(objective, constraints).solve(backend)
    assert solution.status == "optimal"
    return np.append(solution[W], solution[B])


def quantile_fit(X, y, level, weights=1.0):
    """The multipliers of the dual program, by HiGHS."""
    design, bounds = np.column_stack([X, np.ones(len(y))]), np.outer(weights * np.ones(len(y)), [level - 1, level])
    return -linprog(-y, A_eq=design.T, b_eq=np.zeros(4), bounds=bounds, method="highs-ipm").eqlin.marginals


# Neither loss feels how far out a row is, so outliers of 100 give the reference for any size.
@pytest.mark.parametrize("size", [1e2, 1e5, 1e8, -1e8])
@pytest.mark.parametrize("rows", [400, 10_500])
def test_median_regression(rows, size, for_kinks):
    X, y = regression(rows)
    expected = quantile_fit(X, with_outliers(y, 100 * np.sign(size)), 0.5)
    loss = cg.Quantile(0.5).loss(with_outliers(y, size), X @ W + B)
    assert_allclose(coefficients(loss, [], for_kinks[0]), expected, atol=1e-3)


@pytest.mark.parametrize("shortcuts", [True, False])
@pytest.mark.parametrize("size", [1e2, 1e5, -1e8])
def test_huber_regression(size, shortcuts):
    (X, y), v = regression(400), cp.Variable(4)
    residuals = X @ v[:3] + v[3] - with_outliers(y, 100 * np.sign(size))
    cp.Problem(cp.Minimize(cp.sum(cp.huber(residuals, 1.345))), [v[1] >= -1.5]).solve("CLARABEL")
    loss = cg.Huber().loss(with_outliers(y, size), X @ W + B)
    assert_allclose(coefficients(loss, [W[1] >= -1.5], NativeBackend(shortcuts)), v.value, atol=1e-4)


def test_huber_regression_on_targets_far_wider_than_its_knee():
    X, y = regression(301)
    found = coefficients(cg.Huber().loss(1e6 * y, X @ W + B))
    assert_allclose(found / 1e6, quantile_fit(X, y, 0.5), atol=1e-4)


@pytest.mark.parametrize("rows", [400, 10_500])
def test_a_quantile_that_lies_among_the_outliers(rows):
    X, y = regression(rows)
    y = with_outliers(y, 1e8)
    solution = cg.Problem(cg.Quantile(0.9).loss(y, X @ W + B)).solve()
    residuals = y - np.column_stack([X, np.ones(rows)]) @ quantile_fit(X, y / 1e8, 0.9) * 1e8
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(residuals @ (0.9 - (residuals < 0)), rel=1e-6)


@pytest.mark.parametrize("backend", ["native", "clarabel"])
def test_a_constant_in_the_objective_moves_no_coefficient(backend):
    X, y = regression(400)
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(X, y > 0)
    found = coefficients(cg.Binomial().loss(y > 0, X @ W + B) + 1e12, backend=backend)
    assert_allclose(found, np.append(peer.coef_, peer.intercept_), atol=1e-3)


@pytest.mark.parametrize("rows", [2000, 14_000])
def test_weights_that_span_many_powers_of_ten(rows):
    (X, y), weights = regression(rows), np.exp(4 * np.random.default_rng(1).normal(size=rows))
    found = coefficients(cg.Quantile(0.3).loss(y, X @ W + B, weights=weights), backend="native")
    assert_allclose(found, quantile_fit(X, y, 0.3, weights), atol=1e-3)


@pytest.mark.parametrize("intercept", [0.0, B])
def test_a_ray_shows_beside_huge_squares(intercept):
    X, y = regression(50)
    with pytest.raises(cg.UnboundedError, match="in t;"):
        cg.Problem(cg.sum_squares(y + 1e7 - X @ W - intercept) - T, [T >= 1e7]).solve()


@pytest.mark.parametrize("backend", ["auto", "native"])
def test_bounds_that_cross_by_a_billionth_of_their_size(backend):
    with pytest.raises(cg.InfeasibleError):
        cg.Problem(T, [T >= 1e9 + 1, T <= 1e9]).solve(backend)
