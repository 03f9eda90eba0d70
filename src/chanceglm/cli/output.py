"""Results go to standard output, as text or JSON. Notes and progress go to standard error."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a file's text must not drive the terminal
MOST_ROWS = 60


def say(text: Any = "") -> None:
    print(_printable(text, sys.stdout))


def note(text: Any) -> None:
    print(_printable(text, sys.stderr), file=sys.stderr)


def _printable(text: Any, stream: Any) -> str:
    encoding = stream.encoding or "utf-8"
    return CONTROLS.sub("?", str(text)).encode(encoding, "backslashreplace").decode(encoding)


def print_table(
    title: str, table: pd.DataFrame, formats: Mapping[str, str] | None = None, rest: str = "--json gives them all"
) -> None:
    """Numbers to the right and text to the left. Nothing is cut to fit a width; a long table says what it left out."""
    columns = []
    for name, values in table.head(MOST_ROWS).items():
        is_number = values.dtype.kind in "iuf"
        style = (formats or {}).get(str(name), ".6g" if values.dtype.kind == "f" else "")
        cells = ["" if gap else format(value, style) for value, gap in zip(values, values.isna(), strict=True)]
        cells.insert(0, str(name).replace("_", " "))
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if is_number else cell.ljust(width) for cell in cells])
    say(f"\n{title}" if title else "")
    for row in zip(*columns, strict=True):
        say(("  " + "  ".join(row)).rstrip())
    if len(table) > MOST_ROWS:
        say(f"  and {len(table) - MOST_ROWS} more rows; {rest}")


def print_json(result: Any) -> None:
    print(json.dumps(_plain(result), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """A table becomes a list of rows, a Series an object, and a number that is not finite null."""
    if hasattr(value, "to_dict"):
        value = value.to_dict("records") if hasattr(value, "columns") else value.to_dict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def working(doing: str) -> Iterator[None]:
    """Show a spinner, on a terminal only. What the work itself prints stays out of the result."""
    if not sys.stderr.isatty():
        with redirect_stdout(sys.stderr):
            yield
        return
    from rich.console import Console

    with Console(stderr=True).status(doing), redirect_stdout(sys.stderr):
        yield
