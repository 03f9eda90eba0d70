"""The probabilities that a solution achieves, found without the reformulations: by simulation or on real rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from chanceglm.compiler.rewrites.one_sided import law_of
from chanceglm.compiler.rewrites.scenarios import Scenarios, is_empirical
from chanceglm.language.constraints import Chance
from chanceglm.language.events import Event
from chanceglm.language.expressions import Values
from chanceglm.language.laws import Empirical, is_any_law
from chanceglm.language.random_expressions import RandomExpression
from chanceglm.language.response import Response
from chanceglm.model.observations import Observations
from chanceglm.model.solution import Solution
from chanceglm.program import Array
from chanceglm.program.limits import require_memory

if TYPE_CHECKING:
    from chanceglm.model.problem import Problem

COLUMNS = ["name", "guarantee", "stated", "achieved", "lower", "upper", "worst_row", "rows", "basis"]
MOST_SIMULATED = 32  # rows of a sum of laws that are simulated, the nearest to their bounds first


@dataclass(frozen=True)
class Estimate:
    """Each row's probability, and the number of trials behind it, which is infinite for a computed one."""

    achieved: Array
    trials: Array | float
    basis: str
    is_pooled: bool = False

    def figures(self) -> Array:
        """The probability and the ends of its interval for each row; pooled rows all get their common ones."""
        achieved, trials = self.achieved, np.broadcast_to(self.trials, self.achieved.shape)
        if self.is_pooled:
            achieved, trials = achieved.mean(keepdims=True), trials.sum(keepdims=True)
        cases, copy_of = np.unique(achieved + 1j * np.minimum(trials, 1e300), return_inverse=True, equal_nan=False)
        figures = np.array([cases.real, *_interval(cases.real, np.where(cases.imag < 1e300, cases.imag, np.inf))])
        return np.broadcast_to(figures[:, copy_of], (3, len(self.achieved)))


def audit(
    problem: Problem, solution: Solution, seed: Any, samples: int, data: Mapping[Any, Any] | None
) -> pd.DataFrame:
    if not samples >= 1:
        raise ValueError(f"samples must be positive, but is {samples}")
    require_memory(40.0 * samples, f"samples={samples:.3g}")
    for variable in problem.variables:
        solution[variable]  # raises if the solution lacks it
    if solution.problem.key == problem.key:
        entries = [(r.name, r.constraint, r.guarantee) for r in solution.reports]
    else:
        posed = problem.at({own: solution[own] for own in problem.parameters if own in solution})
        declared = [entry for entry in posed.compiled.declared if not entry.is_implied]
        entries = [(d.name, d.constraint, d.rewrite.guarantee) for d in declared]
    observations, rng, table = Observations(data or {}), np.random.default_rng(seed), []
    for name, constraint, guarantee in entries:
        if isinstance(constraint, Chance):
            is_joint = constraint.joint_risk is not None
            estimates = [
                _estimate(event, solution.values, observations, rng, int(samples), every_row=is_joint)
                for event in constraint.events
            ]
            table.append((name, guarantee, *_summarised(constraint, estimates)))
    observations.require_all_used()
    return pd.DataFrame(table, columns=COLUMNS).astype({"worst_row": "Int64"})


def _summarised(constraint: Chance, estimates: list[Estimate]) -> tuple[Any, ...]:
    stated, basis = 1 - np.concatenate(constraint.risks), "; ".join(dict.fromkeys(e.basis for e in estimates))
    figures = np.concatenate([estimate.figures() for estimate in estimates], axis=1)
    if constraint.joint_risk is not None:
        union = np.maximum(1 - (1 - figures).sum(axis=1), 0.0)
        return 1 - constraint.joint_risk, *union, None, len(stated), f"{basis}, by the union bound"
    if estimates[0].is_pooled:
        return stated.mean(), *figures[:, 0], None, len(stated), basis
    worst = np.argmin(np.nan_to_num(figures[0] - stated, nan=np.inf))
    return stated[worst], *figures[:, worst], worst, len(stated), basis


def _interval(share: Array, trials: Array) -> tuple[Array, Array]:
    """The 95% Clopper-Pearson interval."""
    with np.errstate(invalid="ignore"):
        hits, misses = share * trials, (1 - share) * trials
        lower = np.where(hits > 0, special.betaincinv(hits, misses + 1, 0.025), 0.0)
        upper = np.where(misses > 0, special.betaincinv(hits + 1, misses, 0.975), 1.0)
    return np.where(np.isinf(trials), share, lower), np.where(np.isinf(trials), share, upper)


def _estimate(
    event: Event,
    values: Values,
    observations: Observations,
    rng: np.random.Generator,
    samples: int,
    *,
    every_row: bool,
) -> Estimate:
    quantity, lower, upper = event.quantity, event.lower.evaluate(values), event.upper.evaluate(values)
    if isinstance(quantity, Response):
        return Estimate(
            quantity.probability(quantity.eta.evaluate(values), lower, upper, event.strict), np.inf, "exact"
        )
    if event.strict:  # a value on its bound is then outside the event
        lower, upper = np.nextafter(lower, np.inf), np.nextafter(upper, -np.inf)

    def share(owners: Array, outcomes: Array, weights: Array | float) -> Array:
        return np.bincount(owners, weights * ((outcomes >= lower[owners]) & (outcomes <= upper[owners])), event.size)

    if observations.cover(quantity):
        owners, outcomes, is_pooled = observations.outcomes(quantity, values)
        counts = np.bincount(owners, minlength=event.size)
        achieved = np.divide(share(owners, outcomes, 1.0), counts, out=np.full(event.size, np.nan), where=counts > 0)
        missing = f" (none for {np.count_nonzero(counts == 0)} of the groups)" if not counts.all() else ""
        return Estimate(achieved, counts, "given rows, pooled" if is_pooled else f"given rows{missing}", is_pooled)
    if is_empirical(quantity):
        scenarios = Scenarios.of(quantity)
        achieved = share(scenarios.owners, scenarios.values.evaluate(values), scenarios.probabilities)
        return Estimate(np.minimum(achieved, 1.0), scenarios.sample_sizes, "its own observations")
    mean, std = quantity.mean.evaluate(values), quantity.std(values)
    below, above = -_in_deviations(mean - lower, std), _in_deviations(upper - mean, std)
    law, is_exact = law_of(quantity)
    if is_exact and not law.worst_case:
        draws = np.sort(law.sample(rng, samples))
        hits = np.searchsorted(draws, above, side="right") - np.searchsorted(draws, below, side="left")
        return Estimate(np.maximum(hits, 0) / samples, samples, "simulated")
    if any(
        part.source.worst_case or (isinstance(part.source, Empirical) and part.source.pooled_from)
        for part in quantity.parts
    ):
        failure = _worst_failure(-below, above) if is_any_law(law) else law.tail(-below) + law.tail(above)
        return Estimate(np.maximum(1 - failure, 0.0), np.inf, "worst case")
    achieved, count = np.full(event.size, np.nan), event.size if every_row else MOST_SIMULATED
    samples = min(samples, max(samples * MOST_SIMULATED // count, 2000))
    for row in np.argsort(np.minimum(-below, above))[:count]:
        draws = mean[row] + _simulated_noise(quantity, row, values, rng, samples)
        achieved[row] = np.mean((draws >= lower[row]) & (draws <= upper[row]))
    return Estimate(achieved, samples, "simulated")


def _in_deviations(room: Array, std: Array) -> Array:
    """The distance from the mean to a bound. A row with no spread is certain to be on the side that its mean is."""
    with np.errstate(all="ignore"):
        return np.where(std > 0, room / std, np.where(room >= 0, np.inf, -np.inf)).clip(-1e150, 1e150)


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
