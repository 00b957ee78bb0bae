"""OpenCode's SQLite database, which it may be writing to. Observed in 1.2.27, 1.19.6 and 2.2.5.

`tables` reads the sessions and messages of both major versions, and `credit` gives each message to its prompt.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from turnmeter import InvocationUsage
from turnmeter.kit import as_time

from .._database import snapshot, write_ahead_log
from .._files import Unreadable
from .._format import Log, LogFormat, folder_from
from .._prompts import each_once, uncounted_history
from .._search import lost
from .credit import Family
from .tables import Message, SessionRow, Tables


@dataclass(frozen=True, slots=True)
class Database(Log):
    def side_files(self) -> tuple[str, ...]:
        return (write_ahead_log(self.path),)


def _home() -> Path:
    data = folder_from("XDG_DATA_HOME", "~/.local/share") / "opencode"
    return data / os.environ.get("OPENCODE_DB", "")


def _read_database(log: Database) -> Iterator[InvocationUsage]:
    try:
        with snapshot(log.path) as database:
            yield from _read_tables(Tables(database))
    except Unreadable as error:
        yield lost("opencode", log.path, str(error))


def _read_tables(tables: Tables) -> Iterator[InvocationUsage]:
    """A fork starts with copies under new ids. They keep their times, which are before their session's."""
    times_of_originals: set[int] = set()
    last_copies: dict[SessionRow, int] = {}
    for sessions in _families(tables.sessions()):
        own: list[Message] = []
        for session in sessions:
            for message in tables.messages(session):
                if message.created >= session.created:
                    own.append(message)
                    times_of_originals.add(message.created)
                elif message.steps:
                    last_copies[session] = max(message.created, last_copies.get(session, 0))
        yield from Family(sessions).records(own)
    for fork, time in last_copies.items():
        if time not in times_of_originals:
            yield uncounted_history("opencode", fork.id, as_time(time), fork.directory)


def _families(sessions: list[SessionRow]) -> Iterator[list[SessionRow]]:
    """Each session that has no parent here, with its descendants. A parent is older than its children."""
    roots: dict[str | None, str] = {}
    families = defaultdict(list)
    for session in sessions:
        roots[session.id] = roots.get(session.parent_id, session.id)
        families[roots[session.id]].append(session)
    return iter(families.values())


FORMAT: LogFormat[Database] = LogFormat(
    harness="opencode",
    home=_home,
    variables=("OPENCODE_DB",),
    folders=("opencode*.db",),
    names=re.compile(r"opencode.*\.db$"),
    identify_named=lambda path: Database(path, "", ""),
    sessions=lambda databases, roots: [databases],  # Any two databases may be copies of one.
    read=each_once(_read_database),
)
