"""Where each data set is published, and how its file becomes a table."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

UCI = "https://archive.ics.uci.edu"
GITHUB = "https://raw.githubusercontent.com"
RDATASETS = f"{GITHUB}/vincentarelbundock/Rdatasets/1c97ab8a1df2469762e635481ba27cf4e80e3e51/csv"
INSURANCE_DATA = f"{GITHUB}/cran/insuranceData/5351f3c8e6fff843c7993b1c1d2669f6c1a58123/data"
RICE_COLUMNS = "Area Perimeter Major_Axis_Length Minor_Axis_Length Eccentricity Convex_Area Extent Class"


@dataclass(frozen=True)
class Source:
    """`read` turns the file at `url` into a table of this shape. `checksum` is the publisher's, where there is one."""

    url: str
    read: Callable[[Path], pd.DataFrame]
    shape: tuple[int, int]
    checksum: str | None = None


def _r_object(path: Path) -> Any:
    import rdata

    (content,) = rdata.read_rda(path, default_encoding="utf-8").values()
    return content


def _r_table(path: Path) -> pd.DataFrame:
    return _r_object(path).drop(columns=["OBS", "X_OBSTAT_"], errors="ignore")  # a row number and a constant


def _numbered_csv(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, index_col=0)


def _rice(path: Path) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive:
        members = {Path(member).name: member for member in archive.namelist()}
        text = archive.read(members["Rice_Cammeo_Osmancik.arff"]).decode(errors="replace")
    rows = [line for line in text.splitlines() if not line.lstrip().startswith(("@", "%"))]
    return pd.read_csv(io.StringIO("\n".join(rows)), names=RICE_COLUMNS.split(), skipinitialspace=True)


def _colon(path: Path) -> pd.DataFrame:
    content = _r_object(path)
    genes = pd.DataFrame(np.asarray(content["X"])).rename(columns=lambda index: f"g{index + 1}")
    return genes.assign(tumor=(np.asarray(content["Y"]) == 2).astype(int))


SOURCES = {
    "heart_failure": Source(
        f"{UCI}/ml/machine-learning-databases/00519/heart_failure_clinical_records_dataset.csv", pd.read_csv, (299, 13)
    ),
    "rice": Source(f"{UCI}/static/public/545/rice+cammeo+and+osmancik.zip", _rice, (3810, 8)),
    "colon": Source(
        f"{GITHUB}/cran/plsgenomics/bef2acf6509eb6dcdfb72dc5b5c41d14e6c41f19/data/Colon.rda",
        _colon,
        (62, 2001),
        "md5:b6a956428ff2d97dacf2b2b9783359b9",
    ),
    "oils": Source(f"{RDATASETS}/modeldata/oils.csv", _numbered_csv, (96, 8)),
    "ships": Source(f"{RDATASETS}/MASS/ships.csv", _numbered_csv, (40, 5)),
    "biochemists": Source(f"{RDATASETS}/pscl/bioChemists.csv", _numbered_csv, (915, 6)),
    "car_insurance": Source(
        f"{INSURANCE_DATA}/dataCar.rda", _r_table, (67856, 10), "md5:63a3bcd2d4da033d3ee6ccdf0cc9b4f6"
    ),
    "auto_collision": Source(
        f"{INSURANCE_DATA}/AutoCollision.rda", _r_table, (32, 4), "md5:080e6d533da2fa29d148e04c32ceff61"
    ),
    "lime": Source(
        f"{GITHUB}/cran/GLMsData/adf13787011fc2603433c97edc40940a7408b48e/data/lime.rda",
        _r_table,
        (385, 4),
        "md5:07abba118ae03d52ef53efc777651efa",
    ),
    "framingham": Source(
        f"{GITHUB}/TimothyHyndman/deconvolve/6b4c2c3462886a68ed91482b6c14eaad47e72792/data/framingham.rda",
        _r_table,
        (1615, 9),
    ),
    "endometrial": Source(
        f"{GITHUB}/ikosmidis/brglm2/ad37272500a646591790e0a10117a330a22d7a5d/data/endometrial.rda", _r_table, (79, 4)
    ),
}


def _iris() -> pd.DataFrame:
    from sklearn.datasets import load_iris

    bunch = load_iris()
    columns = [name.removesuffix(" (cm)").replace(" ", "_") for name in bunch.feature_names]
    return pd.DataFrame(bunch.data, columns=columns).assign(species=bunch.target_names[bunch.target])


def _wdbc() -> pd.DataFrame:
    from sklearn.datasets import load_breast_cancer

    bunch = load_breast_cancer()
    columns = [name.replace(" ", "_") for name in bunch.feature_names]
    return pd.DataFrame(bunch.data, columns=columns).assign(malignant=1 - bunch.target)


#: The data sets that are installed with scikit-learn.
BUNDLED = {"iris": _iris, "wdbc": _wdbc}
