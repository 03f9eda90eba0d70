"""Where the answer lies and how large it is, judged from the constants, so that it can be brought to about 1.

This is for programs whose only losses are squares: any other smooth loss has a scale of its own.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from chanceglm.program import AffineMap, Array, Loss, Program
from chanceglm.program.affine import sampled_rows

SAMPLE_ROWS = 500
NEAR_ONE = 8.0  # a factor within this of 1 is not worth applying


def recentred(program: Program, design: AffineMap, user_size: int) -> tuple[Program, Array | None]:
    """The program in x - origin, if the user's unpenalised columns of `design` explain nearly all of its constants.

    That is the case for targets far from zero, whose residuals would otherwise be lost in the tolerances.
    """
    loss = next((loss for loss in program.losses if loss.predictors[0] is design), None)
    if design.rows < 3 * len(design.columns) + 5:
        return program, None
    rows = sampled_rows(design.rows, max(SAMPLE_ROWS, 5 * len(design.columns)))
    targets = (0.0 if loss is None else loss.y[rows]) - design.offset[rows]
    sizes, free = np.abs(targets), (program.ridge[design.columns] == 0) & (program.l1[design.columns] == 0)
    free &= design.columns < user_size
    if not free.any() or not 0 < np.ptp(sizes) < 0.1 * sizes.max():
        return program, None
    columns = design.dense[rows][:, free]
    fit = np.linalg.lstsq(columns, targets, rcond=1e-8)[0]
    if not 1e-13 < np.abs(targets - columns @ fit).mean() / sizes.mean() < 1e-2:  # an exact fit is a loose bound
        return program, None
    origin = np.zeros(program.size)
    origin[design.columns[free]] = fit
    moved = program.with_offsets(lambda part: part(origin))
    return replace(moved, constant=program.constant + float(program.linear @ origin)), origin


def natural_size(program: Program) -> float:
    """How large the variables must be: to fit the squares, or to mend the rows that fail at zero.

    A row that holds at zero may be a loose bound, so it counts only if nothing else does, or if it is near. But rows
    of data that each have a variable of their own, as a kinked loss's do, are to be met from either side.
    """
    needs = [_distance(loss) for loss in program.losses]
    has_targets, nearest = any(needs), np.inf
    for distances in _signed_distances(program):
        failing, holding = -distances[distances < 0], distances[distances > 0]
        if len(failing):  # in a long batch each row may have a variable of its own to absorb an outlier
            needs.append(float(failing.max() if len(distances) <= 50 else np.median(failing)))
        nearest = min(nearest, holding.min(initial=np.inf))
    size = max(needs, default=0.0)
    if not has_targets and nearest < np.inf:
        size = max(size, min(nearest, 1.0)) if size or program.ridge.any() else nearest
    return size if size and not 1 / NEAR_ONE < size < NEAR_ONE else 1.0


def _distance(squares: Loss) -> float:
    rows = sampled_rows(squares.rows, SAMPLE_ROWS)
    predictor = squares.predictors[0].take(rows)
    length = predictor.row_squares().sum() / max(len(predictor.columns), 1)
    return float(np.linalg.norm(squares.y[rows] - predictor.offset) / np.sqrt(length)) if length else 0.0


def _signed_distances(program: Program) -> list[Array]:
    """Per batch, each row's slack at zero over the length of the row."""
    zero, found = np.zeros(program.size), []

    def add(rows: AffineMap, slacks: Array, squares: Array) -> None:
        is_kinked = rows.sparse is not None and len(rows.columns) and np.ptp(slacks) > 0.01 * np.abs(slacks).max()
        if is_kinked or any(rows is equality for equality in program.equalities):
            slacks = -np.abs(slacks)
        found.append(slacks[squares > 0] / np.sqrt(squares[squares > 0]))

    for rows in (*program.inequalities, *program.equalities):
        sample = rows.take(sampled_rows(rows.rows, SAMPLE_ROWS))
        add(rows, sample.offset, sample.row_squares())
    for cone in program.cones:
        cone = cone.take(sampled_rows(cone.rows, SAMPLE_ROWS))
        add(cone.bound, cone.slack(zero), cone.bound.row_squares() + cone.spread.row_squares())
    return found


def resized(program: Program, size: float) -> Program:
    """The program in x / size. Rows and squares are homogeneous, so only their constants change."""
    linear, ridge, l1 = program.linear * size, program.ridge * size**2, program.l1 * size
    smaller = program.remapped(lambda rows: rows.with_offset(rows.offset / size), linear, ridge, l1)
    return replace(
        smaller,
        losses=tuple(replace(loss, y=loss.y / size, weights=loss.weights * size**2) for loss in smaller.losses),
        nonconvex=tuple(
            rows.remapped(lambda part: part.scaled(np.full(part.rows, size))) for rows in smaller.nonconvex
        ),
    )
