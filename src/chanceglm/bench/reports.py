"""Results as CSV and Markdown, and the tables of text that every report shares."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pandas as pd

from chanceglm.bench.environment import session_lines
from chanceglm.bench.records import ACCURACIES
from chanceglm.bench.results import SHIFT, Results

FORMATS = {"objective": ".9g", "violation": ".0e", "error": ".0e", "peak_mb": ".0f"}
SUMMARY_NOTE = (
    f"Mean time is the geometric mean in seconds, shifted by {SHIFT:g} s, over the cases that a contestant entered; "
    "a case not solved is charged the time limit. Relative divides it by the mean of the best times on those cases."
)
RUNS_NOTE = "Times are medians in seconds. Error is the least tolerance at which the verifier would pass the answer."


def as_text(table: pd.DataFrame) -> tuple[list[str], list[list[str]]]:
    """The heading and the rows. A missing number is an empty cell."""
    styles = [FORMATS.get(name, ".3g" if column.dtype.kind == "f" else "") for name, column in table.items()]
    rows = [
        ["" if pd.isna(value) else format(value, style) for value, style in zip(row, styles, strict=True)]
        for row in table.itertuples(index=False)
    ]
    return [name.replace("_", " ") for name in table.columns], rows


def conditions(results: Results) -> list[str]:
    """The accuracies, and each machine, set of versions and settings that made the runs."""
    levels = ", ".join(f"{name} {ACCURACIES[name]:g}" for name in results.accuracies if name in ACCURACIES)
    return [f"Accuracies: {levels}.", *dict.fromkeys(line for one in results.sessions for line in session_lines(one))]


def to_csv(results: Results) -> str:
    table = results.table
    for name in ("case", "contestant", "accuracy", "status", "message"):
        # A spreadsheet would run such a cell as a formula.
        table[name] = [f"'{text}" if re.match(r"\s*[=+\-@]|[\t\r]", text) else text for text in table[name]]
    return table.to_csv(index=False, lineterminator="\n")


def markdown_table(heading: list[str], rows: Iterable[list[str]]) -> Iterator[str]:
    yield "| " + " | ".join(heading) + " |"
    yield "|" + "---|" * len(heading)
    for row in rows:
        yield "| " + " | ".join(map(_escaped, row)) + " |"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))


def to_markdown(results: Results) -> str:
    blocks = ["# Solver benchmark"]
    for title, note, table in (("Summary", SUMMARY_NOTE, results.summary), ("Runs", RUNS_NOTE, results.table)):
        blocks += [f"## {title}", note, "\n".join(markdown_table(*as_text(table)))]
    return (
        "\n\n".join([*blocks, "## Conditions", "\n".join(f"- {_escaped(line)}" for line in conditions(results))]) + "\n"
    )


def writer_for(path: str | Path) -> Callable[[Results], str]:
    from chanceglm.bench.page import to_html

    writers = {".csv": to_csv, ".md": to_markdown, ".html": to_html}
    if (suffix := Path(path).suffix.lower()) not in writers:
        raise ValueError(f"a report's name must end in {', '.join(writers)}, but is {str(path)!r}")
    return writers[suffix]
