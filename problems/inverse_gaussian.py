"""A family of one's own: inverse Gaussian regression of the foliage of lime trees (Schepaschenko et al. 2017).

The canonical predictor is eta = 1 / mean^2, so the loss has a domain. For each origin, 95% of trees must have a
predicted foliage of at most 5 kg.
"""

import numpy as np

import chanceglm as cg


class InverseGaussian(cg.Family):
    domain = (0.0, np.inf)

    def value(self, y, eta):
        return y * eta / 2 - np.sqrt(eta)

    def derivatives(self, y, eta):
        mean = self.mean(eta)
        return (y - mean) / 2, mean**3 / 4

    def mean(self, eta):
        return 1 / np.sqrt(eta)

    def start(self, y):
        return 1 / y**2

    def check_targets(self, y):
        if (y <= 0).any():
            raise ValueError(f"y must be positive, but row {np.argmax(y <= 0)} is not")

    def cvxpy_form(self, cp, y, eta):
        return cp.multiply(y / 2, eta) - cp.sqrt(eta)


data = cg.datasets.load("lime")
origin = data["Origin"]
X = np.column_stack([np.log(data["DBH"]), np.log(data["Age"]), origin == "Natural", origin == "Planted"])

w, b = cg.Variable(4, name="w", labels=["log DBH", "log Age", "Natural", "Planted"]), cg.Variable(name="b")


def build() -> cg.Problem:
    tree = cg.Normal.fit(X, by=origin)
    return cg.Problem(
        InverseGaussian().loss(data["Foliage"], X @ w + b),
        [cg.Prob(tree @ w + b >= 1 / 5**2, name="at most 5 kg") >= 0.95],
    )


if __name__ == "__main__":
    print("Checks passed:", ", ".join(cg.check_family(InverseGaussian())))
    print(build().solve().summary())
