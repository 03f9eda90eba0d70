"""What follows a first answer that is not proved optimal.

Each function here is a generator that pauses after every call of a backend, so that its caller can stop as soon as
an answer is proved or the time is up.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from chanceglm.backends.base import Backend
from chanceglm.backends.native import NativeBackend
from chanceglm.backends.registry import get_backend
from chanceglm.diagnosis import Diagnosis
from chanceglm.model.rescaling import stretch_factors
from chanceglm.model.trials import Trial, Trials

MOST_STRETCHES = 3
FINER = 1e-3  # of the tolerance, for a backend that met its own test of optimality but not ours
#: Entries of a program up to which `auto` lets a general solver improve on a feasible point.
MOST_RESCUED = 3_000_000
SHORTCUTS, FULL_METHOD = NativeBackend(), NativeBackend(shortcuts=False)


def rescues(trials: Trials, diagnosis: Diagnosis, others: Sequence[str | Backend]) -> Iterator[None]:
    """Confirm the point; look for a fault in the problem itself; rescale; and turn to the `others` in order."""
    first = trials.candidates[0]
    is_claimed = first.result.status == "optimal"
    if is_claimed:
        yield from _second_opinions(trials, first)
    require_solvable(trials.best(), diagnosis)
    yield
    yield from _rescaled(trials, first)
    if not is_claimed:
        yield from references(trials, trials.best())
    entries = sum(rows.stored_entries for rows in first.compiled.expanded.maps())
    for name in others:
        if trials.best().answer is None or entries <= MOST_RESCUED:
            trial = trials.run(first.compiled, get_backend(name), None)
            yield
            yield from _second_opinions(trials, trial)
            yield from _rescaled(trials, trial)


def references(trials: Trials, trial: Trial) -> Iterator[None]:
    """Native solves to compare a point with, where its own multipliers are missing or too rough to prove it.

    At an apex only the multipliers of the full interior-point method may prove a point.
    """
    if trial.answer is None or any(isinstance(earlier.backend, NativeBackend) for earlier in trials.candidates):
        return
    for backend in (SHORTCUTS, FULL_METHOD):
        if trials.optimum is None:
            reference = trials.run(trial.compiled, backend, trial.answer.x, is_candidate=False)
            yield
            if reference.result.status != "optimal":
                return


def require_solvable(trial: Trial, diagnosis: Diagnosis) -> None:
    """Raise the error that explains a backend's failure, if the problem has no optimum."""
    if (trial.answer is not None and not trial.is_wedged) or diagnosis.require_feasible():
        diagnosis.require_bounded()
        diagnosis.require_attained(trial.point_of(diagnosis.compiled))


def _second_opinions(trials: Trials, trial: Trial) -> Iterator[None]:
    """A reference, and if the backend had claimed an optimum, its own more careful solve."""
    yield from references(trials, trial)
    if trial.result.status != "optimal" or trial.found is None:
        return
    if trial.backend == SHORTCUTS:
        trials.run(trial.compiled, FULL_METHOD, None)
        yield
    trials.run(trial.compiled, trial.backend, None, aim=FINER)
    yield


def _rescaled(trials: Trials, trial: Trial) -> Iterator[None]:
    """The same backend again, while its point shows that the variables are of another size than presolve foresaw."""
    for _ in range(MOST_STRETCHES):
        if (point := trial.answer or trial.found) is None:
            return
        factors = stretch_factors(trial.compiled.expanded, point.x, trials.tol, is_feasible=point.is_feasible)
        if factors is None:
            return
        before, trial = trial.answer, trials.run(trial.compiled.stretched(factors), trial.backend, None)
        yield
        if before is not None and (trial.answer is None or trial.answer.objective >= before.objective):
            return
