"""Standard errors: Wald where nothing binds, otherwise a bootstrap."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from chanceglm.inference.baseline import Baseline, equalities, loss_terms, same_optimum
from chanceglm.inference.bootstrap import refits
from chanceglm.inference.wald import wald_errors
from chanceglm.language.inputs import numbers
from chanceglm.language.losses import LossTerm
from chanceglm.model.solution import Solution
from chanceglm.program import Array
from chanceglm.program.limits import TooLargeError

METHODS = ("auto", "wald", "bootstrap")


class NoWaldErrors(ValueError):
    """Wald standard errors would be wrong for this solution, or too large to compute; `reason` says why."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"Wald standard errors do not apply, as {self.reason}; method='bootstrap' would work"


def standard_errors(
    solution: Solution,
    *,
    method: str = "auto",
    dispersion: float | None = None,
    frequency_weights: bool = False,
    samples: int = 200,
    seed: Any = 0,
    n_jobs: int | None = None,
    baseline: Baseline | None = None,
) -> pd.Series:
    """A standard error for each of `solution.coefficients`. `attrs` holds the "method" used and a "note".

    `dispersion` replaces 1 (discrete families) or Pearson's estimate in Wald errors. With `frequency_weights`, a weight
    counts as that many observations; for Binomial and Multinomial it is a number of trials. `samples`, `seed` and
    `n_jobs` are the bootstrap's. `baseline` saves solving the unconstrained problem again.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if not isinstance(samples, Integral) or samples < 2:
        raise ValueError(f"samples must be a whole number of at least 2, not {samples!r}")
    if dispersion is not None and ((given := numbers(dispersion, "dispersion")).ndim or given <= 0):
        raise ValueError(f"dispersion must be one positive number, not {dispersion!r}")
    if not loss_terms(solution.problem.numeric_objective):
        raise ValueError("standard errors need rows of data: the objective holds no family.loss(...)")
    why = ""
    if method != "bootstrap":
        try:
            return _wald(solution, dispersion, frequency_weights, baseline)
        except NoWaldErrors as obstacle:
            if method == "wald":
                raise
            why = f", as {obstacle.reason}"
    if dispersion is not None:
        raise ValueError(f"dispersion applies only to Wald errors, but these come from a bootstrap{why}")
    draws = refits(solution.problem, samples, seed, n_jobs, frequency_weights)
    note = f"Standard errors are from {len(draws)} bootstrap refits{why}."
    if len(draws) < samples:
        note += f" Another {samples - len(draws)} failed and are left out."
    if solution.reports:
        note += " The constraints, and any law fitted for them, are held fixed."
    return _series(solution, draws.std(axis=0, ddof=1), "bootstrap", note)


def _wald(
    solution: Solution, dispersion: float | None, frequency_weights: bool, baseline: Baseline | None
) -> pd.Series:
    _require_plain_fit(solution, baseline)
    try:
        found = wald_errors(solution, dispersion, frequency_weights)
    except TooLargeError as error:
        raise NoWaldErrors(str(error)) from None
    if found is None:
        raise NoWaldErrors("a loss has no curvature, or too few rows, to estimate them from")
    by_key, dispersions = found
    errors = np.concatenate([by_key.get(v.key, np.full(v.size, np.nan)) for v in solution.problem.variables])
    note = "Standard errors are Wald's"
    note += f", with dispersion {', '.join(f'{value:.6g}' for value in dispersions)}." if dispersions else "."
    if np.isnan(errors).any():
        note += " The data do not determine those that are missing."
    return _series(solution, errors, "wald", note)


def _require_plain_fit(solution: Solution, baseline: Baseline | None) -> None:
    objective, ties = solution.problem.numeric_objective, equalities(solution.problem)
    if objective.affine.terms or not all(isinstance(atom, LossTerm) for _, atom in objective.atoms):
        raise NoWaldErrors("the objective has a penalty")
    if any(term.risks is not None for _, term in loss_terms(objective)):
        raise NoWaldErrors("the loss is taken at a level")
    if solution.status != "optimal":
        raise NoWaldErrors("the solution is not confirmed as optimal")
    for report in solution.reports:
        if report.active.any() and report.constraint not in ties:
            raise NoWaldErrors(f"the constraint {report.name!r} is active")
    # Equalities always hold, and a less accurate backend may stop short of a bound: the optimum tells if they bind.
    free = (baseline or Baseline.of(solution)).fit
    if free is None or not same_optimum(solution, free):
        raise NoWaldErrors("the constraints change the fit")


def _series(solution: Solution, errors: Array, method: str, note: str) -> pd.Series:
    series = pd.Series(errors, index=solution.coefficients.index, name="standard_error")
    series.attrs.update(method=method, note=note)
    return series
