"""Printed text that any terminal can show."""

import sys
from collections.abc import Sequence

import numpy as np

_PLAIN = str.maketrans({"ö": "o", "²": "2", "…": "..."})


def printable(text: str) -> str:
    """A column's name must not move the cursor or break a line."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def for_terminal(lines: Sequence[str]) -> str:
    """Join lines, escaping whatever the output's encoding lacks. On Windows, a redirected output has a code page."""
    text = "\n".join(map(printable, lines))
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if text.encode(encoding, "replace").decode(encoding) == text:
        return text
    return text.translate(_PLAIN).encode(encoding, "backslashreplace").decode(encoding)


def listed(values: object, style: str = ".4g") -> str:
    """The first few of some numbers."""
    flat = np.ravel(np.asarray(values))
    return ", ".join(format(value, style) for value in flat[:6]) + (", …" if len(flat) > 6 else "")
