"""Small integer designs, against one plain linear program solved by HiGHS."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import chanceglm as cg

FAMILIES = st.sampled_from(["binomial", "multinomial", "poisson"])
SEEDS = st.integers(0, 2**32)


def draw(seed, family, most_columns=4):
    rng = np.random.default_rng(seed)
    d = rng.integers(1, most_columns + 1)
    n = rng.integers(3, 6 * d + 8)
    X = rng.integers(-2, 3, size=(n, d)) * (rng.random((n, d)) < rng.choice([0.2, 0.6, 1.0]))
    scores = X @ rng.integers(-1, 2, size=(d, 3)) + rng.choice([0.1, 1.0, 5.0]) * rng.normal(size=(n, 3))
    if family == "multinomial":
        y = np.concatenate([[0, 1, 2], scores.argmax(axis=1)[3:]])
    else:
        y = scores[:, 0] > 0 if family == "binomial" else np.maximum(np.round(scores[:, 0]), 0)
    return X.astype(float), y.astype(int), rng


def cone(X, y, family):
    """A v >= 0 and E v = 0, and the row of X behind each row of A."""
    Z = np.column_stack([np.ones(len(X)), X])
    if family == "multinomial":
        pairs = [(i, k) for i in range(len(y)) for k in range(3) if k != y[i]]
        A = np.array([np.kron((np.eye(3)[y[i]] - np.eye(3)[k])[1:], Z[i]) for i, k in pairs])
        return A, A[:0], np.array([i for i, _ in pairs])
    if family == "poisson":
        return -Z[y == 0], Z[y > 0], np.flatnonzero(y == 0)
    return Z * (2 * y - 1)[:, None], Z[:0], np.arange(len(y))


def oracle(X, y, family):
    """Maximise the sum of min(margin, 1)."""
    A, E, source = cone(X, y, family)
    m, d = A.shape
    bounds = [(None, None)] * d + [(0, 1)] * m
    cost, equal = np.r_[np.zeros(d), -np.ones(m)], np.pad(E, ((0, 0), (0, m)))
    strict = linprog(cost, np.hstack([-A, np.eye(m)]), np.zeros(m), equal, np.zeros(len(E)), bounds).x[d:] > 0.5
    kind = "overlap" if not strict.any() else "complete" if strict.all() and not len(E) else "quasi-complete"
    return kind, np.isin(np.arange(len(y)), source[strict]).tolist()


def oracle_fates(X, y, family):
    A, E, _ = cone(X, y, family)
    stacked, kept = np.vstack([A, E]), []
    for j in range(A.shape[1]):
        if np.linalg.matrix_rank(stacked[:, [*kept, j]]) > len(kept):
            kept.append(j)
    fates = ["aliased"] * A.shape[1]
    for j, unit in zip(kept, np.eye(len(kept)), strict=True):
        rows = (-A[:, kept], np.zeros(len(A)), E[:, kept], np.zeros(len(E)))
        down, up = (linprog(sign * unit, *rows, (-1, 1)).fun < -1e-7 for sign in (1, -1))
        fates[j] = ["finite", "+inf", "-inf", "either"][up + 2 * down]
    return fates


def found(X, y, family, **options):
    result = cg.detect_separation(X, y, family=family, **options)
    return result.kind, result.separated_rows.tolist()


@settings(max_examples=150)
@given(SEEDS, FAMILIES, st.sampled_from([4, 4, 24]))
def test_columns_may_be_shifted_scaled_duplicated_and_permuted(seed, family, most_columns):
    X, y, rng = draw(seed, family, most_columns)
    expected, d = oracle(X, y, family), X.shape[1]
    assert found(X, y, family) == expected
    assert found(sp.csr_array(X), y, family) == expected
    assert found(X + rng.integers(-(10**10), 10**10, size=d), y, family) == expected
    columns = rng.permutation(np.r_[np.arange(d), rng.integers(d, size=2)])
    shifts = rng.normal(size=d + 2) * 10.0 ** rng.integers(0, 7, size=d + 2)
    scales = rng.choice([-1, 1], size=d + 2) * 10.0 ** rng.uniform(-10, 10, size=d + 2)
    changed = (X[:, columns] + shifts) * scales
    assert found(changed, y, family) == expected
    assert found(np.column_stack([changed, np.full(len(y), 3.0)]), y, family, fit_intercept=False) == expected


@settings(max_examples=60)
@given(SEEDS, FAMILIES)
def test_fates_and_direction(seed, family):
    X, y, rng = draw(seed, family)
    scaled = X * 10.0 ** rng.uniform(-10, 10, size=X.shape[1])
    result = cg.detect_separation(scaled, y, family=family)
    assert list(result.coefficients) == oracle_fates(X, y, family)
    if result.separated:
        A, E, source = cone(scaled, y, family)
        margins = A @ result.direction
        assert margins.min() > -1e-9 and np.allclose(E @ result.direction, 0, atol=1e-9)
        assert set(source[margins > 1e-6]) == set(np.flatnonzero(result.separated_rows))


@pytest.mark.parametrize("backend", ["linprog:simplex", "linprog:interior-point", "native", "clarabel", "cvxopt"])
def test_any_backend_gives_the_same_rows(backend):
    if backend == "cvxopt":
        pytest.importorskip("cvxopt")
    for seed, family in enumerate(["binomial", "multinomial", "poisson"] * 3):
        X, y, _ = draw(seed, family)
        assert found(X, y, family, backend=backend) == oracle(X, y, family)
