"""Small quadratic programs against Clarabel, and the factors and updates that they use against their definitions."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from chanceglm.linalg.elastic import solve_elastic
from chanceglm.linalg.quadratic import cholesky, onto_rows, secant_update, solve_quadratic

PRECISE = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11}


def drawn(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(8, 5))
    return root.T @ root, 5 * rng.normal(size=5), rng.normal(size=(12, 5)), rng.random(12)


@pytest.mark.parametrize("seed", range(4))
def test_hard_rows(seed):
    (hessian, gradient, rows, slacks), d = drawn(seed), cp.Variable(5)
    held = rows @ d + slacks >= 0
    cp.Problem(cp.Minimize(gradient @ d + cp.quad_form(d, hessian) / 2), [held]).solve("CLARABEL", **PRECISE)
    step, multipliers = solve_quadratic(cholesky(hessian), gradient, rows, slacks)
    assert_allclose(step, d.value, atol=1e-6)
    assert_allclose(multipliers, held.dual_value, atol=1e-5)


def test_rows_that_conflict_give_no_step():
    assert solve_quadratic(np.eye(1), np.zeros(1), np.array([[1.0], [-1.0]]), np.array([-1.0, 0.0])) is None


@pytest.mark.parametrize("seed", range(4))
def test_rows_that_may_be_broken_at_a_price(seed):
    (hessian, gradient, rows, cost), d, excess = drawn(seed), cp.Variable(5), cp.Variable(12, nonneg=True)
    margins = np.cos(np.arange(12))
    held = margins + rows @ d + excess >= 0
    objective = gradient @ d + cp.quad_form(d, hessian) / 2 + cost @ excess
    cp.Problem(cp.Minimize(objective), [held]).solve("CLARABEL", **PRECISE)
    step, multipliers = solve_elastic(hessian, gradient, rows, margins, cost, 1.0, 1.0)
    assert_allclose(step, d.value, atol=1e-6)
    assert_allclose(multipliers, held.dual_value, atol=1e-5)


def test_a_singular_matrix_is_damped_and_an_indefinite_one_refused():
    factor = cholesky(np.ones((2, 2)))
    assert_allclose(factor.T @ factor, np.ones((2, 2)), atol=1e-12)
    assert cholesky(np.diag([1.0, -1.0])) is None


def test_the_secant_update_fits_a_plausible_change_and_ignores_a_wild_one():
    hessian, step, _, _ = drawn(0)
    change = 1.2 * hessian @ step + 0.1
    assert_allclose(secant_update(hessian, step, change) @ step, change)
    assert secant_update(hessian, step, 10 * change) is hessian


def test_a_step_is_projected_onto_its_rows():
    assert_allclose(onto_rows(np.eye(2), np.array([1.0, 0.0]), np.ones((1, 2)), np.array([-2.0])), [1.5, 0.5])
