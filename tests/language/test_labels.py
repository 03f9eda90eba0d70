"""Labelled columns are matched by name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import chanceglm as cg

rng = np.random.default_rng(0)
D = pd.DataFrame(rng.normal(size=(200, 3)) * [1, 5, 0.2], columns=list("abc"))
OTHER, COV = list("cab"), D.cov()


@pytest.mark.parametrize("mean", [D, D.mean()])
def test_a_spread_follows_the_mean(mean):
    factor = pd.DataFrame(np.linalg.cholesky(COV), index=D.columns)
    for spread in ({"cov": COV.loc[OTHER, OTHER]}, {"cov": COV[OTHER]}, {"factor": factor.loc[OTHER]}):
        assert_allclose(cg.Normal(mean, **spread).cov, COV)
    assert_allclose(cg.StudentT(mean, df=5, std=D.std()[OTHER]).cov, np.diag(D.var()))
    assert_allclose(cg.Normal(mean, std=D.abs()[OTHER]).entry_stds(), D.abs())


def test_other_labels_go_by_position_unless_they_contradict_it():
    assert_allclose(cg.Normal(D, std=D.abs().add_suffix("_error")).entry_stds(), D.abs())
    assert_allclose(cg.Normal(pd.Series([1, 2], index=[1, 0]), std=pd.Series([3, 4])).entry_stds(), [[3, 4]])
    with pytest.raises(ValueError, match="std has 'b' in another position"):
        cg.Normal(D, std=pd.Series(1.0, index=list("bcd")))


def test_replicates_follow_each_other():
    again = D + rng.normal(size=D.shape)
    x = cg.Normal.from_replicates([D, again[OTHER]])
    assert_allclose(x.mean, (D + again) / 2)
    assert_allclose(x.cov, (D - again).cov() / 4)


@pytest.mark.parametrize(
    ("x", "data"),
    [
        (cg.Normal.fit(D), D[OTHER]),
        (cg.Empirical(D), D[OTHER]),
        (cg.Normal(np.zeros(3), cov=COV), D[OTHER]),
        (cg.Normal.fit(D, by=np.zeros(200)), (D[OTHER], np.zeros(200))),
        (cg.Normal(0 * D, std=D.std()), [D[OTHER], D]),
    ],
)
def test_an_audit_follows_the_random_rows(x, data):
    w = cg.Variable(3)
    problem = cg.Problem(cg.sum_squares(w - 1), [cg.Prob(x @ w <= 1) >= 0.95])
    solution = problem.solve()
    expected = np.mean(D.to_numpy() @ solution[w] <= 1)
    assert problem.audit(solution, data={x: data})["achieved"][0] == pytest.approx(expected)
