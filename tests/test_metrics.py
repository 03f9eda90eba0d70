import numpy as np
import pytest

from chanceglm.metrics import binary_metrics

TP, FN, FP, TN = 16, 10, 5, 59  # the counts behind the paper's logistic regression in its Table 4
TRUTH, CALLED = np.repeat([1, 1, 0, 0], [TP, FN, FP, TN]), np.repeat([1, 0, 1, 0], [TP, FN, FP, TN])


def test_the_formulas_of_the_paper():
    found = binary_metrics(TRUTH, CALLED)
    assert found[["accuracy", "f1", "precision", "sensitivity"]].round(3).tolist() == [0.833, 0.681, 0.762, 0.615]
    expected = {
        "specificity": TN / (TN + FP),
        "npv": TN / (TN + FN),
        "fpr": FP / (TN + FP),
        "fdr": FP / (TP + FP),
        "fnr": FN / (TP + FN),
        "mcc": (TP * TN - FP * FN) / np.sqrt((TP + FP) * (TP + FN) * (TN + FP) * (TN + FN)),
        "roc_auc": (TP / (TP + FN) + TN / (TN + FP)) / 2,
    }
    assert len(found) == 12 and found[list(expected)].to_dict() == pytest.approx(expected)


def test_the_areas_use_the_scores():
    found = binary_metrics([0, 0, 1, 1], [0, 0, 0, 1], [0.1, 0.4, 0.35, 0.8])
    assert (found["roc_auc"], found["pr_auc"]) == pytest.approx((3 / 4, (1 + 2 / 3) / 2))


def test_the_positive_class_may_be_named():
    words = np.array(["alive", "dead"])
    assert binary_metrics(words[TRUTH], words[CALLED]).equals(binary_metrics(TRUTH, CALLED))
    assert binary_metrics(words[TRUTH], words[CALLED], positive="alive")["sensitivity"] == TN / (TN + FP)
    with pytest.raises(ValueError, match="positive must be one of"):
        binary_metrics(words[TRUTH], words[CALLED], positive=1)
    with pytest.raises(ValueError, match="two classes"):
        binary_metrics([0, 1, 2], [0, 1, 1])


@pytest.mark.filterwarnings("error")
def test_an_undefined_measure_is_nan():
    found = binary_metrics([0, 0], [0, 0])
    assert found.dropna().to_dict() == {"accuracy": 1, "specificity": 1, "npv": 1, "fpr": 0, "mcc": 0}
