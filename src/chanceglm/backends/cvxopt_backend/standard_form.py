"""The linear algebra that CVXOPT asks its caller for, in NumPy and SciPy.

CVXOPT's own solvers of the Newton system need full rank, and hold every cone as a dense matrix. This one keeps each
batch's structure, is sparse when there are many row-local variables, and is regularised against rank deficiency.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chanceglm.backends.batches import split_by_batch
from chanceglm.linalg.kkt import KKTSystem
from chanceglm.linalg.layout import Layout
from chanceglm.program import AffineMap, Array, Duals, Program

MAX_REFINEMENTS = 5
LEAST_CURVATURE = 1e-15  # so that a column of rounding errors does not pass for data


class StandardForm:
    """A program without l1 terms as h - G x in a cone and b - A x = 0.

    The rows of G are the linear inequalities, then for each second-order cone its bound and its vector.
    """

    def __init__(self, program: Program) -> None:
        self.program, self.size = program, program.size
        self.equalities = AffineMap.stack(program.equalities or [AffineMap.of(np.zeros((0, self.size)))])
        lengths = [rows.rows for rows in program.inequalities] + [c.rows * (c.spread.width + 1) for c in program.cones]
        self._ends = np.cumsum(lengths, dtype=int)

    def offsets(self) -> Array:
        """h."""
        origin = np.zeros(self.size)
        cones = [np.column_stack([cone.bound.offset, cone.spread.vectors(origin)]) for cone in self.program.cones]
        return self.joined([rows.offset for rows in self.program.inequalities], cones)

    def dimensions(self) -> dict[str, Any]:
        cones = [cone.spread.width + 1 for cone in self.program.cones for _ in range(cone.rows)]
        return {"l": sum(rows.rows for rows in self.program.inequalities), "q": cones, "s": []}

    def split(self, z: Array) -> tuple[list[Array], list[Array]]:
        """A vector for each batch of linear rows, and a `(rows, 1 + width)` array for each batch of cones."""
        parts, linear = np.split(z, self._ends)[:-1], len(self.program.inequalities)
        return parts[:linear], [p.reshape(c.rows, -1) for p, c in zip(parts[linear:], self.program.cones, strict=True)]

    @staticmethod
    def joined(linear: Sequence[Array], cones: Sequence[Array]) -> Array:
        return np.concatenate([np.zeros(0), *linear, *(block.ravel() for block in cones)])

    def product(self, x: Array) -> Array:
        """G x."""
        cones = [
            np.column_stack([c.bound.linear(x), c.spread.expand(c.spread.inner.linear(x))]) for c in self.program.cones
        ]
        return -self.joined([rows.linear(x) for rows in self.program.inequalities], cones)

    def adjoint(self, z: Array) -> Array:
        """G'z."""
        linear, cones = self.split(z)
        total = np.zeros(self.size)
        for rows, values in zip(self.program.inequalities, linear, strict=True):
            total -= rows.adjoint(values)
        for cone, block in zip(self.program.cones, cones, strict=True):
            total -= cone.bound.adjoint(block[:, 0]) + cone.spread.adjoint(block[:, 1:])
        return total

    def duals(self, y: Array, z: Array, batches: int) -> Duals:
        """CVXOPT's multipliers as ours, for the first `batches` batches of inequalities."""
        linear, cones = self.split(z)
        return Duals(
            tuple(linear[:batches]),
            split_by_batch(-y, self.program.equalities),
            tuple(block[:, 0] for block in cones),
            tuple(block[:, 1:] for block in cones),
        )

    def hessian_product(self, seconds: Sequence[Array], u: Array) -> Array:
        total = self.program.ridge * u
        for loss, second in zip(self.program.losses, seconds, strict=True):
            moves = [predictor.linear(u) for predictor in loss.predictors]
            total += loss.adjoint(second * moves[0] if second.ndim == 1 else np.einsum("ijk,ki->ij", second, moves))
        return total


class Scaling:
    """CVXOPT's scaling W: diag(d) on linear rows, and beta (2 v v' - J) on a cone, with J = diag(1, -I)."""

    def __init__(self, form: StandardForm, given: dict[str, Any]) -> None:
        self.form = form
        self.linear, self.cones = form.split(
            np.concatenate([given.get("dnli", np.zeros((0, 1))), given["di"], *given["v"]]).ravel()
        )
        self.betas = split_by_batch(np.array(given["beta"]), form.program.cones)
        for block in self.cones:
            block[:, 1:] *= -1.0  # J v

    def inverse(self, z: Array) -> Array:
        """W^-1 z, which on a cone is (2 Jv (Jv)'z - J z) / beta."""
        linear, cones = self.form.split(z)
        scaled = []
        for block, reflected, beta in zip(cones, self.cones, self.betas, strict=True):
            result = 2.0 * np.einsum("ij,ij->i", reflected, block)[:, None] * reflected + block
            result[:, 0] -= 2.0 * block[:, 0]
            scaled.append(result / beta[:, None])
        return self.form.joined([values * factors for values, factors in zip(linear, self.linear, strict=True)], scaled)

    def terms(self) -> list[tuple[AffineMap, Array]]:
        """G'W^-2 G as pairs (A, w), each for A' diag(w) A.

        On a cone beta^2 W^-2 = 2 u u' - J, for u = (2 v0^2 - 1, -2 v0 v1). With bound a, spread S, p = S'u1 and
        q = 1 + 2 |u1|^2 that gives q j j' + S'S - 2 p p' / q, where j = a + 2 u0 p / q, and no large terms cancel.
        """
        program = self.form.program
        terms = [(rows, factors**2) for rows, factors in zip(program.inequalities, self.linear, strict=True)]
        for cone, reflected, beta in zip(program.cones, self.cones, self.betas, strict=True):
            u0, u1 = 2.0 * reflected[:, 0] ** 2 - 1.0, 2.0 * reflected[:, :1] * reflected[:, 1:]
            q, weights = 1.0 + 2.0 * np.einsum("ij,ij->i", u1, u1), beta**-2.0
            p = cone.spread.projected(u1)
            j = cone.bound + p.scaled(2.0 * u0 / q)
            terms += [(j, weights * q), cone.spread.gram_rows(weights), (p, -2.0 * weights / q)]
        return terms


def newton_solver(
    form: StandardForm, seconds: Sequence[Array], layout: Layout, given: dict[str, Any], noise: float
) -> Callable[[Any, Any, Any], None]:
    """The function that overwrites (x, y, z) with (ux, uy, W uz), where

    H ux + A'uy + G'uz = x,   A ux = y,   G ux - W^2 uz = z,

    and H is the Hessian with these second derivatives in eta. An error of `noise` in the first row does no harm.
    """
    scaling, system = Scaling(form, given), KKTSystem(layout, form.program.equalities)
    system.add_diagonal(form.program.ridge + LEAST_CURVATURE)
    for loss, second in zip(form.program.losses, seconds, strict=True):
        system.add_loss(loss, second)
    for rows, weights in scaling.terms():
        system.add(rows, weights)
    if not system.factor():
        raise ArithmeticError("the Newton system is singular")

    def solve(*vectors: Any) -> None:
        x, y, z = map(flat_view, vectors)
        ux, uy, scaled_uz = np.zeros(len(x)), np.zeros(len(y)), -scaling.inverse(z)
        # Eliminating uz loses digits near the optimum, which iterative refinement wins back.
        for refinement in range(MAX_REFINEMENTS + 1):
            residual = x - form.adjoint(scaling.inverse(scaled_uz))
            if refinement:
                residual -= form.hessian_product(seconds, ux) + form.equalities.adjoint(uy)
                if np.linalg.norm(residual) <= max(noise, 1e-10 * np.linalg.norm(x)):
                    break
            step, multipliers = system.solve(residual, y - form.equalities.linear(ux))
            ux, uy, scaled_uz = ux + step, uy - multipliers, scaled_uz + scaling.inverse(form.product(step))
        if not np.isfinite(ux).all():
            raise ArithmeticError("the Newton step is not finite")
        x[:], y[:], z[:] = ux, uy, scaled_uz

    return solve


def flat_view(vector: Any) -> Array:
    """A CVXOPT column as a one-dimensional array that shares its memory."""
    return np.asarray(vector).reshape(-1) if len(vector) else np.zeros(0)
