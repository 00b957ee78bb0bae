"""What differs between versions of Claude Code. Keys that only some versions send are read wherever they come."""

from functools import lru_cache
from typing import NamedTuple

from turnmeter.kit import version_numbers

from .usage import OLDEST_EXACT


class Version(NamedTuple):
    since: tuple[int, ...]
    clear_keeps_totals: bool  # `/clear` gives a new session id, and the running totals go on.
    resume_keeps_totals: bool  # A resumed or forked process goes on from the session's totals.
    estimates_aborted: bool  # An interrupted request is counted with a guessed output, and not left out.
    is_exact: bool = True


VERSIONS = (
    Version((0,), clear_keeps_totals=True, resume_keeps_totals=False, estimates_aborted=False, is_exact=False),
    Version(OLDEST_EXACT, clear_keeps_totals=True, resume_keeps_totals=False, estimates_aborted=False),
    Version((2, 1, 212), clear_keeps_totals=False, resume_keeps_totals=False, estimates_aborted=False),
    Version((2, 1, 277), clear_keeps_totals=False, resume_keeps_totals=True, estimates_aborted=False),
    Version((2, 1, 286), clear_keeps_totals=False, resume_keeps_totals=True, estimates_aborted=True),
)
NEWEST = VERSIONS[-1]


@lru_cache
def find_version(name: str | None) -> Version:
    numbers = version_numbers(name)
    if len(numbers) < 3 or not any(numbers):
        return NEWEST
    return max(version for version in VERSIONS if version.since <= numbers)
