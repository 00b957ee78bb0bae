"""Copilot CLI's `events.jsonl`, and the `session-store.db` of its home. Observed from 1.0.10 to 1.0.102.

`events` reads the first, and `store` takes from the second the requests that a rewind has cut from the events. A fork
starts with copies that keep their ids, and are older than its `startTime`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from turnmeter import InvocationUsage
from turnmeter.kit import Fields, dig, fields, text

from .._database import write_ahead_log
from .._files import Unreadable, head
from .._format import Log, LogFormat, folder_from
from .._prompts import by_session, each_once
from .._search import lost
from .events import EventLog, is_a_copy
from .store import count_rewound, is_rewound, stored_requests

_FOLDER = "session-state"


@dataclass(frozen=True, slots=True)
class CopilotLog(Log):
    store: str | None  # where its home has that database, if it lies in a home

    def side_files(self) -> tuple[str, ...]:
        return (self.store, write_ahead_log(self.store)) if self.store else ()


def _is_a_start(event: Fields) -> bool:
    return event.get("type") == "session.start"


def _is_only_in_a_stream(event: Fields) -> bool:
    return bool(event.get("ephemeral")) or event.get("type") == "assistant.usage"


def _identify(path: str) -> CopilotLog | None:
    """Other tools keep the file under other names, and a stream that was saved starts just as it does."""
    opening = [*head(path)]
    if not opening:
        return None
    store = _store_of(path)
    events = [event for event in opening if event]
    is_a_stream = any(_is_only_in_a_stream(event) for event in events)
    if is_a_stream or not _is_a_start(fields(opening[0])):
        if store:  # The file lies in Copilot's home, so it is a damaged log.
            raise Unreadable("its first line, which names the session, is missing")
        return None
    start = dig(events[0], "data")
    session = text(start.get("sessionId")) or path
    began = text(start.get("startTime")) or ""
    # A fork does not name its source, but the two share the id of their first prompt.
    prompt = next((event for event in events if event.get("type") == "user.message"), {})
    if is_a_copy(prompt, began):
        return CopilotLog(path, session, began, store, source=text(prompt.get("id")))
    return CopilotLog(path, session, began, store, alias=text(prompt.get("id")))


def _store_of(path: str) -> str | None:
    folder = Path(path).absolute().parent.parent
    if folder.name != _FOLDER:
        return None
    return str(folder.parent / "session-store.db")


def _read_file(log: CopilotLog) -> Iterator[InvocationUsage]:
    # The database is read first, so that the events have caught up with it in a session that is running.
    rows = []
    if log.store:
        try:
            rows = stored_requests(log.store, log.session)
        except Unreadable as error:
            yield lost("copilot", log.store, str(error))
    session = EventLog(log)
    session.read()
    count_rewound(session, rows)
    yield from session.prompts.records()


FORMAT: LogFormat[CopilotLog] = LogFormat(
    harness="copilot",
    home=lambda: folder_from("COPILOT_HOME", "~/.copilot"),
    variables=("COPILOT_HOME",),
    folders=(_FOLDER,),
    names=re.compile(r"events\.jsonl(\.gz|\.zst)?$"),
    identify_named=_identify,
    may_start_with=_is_a_start,
    sessions=by_session,
    read=each_once(_read_file),
    is_restored=is_rewound,
)
