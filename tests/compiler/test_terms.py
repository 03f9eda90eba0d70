"""Kinks, losses of a margin and tails stay whole in a Program, and their expansion is the same problem."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import chanceglm as cg
from chanceglm.program import Expansion

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 3))
Y = X @ [1, -1, 0.5] + RNG.normal(size=90)
SIGNS = np.where(Y > 0, 1.0, -1.0)
S = RNG.uniform(0.1, 0.3, X.shape)
W, B, U = cg.Variable(3, name="w"), cg.Variable(name="b"), cg.Variable(90, name="u")
RANDOM = cg.Normal(X, std=S) @ W + B
THIRDS = [slice(0, 30), slice(30, 60), slice(60, 90)]

PROBLEMS = {
    "Quantile loss on 90 rows": lambda: cg.Problem(cg.Quantile(0.3).loss(Y, X @ W + B)),
    "Hinge loss on 90 rows, at a level": lambda: cg.Problem(cg.Hinge().loss(Y > 0, RANDOM, level=0.9)),
    "Binomial loss on 90 rows, at a level": lambda: cg.Problem(cg.Binomial().loss(Y > 0, RANDOM, level=0.9)),
    "1 tails of 90 rows": lambda: cg.Problem(
        cg.sum_squares(W - 1), [cg.CVaR(cg.Empirical(X) @ W + B, 0.8) <= 1, B >= 0]
    ),
}


@pytest.mark.parametrize("line", PROBLEMS)
def test_a_program_names_its_terms_and_counts_only_the_unknowns(line):
    printed = repr(PROBLEMS[line]().compile())
    assert printed.startswith("Program in 4 variables")
    assert line in printed


@pytest.mark.parametrize("line", PROBLEMS)
def test_the_expansion_has_the_same_objective_and_slacks(line):
    program = PROBLEMS[line]().compile()
    expansion, x = Expansion(program), RNG.normal(size=program.size)
    expanded, point = expansion.apply(), expansion.point(x)
    assert not (expanded.kinks or expanded.margin_losses or expanded.tails)
    assert expanded.objective(point) == pytest.approx(program.objective(x))
    assert_allclose(expansion.invert(point), x)
    worst = [min([0.0, *(slacks.min() for slacks in own.slacks(at))]) for own, at in ((program, x), (expanded, point))]
    assert worst[0] == pytest.approx(worst[1], abs=1e-12)


@pytest.mark.parametrize(
    ("family", "y", "level"), [(cg.Quantile(0.3), Y, None), (cg.Hinge(), Y > 0, 0.9), (cg.Binomial(), Y > 0, 0.9)]
)
def test_a_loss_in_parts_takes_the_same_method(family, y, level):
    def solved(parts):
        etas = [(cg.Normal(X[rows], std=S[rows]) if level else X[rows]) @ W + B for rows in parts]
        return cg.Problem(
            sum(family.loss(y[rows], eta, level=level) for rows, eta in zip(parts, etas, strict=True))
        ).solve()

    whole, split = solved([slice(None)]), solved(THIRDS)
    assert split.method == whole.method
    assert split.objective == pytest.approx(whole.objective, rel=1e-6)


def support_vectors(w, b, u, factors):
    """The rows of a support vector machine on measured rows, for chanceglm or cvxpy, each in a unit of its own."""
    if w is W:
        return [cg.Prob((RANDOM * SIGNS + u) * factors >= factors) >= 0.9, 2 * u >= 0.2]
    margins = cp.multiply(SIGNS, X @ w + b) - norm.ppf(0.9) * cp.norm(S @ cp.diag(w), axis=1)
    return [cp.multiply(factors, margins + u) >= factors, 2 * u >= 0.2]


@pytest.mark.parametrize("backend", ["native", "clarabel"])
def test_a_users_slack_is_lifted_and_keeps_its_values_and_multipliers(backend):
    costs, factors = np.linspace(1, 2, 90), np.geomspace(1e-3, 1e3, 90)
    w, b, u = cp.Variable(3), cp.Variable(), cp.Variable(90)
    theirs = cp.Problem(cp.Minimize(costs @ u + cp.sum_squares(w)), support_vectors(w, b, u, factors))
    theirs.solve("CLARABEL")
    problem = cg.Problem(costs @ U + cg.sum_squares(W), support_vectors(W, B, U, factors))
    assert problem.compile().size == 4
    solution = problem.solve(backend)
    assert solution.objective == pytest.approx(theirs.value, rel=1e-6)
    assert_allclose(solution[U], u.value, atol=1e-3)
    assert_allclose(solution.rows(0)["multiplier"] * factors, theirs.constraints[0].dual_value * factors, atol=1e-2)
    assert_allclose(solution.rows(1)["multiplier"], theirs.constraints[1].dual_value, atol=1e-2)
    assert (solution.rows(0)["slack"] > 0).all()


def test_each_of_several_slacks_is_lifted():
    other, w = cg.Variable(90), cp.Variable(3)
    problem = cg.Problem(U.sum() + 3 * other.sum(), [abs(Y - X @ W) <= U, other >= 0, other >= X @ W - 1])
    expected = cp.Problem(cp.Minimize(cp.norm1(Y - X @ w) + 3 * cp.sum(cp.pos(X @ w - 1)))).solve("CLARABEL")
    solution = problem.solve("native")
    assert problem.compile().size == 3
    assert solution.objective == pytest.approx(expected, rel=1e-6)
    assert_allclose(solution[U], np.abs(Y - X @ solution[W]), atol=1e-9)


def test_a_slack_that_another_row_holds_stays():
    problem = cg.Problem(U.sum(), [U >= 0, U >= Y - X @ W, U[0] >= U[1] + 1])
    assert problem.compile().size == 93
    solution = problem.solve()
    assert solution[U[0] - U[1]] >= 1 - 1e-12
