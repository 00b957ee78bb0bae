"""The requests in `session-store.db`, which from 1.0.70 has a row for each.

`/rewind` and `/undo` cut prompts from the events and from the totals, and through the SDK they leave no mark there.
"""

import os
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from turnmeter import Caveat, InvocationUsage
from turnmeter.adapters.copilot import normalize
from turnmeter.kit import Fields, as_time, readable, text

from .._database import snapshot, tables_in
from .events import EventLog, size_of

_TABLE = "assistant_usage_events"
_REWOUND = "rewound-"  # The number of the prompt follows this in its id.
_USAGE = ("model", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


class Row(NamedTuple):
    turn: object  # the number of its prompt
    at: datetime | None
    usage: Fields


def stored_requests(path: str, session_id: str) -> list[Row]:
    """A session's requests, oldest first. It raises `Unreadable` for a database that is damaged."""
    if not os.path.exists(path):
        return []
    with snapshot(path) as database:
        if _TABLE not in tables_in(database):
            return []
        query = f"SELECT turn_index, created_at, {', '.join(_USAGE)} FROM {_TABLE} WHERE session_id = ? ORDER BY rowid"
        rows = database.execute(query, (session_id,)).fetchall()
    return [Row(turn, _time(created), dict(zip(_USAGE, usage, strict=True))) for turn, created, *usage in rows]


def _time(created: object) -> datetime | None:
    """The column's default is in UTC, and does not say so."""
    return as_time(created) or as_time(f"{created}Z")


def count_rewound(session: EventLog, rows: list[Row]) -> None:
    """Give a record to each prompt whose requests the events lack."""
    rewound = [row for row in rows if not _is_accounted_for(session, row)]
    for turn, group in groupby(rewound, attrgetter("turn")):
        requests = [*group]
        start = requests[0].at
        prompt = session.prompts.aside(start, session.id, f"{_REWOUND}{turn}", unprompted=False)
        prompt.identify(session.id, "rewound", start.isoformat() if start else None)
        for request in requests:
            prompt.add(prompt.read_tokens(normalize, request.usage), model=text(request.usage["model"]))
    if session.rewound_at and not rewound:
        session.prompts.aside(session.rewound_at, session.id, "rewound").note(Caveat.PARTIAL)


def is_rewound(record: InvocationUsage) -> bool:
    """The database lacks the id of a prompt's event, which its key was made from."""
    return record.invocation_id is not None and record.invocation_id.startswith(_REWOUND)


def _is_accounted_for(session: EventLog, row: Row) -> bool:
    """Each logged request accounts for one row, and is used up by it."""
    size = size_of(readable(normalize, row.usage))
    if session.logged[size] > 0:
        session.logged[size] -= 1
        return True
    if row.at is None or session.began is None or session.last_time is None:
        return False
    if row.at < session.began:  # The row is a fork's copy.
        return True
    if row.at > session.last_time and session.prompts.all:
        if session.prompts.latest().is_waiting:  # The row's event is still to come. Until then its prompt is `partial`.
            return True
    return any(start <= row.at <= end for start, end in session.summed)
