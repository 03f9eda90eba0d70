"""Epigraph variables: those that are best set to the least, or the most, that their rows allow.

Write a variable as sign * t. Its *defining* rows are those that a larger t helps. If a smaller t harms nothing else
down to some floor, then t = max(floor, what the defining rows need) is optimal given the other variables. Several
variables can be set so if no row defines two of them and they can be put in order.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from chanceglm.backends.ce.completion.line_search import golden_section
from chanceglm.backends.ce.completion.structure import Rows, Structure, columns_in
from chanceglm.program import Array

MAX_DEPTH = 12  # of a chain of variables that define one another; the rest are sampled


@dataclass(frozen=True)
class Epigraphs:
    """Variables with their signs and floors. `needs` is (variables, rows): each defining row's slope in t."""

    variables: Array
    signs: Array
    floors: Array
    needs: sp.csr_array

    def take(self, kept: Array) -> Epigraphs:
        return Epigraphs(self.variables[kept], self.signs[kept], self.floors[kept], self.needs[kept])


@dataclass(frozen=True)
class Stage:
    """Epigraph variables that do not depend on one another, with their defining rows in the order of `needs`."""

    members: Epigraphs
    rows: Rows

    def fill(self, points: Array) -> None:
        members, needs = self.members, self.members.needs
        points[members.variables] = 0.0
        least = np.repeat(members.floors[:, None], points.shape[1], axis=1)
        if len(defined := np.flatnonzero(np.diff(needs.indptr))):
            needed = np.maximum.reduceat(self.rows(points) / -needs.data[:, None], needs.indptr[defined])
            least[defined] = np.maximum(least[defined], needed)
        points[members.variables] = members.signs[:, None] * least

    def restricted(self, keep: Array) -> Stage:
        members = replace(self.members, variables=np.searchsorted(keep, self.members.variables))
        return Stage(members, self.rows.restricted(keep))


def find_epigraphs(structure: Structure) -> list[Epigraphs]:
    """Sets of epigraph variables, in the order in which they can be computed."""
    options = _options(structure)
    # A row full of rarely used variables, such as a sum of slacks, is a poor choice to define just one of them.
    proper = (structure.bounded < 0).astype(float)
    uses = proper @ structure.touches
    crowding = proper * (structure.touches @ (1 / np.maximum(uses, 1.0)))
    price = np.round((options.needs != 0) @ crowding, 9)
    options = options.take(np.lexsort((-options.variables, uses[options.variables], price)))
    own = sp.eye_array(structure.program.size, format="csr")[options.variables]  # both signs claim the variable
    return _in_order(structure, options.take(disjoint_rows(sp.hstack([options.needs, own], format="csr"))))


def disjoint_rows(claims: sp.csr_array) -> Array:
    """A mask of rows that share no column. Earlier rows have priority."""
    count, columns = claims.shape[0], claims.indices
    claimants = np.repeat(np.arange(count), np.diff(claims.indptr))
    chosen, undecided = np.zeros(count, dtype=bool), np.ones(count, dtype=bool)
    for _ in range(MAX_DEPTH):
        first, live = np.full(claims.shape[1], count), undecided[claimants]
        np.minimum.at(first, columns[live], claimants[live])
        chosen |= undecided & (np.bincount(claimants, first[columns] != claimants, count) == 0)
        taken = np.bincount(columns, chosen[claimants], claims.shape[1])
        undecided &= ~chosen & (np.bincount(claimants, taken[columns], count) == 0)
        if not undecided.any():
            break
    return chosen


def _options(structure: Structure) -> Epigraphs:
    """Every variable and sign that would be valid alone."""
    program, has_loss, in_norm = structure.program, structure.has_loss, columns_in(structure.curved)
    cheapest = _cheapest(structure, np.flatnonzero(has_loss & ~structure.coupled))
    parts = []
    for sign, least in ((1.0, structure.lower), (-1.0, -structure.upper)):
        slopes = sign * structure.linear
        needs = sp.csr_array(slopes.maximum(0).T)
        needs.eliminate_zeros()
        harms = in_norm | columns_in(slopes[structure.bounded < 0] < 0)
        # Past `least`, the cost never falls and no norm shrinks as t grows.
        slope = sign * program.linear + np.where(least >= 0, program.l1, -program.l1)
        slope += np.multiply(program.ridge, least, out=np.zeros(program.size), where=program.ridge > 0)
        rises = (slope >= 0) & ~has_loss & ((least >= 0) | ~in_norm)
        floors = np.where(harms, least, sign * cheapest)
        is_finite = np.isfinite(floors) | ((floors < 0) & (np.diff(needs.indptr) > 0))
        valid = np.flatnonzero(~structure.coupled & ~structure.irregular & (rises | ~harms) & is_finite)
        parts.append((valid, np.full(len(valid), sign), floors[valid], needs[valid]))
    variables, signs, floors, both_needs = zip(*parts, strict=True)
    return Epigraphs(np.hstack(variables), np.hstack(signs), np.hstack(floors), sp.vstack(both_needs, format="csr"))


def _cheapest(structure: Structure, with_loss: Array) -> Array:
    """Where, within its bounds, each variable's own terms of the objective are least."""
    program, lower, upper = structure.program, structure.lower, structure.upper
    pull = -np.sign(program.linear) * np.maximum(np.abs(program.linear) - program.l1, 0.0)
    best = np.clip(np.divide(pull, program.ridge, out=np.zeros(program.size), where=pull != 0), lower, upper)
    if len(with_loss):
        costs, point = structure.costs(sp.eye_array(program.size, format="csr")[with_loss]), np.zeros((program.size, 1))

        def merit(values: Array) -> tuple[Array, Array]:
            point[with_loss, 0] = values
            return np.zeros(len(values)), costs(point)[:, 0]

        best[with_loss] = golden_section(merit, lower[with_loss], upper[with_loss], steps=60)
    return best


def _in_order(structure: Structure, chosen: Epigraphs) -> list[Epigraphs]:
    """Split into stages. Where variables define one another in a circle, the later ones are left to be sampled."""
    defining, count = (chosen.needs != 0).astype(float), len(chosen.variables)
    through_rows = sp.csr_array(defining @ structure.touches[:, chosen.variables])
    through_rows = through_rows - sp.diags_array(through_rows.diagonal())
    depends = sp.csr_array((through_rows + defining @ structure.curved[:, chosen.variables]) > 0, dtype=float)
    _, circle = connected_components(depends, connection="strong")
    pairs = depends.tocoo()
    waiting = np.ones(count, dtype=bool)
    waiting[pairs.row[(circle[pairs.row] == circle[pairs.col]) & (pairs.row >= pairs.col)]] = False
    stages: list[Epigraphs] = []
    while waiting.any() and len(stages) < MAX_DEPTH:
        ready = waiting & (depends @ waiting == 0)
        stages.append(chosen.take(ready))
        waiting &= ~ready
    return stages
