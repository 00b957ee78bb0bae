"""Columns that fit the terminal. It knows nothing of what they hold."""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ._text import columns

BOLD, DIM, YELLOW, CYAN = "1", "2", "33", "36"
GAP = 2
_NARROWEST = 7


class Column(NamedTuple):
    cell: str  # its name in a row
    title: str
    is_number: bool = False
    gives_way: int = 0  # where the table is too wide, columns are cut in this order, if it is not 0
    keeps_its_end: bool = False
    style: str | None = None


Row = Mapping[str, str]


def screen_width() -> int:
    return shutil.get_terminal_size().columns


def styled(text: str, style: str | None) -> str:
    if style and text.strip() and _has_colour():
        return f"\x1b[{style}m{text}\x1b[0m"
    return text


def _has_colour() -> bool:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    return sys.stdout.isatty()


def drawn(fancy: str, plain: str) -> str:
    return fancy if "utf" in (sys.stdout.encoding or "utf-8").lower() else plain


class Layout:
    """The first of the `choices` of columns in which the rows fit, or else the last, with its names cut."""

    def __init__(self, choices: Sequence[Sequence[Column]], rows: Sequence[Row], *, spare: int = 0) -> None:
        self.room = screen_width()
        for choice in choices:
            widths = {column: max(columns(text) for text in _texts(column, rows)) for column in choice}
            self._widths = {column: width for column, width in widths.items() if width}
            if self.width + spare <= self.room:
                return
        for column in sorted((column for column in self._widths if column.gives_way), key=lambda each: each.gives_way):
            excess, width = max(self.width - self.room, 0), self._widths[column]
            self._widths[column] = max(width - excess, min(width, _NARROWEST))

    @property
    def width(self) -> int:
        return sum(self._widths.values()) + GAP * (len(self._widths) - 1)

    def header(self) -> str:
        return self.line({column.cell: column.title for column in self._widths}, BOLD)

    def rule(self) -> str:
        return styled(drawn("─", "-") * self.width, DIM)

    def line(self, row: Row, style: str | None = None, *, after: str = "") -> str:
        cells = []
        for column, width in self._widths.items():
            text = _fitted(row, column, width)
            padding, text = " " * (width - columns(text)), styled(text, column.style or style)
            cells.append(padding + text if column.is_number else text + padding)
        return (" " * GAP).join([*cells, after]).rstrip()


def _texts(column: Column, rows: Sequence[Row]) -> Iterable[str]:
    return [column.title, *(row.get(column.cell, "") for row in rows)]


def _fitted(row: Row, column: Column, width: int) -> str:
    """A number is never cut, but it may have a short form."""
    text = row.get(column.cell, "")
    if columns(text) <= width:
        return text
    if column.is_number or not column.gives_way:
        return row.get(f"short {column.cell}", text)
    dots = drawn("…", ".")
    if column.keeps_its_end:
        return dots + _start_of(text[::-1], width - 1)[::-1]
    return _start_of(text, width - 1) + dots


def _start_of(text: str, width: int) -> str:
    text = text[: width + 1]
    while columns(text) > width:
        text = text[:-1]
    return text
