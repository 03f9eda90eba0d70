"""Kinked losses on many rows, screened or not, against HiGHS and Clarabel on problems written by hand."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.special import ndtri

import chanceglm as cg
from chanceglm.backends.native import NativeBackend, methods, screening
from chanceglm.backends.native.outcome import Outcome, Stop
from chanceglm.backends.native.task import Task

ROWS = 10_500


def designs(rng):
    normal = rng.normal(size=(ROWS, 4))
    return {
        "normal": normal,
        "heavy tails": rng.standard_t(1.5, (ROWS, 4)),
        "rare columns": 1.0 * (rng.random((ROWS, 4)) < [0.5, 0.01, 0.001, 0.0003]),
        "repeated column": normal[:, [0, 1, 2, 0]],
    }


def quantile_optimum(X, y, level, weights):
    """By the dual program: maximise y'a with [X 1]'a = 0 and (level - 1) weights <= a <= level weights."""
    design, bounds = np.column_stack([X, np.ones(len(y))]), np.outer(weights, [level - 1, level])
    return -linprog(-y, A_eq=design.T, b_eq=np.zeros(design.shape[1]), bounds=bounds, method="highs-ipm").fun


def clarabel_optimum(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve("CLARABEL")


@pytest.mark.parametrize("level", [0.5, 0.93])
@pytest.mark.parametrize("kind", ["normal", "heavy tails", "rare columns", "repeated column"])
def test_quantile_regression(kind, level, for_kinks):
    backend, method = for_kinks
    rng = np.random.default_rng(1)
    X, weights = designs(rng)[kind], rng.lognormal(size=ROWS)
    y = 50 + X @ [1.0, -2.0, 3.0, 0.5] + rng.standard_t(3, ROWS)
    w, b = cg.Variable(4), cg.Variable()
    solution = cg.Problem(cg.Quantile(level).loss(y, X @ w + b, weights=weights)).solve(backend)
    assert (solution.status, solution.method) == ("optimal", method)
    assert solution.objective == pytest.approx(quantile_optimum(X, y, level, weights), rel=1e-7)


def test_thousands_of_rows_tied_at_their_kinks(for_kinks):
    backend, _ = for_kinks
    rng = np.random.default_rng(2)
    X = 1.0 * (rng.random((ROWS, 3)) < 0.5)
    y, w, b = rng.poisson(1 + 2 * X[:, 0]).astype(float), cg.Variable(3), cg.Variable()
    solution = cg.Problem(cg.Quantile(0.5).loss(y, sp.csr_array(X) @ w + b)).solve(backend)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(quantile_optimum(X, y, 0.5, np.ones(ROWS)), rel=1e-7)


def test_least_absolute_deviations_are_not_taken_for_a_general_linear_program():
    rng = np.random.default_rng(3)
    X, y, w, b = rng.normal(size=(800, 3)), rng.standard_t(2, 800), cg.Variable(3), cg.Variable()
    solution = cg.Problem(cg.l1(y - X @ w - b)).solve()
    assert solution.backend == "native"
    assert solution.objective == pytest.approx(2 * quantile_optimum(X, y, 0.5, np.ones(800)), rel=1e-7)


def noisy_labels(seed, width):
    rng = np.random.default_rng(seed)
    X, S = rng.normal(size=(ROWS, width)), rng.uniform(0.02, 0.2, (ROWS, width))
    return X, S, 1.0 * (X @ np.linspace(2, -1, width) + rng.logistic(size=ROWS) > 0)


@pytest.mark.parametrize("width", [2, 4])
def test_a_hinge_with_errors_beside_other_constraints(width, for_kinks):
    backend, method = for_kinks
    X, S, y = noisy_labels(4, width)
    w, b, slack = cg.Variable(width), cg.Variable(), cg.Variable(ROWS)
    eta, penalty = cg.Normal(X, std=S) @ w + b, 20 * cg.l1(w)
    cap = cg.Prob(cg.Normal(np.eye(width)[0], std=0.3) @ w <= 1) >= 0.9
    margins = cg.Prob((2 * y - 1) * eta >= 1.5 - 2 * slack) >= 0.9
    at_level = cg.Problem(cg.Hinge().loss(y, eta, level=0.9) + penalty, [cap, b == 0.1]).solve(backend)
    with_slack = cg.Problem(2 * cg.sum(slack - 0.25) + penalty, [margins, cap, 4 * slack >= 1, b == 0.1]).solve(backend)

    v = cp.Variable(width)
    std = cp.norm(S @ cp.diag(v), axis=1)
    their_cap = v[0] + ndtri(0.9) * 0.3 * cp.norm(v) <= 1
    hinges = cp.sum(cp.pos(1 - cp.multiply(2 * y - 1, X @ v + 0.1) + ndtri(0.9) * std))
    optimum = clarabel_optimum(hinges + 20 * cp.norm1(v), [their_cap])
    for solution in (at_level, with_slack):
        assert (solution.status, solution.method) == ("optimal", method)
        assert solution.objective == pytest.approx(optimum, rel=1e-6)
        assert_allclose(solution[w], v.value, atol=1e-4)
        assert solution.rows(cap)["multiplier"].item() == pytest.approx(their_cap.dual_value, rel=1e-3)


def test_labels_that_carry_nothing_give_the_apex(for_kinks):
    backend, _ = for_kinks
    X, S, _ = noisy_labels(5, 3)
    y, w, b = 1.0 * (np.arange(ROWS) % 5 == 0), cg.Variable(3), cg.Variable()
    solution = cg.Problem(cg.Hinge().loss(y, cg.Normal(X, std=S) @ w + b, level=0.9)).solve(backend)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(2 * y.sum(), rel=1e-6)  # w = 0 and b = -1


@pytest.mark.parametrize("seed", range(3))
def test_two_cones_hold_against_thousands_of_rows_without_shortcuts(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(1.5, (ROWS, 5))
    y, w, b = 1.0 * (X @ np.full(5, 5.0) + rng.logistic(size=ROWS) > 0), cg.Variable(5), cg.Variable()
    cap = cg.Prob(cg.Normal(np.eye(5)[:2], std=0.3) @ w <= 0.4) >= 0.9
    solution = cg.Problem(cg.Hinge().loss(y, X @ w + b), [cap]).solve(NativeBackend(shortcuts=False))
    v, c = cp.Variable(5), cp.Variable()
    hinges = cp.sum(cp.pos(1 - cp.multiply(2 * y - 1, X @ v + c)))
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(
        clarabel_optimum(hinges, [v[:2] + ndtri(0.9) * 0.3 * cp.norm(v) <= 0.4]), rel=1e-6
    )


def test_conflicts_and_rays_are_still_named(for_kinks):
    backend, _ = for_kinks
    X, _, y = noisy_labels(6, 3)
    w, b, free = cg.Variable(3), cg.Variable(), cg.Variable(name="free")
    loss = cg.Hinge().loss(y, X @ w + b)
    with pytest.raises(cg.InfeasibleError):
        cg.Problem(loss, [w[0] >= 1, cg.norm(w) <= 0.5]).solve(backend)
    with pytest.raises(cg.UnboundedError, match="free"):
        cg.Problem(loss + 1e-3 * free, [free <= 0]).solve(backend)


def test_a_sweep_starts_from_the_last_answer(for_kinks):
    backend, _ = for_kinks
    X, S, y = noisy_labels(7, 3)
    w, b = cg.Variable(3), cg.Variable()
    eta = cg.Normal(X, std=S) @ w + b

    def at_level(level):
        return cg.Problem(cg.Hinge().loss(y, eta, level=level))

    path, cold = cg.sweep(at_level, [0.8, 0.81, 0.82, 0.83], backend), at_level(0.83).solve(backend)
    assert path[-1].objective == pytest.approx(cold.objective, rel=1e-7)
    assert path[-1].iterations < cold.iterations


def test_out_of_time_the_fit_to_the_sample_is_given():
    X, _, y = noisy_labels(8, 3)
    w, b = cg.Variable(3), cg.Variable()
    problem, calls = cg.Problem(cg.Hinge().loss(y, X @ w + b), [w[0] <= 0.5]), []

    def only_once(part):
        calls.append(part)
        return Outcome(Stop.TIME_LIMIT) if calls[1:] else methods.SMOOTHING.run(part)

    program = problem.compile()
    result = screening.solve(Task(program, 1e-6), only_once)
    assert result.stop is Stop.TIME_LIMIT
    assert min(slacks.min() for slacks in program.slacks(result.x)) > -1e-9
    assert program.objective(result.x) < 1.1 * problem.solve().objective


def test_out_of_time_a_rounded_fit_is_given():
    X, _, y = noisy_labels(8, 3)
    problem = cg.Problem(cg.Hinge().loss(y, X @ cg.Variable(3) + cg.Variable()))
    with pytest.warns(cg.AccuracyWarning, match="time limit"):
        solution = problem.solve(time_limit=0)
    assert (solution.status, solution.method) == ("feasible", methods.SMOOTHING.name)
    assert solution.objective < 1.5 * problem.solve().objective


@pytest.mark.parametrize("rows", [40, 3000])
def test_a_sweep_of_quantiles_lands_on_each_vertex(rows):
    rng = np.random.default_rng(9)
    X, w, b = rng.normal(size=(rows, 5)), cg.Variable(5), cg.Variable()
    y, levels = X[:, 0] + rng.standard_t(2, rows), [0.11, 0.13, 0.15, 0.87, 0.89]
    path = cg.sweep(lambda level: cg.Problem(cg.Quantile(level).loss(y, X @ w + b)), levels)
    for level, solution in zip(levels, path, strict=True):
        assert solution.method == methods.SMOOTHING.name
        assert solution.objective == pytest.approx(quantile_optimum(X, y, level, np.ones(rows)), rel=1e-10)
        assert np.count_nonzero(np.abs(y - X @ solution[w] - solution[b]) < 1e-9) == 6


def test_a_lasso_on_a_hinge_has_the_zeros_of_the_simplex_method():
    X, _, y = (part[:1500] for part in noisy_labels(10, 7))
    w, b = cg.Variable(7), cg.Variable()
    solution = cg.Problem(cg.Hinge().loss(y, X @ w + b) + 60 * cg.l1(w)).solve()
    signed = (2 * y - 1)[:, None] * np.column_stack([X, np.ones(1500)])
    margins, costs = sp.hstack([signed, -signed, sp.eye(1500)]), np.r_[[60] * 7, 0, [60] * 7, 0, [1] * 1500]
    parts = linprog(costs, A_ub=-margins, b_ub=-np.ones(1500), method="highs-ds").x
    expected = parts[:7] - parts[8:15]
    assert solution.method == methods.SMOOTHING.name
    assert_allclose(solution[w], expected, atol=1e-8)
    assert 0 < np.count_nonzero(solution[w]) == np.count_nonzero(expected) < 7


def test_steps_that_pass_through_the_apex_are_soon_given_up():
    X, S, y = (part[:3000] for part in noisy_labels(11, 10))
    w, b = cg.Variable(10), cg.Variable()
    solution = cg.Problem(cg.Hinge().loss(y, cg.Normal(X, std=20 * S) @ w + b, level=0.95)).solve()
    assert solution.objective == pytest.approx(2 * min(y.sum(), 3000 - y.sum()), rel=1e-6)
    assert solution.iterations < 40


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_repeated_rows_tie_under_a_lasso_and_a_ball(seed, is_warm):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(12, 6))[rng.integers(0, 12, 120)], rng.lognormal(0, 2, 120)
    y, w, b, lasso = np.round(X[:, 0] + rng.normal(size=120)), cg.Variable(6), cg.Variable(), 10.0 ** (seed % 3)
    problem = cg.Problem(cg.Quantile(0.1).loss(y, X @ w + b, weights=weights) + lasso * cg.l1(w), [cg.norm(w) <= 0.5])
    solution = problem.solve(start={w: rng.normal(size=6)} if is_warm else None)
    v, c = cp.Variable(6), cp.Variable()
    pinball = weights @ cp.maximum(0.1 * (y - X @ v - c), 0.9 * (X @ v + c - y))
    optimum = clarabel_optimum(pinball + lasso * cp.norm1(v), [cp.norm(v) <= 0.5])
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(optimum, rel=1e-6)
