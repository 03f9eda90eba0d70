"""P(e <= c) >= p as  mean + multiplier(p) * std <= c."""

from __future__ import annotations

import numpy as np

from chanceglm.compiler.builder import Builder, Evaluator
from chanceglm.compiler.origins import Origin
from chanceglm.compiler.rewrites.deviations import bound_std, std_function
from chanceglm.language.expressions import Expression
from chanceglm.language.laws import Empirical, Moments
from chanceglm.language.random_expressions import RandomExpression
from chanceglm.language.random_rows import RandomRows
from chanceglm.program import Array


def law_of(quantity: RandomExpression) -> tuple[RandomRows, bool]:
    """A law for the standardised quantity, and whether it is its own rather than a bound on it."""
    sources = [part.source for part in quantity.parts]
    law = sources[0]
    if not isinstance(law, Empirical) and (
        quantity.is_single_draw or (law.closed_under_sums and all(type(other) is type(law) for other in sources))
    ):
        return law, True
    return Moments(0.0, std=1.0), False


def tail_multipliers(law: RandomRows, risks: Array) -> Array:
    """A quantile is slow to compute, and most rows share their risk."""
    if (risks == risks[0]).all():
        return law.tail_multiplier(risks[:1]).repeat(len(risks))
    return law.tail_multiplier(risks)


def bound_one_side(
    builder: Builder, quantity: RandomExpression, room: Expression, multipliers: Array, origin: Origin, name: str
) -> Evaluator:
    """Write the rows multipliers * std <= room, and give their slacks."""
    if not np.isfinite(multipliers).all():
        raise ValueError(f"the law in {name} has no finite multiplier at row {np.argmin(np.isfinite(multipliers))}")
    parts = quantity.deviations
    if (multipliers >= 0).all() or not any(part.inner.terms for part in parts):
        bound_std(builder, parts, multipliers, room, origin)
    else:
        std = std_function(parts)
        builder.nonconvex.append((
            lambda space, *inners: space - (multipliers * std(*inners).T).T,
            [room, *(part.inner for part in parts)],
            f"The level p of {name} is below 0.5 at row {np.argmax(multipliers < 0)}, where a one-sided chance "
            "constraint is not convex; a level of 0.5 or more would work.",
        ))  # fmt: skip
    return lambda values: room.evaluate(values) - multipliers * quantity.std(values)
