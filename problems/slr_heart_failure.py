"""Stochastic logistic regression on 299 patients with heart failure (Chicco and Jurman 2020).

The column `time` is the follow-up, which a death cuts short. It leaks the outcome, and is kept as in the paper.
"""

from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import chanceglm as cg


def split():
    table = cg.datasets.load("heart_failure")
    return train_test_split(table.drop(columns="DEATH_EVENT"), table["DEATH_EVENT"], test_size=0.3, random_state=0)


def build() -> cg.Problem:
    """The paper's 25 quantile groups and band."""
    X, _, y, _ = split()
    return cg.StochasticLogisticRegression(25, alpha=4.5, beta=0.855).fit(X, y).problem_


if __name__ == "__main__":
    X, X_test, y, y_test = split()
    for title, columns in (("With `time`, which leaks the outcome", X.columns), ("Without", X.columns.drop("time"))):
        train, test = (X[columns], y), (X_test[columns], y_test)
        plain = make_pipeline(StandardScaler(), LogisticRegression()).fit(*train)
        model = cg.StochasticLogisticRegression().fit(*train)
        flattered = cg.choose_on_scored_rows(cg.StochasticLogisticRegression(alpha=4.5), *train, *test).model
        print(f"{title}. Accuracy on {len(y_test)} test rows:")
        print(f"  {plain.score(*test):.3f}  logistic regression")
        print(f"  {model.score(*test):.3f}  {model.n_groups_} groups, alpha {model.alpha_:.2f}, chosen in training")
        print(f"  {flattered.score(*test):.3f}  {flattered.n_groups_} groups, chosen on the test rows as in the paper")
