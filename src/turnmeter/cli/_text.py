"""Text from a harness or a user, made safe to print, and what goes to standard error."""

import sys
import time
import unicodedata

_ERASE_LINE = "\r\x1b[K"


def printable(text: str) -> str:
    """`text` with everything that a terminal might act on spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def columns(text: str) -> int:
    """How wide printable text is in a terminal."""
    if text.isascii():
        return len(text)
    spacing = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)


def complain(words: str) -> None:
    erase_progress = _ERASE_LINE if sys.stderr.isatty() else ""
    print(f"{erase_progress}turnmeter: {printable(words)}", file=sys.stderr)


class Progress:
    """A count of invocations on standard error, which appears once the work has taken half a second."""

    def __init__(self, *, is_wanted: bool) -> None:
        self._is_shown = is_wanted and sys.stderr.isatty()
        self._count = 0
        self._due = time.monotonic() + 0.5

    def add(self, count: int) -> None:
        self._count += count
        if self._is_shown and time.monotonic() > self._due:
            self._due = time.monotonic() + 0.1
            print(f"\r{self._count:,} invocations read", end="", file=sys.stderr, flush=True)

    def erase(self) -> None:
        if self._is_shown:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
