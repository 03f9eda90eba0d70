"""Refits with random weights on the rows of the losses: Rubin's Bayesian bootstrap.

No row ever drops out, so a refit keeps rare categories, its constraints, and a finite optimum.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from chanceglm.errors import SolveError
from chanceglm.inference.baseline import solve_quietly
from chanceglm.language.convex import Convex
from chanceglm.language.losses import LossTerm
from chanceglm.model.problem import Problem
from chanceglm.program import Array
from chanceglm.program.limits import require_memory

GENERATOR_BYTES = 1000  # each refit has a random generator of its own


def refits(problem: Problem, samples: int, seed: Any, n_jobs: int | None, frequency_weights: bool) -> Array:
    """A row of all the variables' entries for each refit that succeeded. The result does not depend on `n_jobs`."""
    size = sum(variable.size for variable in problem.variables)
    require_memory(samples * (24.0 * size + GENERATOR_BYTES), f"samples={samples} refits of {size} coefficients")
    generators, jobs = np.random.default_rng(seed).spawn(samples), min(effective_n_jobs(n_jobs), samples)
    shares = np.array_split(np.array(generators, dtype=object), jobs)
    batches = Parallel(jobs)(delayed(_refit_each)(problem, list(share), frequency_weights) for share in shares)
    outcomes = [outcome for batch in batches for outcome in batch]
    failures = [outcome for outcome in outcomes if isinstance(outcome, SolveError)]
    if len(failures) > samples // 10:
        raise SolveError(f"{len(failures)} of {samples} bootstrap refits failed, the first thus: {failures[0]}")
    return np.array([outcome for outcome in outcomes if not isinstance(outcome, SolveError)])


def _refit_each(problem: Problem, generators: list[Any], frequency_weights: bool) -> list[Array | SolveError]:
    outcomes: list[Array | SolveError] = []
    for rng in generators:
        atoms = tuple(
            (factor, _reweighted(atom, rng, frequency_weights) if isinstance(atom, LossTerm) else atom)
            for factor, atom in problem.numeric_objective.atoms
        )
        try:
            values = solve_quietly(
                Problem(Convex(atoms, problem.numeric_objective.affine), problem.numeric_constraints)
            ).values
            outcomes.append(np.concatenate([values[variable.key] for variable in problem.variables]))
        except SolveError as error:
            outcomes.append(error)
    return outcomes


def _reweighted(term: LossTerm, rng: np.random.Generator, frequency_weights: bool) -> LossTerm:
    """Each observation gets an exponential weight, and the sum of k of those is Gamma(k)."""
    family, y = term.family, term.y
    is_table = family.weights_are_trials and _is_whole(term.weights) and _is_whole(term.weights * y)
    if is_table and not family.multivariate:
        successes, failures = rng.gamma(term.weights * y), rng.gamma(term.weights * (1.0 - y))
        weights = successes + failures
        y = np.divide(successes, weights, out=y.copy(), where=weights > 0)
    elif frequency_weights or is_table:
        weights = rng.gamma(term.weights)
    else:
        weights = term.weights * rng.standard_exponential(len(y))
    return replace(term, y=y, weights=weights * (term.weights.sum() / weights.sum()))


def _is_whole(counts: Array) -> bool:
    return bool(np.abs(counts - np.rint(counts)).max() < 1e-3)
