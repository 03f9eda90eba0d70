"""Linear rows and cones alike, as concave functions bound(x) - |spread(x)| that are smooth away from the apex."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from chanceglm.program import AffineMap, Array, Program, Spread
from chanceglm.program.cones import reciprocal

#: Takes a map A and weights u, and adds A' diag(u) A to a Hessian.
Accumulator: TypeAlias = Callable[[AffineMap, Array], None]


@dataclass(frozen=True, eq=False, slots=True)
class Margins:
    bound: AffineMap
    spread: Spread | None = None

    @classmethod
    def of(cls, program: Program) -> list[Margins]:
        """The program's inequalities, then its cones."""
        return [*map(cls, program.inequalities), *(cls(cone.bound, cone.spread) for cone in program.cones)]

    @property
    def rows(self) -> int:
        return self.bound.rows

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """The margins and the norms in them."""
        if self.spread is None:
            return self.bound(x), np.zeros(self.rows)
        norms = self.spread.norms(x)
        return self.bound(x) - norms, norms

    def take(self, rows: Array | slice) -> Margins:
        return Margins(self.bound.take(rows), None if self.spread is None else self.spread.take(rows))

    def adjoint(self, x: Array, norms: Array, z: Array) -> Array:
        """The gradient of z'margins."""
        total = self.bound.adjoint(z)
        return total if self.spread is None else total - self.spread.tangent_adjoint(x, norms, z)

    def linearise(self, x: Array, norms: Array, z: Array | None = None, add: Accumulator | None = None) -> AffineMap:
        """The Jacobian. Given z >= 0, `add` also gets the Hessian of -z'margins: sum z (S'S - uu') / |Sx + f|."""
        if self.spread is None:
            return self.bound
        falls = self.spread.tangents(x, -norms)  # -u
        if z is not None and add is not None:
            weights = z * reciprocal(norms)
            add(*self.spread.gram_rows(weights))
            add(falls, -weights)
        return self.bound + falls
