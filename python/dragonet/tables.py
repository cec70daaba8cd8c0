"""Formatting text for a terminal."""

import re
from collections.abc import Sequence

_NUMBER = re.compile(r"[-+]?(inf|\d[\d.,e+-]*)( ?(%|[kMG]?B|ms|x))?|")
# Control characters, line separators, bidirectional controls, and the surrogates that stand for invalid UTF-8.
_STEERING = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return _STEERING.sub(lambda found: ascii(found[0])[1:-1], text)


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]], indent: str = "") -> str:
    """Returns aligned columns of text. Columns of numbers are aligned to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    columns = list(zip(*cells, strict=True))
    widths = [max(map(len, column)) for column in columns]
    aligns = [">" if any(column[1:]) and all(map(_NUMBER.fullmatch, column[1:])) else "<" for column in columns]
    lines = (
        "  ".join(f"{cell:{align}{width}}" for cell, align, width in zip(row, aligns, widths, strict=True))
        for row in cells
    )
    return "\n".join((indent + line).rstrip() for line in lines)


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1000
    return f"{count:.2f} GB"
