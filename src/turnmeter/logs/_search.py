"""Finding the logs under some paths, each once, and telling which format each is in."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from glob import iglob
from itertools import chain
from typing import Any

from turnmeter import Caveat, InvocationUsage, Outcome
from turnmeter.kit import Fields

from ._files import COMPRESSED, Unreadable, head, last_day
from ._format import UUID, L, LogFormat

logger = logging.getLogger("turnmeter")


_UUID = re.compile(UUID)
_JSON_LINES = (".jsonl", *(f".jsonl{ending}" for ending in COMPRESSED))


class Search:
    """Gathers `logs` by harness, and a record in `losses` for each file or folder that cannot be read.

    A file that is no log is named in a warning, unless `is_wanted_otherwise`. Then it is among the `others`.
    """

    def __init__(
        self,
        formats: Sequence[LogFormat[Any]],
        wants: Callable[[str], bool] = lambda name: True,
        *,
        since: date | None = None,
        is_wanted_otherwise: Callable[[str], bool] = lambda path: False,
    ) -> None:
        self.logs: defaultdict[str, list[Any]] = defaultdict(list)
        self.losses: list[InvocationUsage] = []
        self.others: list[str] = []
        self._is_wanted_otherwise = is_wanted_otherwise
        self._formats = formats
        self._wants = wants
        self._first_day = _first_day_to_read(since) if since else None
        self._old: dict[str, set[str]] = {}  # each path, with what a log may need it by
        # These are real paths, since links and overlapping paths lead to one place twice.
        self._visited: set[str] = set()
        self._folder_patterns = {pattern for format in formats for pattern in format.folders}

    def add(self, path: str) -> None:
        if os.path.isdir(path):
            self._add_folder(path, os.path.realpath(path), may_be_a_home=True)
        else:
            self._add_file(path, os.path.realpath(path))

    def add_old_files_that_are_needed(self) -> None:
        """A recent session is read whole, and a fork beside its source."""
        while self._old:
            needed = {each for logs in self.logs.values() for log in logs for each in log.needs()}
            wanted = [path for path, names in self._old.items() if not needed.isdisjoint(names)]
            if not wanted:
                return
            for path in wanted:
                del self._old[path]
                self._identify(path)

    def _add_folder(self, folder: str, real: str, *, may_be_a_home: bool) -> None:
        if real in self._visited:
            return
        self._visited.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            self._lose(folder, error.strerror or "")
            return
        log_folders = self._log_folders(folder) if may_be_a_home else set()
        is_a_home = bool(log_folders)
        for entry in entries:
            is_link = entry.is_symlink()
            if is_link:
                target = os.path.realpath(entry.path)
                is_a_folder = os.path.isdir(target)
            else:
                target = f"{real}{os.sep}{entry.name}"
                is_a_folder = entry.is_dir()
            if entry.name in log_folders:
                self._add_folder(entry.path, target, may_be_a_home=False)
            elif is_a_folder:
                # The rest of a home holds plug-ins and checkouts, whose JSON Lines are nobody's spend.
                if not is_a_home or self._log_folders(entry.path):
                    self._add_folder(entry.path, target, may_be_a_home=may_be_a_home)
            elif self._may_be_a_log(entry.name):
                self._add_file(entry.path, target, quietly=is_a_home)
            elif is_link and not may_be_a_home:  # Among the logs, a broken link may have led to a folder of them.
                if not os.path.exists(target):
                    self._lose(entry.path, "it links to nothing")

    def _log_folders(self, folder: str) -> set[str]:
        """The names of the folders that hold logs, if this is a harness's home."""
        found = (pattern for pattern in self._folder_patterns if any(iglob(pattern, root_dir=folder)))
        return {pattern.partition("/")[0] for pattern in found}

    def _may_be_a_log(self, name: str) -> bool:
        is_named_as_one = name.endswith(_JSON_LINES) or any(format.names.match(name) for format in self._formats)
        return is_named_as_one and self._wants(name)

    def _add_file(self, path: str, real: str, *, quietly: bool = False) -> None:
        if real in self._visited:
            return
        self._visited.add(real)
        if self._is_old(path):
            self._old[path] = {os.path.dirname(path), *_UUID.findall(path)}
        else:
            self._identify(path, quietly=quietly)

    def _is_old(self, path: str) -> bool:
        """Whether a file is known to have ended before the first day that is wanted."""
        if self._first_day is None:
            return False
        day = last_day(path)
        return day is not None and day < self._first_day

    def _identify(self, path: str, *, quietly: bool = False) -> None:
        try:
            format, log = identify(path, self._formats)
        except Unreadable as error:
            if self._is_wanted_otherwise(path):
                self.others.append(path)
            else:
                self._lose(path, str(error))
            return
        if format:
            if log:
                self.logs[format.harness].append(log)
        elif self._is_wanted_otherwise(path):
            self.others.append(path)
        elif not quietly:
            logger.warning("%r is passed over: it is no harness's log", path)

    def _lose(self, path: str, cause: str) -> None:
        format = _format_by_name(path, self._formats)
        self.losses.append(lost(format.harness if format else "unknown", path, cause))


def _first_day_to_read(since: date) -> str:
    """Two days are allowed for the time zone, and for lines that are a little out of order."""
    return date.fromordinal(max(since.toordinal() - 2, 1)).isoformat()


def lost(harness: str, path: str, cause: str) -> InvocationUsage:
    """Warn of a log that cannot be read, and give the record that keeps every sum over it from being exact."""
    logger.warning("%r cannot be read: %s", path, cause)
    name = os.path.basename(path).encode(errors="replace").decode()
    return InvocationUsage(
        harness=harness,
        key=f"{harness}:unread:{name}",
        outcome=Outcome.UNFINISHED,
        unprompted=True,
        tokens_caveat=Caveat.PARTIAL,
        cost_caveat=Caveat.PARTIAL,
    )


def identify(path: str, formats: Sequence[LogFormat[L]]) -> tuple[LogFormat[L] | None, L | None]:
    """A file's format, and what its first lines say of it. It raises `Unreadable` for what may be a damaged log."""
    named = _format_by_name(path, formats)
    if named and named.identify_named:
        if log := named.identify_named(path):
            return named, log
        named = None  # Another tool's file has the same name.
    entries = head(path)
    is_empty = True
    is_json = False
    for entry in entries:
        is_first = is_empty
        is_empty = False
        is_json |= entry is not None
        if not entry:
            continue
        if is_first and (found := _by_its_start(path, entry, formats)):
            return found
        for format in formats:
            if format.owns(entry):
                return format, format.identify(path, chain([entry], filter(None, entries)))
    if is_empty:
        return named, None
    if not is_json:
        raise Unreadable("it is not JSON Lines in UTF-8")
    if named:
        raise Unreadable(f"it has no line that is known from the logs of {named.harness}")
    return None, None


def _by_its_start(path: str, first: Fields, formats: Sequence[LogFormat[L]]) -> tuple[LogFormat[L], L] | None:
    for format in formats:
        if format.identify_named and format.may_start_with(first):
            if log := format.identify_named(path):
                return format, log
    return None


def _format_by_name(path: str, formats: Sequence[LogFormat[L]]) -> LogFormat[L] | None:
    name = os.path.basename(path)
    for format in formats:
        if format.names.match(name):
            return format
    if name.endswith(_JSON_LINES):
        return None
    for format in formats:
        if str(format.home()) == path:  # A variable such as `OPENCODE_DB` may name one file.
            return format
    return None


def logs_beside(paths: Iterable[str], format: LogFormat[L], wants: Callable[[str], bool]) -> Iterator[L]:
    """The logs under paths that nobody asked for, where a session's other files may be."""
    search = Search([format], wants)
    for path in paths:
        if os.path.exists(path):
            search.add(path)
    return iter(search.logs[format.harness])
