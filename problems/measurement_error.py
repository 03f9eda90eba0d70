"""A support vector machine for tumours whose measurements come with standard errors.

Each of the ten features of the Wisconsin breast cancer data is a mean over cell nuclei, published with its
standard error. Every patient is charged the hinge loss that their true features stay under with probability 0.95.
"""

import numpy as np

import chanceglm as cg

data = cg.datasets.load("wdbc")
means, errors = data.filter(regex="^mean_"), data.filter(regex="_error$")
scale = means.std(ddof=0).to_numpy()
X, S, y = (means - means.mean()).to_numpy() / scale, errors.to_numpy() / scale, data["malignant"].to_numpy()

w, b = cg.Variable(10, name="w", labels=means.columns), cg.Variable(name="b")


def build(level: float = 0.95) -> cg.Problem:
    x = cg.Normal(X, std=S)
    return cg.Problem(cg.Hinge().loss(y, x @ w + b, level=level) + 0.5 * cg.sum_squares(w))


if __name__ == "__main__":
    remeasured = X + S * np.random.default_rng(0).standard_normal((200, *X.shape))
    for title, level in (("errors ignored", 0.5), ("errors covered with probability 0.95", 0.95)):
        solution = build(level).solve()
        weights, intercept = np.asarray(solution[w]), solution[b]
        predicted = X @ weights + intercept > 0
        flips = np.mean((remeasured @ weights + intercept > 0) != predicted)
        print(f"{title}: accuracy {np.mean(predicted == y):.1%}; measuring again changes {flips:.1%} of diagnoses")
    print(solution.summary())
