"""The cross-entropy lasso paper on the colon data: its tables and figures, and the accuracy that holds for new rows."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from matplotlib.figure import Figure

import chanceglm as cg
from chanceglm.plots import plot_trajectory

# The paper's Table 2, in rank order.
PUBLISHED = [
    f"g{number}"
    for number in (
        *(765, 377, 1772, 1241, 353, 14, 1976, 493, 792, 1769, 1482, 554, 1644),
        *(1423, 974, 70, 1325, 783, 590, 1740, 1560, 164, 1641, 1346, 1058, 995),
    )
]


def markdown(table):
    lines = [table.columns, ["---"] * table.shape[1], *table.round(4).astype(str).replace("nan", "").fillna("").values]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def draw_rounds(selector, rounds, path):
    figure = Figure(figsize=(5.5 * len(rounds), 4), layout="constrained")
    for ax, number in zip(figure.subplots(1, len(rounds), squeeze=False, sharey=True)[0], rounds, strict=True):
        plot_trajectory(selector.trajectories_[number - 1], ax=ax).set_title(f"Round {number}, on the selecting rows")
    figure.savefig(path, dpi=150)


def write_reproduction(selector, folder):
    """Tables 1 and 2 and Figures 1 and 2, by the paper's protocol."""
    folder.mkdir(parents=True, exist_ok=True)
    genes = selector.tables_[selector.best_round_ - 1].head(selector.support_.sum())
    selector.rounds_.to_csv(folder / "table1.csv")
    genes.assign(in_paper=genes["feature"].isin(PUBLISHED)).to_csv(folder / "table2.csv")
    draw_rounds(selector, [1], folder / "figure1.png")
    draw_rounds(selector, selector.rounds_.index[-2:], folder / "figure2.png")


def summary(name, selector):
    kept, leading = selector.get_feature_names_out(), selector.tables_[0]["feature"].head(len(PUBLISHED))
    return {
        "run": name,
        "rounds": len(selector.rounds_),
        "genes": len(kept),
        "of them in the paper's 26": np.isin(kept, PUBLISHED).sum(),
        "of round 1's top 26": leading.isin(PUBLISHED).sum(),
        "accuracy, paper's protocol": selector.selection_biased_accuracy_,
        "accuracy, nested": selector.accuracy_,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("output"))
    parser.add_argument("--folds", type=int, default=10, help="of the nested accuracy")
    parser.add_argument("--shuffles", type=int, default=3, help="controls with shuffled labels")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    table = cg.datasets.load("colon")
    X, y, rng = np.log(table.drop(columns="tumor")), table["tumor"].to_numpy(), np.random.default_rng(0)
    textbook = cg.CrossEntropyBackend(sampler="gaussian", sigma=0.1, maxiter=500, restarts=0)
    runs = {
        "textbook sampler": (cg.CrossEntropySelector(backend=textbook, cv=None), y),
        "sparse sampler": (cg.CrossEntropySelector(cv=options.folds), y),
    }
    for k in range(options.shuffles):
        runs[f"shuffled labels {k + 1}"] = (cg.CrossEntropySelector(cv=options.folds), rng.permutation(y))
    selectors = Parallel(n_jobs=-1)(delayed(selector.fit)(X, labels) for selector, labels in runs.values())
    fitted = dict(zip(runs, selectors, strict=True))

    write_reproduction(fitted["sparse sampler"], options.folder)
    write_reproduction(fitted["textbook sampler"], options.folder / "textbook")
    results = pd.DataFrame([summary(name, selector) for name, selector in fitted.items()])
    results.to_csv(options.folder / "summary.csv", index=False)
    print(markdown(results))
    print(f"\nAlways answering 'tumour' scores {y.mean():.4f}. The tables and figures are in {options.folder}.")


if __name__ == "__main__":
    main()
