"""A verified answer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from chanceglm.attempts import Attempt, attempts_table
from chanceglm.language.constraints import Constraint
from chanceglm.language.expressions import Expression, Variable
from chanceglm.language.parameters import folded
from chanceglm.model import display
from chanceglm.program import Array

if TYPE_CHECKING:
    import pandas as pd

    from chanceglm.model.problem import Problem


@dataclass(frozen=True, eq=False)
class ConstraintReport:
    """One constraint at the solution, row by row. An implied one belongs to a loss at a level.

    A chance constraint `is_on_bound` if nothing but its bound is feasible, so that rounding can cost its probability.
    """

    name: str
    constraint: Constraint
    guarantee: str
    method: str
    slacks: Array
    multipliers: Array
    active: Array
    is_implied: bool
    is_on_bound: bool


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """`solution[w]` is the value of a variable, a Parameter or an affine expression.

    `status` is "optimal" if the verifier confirmed it, else "feasible". `objective` and `violation`, the largest
    amount by which a row fails, are recomputed from the declared data. `gap` estimates the distance to the
    optimum from above, and is NaN if unknown. `remarks` name any column that was set aside, and any chance constraint
    that holds only on its bound. Times are in seconds.
    """

    problem: Problem
    status: Literal["optimal", "feasible"]
    objective: float
    violation: float
    gap: float
    values: dict[int, Array]
    reports: tuple[ConstraintReport, ...]
    remarks: tuple[str, ...]
    backend: str
    method: str
    message: str
    record: tuple[Attempt, ...]
    iterations: int
    compile_time: float
    solve_time: float
    verify_time: float

    def __getitem__(self, expression: Expression) -> Any:
        if not isinstance(expression, Expression):
            raise TypeError(f"a solution is indexed by a variable or an affine expression, not by {expression!r}")
        for variable, _ in expression.terms:
            if variable not in self:
                kind = "Parameter" if variable.is_parameter else "variable"
                raise KeyError(f"{variable!r} is not a {kind} of the problem that was solved")
        value = folded(expression, self.problem.parameter_values).evaluate(self.values)
        return value.reshape(expression.shape).copy() if expression.shape else float(value[0])

    def __contains__(self, variable: object) -> bool:
        if not isinstance(variable, Variable):
            return False
        return variable.key in (self.problem.parameter_values if variable.is_parameter else self.values)

    @property
    def time(self) -> float:
        return self.compile_time + self.solve_time + self.verify_time

    @property
    def attempts(self) -> pd.DataFrame:
        """A row for each call of a solver, in order."""
        return attempts_table(self.record)

    @property
    def guarantee(self) -> str:
        """The weakest label of any constraint: "exact", "conservative" or "sample-based"."""
        labels = {report.guarantee for report in self.reports}
        return next((label for label in ("sample-based", "conservative") if label in labels), "exact")

    @property
    def coefficients(self) -> pd.Series:
        """Every entry of every variable, by name."""
        import pandas as pd

        variables = self.problem.variables
        names = [name for variable in variables for name in variable.entry_names()]
        return pd.Series(np.concatenate([self.values[v.key] for v in variables]), index=names, name="coefficient")

    @property
    def constraints(self) -> pd.DataFrame:
        """A row per constraint. `multiplier` is how fast the optimum falls as all its rows are relaxed together."""
        import pandas as pd

        columns = ["name", "guarantee", "worst_slack", "multiplier", "rows_active", "rows", "method"]
        rows = [
            (
                r.name,
                r.guarantee,
                r.slacks.min(initial=np.inf),
                r.multipliers.sum(),
                r.active.sum(),
                len(r.slacks),
                r.method,
            )
            for r in self.reports
        ]
        return pd.DataFrame(rows, columns=columns)

    def rows(self, constraint: Constraint | str | int) -> pd.DataFrame:
        """The slack, multiplier and activity of each row of one constraint, given itself, its name or its position."""
        import pandas as pd

        constraint = next((k for k, given in enumerate(self.problem.constraints) if given is constraint), constraint)
        for k, report in enumerate(self.reports):
            if constraint is report.constraint or (
                isinstance(constraint, str | int) and constraint in (k, report.name)
            ):
                return pd.DataFrame({"slack": report.slacks, "multiplier": report.multipliers, "active": report.active})
        raise KeyError(f"no such constraint; the names are {[report.name for report in self.reports]}")

    def summary(self, **options: Any) -> Any:
        """Named coefficients beside the unconstrained fit, with totals and the constraints."""
        from chanceglm.inference.summary import summarise

        return summarise(self, **options)

    def standard_errors(self, **options: Any) -> Any:
        """Wald standard errors where no constraint or penalty is active, otherwise from a bootstrap."""
        from chanceglm.inference.standard_errors import standard_errors

        return standard_errors(self, **options)

    def __repr__(self) -> str:
        headline = (
            f"Solution({self.status}, objective {self.objective:.9g}, violation {self.violation:.1g}, "
            f"{self.guarantee}, backend {self.backend!r}, {self.time:.3g} s)"
        )
        values = [f"at {self.problem.described_values()}"] if self.problem.parameters else []
        return "\n".join([headline, *values, *self.remarks])

    def _repr_html_(self) -> str:
        tables = [self.coefficients.to_frame().to_html(max_rows=40)]
        if self.reports:
            tables.append(self.constraints.to_html(index=False, max_rows=40))
        return display.preformatted(repr(self)) + "".join(tables)
