"""Numbers of very different sizes in one problem: idle bounds, rounding noise, tiny coefficients, distant columns."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import optimize, stats

import chanceglm as cg
from tests.model.support import CONVEX

pytestmark = pytest.mark.filterwarnings("error::chanceglm.AccuracyWarning")

W, T, B = cg.Variable(2, name="w"), cg.Variable(name="t"), cg.Variable(name="b")
RNG = np.random.default_rng(8)
X = RNG.normal(size=(70, 2))
Y = X @ [1.2, 0.7] + RNG.normal(size=70)
Z90 = stats.norm.ppf(0.9)


def optimum(objective, constraints=(), backend="auto"):
    solution = cg.Problem(objective, constraints).solve(backend)
    assert solution.status == "optimal"
    return solution


@pytest.mark.parametrize("backend", CONVEX)
@pytest.mark.parametrize(
    "idle",
    [1e9 * W <= 1e11, W >= -1e13, 1e-9 * W <= 1e-6, cg.norm(1e7 * W) <= 1e12],
    ids=["large units", "far", "small units", "ball"],
)
def test_an_idle_bound_leaves_a_chance_constraint_on(idle, backend):
    rows, w = np.array([[1.0, 0.5], [0.2, 1.0]]), cp.Variable(2)
    by_hand = cp.Problem(cp.Minimize(cp.sum_squares(Y - X @ w) / 2), [rows @ w + Z90 * 0.4 * cp.norm(w) <= [0.8, 0.7]])
    cap = cg.Prob(cg.Normal(rows, std=0.4) @ W <= [0.8, 0.7]) >= 0.9
    solution = optimum(cg.Gaussian().loss(Y, X @ W), [cap, idle], backend)
    assert solution.objective == pytest.approx(by_hand.solve("CLARABEL"), rel=1e-6)
    assert stats.norm.cdf([0.8, 0.7], rows @ solution[W], 0.4 * np.linalg.norm(solution[W])).min() >= 0.9
    with pytest.raises(cg.InfeasibleError):
        optimum(cg.Gaussian().loss(Y, X @ W), [cap, idle, W[0] >= 0.8, W[1] >= 0], backend)


@pytest.mark.parametrize("backend", CONVEX)
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_signs_on_columns_in_odd_units(unit, backend):
    y = Y - 1.4 * X[:, 1]
    expected = optimize.nnls(X, y)[0]
    solution = optimum(cg.Gaussian().loss(y, unit * X @ W), [W >= 0], backend)
    assert expected[1] == 0 <= solution[W][1]
    assert_allclose(unit * solution[W], expected, atol=1e-3)


@pytest.mark.parametrize("backend", ["auto", "linprog", *CONVEX])
def test_rounding_noise_where_zeros_belong(backend):
    for seed in range(3):
        rng, x = np.random.default_rng(seed), cg.Variable(6)
        A = rng.normal(size=(9, 6)) * (rng.random((9, 6)) < 0.4)
        A[:2] = np.eye(6)[:2]
        bounds, costs = np.r_[0, 0, rng.uniform(0.5, 1, 7)], -rng.uniform(0.5, 1, 6)
        expected = optimize.linprog(costs, A, bounds, bounds=(0, 3)).fun
        noisy = A + (A == 0) * 1e-17 * rng.normal(size=A.shape)
        solution = optimum(costs @ x, [noisy @ x <= bounds, cg.between(0, x, 3)], backend)
        assert solution.objective == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("backend", CONVEX)
def test_a_spread_that_is_only_rounding_noise(backend):
    rows = cg.Normal(np.eye(2), std=[[1e-17, 3e-17], [0.0, 0.5]])
    solution = optimum(-W.sum(), [cg.Prob(rows @ W <= [2, 1]) >= 0.9], backend)
    assert_allclose(solution[W], [2, 1 / (1 + 0.5 * Z90)], rtol=1e-5)


@pytest.mark.parametrize("backend", ["auto", "native"])
@pytest.mark.parametrize("far", [1e7, 1e10, 1e12])
class TestFarApart:
    def test_a_tiny_coefficient_bounds_the_problem(self, far, backend):
        for row in (W @ [1 / far, 1] <= 3, cg.norm(W * [1 / far, 1]) <= 3):
            assert optimum(-W[0], [row, W >= 0, W.sum() >= 5], backend).objective == pytest.approx(-3 * far)

    def test_a_tiny_coefficient_makes_it_feasible(self, far, backend):
        assert optimum(W[0], [W @ [1 / far, 1] >= 3, W[1] <= 1, W.sum() >= 5], backend)[W][0] == pytest.approx(2 * far)

    def test_a_tiny_cost_counts_over_a_long_way(self, far, backend):
        assert optimum(T + B / far, [T >= 2, -5 * far <= B, B <= T], backend).objective == pytest.approx(-3)

    def test_a_tiny_cost_without_a_bound_is_unbounded(self, far, backend):
        with pytest.raises(cg.UnboundedError):
            optimum(T + B / far, [T >= 2, B <= T], backend)

    def test_a_distant_variable_blurs_no_other(self, far, backend):
        rules = [far <= B, T <= B, cg.norm(W - [5, 12]) <= T, W <= 0]
        assert optimum(T, rules, backend).objective == pytest.approx(13)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_timestamps_with_too_few_digits_are_refused(form):
    ticks, slopes = np.arange(70) * 5, cg.Variable(2, labels=["dose", "when"])
    design = form(np.column_stack([X[:, 0], 1.7e15 + ticks]))
    with pytest.raises(ValueError, match=r"when.*centre it"):
        optimum(cg.Gaussian().loss(Y + ticks / 100, design @ slopes + B))


def test_timestamps_with_enough_digits_are_fitted():
    seconds = np.random.default_rng(0).integers(0, 400, 70)
    y = Y + seconds / 100
    solution = optimum(cg.Gaussian().loss(y, (1.7e9 + seconds) * T + B))
    assert solution[T] == pytest.approx(np.polyfit(seconds, y, 1)[0], rel=1e-5)
    assert solution.remarks == ()


@pytest.mark.parametrize("backend", ["auto", "clarabel"])
def test_a_column_that_is_set_aside_is_named(backend):
    names, design = ["left", "right", "total"], np.column_stack([X, X.sum(axis=1)])
    slopes = cg.Variable(3, labels=names)
    solution = optimum(cg.Gaussian().loss(Y, design @ slopes), backend=backend)
    (remark,) = solution.remarks
    assert [name in remark for name in names] == list(solution[slopes] == 0)
    assert np.count_nonzero(solution[slopes]) == 2
    assert_allclose(design @ solution[slopes], X @ np.linalg.lstsq(X, Y)[0], atol=1e-4)
    assert optimum(cg.Gaussian().loss(Y, design @ slopes) + cg.sum_squares(slopes), backend=backend).remarks == ()
