"""Write Tables 2 to 5 and Figures 3 to 6 of the paper on stochastic logistic regression.

python benchmarks/slr_paper.py [FOLDER] [--quick] [--annealing] [--jobs N]
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from slr_published import PUBLISHED
from tqdm import tqdm

import chanceglm as cg
from chanceglm.bench.reports import markdown_table
from chanceglm.metrics import binary_metrics

PAPER, UNTOUCHED = "paper's protocol", "untouched rows"
DATA = {"heart_failure": ("DEATH_EVENT", 0.3), "rice": ("Class", 0.25)}
GROUPINGS = {"SLR-K": "kmeans", "SLR-Q": "quantile"}
USUAL_BAND = {"alpha": 4.5, "beta": 0.855}  # three of the four that the paper reports
SETTINGS = ["n_groups", "alpha", "beta"]
BASELINES = {
    "LR": LogisticRegression(),
    "MLP": MLPClassifier(max_iter=1000, random_state=0),
    "SVM": SVC(),
    "DT": DecisionTreeClassifier(min_samples_leaf=20, random_state=0),
    "RF": RandomForestClassifier(random_state=0),
    "NB": GaussianNB(),
    "k-NN": KNeighborsClassifier(1),
}
COLUMNS = {
    "3 features": lambda X: X[["ejection_fraction", "serum_creatinine", "time"]],
    "without time": lambda X: X.drop(columns="time"),
    "": lambda X: X,
}
LEGEND = f"""
SLR-K groups by k-means and SLR-Q by quantiles. "{PAPER}" chooses the number of groups on the rows that are then scored.
"{UNTOUCHED}" chooses everything on the training rows, with the default search. The other models choose nothing.
"""
LEAK = "The column `time` is the follow-up, which a death cuts short: it leaks the outcome."
MEANS = "Means over {} random splits, with the standard error of that mean."
SINGLE = "One split, with standard errors from resampling its test rows."
NOTES = {
    2: f"Heart failure, 70/30. {MEANS} The areas are those of the predicted classes, as published. {LEAK}",
    3: f"Rice, 75/25. {MEANS} Cammeo is positive for the baselines and Osmancik for SLR, as the published rates imply.",
    4: f"Heart failure, 70/30. {SINGLE} {LEAK}",
    5: f"Rice, 75/25, with Osmancik positive. {SINGLE}",
}


def split(data, seed):
    table, (target, share) = cg.datasets.load(data), DATA[data]
    return train_test_split(table.drop(columns=target), table[target], test_size=share, random_state=seed)


def paper_choice(model, rows, seed, options, band=USUAL_BAND):
    X, X_test, y, y_test = rows
    search = {"search": "annealing"} if options.annealing else band
    estimator = cg.StochasticLogisticRegression(options.counts, grouping=GROUPINGS[model], random_state=seed, **search)
    return cg.choose_on_scored_rows(estimator, X, y, X_test, y_test)


def fits(names, rows, seed, options, published=None):
    """(name, source, fitted model, its predictions for the test rows), at the bands of a `published` table if given."""
    for name in names:
        model, _, variant = name.partition(", ")
        X, X_test, y = COLUMNS[variant](rows[0]), COLUMNS[variant](rows[1]), rows[2]
        if model in BASELINES:
            found = {UNTOUCHED: make_pipeline(StandardScaler(), clone(BASELINES[model])).fit(X, y)}
        else:
            sound = cg.StochasticLogisticRegression(options.counts, grouping=GROUPINGS[model], random_state=seed)
            band = USUAL_BAND if published is None else published.loc[model, ["alpha", "beta"]].to_dict()
            found = {} if variant else {PAPER: paper_choice(model, rows, seed, options, band).model}
            found[UNTOUCHED] = sound.fit(X, y)
        for source, fitted in found.items():
            yield name, source, fitted, fitted.predict(X_test)


def split_scores(data, names, seed, options):
    rows, scores = split(data, seed), {}
    for name, source, _, predicted in fits(names, rows, seed, options):
        positive = "Cammeo" if data == "rice" and name in BASELINES else None
        scores[name, source] = binary_metrics(rows[3], predicted, positive=positive)
    return pd.DataFrame(scores).T


def repeated_splits(data, names, splits, options):
    """The means and their standard errors."""
    tasks = (delayed(split_scores)(data, names, seed, options) for seed in range(splits))
    scores = list(tqdm(Parallel(options.jobs, return_as="generator")(tasks), data, splits, leave=False, disable=None))
    grouped = pd.concat(scores).groupby(level=[0, 1], sort=False)
    return grouped.mean(), grouped.sem()


def single_split(data, published, options):
    """The settings and scores, and the scores' standard errors."""
    rows, values, errors = split(data, 0), {}, {}
    y = rows[3].to_numpy()
    draws = np.random.default_rng(0).integers(len(y), size=(options.resamples, len(y)))
    for name, source, fitted, predicted in fits(published.index, rows, 0, options, published):
        settings = {setting: getattr(fitted, f"{setting}_", np.nan) for setting in SETTINGS}
        values[name, source] = settings | binary_metrics(y, predicted).to_dict()
        truth, called = y == fitted.classes_[1], predicted == fitted.classes_[1]
        resampled = Parallel(options.jobs)(delayed(binary_metrics)(truth[draw], called[draw]) for draw in draws)
        errors[name, source] = pd.DataFrame(resampled).std().to_dict()
    return pd.DataFrame(values).T, pd.DataFrame(errors).T


def beside_published(number, values, errors):
    """A row for each model and source, with a column `<metric>_se` for each standard error."""
    published = PUBLISHED[number]
    ours = values[published.columns].join(errors.filter(published.columns).add_suffix("_se"))
    table = pd.concat([published.set_index([published.index, ["published"] * len(published)]), ours])
    return table.loc[ours.index.unique(0)].rename_axis(["model", "source"])


def cell(row, column):
    if np.isnan(value := row[column]):
        return ""
    error = row.get(f"{column}_se", np.nan)
    return f"{value:.3g}" if column in SETTINGS else f"{value:.3f}" + ("" if np.isnan(error) else f" ± {error:.3f}")


def as_markdown(table, columns):
    rows = ([*key, *(cell(row, column) for column in columns)] for key, row in table.iterrows())
    return "\n".join(markdown_table([*table.index.names, *columns], rows))


def draw_figures(options):
    rows = split("heart_failure", 0)
    plain = binary_metrics(rows[3], next(fits(["LR"], rows, 0, options))[3])
    curves = {
        model: paper_choice(model, rows, 0, options).predictions.apply(lambda called: binary_metrics(rows[3], called)).T
        for model in GROUPINGS
    }
    titles = {"accuracy": "Accuracy", "f1": "F1 score", "precision": "Precision", "sensitivity": "Recall"}
    for number, (metric, title) in enumerate(titles.items(), start=3):
        figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
        for (model, curve), marker in zip(curves.items(), "os", strict=True):
            ax.plot(curve[metric], marker=marker, markersize=4, label=f"SLR, {GROUPINGS[model]} groups")
        ax.axhline(plain[metric], color="0.3", linestyle="--", label="Logistic regression")
        ax.set(xlabel="Number of groups", ylabel=title, title=f"{title} on {len(rows[3])} heart failure test rows")
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
        figure.savefig(options.folder / f"figure_{number}.png", dpi=150)
        plt.close(figure)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=Path("output"))
    parser.add_argument("--quick", action="store_true", help="two splits and three numbers of groups")
    parser.add_argument("--annealing", action="store_true", help="anneal the band, instead of using the published one")
    parser.add_argument("--jobs", type=int, default=-1, help="processes; all cores by default")
    options = parser.parse_args()
    options.counts, options.resamples = ([5, 12, 25], 5) if options.quick else (range(1, 31), 100)
    splits = {2: 2, 3: 2} if options.quick else {2: 100, 3: 10}
    options.folder.mkdir(parents=True, exist_ok=True)
    for number, data in zip(PUBLISHED, [*DATA, *DATA], strict=True):
        names = [*PUBLISHED[number].index, *(["LR, without time", "SLR-Q, without time"] if number == 2 else [])]
        if number in splits:
            table = beside_published(number, *repeated_splits(data, names, splits[number], options))
        else:
            table = beside_published(number, *single_split(data, PUBLISHED[number], options))
        heading = f"Table {number}. {NOTES[number].format(splits.get(number))}"
        table.to_csv(options.folder / f"table_{number}.csv")
        page = f"{heading}\n{LEGEND}\n{as_markdown(table, PUBLISHED[number].columns)}\n"
        (options.folder / f"table_{number}.md").write_text(page, encoding="utf-8")
        print(f"{heading}\n\n{as_markdown(table, ['accuracy', 'f1'])}\n", flush=True)
    draw_figures(options)


if __name__ == "__main__":
    main()
