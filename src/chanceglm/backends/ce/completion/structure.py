"""Where each variable of a Program appears, and pieces of the Program that can be evaluated alone."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from chanceglm.program import AffineMap, Array, Loss, Program, Spread, StackedSpread


def entries(rows: AffineMap) -> sp.csr_array:
    """The map's matrix, without stored zeros or the remains of a cancellation."""
    matrix = sp.csr_array(rows.to_sparse(), copy=True)
    matrix.data[np.abs(matrix.data) < 1e-14] = 0.0
    matrix.eliminate_zeros()
    return matrix


def lone_columns(matrix: sp.csr_array) -> Array:
    """Per row: its column if it has exactly one entry, else -1."""
    return np.where(np.diff(matrix.indptr) == 1, np.concatenate((matrix.indices, [-1]))[matrix.indptr[:-1]], -1)


def columns_in(matrix: sp.csr_array) -> Array:
    return np.bincount(matrix.indices, minlength=matrix.shape[1]) > 0


def pinched_rows(program: Program) -> tuple[AffineMap, ...]:
    """Inequalities whose opposite is there too. They are equalities, which sampling alone would never hit."""
    probes = np.random.default_rng(0).standard_normal((program.size, 3))
    values = np.concatenate([np.zeros((0, 3)), *(rows(probes) for rows in program.inequalities)])
    lengths = np.linalg.norm(values, axis=1, keepdims=True)
    directions = values / np.where(lengths > 0, lengths, np.inf)
    is_pinched = np.isfinite(KDTree(directions).query(-directions, distance_upper_bound=1e-12)[0]) & (lengths[:, 0] > 0)
    parts = np.split(is_pinched, np.cumsum([rows.rows for rows in program.inequalities], dtype=int))
    return tuple(
        rows.take(np.flatnonzero(part)) for rows, part in zip(program.inequalities, parts, strict=False) if part.any()
    )


class Structure:
    """The inequalities, cones and non-convex rows of a Program, numbered in that order.

    A row's slack is `linear @ x`, plus a constant, plus a function of the variables that `curved` marks.
    """

    def __init__(self, program: Program) -> None:
        self.program, size = program, program.size
        #: Variables that share a loss's row, an equality or a common spread with others. They are never derived.
        self.coupled = np.zeros(size, dtype=bool)
        #: Variables whose effect on a curved row is not simply to tighten it as they leave zero.
        self.irregular = np.zeros(size, dtype=bool)
        self.lower, self.upper = np.full(size, -np.inf), np.full(size, np.inf)
        for rows in program.equalities:
            self.coupled |= columns_in(entries(rows))
        self.loss_owners = [self._read_loss(loss) for loss in program.losses]

        linear = [entries(rows) for rows in (*program.inequalities, *(cone.bound for cone in program.cones))]
        curved = [sp.csr_array((rows.rows, size)) for rows in program.inequalities]
        curved += [self._read_spread(cone.spread) for cone in program.cones]
        for batch in program.nonconvex:
            with np.errstate(all="ignore"):
                count = len(batch.slack(np.zeros(size)))
            linear.append(sp.csr_array((count, size)))
            curved.append(self._read_nonconvex(batch.maps, count))
        self.starts = np.cumsum([0, *(part.shape[0] for part in linear)])
        self.linear, self.curved = (sp.vstack([sp.csr_array((0, size)), *parts], "csr") for parts in (linear, curved))
        self.touches = ((self.linear != 0) + (self.curved != 0)).astype(float)
        #: Per row: the variable that it bounds, if it is a simple bound, else -1.
        self.bounded = self._read_bounds()

    def _read_loss(self, loss: Loss) -> Array:
        """Per row of the loss: the one variable that it holds, else -1."""
        matrix: sp.csr_array = sum(abs(entries(predictor)) for predictor in loss.predictors)
        owners = lone_columns(matrix) if len(loss.predictors) == 1 else np.full(loss.rows, -1)
        self.coupled |= columns_in(matrix[owners < 0])
        return owners

    def _read_spread(self, spread: Spread) -> sp.csr_array:
        inner = entries(spread.inner)
        if not isinstance(spread, StackedSpread):
            self.coupled |= columns_in(inner)
            return sp.csr_array((spread.rows, inner.shape[1]))
        self.irregular |= columns_in(inner[(lone_columns(inner) < 0) | (spread.inner.offset != 0)])
        return sp.kron(sp.eye_array(spread.rows), np.ones((1, spread.width)), format="csr") @ abs(inner)

    def _read_nonconvex(self, maps: tuple[AffineMap, ...], count: int) -> sp.csr_array:
        marks = sp.csr_array((count, self.program.size))
        for matrix in map(entries, maps):
            self.irregular |= columns_in(matrix)
            if matrix.shape[0] == count:
                marks += abs(matrix)
            else:
                self.coupled |= columns_in(matrix)
        return marks

    def _read_bounds(self) -> Array:
        """Fill in `lower` and `upper`. A cone implies that its bound is non-negative."""
        program = self.program
        affine = (*program.inequalities, *(cone.bound for cone in program.cones))
        offsets, lone = np.concatenate([[], *(rows.offset for rows in affine)]), lone_columns(self.linear)
        rows = np.flatnonzero(lone >= 0)
        slopes = self.linear.data[self.linear.indptr[rows]]
        limits = -offsets[rows] / slopes + 0.0
        np.maximum.at(self.lower, lone[rows[slopes > 0]], limits[slopes > 0])
        np.minimum.at(self.upper, lone[rows[slopes < 0]], limits[slopes < 0])
        self.upper = np.maximum(self.upper, self.lower)
        lone[self.starts[len(program.inequalities)] :] = -1
        return lone

    def rows(self, wanted: Array) -> Rows:
        """Those rows, in that order, with no repeats."""
        program, ordered = self.program, np.sort(wanted)
        kinds: dict[str, list] = {"inequalities": [], "cones": [], "nonconvex": []}
        batches = [(kind, batch) for kind in kinds for batch in getattr(program, kind)]
        computed = [ordered[:0]]
        for (kind, batch), first, end in zip(batches, self.starts[:-1], self.starts[1:], strict=True):
            own = ordered[(ordered >= first) & (ordered < end)]
            if len(own):
                is_whole = kind == "nonconvex" or len(own) == end - first
                kinds[kind].append(batch if is_whole else batch.take(own - first))
                computed.append(np.arange(first, end) if is_whole else own)
        inequalities, cones, nonconvex = map(tuple, kinds.values())
        empty = Program.minimising(np.zeros(program.size))
        part = replace(empty, inequalities=inequalities, cones=cones, nonconvex=nonconvex)
        return Rows(part, np.searchsorted(np.concatenate(computed), wanted))

    def costs(self, groups: sp.csr_array) -> Costs:
        """The objective's terms in the variables that each row of `groups` marks, none of them coupled."""
        losses, sums = [], []
        for loss, owners in zip(self.program.losses, self.loss_owners, strict=True):
            if len(rows := np.flatnonzero((owners >= 0) & columns_in(groups)[owners])):
                losses.append(loss.take(rows))
                sums.append(groups[:, owners[rows]] @ sp.diags_array(loss.weights[rows]))
        terms = Program(self.program.linear, self.program.ridge, self.program.l1, losses=tuple(losses))
        return Costs(terms, groups, tuple(sums))

    @property
    def has_loss(self) -> Array:
        return np.isin(np.arange(self.program.size), np.concatenate([[], *self.loss_owners]))


@dataclass(frozen=True)
class Rows:
    program: Program
    picks: Array

    def __call__(self, points: Array) -> Array:
        """The `(rows, points)` slacks."""
        return np.concatenate([points[:0], *self.program.slacks(points)])[self.picks]

    def restricted(self, keep: Array) -> Rows:
        return Rows(self.program.restricted(keep), self.picks)


@dataclass(frozen=True)
class Costs:
    program: Program
    groups: sp.csr_array
    sums: tuple[sp.csr_array, ...]

    def __call__(self, points: Array) -> Array:
        """The `(groups, points)` costs; infinite where one is undefined."""
        program = self.program
        total = self.groups @ (program.linear[:, None] * points)
        if program.ridge.any() or program.l1.any():
            total += self.groups @ (program.ridge[:, None] / 2 * points**2 + program.l1[:, None] * np.abs(points))
        for loss, rows_to_groups in zip(program.losses, self.sums, strict=True):
            values = loss.function.value(np.repeat(loss.y, points.shape[1]), loss.eta(points).ravel())
            total += rows_to_groups @ values.reshape(loss.rows, -1)
        return np.where(np.isnan(total), np.inf, total)

    def restricted(self, keep: Array) -> Costs:
        return Costs(self.program.restricted(keep), self.groups[:, keep], self.sums)
