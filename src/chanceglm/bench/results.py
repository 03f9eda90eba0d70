"""A benchmark's results, and the statistics that compare contestants."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from chanceglm.bench.records import NOT_ENTERED, Record, Reference, Run, Session, Settings, median, read_records

if TYPE_CHECKING:
    import pandas as pd

SHIFT = 0.01  # seconds: differences well under it count for little in a mean
COLUMNS = "case seed contestant accuracy status time fastest slowest repeats compile solve verify peak_mb".split()  # noqa: SIM905
COLUMNS += ["objective", "violation", "error", "iterations", "message"]


def shifted_geometric_mean(times: Iterable[float], shift: float = SHIFT) -> float:
    logs = [math.log(time + shift) for time in times]
    return math.exp(sum(logs) / len(logs)) - shift if logs else math.nan


def _case_versions(records: list[Reference | Run]) -> list[str | None]:
    """The fingerprint of each record's case, or None where the records do not tell it."""
    stated = [r.case_fingerprint if isinstance(r, Run) else r.fingerprint for r in records]
    known = defaultdict(set)
    for record, version in zip(records, stated, strict=True):
        if version is not None:
            known[record.case, record.seed].add(version)
    return [
        max(filter(r.fingerprint.startswith, known[r.case, r.seed]), key=len, default=None) if own is None else own
        for r, own in zip(records, stated, strict=True)
    ]


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


class Results:
    """The `runs`, with the `references` that judged them and the `sessions` that made them.

    Where a run was made again, the later one counts. Of a case that changed, only the version in its last record
    counts: `fingerprints` has it by name and seed, and `outdated` has the runs of the other versions.
    """

    def __init__(self, records: Iterable[Record]) -> None:
        kept = list(records)
        self.sessions = [record for record in kept if isinstance(record, Session)]
        of_cases = [record for record in kept if not isinstance(record, Session)]
        versioned = list(zip(of_cases, _case_versions(of_cases), strict=True))
        self.fingerprints = {(r.case, r.seed): version for r, version in versioned}
        current = [r for r, version in versioned if version == self.fingerprints[r.case, r.seed]]
        self.outdated = [r for r, v in versioned if isinstance(r, Run) and v != self.fingerprints[r.case, r.seed]]
        self.references = list({(r.case, r.seed): r for r in current if isinstance(r, Reference)}.values())
        runs = {(r.case, r.seed, r.contestant, r.accuracy): r for r in current if isinstance(r, Run)}
        self.runs = list(runs.values())

    @classmethod
    def read(cls, path: str | Path) -> Results:
        return cls(read_records(Path(path)))

    @property
    def contestants(self) -> list[str]:
        return list(dict.fromkeys(run.contestant for run in self.runs))

    @property
    def accuracies(self) -> list[str]:
        return list(dict.fromkeys(run.accuracy for run in self.runs))

    @property
    def time_limit(self) -> float:
        return max(
            (s.settings.get("time_limit", Settings.time_limit) for s in self.sessions), default=Settings.time_limit
        )

    @property
    def table(self) -> pd.DataFrame:
        """A row per run. Times are medians in seconds, with the spread from `fastest` to `slowest`."""
        import pandas as pd

        rows = [
            (
                *(_encodable(r.case), r.seed, _encodable(r.contestant), r.accuracy, r.status),
                *(r.time, min(r.times, default=None), max(r.times, default=None), len(r.times)),
                *map(median, (r.compile_times, r.solve_times, r.verify_times)),
                r.peak_memory and r.peak_memory / 1e6,
                *(r.objective, r.violation, r.error, r.iterations, _encodable(r.message)),
            )
            for r in self.runs
        ]
        numeric = ["time", "fastest", "slowest", "peak_mb", "objective", "violation", "error"]
        return pd.DataFrame(rows, columns=COLUMNS).astype({"seed": "Int64"} | dict.fromkeys(numeric, float))

    @property
    def summary(self) -> pd.DataFrame:
        """A row per accuracy and contestant, over the cases that it entered and that could be judged.

        `mean_time` is the shifted geometric mean, with the time limit charged for each case not solved.
        `relative` divides it by that mean of the best time of anyone on those same cases.
        """
        import pandas as pd

        rows = []
        for accuracy in self.accuracies:
            best = self._best_times(accuracy)
            for name in self.contestants:
                own = self._runs_of(name, accuracy)
                entered = [run for run in own if run.status not in (*NOT_ENTERED, "unjudged")]
                mean = shifted_geometric_mean(run.time if run.is_solved else self.time_limit for run in entered)
                floor = shifted_geometric_mean(best.get((run.case, run.seed), self.time_limit) for run in entered)
                solved = sum(run.is_solved for run in own)
                if own:
                    rows.append((accuracy, _encodable(name), solved, len(entered), len(own), mean, mean / floor))
        columns = ["accuracy", "contestant", "solved", "entered", "cases", "mean_time", "relative"]
        return pd.DataFrame(rows, columns=columns)

    def profiles(self, accuracy: str) -> dict[str, list[tuple[float, float]]]:
        """Dolan-More: per contestant, the steps (r, share of all cases that it solved within r times the best time)."""
        best = self._best_times(accuracy)
        count = len({(run.case, run.seed) for run in self.runs if run.accuracy == accuracy})
        steps = {}
        for name in self.contestants:
            ratios = np.sort([r.time / best[r.case, r.seed] for r in self._runs_of(name, accuracy) if r.is_solved])
            steps[name] = list({float(ratio): k / count for k, ratio in enumerate(ratios, 1)}.items())
        return steps

    def write(self, path: str | Path) -> None:
        """A report in the format of the suffix: .csv, .md or .html."""
        from chanceglm.bench.reports import writer_for

        Path(path).write_text(writer_for(path)(self), encoding="utf-8", errors="backslashreplace")

    def _runs_of(self, contestant: str, accuracy: str) -> list[Run]:
        return [run for run in self.runs if run.contestant == contestant and run.accuracy == accuracy]

    def _best_times(self, accuracy: str) -> dict[tuple[str, int | None], float]:
        solved = [run for run in self.runs if run.is_solved and run.accuracy == accuracy]
        return {(run.case, run.seed): run.time for run in sorted(solved, key=lambda run: -run.time)}

    def __repr__(self) -> str:
        columns = ["case", "contestant", "accuracy", "status", "time", "compile", "solve", "peak_mb", "error"]
        return self.table[columns].to_string(index=False, float_format="{:.3g}".format, na_rep="")
