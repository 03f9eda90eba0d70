"""Why there is no answer: constraints in conflict, or an objective without a floor. No backend's word is taken."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from chanceglm.backends.registry import get_backend
from chanceglm.compiler import Compiled, compile_problem
from chanceglm.compiler.scaling import scale_rows
from chanceglm.errors import InfeasibleError, UnboundedError
from chanceglm.language.constraints import Constraint
from chanceglm.language.convex import Convex
from chanceglm.language.expressions import fixed
from chanceglm.language.traversal import variables_in
from chanceglm.program import AffineMap, Array, ConeBatch, Loss, Program
from chanceglm.program.optimality import optimality_gap

if TYPE_CHECKING:
    from chanceglm.model.problem import Problem

MOST_FILTERED = 30  # constraints up to which a conflict is reduced until none can be left out


def require_feasible(problem: Problem) -> bool:
    """Raise InfeasibleError if the constraints conflict. Returns whether they are known not to."""
    named, compiled = problem.named_constraints, problem.compiled
    has_domain = any(np.isfinite(loss.function.domain).any() for loss in compiled.program.losses)
    objective = problem.objective if has_domain else Convex((), fixed(np.zeros(())))

    def conflict_in(subset: list[tuple[str, Constraint]]) -> tuple[bool, list[Array] | None]:
        # A constraint on no variable still needs a program with one.
        variables = variables_in((objective, *(constraint for _, constraint in subset))) or problem.variables[:1]
        return _phase_one(compile_problem(objective, subset, variables))

    is_feasible, shares = conflict_in(named)
    if shares is None:
        return is_feasible and not compiled.program.nonconvex
    suspects = [k for k, entry in enumerate(compiled.declared[: len(named)]) if entry.is_substituted or shares[k].any()]
    if len(suspects) == len(named) or (found := conflict_in([named[k] for k in suspects])[1]) is None:
        suspects, found = list(range(len(named))), shares
    for k in list(suspects) if 1 < len(suspects) <= MOST_FILTERED else ():
        rest = [other for other in suspects if other != k]
        if (smaller := conflict_in([named[other] for other in rest])[1]) is not None:
            suspects, found = rest, smaller
    names = [named[k][0] for k in suspects]
    described = [name + _rows_text(share) for name, share in zip(names, found, strict=False)]
    described += ["the domain of the loss"] if has_domain else []
    more = f" and {len(described) - 10} more" if len(described) > 10 else ""
    raise InfeasibleError(f"No point meets these constraints together: {'; '.join(described[:10])}{more}.", names)


def _rows_text(shares: Array) -> str:
    rows = np.flatnonzero(shares)
    if len(shares) == 1 or not len(rows):
        return ""
    heaviest = ", ".join(map(str, np.sort(rows[np.argsort(-shares[rows])[:8]])))
    return f" (row{'s' * (len(rows) > 1)} {heaviest}{f' and {len(rows) - 8} more' if len(rows) > 8 else ''})"


def _phase_one(compiled: Compiled) -> tuple[bool, list[Array] | None]:
    """Minimise t >= -1 with every row relaxed by t max(1, |constant|).

    Gives whether the rows are known to be feasible and, if they are known not to be, each one's share of the blame.
    """
    program = compiled.program.widened(1)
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
    result = get_backend("native").solve(phase_one, tol=1e-6, time_limit=None, start=None)
    if result.x is None or result.duals is None:
        return False, None
    t = result.x[-1]
    if t - optimality_gap(phase_one, result.x, result.duals, t, 0.0) <= 5e-9:
        return bool(min(slack.min() for slack in phase_one.slacks(result.x)) - t > -1e-8), None
    duals, linear, pairs = result.duals.inequalities, len(program.inequalities), len(opposites)
    net = [np.abs(duals[linear + k] - duals[linear + pairs + k]) for k in range(pairs)]
    blame = np.zeros(compiled.slot_count)
    for origin, z in zip(compiled.origins, (*duals[:linear], *net, *result.duals.cones), strict=True):
        blame += np.bincount(origin.slots, z, len(blame))
    blame[blame < 1e-5 * blame.max()] = 0.0
    return False, [blame[entry.slots] for entry in compiled.declared]


def open_costs(program: Program) -> Array:
    """The sizes of the linear costs that neither a ridge nor a bound on their own variable keeps from falling."""
    is_open = (program.linear != 0) & (program.ridge == 0)
    for rows in program.inequalities:
        if (picks := rows.picked()) is not None:
            is_open[picks[0][picks[1] * program.linear[picks[0]] > 0]] = False
    return np.abs(program.linear[is_open])


def require_bounded(compiled: Compiled) -> None:
    """Raise UnboundedError if a feasible program's objective falls at a steady rate along some direction."""
    program = compiled.program
    if not len(open_costs(program)) or not program.needs.isdisjoint({"nonconvex", "black-box"}):
        return
    live = np.flatnonzero(program.ridge == 0)
    recession = _recession_program(program.restricted(live))
    result = get_backend("native").solve(recession, tol=1e-6, time_limit=None, start=None)
    if result.x is None or min(slack.min() for slack in recession.slacks(result.x)) < -1e-8:
        return
    ray = result.x * (np.abs(result.x) > 1e-6)  # the rest is the solver's noise
    cost = (np.abs(recession.linear) + recession.l1) @ np.abs(ray)
    if np.abs(ray[: len(live)]).max() < 0.5 or recession.objective(ray) >= -1e-6 * cost:
        return
    v = np.zeros(program.size)
    v[live] = ray[: len(live)]
    direction = compiled.direction(v)
    names = [variable.name for variable in compiled.variables if direction[variable.key].any()]
    raise UnboundedError(
        f"The objective falls without limit along a direction in {', '.join(names)}; add a bound or a penalty."
    )


def _recession_program(program: Program) -> Program:
    """The objective's slope at infinity, over the directions in the unit box that keep the constraints."""
    size = program.size
    program = program.remapped(
        lambda rows: rows.with_offset(np.zeros(rows.rows)), program.linear, program.ridge, program.l1
    )
    program = scale_rows(program)[0]  # a distant bound had made its row short
    program = program.widened(sum(loss.rows for loss in program.losses))
    linear, rows, first = program.linear.copy(), list(program.inequalities), size
    for loss in program.losses:
        # A new variable per row stands above the loss's asymptotes.
        columns = np.arange(first, first := first + loss.rows)
        slope = AffineMap.picking(program.size, columns)
        linear[columns] = loss.weights
        rows += _asymptotes(loss, slope)
    box = AffineMap.picking(program.size, np.arange(size)).with_offset(np.ones(size))
    rows += [box, (-box).with_offset(np.ones(size))]
    return replace(program, linear=linear, constant=0.0, losses=(), inequalities=tuple(rows))


def _asymptotes(loss: Loss, slope: AffineMap) -> list[AffineMap]:
    """Rows slope >= c * eta for each limit c of the derivative, and rows that stop eta where it has none."""
    if len(loss.predictors) > 1:  # the softmax tends to max_k eta_k - eta_y
        own = [predictor.scaled(1.0 * (loss.y == k)) for k, predictor in enumerate(loss.predictors)]
        return [sum(own, -predictor + slope) for predictor in loss.predictors]
    eta, rows, any_limit = loss.predictors[0], [], np.zeros(loss.rows, dtype=bool)
    for sign in (1.0, -1.0):
        with np.errstate(all="ignore"):
            near, far = (
                loss.function.derivatives(loss.y, loss.function.start(loss.y) + sign * d)[0] for d in (300, 600)
            )
            has_limit = np.abs(far - near) <= 1e-9 * (1 + np.abs(near))
        any_limit |= has_limit
        rows.append(slope.scaled(1.0 * has_limit) + eta.scaled(-np.where(has_limit, far, sign)))
    return [*rows, *([] if any_limit.all() else [slope.take(np.flatnonzero(~any_limit))])]
