"""Small pieces of text and HTML shared by problems and results."""

import html


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def preformatted(text: str) -> str:
    return f"<pre>{html.escape(text)}</pre>"
