"""The least relaxation of constraints whose answer is known in closed form."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from chanceglm.backends.native import NativeBackend
from chanceglm.program import AffineMap, ConeBatch, Program, StackedSpread
from chanceglm.program.phase_one import TOL, least_relaxation

EMPTY = Program.minimising(np.zeros(3))  # the last variable is in no row


def solver(program):
    result = NativeBackend().solve(program, tol=TOL, time_limit=None, start=None)
    return result.x, result.duals


def row(coefficients, offset):
    return AffineMap.of(np.array([coefficients], dtype=float), offset)


def test_multipliers_come_in_the_order_of_the_batches():
    # |x| <= 1 + t and x0 >= 2 - 2t meet at t = 1/3, with a multiplier of 1/3 each. The inequality is idle.
    ball = ConeBatch(row([0, 0, 0], 1.0), StackedSpread(2, AffineMap.of(np.eye(3)[:2])))
    program = replace(EMPTY, inequalities=(row([0, 1, 0], 5.0),), equalities=(row([1, 0, 0], -2.0),), cones=(ball,))
    found = least_relaxation(program, solver)
    assert (found.proved, found.needed) == pytest.approx((1 / 3, 1 / 3), abs=1e-6)
    assert_allclose(np.concatenate(found.multipliers), [0, 1 / 3, 1 / 3], atol=1e-6)


def test_a_point_within_thousands_of_tangents_is_found_on_a_few():
    angles = np.linspace(0, 2 * np.pi, 20_000)
    normals = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    disc = AffineMap.of(normals, 0.5 - normals @ [3.0, 4.0, 0.0])
    found = least_relaxation(replace(EMPTY, inequalities=(disc,)), solver, is_thorough=False)
    assert found.multipliers is None
    assert np.hypot(*(found.x[:2] - [3, 4])) <= 0.5 + 1e-7


def test_a_short_program_is_left_open_unless_the_test_is_thorough():
    program = replace(EMPTY, inequalities=(row([1, 0, 0], -1.0), row([-1, 0, 0], 0.0)))
    assert least_relaxation(program, solver, is_thorough=False).x is None
    assert least_relaxation(program, solver).proved == pytest.approx(0.5, abs=1e-6)
