"""A record as the ledger stores it: priced, and with what it counts for against a limit."""

from enum import StrEnum
from typing import NamedTuple

from .._values.money import to_units
from .._values.records import InvocationUsage
from ..prices import Line, Prices
from ..prices._charges import is_unpriced, total_charge

DEFAULT_RESERVE = 0.25
LARGEST_AMOUNT = 10_000_000
"""In dollars. No record counts for more, so that a harness's junk cannot overflow a 64-bit sum."""


class Status(StrEnum):
    FINAL = "final"
    OPEN = "open"
    WAITING = "waiting"  # open, with nothing counted yet: it counts for nothing while its run lives


class Entry(NamedTuple):
    record: InvocationUsage
    lines: list[Line]
    counted: int
    status: Status


def entry_of(record: InvocationUsage, prices: Prices, reserve: int, *, is_open: bool = False) -> Entry:
    """A record counts for the top of its charge. Unpriced spend is never $0: it counts for at least `reserve`."""
    lines = prices.lines(record)
    charge = total_charge(lines)
    counted = to_units(min(charge.high, LARGEST_AMOUNT)) if charge else 0
    if is_unpriced(lines):
        counted = max(counted, reserve)
    if not is_open:
        return Entry(record, lines, counted, Status.FINAL)
    return Entry(record, lines, counted, Status.OPEN if has_counted(record) else Status.WAITING)


def has_counted(record: InvocationUsage) -> bool:
    return bool(record.cost or (record.tokens and record.tokens.total))
