"""Every outside backend, at default settings, against optima that were computed elsewhere.

The pairs in SLOW take most of a second or more; CHANCEGLM_ALL_PAIRS=1 runs them too.
"""

import os

import numpy as np
import pytest

import chanceglm as cg
from tests.references import BRACKETED, INFEASIBLE, REFERENCES, named

pytestmark = pytest.mark.filterwarnings("error")

BACKENDS = ["clarabel", "ecos", "scs", "cvxopt"]
SLOW = {
    "scs": {"1a-l1", "1b-hinge", "1c", "2c", "2c-split", "2d", "2d-split", "2e", "3b", "3c", "3d"},
    "cvxopt": {"1b-hinge", "1b-moments", "2c", "2d"},
}


def pairs(cases):
    slow = {} if os.environ.get("CHANCEGLM_ALL_PAIRS") else SLOW
    return [(backend, case) for backend in BACKENDS for case in cases if case not in slow.get(backend, ())]


# Published to five decimals: w, then b.
COEFFICIENTS = {
    "1a": [0.37984, 0.38782, 0.32247, 0.11108, 0.13339, 0.11020, 0.01915, 0.26364, 0.03908, 0.00076, -0.60140],
    "1b": [0.62173, 0.36555, 0.74877, 0.77036, 0.18882, 0.11116, 0.16093, 0.33651, 0.07600, 0.06704, -0.43531],
    "1c": [1.03274, 0.62382, 1.20119, 1.21665, 0.31568, 0.16803, 0.25098, 0.54592, 0.10785, 0.08844, -0.60039],
    "2.0": [0.05581, 0.60926, 1.66234, 2.72949, -27.80830],
    "2a": [0.05911, 0.56202, 0.99245, 1.46560, -18.05386],
    "2b": [0.06249, 0.53421, 0.45537, 0.62048, -11.22946],
    "4a": [1.68973, -0.20406, 0.01157, 0.18864, -3.65915],
    "4c": [-0.78630, 0.00911, -0.05602, -0.08601, 2.89119],
    "4d": [4.60145, -0.38170, -0.24341, 0.59226, -10.96715],
    "5a": [0.51795, 0.14379, 0.21758, 0.07146, -0.62433, 0.11588, -0.07016, 0.42335, -0.19409, -0.15315, 0.02438,
           -0.59445],
}  # fmt: skip
MULTIPLIERS = {"4a": [31.353, 0, 8.499], "5a": [6.375, 10.767]}


@pytest.mark.parametrize(("backend", "case"), pairs(REFERENCES))
def test_optimum(backend, case, capfd):
    build, optimum = REFERENCES[case]
    problem = build()
    solution = problem.solve(backend)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(optimum, rel=1e-6)
    assert capfd.readouterr() == ("", "")
    if case in COEFFICIENTS:
        found = np.append(solution[named(problem, "w")], solution[named(problem, "b")])
        assert found == pytest.approx(COEFFICIENTS[case], abs=1e-4)
    if case in MULTIPLIERS:
        assert solution.rows(0)["multiplier"].to_numpy() == pytest.approx(MULTIPLIERS[case], abs=5e-3)


@pytest.mark.parametrize("backend", ["linprog", "linprog:simplex", "linprog:interior-point"])
def test_linear_optimum(backend):
    build, optimum = REFERENCES["cattle-means"]
    solution = build().solve(backend)
    assert (solution.status, solution.backend) == ("optimal", backend)
    assert solution.objective == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize(("backend", "case"), pairs(BRACKETED))
def test_conservative_optimum(backend, case):
    build, exact, split = BRACKETED[case]
    solution = build().solve(backend)
    assert solution.status == "optimal"
    assert exact * (1 - 1e-6) <= solution.objective <= split


@pytest.mark.parametrize(("backend", "case"), pairs(INFEASIBLE))
def test_infeasible(backend, case):
    with pytest.raises(cg.InfeasibleError):
        INFEASIBLE[case]().solve(backend)
