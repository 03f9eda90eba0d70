"""The problems on one set of groups, which differ only in the ratio alpha / Phi^-1((1 + beta) / 2)."""

from __future__ import annotations

from bisect import bisect
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from scipy.special import logit, ndtri

from chanceglm.backends.base import Backend
from chanceglm.language.convex import sum_squares
from chanceglm.language.expressions import Variable
from chanceglm.language.laws import Normal
from chanceglm.language.parameters import Parameter
from chanceglm.language.pooling import Tally
from chanceglm.model.path import Path
from chanceglm.model.solution import Solution
from chanceglm.model.solving import Options
from chanceglm.papers.slr import SLRProblem
from chanceglm.program import Array

LABEL_MARGIN = 1e-8  # a mean score that rounds to 0 or 1 would have no finite logit
ROUNDING = 1e-12  # a mean this small is what centring a column left of zero
TIE_BREAK = 1e-5  # the penalty on undecided directions, per group
NARROWEST = 1e-3  # a floor under the scale of the ratios, for groups with no spread
SLACK = 1 - 1e-5  # a band whose widest group uses less of it than this does not bind
LEVEL = 0.855  # any level serves to pose a ratio


def multiplier(beta: float) -> float:
    """alpha over the ratio."""
    return float(-ndtri((1 - beta) / 2))


@dataclass(frozen=True, eq=False)
class BandSettings:
    """What the problems on every set of groups share. `root` is R, where R'R is the first fit's curvature."""

    first_fit: Array
    root: Array
    by_size: bool
    backend: str | Backend

    @cached_property
    def inverse_root(self) -> Array:
        return np.linalg.inv(self.root)


class Band:
    """The coefficients for any ratio, that is, for any limit on the standard deviation of the logit in a group.

    The loss sees only the groups' means. Where they leave directions undecided, the optimum nearest the first fit
    is taken, by a slight penalty on those directions alone.
    """

    def __init__(self, groups: Tally, settings: BandSettings) -> None:
        self.settings, self.sizes = settings, groups.sizes
        self.means = np.where(np.abs(groups.means) > ROUNDING, groups.means, 0.0)[:, :-1]
        self.covariances = groups.covariances[:, :-1, :-1]
        self.labels = np.clip(groups.means[:, -1], LABEL_MARGIN, 1 - LABEL_MARGIN)
        self.weights = self.sizes / self.sizes.mean() if settings.by_size else None
        #: The narrowest band that admits the first fit.
        self.natural_ratio = max(self.spreads(settings.first_fit).max(), NARROWEST)
        #: Once known: the coefficients that no band holds back, and the ratio from which they are the answer.
        self.free: Array | None = None
        self.free_ratio = np.inf
        self.solved: dict[float, Array] = {}
        self._path = Path(Options(settings.backend))
        self._open_problem: SLRProblem | None = None

        # In the coordinates u = R (w - first fit), distance is the rise in the first fit's objective.
        left, values, right = np.linalg.svd(self.means @ settings.inverse_root)
        rank = np.count_nonzero(values > 1e-9 * values[0])
        self.undecided = right[rank:] @ settings.root
        if rank == len(self.labels):  # every label can be met exactly
            u = (logit(self.labels) - self.means @ settings.first_fit) @ left / values @ right[:rank]
            self._keep_free(settings.first_fit + settings.inverse_root @ u)

    def spreads(self, w: Array) -> Array:
        """The standard deviation of the logit in each group."""
        return np.sqrt(np.maximum(self.covariances @ w @ w, 0.0))

    def coefficients(self, ratio: float) -> Array:
        """The optimum. A band that does not bind gives the answer for all wider ones, and those need no solve."""
        if self.free is not None and ratio >= self.free_ratio:
            return self.free
        if ratio not in self.solved:
            problem = self._posed(ratio * multiplier(LEVEL))
            w = self._path.solve(problem, ratio, start={problem.w.key: self._start(ratio)}).values[problem.w.key]
            if self.free is None and self.spreads(w).max() < SLACK * ratio:
                self._keep_free(w)
            else:
                self.solved[ratio] = w
            return w
        return self.solved[ratio]

    def solve(self, alpha: float, beta: float, start: Array) -> tuple[SLRProblem, Solution]:
        problem = self._problem(alpha, beta)
        return problem, problem.solve(self.settings.backend, start={problem.w: start})

    def _problem(self, alpha: float | Parameter, beta: float) -> SLRProblem:
        penalty = self._tie_break if len(self.undecided) else None
        return SLRProblem(self.random_rows, None, self.labels, alpha, beta, weights=self.weights, penalty=penalty)

    def _posed(self, alpha: float) -> SLRProblem:
        """The problem at this half-width. All of them are one problem in a Parameter, which is compiled once."""
        if self._open_problem is None:
            self._open_problem = self._problem(Parameter(alpha, name="alpha"), LEVEL)
            return self._open_problem
        return self._open_problem.at({self._open_problem.parameters[0]: alpha})

    @cached_property
    def random_rows(self) -> Normal:
        return Normal(self.means, cov=self.covariances)

    def _keep_free(self, w: Array) -> None:
        self.free, self.free_ratio = w, float(self.spreads(w).max())
        self.solved[self.free_ratio] = w

    def _tie_break(self, w: Variable) -> Any:
        offsets = w.premultiplied(self.undecided) - self.undecided @ self.settings.first_fit
        return TIE_BREAK * len(self.labels) * sum_squares(offsets)

    def _start(self, ratio: float) -> Array:
        """On the curve through the nearest solutions, if they lie on both sides; or else one shrunk into the band."""
        known = sorted(self.solved)
        above = bisect(known, ratio)
        if 0 < above < len(known):
            near = known[max(above - 2, 0) : above + 2]
            if min(b - a for a, b in pairwise(near)) < (near[-1] - near[0]) / 200:  # too uneven for a polynomial
                near = known[above - 1 : above + 1]
            shares = [prod((ratio - other) / (own - other) for other in near if other != own) for own in near]
            return np.array(shares) @ [self.solved[own] for own in near]
        nearest = known[min(above, len(known) - 1)] if known else np.inf
        if nearest > max(ratio, 2 * self.natural_ratio):
            nearest, w = self.natural_ratio, self.settings.first_fit
        else:
            w = self.solved[nearest]
        return np.append(w[:-1] * (ratio / max(ratio, nearest)), w[-1])
