"""Remembers what reading a session gave, so that a report reads only the sessions that have changed.

An entry is the result of reading some files with this very code. It is sealed with the sizes and times of all those
files and of the code, and is used only while its seal fits. So nothing has to be invalidated, and damage is a miss.

Where a format's sessions may be tied, as a fork is to its source, each is first read alone. Those that turn out to be
tied are then read again together, so that each request counts once. Either reading is an entry.
"""

import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from .._values.records import InvocationUsage
from ..logs._format import Log, LogFormat, absolute_folder
from ..logs._ties import Ties, tied_groups

logger = logging.getLogger("turnmeter")

_KEPT_UNUSED = 30 * 24 * 3600  # seconds
# A database can change and keep its size, and some disks tell the time only to two seconds.
_AT_REST_AFTER = 2
_ENTRY = TypeAdapter(tuple[list[InvocationUsage], tuple[list[int], list[int], list[int]]])


class _Reading(NamedTuple):
    records: list[InvocationUsage]
    ties: Ties
    warnings: list[logging.LogRecord]


class _Stamp(NamedTuple):
    """What changes when a file does. A copy can set `modified` back, but not `changed`."""

    inode: int = 0
    size: int = 0
    modified: float = 0
    changed: float = 0


class Cache:
    """With no folder it keeps nothing, and reads in just the same way. `on_progress` gets counts of records."""

    def __init__(self, folder: Path | None, on_progress: Callable[[int], None]) -> None:
        self._on_progress = on_progress
        self._entries: _Entries | None = None
        # A zipped or frozen program has no source files, so an upgrade would go unnoticed.
        if folder and (code := _stamps_of_the_code()):
            self._entries = _Entries(folder, code)

    def read(self, format: LogFormat[Any], sessions: list[list[Log]]) -> Iterator[InvocationUsage]:
        for reading in self._readings(format, sessions):
            for warning in reading.warnings:
                logger.handle(warning)
            yield from reading.records

    def _readings(self, format: LogFormat[Any], sessions: list[list[Log]]) -> Iterator[_Reading]:
        if format.is_read_at_once:
            reading = self._reading(format, sessions)
            self._on_progress(len(reading.records))
            yield reading
            return
        alone = []
        for session in sessions:
            alone.append(self._reading(format, [session]))
            self._on_progress(len(alone[-1].records))
        for group in tied_groups([reading.ties for reading in alone]):
            if len(group) == 1:
                yield alone[group[0]]
            else:
                yield self._reading(format, [sessions[index] for index in group])

    def _reading(self, format: LogFormat[Any], sessions: list[list[Log]]) -> _Reading:
        if self._entries is None:
            return _read_files(format, sessions)
        # A group that gains a session keeps its name, so that its new entry replaces the old one.
        name = _digest((str(Path(sessions[0][0].path).absolute()), len(sessions) > 1))
        # The stamps are taken first, so that a file that grows while it is read is read again next time.
        stamps = [_stamp(path) for path in _files_of(sessions)]
        is_at_rest = all(abs(time.time() - stamp.modified) > _AT_REST_AFTER for stamp in stamps)
        inputs = _digest((sessions, stamps))
        if kept := self._entries.load(name, inputs):
            return kept
        reading = _read_files(format, sessions)
        if is_at_rest and not reading.warnings:  # The cause of a warning may pass, and must be named in each run.
            self._entries.store(name, inputs, reading)
        return reading


class _Entries:
    """A folder with a file for each entry: its seal on one line, and then its JSON. No failure is an error."""

    def __init__(self, folder: Path, code: list[_Stamp]) -> None:
        self._folder = folder
        self._code = _digest(code)
        self._is_prepared = False

    def load(self, name: str, inputs: str) -> _Reading | None:
        path = self._folder / name
        try:
            seal, _, body = path.read_bytes().partition(b"\n")
            if seal != self._seal(inputs, body):
                return None
            path.touch(0o600)  # Its time is that of its last use.
        except OSError:
            return None
        records, ties = _ENTRY.validate_json(body)
        return _Reading(records, Ties(*ties), [])

    def store(self, name: str, inputs: str, reading: _Reading) -> None:
        with suppress(OSError, ValueError):  # The disk may be full or read-only, and an id may not be Unicode.
            ids, launched, continues = map(list, reading.ties)
            body = _ENTRY.dump_json((reading.records, (ids, launched, continues)))
            self._prepare()
            self._write(name, self._seal(inputs, body) + b"\n" + body)

    def _write(self, name: str, content: bytes) -> None:
        descriptor, draft = tempfile.mkstemp(dir=self._folder)  # Only its owner can read such a file.
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
            Path(draft).replace(self._folder / name)
        except BaseException:  # A full disk or a signal must leave no draft behind.
            Path(draft).unlink(missing_ok=True)
            raise

    def _seal(self, inputs: str, body: bytes) -> bytes:
        return blake2b(body, key=(self._code + inputs).encode(), digest_size=16).hexdigest().encode()

    def _prepare(self) -> None:
        """Before the first write, make the folder and delete the entries that are long out of use."""
        if self._is_prepared:
            return
        self._is_prepared = True
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path in self._folder.iterdir():
            with suppress(OSError):  # Another command may be doing the same.
                if path.stat().st_mtime < time.time() - _KEPT_UNUSED:
                    path.unlink()


def default_folder() -> Path | None:
    """There is none for a user who has no home folder."""
    for folder in absolute_folder(os.environ.get("XDG_CACHE_HOME")) + absolute_folder("~/.cache"):
        return folder / "turnmeter" / "sessions"
    return None


def _read_files(format: LogFormat[Any], sessions: list[list[Log]]) -> _Reading:
    with _held_warnings() as warnings:
        if format.read_with_ties:
            records, ties = format.read_with_ties(sessions)
        else:
            records, ties = [*format.read(sessions)], Ties()
    return _Reading(records, ties, warnings)


def _files_of(sessions: list[list[Log]]) -> Iterator[str]:
    for session in sessions:
        for log in session:
            yield log.path
            yield from log.side_files()


def _stamps_of_the_code() -> list[_Stamp]:
    package = Path(__file__).parents[1]
    return sorted(map(_stamp, package.rglob("*.py")))


def _stamp(path: str | Path) -> _Stamp:
    try:
        stat = os.stat(path)  # noqa: PTH116
    except OSError:
        return _Stamp()
    return _Stamp(stat.st_ino, stat.st_size, stat.st_mtime, stat.st_ctime)


def _digest(value: object) -> str:
    return blake2b(ascii(value).encode(), digest_size=16).hexdigest()


@contextmanager
def _held_warnings() -> Iterator[list[logging.LogRecord]]:
    """Hold warnings back, so that a session that is read twice warns only once."""
    held: list[logging.LogRecord] = []

    def hold(warning: logging.LogRecord) -> bool:
        held.append(warning)
        return False

    logger.addFilter(hold)
    try:
        yield held
    finally:
        logger.removeFilter(hold)
