"""More columns than rows, against the same models written in cvxpy."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chanceglm as cg
from chanceglm.backends.native import NativeBackend
from chanceglm.program import AffineMap

ROWS, WIDTH = 30, 400
OURS = SimpleNamespace(
    logistic=cg.Binomial().loss,
    hinge=cg.Hinge().loss,
    squares=cg.Gaussian().loss,
    huber=cg.Huber(1.0).loss,
    l1=cg.l1,
    norm=cg.norm,
    sum=cg.sum,
)
THEIRS = SimpleNamespace(
    logistic=lambda y, eta: cp.sum(cp.logistic(eta)) - y @ eta,
    hinge=lambda y, eta: cp.sum(cp.pos(1 - cp.multiply(2 * y - 1, eta))),
    squares=lambda y, eta: cp.sum_squares(y - eta) / 2,
    huber=lambda y, eta: cp.sum(cp.huber(y - eta, 1.0)) / 2,
    l1=cp.norm1,
    norm=cp.norm,
    sum=cp.sum,
)


def groups(f, w, widths):
    ends = np.cumsum(np.resize(widths, WIDTH))
    return sum(f.norm(w[start:end]) for start, end in zip([0, *ends], ends, strict=False) if start < WIDTH)


MODELS = {
    "square-root lasso": lambda f, w, eta, y, c: (f.norm(y - eta) + 0.5 * f.l1(w), []),
    "l1 support vectors": lambda f, w, eta, y, c: (f.hinge(c, eta) + f.l1(w), []),
    "non-negative lasso": lambda f, w, eta, y, c: (f.squares(y, eta) + 0.1 * f.l1(w), [w >= 0]),
    "Huber lasso": lambda f, w, eta, y, c: (f.huber(y, eta) + 0.1 * f.l1(w), [w[0] <= 0.3]),
    "Huber and hinge": lambda f, w, eta, y, c: (f.huber(y, eta) + f.hinge(c, eta) + f.l1(w[1:] - w[:-1]), []),
    "equal groups": lambda f, w, eta, y, c: (f.logistic(c, eta) + groups(f, w, [10]), []),
    "unequal groups": lambda f, w, eta, y, c: (f.logistic(c, eta) + groups(f, w, [3, 20, 8]), []),
    "basis pursuit": lambda f, w, eta, y, c: (f.l1(w), [eta == y, f.norm(w[:3]) <= 1]),
    "simplex": lambda f, w, eta, y, c: (f.logistic(c, eta), [w >= 0, f.sum(w) == 3]),
    "ball": lambda f, w, eta, y, c: (f.logistic(c, eta), [f.norm(w) <= 0.3]),
    "l1 ball": lambda f, w, eta, y, c: (f.logistic(c, eta), [f.l1(w) <= 3]),
}


def declared(model, f, w, b, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROWS, WIDTH))
    y = X[:, :4].sum(axis=1) + rng.normal(size=ROWS)
    return model(f, w, X @ w + b, y, 1.0 * (y > 0))


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", MODELS)
def test_wide_models_are_solved_at_the_first_attempt(name, seed):
    objective, constraints = declared(MODELS[name], THEIRS, cp.Variable(WIDTH), cp.Variable(), seed)
    optimum = cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")
    problem = cg.Problem(*declared(MODELS[name], OURS, cg.Variable(WIDTH), cg.Variable(), seed))
    for backend in ("native", NativeBackend(shortcuts=False)):
        solution = problem.solve(backend)
        assert solution.status == "optimal"
        assert solution.objective == pytest.approx(optimum, rel=1e-6)
    assert solution.iterations < 35


@pytest.mark.parametrize("seed", range(6))
def test_a_slight_ridge_is_felt_beside_rows_that_are_fitted_exactly(seed):
    rng = np.random.default_rng(seed)
    X, y, w, twin = rng.normal(size=(25, 60)), rng.standard_t(3, 25), cg.Variable(60), cp.Variable(60)
    solution = cg.Problem(cg.Quantile(0.8).loss(y, X @ w) + 0.01 * (cg.l1(w) + cg.sum_squares(w))).solve()
    exact = cp.Problem(cp.Minimize(0.01 * (cp.norm1(twin) + cp.sum_squares(twin))), [X @ twin == y])
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(exact.solve("CLARABEL"), rel=1e-6)


def test_groups_of_one_width_are_one_batch():
    w = cg.Variable(WIDTH)
    program = cg.Problem(*declared(MODELS["equal groups"], OURS, w, cg.Variable(), 0)).compile()
    assert [cone.rows for cone in program.cones] == [WIDTH // 10]


PARTLY_HELD = {
    "a box": lambda w: (0, [cg.between(-1, w[1:], 1)]),
    "a box and a floor": lambda w: (0, [w >= -1, w[1:] <= 1]),
    "a simplex": lambda w: (0, [w >= 0, cg.sum(w[1:]) == 1]),
    "a ball": lambda w: (0, [cg.norm(w[1:]) <= 1]),
    "a norm": lambda w: (cg.norm(w[1:]), []),
    "a band": lambda w: (0, [cg.Prob(abs(cg.Normal(np.zeros(60), std=np.arange(60.0)) @ w) <= 1) >= 0.9]),
}


@pytest.mark.parametrize("name", PARTLY_HELD)
def test_the_one_column_that_nothing_holds_still_separates(name):
    X, w = np.random.default_rng(0).normal(size=(200, 60)), cg.Variable(60, name="w")
    penalty, constraints = PARTLY_HELD[name](w)
    objective = cg.Binomial().loss(1.0 * (X[:, 0] > 0), X @ w) + penalty
    with pytest.raises(cg.SeparationError, match=r"Diverging: w\[0\]\."):
        cg.Problem(objective, constraints).solve()
    assert cg.Problem(objective, [*constraints, w[0] <= 5]).solve()[w][0] == pytest.approx(5, abs=1e-4)


def test_a_repeated_equality_gets_no_huge_multipliers():
    rng = np.random.default_rng(3)
    X, A, w = rng.normal(size=(25, 60)), rng.normal(size=(2, 60)), cg.Variable(60)
    objective = cg.Poisson().loss(rng.poisson(1.0, 25), X @ w) + 0.3 * cg.norm(w)
    mix, target = np.array([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]), np.array([0.1, -0.2])
    plain, repeated = (
        cg.Problem(objective, [rows @ A @ w == rows @ target, w[1:] >= w[:-1]]).solve() for rows in (mix[:2], mix)
    )
    assert repeated.objective == pytest.approx(plain.objective, rel=1e-7)
    assert_allclose(repeated.reports[0].multipliers @ mix, plain.reports[0].multipliers, rtol=1e-3)
    assert np.abs(repeated.reports[0].multipliers).max() < 3 * np.abs(plain.reports[0].multipliers).max()


@given(st.integers(0, 10_000))
def test_a_gram_matrix_is_that_of_the_dense_rows(seed):
    rng = np.random.default_rng(seed)

    def drawn():
        columns = np.flatnonzero(rng.random(6) < rng.choice([0.0, 0.4, 1.0]))
        sparse = sp.csr_array(rng.normal(size=(5, 6)) * (rng.random((5, 6)) < rng.choice([0.1, 0.5])))
        return AffineMap(6, columns, rng.normal(size=(5, len(columns))), sparse if sparse.nnz else None, np.zeros(5))

    left, right, weights = drawn(), drawn(), rng.normal(size=5)
    for other in (left, right):
        left.add_gram(total := np.ones((6, 6)), weights, other)
        assert_allclose(total, 1 + left.to_dense().T * weights @ other.to_dense(), atol=1e-12)
