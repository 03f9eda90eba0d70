"""The record of a solve, its log, and the backends that `auto` turns to."""

import logging
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import chanceglm as cg
from chanceglm.attempts import Attempt
from chanceglm.backends.cvxpy_backend import CvxpyBackend
from chanceglm.backends.native import NativeBackend
from tests.model.support import Fixed, installed

W = cg.Variable(2, name="w")
COLUMNS = ["solver", "method", "status", "stopped", "iterations", "time"]
CAP = cg.Prob(cg.Normal([1.0, 1.0], std=1) @ W <= 1, name="cap") >= 0.9
CONE = cg.Problem(-W.sum(), [CAP, cg.between(-5, W, 5)])
CONE_OPTIMUM = -2 / (2 + 2**0.5 * stats.norm.ppf(0.9))
LINEAR = cg.Problem(-W.sum(), [W @ [1, 2] <= 4, W @ [3, 1] <= 7, cg.between(-5, W, 5)])
OUTSIDE = installed("clarabel", "scs", "ecos", "cvxopt", "linprog")


@pytest.mark.parametrize("rescue", [True, False])
@pytest.mark.parametrize("backend", [*OUTSIDE, "ce"])
def test_an_easy_problem_takes_one_attempt(backend, rescue):
    solution = LINEAR.solve(backend, rescue=rescue)
    attempts = solution.attempts
    assert solution.objective == pytest.approx(-3, rel=1e-2 if backend == "ce" else 1e-6)
    assert (list(attempts.columns), len(attempts)) == (COLUMNS, 1)
    assert attempts["iterations"].sum() == solution.iterations
    assert 0 < attempts["time"].sum() <= solution.time
    assert all(attempts.loc[0, COLUMNS[:4]])
    assert pickle.loads(pickle.dumps(solution)).attempts.equals(attempts)


@pytest.mark.parametrize("backend", OUTSIDE)
def test_an_error_keeps_its_attempts(backend):
    problem = cg.Problem(LINEAR.objective, [*LINEAR.constraints, W.sum() >= 4])
    with pytest.raises(cg.InfeasibleError) as caught:
        problem.solve(backend, rescue=False)
    assert list(caught.value.attempts["stopped"]) == ["infeasible"]
    assert pickle.loads(pickle.dumps(caught.value)).attempts.equals(caught.value.attempts)


def test_a_refusal_has_no_attempts():
    with pytest.raises(cg.UnsupportedError) as caught:
        CONE.solve("linprog")
    assert (list(caught.value.attempts.columns), len(caught.value.attempts)) == (COLUMNS, 0)


@pytest.mark.filterwarnings("ignore::chanceglm.AccuracyWarning")
def test_without_rescue_a_solver_that_falls_short_is_not_called_again():
    problem = cg.Problem(cg.sum_squares(W - [3, 1]), [CAP])

    def calls(rescue):
        try:
            return len(problem.solve(CvxpyBackend("CLARABEL", max_iter=2), rescue=rescue).attempts)
        except cg.SolveError as error:
            return len(error.attempts)

    assert calls(rescue=False) == 1 < calls(rescue=True)


def test_a_users_backend_gets_a_row_in_its_own_words():
    solution = LINEAR.solve(Fixed(), start={W: [2, 1]})
    assert solution.status == "optimal"
    assert solution.attempts[COLUMNS[:5]].to_numpy().tolist() == [["fixed", "fixed", "as given", "converged", 1]]


class Persistent(cg.Backend):
    """Fails as often as it is allowed to, and lists its calls."""

    name = "persistent"

    def __init__(self, calls=2):
        self.calls = calls

    def without_rescue(self):
        return Persistent(1)

    def solve(self, program, *, tol, time_limit, start):
        rows = (Attempt(self.name, f"way {k}", "E7", "stalled", 5, 0.0) for k in range(self.calls))
        return cg.Result("failed", attempts=tuple(rows))


@pytest.mark.parametrize(("rescue", "methods"), [(True, ["way 0", "way 1"]), (False, ["way 0"])])
def test_a_users_backend_lists_its_own_attempts(rescue, methods):
    with pytest.raises(cg.SolveError, match="try another backend") as caught:
        CONE.solve(Persistent(), rescue=rescue)
    assert list(caught.value.attempts["method"]) == methods


@pytest.mark.parametrize("backend", [*OUTSIDE, "ce", Fixed()])
def test_verbose_logs_each_attempt_and_then_falls_silent(backend, caplog):
    solution = LINEAR.solve(backend, start={W: [2, 1]}, verbose=True)
    (attempt,) = solution.attempts.itertuples()
    assert sum(f"{attempt.solver}, {attempt.method}: {attempt.status}" in line for line in caplog.messages) == 1
    assert {(record.name, record.levelno) for record in caplog.records} == {("chanceglm", logging.INFO)}
    caplog.clear()
    LINEAR.solve(backend, start={W: [2, 1]})
    assert caplog.messages == []


def test_the_logger_shows_a_solve_without_verbose(caplog):
    with caplog.at_level(logging.INFO, "chanceglm"), pytest.raises(cg.InfeasibleError):
        cg.Problem(W.sum(), [CAP, W >= 1]).solve("clarabel")
    assert caplog.messages[-1].startswith("InfeasibleError")


def test_verbose_writes_to_standard_error_where_logging_is_not_set_up(monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger("chanceglm"), "propagate", False)
    LINEAR.solve("linprog", verbose=True)
    printed = capsys.readouterr()
    assert "objective -3" in printed.err
    assert printed.out == ""


@pytest.fixture(params=["failed", "infeasible", "unbounded", "stalled", "wrong"])
def broken_native(request, monkeypatch):
    """The native backend gives no point or a poor one on every program with a cost, under some claim."""
    real = NativeBackend.solve

    def solve(self, program, **settings):
        if not program.linear.any() and not program.losses:
            return real(self, program, **settings)
        if request.param in ("stalled", "wrong"):
            return cg.Result("optimal" if request.param == "wrong" else "feasible", np.zeros(program.size))
        return cg.Result(request.param)

    monkeypatch.setattr(NativeBackend, "solve", solve)


@pytest.mark.usefixtures("broken_native")
def test_auto_turns_to_clarabel_when_native_fails():
    solution = CONE.solve()
    assert (solution.status, solution.backend) == ("optimal", "clarabel")
    assert solution.objective == pytest.approx(CONE_OPTIMUM)
    assert solution.attempts["solver"].iloc[[0, -1]].str.lower().tolist() == ["native", "clarabel"]


@pytest.mark.usefixtures("broken_native")
def test_auto_turns_to_linprog_for_a_kinked_fit():
    y = np.random.default_rng(0).normal(3, 1, size=(2, 11))
    solution = cg.Problem(cg.Quantile().loss(y.ravel(), np.repeat(np.eye(2), 11, axis=0) @ W)).solve()
    assert (solution.status, solution.backend) == ("optimal", "linprog")
    assert_allclose(solution[W], np.median(y, axis=1), rtol=1e-6)


@pytest.mark.parametrize("settings", [{"backend": "native"}, {"rescue": False}])
def test_no_other_backend_is_tried_unless_auto_may_rescue(settings, monkeypatch):
    monkeypatch.setattr(NativeBackend, "solve", lambda self, program, **_: cg.Result("failed"))
    with pytest.raises(cg.SolveError, match="'native' reported 'failed'") as caught:
        CONE.solve(**settings)
    assert set(caught.value.attempts["solver"]) == {"native"}
