"""What a format of logs is written with: finding files, and reading the lines of them that matter."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from turnmeter import Caveat, InvocationUsage
from turnmeter.kit import Baseline, Fields, fields

from .._streams.lines import BrokenMessage, parse

logger = logging.getLogger("turnmeter")

_HEAD = 50  # lines in which a log has shown what it is
_BUFFER = 2**16
_WHOLE_ENDINGS = (b"}\n", b"}\r\n")


class Log(NamedTuple):
    path: Path
    harness: str
    began: str  # its first timestamp
    opening: Fields  # the ids that its format took from its first lines


class LogFormat(NamedTuple):
    """All that is known of one harness's logs. Nothing outside its module names the harness, but the list of these."""

    harness: str
    title: str
    folders: tuple[str, ...]
    """Those in its home that hold logs. A home has other JSON Lines beside them."""
    owns: Callable[[Fields], bool]
    """Whether only this harness's log can have the line."""
    identify: Callable[[Path, Iterable[Fields]], Log]
    """A file, from the first line that it owns and some that follow."""
    read: Callable[[list[Log], Path], Iterator[InvocationUsage]]
    """The records of its logs, which come oldest first, under the path that was asked for."""
    baseline: Callable[[Path, str], Baseline | None]
    """Where a process starts that resumes the session, if there is a log of it."""
    main_file: Callable[[Path], Path | None] = lambda path: None
    """The file with which this one is read, if it is not read by itself."""


def lines(path: Path, is_noise: Callable[[bytes], object]) -> Iterator[Fields | Caveat]:
    """Each line that is no noise, parsed. Damage is named in a warning, and yields the caveat that it calls for."""
    damage = None
    try:
        with path.open("rb", buffering=_BUFFER) as file:
            for line in file:
                if is_noise(line) and line.endswith(_WHOLE_ENDINGS):
                    continue
                entry = _parse(line)
                if isinstance(entry, dict):
                    yield entry
                elif line.strip():
                    is_last = not line.endswith(b"\n")
                    damage = damage or ("its last line is cut off" if is_last else "it has a broken line")
                    yield Caveat.PARTIAL if is_last else Caveat.APPROXIMATE
    except OSError as error:
        damage = error.strerror
        yield Caveat.PARTIAL
    if damage:
        logger.warning("%r is read in part: %s", str(path), damage)


def _parse(line: bytes) -> object:
    try:
        return parse(line)
    except BrokenMessage:
        return None


def head(path: Path) -> Iterator[Fields]:
    with path.open("rb") as file:
        yield from map(fields, map(_parse, islice(filter(bytes.strip, file), _HEAD)))


def jsonl_files(root: Path, log_folders: Iterable[str]) -> list[Path]:
    if not root.is_dir():
        return [root]

    def warn(error: OSError) -> None:
        logger.warning("%r is passed over: %s", error.filename, error.strerror)

    folders = [root / name for name in log_folders if (root / name).is_dir()] or [root]
    walked = (each for folder in folders for each in os.walk(folder, onerror=warn))
    return sorted(Path(folder, name) for folder, _, names in walked for name in names if name.endswith(".jsonl"))


def identify(path: Path, formats: Iterable[LogFormat]) -> Log | None:
    """What a file's first lines say that it is."""
    entries = head(path)
    for entry in entries:
        for format in formats:
            if format.owns(entry):
                return format.identify(path, chain([entry], entries))
    return None


def identify_all(paths: list[Path], formats: Sequence[LogFormat]) -> list[Log]:
    logs, titles = [], " or ".join(format.title for format in formats)
    for path in paths:
        try:
            if log := identify(path, formats):
                logs.append(log)
            else:
                logger.warning("%r is passed over: it is no log of %s", str(path), titles)
        except OSError as error:
            logger.warning("%r is passed over: %s", str(path), error.strerror)
    return sorted(logs, key=lambda log: log.began)
