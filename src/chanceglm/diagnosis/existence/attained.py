"""The test that a feasible, bounded program attains its infimum.

It does not if some direction keeps the constraints, leaves the penalised variables alone, raises no row's loss and
lowers one for ever. Cheap proofs that there is none come first, then row generation, then a conic program.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from chanceglm.compiler.compiled import Compiled
from chanceglm.diagnosis.existence import proofs, report
from chanceglm.diagnosis.existence.counting import CountedCone, partition_rows
from chanceglm.diagnosis.existence.declared import declared_rows, readout, rounding_noise
from chanceglm.diagnosis.existence.directions import Directions, Polyhedron
from chanceglm.diagnosis.existence.divergence import Divergence
from chanceglm.diagnosis.existence.limit import enters, strict_parts
from chanceglm.diagnosis.existence.linear_terms import can_cancel, one_sided_l1, tilted
from chanceglm.diagnosis.existence.relaxation import Relaxation, constraint_rows, has_own_variables, is_bent
from chanceglm.diagnosis.existence.rows import Rows, loss_rows
from chanceglm.diagnosis.existence.signs import movable
from chanceglm.errors import SeparationError, SolveError, TimeLimitError
from chanceglm.language.convex import Convex
from chanceglm.program import Array, Loss, Program
from chanceglm.program.deadline import NEVER, Deadline
from chanceglm.program.limits import TooLargeError

MANY = 40  # free variables, beyond which it pays to drop those that are plainly bounded
TAIL = 1.1 ** np.arange(-24, 146)  # distances from 0.1 to a million
UNDECIDED = "Whether a finite optimum exists is undecided"


def require_attained(
    compiled: Compiled,
    x: Array | None,
    objective: Convex | None = None,
    deadline: Deadline = NEVER,
) -> str | None:
    """Raise SeparationError if no finite optimum exists. Returns None if one does, or why that is undecided.

    `x` is any point of the program, or None. A good one makes the test quicker, and shows where a linear term
    cancels the slope of a loss. With the declared `objective`, the error's rows are numbered as the user's are.
    The question is undecided if the `deadline` comes first or memory is short.
    """
    try:
        return _decide(compiled, x, objective, deadline)
    except (TimeLimitError, TooLargeError) as error:
        return f"{UNDECIDED}: {error}."


def _decide(compiled: Compiled, x: Array | None, objective: Convex | None, deadline: Deadline) -> str | None:
    examine = partial(_examine, compiled, deadline=deadline)
    program = compiled.expanded
    if not program.linear.any() or (objective is not None and not can_cancel(objective)):
        return examine(program, x, objective)
    program = one_sided_l1(program)
    if x is None:
        return examine(program, None, objective)
    x = np.pad(x, (0, program.size - len(x)))
    doubt, rearranged = examine(program, x, objective), tilted(program, x)
    return doubt if rearranged is None else examine(rearranged, x, None) or doubt


def _examine(
    compiled: Compiled, program: Program, x: Array | None, objective: Convex | None, deadline: Deadline
) -> str | None:
    free = program.unpenalised()
    is_wide = np.count_nonzero(free) - sum(loss.rows for loss in program.losses if loss.predictors[0].picked()) > MANY
    live = np.flatnonzero(movable(program, free) if is_wide else free)
    is_piecewise = all(loss.is_quadratic or loss.function.knee is not None for loss in program.losses)
    if is_piecewise and not any(is_bent(cone, live) for cone in program.cones):
        return None  # a convex function of quadratic pieces attains its infimum on a polyhedron
    try:
        directions = recession_directions(program, live, x, rounding_noise(compiled), deadline)
    except TimeLimitError:
        raise
    except SolveError as error:
        return f"{UNDECIDED}: {error}."
    if directions is None:
        return None
    losses, _, bounds = strict_parts(program, directions)
    if not any(_falls_for_ever(loss, strict) for loss, strict in zip(program.losses, losses, strict=True)):
        v = np.zeros(program.size)
        v[live] = directions.direction
        if all((enters(cone, strict, v) == strict).all() for cone, strict in zip(program.cones, bounds, strict=True)):
            return None
        return (
            f"{UNDECIDED}: the variables can grow along the boundary of a cone "
            "without raising the objective, which may then fall for ever. A penalty or a bound on them settles it."
        )
    if program.nonconvex:
        return f"{UNDECIDED}: only a non-convex constraint could keep it finite."
    names = [name for variable in compiled.variables for name in variable.entry_names()]
    coefficients = readout(compiled, program.size, deadline)
    result = Divergence(program, live, directions, coefficients, names, *declared_rows(program, objective))
    raise SeparationError(
        f"{result.summary()} Diverging: {report.listed(result.diverging)}. Penalise or bound them, or print this "
        "error's `.result` for the rows and signs; `.result.limiting_fit` estimates the other coefficients.",
        result.diverging,
        result,
    )


def recession_directions(
    program: Program, live: Array, x: Array | None, noise: float, deadline: Deadline
) -> Directions | None:
    """The directions in the live variables along which nothing gets worse, or None if an optimum is proved to exist."""
    if not len(live):
        return None
    parts = [loss_rows(loss) for loss in program.losses]
    if not any(sides.any() for _, sides in parts):
        return None
    deadline.require()
    constrained = bool(program.inequalities or program.equalities or program.cones or program.linear.any())
    if not (constrained and any(map(has_own_variables, program.losses))):
        # The losses alone: constraints can only remove directions.
        held = _held_by_losses(program, live) if constrained else live
        if proofs.overlap_is_plain(program.losses, parts, held, x, noise, deadline):
            return None
        rows = Rows.of(parts, noise).restricted(held)
        if not rows.is_too_large:
            partition = partition_rows(rows, fit=None if x is None else x[held], deadline=deadline)
            if not partition.strict.any():
                return None
            if not constrained:
                return Polyhedron(rows, partition, deadline)

    attained, polyhedron = Relaxation(program, live).solve(x, noise, deadline)
    if attained or polyhedron is not None:
        return polyhedron
    rows = Rows.of([*parts, *constraint_rows(program)]).restricted(live)
    bent = (cone.remapped(lambda part: part.restricted(live)) for cone in program.cones if is_bent(cone, live))
    return CountedCone(rows, tuple(bent), deadline)


def _held_by_losses(program: Program, live: Array) -> Array:
    held = np.zeros(program.size, dtype=bool)
    for predictor in (predictor for loss in program.losses for predictor in loss.predictors):
        held[predictor.columns] = True
        if predictor.sparse is not None:
            held[predictor.sparse.indices] = True
    return live[held[live]]


def _falls_for_ever(loss: Loss, strict: Array) -> bool:
    """Whether the loss of some strict row only nears its infimum. A squared hinge, say, reaches it and stays."""
    if len(loss.predictors) > 1 or not strict.any():
        return bool(strict.any())
    function = loss.function
    targets = np.unique(loss.y[strict])[:64]
    y, etas = np.repeat(targets, len(TAIL)), function.start(targets)[:, None]
    etas = (etas + np.outer(function.recession(targets), TAIL)).ravel()
    with np.errstate(all="ignore"):
        values = function.derivatives(y, etas)[0] if function.differentiable else function.value(y, etas)
        values = values.reshape(len(targets), -1)
        slopes = np.abs(values if function.differentiable else np.diff(values, axis=1) / np.diff(TAIL))
    # A slope that ends by underflow fades first; one that ends at a kink does not, and one that never ends is last.
    fades = ((slopes > 0) & (slopes < 1e-9 * slopes[:, :1])).any(axis=1)
    return bool((fades | (slopes[:, -1] > 0)).any())
