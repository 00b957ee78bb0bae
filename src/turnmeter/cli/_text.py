"""Text from a harness or a user, made safe to print."""

import sys
import unicodedata


def printable(text: str) -> str:
    """`text` with everything that a terminal might act on spelled out."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def columns(text: str) -> int:
    """How wide printable text is in a terminal."""
    if text.isascii():
        return len(text)
    spacing = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)


def complain(words: str) -> None:
    erase_progress = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{erase_progress}turnmeter: {printable(words)}", file=sys.stderr)
