"""Many kinks, of which only those near the current point go to the interior-point method.

A row that is far on the flat side is left out, and one far on the steep side costs -margin(x), which is smooth. The
point comes from a sample of the rows, solved in the same way. If no far row changes side, the answer is the optimum.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from chanceglm.backends.base import Result
from chanceglm.backends.native.kinks import Kinked, KinkRows
from chanceglm.backends.native.quadratic import cholesky
from chanceglm.backends.native.smooth import BLOCK_ROWS, accumulator
from chanceglm.program import AffineMap, Array, ConeBatch, Loss, Program, Squares
from chanceglm.program.affine import sampled_rows
from chanceglm.program.cones import reciprocal
from chanceglm.program.optimality import objective_floor, point_size, reach

LEAST_ROWS = 6000
SAMPLE_STEP = 7
MOST_ROUNDS = 10
ROUGH = 1e-4  # the tolerance on a sample
CURVATURE_ROWS = 30_000

#: Solves a program to a tolerance, from a point and slacks of a given size, or from its own start.
Solver: TypeAlias = Callable[[Program, float, tuple[Array, float] | None], Result]


def solve(program: Program, tol: float, start: Array | None, solver: Solver) -> Result:
    """A failure without a point means that the program has no such sum, or that screening did not pay."""
    if (found := KinkRows.find(program, LEAST_ROWS)) is None:
        return Result("failed")
    kinked = found.kinked()
    search = Screening(kinked, solver)
    others = sum(rows.rows for rows in kinked.rest.maps())
    if 6 * search.fewest + 20 * others > len(kinked.cost):
        return Result("failed")
    result = Result("failed") if start is None else search.refine(start[found.keep], 2 * search.fewest, tol)
    if result.status == "failed":
        result = search.cold(tol)
    if result.status != "optimal":
        return Result("failed", iterations=search.iterations)
    method = "interior point on the rows near their kinks"
    return found.restored(replace(result, iterations=search.iterations, method=method), search.margins)


@dataclass(frozen=True, eq=False)
class FarRows:
    """The rows held on the steep side, with their multipliers `z`, and the quadratic model of their cost at x."""

    z: Array
    x: Array
    value: float
    gradient: Array
    root: Array | None  # of the Hessian, if they are cones

    def gradient_at(self, x: Array) -> Array:
        return self.gradient if self.root is None else self.gradient + self.root @ (x - self.x) @ self.root


class Screening:
    def __init__(self, kinked: Kinked, solver: Solver) -> None:
        self.kinked, self.solver, self.iterations = kinked, solver, 0
        self.rows, self.size = len(kinked.cost), kinked.rest.size
        self.fewest = 25 * self.size + 200  # near rows
        self.margins = self.norms = np.zeros(0)

    def cold(self, tol: float) -> Result:
        if self.rows < 4 * self.fewest:
            return self._solved(self._with_kinks(self.kinked.rest, np.arange(self.rows)), tol, None)
        sample = Screening(self.kinked.sampled(SAMPLE_STEP), self.solver)
        rough = sample.cold(ROUGH)
        self.iterations += sample.iterations
        if rough.status != "optimal" or rough.x is None:
            return rough
        # A fit to m rows misplaces a margin by about sqrt(size / m) of the margins' spread.
        return self.refine(rough.x[: self.size], int(SPREAD * self.rows * np.sqrt(self.size / sample.rows)), tol)

    def refine(self, x: Array, count: int, tol: float) -> Result:
        """From x, with `count` near rows at first. Leaves `margins` at the answer."""
        batch, cost = self.kinked.margins, self.kinked.cost
        inverse_lengths = reciprocal(np.sqrt(batch.bound.row_squares()))  # a long row's margin moves further
        self.margins, self.norms = batch.evaluate(x)
        for _ in range(MOST_ROUNDS):
            count = min(max(count, self.fewest), self.rows - 1)
            distances = np.abs(self.margins) * inverse_lengths
            radius = max(np.partition(distances, count)[count], 1e-6 * point_size(x))  # ties stay together
            near = (distances <= radius).nonzero()[0]
            if len(near) > 0.6 * self.rows:
                break
            far = self._far_rows(x, near)
            program = self._with_kinks(self._modelled(far), near)
            shortfall = np.maximum(-self.margins[near], 0.0)
            result = self._solved(program, tol, (np.concatenate([x, shortfall]), np.abs(self.margins[near]).max()))
            if result.status != "optimal" or result.x is None:
                return result
            moved = result.x[: self.size]
            margins, norms = batch.evaluate(moved)
            losses = cost * np.maximum(-margins, 0.0)
            objective = self.kinked.rest.objective(moved) + losses.sum()
            losses += far.z * margins  # now what each far row loses by being held on the wrong side
            losses[near] = 0.0
            crossed = int(np.count_nonzero(losses))
            if 3 * crossed > len(near):
                count = 3 * len(near)
                continue
            x, self.margins, self.norms, count = moved, margins, norms, 10 * crossed
            allowed = tol * max(abs(objective), objective_floor(self.kinked.rest))
            if losses.sum() <= 3e-3 * allowed and self._stray(far, x, result) <= 0.1 * allowed:
                return self._on_all_rows(result, far, near)
        return Result("failed")

    def _solved(self, program: Program, tol: float, start: tuple[Array, float] | None) -> Result:
        result = self.solver(program, tol, start)
        self.iterations += result.iterations
        return result

    def _far_rows(self, x: Array, near: Array) -> FarRows:
        batch, z, root = self.kinked.margins, self.kinked.cost * (self.margins < 0), None
        z[near] = 0.0
        if batch.spread is not None and z.any():
            steep = z.nonzero()[0]
            steep = steep[sampled_rows(len(steep), CURVATURE_ROWS)]
            hessian, share = np.zeros((self.size, self.size)), z.sum() / z[steep].sum()
            for first in range(0, len(steep), BLOCK_ROWS):
                rows = steep[first : first + BLOCK_ROWS]
                batch.take(rows).linearise(x, self.norms[rows], share * z[rows], accumulator(hessian, None))
            root = cholesky(hessian, 1e-10) if hessian.any() else None
        return FarRows(z, x, -float(z @ self.margins), -batch.adjoint(x, self.norms, z), root)

    def _modelled(self, far: FarRows) -> Program:
        """The rest with the far rows' model, and first of all a box around x in which that is trusted."""
        rest, x, sides = self.kinked.rest, far.x, np.concatenate([np.eye(self.size), -np.eye(self.size)])
        box = AffineMap.of(sides, np.tile(reach(x), 2) - sides @ x)
        losses = rest.losses
        if far.root is not None:
            losses += (Loss(Squares(), far.root @ x, np.ones(self.size), (AffineMap.of(far.root),)),)
        linear, constant = rest.linear + far.gradient, rest.constant + far.value - float(far.gradient @ x)
        return replace(rest, linear=linear, constant=constant, losses=losses, inequalities=(box, *rest.inequalities))

    def _with_kinks(self, program: Program, rows: Array) -> Program:
        """With a variable u >= 0 for each of these rows. Their floors, and then their margins, come last."""
        wide, part = program.widened(len(rows)), self.kinked.margins.take(rows)
        excess = AffineMap.picking(wide.size, np.arange(self.size, wide.size))
        bound, linear = part.bound.widened(wide.size) + excess, np.concatenate([program.linear, self.kinked.cost[rows]])
        if part.spread is None:
            return replace(wide, linear=linear, inequalities=(*wide.inequalities, excess, bound))
        cones = ConeBatch(bound, part.spread.remapped(lambda inner: inner.widened(wide.size)))
        return replace(wide, linear=linear, inequalities=(*wide.inequalities, excess), cones=(*wide.cones, cones))

    def _stray(self, far: FarRows, x: Array, result: Result) -> float:
        """What the model's error and the box's pull at x could be worth."""
        assert result.duals is not None
        error = np.subtract(*result.duals.inequalities[0].reshape(2, -1))
        if self.kinked.margins.spread is not None:
            error -= self.kinked.margins.adjoint(x, self.norms, far.z) + far.gradient_at(x)
        return float(np.abs(error) @ reach(x))

    def _on_all_rows(self, result: Result, far: FarRows, near: Array) -> Result:
        """Without the near rows' variables, the box and the floors, and with a multiplier for every kink."""
        assert result.x is not None
        assert result.duals is not None
        x, duals, spread, z = result.x[: self.size], result.duals, self.kinked.margins.spread, far.z
        inequalities = duals.inequalities[1 : 1 + len(self.kinked.rest.inequalities)]
        z[near] = (duals.inequalities if spread is None else duals.cones)[-1]
        if spread is None:
            return replace(result, x=x, duals=replace(duals, inequalities=(*inequalities, z)))
        vectors = duals.cone_vectors
        if vectors is not None:
            own = spread.vectors(x) * (-z * reciprocal(self.norms))[:, None]
            own[near] = vectors[-1]
            vectors = (*vectors[:-1], own)
        return replace(
            result,
            x=x,
            duals=replace(duals, inequalities=inequalities, cones=(*duals.cones[:-1], z), cone_vectors=vectors),
        )


SPREAD = 1.5
