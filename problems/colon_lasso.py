"""Lasso logistic regression on the colon data (Alon et al. 1999): 62 tissues by 2000 genes."""

import numpy as np

import chanceglm as cg


def genes_and_labels():
    """The logged and standardised intensities, and 1 for a tumour."""
    table = cg.datasets.load("colon")
    logged = np.log(table.drop(columns="tumor"))
    return (logged - logged.mean()) / logged.std(ddof=0), table["tumor"]


def build() -> cg.Problem:
    X, y = genes_and_labels()
    return cg.LassoLogisticProblem(X, y, 0.1 * cg.LassoLogisticProblem.lam_max(X, y))


if __name__ == "__main__":
    problem = build()
    print(f"One problem, at lam = {problem.lam:.4f}, by search and by an exact solver:")
    for backend in ("ce", "native"):
        solution = problem.solve(backend)
        w = solution.coefficients.drop("b")
        kept = w[w.abs() > 1e-5].sort_values(key=abs, ascending=False)
        print(f"{backend:>7}: {solution.status}, objective {solution.objective:.7f}, {len(kept)} genes")
        print(" " * 9 + ", ".join(f"{gene} {value:+.3f}" for gene, value in kept.head(6).items()) + ", ...")
