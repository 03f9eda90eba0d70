"""The compiled form that backends solve."""

from chanceglm.program.affine import AffineMap, Array, weighted_gram
from chanceglm.program.cones import ConeBatch, DenseSpread, DiagonalSpread, Spread, StackedSpread
from chanceglm.program.losses import Loss, LossFunction, Squares
from chanceglm.program.program import Duals, NonconvexRows, Program, Stakes

__all__ = [
    "AffineMap",
    "Array",
    "ConeBatch",
    "DenseSpread",
    "DiagonalSpread",
    "Duals",
    "Loss",
    "LossFunction",
    "NonconvexRows",
    "Program",
    "Spread",
    "Squares",
    "StackedSpread",
    "Stakes",
    "weighted_gram",
]
