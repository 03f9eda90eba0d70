"""Stochastic logistic regression on 3810 grains of two varieties of rice (Cinar and Koklu 2019)."""

from sklearn.model_selection import train_test_split

import chanceglm as cg


def fitted():
    """The paper's 12 clusters and band on three quarters of the grains, and the other quarter."""
    table = cg.datasets.load("rice")
    X, X_test, y, y_test = train_test_split(table.drop(columns="Class"), table["Class"], random_state=0)
    return cg.StochasticLogisticRegression(12, grouping="kmeans", alpha=0.3, beta=0.62).fit(X, y), X_test, y_test


def build() -> cg.Problem:
    return fitted()[0].problem_


if __name__ == "__main__":
    model, X_test, y_test = fitted()
    print(f"In each cluster the logit is within {model.alpha_} of its mean with probability {model.beta_},")
    print(f"that is, its standard deviation (spread) is at most {model.ratio_:.4f}:")
    print(model.groups_.round(4).to_string(), "\n\nOn the test rows, with Osmancik as the positive class:")
    measures = cg.metrics.binary_metrics(y_test, model.predict(X_test), model.decision_function(X_test))
    print(measures.round(3).to_string())
