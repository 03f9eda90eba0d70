"""Which methods run, in what order, and what is recorded of them."""

import logging
import pickle
from dataclasses import replace

import numpy as np
import pytest

import chanceglm as cg
from chanceglm.backends.native import NativeBackend
from chanceglm.backends.native.outcome import Outcome, Stop
from chanceglm.backends.native.sequence import Method, Sequence
from chanceglm.backends.native.task import Task
from chanceglm.program import AffineMap, Program
from chanceglm.program.limits import TooLargeError

#: Minimise x over x >= 1.
FLOOR = replace(Program.minimising(np.ones(1)), inequalities=(AffineMap.of(np.ones((1, 1)), -1.0),))


def ending(name, stop, x=None, **options):
    return Method(name, lambda task: Outcome(stop, None if x is None else np.array([x]), iterations=1), **options)


def run(*table, program=FLOOR):
    sequence = Sequence(Task(program, 1e-6), "native")
    return sequence.run(table), sequence.method, [attempt.method for attempt in sequence.attempts]


def test_the_reason_for_a_stop_decides_what_runs_next():
    outcome, method, ran = run(
        ending("unsuited", Stop.CONVERGED, 1.0, applies=lambda task: False),
        ending("first", Stop.APEX, 2.0),
        ending("smooth", Stop.CONVERGED, 1.0, ruled_out_by=(Stop.APEX,)),
        ending("general", Stop.CONVERGED, 1.0, ruled_out_by=(Stop.NO_START,)),
        ending("last", Stop.CONVERGED, 1.0),
    )
    assert (outcome.stop, outcome.iterations, method, ran) == (Stop.CONVERGED, 2, "general", ["first", "general"])


def test_of_several_failures_the_lowest_feasible_one_is_given():
    points = {"high": 3.0, "low": 2.0, "infeasible": 0.0, "none": None}
    outcome, method, _ = run(*(ending(name, Stop.STALLED, x) for name, x in points.items()))
    assert (outcome.x[0], method) == (2.0, "low")


@pytest.mark.parametrize(
    ("stop", "winner"), [(Stop.CONVERGED, "polish"), (Stop.STALLED, "rough"), (Stop.TIME_LIMIT, "rough")]
)
def test_a_polish_replaces_an_optimum_only_if_it_converges(stop, winner):
    outcome, method, ran = run(ending("rough", Stop.CONVERGED, 1.0, polish=ending("polish", stop, 1.0)))
    assert (outcome.stop, method, ran) == (Stop.CONVERGED, winner, ["rough", "polish"])


def test_unmet_constraints_are_tested_once_and_a_conflict_ends_the_run():
    table = ending("first", Stop.UNMET), ending("second", Stop.UNMET), ending("last", Stop.CONVERGED, 1.0)
    assert run(*table)[2] == ["first", "phase one", "second", "last"]
    conflict = replace(FLOOR, inequalities=(*FLOOR.inequalities, AffineMap.of(-np.ones((1, 1)))))
    outcome, _, ran = run(*table, program=conflict)
    assert (outcome.stop, ran) == (Stop.INFEASIBLE, ["first", "phase one"])


def at_level(std, level=0.9):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 8))
    x = cg.Normal(X, std=std * rng.uniform(0.5, 1.0, X.shape))
    return cg.Problem(
        cg.Binomial().loss(1.0 * (X[:, 0] + rng.logistic(size=3000) > 0), x @ cg.Variable(8), level=level)
    )


def test_an_apex_leads_straight_to_the_full_method(caplog):
    with caplog.at_level(logging.INFO, "chanceglm"):
        solution = at_level(10.0).solve("native")
    expected = [["Newton steps on a working set", "apex"], ["interior point", "converged"]]
    assert solution.attempts[["method", "stopped"]].to_numpy().tolist() == expected
    assert solution.attempts["iterations"].sum() == solution.iterations
    assert solution.objective == pytest.approx(3000 * np.log(2))
    assert "(apex)" in caplog.text


def test_without_rescue_only_the_first_method_runs():
    result = NativeBackend().without_rescue().solve(at_level(10.0).compile(), tol=1e-6, time_limit=None, start=None)
    assert (result.status, [attempt.stopped for attempt in result.attempts]) == ("failed", ["apex"])


def test_a_path_keeps_its_state_to_itself_and_survives_another_shape():
    plain = NativeBackend()
    first, second = plain.for_path(), plain.for_path()
    first.solve(at_level(0.1).compile(), tol=1e-6, time_limit=None, start=None)
    assert first.path.last.hessian.shape == (8, 8)
    assert second.path.last is None
    assert plain.path is None
    assert first == second == plain == pickle.loads(pickle.dumps(plain)) != NativeBackend(shortcuts=False)
    result = first.solve(replace(FLOOR, ridge=np.ones(1)), tol=1e-6, time_limit=None, start=np.array([3.0]))
    assert result.x == pytest.approx([1.0])


@pytest.mark.parametrize("value", [0, 2.5, None])
def test_a_limit_must_be_a_positive_integer(value):
    with pytest.raises(ValueError, match="interior_iterations must be a positive integer"):
        NativeBackend(interior_iterations=value)


def test_out_of_time_the_run_goes_on_only_until_it_has_a_point():
    table = ending("empty", Stop.TIME_LIMIT), ending("start", Stop.TIME_LIMIT, 2.0), ending("last", Stop.CONVERGED, 1.0)
    outcome, _, ran = run(*table)
    assert (outcome.stop, outcome.x[0], ran) == (Stop.TIME_LIMIT, 2.0, ["empty", "start"])


def test_a_phase_one_that_is_too_large_leaves_the_question_open(monkeypatch):
    def refuse(*_):
        raise TooLargeError("no memory")

    monkeypatch.setattr("chanceglm.linalg.layout.require_memory", refuse)
    assert run(ending("first", Stop.UNMET), ending("last", Stop.CONVERGED, 1.0))[2] == ["first", "phase one", "last"]
