"""Whether constraints conflict, and which. No backend's word is taken."""

from __future__ import annotations

from dataclasses import replace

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
from chanceglm.program import AffineMap, Array, ConeBatch, Duals, Program
from chanceglm.program.affine import NOISE
from chanceglm.program.deadline import Deadline
from chanceglm.program.optimality import optimality_gap
from chanceglm.program.travel import free_travel
from chanceglm.wording import first_few

MOST_FILTERED = 30  # constraints up to which a conflict is reduced until none can be left out
MOST_ROWS = 8  # that a message names
CONFLICT = 5e-9  # the least relaxation that counts
BLAMELESS = 1e-5  # a multiplier under this share of the largest is the solver's noise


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
    program = compiled.expanded
    x, t, z = _least_relaxation(program, deadline)
    if z is None and x is not None and abs(t) < 1e-7:
        # A conflict may be small beside the constants, as between two timestamps. So look again, from close by.
        size = max([1.0, np.abs(x).max(), *(np.abs(rows.offset).max(initial=0.0) for rows in program.maps())])
        if (zoom := CONFLICT / (1000 * rounding_noise(compiled) * size)) > 10:
            z = _least_relaxation(program.with_offsets(lambda rows: zoom * rows(x)), deadline)[2]
    if z is None:
        return t < 1e-8, None
    blame = np.zeros(compiled.slot_count)
    for origin, multipliers in zip(compiled.origins, z, strict=True):
        blame += np.bincount(origin.slots, multipliers, len(blame))
    blame[blame < BLAMELESS * blame.max()] = 0.0
    return False, [blame[entry.slots] for entry in compiled.declared]


def _least_relaxation(given: Program, deadline: Deadline) -> tuple[Array | None, float, list[Array] | None]:
    """Minimise t >= -1 with every row relaxed by t max(1, |constant|).

    Gives the point, the t that it needs, and if t is shown to be positive, the size of each batch's multipliers.
    """
    program = given.widened(1)
    last = np.array([program.size - 1])

    def relaxed(rows: AffineMap) -> AffineMap:
        room = np.maximum(np.abs(rows.offset), 1.0)[:, None]
        return rows + AffineMap(program.size, last, room, None, np.zeros(rows.rows))

    floor = AffineMap(program.size, last, np.ones((1, 1)), None, np.ones(1))
    opposites = [-rows for rows in program.equalities]
    phase_one = replace(
        Program.minimising(floor.adjoint(np.ones(1))),
        inequalities=(*map(relaxed, (*program.inequalities, *program.equalities, *opposites)), floor),
        cones=tuple(ConeBatch(relaxed(cone.bound), cone.spread) for cone in program.cones),
    )
    result = get_backend("native").solve(phase_one, tol=1e-6, time_limit=deadline.limit, start=None)
    if result.x is None or result.duals is None:
        return None, np.inf, None
    x, t = result.x[:-1], result.x[-1]
    least = t - optimality_gap(phase_one, result.x, result.duals, t, 0.0)
    if least <= CONFLICT or least - _distant_relief(phase_one, result.x, result.duals) <= CONFLICT:
        return x, float(t - min(slack.min() for slack in phase_one.slacks(result.x))), None
    duals, linear, pairs = result.duals.inequalities, len(program.inequalities), len(opposites)
    net = [np.abs(duals[linear + k] - duals[linear + pairs + k]) for k in range(pairs)]
    return x, t, [*duals[:linear], *net, *result.duals.cones]


def _distant_relief(phase_one: Program, x: Array, duals: Duals) -> float:
    """The most that one variable could ease the linear rows in conflict, through coefficients too small for the gap."""
    largest = max(z.max(initial=0.0) for z in (*duals.inequalities, *duals.cones))
    pull, gross = np.zeros(phase_one.size), np.zeros(phase_one.size)
    for rows, z in zip(phase_one.inequalities, duals.inequalities, strict=True):
        blamed = np.flatnonzero(z > BLAMELESS * largest)
        entries = rows.take(blamed).to_sparse()
        pull, gross = pull + z[blamed] @ entries, gross + z[blamed] @ abs(entries)
    columns = np.flatnonzero((np.abs(pull) > np.maximum(gross / 2, NOISE * largest)) & (gross < BLAMELESS * largest))
    if not len(columns):
        return 0.0
    return float((np.abs(pull[columns]) * free_travel(phase_one, x, columns, np.sign(pull[columns]))).max())
