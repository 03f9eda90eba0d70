"""Mehrotra's predictor-corrector method from an infeasible start, with the losses kept smooth."""

from __future__ import annotations

import time

import numpy as np

from chanceglm.backends.base import Result, Status
from chanceglm.backends.batches import split_by_batch
from chanceglm.backends.native.barriers import ConeBarrier, L1Barrier, RowBarrier
from chanceglm.backends.native.smooth import Point, Smooth
from chanceglm.linalg.equalities import independent_rows
from chanceglm.linalg.kkt import NewtonSystem
from chanceglm.linalg.layout import Layout
from chanceglm.program import Array, ConeBatch, Duals, Program
from chanceglm.program.optimality import objective_size, point_size, reach, span, tightest_radius

MOST_ITERATIONS = 200
PATIENCE = 15  # iterations without progress before giving up
MOST_TURNS = 3  # steps through an apex, for cones taken as rows
NARROW = 2  # a cone on this few entries always gets its dual vector
TO_BOUNDARY = 0.99
LEAST_SHARE = 0.3  # of an equal share of the gap, for a short batch
AIM = 3e-3  # of the tolerance, so that the point is close to the optimum as well as the objective


def solve(
    program: Program,
    layout: Layout,
    x: Array,
    tol: float,
    deadline: float,
    *,
    cones_as_rows: bool = False,
    slack: float = 1.0,
    aim: float = AIM,
) -> Result:
    """Minimise from a point inside the losses' domain and slacks of at least `slack`, to a gap of `aim` * `tol`."""
    smooth, radius = Smooth(program), tightest_radius(program)
    point = smooth.evaluate(x)
    gradient = smooth.gradient(point)
    weights, count = _path_weights(program)
    mu = _initial_mu(program, point, count) * slack
    constraints = [
        RowBarrier(batch, x, weight * mu, slack)
        if batch.spread is None or (cones_as_rows and batch.spread.width > NARROW)
        else ConeBarrier(ConeBatch(batch.bound, batch.spread), x, weight * mu, slack)
        for batch, weight in zip(program.margins(), weights, strict=False)
    ]
    barriers = [*constraints, L1Barrier(program.l1, x, weights[-1] * mu)] if program.l1.any() else constraints
    y = np.zeros(sum(rows.rows for rows in program.equalities))
    equalities, kept = independent_rows(program.equalities)
    best, best_error, status, progress = Result("failed"), np.inf, "failed", Progress()
    method = "interior point, cones as smooth rows" if cones_as_rows and program.cones else "interior point"
    iterations, length, best_gap = 0, 1.0, np.inf
    while iterations < MOST_ITERATIONS:
        x, equality_duals = point.x, split_by_batch(y, program.equalities) if len(y) else ()
        residual, gap, unpaid, violation = gradient.copy(), 0.0, 0.0, 0.0
        for barrier in barriers:
            pull, product = barrier.measure(x)
            residual -= pull
            gap += product
        for own in constraints:
            unpaid, violation = unpaid + own.z @ np.abs(own.residual), max(violation, own.violation())
        misses = np.concatenate([x[:0], *(rows(x) for rows in program.equalities)])
        for rows, duals in zip(program.equalities, equality_duals, strict=True):
            residual -= rows.adjoint(duals)
        violation, unpaid = max(violation, np.abs(misses).max(initial=0.0)), unpaid + np.abs(y) @ np.abs(misses)
        # Each error is in units of what the verifier allows.
        value = point.value + float(program.l1 @ np.abs(x))
        allowed, distance = tol * objective_size(program, value), span(program, value, point.firsts + point.seconds)
        stray, aimed = float(np.abs(residual) @ reach(x, distance)), aim * allowed
        if distance > 10:  # what outliers add to the objective is no reason to place the other rows less well
            aimed *= min(1.0, 10 * max(float(np.median(np.abs(x))), 1.0) / distance)
        infeasibility = violation / (0.03 * tol * min(point_size(x), radius))
        error = max((gap + unpaid + stray) / allowed, infeasibility)
        if not np.isfinite(error):
            break
        # Gross outliers leave rounding in `stray`, and then only the gap tells the better point.
        is_level = error < 0.1 or 30 < error < 1.5 * best_error
        if error < best_error or (is_level and gap + unpaid < best_gap):
            best = Result("failed", x, _duals(program, constraints, equality_duals), method=method)
            best_error, best_gap = error, gap + unpaid
        if gap + unpaid <= aimed and infeasibility <= 10 * AIM and stray <= 0.1 * allowed:
            break
        if time.perf_counter() + layout.step_seconds > deadline:
            status = "time_limit"
            break
        is_nearly_done = best_error < 0.3 and best_gap < 100 * aimed * AIM / aim
        if progress.has_stalled((gap + unpaid, stray, violation), length, 3 if is_nearly_done else PATIENCE):
            break
        if cones_as_rows and any(isinstance(own, RowBarrier) and own.turns >= MOST_TURNS for own in constraints):
            break

        system = NewtonSystem(
            layout, equalities, 0.02 * max(allowed, gap or stray) / float(np.linalg.norm(reach(x, distance)))
        )
        system.add_diagonal(program.ridge)
        for loss, second in zip(program.losses, point.seconds, strict=True):
            system.add_loss(loss, second)
        for barrier in barriers:
            barrier.add_to(system)
        if not system.factor():
            break
        path = list(zip(barriers, weights, strict=True))
        dx, next_y, longest, curvature = _direction(system, path, count, gradient, misses[kept], gap, 0.1 * aimed)
        del system
        moved = _damped_step(smooth, point, gradient, dx, longest, curvature)
        if moved is None:
            break
        (point, length), iterations = moved, iterations + 1
        gradient, y = smooth.gradient(point), (1 - length) * y
        y[kept] += length * next_y
        for barrier in barriers:
            barrier.advance(length)
    outcome: Status = "optimal" if best_error < 1 else "time_limit" if status == "time_limit" else "failed"
    message = "" if outcome == "optimal" else f"stopped at {best_error:.2g} times the tolerance"
    return Result(outcome, best.x, best.duals, iterations, message, method)


def _direction(
    system: NewtonSystem,
    path: list[tuple[RowBarrier | ConeBarrier | L1Barrier, Array | float]],
    count: float,
    gradient: Array,
    misses: Array,
    gap: float,
    least_gap: float,
) -> tuple[Array, Array, float, float]:
    """The corrected dx, the equalities' next multipliers, the longest step, and dx'H dx.

    `path` pairs each barrier with its weights on the central path, which sum to `count`.
    """
    target, correction, share = 0.0, 0.0, 1.0
    for is_corrector in (False, True) if count else (True,):
        right = sum((barrier.aim(target * weight, correction, share) for barrier, weight in path), -gradient)
        dx, y = system.solve(right, -misses)
        inverse = max([1e-30, *(barrier.follow(dx) for barrier, _ in path)])
        if not is_corrector:
            length = min(1.0, 1 / inverse)
            centring = min(max(sum(barrier.gap_after(length) for barrier, _ in path) / gap, 0.0), 1.0) ** 3
            target = max(centring * gap, least_gap) / count
            correction = min(1.0, 10 * length)  # a short predictor step says little about curvature
            # Residuals that fell faster than the gap would drive the duals up where there is no interior.
            share = 1 - min(centring, 0.9)
    return dx, y, min(1.0, TO_BOUNDARY / inverse), dx @ right - y @ misses


class Progress:
    """Counts the iterations since any of several errors last reached a clear new low.

    One that crawls counts for less: a few rows among thousands can hold the steps back for long, and then let go.
    """

    def __init__(self) -> None:
        self.lows, self.idle = np.full(3, np.inf), 0.0

    def has_stalled(self, errors: tuple[float, float, float], length: float, patience: int) -> bool:
        lower = np.array(errors) < 0.7 * self.lows
        self.lows = np.where(lower, errors, self.lows)
        self.idle = 0.0 if lower.any() else self.idle + (0.3 if 1e-3 < length < 0.1 else 1.0)
        return self.idle >= patience


def _path_weights(program: Program) -> tuple[list[Array | float], float]:
    """Each row's s z on the central path as a multiple of mu, and their sum over all rows. An l1 term comes last.

    A short batch may have to hold against the pull of a long one, and steps jam unless it keeps a share of the gap.
    So do rows whose own variables cost far more than the others'.
    """
    batches: list[tuple[int, Array | None]] = []
    for batch in program.margins():
        own = batch.bound.sparse if program.linear.any() else None
        batches.append((batch.rows, None if own is None else abs(own) @ np.abs(program.linear)))
    if len(l1 := program.l1[program.l1 > 0]):
        batches.append((2 * len(l1), l1))
    weights, total = list[Array | float](), sum(rows for rows, _ in batches)
    for rows, costs in batches:
        weights.append(max(1.0, LEAST_SHARE * total / (rows * len(batches))))
        if costs is not None and costs.max() > 10 * costs.mean() and costs.all():
            weights[-1] = weights[-1] * np.maximum(costs / costs.mean(), 1.0)
    return weights, sum(float(np.mean(w)) * rows for w, (rows, _) in zip(weights, batches, strict=True))


def _initial_mu(program: Program, point: Point, count: float) -> float:
    """The duals together are as large as the objective's slope."""
    costs = np.abs(program.linear) + 2 * program.l1
    slope = costs.sum() + program.ridge.sum() + sum(np.abs(part).sum() for part in (*point.firsts, *point.seconds))
    mu = (float(slope) or 1.0) / max(count, 1)
    if costs.max() > 0.8 * slope:  # one row may have to carry the whole cost
        mu = max(mu, float(np.sqrt(mu * costs.max())))
    return mu


def _damped_step(
    smooth: Smooth, point: Point, gradient: Array, dx: Array, length: float, curvature: float
) -> tuple[Point, float] | None:
    """Halve the step until the losses rise above their tangent by no more than the Newton matrix foresaw."""
    slope = gradient @ dx
    while length > 1e-12:
        moved = smooth.evaluate(point.x + length * dx)
        excess = moved.value - point.value - length * slope
        if not smooth.losses or excess <= 0.9 * length * abs(curvature) + 1e-12 * (abs(point.value) + abs(slope)):
            return moved, length
        length /= 2
    return None


def _duals(program: Program, barriers: list[RowBarrier | ConeBarrier], equalities: tuple[Array, ...]) -> Duals:
    linear, conic = barriers[: len(program.inequalities)], barriers[len(program.inequalities) :]
    vectors = tuple(b.dual_vectors() for b in conic) if any(isinstance(b, ConeBarrier) for b in conic) else None
    return Duals(tuple(b.z for b in linear), equalities, tuple(b.z for b in conic), vectors)
