"""Sequential quadratic steps on a working set of rows and of l1 columns.

Cones are linearised, so this cannot reach an optimum at an apex. It then gives up, and the interior-point
method takes over. Where it applies it converges quadratically, takes a warm start and gives exact zeros.
"""

from __future__ import annotations

import time
from dataclasses import dataclass

import numpy as np

from chanceglm.backends.base import Result, Status
from chanceglm.backends.native.margins import Margins
from chanceglm.backends.native.quadratic import cholesky, solve_quadratic
from chanceglm.backends.native.smooth import Point, Smooth, accumulator
from chanceglm.backends.native.start import least_squares_start
from chanceglm.program import Array, Duals
from chanceglm.program.optimality import objective_floor, point_size, reach, tightest_radius, unbalanced

MOST_COLUMNS = 1500
MOST_ITERATIONS = 100
PATIENCE = 18  # steps without halving the gap, which is how an apex shows
COSTLY_HESSIAN = 2e7  # multiplications above which a Hessian is worth sampling and reusing


def suits(smooth: Smooth) -> bool:
    """Whether the working set can be small, with curvature in nearly all of it."""
    program = smooth.program
    free = np.count_nonzero(program.l1 == 0)
    if not (smooth.losses or program.ridge.any()) or free > MOST_COLUMNS:
        return False
    if any(loss.function.domain != (-np.inf, np.inf) for loss in smooth.losses):  # a barrier keeps eta inside
        return False
    if free > 300 and free > 3 * sum(loss.rows for loss in smooth.losses):
        return False
    if not program.linear.any() and free <= 40:
        return True
    flat = program.ridge == 0
    for rows in (*(p for loss in program.losses for p in loss.predictors), *(t.margins.bound for t in smooth.folded)):
        flat[rows.columns] = False
        if rows.sparse is not None:
            flat[rows.sparse.indices] = False
    return not program.linear[flat].any() and np.count_nonzero(flat & (program.l1 == 0)) <= 30


def solve(smooth: Smooth, tol: float, deadline: float, start: Array | None) -> Result:
    search = Search(smooth, tol, deadline)
    point = None if start is None else smooth.evaluate(start)
    if point is None or not np.isfinite(point.value):
        point = search.cold_start()
    if point is None:
        return Result("failed")
    return search.run(point, MOST_ITERATIONS)


@dataclass(eq=False, slots=True)
class Iterate:
    point: Point
    slacks: list[Array]
    norms: list[Array]
    objective: float
    violation: float


@dataclass(eq=False, slots=True)
class Step:
    """A solved subproblem. `rows[k]` lists the rows of batch k that it held, with their `multipliers[k]`."""

    direction: Array
    rows: list[Array]
    multipliers: list[Array]
    pull: Array  # the constraints' share of the Lagrangian's gradient
    complementarity: float
    weight: float  # the sum of the multipliers
    vanishing: Array  # l1 columns that the step takes to zero


class Search:
    def __init__(self, smooth: Smooth, tol: float, deadline: float) -> None:
        self.smooth, self.program, self.tol, self.deadline = smooth, smooth.program, tol, deadline
        self.batches = Margins.of(self.program)
        for rows in self.program.equalities:  # as two opposite inequalities
            self.batches += [Margins(rows), Margins(rows.scaled(-np.ones(rows.rows)))]
        self.has_l1 = bool(self.program.l1.any())
        self.rows = max((loss.rows for loss in smooth.losses), default=0)
        self.width = min(self.program.size, 50) if self.has_l1 else self.program.size
        self.is_costly = self.rows * (self.width + 10) ** 2 > COSTLY_HESSIAN
        self.held = [np.zeros(0, dtype=np.intp)] * len(self.batches)
        self.duals = [np.zeros(0)] * len(self.batches)

    def cold_start(self) -> Point | None:
        step = self.rows // (60 * (self.width + 5))
        if not self.is_costly or step < 4:
            return least_squares_start(self.smooth)
        rough = Search(self.smooth.sampled(min(step, 16) | 1), 1e-2, self.deadline)
        point = rough.cold_start()
        x = None if point is None else rough.run(point, 6).x
        if x is not None and np.isfinite((point := self.smooth.evaluate(x)).value):
            self.held, self.duals = rough.held, rough.duals
            return point
        return least_squares_start(self.smooth)

    def visit(self, point: Point, margins: list[tuple[Array, Array]] | None = None) -> Iterate:
        margins = [batch.evaluate(point.x) for batch in self.batches] if margins is None else margins
        slacks = [slack for slack, _ in margins]
        objective = point.value + (self.program.l1 @ np.abs(point.x) if self.has_l1 else 0.0)
        violation = max([0.0, *(-slack.min() for slack in slacks)])
        return Iterate(point, slacks, [norms for _, norms in margins], objective, violation)

    def run(self, point: Point, most_iterations: int) -> Result:
        program, floor, radius = self.program, objective_floor(self.program), tightest_radius(self.program)
        here, pull, penalty = self.visit(point), np.zeros(program.size), 0.0
        recent: list[Iterate] = []
        hessian, columns, last_gap, crawls, length = None, None, np.inf, 0, 1.0
        least_gap, idle = np.inf, 0
        for iteration in range(most_iterations):
            x, gradient = here.point.x, self.smooth.gradient(here.point)
            previous, (columns, signs) = columns, self.working_columns(x, gradient - pull, columns)
            is_fresh = hessian is None or not self.is_costly or (self.has_l1 and not np.array_equal(columns, previous))
            while True:
                if is_fresh:
                    hessian = self.smooth.hessian(here.point, columns)
                assert hessian is not None
                solved = self.subproblem(here, gradient, hessian, columns, signs)
                if solved is None:
                    return Result("failed", iterations=iteration)
                step, margins = solved
                residual = unbalanced(gradient - step.pull, program.l1, x) if self.has_l1 else gradient - step.pull
                scale, size = max(abs(here.objective), floor), point_size(x)
                gap = (np.abs(residual) @ reach(x) + step.complementarity) / (self.tol * scale)
                if is_fresh or gap < 0.1 or gap < 0.08 * last_gap:  # an old Hessian must gain a digit a step
                    break
                is_fresh = True
            pull, self.held, self.duals, last_gap = step.pull, step.rows, step.multipliers, gap
            is_feasible = here.violation <= 1e-3 * self.tol * min(size, radius)
            if is_feasible and gap <= (0.1 if np.abs(step.direction).max() <= self.tol * size else 1e-3):
                return self.result("optimal", here, iteration)
            if time.perf_counter() > self.deadline:
                return self.result("time_limit", here, iteration)
            # Exact penalty: objective + penalty * violation falls along the step once penalty > the multipliers' sum.
            penalty = max(2 * step.weight, (penalty + 2 * step.weight) / 2)
            slope = gradient @ step.direction - penalty * here.violation
            if self.has_l1:
                slope += program.l1 @ (np.abs(x + step.direction) - np.abs(x))
            if is_feasible and not step.vanishing.size and abs(slope) <= 1e-15 * scale and gap < 1e3:
                crawls += 1  # only rounding is left
                if crawls >= 3:
                    return self.result("optimal", here, iteration)
            # Comparing with recent iterates lets a full step follow a cone's curve.
            recent = [*recent[-2:], here] if program.cones and length == 1 else [here]
            reference = max(old.objective + penalty * old.violation for old in recent) + 1e-13 * scale
            length = 1.0
            while True:
                trial = x + length * step.direction
                if length == 1:
                    trial[step.vanishing] = 0.0
                moved = self.visit(self.smooth.evaluate(trial), margins if length == 1 else None)
                if moved.objective + penalty * moved.violation <= reference + 1e-4 * length * slope:
                    break
                length /= 2 if np.isfinite(moved.objective) and length > 0.1 else 8
                if length < 1e-14:
                    return self.result("optimal" if is_feasible and gap < 1 else "failed", here, iteration)
            here = moved
            crawls += length < 0.1 and bool(program.cones or self.smooth.folded)
            least_gap, idle = (gap, 0) if gap < least_gap / 2 else (least_gap, idle + 1)
            if crawls >= 5 or idle > PATIENCE:
                break
        return self.result("failed", here, iteration + 1)

    def working_columns(self, x: Array, gradient: Array, previous: Array | None) -> tuple[Array | None, Array | None]:
        """The columns in play, those not at zero and the most eager, and the sign that each keeps for this step."""
        if not self.has_l1:
            return None, None
        l1 = self.program.l1
        chosen = (x != 0) | (l1 == 0)
        if self.batches and previous is not None:  # the multipliers must answer for the columns at zero too
            chosen[previous] = True
        eagerness = np.where(chosen, 0.0, np.abs(gradient) - l1)
        eager = np.flatnonzero(eagerness > 0)
        room = max(10, np.count_nonzero(x) // 2)
        chosen[eager if len(eager) <= room else eager[np.argpartition(-eagerness[eager], room)[:room]]] = True
        chosen[0] |= not chosen.any()
        columns = np.flatnonzero(chosen)
        return columns, np.where(x[columns] != 0, np.sign(x[columns]), np.where(gradient[columns] > 0, -1.0, 1.0))

    def subproblem(
        self, here: Iterate, gradient: Array, hessian: Array, columns: Array | None, signs: Array | None
    ) -> tuple[Step, list[tuple[Array, Array]]] | None:
        """The step, and the margins at its end. Rows that the step would break join the working set."""
        x, width = here.point.x, len(hessian)
        if width > MOST_COLUMNS:
            return None
        hessian, rows, jacobians = hessian.copy(), [], []
        for batch, slacks, norms, held, duals in zip(
            self.batches, here.slacks, here.norms, self.held, self.duals, strict=True
        ):
            active = held[duals > 0]
            chosen = np.union1d(active, _least(slacks, width // 2 + 10)) if batch.rows > width + 20 else None
            z = np.zeros(batch.rows if chosen is None else len(chosen))
            z[active if chosen is None else np.searchsorted(chosen, active)] = duals[duals > 0]
            batch, norms = (batch, norms) if chosen is None else (batch.take(chosen), norms[chosen])
            add = accumulator(hessian, columns) if len(active) else None
            if len(active) and batch.spread is not None:
                # A broken cone gets the curvature that it will have once the norm is back at its bound.
                radii = norms + (slacks if chosen is None else slacks[chosen])
                z *= np.clip(norms / np.maximum(radii, 1e-150), 1.0, 100.0 if batch.bound.is_constant else 1.0)
            jacobians.append(batch.linearise(x, norms, z, add).to_dense())
            rows.append(np.arange(batch.rows) if chosen is None else chosen)
        if self.batches or self.has_l1:  # the subproblem's accuracy needs a floor under the curvature
            diagonal = hessian.ravel()[:: width + 1]
            typical = np.sort(diagonal)[width // 2] or diagonal.max() or 1.0
            diagonal += np.where(diagonal > 0, 1e-8, 1e-5) * typical
        factor = cholesky(hessian)
        if factor is None:
            return None
        for _ in range(30):
            step = self.step(here, factor, gradient, rows, jacobians, columns, signs)
            if step is None:
                return None
            margins = [batch.evaluate(x + step.direction) for batch in self.batches]
            is_complete = True
            for k, (batch, (slacks, _)) in enumerate(zip(self.batches, margins, strict=True)):
                if len(rows[k]) < batch.rows and slacks.min() < (worst := min(2 * slacks[rows[k]].min(), 0.0) - 1e-13):
                    broken = _least(slacks, width // 2 + 10)
                    broken = broken[slacks[broken] < worst]
                    more = batch.take(broken).linearise(x, here.norms[k][broken]).to_dense()
                    rows[k], jacobians[k] = np.concatenate([rows[k], broken]), np.concatenate([jacobians[k], more])
                    is_complete = False
            if is_complete:
                break
        return step, margins

    def step(
        self,
        here: Iterate,
        factor: Array,
        gradient: Array,
        rows: list[Array],
        jacobians: list[Array],
        columns: Array | None,
        signs: Array | None,
    ) -> Step | None:
        x = here.point.x
        jacobian = np.concatenate([np.zeros((0, len(x))), *jacobians])
        slacks = np.concatenate([x[:0], *(slack[held] for slack, held in zip(here.slacks, rows, strict=True))])
        vanishing = np.zeros(0, dtype=np.intp)
        if columns is None or signs is None:
            if (solved := solve_quadratic(factor, gradient, jacobian, slacks)) is None:
                return None
            direction, z = solved
        else:  # within one orthant the l1 term is linear
            l1 = self.program.l1[columns]
            penalised = np.flatnonzero(l1)
            walls = np.concatenate([jacobian[:, columns], np.diag(signs)[penalised]])
            room = np.concatenate([slacks, np.abs(x[columns[penalised]])])
            if (solved := solve_quadratic(factor, gradient[columns] + l1 * signs, walls, room)) is None:
                return None
            direction, z, vanishing = np.zeros(len(x)), solved[1][: len(slacks)], columns[penalised]
            direction[columns] = solved[0]
            vanishing = vanishing[solved[1][len(slacks) :] > 0]
            direction[vanishing] = -x[vanishing]
            vanishing = vanishing[x[vanishing] != 0]
        if not np.isfinite(direction).all():
            return None
        ends = np.cumsum([len(held) for held in rows])
        multipliers = [z[end - len(held) : end] for end, held in zip(ends, rows, strict=True)]
        return Step(direction, list(rows), multipliers, z @ jacobian, z @ np.abs(slacks), z.sum(), vanishing)

    def result(self, status: Status, here: Iterate, iterations: int) -> Result:
        duals = [np.zeros(batch.rows) for batch in self.batches]
        for z, held, multipliers in zip(duals, self.held, self.duals, strict=True):
            z[held] = multipliers
        linear, curved = len(self.program.inequalities), len(self.program.inequalities) + len(self.program.cones)
        equalities = tuple(up - down for up, down in zip(duals[curved::2], duals[curved + 1 :: 2], strict=True))
        found = Duals(tuple(duals[:linear]), equalities, tuple(duals[linear:curved]))
        return Result(status, here.point.x, found, iterations, method="Newton steps on a working set")


def _least(values: Array, count: int) -> Array:
    return np.argpartition(values, count)[:count] if len(values) > count else np.arange(len(values))
