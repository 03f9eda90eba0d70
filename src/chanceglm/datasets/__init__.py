"""Public data sets as DataFrames, from the folder in CHANCEGLM_DATA or downloaded once and cached."""

import pandas as pd

from chanceglm.datasets.loading import DatasetUnavailableError, available, load

__all__ = [
    "DatasetUnavailableError",
    "available",
    "load",
    "load_colon",
    "load_heart_failure",
    "load_iris",
    "load_oils",
    "load_rice",
]


def load_heart_failure() -> pd.DataFrame:
    """299 patients (Chicco and Jurman 2020). The target is `DEATH_EVENT`; the follow-up `time` leaks it."""
    return load("heart_failure")


def load_rice() -> pd.DataFrame:
    """3810 grains of two varieties (Cinar and Koklu 2019), sorted by the target `Class`."""
    return load("rice")


def load_colon() -> pd.DataFrame:
    """62 tissues by genes `g1` to `g2000`, raw intensities (Alon et al. 1999). The target is `tumor`."""
    return load("colon")


def load_oils() -> pd.DataFrame:
    """The fatty acids of 96 vegetable oils (Brodnjak-Voncina, Kodba and Novic 2005). The target is `class`."""
    return load("oils")


def load_iris() -> pd.DataFrame:
    """150 irises (Fisher 1936). The target is `species`."""
    return load("iris")
