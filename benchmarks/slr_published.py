"""Tables 2 to 5 of Vu, Tran, Tran and Nguyen, "A novel approach in solving stochastic generalized linear regression
via nonconvex programming". The baselines are theirs from Chicco and Jurman (2020) and Cinar and Koklu (2019)."""

import pandas as pd


def _table(columns, rows):
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns.split())


PUBLISHED = {
    2: _table(
        "mcc f1 accuracy sensitivity specificity pr_auc roc_auc",
        {
            "LR, 3 features": (0.616, 0.719, 0.838, 0.785, 0.860, 0.617, 0.822),
            "LR": (0.607, 0.714, 0.833, 0.780, 0.856, 0.612, 0.818),
            "SLR-K": (0.685, 0.790, 0.850, 0.785, 0.891, 0.709, 0.834),
            "SLR-Q": (0.677, 0.793, 0.850, 0.809, 0.872, 0.699, 0.841),
        },
    ),
    3: _table(
        "accuracy sensitivity specificity precision f1 npv fpr fdr fnr",
        {
            "LR": (0.930, 0.923, 0.936, 0.914, 0.918, 0.942, 0.064, 0.087, 0.077),
            "MLP": (0.929, 0.922, 0.934, 0.910, 0.916, 0.942, 0.066, 0.090, 0.078),
            "SVM": (0.928, 0.917, 0.937, 0.915, 0.916, 0.938, 0.063, 0.085, 0.083),
            "DT": (0.925, 0.912, 0.935, 0.913, 0.912, 0.934, 0.065, 0.087, 0.088),
            "RF": (0.924, 0.914, 0.932, 0.908, 0.911, 0.936, 0.069, 0.092, 0.086),
            "NB": (0.917, 0.909, 0.923, 0.896, 0.902, 0.933, 0.077, 0.104, 0.091),
            "k-NN": (0.886, 0.864, 0.903, 0.871, 0.867, 0.897, 0.097, 0.129, 0.136),
            "SLR-K": (0.934, 0.954, 0.908, 0.918, 0.944, 0.934, 0.093, 0.065, 0.046),
            "SLR-Q": (0.932, 0.963, 0.889, 0.910, 0.942, 0.946, 0.111, 0.077, 0.037),
        },
    ),
    4: _table(
        "n_groups alpha beta accuracy f1 precision sensitivity",
        {
            "SLR-K": (10, 4.5, 0.855, 0.856, 0.723, 0.810, 0.692),
            "SLR-Q": (25, 4.5, 0.855, 0.844, 0.720, 0.750, 0.654),
            "LR": (None, None, None, 0.833, 0.681, 0.762, 0.615),
        },
    ),
    5: _table(
        "n_groups alpha beta accuracy f1 precision sensitivity",
        {
            "SLR-K": (12, 0.3, 0.62, 0.938, 0.947, 0.944, 0.969),
            "SLR-Q": (31, 4.5, 0.855, 0.937, 0.946, 0.935, 0.960),
            "LR": (None, None, None, 0.933, 0.942, 0.937, 0.948),
        },
    ),
}
