"""Each command from start to exit, on a small and a large file: python benchmarks/command_line.py [ROWS]."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

SMALL = 500
COMMANDS = [
    "fit {}.csv -t y --save model.json",
    "fit {}.parquet -t y",
    "fit {}.csv -t y --error x0=0.1*abs(x1) --error x2=0.2 --stable 0.3",
    "predict model.json {}.csv -o out.csv",
    "separation {}.csv -t y",
    "slr {}.csv -t y",
]


def write(stem: Path, rows: int) -> None:
    """Ten columns of numbers, a factor of five levels and labels as words."""
    rng = np.random.default_rng(0)
    X, group = rng.normal(size=(10, rows)).round(5), rng.integers(5, size=rows)
    y = np.linspace(1, -1, 10) @ X + 0.2 * group + rng.logistic(size=rows) > 0
    words = {"group": np.array(list("ABCDE"))[group], "y": np.where(y, "yes", "no")}
    table = pa.table({f"x{k}": column for k, column in enumerate(X)} | words)
    pyarrow.csv.write_csv(table, stem.with_suffix(".csv"))
    pyarrow.parquet.write_table(table, stem.with_suffix(".parquet"))


def timed(command: str, folder: str) -> str:
    began, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, "-m", "chanceglm", *command.split()], cwd=folder, check=True, capture_output=True)
    return f"{time.perf_counter() - began:.2f} ({sum(os.times()[2:4]) - used:.2f})"


if __name__ == "__main__":
    large = int(float(sys.argv[1])) if len(sys.argv) > 1 else 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "small"), SMALL)
        write(Path(folder, "large"), large)
        print(f"| seconds (CPU) | {SMALL} rows | {large} rows |\n|---|---|---|")
        for command in ("--help", "backends", "demo", "select small.csv -t y"):
            print(f"| `{command}` | {timed(command, folder)} | |", flush=True)
        for command in COMMANDS:
            times = " | ".join(timed(command.format(size), folder) for size in ("small", "large"))
            print(f"| `{command.format('data')}` | {times} |", flush=True)
