"""Figures as a person reads them."""

import os

from .._values.money import to_units
from .._values.records import Caveat
from .._values.tokens import TokenUsage
from ._text import printable

ABSENT = "-"
COUNTS = ("input", "cache read", "cache write", "output")
MARKS = {Caveat.PARTIAL: ">=", Caveat.SHARED: "<=", Caveat.APPROXIMATE: "~"}
NO_FIGURE = "?"


def count_cells(tokens: TokenUsage | None) -> dict[str, str]:
    """Each count in full and in short, and their sum."""
    counts = {}
    if tokens:
        counts = {"input": tokens.input, "output": tokens.output, "tokens": tokens.total}
        if tokens.cache:
            counts |= {"cache read": tokens.cache.read, "cache write": tokens.cache.write}
    cells: dict[str, str] = {}
    for name in [*COUNTS, "tokens"]:
        if name in counts:
            cells |= {name: f"{counts[name]:,}", f"short {name}": _short(counts[name])}
        else:
            cells |= {name: ABSENT, f"short {name}": ABSENT}
    return cells


def _short(count: int) -> str:
    if count < 1000:
        return str(count)
    for suffix, size in (("k", 1e3), ("M", 1e6), ("B", 1e9), ("T", 1e12)):
        if count / size < 999.95:
            return f"{count / size:.1f}{suffix}"
    return f"{count:.0e}"


def dollars(amount: float | None, places: int) -> str:
    if amount is None:
        return ABSENT
    return f"${amount:,.{places}f}" if amount < 1e9 else f"${amount:.1e}"


def adding_up(amounts: list[float | None], places: int) -> list[str]:
    """Each amount and then their total, rounded so that they add up. Those that lose most by rounding down go up."""
    step = to_units(10**-places)
    parts = {index: divmod(to_units(amount), step) for index, amount in enumerate(amounts) if amount is not None}
    missing = (sum(rest for _, rest in parts.values()) + step // 2) // step
    raised = set(sorted(parts, key=lambda index: -parts[index][1])[:missing])
    rounded = {index: (steps + (index in raised)) / 10**places for index, (steps, _) in parts.items()}
    total = sum(rounded.values()) if rounded else None
    return [dollars(amount, places) for amount in [*map(rounded.get, range(len(amounts))), total]]


def project_cell(project: str | None) -> str:
    if project is None:
        return "no project"
    home = os.path.expanduser("~")  # noqa: PTH111
    if project.startswith(home + os.sep):
        project = "~" + project.removeprefix(home)
    return printable(project)
