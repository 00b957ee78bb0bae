"""Reading the lines of a log that matter."""

import gzip
import io
import logging
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from turnmeter import Caveat
from turnmeter.kit import Fields

from .._extras import needs_extra
from .._streams.lines import BrokenMessage, parse
from ._format import L

logger = logging.getLogger("turnmeter")


COMPRESSED = (".gz", ".zst")
LONGEST_LINE = 64 * 2**20
LINE_TOO_LONG = "a line is longer than the limit of 64 MiB"
_HEAD = 50  # lines in which a log has shown what it is
_BUFFER = 2**16
_TAILS = (2**13, 2**17)  # bytes at a file's end, in which a date is looked for
_DAY = re.compile(rb'"timestamp": ?"(\d{4}-\d\d-\d\d)T')
_WHOLE_ENDINGS = (b"}\n", b"}\r\n")


class Unreadable(Exception):
    """A file cannot be read any further. The message says why."""


def require_a_file(path: str) -> None:
    """Opening a named pipe would wait for a writer, and a device may have no end."""
    if not os.path.isfile(path) and os.path.exists(path):
        raise Unreadable("it is not a regular file")


@contextmanager
def opened(path: str) -> Iterator[io.BufferedIOBase]:
    """A file's bytes, decompressed if its name calls for that. Any failure to read them is raised as `Unreadable`."""
    errors: tuple[type[Exception], ...] = (OSError, EOFError, ImportError, zlib.error)
    try:
        if path.endswith(".zst"):
            zstd = _zstd()
            errors += (zstd.ZstdError,)
            file: io.BufferedIOBase = zstd.open(path)
        elif path.endswith(".gz"):
            file = gzip.open(path)  # noqa: SIM115
        else:
            file = io.BufferedReader(io.FileIO(path), _BUFFER)
        with file:
            yield file
    except errors as error:
        raise Unreadable(getattr(error, "strerror", None) or str(error)) from None


def raw_lines(path: str) -> Iterator[bytes]:
    require_a_file(path)
    with opened(path) as file:
        while line := file.readline(LONGEST_LINE + 1):
            if len(line) > LONGEST_LINE:
                raise Unreadable(LINE_TOO_LONG)
            yield line


def small_file(path: str) -> bytes:
    """All of a side file, or nothing if it cannot be read."""
    with suppress(Unreadable):
        return b"".join(raw_lines(path))
    return b""


def _zstd() -> Any:
    with needs_extra("zstd"):
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
    return zstd


def lines(path: str, is_noise: Callable[[bytes], object], *, quietly: bool = False) -> Iterator[Fields | Caveat]:
    """Each line that is no noise, parsed. Damage is named in a warning, and yields the caveat that it calls for."""
    damage = None
    try:
        for line in raw_lines(path):
            if is_noise(line) and line.endswith(_WHOLE_ENDINGS):
                continue
            entry = parse_entry(line)
            if entry is not None:
                yield entry
            elif line.isspace():
                continue
            elif line.endswith(b"\n"):
                damage = "it has a broken line"
                yield Caveat.APPROXIMATE
            else:
                damage = damage or "its last line is cut off"
                yield Caveat.PARTIAL
    except Unreadable as error:
        damage = str(error)
        yield Caveat.PARTIAL
    if damage and not quietly:
        logger.warning("%r is read in part: %s", path, damage)


def parse_entry(line: bytes) -> Fields | None:
    try:
        entry = parse(line)
    except BrokenMessage:
        return None
    return entry if isinstance(entry, dict) else None


def head(path: str) -> Iterator[Fields | None]:
    """A file's first lines, parsed. A line that is no JSON object is `None`."""
    return map(parse_entry, islice(filter(bytes.strip, raw_lines(path)), _HEAD))


def last_day(path: str) -> str | None:
    """The latest date near the end of a file of JSON Lines. The file's own date is reset by archives."""
    if not path.endswith(".jsonl") or not os.path.isfile(path):
        return None
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        for tail in _TAILS:
            file.seek(max(size - tail, 0))
            if days := _DAY.findall(file.read(tail)):
                return str(max(days).decode())
    return None


def without_copies(logs: Iterable[L]) -> list[L]:
    """The files in order of time, less each one that is a copy of another or of another's start."""
    kept: dict[str, list[L]] = {}
    for log in logs:
        alike = kept.setdefault(log.began, [])
        if not any(_is_start_of(log.path, other.path) for other in alike):
            alike[:] = [other for other in alike if not _is_start_of(other.path, log.path)]
            alike.append(log)
    return [log for began in sorted(kept) for log in kept[began]]


def _is_start_of(short: str, long: str) -> bool:
    others = _bare_lines(long)
    try:
        return all(next(others, b"").startswith(line) for line in _bare_lines(short))
    except Unreadable:
        return False


def _bare_lines(path: str) -> Iterator[bytes]:
    return filter(None, (line.removeprefix(b"\xef\xbb\xbf").strip() for line in raw_lines(path)))
