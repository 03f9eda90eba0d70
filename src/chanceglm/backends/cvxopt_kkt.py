"""The linear algebra that CVXOPT asks its caller for, in NumPy and SciPy.

CVXOPT's own solvers of the Newton system need full rank, and hold every cone as a dense matrix. This one keeps each
batch's structure, is sparse when there are many row-local variables, and is regularised against rank deficiency.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import splu

from chanceglm.backends.batches import split_by_batch
from chanceglm.program import AffineMap, Array, Duals, Program, weighted_gram
from chanceglm.program.affine import scale_sparse_rows

#: (A, w, B) stands for the matrix A' diag(w) B.
Term: TypeAlias = tuple[AffineMap, Array, AffineMap]

ALWAYS_DENSE = 150  # variables
REGULARISATION = 1e-14  # on a unit diagonal; CVXOPT's iterative refinement removes its effect


class StandardForm:
    """A program without l1 terms as h - G x in a cone and b - A x = 0.

    The rows of G are the linear inequalities, then for each second-order cone its bound and its vector.
    """

    def __init__(self, program: Program) -> None:
        self.program, self.size = program, program.size
        origin = np.zeros(self.size)
        self.equalities = AffineMap.stack(program.equalities or [AffineMap.of(np.zeros((0, self.size)))])
        self.h = self.joined(
            [rows.offset for rows in program.inequalities],
            [np.column_stack([cone.bound.offset, cone.spread.vectors(origin)]) for cone in program.cones],
        )
        self.dims = {
            "l": sum(rows.rows for rows in program.inequalities),
            "q": [cone.spread.width + 1 for cone in program.cones for _ in range(cone.rows)],
            "s": [],
        }
        lengths = [rows.rows for rows in program.inequalities] + [c.rows * (c.spread.width + 1) for c in program.cones]
        self._ends = np.cumsum(lengths, dtype=int)
        widest = max((len(rows.columns) for rows in program.maps()), default=0)
        self.is_dense = self.size <= max(ALWAYS_DENSE, 1.5 * widest)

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

    def gram(self, terms: Sequence[Term]) -> Any:
        """The sum of the terms, as a dense or a sparse matrix."""
        if not self.is_dense:
            return sum((_sparse_gram(*term) for term in terms), sp.csr_array((self.size, self.size)))
        total = np.zeros((self.size, self.size))
        for left, weights, right in terms:
            left.add_gram(total, weights, right)
        return total

    def hessian(self, seconds: Sequence[Array]) -> Any:
        """The objective's Hessian, given each loss's second derivatives in eta."""
        penalised = np.flatnonzero(self.program.ridge)
        picked = AffineMap.picking(self.size, penalised)
        terms = [(picked, self.program.ridge[penalised], picked)] if len(penalised) else []
        for loss, second in zip(self.program.losses, seconds, strict=True):
            count = len(loss.predictors)
            blocks = second.reshape(loss.rows, count, count)
            terms += [(loss.predictors[j], blocks[:, j, k], loss.predictors[k]) for j, k in np.ndindex(count, count)]
        return self.gram(terms)


class Scaling:
    """CVXOPT's scaling W: diag(d) on linear rows, and beta (2 v v' - J) on a cone, with J = diag(1, -I)."""

    def __init__(self, form: StandardForm, given: dict[str, Any]) -> None:
        self.form = form
        self.linear, self.cones = form.split(np.concatenate([given["di"], *given["v"]]).ravel())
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

    def terms(self) -> list[Term]:
        """G'W^-2 G. On a cone beta^2 W^-2 = 2 u u' - J, for u = (2 v0^2 - 1, -2 v0 v1).

        With bound a, spread S, p = S'u1 and q = 1 + 2 |u1|^2 that gives q j j' + S'S - 2 p p' / q, where
        j = a + 2 u0 p / q. Written so, no two large terms cancel.
        """
        program = self.form.program
        terms = [(rows, factors**2, rows) for rows, factors in zip(program.inequalities, self.linear, strict=True)]
        for cone, reflected, beta in zip(program.cones, self.cones, self.betas, strict=True):
            u0, u1 = 2.0 * reflected[:, 0] ** 2 - 1.0, 2.0 * reflected[:, :1] * reflected[:, 1:]
            q, weights = 1.0 + 2.0 * np.einsum("ij,ij->i", u1, u1), beta**-2.0
            p = cone.spread.projected(u1)
            j = cone.bound + p.scaled(2.0 * u0 / q)
            spread, spread_weights = cone.spread.gram_rows(weights)
            terms += [(j, weights * q, j), (spread, spread_weights, spread), (p, -2.0 * weights / q, p)]
        return terms


def newton_solver(form: StandardForm, hessian: Any, given: dict[str, Any]) -> Callable[[Any, Any, Any], None]:
    """The function that overwrites (x, y, z) with (ux, uy, W uz), where

    H ux + A'uy + G'uz = x,   A ux = y,   G ux - W^2 uz = z.
    """
    scaling = Scaling(form, given)
    solve_reduced = factorised(hessian + form.gram(scaling.terms()), form.equalities)

    def solve(*vectors: Any) -> None:
        x, y, z = map(flat_view, vectors)
        step = solve_reduced(np.concatenate([x + form.adjoint(scaling.inverse(scaling.inverse(z))), y]))
        if not np.isfinite(step).all():
            raise ArithmeticError("the Newton step is not finite")
        x[:], y[:] = step[: form.size], step[form.size :]
        z[:] = scaling.inverse(form.product(x) - z)

    return solve


def factorised(matrix: Any, equalities: AffineMap) -> Callable[[Array], Array]:
    """A solver of [M A'; A 0], scaled to a unit diagonal and rows of unit length, then made quasi-definite."""
    diagonal = matrix.diagonal()
    if not np.isfinite(diagonal).all():
        raise ArithmeticError("the Newton matrix is not finite")
    scale = np.where(diagonal > 0, diagonal, 1.0) ** -0.5
    if equalities.rows:
        rows = equalities.to_dense() if isinstance(matrix, np.ndarray) else equalities.to_sparse()
        lengths = (rows * rows) @ scale**2
        scale = np.concatenate([scale, np.where(lengths > 0, lengths, 1.0) ** -0.5])
        corner = np.zeros((equalities.rows,) * 2) if isinstance(matrix, np.ndarray) else None
        matrix = (sp.block_array if corner is None else np.block)([[matrix, rows.T], [rows, corner]])
    shift = np.where(np.arange(len(scale)) < len(diagonal), REGULARISATION, -REGULARISATION)
    if isinstance(matrix, np.ndarray):
        factor = lu_factor(matrix * np.outer(scale, scale) + np.diag(shift), check_finite=False)
        solve = partial(lu_solve, factor, check_finite=False)
        return lambda right: scale * solve(scale * right)

    scaled = sp.csr_array(sp.diags_array(scale) @ matrix @ sp.diags_array(scale) + sp.diags_array(shift))
    order = np.argsort(np.diff(scaled.indptr), kind="stable")  # row-local variables go first, and cause no fill
    try:
        sparse_factor = splu(
            scaled[order][:, order].tocsc(), "NATURAL", diag_pivot_thresh=1e-10, options={"SymmetricMode": True}
        )
    except RuntimeError as error:
        raise ArithmeticError(str(error)) from error
    back = np.argsort(order)
    return lambda right: scale * sparse_factor.solve((scale * right)[order])[back]


def _sparse_gram(left: AffineMap, weights: Array, right: AffineMap) -> sp.csr_array:
    """As `AffineMap.add_gram`, but sparse. The dense parts still multiply as dense arrays."""
    size = left.size
    left_lift, right_lift = (AffineMap.picking(size, rows.columns).to_sparse() for rows in (left, right))
    total = left_lift.T @ sp.csr_array(weighted_gram(left.dense, weights, right.dense)) @ right_lift
    if left.sparse is not None:
        total += scale_sparse_rows(left.sparse, weights).T @ right.to_sparse()
    if right.sparse is not None:
        total += left_lift.T @ (sp.csr_array(left.dense).T @ scale_sparse_rows(right.sparse, weights))
    return total


def flat_view(vector: Any) -> Array:
    """A CVXOPT column as a one-dimensional array that shares its memory."""
    return np.asarray(vector).reshape(-1) if len(vector) else np.zeros(0)
