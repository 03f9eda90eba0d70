"""Convex functions: sums of non-negative multiples of atoms, plus an affine part. Objectives are made of them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from chanceglm.language import constraints, expressions
from chanceglm.language.inputs import numbers, require, row_weights
from chanceglm.language.operand import Operand
from chanceglm.program import Array

if TYPE_CHECKING:
    from chanceglm.language.expressions import Expression, Shape


class Atom:
    """A convex function of `argument`."""

    argument: Any
    label: ClassVar[str]

    @property
    def shape(self) -> Shape:
        return ()

    def entries(self, shape: Shape, rows: Array) -> Atom:
        """Some entries of an atom that is an array, once broadcast to `shape`."""
        return self.take(np.broadcast_to(np.arange(np.prod(self.shape)).reshape(self.shape), shape).ravel()[rows])

    def take(self, positions: Array) -> Atom:
        raise NotImplementedError

    def __str__(self) -> str:
        return f"{self.label}({self.argument.names})"


@dataclass(frozen=True, eq=False)
class Abs(Atom):
    label = "abs"
    argument: Expression

    @property
    def shape(self) -> Shape:
        return self.argument.shape

    def take(self, positions: Array) -> Atom:
        return Abs(self.argument.gathered(positions))


@dataclass(frozen=True, eq=False)
class L1(Atom):
    label = "l1"
    argument: Expression
    weights: Array


@dataclass(frozen=True, eq=False)
class SumSquares(Atom):
    label = "sum_squares"
    argument: Expression


@dataclass(frozen=True, eq=False)
class Norm(Atom):
    """The Euclidean norm of a vector, or of each row of a matrix."""

    label = "norm"
    argument: Expression

    @property
    def shape(self) -> Shape:
        return self.argument.shape[:-1]

    def take(self, positions: Array) -> Atom:
        return Norm(self.argument[positions])


class Convex(Operand):
    """affine + the sum of factor * atom, with positive factors. Until it is bound, a factor may hold Parameters."""

    rank = 3

    def __init__(self, atoms: tuple[tuple[Any, Atom], ...], affine: Expression) -> None:
        self.atoms, self.affine = atoms, affine

    @classmethod
    def of(cls, atom: Atom) -> Convex:
        return cls(((1.0, atom),), expressions.fixed(np.zeros(atom.shape)))

    @property
    def shape(self) -> Shape:
        return self.affine.shape

    @cached_property
    def has_costs(self) -> bool:
        """Whether some variable has a coefficient in the affine part that is not zero."""
        return any(block.term_sizes(np.ones(variable.size)).any() for variable, block in self.affine.terms)

    def __add__(self, other: Any) -> Convex:
        if isinstance(other, Convex):
            return Convex(self.atoms + other.atoms, self.affine + other.affine)
        return Convex(self.atoms, self.affine + expressions.affine(other, "a term added to a convex function"))

    def __mul__(self, other: Any) -> Convex:
        if not isinstance(other, Operand):
            factor = checked_multiple(numbers(other, "the multiple of a loss or penalty"))
            atoms = tuple((own * factor, atom) for own, atom in self.atoms if factor)
            return Convex(atoms, self.affine.scaled(factor))
        if not isinstance(other, expressions.Expression) or other.has_variables:
            raise TypeError("a loss or penalty can be multiplied only by a non-negative number or a cg.Parameter")
        _require_one_multiple(other.size)
        weight = other.reshape(())
        affine = self.affine * weight if self.affine.terms or self.affine.constant.any() else self.affine
        return Convex(tuple((own * weight, atom) for own, atom in self.atoms), affine)

    def __le__(self, other: Any) -> constraints.Constraint:
        if isinstance(other, Convex):
            self.__ge__(other)
        return constraints.Bounded(Convex(self.atoms, -constraints.Linear.ordering(self.affine, other).slack))

    def __ge__(self, other: Any) -> NoReturn:
        raise ValueError(
            "a lower bound on a norm, absolute value, loss or CVaR is not convex; only `<=` would work. "
            "For the lower tail of e, write cg.CVaR(-e, p) <= -bound"
        )

    def __eq__(self, other: Any) -> NoReturn:
        self.__ge__(other)

    def __lt__(self, other: Any) -> NoReturn:
        expressions.refuse_strict()

    __gt__ = __lt__

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        parts = [f"{_shown_factor(factor)}{atom!s}" for factor, atom in self.atoms]
        if self.affine.terms or self.affine.constant.any() or not parts:
            parts.append(f"affine({self.affine.names})" if self.affine.terms else "constant")
        return " + ".join(parts)


def _shown_factor(factor: float | Expression) -> str:
    if isinstance(factor, expressions.Expression):
        return f"weight({factor.names}) * "
    return "" if factor == 1 else f"{factor:g} * "


def _require_one_multiple(size: int) -> None:
    if size != 1:
        raise ValueError("the multiple of a loss or penalty must be one number; per row, use weights=")


def checked_multiple(given: Array) -> float:
    """The weight of a loss or a penalty as one number."""
    _require_one_multiple(given.size)
    factor = given.item()
    if factor < 0:
        raise ValueError(
            f"the multiple of a loss, penalty or norm must be non-negative, but is {factor:g}: "
            "its negative is not convex. A Problem is always minimised, so add the term instead"
        )
    require(np.isfinite(given), "the multiple of a loss or penalty", "finite", given)
    return factor


def l1(expression: Any, weights: Any = None) -> Convex:
    """The sum of the entries' absolute values, each times its weight."""
    argument = expressions.affine(expression, "the argument of l1").flat()
    return Convex.of(L1(argument, row_weights(weights, argument.size)))


def sum_squares(expression: Any) -> Convex:
    """The sum of the entries' squares."""
    return Convex.of(SumSquares(expressions.affine(expression, "the argument of sum_squares").flat()))


def norm(expression: Any, *, axis: int | None = None) -> Convex:
    """The Euclidean norm of all the entries, or of a matrix along one axis."""
    argument = expressions.affine(expression, "the argument of norm")
    if axis is None or argument.ndim < 2:
        return Convex.of(Norm(argument.flat()))
    return Convex.of(Norm(argument.gathered(np.moveaxis(argument.positions(), axis, -1))))
