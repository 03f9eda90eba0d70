import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, ndtri

import chanceglm as cg
from chanceglm.backends.native import NativeBackend
from tests.references import REFERENCES, cattle_feed, framingham, framingham_data, insurance, insurance_data, named

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 4))
Y = 1.0 * (RNG.random(200) < expit(X.sum(axis=1)))


def banded(width=0.3, shift=0.0):
    w, b = cg.Variable(4, name="w", labels=list("abcd")), cg.Variable(name="<b>")
    band = cg.Prob(abs(cg.Normal(X, std=0.1 + 0.1 * np.abs(X)).noise @ w) <= width, name="<band>") >= 0.95
    return cg.Problem(cg.Binomial().loss(Y, (X + shift) @ w + b), [band])


def test_a_tiny_constraint_compiles_to_the_cone_worked_out_by_hand():
    w = cg.Variable(2)
    program = cg.Problem(w[0], [cg.Prob(cg.Normal([1, 2], std=[3, 4]) @ w <= 1) >= 0.9]).compile()
    assert program.cones[0].slack(np.ones(2)) == pytest.approx(1 - 3 - 5 * ndtri(0.9))
    assert "1 cones of dimension 3 (diagonal spread)" in str(program)
    assert "(exact)" in str(program)


def test_a_shared_spread_is_one_cone():
    w = cg.Variable(4)
    x = cg.Normal(X, cov=np.tile(np.eye(4) + 1, (200, 1, 1)))
    program = cg.Problem(w[0], [cg.Prob(abs(x.noise @ w) <= 1 + Y) >= 0.9, cg.Prob(x @ w <= 1) >= 0.9]).compile()
    assert [cone.rows for cone in program.cones] == [2]
    assert [rows.rows for rows in program.inequalities] == [200]


@pytest.mark.parametrize("groups", [1, 12])
def test_the_papers_first_problem_written_literally_is_the_slr_problem(groups):
    members = RNG.normal(size=(groups, 6, 4))
    means, covs, labels = X[:groups], members.mT @ members / 6, RNG.uniform(0.05, 0.95, groups)
    alpha, beta = RNG.uniform(0.05, 0.3, groups), RNG.uniform(0.2, 0.95, groups)
    w, epsilon = cg.Variable(4), cg.Variable(groups)
    gap = cg.Normal(means, cov=covs) @ w - epsilon
    literal = cg.Problem(cg.Binomial().loss(labels, epsilon), [cg.Prob(abs(gap) <= alpha) >= beta, cg.Mean(gap) == 0])
    slr, v = cg.SLRProblem(means, covs, labels, alpha, beta), cp.Variable(4)
    cones = [
        cp.norm(rows @ v) / 6**0.5 <= a / ndtri((1 + p) / 2) for rows, a, p in zip(members, alpha, beta, strict=True)
    ]
    optimum = cp.Problem(cp.Minimize(cp.sum(cp.logistic(means @ v)) - labels @ means @ v), cones).solve("CLARABEL")
    point = RNG.normal(size=4)
    assert_allclose(literal.compile().slacks(point), slr.compile().slacks(point))
    solution = literal.solve()
    assert solution.guarantee == "exact"
    assert_allclose([solution.objective, slr.solve().objective], optimum, rtol=1e-6)
    assert_allclose(solution[epsilon], means @ solution[w])


@pytest.mark.parametrize("backend", ["native", "clarabel"])
def test_convex_bounds_match_cvxpy(backend):
    w, t, v, u = cg.Variable(4), cg.Variable(), cp.Variable(4), cp.Variable()
    ours = [
        cg.norm(w - 1) <= t,
        cg.l1(X[:3] @ w) + 2 * cg.norm(w) <= 3,
        abs(w - 0.1) <= [0.5, np.inf, 0.2, 1],
        cg.norm(w) <= np.inf,
        cg.norm(w[:, None] - X[:4, :2], axis=1) <= t,
        cg.between(-1, w, [1, np.inf, 1, 0.1]),
        cg.sum_squares(w) <= 0.4,
    ]
    theirs = [
        cp.norm(v - 1) <= u,
        cp.norm1(X[:3] @ v) + 2 * cp.norm(v) <= 3,
        cp.abs(v - 0.1) <= np.array([0.5, 1, 0.2, 1]),
        cp.norm(v[:, None] - X[:4, :2], axis=1) <= u,
        v[3] <= 0.1,
        cp.sum_squares(v) <= 0.4,
    ]
    optimum = cp.Problem(cp.Minimize(u + cp.norm(v - 2) + cp.norm1(v - 1)), theirs).solve("CLARABEL")
    solution = cg.Problem(t + cg.norm(w - 2) + cg.sum(abs(w - 1)), ours).solve(backend)
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(optimum, rel=1e-6))


def test_equalities_may_define_every_variable():
    v = cg.Variable(2)
    assert cg.Problem(v[0], [v == 3]).solve("native").objective == 3
    with pytest.raises(cg.InfeasibleError):
        cg.Problem(v[0], [v == 3, v[1] <= 2]).solve()


def test_a_repeated_column_in_fitted_covariances_changes_no_optimum():
    def optimum(rows):
        w, b = cg.Variable(rows.shape[1]), cg.Variable()
        floor = cg.Prob(cg.Normal.fit(rows, by=np.arange(200) % 3) @ w + b >= -1) >= 0.9
        solution = cg.Problem(cg.Binomial().loss(Y, rows @ w + b), [floor]).solve()
        assert np.abs(solution[w]).max() < 10
        return solution.objective

    assert optimum(np.column_stack([X, X[:, 1], X[:, 0] - 2 * X[:, 2]])) == pytest.approx(optimum(X))


def test_a_multiplier_is_the_optimums_slope():
    slope = (banded(0.3 - 1e-4).solve().objective - banded(0.3 + 1e-4).solve().objective) / 2e-4
    assert banded().solve().constraints["multiplier"][0] == pytest.approx(slope, rel=1e-3)


def test_to_cvxpy_is_in_the_users_units_and_can_be_extended():
    problem = banded(shift=100.0)
    theirs, twins = problem.to_cvxpy()
    w = named(problem, "w")
    assert theirs.solve("CLARABEL") == pytest.approx(problem.solve().objective, rel=1e-6)
    assert_allclose(twins[w].value, problem.solve()[w], atol=1e-3)
    extended = cp.Problem(theirs.objective, [*theirs.constraints, twins[w][0] <= 0]).solve("CLARABEL")
    assert extended == pytest.approx(cg.Problem(problem.objective, [problem.constraints, w[0] <= 0]).solve().objective)


class Liar(cg.Backend):
    """Spoils the native answer and still says "optimal"."""

    name = "liar"

    def __init__(self, spoil, keeps_duals=True, status="optimal"):
        self.spoil, self.keeps_duals, self.status = spoil, keeps_duals, status

    def solve(self, program, *, tol, time_limit, start):
        honest = NativeBackend().solve(program, tol=tol, time_limit=None, start=None)
        return cg.Result(self.status, self.spoil(honest.x), honest.duals if self.keeps_duals else None)


@pytest.mark.parametrize("keeps_duals", [True, False])
def test_a_suboptimal_point_is_never_called_optimal(keeps_duals):
    with pytest.warns(cg.AccuracyWarning):
        assert banded().solve(Liar(lambda x: x * (1 - 1e-4), keeps_duals)).status == "feasible"
    assert banded().solve(Liar(lambda x: x, keeps_duals)).status == "optimal"


@pytest.mark.parametrize("spoil", [lambda x: x * (1 + 1e-5), lambda x: x * np.nan, lambda x: x[1:], lambda x: None])
@pytest.mark.parametrize("status", ["optimal", "infeasible", "unbounded"])
def test_a_backends_word_is_not_taken(spoil, status):
    with pytest.raises(cg.SolveError, match="The constraints show no conflict") as caught:
        banded().solve(Liar(spoil, status=status))
    assert type(caught.value) is cg.SolveError


@pytest.mark.parametrize("margin", [0.2, 1e-3, 1e-6])
def test_only_the_constraints_in_conflict_are_named(margin):
    w = cg.Variable(4)
    constraints = [
        (w[3] <= 5).named("idle"),
        cg.Prob(abs(cg.Normal(X, std=1).noise @ w) <= ndtri(0.95), name="band") >= 0.9,
        (cg.sum(w[:2]) == 0).named("balance"),
        (w[0] >= 0.5**0.5 + margin).named("floor"),
    ]
    with pytest.raises(cg.InfeasibleError) as caught:
        cg.Problem(cg.Binomial().loss(Y, X @ w), constraints).solve()
    assert caught.value.constraints == ("band", "balance", "floor")
    constraints[-1] = w[0] >= 0.5**0.5 - margin
    assert cg.Problem(cg.Binomial().loss(Y, X @ w), constraints).solve().status == "optimal"


@pytest.mark.parametrize("backend", ["native", "clarabel"])
def test_unbounded_objectives(backend):
    w, b = cg.Variable(4, name="w"), cg.Variable(name="b")
    loss, zeros = cg.Binomial().loss(Y, X @ w + b), len(Y) - Y.sum()
    for objective, constraints in [
        (-cg.sum(w), [cg.Prob(cg.Normal(np.ones(4), std=0.1) @ w >= 0) >= 0.9]),
        (loss + cg.sum_squares(w) - (zeros + 1) * b, []),
        (cg.l1(w) + 2 * w[0], []),
    ]:
        with pytest.raises(cg.UnboundedError):
            cg.Problem(objective, constraints).solve(backend)
    assert cg.Problem(loss + cg.sum_squares(w) - (zeros - 1) * b).solve(backend).status == "optimal"


def test_a_sweep_gives_the_cold_answers_in_fewer_steps():
    widths = np.linspace(0.2, 0.5, 12)
    path, cold = cg.sweep(banded, widths), [banded(width).solve() for width in widths]
    assert_allclose(path.table["objective"], [solution.objective for solution in cold], rtol=1e-7)
    assert sum(s.iterations for s in path) < 0.6 * sum(s.iterations for s in cold)
    assert list(path.coefficients.columns) == [*"abcd", "<b>"]


def test_a_sweep_names_or_skips_the_value_that_fails():
    with pytest.raises(cg.InfeasibleError) as caught:
        cg.sweep(banded, [0.2, -1])
    assert "-1" in caught.value.__notes__[0]
    path = cg.sweep(banded, [0.2, -1, 0.3], skip_failures=True)
    assert (path.values, path.failures[0][0]) == ([0.2, 0.3], -1)


def test_compare_keeps_refusals_in_the_table():
    table = cg.compare(cattle_feed(), ["native", "clarabel", "linprog"])
    assert list(table["status"]) == ["optimal", "optimal", "unsupported"]
    assert_allclose(table["objective"][:2], REFERENCES["cattle"][1], rtol=1e-6)


def test_names_stay_text_in_a_notebook():
    for shown in (banded(), banded().solve()):
        assert "&lt;band&gt;" in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()


def test_audit_on_a_real_second_measurement():
    problem = framingham("2a")
    x = problem.constraints[0].events[0].quantity.parts[0].source
    table = problem.audit(problem.solve(), data={x: framingham_data()[0][0]})
    assert table["achieved"][0] == pytest.approx(0.9480, abs=5e-5)


def test_audit_on_grouped_rows_and_of_another_problems_solution():
    problem, (table, _, rows) = insurance("3a"), insurance_data()
    data = {problem.constraints[0].events[0].quantity.parts[0].source: (rows, table["area"])}
    for solution, worst, share in ((problem.solve(), 0, 0.9488), (cg.Problem(problem.objective).solve(), 5, 0.7152)):
        audited = problem.audit(solution, data=data).iloc[0]
        assert (audited["worst_row"], audited["achieved"]) == (worst, pytest.approx(share, abs=5e-5))


def test_audit_at_the_apex_and_of_many_rows_needs_no_rows_of_samples():
    problem = REFERENCES["5c"][0]()
    assert (problem.audit(problem.solve())["upper"] >= [0.9, 0.6]).all()
    w = cg.Variable(20)
    large = cg.Problem(
        cg.sum_squares(w - 1), [cg.Prob(cg.Normal(RNG.normal(size=(50_000, 20)), std=1) @ w <= 1) >= 0.9]
    )
    assert large.audit(large.solve(), samples=10**6)["achieved"][0] == pytest.approx(0.9, abs=2e-3)


def test_a_warm_start_survives_whitening_and_recentring():
    w, b = cg.Variable(4), cg.Variable()
    for loss in (cg.Binomial().loss(Y, (X + 1e4) @ w + b), cg.Gaussian().loss(1e3 * Y + 1e7, (X + 1e4) @ w + b)):
        problem = cg.Problem(loss + cg.sum_squares(w[:2]), [w[3] <= 0.1])
        solution = problem.solve()
        assert problem.solve(start=solution).iterations == 0
        assert problem.solve(start={w: 0.0}).objective == pytest.approx(solution.objective)


def test_a_defined_variable_may_be_multiplied_by_data():
    w, half = cg.Variable(4), cg.Variable(2)
    tied = cg.Problem(cg.Binomial().loss(Y, X @ w), [2 * w[::-1] == half[[0, 0, 1, 1]] - 1])
    solution = tied.solve()
    direct = cg.Problem(cg.Binomial().loss(Y, X @ np.repeat(np.eye(2), 2, axis=0) @ half)).solve()
    assert tied.compile().size == 2
    assert solution.objective == pytest.approx(direct.objective)
    assert_allclose(2 * solution[w][::-1], solution[half][[0, 0, 1, 1]] - 1)
