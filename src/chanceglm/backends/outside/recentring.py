"""A program with only quadratic losses, restated for the step from a nearby point so that its numbers are near 1."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from chanceglm.backends.base import Result
from chanceglm.program import Array, ConeBatch, Duals, Program


class Recentred:
    """`program` is in d, where x = centre + length d. Variables under an l1 term keep their origin."""

    def __init__(self, given: Program, near: Array, length: float) -> None:
        self.centre, self.length = (centre := np.where(given.l1 > 0, 0.0, near)), length
        linear, ridge = length * (given.linear + given.ridge * centre), length**2 * given.ridge
        # This divides every map by `length`.
        moved = given.remapped(lambda rows: rows.with_offset(rows(centre) / length), linear, ridge, length * given.l1)
        # Solvers measure violations against the largest constant, so the rows that are far from binding are shrunk.
        self.row_factors = [1 / np.maximum(np.abs(rows.offset), 1.0) for rows in moved.inequalities]
        self.cone_factors = [1 / _cone_units(cone) for cone in moved.cones]
        self.program = replace(
            moved,
            constant=float(given.penalty(centre)),
            losses=tuple(replace(loss, y=loss.y / length, weights=loss.weights * length**2) for loss in moved.losses),
            inequalities=tuple(rows.scaled(f) for rows, f in zip(moved.inequalities, self.row_factors, strict=True)),
            cones=tuple(
                ConeBatch(cone.bound.scaled(factors), cone.spread.scaled(factors))
                for cone, factors in zip(moved.cones, self.cone_factors, strict=True)
            ),
        )

    def restored(self, step: Result) -> Result:
        """The result for the given program."""
        if step.x is None:
            return step
        duals, length = step.duals, self.length
        if duals is not None:
            duals = Duals(
                tuple(z * f / length for z, f in zip(duals.inequalities, self.row_factors, strict=True)),
                tuple(y / length for y in duals.equalities),
                tuple(z * f / length for z, f in zip(duals.cones, self.cone_factors, strict=True)),
                tuple(
                    z * f[:, None] / length for z, f in zip(duals.cone_vectors or (), self.cone_factors, strict=True)
                ),
            )
        return replace(step, x=self.centre + length * step.x, duals=duals)


def _cone_units(cone: ConeBatch) -> Array:
    """A constant radius is its cone's unit, however small."""
    offset = cone.bound.offset
    return np.where(offset > 0, offset, 1.0) if cone.bound.is_constant else np.maximum(np.abs(offset), 1.0)
