"""How far a point can be from optimal, judged from multipliers and whatever produced them."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs

from chanceglm.program.affine import ROUNDING, Array, root_mean_square
from chanceglm.program.duals import Duals
from chanceglm.program.program import Program

FEW_VARIABLES = 300  # up to which the second-order estimate is always tried
MOST_CURVED = 2000  # and up to which it is, if the losses have as many rows
LEAST_SHARE = 1e-10  # below which the heavy rows' rounding drowns the light ones
LINK_RANGE = 30.0  # a larger predictor is in the targets' units, and is judged relative to its size
FADED = 1e-2  # the share of a typical row's curvature from which a row's predictor counts in full


def objective_floor(program: Program) -> float:
    """The size below which an objective counts as zero: accuracy is relative to the larger of the two."""
    return min(1.0, 1e-2 * program.objective_unit) if program.stakes is None else program.stakes.floor


def objective_size(program: Program, value: float) -> float:
    """What the objective's accuracy is relative to: its value, less whatever heavy rows add to it."""
    size, stakes = max(abs(value) if np.isfinite(value) else 0.0, objective_floor(program)), program.stakes
    if stakes is None or stakes.share == 1:
        return size
    return min(size, max(stakes.share, LEAST_SHARE) * max(size, stakes.total))


def predictors_agree(program: Program, x: Array, other: Array, tol: float) -> bool:
    """Whether no smooth loss's predictor differs by more than the root of the tolerance between two points.

    That is what the gap would mean if all rows were alike. Unlike the gap, it holds a few rows among many to the same
    accuracy. A row is excused as its curvature fades, since its loss then no longer tells where its predictor lies.
    """
    for loss in program.losses:
        eta = loss.eta(x)
        shifts = loss.eta(other) - eta
        if loss.is_quadratic:
            unit = max(root_mean_square(eta - loss.y), 1e-3 * root_mean_square(loss.y - loss.predictors[0].offset))
            errors = (shifts / unit) ** 2 if unit else np.zeros(1)
        else:
            second = loss.function.derivatives(loss.y, eta)[1]
            curved = second * shifts**2 if eta.ndim == 1 else np.einsum("ij,ijk,ik->i", shifts, second, shifts)
            sizes = np.maximum(np.abs(eta).reshape(loss.rows, -1).max(axis=1) / LINK_RANGE, 1.0)
            curvatures = second if eta.ndim == 1 else np.einsum("ijj->i", second)
            faded = FADED * min(1.0, objective_floor(program) / loss.weights.mean())
            errors = curved / np.maximum(curvatures, faded) / sizes**2
        if not errors.max() <= tol:
            return False
    return True


def span(program: Program, objective: float, derivatives: Iterable[Array] = ()) -> float:
    """The distance, at least 1, over which the objective could lose its own size. `derivatives` are the losses'.

    Outliers or a constant make it long. Over a shorter one, a steep slope would count for nothing.
    """
    if abs(objective) <= program.total_slope:
        return 1.0
    slope = program.total_slope + sum(float(np.abs(part).sum()) for part in derivatives)
    return max(abs(objective) / slope, 1.0) if slope else 1.0


def reach(x: Array, least: float = 1.0) -> Array:
    """How far the optimum is taken to lie from x at most, entry by entry, in scaled variables. `least` is the span."""
    return np.maximum(np.abs(x), least)


def point_size(x: Array) -> float:
    """What violations are measured against: the largest entry, discounted so that one large entry excuses little."""
    largest = float(np.abs(x).max())
    return max(largest, 0.1) if largest < 1 else largest**0.5


def tightest_radius(program: Program) -> float:
    """The least positive constant that bounds a cone: such a cone is held to a share of it, however small."""
    radii = [c.bound.offset[c.bound.offset > 0].min(initial=np.inf) for c in program.cones if c.bound.is_constant]
    return max(min(radii, default=np.inf), 1e-5)


def unbalanced(gradient: Array, l1: Array, x: Array) -> Array:
    """The least gradient plus subgradient of l1'|x|."""
    residual, moved = gradient - np.minimum(np.maximum(gradient, -l1), l1), (x != 0).nonzero()[0]
    residual[moved] = gradient[moved] + l1[moved] * np.sign(x[moved])
    return residual


def optimality_gap(program: Program, x: Array, duals: Duals, objective: float, tol: float) -> float:
    """An upper estimate of |objective - optimum|, where `objective` is what x is said to achieve.

    The optimum is at least the Lagrangian's minimum, and that is at least its value at x less what its
    gradient r can gain within `reach`: |r|'reach, or with the losses' curvature M, about r'M^-1 r / 2.
    The second is tried only if the first is beyond `tol`, and counts only if Newton's step leaves the predictors alone.
    """
    value, residual, losses = program.at(x)
    value += float(program.l1 @ np.abs(x))
    slopes, curvatures = [loss.first for loss in losses], [loss.second for loss in losses]
    complementarity = 0.0
    signed = (*(np.maximum(z, 0.0) for z in duals.inequalities), *duals.equalities)
    for rows, z in zip((*program.inequalities, *program.equalities), signed, strict=True):
        complementarity += np.abs(z) @ np.abs(rows(x))
        residual -= rows.adjoint(z)
    for k, (cone, z) in enumerate(zip(program.cones, duals.cones, strict=True)):
        if duals.cone_vectors is None:
            held = np.flatnonzero(z > 0)
            if not len(held):
                continue
            cone, z = (cone, np.maximum(z, 0.0)) if 4 * len(held) > len(z) else (cone.take(held), z[held])
            norms = cone.spread.norms(x)
            complementarity += z @ np.abs(cone.bound(x) - norms)
            residual += cone.spread.tangent_adjoint(x, norms, z)
        else:
            vectors = duals.cone_vectors[k]
            z = np.maximum(z, np.sqrt(np.einsum("ij,ij->i", vectors, vectors)))
            complementarity += np.abs(z * cone.bound(x) + np.einsum("ij,ij->i", vectors, cone.spread.vectors(x))).sum()
            residual -= cone.spread.adjoint(vectors)
        residual -= cone.bound.adjoint(z)
    if program.l1.any():
        # Any subgradient u in [-l1, l1] will do, at the price l1 |x| - u x.
        balancing, tiny = -np.clip(residual, -program.l1, program.l1), np.abs(x) < 1e-3
        subgradient = np.where(tiny, balancing, program.l1 * np.sign(x))
        complementarity += program.l1 @ np.abs(x) - subgradient @ x
        residual += subgradient
    allowed = tol * objective_size(program, objective)
    settled = max(abs(objective - value) + complementarity - 4 * ROUNDING * (abs(value) + abs(program.constant)), 0.0)
    box = reach(x, span(program, objective, slopes + curvatures))
    gain = np.abs(residual) @ box
    is_small = program.size <= max(FEW_VARIABLES, min(MOST_CURVED, sum(map(len, curvatures))))
    if settled < allowed < settled + gain and is_small and (curvatures or program.ridge.any()):
        step, curved_gain = _newton_step(program, box, residual, curvatures, allowed)
        if curved_gain < gain and predictors_agree(program, x, x + step, tol):
            gain = curved_gain
    gap = float(settled + gain)
    return gap if gap == gap else np.inf


def _newton_step(
    program: Program, box: Array, residual: Array, curvatures: list[Array], allowed: float
) -> tuple[Array, float]:
    """The step to the Lagrangian's minimum, and what it can gain."""
    # Within the box, the added diagonal is worth at most a tenth of what is allowed.
    hessian = np.diag(program.ridge + 0.2 * allowed / (program.size * box**2))
    for loss, second in zip(program.losses, curvatures, strict=True):
        loss.add_hessian(hessian, second)
    factor, failed = dpotrf(hessian)
    if failed:
        return residual, np.inf
    half = dtrtrs(factor, residual, trans=1)[0]
    gain = float(half @ half + 0.1 * allowed)  # twice the quadratic model's, since curvature can fade
    return -dtrtrs(factor, half)[0], gain
