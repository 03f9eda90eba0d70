"""Conflicts in tall problems, which are found and named on a few rows."""

import re

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import ndtri

import chanceglm as cg
from chanceglm.backends.native import NativeBackend

ROWS, WIDTH, TIGHTEST = 6000, 5, 4321


def centred_bands(excess, unit=1.0):
    """The bands allow w[0] up to a ceiling that one row sets, and the floor is 1 + `excess` times that."""
    rng = np.random.default_rng(0)
    X, stds = rng.normal(size=(ROWS, WIDTH)), rng.uniform(0.1, 0.2, (ROWS, WIDTH))
    stds[TIGHTEST, 0] = 0.25
    y, w = 1.0 * (X.sum(axis=1) + rng.logistic(size=ROWS) > 0), cg.Variable(WIDTH)
    bands = cg.Prob(abs(cg.Normal(unit * X, std=unit * stds).noise @ w) <= 0.5) >= 0.9
    floor = w[0] >= (1 + excess) * 0.5 / (ndtri(0.95) * 0.25 * unit)
    constraints = [(w[1] <= 7 / unit).named("idle"), bands.named("bands"), floor.named("floor")]
    return cg.Problem(cg.Binomial().loss(y, unit * X @ w), constraints)


@pytest.fixture
def solved_rows(monkeypatch):
    """The number of cones in each program that the native backend gets."""
    counts, solve = [], NativeBackend.solve

    def counting(backend, program, **options):
        counts.append(sum(cone.rows for cone in program.cones))
        return solve(backend, program, **options)

    monkeypatch.setattr(NativeBackend, "solve", counting)
    return counts


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_the_one_row_in_conflict_is_named_without_a_second_solve_on_all(unit, solved_rows):
    with pytest.raises(cg.InfeasibleError, match=rf"bands \(row {TIGHTEST}\); floor\.") as caught:
        centred_bands(1e-3, unit).solve()
    assert caught.value.constraints == ("bands", "floor")
    assert caught.value.attempts["stopped"].iloc[-1] == "infeasible"
    assert "interior point" not in " ".join(caught.value.attempts["method"])
    assert solved_rows[0] == ROWS > 10 * max(solved_rows[1:])


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_a_floor_just_under_the_ceiling_is_met(unit):
    assert centred_bands(-1e-3, unit).solve().status == "optimal"


def test_two_linear_rows_among_thousands_are_named():
    rng = np.random.default_rng(1)
    A, limits, w = rng.normal(size=(ROWS, WIDTH)), np.full(ROWS, 50.0), cg.Variable(WIDTH)
    A[77], limits[[77, 5000]] = -A[5000], [1.0, -1.1]
    with pytest.raises(cg.InfeasibleError, match=r"\(rows 77, 5000\)"):
        cg.Problem(cg.sum_squares(w), [A @ w <= limits]).solve()


def test_the_rows_named_of_an_off_centre_band_do_conflict():
    rng = np.random.default_rng(2)
    X, stds, w = rng.normal(size=(1500, 2)), rng.uniform(0.1, 0.2, (1500, 2)), cg.Variable(2)
    band = cg.Prob(cg.between(-1, cg.Normal(X, std=stds) @ w, 2)) >= 0.9
    with pytest.raises(cg.InfeasibleError) as caught:
        cg.Problem(cg.sum_squares(w), [band, w[0] >= 3]).solve()
    rows = [int(row) for row in re.search(r"rows? ([\d, ]+)\)", str(caught.value))[1].split(",")]
    # These rows fail even if each side of the band may take the whole risk.
    v = cp.Variable(2)
    mean, spread = X[rows] @ v, ndtri(0.9) * cp.norm(stds[rows] @ cp.diag(v), axis=1)
    relaxed = cp.Problem(cp.Minimize(0), [mean + spread <= 2, mean - spread >= -1, v[0] >= 3])
    relaxed.solve("CLARABEL")
    assert relaxed.status == "infeasible"
