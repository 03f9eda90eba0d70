"""Quotes that would make one cell of several rows. The parser takes them in silence."""

from __future__ import annotations

import re

# Either a run of text in which each quoted cell ends on its own line, or one quoted cell that does not.
PIECES = rb"""(?x)
    (?: [^"]+ | (?<=[^%(ends)b])" | "[^"\r\n]*(?:""[^"\r\n]*)*"(?!") ){1,999}
    | "(?P<cell>[^"]*(?:""[^"]*)*) (?P<closed>"[ ]*(?![^%(ends)b]))?
"""


def require_closed_quotes(raw: bytes, separator: str, width: int, source: str) -> None:
    """A cell may hold line breaks if its closing quote ends it, and its lines are not rows of `width` cells."""
    mark, breaks = separator.encode(), 0
    for piece in re.finditer(PIECES % {b"ends": re.escape(mark) + rb"\r\n"}, raw):
        if (cell := piece["cell"]) is None:
            continue
        if not piece["closed"] or _holds_rows(cell, mark, width):
            row = len(raw[: piece.start() + 1].splitlines()) - breaks
            fault = "takes the rows below it into one cell" if piece["closed"] else "is never closed"
            raise ValueError(
                f"row {row} of {source} opens a quote that {fault}. Close or remove it; "
                'a cell that is just a ditto mark is written """"'
            )
        breaks += len((cell + b'"').splitlines()) - 1


def _holds_rows(cell: bytes, separator: bytes, width: int) -> bool:
    rows = len(re.findall(rb"[\r\n]+", cell))
    is_prose = separator != b"\t" and separator + b" " in cell
    is_ditto = cell[:1] in separator + b"\r\n"
    return cell.count(separator) == rows * (width - 1) and not is_prose and (rows > 1 or is_ditto)
