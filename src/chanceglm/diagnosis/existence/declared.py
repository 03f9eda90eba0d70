"""What the test of existence needs to know of the declared problem, beyond its program."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from chanceglm.compiler.compiled import Compiled
from chanceglm.diagnosis.existence.rows import EPS
from chanceglm.language.convex import Convex
from chanceglm.language.losses import LossTerm
from chanceglm.program import AffineMap, Array, Program
from chanceglm.program.deadline import Deadline


def rounding_noise(compiled: Compiled) -> float:
    """The relative error of the program's rows: whitening magnifies the rounding in the data."""
    scale, blocks = compiled.scaling.scale, compiled.scaling.blocks
    return EPS * (1.0 + sum(float(np.linalg.norm(block.matrix / scale[block.pivots, None])) for block in blocks))


def readout(compiled: Compiled, size: int, deadline: Deadline) -> AffineMap:
    """The entries of the user's variables, in order, as a map of `size` variables of which the program's are first."""

    def flat(values: dict[int, Array]) -> Array:
        return np.concatenate([values[variable.key] for variable in compiled.variables])

    unit = np.zeros(compiled.expanded.size)
    offset, entries, positions = flat(compiled.values(unit)), [], []
    for j in range(min(len(unit), len(offset))):  # auxiliary variables come after the user's
        deadline.require()
        unit[j] = 1.0
        column = flat(compiled.direction(unit))
        unit[j] = 0.0
        positions.append(np.flatnonzero(column))
        entries.append(column[positions[-1]])
    starts = np.cumsum([0, *map(len, positions)])
    matrix = sp.csc_array((np.concatenate(entries), np.concatenate(positions), starts), (len(offset), len(entries)))
    return AffineMap.of(matrix, offset).widened(size)


def declared_rows(program: Program, objective: Convex | None) -> tuple[Array, Array]:
    """The sides and the weights of the rows of the smooth losses, as the user gave them if the objective is known."""
    if objective is None:
        terms = [(loss.function, loss.y, loss.weights) for loss in program.losses if not loss.is_quadratic]
    else:
        terms = [
            (atom.family, atom.y, factor * atom.weights)
            for factor, atom in objective.atoms
            if isinstance(atom, LossTerm) and not atom.family.quadratic and atom.family.pieces(atom.y[:1]) is None
        ]
    return np.concatenate([family.recession(y) for family, y, _ in terms]), np.concatenate([w for *_, w in terms])
