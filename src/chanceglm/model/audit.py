"""The probabilities that a solution achieves, found without the reformulations: by simulation or on real rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from chanceglm.compiler.one_sided import law_of
from chanceglm.compiler.scenarios import Scenarios, is_empirical
from chanceglm.language.constraints import Chance
from chanceglm.language.events import Event
from chanceglm.language.expressions import Values
from chanceglm.language.laws import Empirical, Moments
from chanceglm.language.random_expressions import RandomExpression
from chanceglm.language.response import Response
from chanceglm.model.observations import Observations
from chanceglm.model.solution import Solution
from chanceglm.program import Array

if TYPE_CHECKING:
    from chanceglm.model.problem import Problem

COLUMNS = ["name", "guarantee", "stated", "achieved", "lower", "upper", "worst_row", "rows", "basis"]
ROUNDING = 1e-7  # in a row's own unit: a value this close to its bound is on it
MOST_SIMULATED = 32  # rows of a sum of laws that are simulated, the nearest to their bounds first


@dataclass(frozen=True)
class Estimate:
    """Each row's probability, and the number of trials behind it, which is infinite for a computed one."""

    achieved: Array
    trials: Array | float
    basis: str
    is_pooled: bool = False


def audit(
    problem: Problem, solution: Solution, seed: Any, samples: int, data: Mapping[Any, Any] | None
) -> pd.DataFrame:
    if samples < 1:
        raise ValueError(f"samples must be positive, but is {samples}")
    for variable in problem.variables:
        solution[variable]  # raises if the solution lacks it
    if solution.problem.key == problem.key:
        entries = [(r.name, r.constraint, r.guarantee, r.units) for r in solution.reports]
    else:
        units, declared = problem.compiled.units(1.0), problem.compiled.declared
        entries = [(d.name, d.constraint, d.rewrite.guarantee, units[d.slots]) for d in declared if not d.is_implied]
    observations, rng, table = Observations(data or {}), np.random.default_rng(seed), []
    for name, constraint, guarantee, units in entries:
        if isinstance(constraint, Chance):
            ends = np.cumsum([event.size for event in constraint.events])
            estimates = [
                _estimate(event, solution.values, ROUNDING * own, observations, rng, samples)
                for event, own in zip(constraint.events, np.split(units, ends[:-1]), strict=True)
            ]
            table.append((name, guarantee, *_summarised(constraint, estimates)))
    observations.require_all_used()
    return pd.DataFrame(table, columns=COLUMNS).astype({"worst_row": "Int64"})


def _summarised(constraint: Chance, estimates: list[Estimate]) -> tuple[Any, ...]:
    achieved, stated = np.concatenate([e.achieved for e in estimates]), 1 - np.concatenate(constraint.risks)
    trials = np.concatenate([np.broadcast_to(e.trials, e.achieved.shape) for e in estimates])
    basis, rows = "; ".join(dict.fromkeys(e.basis for e in estimates)), len(achieved)
    if constraint.joint_risk is not None:
        ends = [achieved, *_interval(achieved, trials)]
        if estimates[0].is_pooled:  # the mean failure rate of the rows stands for each of them
            ends = [achieved, *(np.full(rows, end) for end in _interval(achieved.mean(), trials.sum()))]
        union = (max(0.0, 1 - np.nansum(1 - end)) for end in ends)
        return 1 - constraint.joint_risk, *union, None, rows, f"{basis}, by the union bound"
    if estimates[0].is_pooled:
        return stated.mean(), achieved.mean(), *map(float, _interval(achieved.mean(), trials.sum())), None, rows, basis
    worst = np.argmin(np.nan_to_num(achieved - stated, nan=np.inf))
    return stated[worst], achieved[worst], *map(float, _interval(achieved[worst], trials[worst])), worst, rows, basis


def _interval(share: Array, trials: Array) -> tuple[Array, Array]:
    """The 95% Clopper-Pearson interval."""
    with np.errstate(invalid="ignore"):
        hits, misses = share * trials, (1 - share) * trials
        lower = np.where(hits > 0, special.betaincinv(hits, misses + 1, 0.025), 0.0)
        upper = np.where(misses > 0, special.betaincinv(hits + 1, misses, 0.975), 1.0)
    return np.where(np.isinf(trials), share, lower), np.where(np.isinf(trials), share, upper)


def _estimate(
    event: Event, values: Values, rounding: Array, observations: Observations, rng: np.random.Generator, samples: int
) -> Estimate:
    quantity, lower, upper = event.quantity, event.lower.evaluate(values), event.upper.evaluate(values)
    if isinstance(quantity, Response):
        return Estimate(
            quantity.probability(quantity.eta.evaluate(values), lower, upper, event.strict), np.inf, "exact"
        )
    lower, upper = lower - rounding, upper + rounding

    def share(owners: Array, outcomes: Array, weights: Array | float) -> Array:
        return np.bincount(owners, weights * ((outcomes >= lower[owners]) & (outcomes <= upper[owners])), event.size)

    if observations.cover(quantity):
        owners, outcomes, is_pooled = observations.outcomes(quantity, values)
        counts = np.bincount(owners, minlength=event.size)
        achieved = np.divide(share(owners, outcomes, 1.0), counts, out=np.full(event.size, np.nan), where=counts > 0)
        return Estimate(achieved, counts, "given rows, pooled" if is_pooled else "given rows", is_pooled)
    if is_empirical(quantity):
        scenarios = Scenarios.of(quantity)
        achieved = share(scenarios.owners, scenarios.values.evaluate(values), scenarios.probabilities)
        return Estimate(np.minimum(achieved, 1.0), scenarios.sample_sizes, "its own observations")
    mean, std = quantity.mean.evaluate(values), np.maximum(quantity.std(values), 1e-150)
    below, above = (lower - mean) / std, (upper - mean) / std
    law, is_exact = law_of(quantity)
    if is_exact and not law.worst_case:
        draws = np.sort(law.sample(rng, samples))
        hits = np.searchsorted(draws, above, side="right") - np.searchsorted(draws, below, side="left")
        return Estimate(np.maximum(hits, 0) / samples, samples, "simulated")
    if any(
        part.source.worst_case or (isinstance(part.source, Empirical) and part.source.pooled_from)
        for part in quantity.parts
    ):
        failure = _worst_failure(-below, above) if isinstance(law, Moments) else law.tail(-below) + law.tail(above)
        return Estimate(np.maximum(1 - failure, 0.0), np.inf, "worst case")
    achieved = np.full(event.size, np.nan)
    for row in np.argsort(np.minimum(-below, above))[:MOST_SIMULATED]:
        draws = mean[row] + _simulated_noise(quantity, row, values, rng, samples)
        achieved[row] = np.mean((draws >= lower[row]) & (draws <= upper[row]))
    return Estimate(achieved, samples, "simulated")


def _worst_failure(left: Array, right: Array) -> Array:
    """Selberg's bound on P(Z < -left or Z > right) for mean 0 and variance 1."""
    near, far = np.minimum(left, right), np.maximum(left, right)
    with np.errstate(all="ignore"):
        two_sided = np.minimum((4 + (far - near) ** 2) / (near + far) ** 2, 1.0)
        return np.where(near <= 0, 1.0, np.where(near * (far - near) < 2, two_sided, 1 / (1 + near**2)))


def _simulated_noise(
    quantity: RandomExpression, row: int, values: Values, rng: np.random.Generator, samples: int
) -> Array:
    """Draws of one entry of a sum of independent laws, less its mean."""
    entry, total = quantity.gathered(np.array([row])), np.zeros(samples)
    for deviation in entry.deviations:
        if deviation.source is not None and not isinstance(deviation.source, Empirical):
            total += deviation.at(deviation.inner.evaluate(values)) * deviation.source.sample(rng, samples)
    picks: dict[tuple[int, int], Array] = {}
    for part in entry.parts:
        if isinstance(source := part.source, Empirical):
            members = source.members[part.rows[0]]
            drawn = rng.choice(len(members), samples, p=source.probabilities[members])
            outcomes = part.realised(np.zeros(len(members), dtype=np.intp), source.deviations[members]).evaluate(values)
            total += outcomes[picks.setdefault((source.key, part.rows[0]), drawn)]
    return total
