import numpy as np
import pytest
from scipy.optimize import Bounds, OptimizeResult, rosen
from sklearn.linear_model import Lasso

import chanceglm as cg


def bowl(x):
    return np.sum((x.T - np.array([1.0, -2.0, 3.0])) ** 2, axis=-1)


@pytest.mark.parametrize("sampler", ["auto", "correlated", "sparse", "gaussian"])
def test_every_sampler_finds_a_bowl(sampler):
    result = cg.cross_entropy(bowl, np.zeros(3), 3.0, seed=0, sampler=sampler, vectorized=True)
    assert isinstance(result, OptimizeResult) and result.success and result.status == 0
    np.testing.assert_allclose(result.x, [1, -2, 3], atol=1e-6)
    assert result.fun == bowl(result.x)


def test_follows_a_curved_valley():
    result = cg.cross_entropy(rosen, np.zeros(10), 0.5, seed=0, vectorized=True)
    np.testing.assert_allclose(result.x, 1.0, atol=1e-6)


def test_reaches_a_minimum_far_beyond_sigma():
    assert cg.cross_entropy(lambda x: (x[0] - 1e6) ** 2, 0.0, 1.0, seed=0).x == pytest.approx([1e6])


def test_a_seed_repeats_the_search_in_batches_or_not():
    one, many = (cg.cross_entropy(bowl, np.zeros(3), 1.0, seed=3, vectorized=v, maxiter=5) for v in (False, True))
    np.testing.assert_array_equal(one.x, many.x)
    assert cg.cross_entropy(bowl, np.zeros(3), 1.0, seed=4, maxiter=5).fun != one.fun


@pytest.mark.parametrize("sampler", ["correlated", "sparse", "gaussian"])
@pytest.mark.parametrize("bounds", [[(None, 0.5), (-1, 1), (2, 2)], Bounds([-np.inf, -1, 2], [0.5, 1, 2])])
def test_never_leaves_the_bounds(sampler, bounds):
    def guarded(x):
        assert (x[0] <= 0.5).all() and (np.abs(x[1]) <= 1).all() and (x[2] == 2).all()
        return bowl(x)

    result = cg.cross_entropy(guarded, [9, 9, 9], 2.0, seed=0, bounds=bounds, sampler=sampler, vectorized=True)
    np.testing.assert_allclose(result.x, [0.5, -1, 2], atol=1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("sampler", ["correlated", "sparse", "gaussian"])
def test_values_that_are_not_finite_rank_last(bad, sampler):
    def holed(x):
        return np.where(x[0] < 0.5, bad, bowl(x))

    result = cg.cross_entropy(holed, np.zeros(3), 3.0, seed=0, vectorized=True, sampler=sampler)
    np.testing.assert_allclose(result.x, [1, -2, 3], atol=1e-6)


def test_failure_is_reported():
    nothing = cg.cross_entropy(lambda x: x[0] * np.nan, [0.0], 1.0, seed=0, vectorized=True)
    assert not nothing.success and "finite" in nothing.message
    downhill = cg.cross_entropy(lambda x: x[0], [0.0], 1.0, seed=0, vectorized=True)
    assert not downhill.success and "no minimum" in downhill.message
    empty = cg.cross_entropy(bowl, np.zeros(3), 1.0, seed=0, vectorized=True, constraints=lambda x: -1 - bowl(x))
    assert not empty.success and empty.violation == pytest.approx(1.0)


def test_constraints_and_args():
    result = cg.cross_entropy(
        lambda x, r: x.sum(), [5.0, 5.0], 1.0, seed=0, args=(2.0,), constraints=lambda x, r: r - x @ x
    )
    assert result.x @ result.x <= 2 and result.fun == pytest.approx(-2.0, abs=1e-7)


@pytest.mark.parametrize("start", [0.0, 1.0])
def test_l1_gives_the_lasso_with_exact_zeros(start):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 450))
    y = X[:, :4] @ [3, -2, 2, 1] + rng.normal(size=40)
    exact = Lasso(alpha=20 / 40, fit_intercept=False, tol=1e-12).fit(X, y).coef_

    def squares(points):
        return np.sum((X @ points - y[:, None]) ** 2, axis=0) / 2

    result = cg.cross_entropy(squares, np.full(450, start), 1.0, seed=0, l1=20.0, vectorized=True)
    np.testing.assert_allclose(result.x, exact, atol=1e-3)
    np.testing.assert_array_equal(result.x != 0, exact != 0)


def test_stopping_rules():
    def run(**rule):
        return cg.cross_entropy(bowl, np.zeros(3), 1.0, seed=0, vectorized=True, population=50, **rule)

    assert [run(**rule).nit for rule in ({"maxiter": 4}, {"maxfev": 120}, {"time_limit": 0})] == [4, 3, 1]
    assert not run(maxiter=4).success
    reached = run(target=0.01)
    assert reached.success and reached.fun <= 0.01 < reached.history["fun"].iloc[-2]
    assert run(xtol=1e-2).nit < run().nit


def test_callback_history_and_progress(capsys):
    seen = []

    def watch(state):
        seen.append(state.fun)
        if state.nit == 6:
            raise StopIteration

    result = cg.cross_entropy(bowl, np.zeros(3), 1.0, seed=0, callback=watch, progress=True)
    assert not result.success and result.history["fun"].tolist() == seen == sorted(seen, reverse=True)
    assert result.nfev == result.history["nfev"].iloc[-1] == 6 * 200 + 1
    assert "cross-entropy" in capsys.readouterr().err
    assert cg.cross_entropy(bowl, np.zeros(3), 1.0, callback=lambda state: True).nit == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x0": [0, np.nan, 0]}, "x0 .* entry 1"),
        ({"x0": np.zeros((3, 1))}, "x0"),
        ({"sigma": [1, 1, 0]}, "sigma .* entry 2"),
        ({"sigma": [1, 1]}, "sigma"),
        ({"l1": -1}, "l1"),
        ({"bounds": [(0, 1), (2, 1), (0, 1)]}, "bounds .* entry 1"),
        ({"bounds": [(0, 1)]}, "bounds"),
        ({"sampler": "other"}, "sampler"),
        ({"population": 2}, "population"),
        ({"elite": 0.9}, "elite"),
        ({"smoothing": 0}, "smoothing"),
        ({"maxiter": 0}, "maxiter"),
        ({"f": lambda x: x}, "one number per point"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        cg.cross_entropy(**{"f": bowl, "x0": np.zeros(3), "sigma": 1.0} | options)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("constraints", [lambda x: x[0] <= 1, lambda x: x <= 1, lambda x: [x[1], x[0] <= 1]])
def test_a_constraint_of_booleans_is_refused(constraints, vectorized):
    with pytest.raises(TypeError, match="not booleans"):
        cg.cross_entropy(bowl, np.zeros(3), constraints=constraints, vectorized=vectorized)
