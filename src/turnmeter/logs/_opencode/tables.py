"""The sessions and messages in OpenCode's tables, in one shape for both major versions.

| Version | Sessions     | Messages          | A request                           |
|---------|--------------|-------------------|-------------------------------------|
| 1       | `session`    | `message`         | a `step-finish` in the table `part` |
| 2       | `session_v2` | `session_message` | a message with `tokens`             |

In version 1, `/undo` deletes messages and parts that were billed. The table `event` still has each form that they had.
An upgrade copies most old sessions to the new tables, under the same ids, and they go on there. The old tables stay.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from turnmeter import Outcome
from turnmeter.adapters.opencode.usage import SUBAGENT_TOOLS, outcome_of
from turnmeter.kit import Fields, dig, fields, items, text, version_numbers

from .._database import tables_in
from .._files import parse_entry

_SESSION = "id, parent_id, directory, version, time_created"
_TOTALS = "cost, tokens_input, tokens_output, tokens_reasoning, tokens_cache_read, tokens_cache_write"
_ENDS: dict[str | None, Outcome] = {"succeeded": Outcome.COMPLETED, "interrupted": Outcome.CANCELLED}


class SessionRow(NamedTuple):
    id: str
    parent_id: str | None
    directory: str | None
    version: str
    created: int
    totals: tuple[object, ...] | None = None  # its own spend, in the order of `_TOTALS`

    def totals_as_a_step(self) -> Fields | None:
        if self.totals is None:
            return None
        cost, input, output, reasoning, read, write = self.totals
        cache = {"read": read, "write": write}
        return {"cost": cost, "tokens": {"input": input, "output": output, "reasoning": reasoning, "cache": cache}}


class Kind(Enum):
    PROMPT = auto()
    ANSWER = auto()
    END = auto()  # of a prompt, in version 2
    LOST = auto()  # The message was undone, and nothing of it is left.
    OTHER = auto()


@dataclass(slots=True)
class Message:
    created: int
    id: str
    session: SessionRow
    kind: Kind = Kind.OTHER
    parent_id: str | None = None  # the user message that it answers
    model: str | None = None
    steps: list[Fields] = field(default_factory=list)  # each with `tokens` and `cost`
    lacks_a_request: bool = False
    outcome: Outcome = Outcome.COMPLETED
    completed: int | None = None
    calls_tools: bool = False
    subagents: set[str] = field(default_factory=set)  # the sessions that it gave a task
    is_damaged: bool = False


@dataclass(slots=True)
class _Stored:
    """A message of version 1. A row that is damaged is `None`."""

    created: int
    info: Fields | None
    parts: dict[str, Fields | None] = field(default_factory=dict)


class Tables:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._tables = tables_in(database)
        self._has_new = "session_v2" in self._tables  # `session_message` does not tell, since 1.17.3 has it already.
        self._has_old = "session" in self._tables or not self._has_new

    def sessions(self) -> list[SessionRow]:
        """All the sessions, oldest first."""
        found = {}
        if self._has_old:
            for row in self._database.execute(f"SELECT {_SESSION} FROM session"):
                found[row[0]] = SessionRow(*row)
        if self._has_new:
            for row in self._database.execute(f"SELECT {_SESSION}, {_TOTALS} FROM session_v2"):
                session = SessionRow(*row[:5])
                # The totals of a session that version 1 began hold a fork's copies too.
                began_in_version_2 = version_numbers(text(session.version)) >= (2,)
                if began_in_version_2:
                    session = session._replace(totals=row[5:])
                found[session.id] = session
        return sorted(found.values(), key=lambda session: (session.created, session.id))

    def messages(self, session: SessionRow) -> Iterable[Message]:
        """A session's messages. Where an upgrade has copied one, the old rows stand, since they have each request."""
        found: dict[str, Message] = {}
        if self._has_new:
            found.update((message.id, message) for message in self._new_messages(session))
        if self._has_old:
            found.update((message.id, message) for message in self._old_messages(session))
        return found.values()

    def _new_messages(self, session: SessionRow) -> Iterator[Message]:
        query = "SELECT time_created, id, type, CAST(data AS BLOB) FROM session_message WHERE session_id = ?"
        for created, message_id, kind, data in self._database.execute(query, (session.id,)):
            yield _new_message(Message(created, message_id, session), kind, parse_entry(data))

    def _old_messages(self, session: SessionRow) -> Iterator[Message]:
        removals = [*self._events(session, "message.removed"), *self._events(session, "message.part.removed")]
        undone = self._as_events_left_them(session) if removals else {}
        query = "SELECT time_created, id, CAST(data AS BLOB) FROM message WHERE session_id = ?"
        for created, message_id, data in self._database.execute(query, (session.id,)):
            stored = _Stored(created, parse_entry(data))
            if message_id in undone:  # The message is still there, but it may have lost its later parts.
                stored.parts = undone.pop(message_id).parts
            stored.parts.update(self._parts(message_id))
            yield _old_message(message_id, session, stored)
        for message_id, stored in undone.items():
            yield _old_message(message_id, session, stored)
        for removal in removals:
            is_a_message = "partID" not in removal
            # Some migrations empty the table `event`.
            if is_a_message and text(removal.get("messageID")) not in undone:
                yield Message(session.created, "undone", session, Kind.LOST)

    def _parts(self, message_id: str) -> Iterator[tuple[str, Fields | None]]:
        query = "SELECT id, CAST(data AS BLOB) FROM part WHERE message_id = ? ORDER BY id"
        return ((part_id, parse_entry(data)) for part_id, data in self._database.execute(query, (message_id,)))

    def _events(self, session: SessionRow, kind: str) -> Iterator[Fields]:
        if "event" not in self._tables:
            return
        query = "SELECT CAST(data AS BLOB) FROM event WHERE aggregate_id = ? AND type GLOB ? ORDER BY seq"
        for (data,) in self._database.execute(query, (session.id, f"{kind}.[0-9]*")):
            yield fields(parse_entry(data))

    def _as_events_left_them(self, session: SessionRow) -> dict[str, _Stored]:
        """The last form of each message and of its parts."""
        parts: defaultdict[str | None, dict[str, Fields | None]] = defaultdict(dict)
        for event in self._events(session, "message.part.updated"):
            part = dig(event, "part")
            parts[text(part.get("messageID"))][text(part.get("id")) or ""] = part
        messages = {}
        for event in self._events(session, "message.updated"):
            info = dig(event, "info")
            if message_id := text(info.get("id")):
                messages[message_id] = _Stored(_time(info, "created") or session.created, info, parts[message_id])
        return messages


def _old_message(message_id: str, session: SessionRow, stored: _Stored) -> Message:
    info, parts = fields(stored.info), [*filter(None, stored.parts.values())]
    message = Message(stored.created, message_id, session, parent_id=text(info.get("parentID")))
    message.is_damaged = stored.info is None or None in stored.parts.values()
    message.subagents = _subagents_in(parts, tool="tool", session="sessionId")
    if info.get("role") == "assistant":
        _read_old_answer(message, info, parts)
    elif info.get("role") == "user" and not all(map(_is_made_up, parts)):
        message.kind = Kind.PROMPT
    return message


def _is_made_up(part: Fields) -> bool:
    """OpenCode writes user messages too, around a compaction and for a subagent's result."""
    return bool(part.get("synthetic") or part.get("auto"))


def _read_old_answer(message: Message, info: Fields, parts: list[Fields]) -> None:
    message.kind = Kind.ANSWER
    message.model = text(info.get("modelID"))
    message.completed = _time(info, "completed")
    message.calls_tools = info.get("finish") == "tool-calls"
    message.steps = [part for part in parts if part.get("type") == "step-finish"]
    error = dig(info, "error")
    if error.get("name"):
        message.outcome = outcome_of(error)
    was_cut = sum(part.get("type") == "step-start" for part in parts) > len(message.steps)
    has_lost_its_step = bool(dig(info, "tokens").get("output")) and not message.steps
    message.lacks_a_request = was_cut or has_lost_its_step or message.outcome is Outcome.CANCELLED


def _new_message(message: Message, kind: str, data: Fields | None) -> Message:
    message.is_damaged = data is None
    data = fields(data)
    message.model = text(dig(data, "model").get("id"))
    if "tokens" in data:
        message.steps = [{"tokens": data["tokens"], "cost": data.get("cost")}]
    if kind == "user":
        message.kind = Kind.PROMPT
    elif kind == "idle":
        message.kind = Kind.END
        message.outcome = _ENDS.get(text(data.get("outcome")), Outcome.FAILED)
    elif kind == "compaction":
        message.lacks_a_request = not message.steps
    elif kind == "assistant":
        message.kind = Kind.ANSWER
        message.completed = _time(data, "completed")
        message.calls_tools = data.get("finish") == "tool-calls"
        message.subagents = _subagents_in(map(fields, items(data.get("content"))), tool="name", session="sessionID")
        message.outcome = Outcome.FAILED if data.get("error") else Outcome.COMPLETED
        # No failed request of this version was recorded, so it is not known which of them billed nothing.
        message.lacks_a_request = not message.steps or message.outcome is Outcome.FAILED
    return message


def _subagents_in(parts: Iterable[Fields], *, tool: str, session: str) -> set[str]:
    """`tool` and `session` are this version's names for those two fields."""
    tasks = (dig(part, "state", "metadata") for part in parts if part.get(tool) in SUBAGENT_TOOLS)
    return {child for task in tasks if (child := text(task.get(session)))}


def _time(data: Fields, name: str) -> int | None:
    time = dig(data, "time").get(name)
    return time if isinstance(time, int) else None
