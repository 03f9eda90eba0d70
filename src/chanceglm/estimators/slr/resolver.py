"""Another band on a problem that is already compiled."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from chanceglm.backends.registry import get_backend
from chanceglm.compiler import Compiled
from chanceglm.language.expressions import Variable
from chanceglm.model.solution import Solution
from chanceglm.program import Array, ConeBatch
from chanceglm.program.optimality import objective_size, optimality_gap

TOL = 1e-6


@dataclass(frozen=True, eq=False)
class Resolver:
    """The ratio enters the Program only as a factor of the cones' radii, so a search need not compile again.

    Declaring and compiling a problem this small take longer than the native solver does from a warm start.
    """

    compiled: Compiled
    w: Variable
    ratio: float

    @classmethod
    def of(cls, solution: Solution, w: Variable, ratio: float) -> Resolver | None:
        """None for another backend, or if presolve turned the bands into anything but cones with constant radii."""
        program = solution.problem.compile()
        is_plain = (
            program is program.expanded
            and not (program.inequalities or program.equalities)
            and all(c.bound.is_constant for c in program.cones)
        )
        return cls(solution.problem.compiled, w, ratio) if solution.backend == "native" and is_plain else None

    def optimum(self, ratio: float, start: Array) -> Array | None:
        """The coefficients, or None unless they are shown to be feasible and optimal."""
        factor, program = ratio / self.ratio, self.compiled.program
        cones = tuple(ConeBatch(cone.bound.scaled(np.full(cone.rows, factor)), cone.spread) for cone in program.cones)
        program, x0 = replace(program, cones=cones), self.compiled.point({self.w.key: start})
        result = get_backend("native").solve(program, tol=TOL, time_limit=None, start=x0)
        if result.x is None or result.duals is None:
            return None
        values = self.compiled.values(result.x)
        objective = self.compiled.objective(values)
        is_feasible = all((cone.slack(result.x) >= 0).all() for cone in cones)
        gap = optimality_gap(program, result.x, result.duals, objective, TOL)
        is_optimal = gap <= TOL * objective_size(program, objective)
        return values[self.w.key] if is_feasible and is_optimal else None
