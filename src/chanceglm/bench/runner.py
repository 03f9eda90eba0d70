"""Every contestant on every case, with each result saved as it arrives."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from chanceglm.bench.cases import Case
from chanceglm.bench.catalogue import find_cases, find_contestants
from chanceglm.bench.contestants import Contestant
from chanceglm.bench.environment import describe_session
from chanceglm.bench.measure import is_fault_of_case, reference_job, timing_job
from chanceglm.bench.process import run_job
from chanceglm.bench.records import ACCURACIES, Record, Reference, Run, Settings, append_record, mend, read_records
from chanceglm.bench.results import Results


def run(
    cases: Any = "quick",
    contestants: Any = None,
    *,
    accuracies: str | Iterable[str] = "medium",
    seed: int = 0,
    output: str | Path | None = None,
    references: Iterable[Reference] = (),
    progress: Callable[[Run], None] | None = None,
    **settings: Any,
) -> Results:
    """Time and judge every contestant on every case, each in a process of its own.

    `cases` is one or several of: a suite's name, a shape such as "slr-200x30", a problem file, a folder of them,
    a Problem or a Case; or a mapping from names to Problems.
    `contestants` is one or several of: a name, a solver file, a folder of them, a Backend or a Contestant;
    by default, the convex backends that are installed. `settings` are the fields of `Settings`.
    If the file `output` exists, the runs in it are kept and only the others are made.
    `references` from earlier Results spare finding them again. `progress` gets each new Run.
    """
    chosen, levels = Settings(**settings), _checked_accuracies(accuracies)
    problems, entrants = find_cases(cases, seed), find_contestants(contestants)
    path = None if output is None else Path(output)
    records = [] if path is None else _resumed(path, chosen)
    known = {
        (r.case, r.seed, r.fingerprint): r for r in (*references, *records) if isinstance(r, Reference) and r.verdict
    }
    unsaved: list[Record] = [describe_session(chosen, (name for entrant in entrants for name in entrant.packages))]

    def save(record: Record) -> None:
        while unsaved:  # a session that makes no run leaves no trace
            save(unsaved.pop())
        records.append(record)
        if path is not None:
            append_record(path, record)

    def reference_of(case: Case) -> Reference:
        key = (case.name, case.seed, case.fingerprint)
        if key not in known:
            known[key] = _reference(case, chosen)
        if known[key] not in records:
            save(known[key])
        return known[key]

    def runs_to_keep(case: Case) -> dict[tuple[str, str], Run]:
        own = [r for r in records if isinstance(r, Reference | Run) and (r.case, r.seed) == (case.name, case.seed)]
        if Results(own).fingerprints.get((case.name, case.seed)) != case.fingerprint:
            reference = known.get((case.name, case.seed, case.fingerprint))
            if reference is None or reference not in own:
                return {}
            save(reference)  # the case has changed back, and this line makes its runs count again
            own.append(reference)
        runs = [r for r in Results(own).runs if r.status not in ("missing", "unjudged")]
        return {(r.contestant, r.accuracy): r for r in runs if not is_fault_of_case(r.message)}

    for case in problems:
        done = runs_to_keep(case)
        for entrant in entrants:
            fingerprint = case.fingerprint + entrant.fingerprint
            for level in levels:
                earlier = done.get((entrant.name, level))
                if earlier and earlier.fingerprint == fingerprint:
                    continue
                found = _refusal(case, entrant) or _measured(case, entrant, reference_of(case), chosen, level)
                found |= {"seed": case.seed, "series": case.series, "size": case.size}
                found |= {"fingerprint": fingerprint, "case_fingerprint": case.fingerprint}
                save(result := Run(case.name, entrant.name, level, **found))
                if progress is not None:
                    progress(result)
    return Results(records)


def _checked_accuracies(accuracies: str | Iterable[str]) -> list[str]:
    is_several = isinstance(accuracies, Iterable) and not isinstance(accuracies, str)
    levels = list(dict.fromkeys(accuracies if is_several else [str(accuracies)]))
    if not levels or not all(level in ACCURACIES for level in levels):
        raise ValueError(f"accuracies must be among {', '.join(ACCURACIES)}, not {accuracies!r}")
    return levels


def _resumed(path: Path, settings: Settings) -> list[Record]:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    records = read_records(path)
    for session in Results(records).sessions:
        for name, value in asdict(settings).items():
            if session.settings.get(name, value) != value:
                raise ValueError(
                    f"{path} was made with {name}={session.settings[name]}, not {value}; "
                    "resume with the same settings, or choose another output"
                )
    mend(path)
    return records


def _reference(case: Case, settings: Settings) -> Reference:
    found: dict[str, Any] = {"verdict": case.expected, "source": "construction"}
    if case.expected is None:
        limit = max(settings.memory_limit, Settings.memory_limit)
        found = run_job(partial(reference_job, case, settings), memory_limit=limit, threads=settings.threads)
        del found["peak_memory"]
        if "status" in found:
            found = {"source": found["message"]}
    return Reference(case.name, case.seed, case.fingerprint, **found)


def _refusal(case: Case, contestant: Contestant) -> dict[str, Any] | None:
    if contestant.kinds is not None and case.kind not in contestant.kinds:
        return {"status": "unsupported", "message": f"takes {', '.join(contestant.kinds)}"}
    if reason := contestant.missing():
        return {"status": "missing", "message": reason}
    return None


def _measured(
    case: Case, contestant: Contestant, reference: Reference, settings: Settings, level: str
) -> dict[str, Any]:
    accuracy = ACCURACIES[level]
    for retry in range(contestant.retries + 1):
        tol = accuracy / 10**retry
        job = partial(timing_job, case, contestant, reference, settings, accuracy, tol, time.time())
        found = run_job(job, memory_limit=settings.memory_limit, threads=settings.threads)
        if found["status"] != "inaccurate":
            break
    if is_fault_of_case(found["message"]):
        found = {"status": "unjudged", "message": f"the case could not be built: {found['message']}"}
    return found | {"tol": tol}
