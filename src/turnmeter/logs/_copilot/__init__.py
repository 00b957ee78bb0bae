"""Copilot CLI's `events.jsonl`, and the `session-store.db` of its home. Observed from 1.0.10 to 1.0.102.

`events` reads the first, and `store` takes from the second the requests that a rewind has cut from the events. A fork
starts with copies that keep their ids, and are older than its `startTime`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from turnmeter import InvocationUsage
from turnmeter.kit import Fields, dig, text

from .._database import write_ahead_log
from .._files import Unreadable, head
from .._format import Log, LogFormat, folder_from
from .._prompts import by_session, each_once
from .._search import lost
from .events import EventLog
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
    events = [*filter(None, opening)]
    folder = Path(path).absolute().parent.parent
    store = str(folder.parent / "session-store.db") if folder.name == _FOLDER else None
    if not (opening and opening[0] and _is_a_start(opening[0])) or any(map(_is_only_in_a_stream, events)):
        if store and opening:
            raise Unreadable("its first line, which names the session, is missing")
        return None
    start = dig(events[0], "data")
    session, began = text(start.get("sessionId")) or path, text(start.get("startTime")) or ""
    prompt = next((event for event in events if event.get("type") == "user.message"), {})
    if (text(prompt.get("timestamp")) or began) < began:
        return CopilotLog(path, session, began, store, source=text(prompt.get("id")))
    return CopilotLog(path, session, began, store, alias=text(prompt.get("id")))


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
