"""The random response of a GLM, as a quantity in events."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from chanceglm.language.events import Comparable, Magnitude
from chanceglm.language.expressions import Expression, Shape, affine, common_shape
from chanceglm.language.inputs import numbers, require
from chanceglm.language.laws import Normal
from chanceglm.language.random_expressions import RandomExpression, RandomOperand
from chanceglm.program import Array


@dataclass(frozen=True, eq=False)
class Response(Comparable):
    """Y drawn from the family at the predictor `eta`."""

    rank = 2
    family: Any
    eta: Expression
    dispersion: Array

    @property
    def shape(self) -> Shape:
        return self.eta.shape

    @property
    def names(self) -> str:
        return self.eta.names

    def random(self) -> Response:
        return self

    def gathered(self, positions: Array) -> Response:
        return Response(self.family, self.eta.gathered(positions), self.dispersion[positions.ravel()])

    def broadcast(self, shape: Shape) -> Response:
        return self.gathered(np.broadcast_to(self.eta.positions(), shape))

    def probability(self, eta: Array, lower: Array, upper: Array, strict: bool) -> Array:
        """P(lower <= Y <= upper) at these predictors; with `strict`, without the ends."""
        if self.family.discrete:
            below, top = (np.floor(lower), np.ceil(upper) - 1) if strict else (np.ceil(lower) - 1, np.floor(upper))
        else:  # a continuous law may still have mass at zero
            below = np.where((lower == 0) & (not strict), -1e-300, lower)
            top = np.where((upper == 0) & strict, -1e-300, upper)
        return self._cdf(top, eta) - self._cdf(below, eta)

    def _cdf(self, value: Array, eta: Array) -> Array:
        cdf, finite = (value > 0).astype(float), np.isfinite(value)
        if finite.any():
            with np.errstate(all="ignore"):
                cdf[finite] = self.family.cdf(value[finite], eta[finite], self.dispersion[finite])
        return cdf

    def __abs__(self) -> Magnitude:
        return Magnitude(self)

    def __add__(self, other: Any) -> Any:
        raise TypeError(f"a {self.family.name} response takes no arithmetic; compare it with constant bounds")

    __mul__ = __add__

    def __repr__(self) -> str:
        return f"<{self.family.name} response of shape {self.shape}>"


def declare_response(family: Any, eta: Any, dispersion: Any) -> Response | RandomExpression:
    spread = numbers(dispersion, "dispersion")
    require(spread > 0, "dispersion", "positive", spread)
    is_random = isinstance(eta, RandomExpression | RandomOperand)
    if is_random and not family.quadratic:
        raise ValueError(f"the {family.name} response needs an eta that is not random; pass cg.Mean(eta)")
    predictor = eta.random() if is_random else affine(eta, "eta")
    shape = common_shape(predictor.shape, spread.shape)
    if len(shape) > 1:
        raise ValueError(f"eta must be a number or a vector, but has shape {shape}")
    if family.quadratic:  # Y = eta + Gaussian noise, so its bounds may hold variables
        return predictor + Normal(np.zeros(shape), std=np.sqrt(spread))
    return Response(family, predictor.broadcast(shape), np.broadcast_to(spread, shape).ravel())
