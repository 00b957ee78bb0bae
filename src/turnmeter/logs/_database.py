"""Reading a SQLite database that its harness may be writing to."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ._files import Unreadable, require_a_file

_WRITE_AHEAD_MODE = b"\2"  # in byte 18 of the file


def write_ahead_log(path: str) -> str:
    """The file beside a database that has its latest rows. SQLite follows a link before it looks for that."""
    return f"{os.path.realpath(path)}-wal"


@contextmanager
def snapshot(path: str) -> Iterator[sqlite3.Connection]:
    """A read-only connection whose rows are all of one moment. Any failure is raised as `Unreadable`."""
    require_a_file(path)
    try:
        with closing(sqlite3.connect(_uri(path), uri=True)) as database:
            database.execute("BEGIN")
            yield database
    except (sqlite3.Error, OSError) as error:
        raise Unreadable(getattr(error, "strerror", None) or str(error)) from None


def tables_in(database: sqlite3.Connection) -> set[str]:
    return {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def _uri(path: str) -> str:
    uri = Path(path).absolute().as_uri()
    uri = re.sub("^file://(?!/)", "file:////", uri)  # SQLite takes a UNC path only with its server in the path.
    if _is_at_rest(path):  # Even a read-only connection would leave two more files beside it.
        return f"{uri}?immutable=1"
    return f"{uri}?mode=ro"


def _is_at_rest(path: str) -> bool:
    """Whether a database in write-ahead mode is whole in one file, as it is while no process has it open."""
    if os.path.exists(write_ahead_log(path)):
        return False
    with open(path, "rb") as file:
        return file.read(19)[18:] == _WRITE_AHEAD_MODE
