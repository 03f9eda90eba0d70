"""A long sum of kinks, sum_i cost_i max(0, -margin_i(x)), recovered from the rows that stand for it in a program."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from chanceglm.backends.base import Result
from chanceglm.backends.native.margins import Margins
from chanceglm.backends.native.row_variables import coefficients_on, other_columns, sparse_uses, without_batches
from chanceglm.program import Array, Duals, Program


@dataclass(frozen=True, eq=False)
class Kinked:
    """Minimise the objective of `rest` plus the kinks, under the constraints of `rest`."""

    rest: Program
    margins: Margins
    cost: Array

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
        return Kinked(replace(self.rest, linear=linear), margins, cost)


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
        batches = Margins.of(program)
        for floor, rows in enumerate(program.inequalities):
            if rows.rows < least_rows or (picks := rows.picked()) is None:
                continue
            columns, lift = picks
            if min(lift.min(), program.linear[columns].min()) <= 0 or (sparse_uses(program)[columns] != 2).any():
                continue
            for number, batch in enumerate(batches):
                slope = None if number == floor else coefficients_on(batch.bound, columns)
                if slope is not None and slope.min() > 0 and len(columns) < program.size:
                    return cls(program, columns, floor, number, lift, -rows.offset / lift, slope)
        return None

    @property
    def keep(self) -> Array:
        return other_columns(self.program.size, self.columns)

    def kinked(self) -> Kinked:
        keep, prices = self.keep, self.program.linear[self.columns]
        rest = without_batches(self.program, (self.floor, self.batch)).restricted(keep)
        margins = Margins.of(self.program)[self.batch].restricted(keep)
        bound = margins.bound.with_offset(margins.bound.offset + self.slope * self.lowest)
        rest = replace(rest, constant=rest.constant + float(prices @ self.lowest))
        return Kinked(rest, Margins(bound, margins.spread), prices / self.slope)

    def restored(self, result: Result, margins: Array) -> Result:
        """The program's result from that of `kinked`, whose last inequality or cone has the kinks' multipliers."""
        assert result.x is not None
        assert result.duals is not None
        x, linear = np.zeros(self.program.size), len(self.program.inequalities)
        x[self.keep], x[self.columns] = result.x, self.lowest + np.maximum(-margins, 0.0) / self.slope
        rows, cones, vectors = list(result.duals.inequalities), list(result.duals.cones), result.duals.cone_vectors
        z = (rows if self.batch < linear else cones).pop()
        on_floor = np.maximum(self.program.linear[self.columns] - self.slope * z, 0.0) / self.lift
        duals = rows + cones
        for number, multipliers in sorted({self.batch: z, self.floor: on_floor}.items()):
            duals.insert(number, multipliers)
        if vectors is not None and (at := self.batch - linear) >= 0:
            vectors = (*vectors[:at], vectors[-1], *vectors[at:-1])
        return replace(
            result, x=x, duals=Duals(tuple(duals[:linear]), result.duals.equalities, tuple(duals[linear:]), vectors)
        )
