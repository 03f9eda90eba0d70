"""SeparationProblem gives the same verdict and optimum on every backend."""

import pickle

import numpy as np
import pytest
from scipy.optimize import linprog

import chanceglm as cg
from tests.data import read_data

BACKENDS = ["linprog:simplex", "linprog:interior-point", "cvxopt", "clarabel", "ecos", "scs", "native"]


def split(name, target):
    X = read_data(f"{name}.csv")
    return X.drop(columns=target), X[target]


@pytest.mark.parametrize("backend", BACKENDS)
def test_verdicts(backend):
    if backend in ("cvxopt", "ecos"):
        pytest.importorskip(backend)
    X, y = split("iris", "species")
    cases = [
        (cg.SeparationProblem(X, y), "quasi-complete"),
        (cg.SeparationProblem(X, y, pair=("setosa", "virginica")), "complete"),
        (cg.SeparationProblem(X, y, pair=("versicolor", "virginica")), "overlap"),
        (cg.SeparationProblem(*split("endometrial", "HG")), "quasi-complete"),
        (cg.SeparationProblem(*split("toy_separation/ucla_complete", "Y")), "complete"),
        (cg.SeparationProblem(np.arange(6) * 1e-10, [0, 1, 0, 1, 0, 1]), "overlap"),
        (cg.SeparationProblem(np.outer(np.arange(6), [1e10, 1]), [0, 0, 0, 1, 1, 1]), "complete"),
        (cg.SeparationProblem([0, 0, 1], [2, 1, 0], family="poisson"), "quasi-complete"),
        (cg.SeparationProblem([0, 0, 1], [2, 1, 4], family="poisson"), "overlap"),
    ]
    assert [problem.verdict(backend) for problem, _ in cases] == [kind for _, kind in cases]


def test_the_optimum_is_that_of_the_program_in_the_raw_columns():
    X, y = split("toy_separation/ucla_quasi", "Y")
    D = np.column_stack([np.ones(len(y)), X]) * (2 * y.to_numpy() - 1)[:, None]
    raw = linprog(-D.sum(axis=0), np.vstack([-D, D]), np.repeat([0, 1], len(y)), bounds=(None, None))
    problem = pickle.loads(pickle.dumps(cg.SeparationProblem(X, y)))
    solution = problem.solve()
    assert solution.objective == pytest.approx(raw.fun)
    assert problem.names == ["Intercept", "X1", "X2"]
    np.testing.assert_allclose(D @ solution[problem.u], solution[problem.distances], atol=1e-9)


@pytest.mark.parametrize("pair", [(0, 0), (0, 5), (0, 1, 2), "ab"])
def test_a_bad_pair(pair):
    with pytest.raises(ValueError, match="pair"):
        cg.SeparationProblem(np.arange(6), [0, 1, 2] * 2, pair=pair)
