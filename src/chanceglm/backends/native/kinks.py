"""A long sum of kinks, sum_i cost_i max(0, -margin_i(x)), recovered from the rows that stand for it in a program."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chanceglm.backends.native.margins import Margins
from chanceglm.backends.native.row_variables import coefficients_on, other_columns, sparse_uses, without_batches
from chanceglm.program import AffineMap, Array, ConeBatch, Duals, Program

MANY_KINKS = 500  # from which the native methods beat the simplex method


@dataclass(frozen=True, eq=False)
class Kinked:
    """Minimise the objective of `rest` plus the kinks, under the constraints of `rest`."""

    rest: Program
    margins: Margins
    cost: Array

    def objective(self, x: Array, margins: Array) -> float:
        return self.rest.objective(x) - float(self.cost @ np.minimum(margins, 0.0))

    def program(self, rows: Array | slice) -> Program:
        """With only these kinks, each as a new variable u. The rows u >= 0, and then margin + u >= 0, come last."""
        part, size = self.margins.take(rows), self.rest.size
        wide = replace(self.rest.widened(part.rows), linear=np.concatenate([self.rest.linear, self.cost[rows]]))
        excess = AffineMap.picking(wide.size, np.arange(size, wide.size))
        bound = part.bound.widened(wide.size) + excess
        if part.spread is None:
            return replace(wide, inequalities=(*wide.inequalities, excess, bound))
        cones = ConeBatch(bound, part.spread.remapped(lambda inner: inner.widened(wide.size)))
        return replace(wide, inequalities=(*wide.inequalities, excess), cones=(*wide.cones, cones))

    def with_multipliers(self, duals: Duals, z: Array) -> Duals:
        """Those of `rest`, with the kinks' as the last inequalities or cones."""
        if self.margins.spread is None:
            return replace(duals, inequalities=(*duals.inequalities, z))
        return replace(duals, cones=(*duals.cones, z))

    def sampled(self, step: int) -> Kinked:
        """An estimate of the objective from one row in `step`.

        A loss that slopes on both sides leaves a multiple of the margins' sum in the linear term. That is sampled too.
        """
        rows, linear = np.arange(step // 2, len(self.cost), step), self.rest.linear
        margins, cost = self.margins.take(rows), self.cost[rows] * (self.cost.sum() / self.cost[rows].sum())
        if linear.any() and (total := self.margins.bound.adjoint(self.cost)).any():
            linear = linear + np.clip(linear @ total / (total @ total), 0.0, 1.0) * (
                margins.bound.adjoint(cost) - total
            )
        ridge = np.maximum(self.rest.ridge, 1e-3 * cost.mean())  # holds a column that the sample misses
        return Kinked(replace(self.rest, linear=linear, ridge=ridge), margins, cost)


@dataclass(frozen=True, eq=False)
class KinkRows:
    """The variables x[columns], which have positive costs and appear in just two batches.

    With u = x[columns] - lowest, batch `floor` reads lift * u >= 0, and batch `batch` reads margin + slope * u >= 0.
    """

    program: Program
    columns: Array
    floor: int
    batch: int
    lift: Array
    lowest: Array
    slope: Array

    @classmethod
    def find(cls, program: Program, least_rows: int) -> KinkRows | None:
        for floor, rows in enumerate(program.inequalities):
            if rows.rows < least_rows or (picks := rows.picked()) is None:
                continue
            columns, lift = picks
            if min(lift.min(), program.linear[columns].min()) <= 0 or (sparse_uses(program)[columns] != 2).any():
                continue
            for number, batch in enumerate(Margins.of(program)):
                slope = None if number == floor else coefficients_on(batch.bound, columns)
                if slope is not None and slope.min() > 0 and len(columns) < program.size:
                    return cls(program, columns, floor, number, lift, -rows.offset / lift, slope)
        return None

    @cached_property
    def keep(self) -> Array:
        return other_columns(self.program.size, self.columns)

    def kinked(self) -> Kinked:
        keep, prices = self.keep, self.program.linear[self.columns]
        rest = without_batches(self.program, (self.floor, self.batch)).restricted(keep)
        margins = Margins.of(self.program)[self.batch].restricted(keep)
        bound = margins.bound.with_offset(margins.bound.offset + self.slope * self.lowest)
        rest = replace(rest, constant=rest.constant + float(prices @ self.lowest))
        return Kinked(rest, Margins(bound, margins.spread), prices / self.slope)

    def point(self, x: Array, margins: Array) -> Array:
        """The program's point for one of `kinked`."""
        point = np.zeros(self.program.size)
        point[self.keep], point[self.columns] = x, self.lowest + np.maximum(-margins, 0.0) / self.slope
        return point

    def duals(self, found: Duals) -> Duals:
        """The program's multipliers for those of `kinked`, where the kinks are the last inequalities or cones."""
        rows, cones, vectors = list(found.inequalities), list(found.cones), found.cone_vectors
        linear = len(self.program.inequalities)
        z = (rows if self.batch < linear else cones).pop()
        on_floor = np.maximum(self.program.linear[self.columns] - self.slope * z, 0.0) / self.lift
        duals = rows + cones
        for number, multipliers in sorted({self.batch: z, self.floor: on_floor}.items()):
            duals.insert(number, multipliers)
        if vectors is not None and (at := self.batch - linear) >= 0:
            vectors = (*vectors[:at], vectors[-1], *vectors[at:-1])
        return Duals(tuple(duals[:linear]), found.equalities, tuple(duals[linear:]), vectors)


def is_tall_fit(program: Program) -> bool:
    """Whether a linear program is many kinks in few variables, as least absolute deviations are."""
    kinks = KinkRows.find(program, MANY_KINKS)
    return kinks is not None and len(kinks.columns) > 0.8 * program.size
