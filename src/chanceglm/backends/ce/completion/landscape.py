"""A Program as a function of the variables that must be sampled."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import qr

from chanceglm.backends.ce.completion.blocks import STEPS, Blocks, find_blocks
from chanceglm.backends.ce.completion.epigraph import Stage, find_epigraphs
from chanceglm.backends.ce.completion.structure import Rows, Structure, columns_in, entries, pinched_rows
from chanceglm.program import AffineMap, Array, Program
from chanceglm.program.deadline import NEVER, Deadline
from chanceglm.program.limits import require_memory
from chanceglm.search import Scores

ROUNDING = 1e-12  # a slack this far below zero is no violation
BATCH_ENTRIES = 1 << 18


@dataclass(frozen=True)
class Completion:
    """How to fill in the derived variables of a batch, and the rows that remain to be checked."""

    program: Program
    basic: Array
    basic_values: AffineMap
    stages: tuple[Stage, ...]
    blocks: Blocks | None
    checks: Rows

    def fill(self, points: Array) -> None:
        points[self.basic] = self.basic_values(points)
        if self.blocks is not None:
            self.blocks.fill(points, self._fill_epigraphs)
        self._fill_epigraphs(points)

    def _fill_epigraphs(self, points: Array) -> None:
        for stage in self.stages:
            stage.fill(points)

    def restricted(self, keep: Array) -> Completion:
        return Completion(
            self.program.restricted(keep),
            np.searchsorted(keep, self.basic),
            self.basic_values.restricted(keep),
            tuple(stage.restricted(keep) for stage in self.stages),
            None if self.blocks is None else self.blocks.restricted(keep),
            self.checks.restricted(keep),
        )


class Landscape:
    """Scores values of the `sampled` variables, with the `derived` ones at their best.

    `start` holds the sampled values of the point nearest to `near` that meets the equalities.
    Once the `deadline` has passed, the points that are still to be scored count as infinitely bad.
    """

    def __init__(self, program: Program, near: Array, deadline: Deadline = NEVER) -> None:
        self.deadline = deadline
        program = replace(program, equalities=program.equalities + pinched_rows(program))
        with np.errstate(all="ignore"):
            structure = Structure(program)
            blocks, epigraphs = find_blocks(structure, find_epigraphs(structure))
        near, basic, basic_values = _solve_equalities(structure, near)
        #: How far the equalities are from having a solution.
        self.inconsistency = max((np.abs(rows(near)).max(initial=0.0) for rows in program.equalities), default=0.0)
        groups = [basic, *(stage.variables for stage in epigraphs), *([] if blocks is None else [blocks.variables])]
        self.derived = np.sort(np.concatenate(groups))
        self.sampled = np.setdiff1d(np.arange(program.size), self.derived)
        self.start = near[self.sampled]
        self.lower, self.upper = structure.lower[self.sampled], structure.upper[self.sampled]

        is_open = ~np.isin(structure.bounded, self.sampled)  # the sampler keeps to the bounds itself
        for stage in epigraphs:
            is_open[stage.needs.indices] = False
        stages = tuple(Stage(stage, structure.rows(stage.needs.indices)) for stage in epigraphs)
        checks = structure.rows(np.flatnonzero(is_open))
        self.completion = Completion(program, basic, basic_values, stages, blocks, checks)
        self.height = sum(rows.rows for rows in program.maps()) + sum(cone.rows for cone in program.cones)
        #: About how many numbers are computed for each point.
        self.work = self.height * (1 if blocks is None else STEPS)

    def __call__(self, coordinates: Array, points: Array) -> Scores:
        """Score a batch in which only these `coordinates` of the sampled variables are not zero."""
        completion, rows = self.completion, self.sampled[coordinates]
        if 2 * (len(rows) + len(self.derived)) < completion.program.size:
            keep = np.union1d(rows, self.derived)
            completion, rows = completion.restricted(keep), np.searchsorted(keep, rows)
        values, violations = np.full((2, points.shape[1]), np.inf)
        step = max(8, BATCH_ENTRIES // max(self.height, completion.program.size))
        with np.errstate(all="ignore"):
            for batch in (slice(first, first + step) for first in range(0, points.shape[1], step)):
                full = np.zeros((completion.program.size, len(values[batch])))
                full[rows] = points[:, batch]
                completion.fill(full)
                values[batch] = completion.program.objectives(full)
                violations[batch] = np.maximum(-ROUNDING - completion.checks(full), 0.0).sum(axis=0)
                if self.deadline.passed:
                    break
        return Scores.of(values, violations)

    def point(self, sampled_values: Array) -> Array:
        """All the Program's variables."""
        full = np.zeros((self.completion.program.size, 1))
        full[self.sampled, 0] = sampled_values
        with np.errstate(all="ignore"):
            self.completion.fill(full)
        return full[:, 0]


def _solve_equalities(structure: Structure, near: Array) -> tuple[Array, Array, AffineMap]:
    """The nearest solution, and one basic variable per independent equality as a map of the others."""
    program = structure.program
    rows = AffineMap.stack([AffineMap.of(np.zeros((0, program.size))), *program.equalities])
    matrix = entries(rows)
    columns = np.flatnonzero(columns_in(matrix))
    if not len(columns):
        return near, columns, rows.take(slice(0))
    require_memory(40.0 * rows.rows * len(columns), "the dense form of the equalities")
    dense, near = matrix[:, columns].toarray(), near.copy()
    near[columns] -= np.linalg.lstsq(dense, rows(near))[0]
    # Variables near a bound or an l1 kink stay sampled if they can, so that they reach it exactly.
    room = np.min([near - structure.lower, structure.upper - near, np.where(program.l1, np.abs(near), np.inf)], axis=0)
    triangle, order = qr(dense * np.clip(room[columns], 1e-4, 10.0), mode="r", pivoting=True)
    pivots = np.abs(triangle.diagonal())
    basic = order[: np.count_nonzero(pivots > 1e-11 * pivots[0])]
    solved = -np.linalg.lstsq(dense[:, basic], np.column_stack([dense, rows.offset]))[0]
    solved[:, basic] = 0.0
    return near, columns[basic], AffineMap(program.size, columns, solved[:, :-1], None, solved[:, -1])
