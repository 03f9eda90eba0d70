"""The reference data, read in place from CHANCEGLM_DATA or from `shared/data` beside the checkout."""

import os
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("CHANCEGLM_DATA", ROOT.parent / "shared" / "data"))


def data_path(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not in {DATA}; set CHANCEGLM_DATA to the folder of reference data")
    return DATA / name


def read_data(name):
    return pd.read_csv(data_path(name))
