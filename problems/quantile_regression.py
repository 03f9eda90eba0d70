"""The upper decile of diabetes progression (Efron et al. 2004), with an l1 penalty. It is a linear program."""

import numpy as np
from sklearn.datasets import load_diabetes

import chanceglm as cg

data = load_diabetes(scaled=False)
X, y = (data.data - data.data.mean(axis=0)) / data.data.std(axis=0), data.target

w, b = cg.Variable(X.shape[1], name="w", labels=data.feature_names), cg.Variable(name="b")


def build(level: float = 0.9, penalty: float = 10.0) -> cg.Problem:
    return cg.Problem(cg.Quantile(level).loss(y, X @ w + b) + penalty * cg.l1(w))


if __name__ == "__main__":
    solution = build().solve("linprog")
    weights = np.asarray(solution[w])
    print(f"{np.mean(y <= X @ weights + solution[b] + 1e-7):.1%} of patients are at or under the fitted decile")
    print(f"The penalty keeps {np.count_nonzero(np.abs(weights) > 1e-7)} of {len(weights)} features\n")
    print(solution.summary())
