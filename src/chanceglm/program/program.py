"""The Program: everything that a backend sees."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from chanceglm.program.affine import AffineMap, Array
from chanceglm.program.cones import ConeBatch, Remap, Spread
from chanceglm.program.losses import Loss

FEATURES = {
    "quadratic": "quadratic terms",
    "smooth": "smooth losses",
    "cones": "second-order cones",
    "nonconvex": "non-convex constraints",
    "black-box": "losses without derivatives",
}


@dataclass(frozen=True, eq=False)
class NonconvexRows:
    """function(*(m(x) for m in maps)) >= 0 row by row, for a point or a batch. `reason` says why, and what to do."""

    function: Callable[..., Array]
    maps: tuple[AffineMap, ...]
    reason: str

    def slack(self, x: Array) -> Array:
        return self.function(*(part(x) for part in self.maps))

    def remapped(self, remap: Remap) -> NonconvexRows:
        return replace(self, maps=tuple(remap(part) for part in self.maps))


@dataclass(frozen=True, eq=False)
class Duals:
    """Multipliers, one array per batch, for the Lagrangian

        objective(x) - sum z'inequality(x) - sum y'equality(x) - sum (z0'bound(x) + <z1, spread(x)>),

    with z >= 0 and |z1_i| <= z0_i. `cones` holds z0. `cone_vectors` holds each `(rows, width)` z1; leave it out
    when every z1_i points against its vector with length z0_i, as it does at an optimum away from the apex.
    """

    inequalities: tuple[Array, ...] = ()
    equalities: tuple[Array, ...] = ()
    cones: tuple[Array, ...] = ()
    cone_vectors: tuple[Array, ...] | None = None


@dataclass(frozen=True)
class Stakes:
    """What the declared losses have at stake, in the objective's units.

    An objective below `floor` counts as zero. `total` is the stake of all the rows, and `share` is less than 1 if
    some coefficients rest only on rows far lighter than the average.
    """

    floor: float
    total: float
    share: float = 1.0


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """minimise    constant + linear'x + ridge'x^2 / 2 + l1'|x| + the sum of the losses
    subject to  inequality(x) >= 0,  equality(x) = 0,  |spread(x)| <= bound(x),  nonconvex.slack(x) >= 0.

    The objective is in the user's units; variables and rows are scaled to about 1. Kinked losses arrive as
    linear rows, and only `l1` is not smooth. `notes` has a line for each reformulation.
    """

    linear: Array
    ridge: Array
    l1: Array
    constant: float = 0.0
    losses: tuple[Loss, ...] = ()
    inequalities: tuple[AffineMap, ...] = ()
    equalities: tuple[AffineMap, ...] = ()
    cones: tuple[ConeBatch, ...] = ()
    nonconvex: tuple[NonconvexRows, ...] = ()
    notes: tuple[str, ...] = ()
    stakes: Stakes | None = None

    @classmethod
    def minimising(cls, linear: Array) -> Program:
        """A linear objective alone, to be completed with `dataclasses.replace`."""
        return cls(linear, np.zeros(len(linear)), np.zeros(len(linear)))

    @property
    def size(self) -> int:
        return len(self.linear)

    @cached_property
    def needs(self) -> frozenset[str]:
        """The keys of FEATURES that a backend must support. Linear rows and l1 terms are taken for granted."""
        needs = {
            "quadratic" if loss.is_quadratic else "smooth" if loss.function.differentiable else "black-box"
            for loss in self.losses
        }
        present = {"quadratic": self.ridge.any(), "cones": self.cones, "nonconvex": self.nonconvex}
        return frozenset(needs.union(feature for feature, found in present.items() if found))

    @cached_property
    def objective_unit(self) -> float:
        """About how much the objective moves when one variable moves by 1."""
        penalties, weight = self._slopes
        return float(penalties.max(initial=0.0) + weight) or 1.0

    @cached_property
    def total_slope(self) -> float:
        """About how much the objective can move when every variable moves by 1."""
        penalties, weight = self._slopes
        return float(penalties.sum() + weight)

    @cached_property
    def _slopes(self) -> tuple[Array, float]:
        return np.abs(self.linear) + self.ridge + self.l1, sum(loss.weights.sum() for loss in self.losses)

    def unpenalised(self) -> Array:
        """The mask of the variables with neither a ridge nor an l1 term."""
        return (self.ridge == 0) & (self.l1 == 0)

    def maps(self) -> list[AffineMap]:
        """Every affine map in the program."""
        return [
            *(predictor for loss in self.losses for predictor in loss.predictors),
            *self.inequalities,
            *self.equalities,
            *(part for cone in self.cones for part in (cone.bound, cone.spread.inner)),
            *(part for rows in self.nonconvex for part in rows.maps),
        ]

    def batches(self) -> list[tuple[AffineMap, Spread | None]]:
        """The inequalities, the equalities and the cones in that order, each as its affine part and its norms."""
        linear = ((rows, None) for rows in (*self.inequalities, *self.equalities))
        return [*linear, *((cone.bound, cone.spread) for cone in self.cones)]

    def skeleton(self) -> list[Any]:
        """The matrices, the targets and which variables are penalised: what stays along a path of levels or bounds."""
        parts: list[Any] = [len(self.losses), len(self.inequalities), len(self.equalities), len(self.cones)]
        for rows in self.maps():
            parts += rows.matrix_parts
        for loss in self.losses:
            parts += len(loss.predictors), loss.y
        return [*parts, *(cone.spread.factored()[0] for cone in self.cones), self.unpenalised()]

    def objective(self, x: Array) -> float:
        return float(self.penalty(x)) + sum(loss.total(loss.eta(x)) for loss in self.losses)

    def objectives(self, points: Array) -> Array:
        """The objective at each column of a `(size, points)` batch."""
        return self.penalty(points) + sum(loss.values(points) for loss in self.losses)

    def penalty(self, x: Array) -> Array:
        """The objective without its losses, at a point or a batch."""
        return self.constant + self.linear @ x + 0.5 * (self.ridge @ (x * x)) + self.l1 @ np.abs(x)

    def gradient(self, x: Array) -> Array:
        """The gradient of the objective without its l1 term."""
        total = self.linear + self.ridge * x
        for loss in self.losses:
            total += loss.adjoint(loss.derivatives(loss.eta(x))[0])
        return total

    def slacks(self, x: Array) -> list[Array]:
        """One array per batch, non-negative where its rows hold, at a point or a batch."""
        return [
            *(rows(x) for rows in self.inequalities),
            *(-np.abs(rows(x)) for rows in self.equalities),
            *(cone.slack(x) for cone in self.cones),
            *(rows.slack(x) for rows in self.nonconvex),
        ]

    def remapped(self, remap: Remap, linear: Array, ridge: Array, l1: Array) -> Program:
        """The program in other variables: `remap` rewrites each map, and the separable terms are given anew."""
        return Program(
            linear,
            ridge,
            l1,
            self.constant,
            tuple(loss.remapped(remap) for loss in self.losses),
            tuple(remap(rows) for rows in self.inequalities),
            tuple(remap(rows) for rows in self.equalities),
            tuple(cone.remapped(remap) for cone in self.cones),
            tuple(rows.remapped(remap) for rows in self.nonconvex),
            self.notes,
            self.stakes,
        )

    def with_offsets(self, offset: Callable[[AffineMap], Array]) -> Program:
        """The program with each map's offset replaced."""
        return self.remapped(lambda rows: rows.with_offset(offset(rows)), self.linear, self.ridge, self.l1)

    def stretched(self, factors: Array) -> Program:
        """The program in x / factors, entry by entry."""
        linear, ridge, l1 = self.linear * factors, self.ridge * factors**2, self.l1 * factors
        return self.remapped(lambda rows: rows.stretched(factors), linear, ridge, l1)

    def widened(self, extra: int) -> Program:
        """The program with `extra` unused variables at the end."""
        linear, ridge, l1 = (np.pad(part, (0, extra)) for part in (self.linear, self.ridge, self.l1))
        return self.remapped(lambda rows: rows.widened(self.size + extra), linear, ridge, l1)

    def restricted(self, keep: Array) -> Program:
        """The program in x[keep], with every other variable at zero. `keep` is sorted."""
        return self.remapped(lambda rows: rows.restricted(keep), self.linear[keep], self.ridge[keep], self.l1[keep])

    def without_l1(self) -> Program:
        """The same problem by |x| = 2 max(x, 0) - x. New variables and two batches of inequalities come last."""
        penalised = np.flatnonzero(self.l1)
        if not len(penalised):
            return self
        wide = self.widened(len(penalised))
        positive_part = AffineMap.picking(wide.size, np.arange(self.size, wide.size))
        above = positive_part + AffineMap.picking(wide.size, penalised, -1.0)
        linear = np.concatenate([self.linear - self.l1, 2.0 * self.l1[penalised]])
        inequalities = (*wide.inequalities, above, positive_part)
        return replace(wide, linear=linear, l1=np.zeros(wide.size), inequalities=inequalities)

    def to_cbf(self, path: str | PathLike[str]) -> None:
        """Write the program in the Conic Benchmark Format. Raises UnsupportedError if it has no exact conic form."""
        from chanceglm.program.cbf import write_cbf

        write_cbf(self, path)

    def __repr__(self) -> str:
        terms = [f"{loss.function.name} loss on {loss.rows} rows" for loss in self.losses]
        for label, weights in (("linear", self.linear), ("ridge", self.ridge), ("l1", self.l1)):
            if weights.any():
                terms.append(f"{label} term on {np.count_nonzero(weights)} variables")
        batches = [
            *(f"{rows.rows} linear inequalities" for rows in self.inequalities),
            *(f"{rows.rows} linear equalities" for rows in self.equalities),
            *(f"{c.rows} cones of dimension {c.spread.width + 1} ({c.spread.structure} spread)" for c in self.cones),
            *(f"non-convex rows: {rows.reason}" for rows in self.nonconvex),
        ]
        lines = [f"Program in {self.size} variables"]
        for heading, entries in (("minimise", terms or ["a constant"]), ("subject to", batches), ("from", self.notes)):
            lines += [f"  {heading if k == 0 else '':<11}{entry}" for k, entry in enumerate(entries)]
        return "\n".join(lines)
