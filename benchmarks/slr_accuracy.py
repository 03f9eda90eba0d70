"""Default stochastic logistic regression against plain logistic regression, on rows that neither has seen."""

from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import chanceglm as cg
from chanceglm.bench.reports import markdown_table

SPLITS = StratifiedShuffleSplit(20, test_size=0.3, random_state=100)


def tables():
    for name, target in (("wdbc", "malignant"), ("framingham", "FIRSTCHD"), ("endometrial", "HG"), ("colon", "tumor")):
        table = cg.datasets.load(name)
        yield name, table.drop(columns=target), table[target]
    X, y = datasets.load_wine(return_X_y=True)
    yield "wine, second cultivar", X, y == 1
    X, y = datasets.load_digits(return_X_y=True)
    yield "digits, odd", X, y % 2
    yield "generated, 9 to 1", *datasets.make_classification(2000, 40, n_informative=8, weights=[0.9], random_state=9)


def compared(name, X, y):
    plain = cross_val_score(make_pipeline(StandardScaler(), LogisticRegression()), X, y, cv=SPLITS, n_jobs=-1)
    ours = cross_val_score(cg.StochasticLogisticRegression(), X, y, cv=SPLITS, n_jobs=-1)
    gain = f"{(ours - plain).mean():+.4f} ± {(ours - plain).std(ddof=1) / len(ours) ** 0.5:.4f}"
    return [name, "{} x {}".format(*X.shape), f"{plain.mean():.4f}", f"{ours.mean():.4f}", gain]


if __name__ == "__main__":
    heading = ["data", "shape", "logistic", "SLR", "difference"]
    print(*markdown_table(heading, (compared(*table) for table in tables())), sep="\n")
