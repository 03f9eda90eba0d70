"""The search over the number of groups. It sees the training rows and nothing else."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

from chanceglm.estimators.slr.band import Band, BandSettings, multiplier
from chanceglm.estimators.slr.grouping import Grouping
from chanceglm.estimators.slr.rows import TrainingRows
from chanceglm.estimators.slr.searches import Trial, anneal, follow_path


class Record(NamedTuple):
    """A trial on `n_groups` groups, of which `formed` were left after ties and after `merged` single rows."""

    stage: str
    n_groups: int
    formed: int
    merged: int
    trial: Trial


@dataclass(frozen=True, eq=False)
class Selection:
    """Every number of groups is tried at one band, and the best few get the whole search."""

    grouping: Grouping
    settings: BandSettings
    search: str
    alpha: float | None
    beta: float
    steps: int
    seed: int

    def run(
        self,
        rows: TrainingRows,
        counts: Sequence[int],
        finalists: int | None,
        n_jobs: int | None,
        progress: bool | None,
    ) -> list[Record]:
        def each(task: Callable[..., Any], name: str, *arguments: Any, jobs: int | None = n_jobs) -> list[Any]:
            results = Parallel(n_jobs=jobs, return_as="generator")(delayed(task)(k, *arguments) for k in counts)
            quiet, delay = None if progress is None else not progress, 0 if progress else 2
            return list(tqdm(results, name, len(counts), leave=False, disable=quiet, delay=delay, unit="grouping"))

        records: list[Record] = []
        if self.alpha is not None or (finalists is not None and finalists < len(counts)):
            records = each(self._screen, "Numbers of groups")
            losses, _ = rows.losses(np.array([record.trial.w for record in records]))
            records = [r._replace(trial=r.trial._replace(loss=loss)) for r, loss in zip(records, losses, strict=True)]
            # Equal up to rounding, the fewest groups win.
            counts = [counts[k] for k in np.argsort(losses.round(10), kind="stable")[:finalists]]
        if self.alpha is None:
            # Partitioned rows already keep the cluster busy, and a task on it must not wait for other tasks.
            jobs = 1 if rows.blocks.is_lazy or len(counts) == 1 else n_jobs
            for searched in each(self._search, "Bands", rows, jobs=jobs):
                records += searched
        return records

    def _screen(self, count: int) -> Record:
        groups, merged = self.grouping(count)
        band, z = Band(groups, self.settings), multiplier(self.beta)
        alpha = band.natural_ratio * z if self.alpha is None else self.alpha
        trial = Trial(alpha, self.beta, np.nan, band.coefficients(alpha / z))
        return Record("screen" if self.alpha is None else "fixed", count, len(groups.sizes), merged, trial)

    def _search(self, count: int, rows: TrainingRows) -> list[Record]:
        groups, merged = self.grouping(count)
        band = Band(groups, self.settings)
        if self.search == "path":
            trials = follow_path(band, rows.losses, self.beta)
        else:
            rng = np.random.default_rng([self.seed, count])
            trials = anneal(band.coefficients, rows.losses, self.beta, self.steps, rng)
        return [Record(self.search, count, len(groups.sizes), merged, trial) for trial in trials]


def best_record(records: Sequence[Record]) -> Record:
    """The least loss that a search found; screening only chose where to search."""
    return min((r for r in records if r.stage != "screen"), key=lambda r: round(r.trial.loss, 12))


def history(records: Sequence[Record]) -> pd.DataFrame:
    columns = ["stage", "n_groups", "formed", "merged", "alpha", "beta", "ratio", "train_loss"]
    rows = [(*head, t.alpha, t.beta, t.alpha / multiplier(t.beta), t.loss) for *head, t in records]
    return pd.DataFrame(rows, columns=columns)
