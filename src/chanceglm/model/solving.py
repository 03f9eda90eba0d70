"""The flow from a Problem to a Solution: compile, run backends until an answer is proved, and explain any failure."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from chanceglm.backends.base import CONVEX, Backend
from chanceglm.backends.deadline import Deadline
from chanceglm.backends.native import NativeBackend
from chanceglm.backends.registry import get_backend, require_support
from chanceglm.errors import AccuracyWarning, InfeasibleError, SolveError, TimeLimitError
from chanceglm.language.constraints import Chance
from chanceglm.language.expressions import Values, Variable
from chanceglm.language.inputs import numbers
from chanceglm.language.losses import LossTerm
from chanceglm.model.existence import require_attained
from chanceglm.model.infeasibility import require_feasible
from chanceglm.model.rescaling import stretch_factors
from chanceglm.model.routing import automatic
from chanceglm.model.solution import ConstraintReport, Solution
from chanceglm.model.trials import PRICED_CLEARANCES, Trial, Trials
from chanceglm.model.unboundedness import open_costs, require_bounded
from chanceglm.program.limits import TooLargeError
from chanceglm.program.memo import Memo
from chanceglm.wording import first_few

if TYPE_CHECKING:
    from chanceglm.model.problem import Problem

ACTIVE = 3e-6  # the slack, as a share of its scale, under which a row counts as binding
MOST_STRETCHES = 3
FINER = 1e-3  # of the tolerance, for a backend that met its own test of optimality but not ours
#: Entries of a program up to which `auto` lets a general solver improve on a feasible point: about a minute's work.
MOST_RESCUED = 3_000_000


def solve_problem(
    problem: Problem, choice: str | Backend, tol: float, time_limit: float | None, start: Values | None, memo: Memo
) -> Solution:
    if not 0 < tol < 1:
        raise ValueError(f"tol must be between 0 and 1, but is {tol}")
    began, deadline = time.perf_counter(), Deadline(time_limit)
    compiled = problem.compiled_with(memo)
    compile_time = time.perf_counter() - began
    is_glm = any(isinstance(atom, LossTerm) for _, atom in problem.objective.atoms)
    first, *others = automatic(compiled.program, is_glm=is_glm) if choice == "auto" else [choice]
    backend = get_backend(first)
    require_support(backend, compiled.program)
    if type(backend) is NativeBackend:
        backend = backend.remembering(memo)

    trials, diagnosis = Trials(tol, deadline), Diagnosis(problem, deadline, memo)
    trials.run(compiled, backend, None if start is None else compiled.point(start))
    for _ in _further_trials(trials, diagnosis, others):
        if trials.is_proved(trials.best()) or deadline.passed:
            break
    best = trials.best()
    if (answer := best.answer) is None:
        _explain_failure(best, diagnosis)
    is_proved = trials.is_proved(best)
    remarks = [*compiled.remarks, *_wedged_remarks(best, diagnosis)]
    doubt = diagnosis.doubt(best, is_proved=is_proved)
    if best.backend.proves_optimality and (doubt or not is_proved):
        cause = "the time limit passed" if deadline.passed else f"it reported {best.words}"
        message = f"The answer of backend {best.backend.name!r} is feasible but not confirmed as optimal to {tol:g}"
        warnings.warn(doubt or f"{message}; {cause}.", AccuracyWarning, stacklevel=3)
    return Solution(
        problem=problem,
        status="optimal" if is_proved and not doubt else "feasible",
        objective=answer.objective + compiled.constant,
        violation=answer.violation,
        gap=best.gap if np.isfinite(best.gap) else np.nan,
        values=answer.values,
        reports=_reports(best),
        remarks=tuple(remarks),
        backend=best.backend.name,
        method=best.result.method,
        message=doubt or best.result.message,
        iterations=sum(trial.result.iterations for trial in trials.candidates),
        compile_time=compile_time,
        solve_time=trials.seconds,
        verify_time=time.perf_counter() - began - compile_time - trials.seconds,
    )


def _further_trials(trials: Trials, diagnosis: Diagnosis, others: Sequence[str | Backend]) -> Iterator[None]:
    """What follows a first answer that is not proved. It pauses before each step, so that the caller can stop."""
    first = trials.candidates[0]
    if not first.backend.proves_optimality or not first.compiled.program.needs <= CONVEX:
        return
    yield
    if first.result.status == "optimal":
        yield from _confirmations(trials, first)
    diagnosis.require_solvable(trials.best())
    yield
    yield from _stretched_trials(trials, first)
    if first.result.status != "optimal":
        yield from _confirmations(trials, trials.best())
    entries = sum(rows.stored_entries for rows in first.compiled.program.maps())
    for name in others:
        if trials.best().answer is None or entries <= MOST_RESCUED:
            trial = trials.run(first.compiled, get_backend(name), None)
            yield
            yield from _confirmations(trials, trial)
            yield from _stretched_trials(trials, trial)


def _confirmations(trials: Trials, trial: Trial) -> Iterator[None]:
    """For a point that its own multipliers do not prove: native solves to compare it with, then a finer solve.

    At an apex only the multipliers of the full interior-point method may prove a point.
    """
    references: list[Backend] = [NativeBackend(), NativeBackend(shortcuts=False)]
    is_claimed = trial.result.status == "optimal"
    if trial.backend in references:
        if is_claimed and trial.backend == references[0]:
            trials.run(trial.compiled, references[1], None)
            yield
    elif trial.answer is not None and not any(earlier.backend in references for earlier in trials.candidates):
        for backend in references:
            if trials.optimum is None:
                reference = trials.run(trial.compiled, backend, trial.answer.x, is_candidate=False)
                yield
                if reference.result.status != "optimal":
                    break
    if is_claimed and trial.found is not None:
        trials.run(trial.compiled, trial.backend, None, aim=FINER)
        yield


def _stretched_trials(trials: Trials, trial: Trial) -> Iterator[None]:
    """The same backend again, while its point shows that the variables are of another size than presolve foresaw."""
    for _ in range(MOST_STRETCHES):
        if (point := trial.answer or trial.found) is None:
            return
        factors = stretch_factors(trial.compiled.program, point.x, trials.tol, is_feasible=point.is_feasible)
        if factors is None:
            return
        before, trial = trial.answer, trials.run(trial.compiled.stretched(factors), trial.backend, None)
        yield
        if before is not None and (trial.answer is None or trial.answer.objective >= before.objective):
            return


class Diagnosis:
    """The tests of whether a problem has an optimum at all. Each raises if it finds that there is none."""

    def __init__(self, problem: Problem, deadline: Deadline, memo: Memo) -> None:
        self.problem, self.deadline, self.memo = problem, deadline, memo

    @cached_property
    def is_feasible(self) -> bool:
        """Whether the constraints are known not to conflict."""
        with suppress(TooLargeError):
            return require_feasible(self.problem, self.deadline)
        return False

    @cached_property
    def floor_doubt(self) -> str | None:
        """Why it is undecided whether the objective has a floor, if it is."""
        try:
            return require_bounded(self.problem.compiled, self.deadline)
        except TooLargeError as error:
            return f"Whether the objective has a floor is undecided: {error}."

    def require_solvable(self, trial: Trial) -> None:
        """Look for the reason why a backend failed in the problem itself."""
        if (trial.answer is not None and not trial.is_wedged) or self.is_feasible:
            self.doubt(trial, is_proved=False)

    def doubt(self, trial: Trial, *, is_proved: bool) -> str | None:
        """Why a feasible problem may have no optimum, even if this trial's point seems to be one."""
        compiled, floor_doubt = self.problem.compiled, None
        if self._has_unseen_cost(trial) if is_proved else trial.result.status != "time_limit":
            floor_doubt = self.floor_doubt
        doubt = None
        if compiled.program.losses:
            found = trial.answer or trial.found
            x = None if found is None else found.x if trial.compiled is compiled else compiled.point(found.values)
            doubt = require_attained(compiled, x, self.problem.objective, self.memo, self.deadline)
        return doubt or (floor_doubt if is_proved else None)

    def _has_unseen_cost(self, trial: Trial) -> bool:
        """Whether some linear cost is too small for the gap to show that it falls without limit."""
        assert trial.answer is not None
        return trial.compiled.has_costs and bool((open_costs(trial.compiled.program) < 10 * trial.answer.allowed).any())


def _explain_failure(trial: Trial, diagnosis: Diagnosis) -> NoReturn:
    name = trial.backend.name
    if trial.result.status != "time_limit":
        diagnosis.require_solvable(trial)
    if trial.result.status == "time_limit" or diagnosis.deadline.passed:
        raise TimeLimitError(f"The time limit passed before backend {name!r} found a feasible point.")
    found = "no point" if trial.found is None else f"a point that breaks a constraint by {trial.found.violation:.2g}"
    advice = " The constraints show no conflict, so try another backend." if diagnosis.is_feasible else ""
    raise SolveError(f"Backend {name!r} reported {trial.words} and gave {found}.{advice}")


def _wedged_remarks(trial: Trial, diagnosis: Diagnosis) -> list[str]:
    """A sentence for the chance constraints that hold only on their bounds. A strict event does not hold there."""
    if not trial.is_wedged:
        return []
    diagnosis.is_feasible  # noqa: B018 (it raises if the bounds cross)
    wedged = [report for report in _reports(trial) if report.is_on_bound]
    for report in wedged:
        if isinstance(report.constraint, Chance) and any(event.strict for event in report.constraint.events):
            raise InfeasibleError(
                f"No point meets {report.name}: its event is strict, and the constraints allow only its bound itself.",
                [report.name],
            )
    if not wedged:
        return []
    return [
        f"Nothing but the bound itself is feasible for {first_few([report.name for report in wedged], 10)}, so "
        "rounding decides on which side a value that ties with it falls; relax the bound or the level."
    ]


def _reports(trial: Trial) -> tuple[ConstraintReport, ...]:
    compiled, answer = trial.compiled, trial.answer
    assert answer is not None
    if not compiled.declared:
        return ()
    multipliers = np.full(compiled.slot_count, np.nan) if trial.multipliers is None else trial.multipliers
    is_active = answer.rows.slacks <= ACTIVE * compiled.slack_scales(answer.x) + PRICED_CLEARANCES * np.abs(
        answer.rows.clearances
    )
    is_on_bound = answer.in_doubt & (answer.rows.clearances > 0)
    return tuple(
        ConstraintReport(
            entry.name,
            entry.constraint,
            entry.rewrite.guarantee,
            entry.rewrite.method,
            answer.rows.slacks[entry.slots],
            multipliers[entry.slots] * (np.nan if entry.is_substituted else 1.0),
            is_active[entry.slots],
            entry.is_implied,
            bool(is_on_bound[entry.slots].any()),
        )
        for entry in compiled.declared
    )


def start_values(problem: Problem, start: Any) -> Values:
    if isinstance(start, Solution):
        return carried_values(start, problem)
    if not isinstance(start, Mapping) or not all(isinstance(variable, Variable) for variable in start):
        raise TypeError("start must be a Solution, or a mapping from variables to their values")
    values = {}
    for variable, given in start.items():
        value = numbers(given, f"start[{variable.name}]")
        if value.shape not in ((), variable.shape):
            raise ValueError(f"start[{variable.name}] must have shape {variable.shape}, but has {value.shape}")
        values[variable.key] = np.broadcast_to(value, variable.shape).ravel()
    return values


def carried_values(solution: Solution, problem: Problem) -> Values:
    """The solution's values for another problem's variables: the same ones, or else those in the same place."""
    twins = zip(problem.variables, solution.problem.variables, strict=False)
    return {new.key: solution.values[old.key] for new, old in twins if new.shape == old.shape} | solution.values
