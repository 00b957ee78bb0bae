"""From paths to records, over all the formats."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from glob import iglob
from os import PathLike
from pathlib import Path
from typing import Any

from turnmeter import InvocationUsage, UsageError

from ._format import Counterpart, Log, LogFormat
from ._formats import FORMATS
from ._search import Search

logger = logging.getLogger("turnmeter")

ReadSessions = Callable[[LogFormat[Any], list[list[Log]]], Iterator[InvocationUsage]]


def existing(path: str | PathLike[str]) -> str:
    root = Path(path).expanduser()
    if not root.exists():
        raise UsageError(f"{root}: no such file or folder")
    return str(root)


def default_folders() -> list[Path]:
    return [folder for format in FORMATS for folder in (format.home(), *format.other_homes())]


def existing_default_folders() -> list[str]:
    """A harness that is not installed is passed over, but not in silence if a variable says where it is."""
    for format in FORMATS:
        variable = next(filter(os.environ.get, format.variables), None)
        if variable and (fault := _fault_of_the_home(format)):
            words = "the logs of %s are left out: by %s they are in %r, which %s"
            logger.warning(words, format.harness, variable, str(format.home()), fault)
    return [str(folder) for folder in default_folders() if folder.exists()]


def _fault_of_the_home(format: LogFormat[Any]) -> str | None:
    home = format.home()
    if home.is_dir():
        patterns = [*format.folders, "**/*.jsonl*"]  # A variable may also name a folder inside or around a home.
        may_hold_logs = any(any(iglob(pattern, root_dir=home, recursive=True)) for pattern in patterns)
        return None if may_hold_logs else "holds none"
    if home.exists():
        return None
    if "," in str(home):
        return "does not exist. It takes one path, and no list"
    return "does not exist"


def read_all(roots: Sequence[str], since: date | None = None) -> Iterator[InvocationUsage]:
    search = search_all(roots, since)
    yield from read_found(search, roots, lambda format, sessions: format.read(sessions))


def search_all(
    roots: Sequence[str], since: date | None, is_wanted_otherwise: Callable[[str], bool] = lambda path: False
) -> Search:
    """With `since`, sessions that had ended well before that day may be left out."""
    search = Search(FORMATS, since=since, is_wanted_otherwise=is_wanted_otherwise)
    for root in roots:
        search.add(root)
    search.add_old_files_that_are_needed()
    return search


def read_found(search: Search, roots: Sequence[str], read: ReadSessions) -> Iterator[InvocationUsage]:
    for format in FORMATS:
        if logs := search.logs.pop(format.harness, None):
            yield from read(format, format.sessions(logs, roots))
    yield from search.losses


def named_after(session_id: str, format: LogFormat[Any], root: str) -> list[Any]:
    """The logs that have a session's id in their names, or the one file that `root` is."""
    search = Search(FORMATS, lambda name: session_id in name)
    search.add(root)
    return search.logs[format.harness]


def counterparts(harness: str, session_id: str, root: str) -> list[Counterpart]:
    """A session's prompts in its log. There are none if the log lacks it, or cannot add to that harness's stream."""
    format = next((format for format in FORMATS if format.harness == harness), None)
    if format is None or format.counterparts is None:
        return []
    own = [log for log in named_after(session_id, format, root) if log.session == session_id]
    sessions = format.sessions(own, [log.path for log in own])
    found = (each for session in sessions for each in format.counterparts(session))
    return [each for each in found if each.record.session_id == session_id]
