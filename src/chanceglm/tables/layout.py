"""Where a file's header is, what separates its cells, and whether totals follow its data."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from chanceglm.tables import spelling
from chanceglm.tables.table import UNNAMED, as_text

FIRST_ROWS = 50
SEPARATORS = "\t;|,"
LAST_ROWS = 12
TOTALS = re.compile(r"(?i)((grand )?totals?|sum|average|mean)[ :]*(\(.*\)|,? n ?= ?\d+)?:?")
STATISTICS = re.compile(r"(?i)(s\.?[de]\.?|sem|std?|stdev|standard|var(iance)?|median|min(imum)?|max(imum)?|n|count)\b")


def first_rows(text: str, separator: str, count: int) -> list[list[str]]:
    try:
        return list(islice(csv.reader(io.StringIO(text, newline=""), delimiter=separator), count))
    except csv.Error as error:
        raise ValueError(f"the first rows cannot be split into cells ({error}). Is a quote left open?") from None


def find_separator(text: str, skipped: int, decimal: str | None, source: str) -> str:
    """The one that splits most rows alike. At a tie a comma loses, as it may be a decimal mark."""

    def merit(separator: str) -> int:
        widths = Counter(len(row) for row in first_rows(text, separator, skipped + FIRST_ROWS)[skipped:])
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max(SEPARATORS, key=merit)
    if best == "," and _is_one_column(first_rows(text, ";", skipped + FIRST_ROWS)[skipped:], decimal):
        if decimal is None:
            raise ValueError(
                f"{source} has one name above numbers with commas. If it is one column, name the decimal mark: "
                "decimal=',' or decimal='.'; if commas separate its cells, give separator=','"
            )
        return ";"
    return best if merit(best) else ","


def _is_one_column(rows: list[list[str]], decimal: str | None) -> bool:
    """Whether each comma is inside a number that fills its line. With no header, only decimal="," says so."""
    lines = [line for row in rows if (line := ";".join(row).strip())]
    commas = [line for line in lines if "," in line]
    return bool(commas) and _count_numbers(commas) == len(commas) and ("," not in lines[0] or decimal == ",")


def find_header(rows: Sequence[Sequence[str]], header_row: int | None, source: str) -> tuple[int, list[str]]:
    """The header's row number, from 1, and the names. Unless it is given, it must be the first row with content."""
    filled = {number: count for number, row in enumerate(rows, 1) if (count := sum(bool(c.strip()) for c in row))}
    if not filled:
        raise ValueError(f"{source} is empty")
    if header_row == 0:
        return 0, [f"x{k}" for k in range(1, len(rows[min(filled) - 1]) + 1)]
    if header_row is None:
        header_row = _evident_header(rows, filled, source)
    elif header_row not in filled:
        raise ValueError(f"header_row={header_row} is given, but {source} has nothing in that row")
    return header_row, [" ".join(cell.split()) or f"{UNNAMED}{k}" for k, cell in enumerate(rows[header_row - 1])]


def _evident_header(rows: Sequence[Sequence[str]], filled: dict[int, int], source: str) -> int:
    first, usual = min(filled), Counter(reversed(filled.values())).most_common(1)[0][0]
    full = next(number for number, count in filled.items() if count >= usual)
    shown = repr(" ".join(" ".join(rows[first - 1]).split())[:60])
    # A header may leave the column of row names unnamed, and then the first full row is data.
    if full != first and (filled[first] < usual - 1 or not _count_numbers(rows[full - 1])):
        likely = max((n for n in filled if n <= full and not _count_numbers(rows[n - 1])), default=full)
        if likely != first or filled[first] == 1:
            raise ValueError(
                f"row {first} of {source}, {shown}, looks like a title above the header. Name the row that has "
                f"the columns' names, as in header_row={full if likely == first else likely}"
            )
    below = [_count_numbers(rows[number - 1]) for number in filled if number > first]
    if below and _count_numbers(rows[first - 1]) >= max(below) > 0:
        raise ValueError(
            f"row {first} of {source}, {shown}, looks like data and not like names. If these are the names, give "
            f"header_row={first}; with header_row=0 the columns are called x1, x2 and so on"
        )
    return first


def refuse_totals(cells: pd.DataFrame, source: str) -> None:
    """A row of totals, with nothing below it but other statistics and footnotes, would be fitted as one more case."""
    last = [[str(cell).strip() for cell in row] for row in cells.iloc[2:].tail(LAST_ROWS).to_numpy(dtype=object)]
    first = None
    for back, row in enumerate(reversed(last), 1):
        has_numbers = _count_numbers(row) > 0
        for k, label in enumerate(row[:3]):
            if (total := TOTALS.fullmatch(label)) and (has_numbers or back == 1):
                alike = pc.match_substring_regex(as_text(cells.iloc[:, k]), rf"^\s*{total[1]}[ :]*(\(|$)")
                if pc.sum(alike, min_count=0).as_py() <= 1:  # a label that recurs is a category
                    first = back, label
        if has_numbers and not any(TOTALS.fullmatch(label) or STATISTICS.match(label) for label in row[:3]):
            break
    if first is not None:
        rows = cells.index[-first[0] :].tolist()
        raise ValueError(
            f"row {rows[0]} of {source} is labelled {first[1]!r}, and looks like a summary of the others. "
            f"Give skip_rows={rows if len(rows) > 1 else rows[0]}; if it is data, change the label"
        )


def _count_numbers(row: Sequence[str]) -> int:
    cells = pa.array([cell.strip() for cell in row], pa.string())
    return pc.sum(pc.or_(spelling.are_numbers(cells, "."), spelling.are_numbers(cells, ",")), min_count=0).as_py()
