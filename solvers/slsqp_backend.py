"""A complete backend in one file: SciPy's SLSQP, which suits programs of up to a few hundred variables."""

import time

import numpy as np
from scipy.linalg import orth
from scipy.optimize import minimize

import chanceglm as cg

STATUSES = {0: "optimal"}  # SLSQP proves neither infeasibility nor unboundedness, so any other code is a failure


class SlsqpBackend(cg.Backend):
    name = "slsqp"
    supports = frozenset({"quadratic", "smooth", "cones"})

    @np.errstate(all="ignore")
    def solve(self, program, *, tol, time_limit, start):
        began = time.perf_counter()
        smooth = program.without_l1()  # its extra variables come last
        unit = smooth.objective_unit  # SLSQP's first guess at the Hessian is the identity
        x = np.zeros(smooth.size)
        if start is not None:
            x[: program.size] = start

        def stop_if_late(point):
            if time_limit is not None and time.perf_counter() - began > time_limit:
                raise TimeoutError(point)

        try:
            found = minimize(
                lambda x: smooth.objective(x) / unit,
                x,
                jac=lambda x: smooth.gradient(x) / unit,
                constraints=constraints_of(smooth),
                method="SLSQP",
                callback=stop_if_late,
                options={"ftol": 1e-5 * tol, "maxiter": 1000},
            )
        except TimeoutError as late:
            return cg.Result("time_limit", late.args[0][: program.size], method="SLSQP")
        status = STATUSES.get(found.status, "failed")
        return cg.Result(status, found.x[: program.size], iterations=found.nit, message=found.message, method="SLSQP")


def constraints_of(program):
    """One SciPy constraint for each batch of rows."""
    constraints = [inequalities(rows) for rows in program.inequalities] + [cones(batch) for batch in program.cones]
    if program.equalities:
        # SLSQP needs independent equalities, so keep a basis of the rows of [A b].
        table = np.vstack([np.column_stack([rows.to_dense(), rows.offset]) for rows in program.equalities])
        basis = orth(table.T).T
        matrix, offset = basis[:, :-1], basis[:, -1]
        constraints.append({"type": "eq", "fun": lambda x: matrix @ x + offset, "jac": lambda x: matrix})
    return constraints


def inequalities(rows):
    matrix = rows.to_dense()
    return {"type": "ineq", "fun": rows, "jac": lambda x: matrix}


def cones(batch):
    """bound(x) - |spread(x)| >= 0."""
    bound = batch.bound.to_dense()

    def jacobian(x):
        return bound - batch.spread.tangents(x, batch.spread.norms(x)).to_dense()

    return {"type": "ineq", "fun": batch.slack, "jac": jacobian}


backend = SlsqpBackend()
