"""Group moments and stochastic logistic regression on Parquet rows that outweigh the workers' memory.

python benchmarks/dask_rows.py [--rows 20000000] [--columns 12] [--workers 2]
"""

import argparse
import tempfile
import time

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client, LocalCluster
from distributed.diagnostics import MemorySampler

import chanceglm as cg
from chanceglm.bench.reports import markdown_table

PARTITION_ROWS = 125_000
GROUPS = 20
LOOPBACK = {  # without a dashboard Dask still serves HTTP, by default on every interface
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    "worker_dashboard_address": "127.0.0.1:0",
}
# By default a worker hands freed memory back at once, and then spends half its time in page faults.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 2**26, "MALLOC_MMAP_THRESHOLD_": 2**25}
OFFSET = 1e6  # of every column, which sums of squares would not survive


def true_coefficients(columns):
    return np.linspace(-1, 1, columns)


def partition(start, rows, width):
    rng, size = np.random.default_rng(start), min(PARTITION_ROWS, rows - start)
    noise = rng.standard_normal((size, width))
    table = pd.DataFrame(noise + OFFSET).add_prefix("x")
    return table.assign(
        group=rng.integers(GROUPS, size=size), y=rng.logistic(size=size) < noise @ true_coefficients(width)
    )


def moments_error(table):
    x = cg.Normal.fit(table.drop(columns="y"), by="group")
    return np.abs(x.cov - np.eye(x.width)).max()


def coefficients_error(table):
    model = cg.StochasticLogisticRegression().fit(table.drop(columns="group"), "y")
    return np.abs(model.coef_[0] - true_coefficients(model.n_features_in_)).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--columns", type=int, default=12)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    settings = {"n_workers": options.workers, "threads_per_worker": 1, "memory_limit": "1GB"}
    with (
        dask.config.set({f"distributed.nanny.pre-spawn-environ.{name}": size for name, size in ALLOCATOR.items()}),
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(**LOOPBACK, **settings) as cluster,
        Client(cluster) as client,
    ):
        starts = range(0, options.rows, PARTITION_ROWS)
        table = dd.from_map(partition, starts, args=[options.rows, options.columns])
        table.to_parquet(folder, compression=None, use_dictionary=False)
        workers, results = set(client.nthreads()), []
        for title, job in (("Normal.fit(by=)", moments_error), ("StochasticLogisticRegression", coefficients_error)):
            sampler, began = MemorySampler(), time.perf_counter()
            with sampler.sample(title, interval=0.1):
                error = job(dd.read_parquet(folder))
            seconds, peak = time.perf_counter() - began, sampler.to_pandas()[title].max() / options.workers
            lost = len(workers - set(client.nthreads()))
            results.append([title, f"{seconds:.1f}", f"{peak / 1e9:.2f}", str(lost), f"{error:.4f}"])
    size = 8 * options.rows * (options.columns + 1) / 1e9
    print(f"{options.rows} rows x {options.columns} columns ({size:.1f} GB), {options.workers} workers of 1 GB\n")
    heading = ["job", "seconds", "peak GB per worker", "workers restarted", "largest error against the true law"]
    print(*markdown_table(heading, results), sep="\n")


if __name__ == "__main__":
    main()
