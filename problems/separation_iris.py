"""Table 1 of Andruski-Guimaraes and Bubniak: which species of Fisher's irises a hyperplane separates."""

import pandas as pd

import chanceglm as cg


def data():
    X = cg.datasets.load("iris")
    return X.drop(columns="species"), X["species"]


def build() -> cg.Problem:
    return cg.SeparationProblem(*data())


if __name__ == "__main__":
    result = cg.detect_separation(*data(), reference="virginica")
    pairs = result.pairs
    table = pd.DataFrame({f"{r} / {t}": pair.u.round(3) + 0.0 for (r, t), pair in pairs.iterrows()}, dtype=object)
    table.loc["S"] = pairs.S.round(3).to_numpy()
    table.loc["verdict"] = pairs.kind.to_numpy()
    print(f"Table 1. A separating vector is not unique, so only the verdicts match the paper's.\n{table.to_string()}\n")
    print(result)
    print(f"\nIn the limit, versicolor against virginica:\n{result.limiting_fit['versicolor'].round(3).to_string()}")
