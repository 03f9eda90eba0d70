"""Whether constraints conflict, and which. No backend's word is taken."""

from __future__ import annotations

import numpy as np

from chanceglm.backends.registry import get_backend
from chanceglm.compiler import Compiled, compile_problem
from chanceglm.diagnosis.existence.declared import rounding_noise
from chanceglm.errors import InfeasibleError
from chanceglm.language.constraints import Chance, Constraint
from chanceglm.language.convex import Convex
from chanceglm.language.expressions import fixed
from chanceglm.language.random_expressions import RandomExpression
from chanceglm.language.traversal import variables_in
from chanceglm.program import Array, Duals, Program
from chanceglm.program.deadline import Deadline
from chanceglm.program.phase_one import BLAMELESS, CONFLICT, TOL, least_relaxation
from chanceglm.wording import first_few

MOST_FILTERED = 30  # constraints up to which a conflict is reduced until none can be left out
MOST_ROWS = 8  # that a message names
MARGINAL = 1e-7  # a relaxation this near zero may hide a conflict that is small beside the constants


def require_feasible(compiled: Compiled, deadline: Deadline) -> bool:
    """Raise InfeasibleError if the constraints conflict. Returns whether they are known not to."""
    named = [(entry.name, entry.constraint) for entry in compiled.declared if not entry.is_implied]
    has_domain = any(np.isfinite(loss.function.domain).any() for loss in compiled.expanded.losses)
    objective = compiled.declared_objective if has_domain else Convex((), fixed(np.zeros(())))

    def conflict_in(subset: list[tuple[str, Constraint]]) -> tuple[bool, list[Array] | None]:
        if deadline.passed:
            return False, None
        # A constraint on no variable still needs a program with one.
        variables = variables_in((objective, *(constraint for _, constraint in subset))) or compiled.variables[:1]
        return _phase_one(compile_problem(objective, subset, variables), deadline)

    is_feasible, shares = conflict_in(named)
    if shares is None:
        return is_feasible and not compiled.expanded.nonconvex
    suspects = [k for k, entry in enumerate(compiled.declared[: len(named)]) if entry.is_substituted or shares[k].any()]
    if len(suspects) == len(named) or (found := conflict_in([named[k] for k in suspects])[1]) is None:
        suspects, found = list(range(len(named))), shares
    for k in list(suspects) if 1 < len(suspects) <= MOST_FILTERED else ():
        rest = [other for other in suspects if other != k]
        if (smaller := conflict_in([named[other] for other in rest])[1]) is not None:
            suspects, found = rest, smaller
    names = [named[k][0] for k in suspects]
    described = [named[k][0] + _rows_text(named[k][1], share) for k, share in zip(suspects, found, strict=False)]
    described += ["the domain of the loss"] if has_domain else []
    raise InfeasibleError(
        f"No point meets these constraints together: {first_few(described, 10, separator='; ')}.", names
    )


def _rows_text(constraint: Constraint, shares: Array) -> str:
    """The rows most to blame, by their groups if they have any."""
    rows = np.flatnonzero(shares)
    if len(shares) == 1 or not len(rows):
        return ""
    rows = rows[np.argsort(-shares[rows])]
    rows[:MOST_ROWS].sort()
    groups = _row_groups(constraint)
    noun, labels = ("row", rows) if groups is None else ("group", groups[rows])
    return f" ({noun}{'s' * (len(rows) > 1)} {first_few(labels.tolist(), MOST_ROWS, repr)})"


def _row_groups(constraint: Constraint) -> Array | None:
    quantity = constraint.events[0].quantity if isinstance(constraint, Chance) and len(constraint.events) == 1 else None
    if not isinstance(quantity, RandomExpression) or not quantity.is_single_draw:
        return None
    part = quantity.parts[0]
    return None if part.source.groups is None else part.source.groups[part.rows]


def _phase_one(compiled: Compiled, deadline: Deadline) -> tuple[bool, list[Array] | None]:
    """Whether the rows are feasible to within rounding and, if known not to be, each one's share of the blame."""

    def solver(relaxed: Program) -> tuple[Array | None, Duals | None]:
        result = get_backend("native").solve(relaxed, tol=TOL, time_limit=deadline.limit, start=None)
        return result.x, result.duals

    program = compiled.expanded
    found = least_relaxation(program, solver)
    x, z = found.x, found.multipliers
    if z is None and x is not None and abs(found.needed) < MARGINAL:
        # A conflict may be small beside the constants, as between two timestamps. So look again, from close by.
        size = max([1.0, np.abs(x).max(), *(np.abs(rows.offset).max(initial=0.0) for rows in program.maps())])
        if (zoom := CONFLICT / (1000 * rounding_noise(compiled) * size)) > 10:
            z = least_relaxation(program.with_offsets(lambda rows: zoom * rows(x)), solver).multipliers
    if z is None:
        return found.needed < 2 * CONFLICT, None
    blame = np.zeros(compiled.slot_count)
    for origin, multipliers in zip(compiled.origins, z, strict=True):
        blame += np.bincount(origin.slots, multipliers, len(blame))
    blame[blame < BLAMELESS * blame.max()] = 0.0
    return False, [blame[entry.slots] for entry in compiled.declared]
