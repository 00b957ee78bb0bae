"""OpenCode's SQLite database, which it may be writing to. Observed in 1.2.27 and 1.19.6.

It has the server's sessions, messages and parts. Each request is a `step-finish` part. A subagent is a child session,
and its work goes to the prompt that was the latest when it was given its task. A fork starts with copies under new ids,
which are older than their session.
"""

import logging
import os
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from turnmeter import Caveat, InvocationUsage, Outcome
from turnmeter.adapters.opencode.usage import read_step
from turnmeter.kit import Fields, as_time, dig, fields, is_older, text

from ._files import parse_entry
from ._format import Log, LogFormat, folder_from
from ._prompts import Prompt, Prompts, each_once
from ._search import lost

logger = logging.getLogger("turnmeter")

_OLDEST_EXACT = (1, 3, 3)


class Session(NamedTuple):
    id: str
    parent_id: str | None
    directory: str
    version: str
    created: int


class Message(NamedTuple):
    created: int
    id: str
    session: Session
    info: Fields | None  # `None` if it is damaged


def _home() -> Path:
    data = folder_from("XDG_DATA_HOME", "~/.local/share") / "opencode"
    return data / os.environ.get("OPENCODE_DB", "")


def _read_database(log: Log) -> Iterator[InvocationUsage]:
    try:
        # Not `immutable`, and not a copy: the latest rows are only in the write-ahead log beside it.
        with closing(sqlite3.connect(f"{Path(log.path).absolute().as_uri()}?mode=ro", uri=True)) as database:
            database.execute("BEGIN")  # so that all rows are of one moment
            rows = database.execute("SELECT id, parent_id, directory, version, time_created FROM session ORDER BY 5, 1")
            for family in _families([Session(*row) for row in rows]):
                yield from _read_family(database, family)
    except sqlite3.Error as error:
        logger.warning("%r cannot be read: %s", log.path, error)
        yield lost("opencode", log.path)


def _families(sessions: list[Session]) -> Iterator[list[Session]]:
    """Each session that has no parent here, with its descendants. A parent is older than its children."""
    roots: dict[str | None, str] = {}
    families = defaultdict(list)
    for session in sessions:
        roots[session.id] = roots.get(session.parent_id, session.id)
        families[roots[session.id]].append(session)
    return iter(families.values())


def _messages(database: sqlite3.Connection, session: Session) -> Iterator[Message]:
    query = "SELECT time_created, id, CAST(data AS BLOB) FROM message WHERE session_id = ? AND time_created >= ?"
    for created, message_id, data in database.execute(query, (session.id, session.created)):
        yield Message(created, message_id, session, parse_entry(data))


def _parts(database: sqlite3.Connection, message: Message) -> list[Fields | None]:
    rows = database.execute("SELECT CAST(data AS BLOB) FROM part WHERE message_id = ? ORDER BY id", (message.id,))
    return [parse_entry(data) for (data,) in rows]


def _read_family(database: sqlite3.Connection, family: list[Session]) -> Iterator[InvocationUsage]:
    root, known = family[0], {session.id for session in family}
    prompts = Prompts("opencode", root.id, text(root.directory))
    owners: dict[str | None, Prompt] = {}  # of each message
    messages = [message for session in family for message in _messages(database, session)]
    for message in sorted(messages, key=attrgetter("created", "id")):
        stored_parts, at = _parts(database, message), as_time(message.created)
        info, parts, is_main = fields(message.info), [*filter(None, stored_parts)], message.session is root
        if is_main and _is_a_prompt(info, parts):
            prompt = prompts.start(at, message.id, unprompted=root.parent_id is not None)
            prompt.may_be_local = True  # one answer serves all the prompts that were queued
        else:
            prompt = owners.get(text(info.get("parentID"))) or prompts.latest(at)
        owners[message.id] = prompt
        is_damaged = None in (message.info, *stored_parts)
        if is_damaged or is_older(message.session.version, _OLDEST_EXACT):
            prompt.note(Caveat.APPROXIMATE)
        if info.get("role") == "assistant":
            _on_answer(prompt, message, info, parts, is_main=is_main)
        if not known.issuperset(_subagents_in(parts)):  # one has been deleted
            prompt.note(Caveat.PARTIAL)
    return prompts.records()


def _is_a_prompt(info: Fields, parts: list[Fields]) -> bool:
    """OpenCode makes up user messages too, around a compaction and for a subagent's result."""
    return info.get("role") == "user" and not all(part.get("synthetic") or part.get("auto") for part in parts)


def _on_answer(prompt: Prompt, message: Message, info: Fields, parts: list[Fields], *, is_main: bool) -> None:
    prompt.identify(message.id)  # as in the stream
    prompt.may_be_local = False
    steps = [part for part in parts if part.get("type") == "step-finish"]
    for step in steps:
        prompt.add(read_step(prompt, step), model=text(info.get("modelID")), cost=step.get("cost"), apart=True)
    error, ended_at = dig(info, "error").get("name"), as_time(dig(info, "time").get("completed"))
    was_cut = sum(part.get("type") == "step-start" for part in parts) > len(steps)
    if was_cut or error == "MessageAbortedError" or (dig(info, "tokens").get("output") and not steps):
        prompt.note(Caveat.PARTIAL)
    elif error:
        prompt.refuse()
    if is_main:
        prompt.describe(ended_at=ended_at)
        prompt.is_waiting = ended_at is None or info.get("finish") == "tool-calls"
        prompt.outcome = _outcome(error)


def _subagents_in(parts: list[Fields]) -> Iterator[str]:
    tasks = (dig(part, "state", "metadata") for part in parts if part.get("tool") in ("task", "subagent"))
    return filter(None, (text(task.get("sessionId")) for task in tasks))


def _outcome(error: object) -> Outcome:
    if error == "MessageAbortedError":
        return Outcome.CANCELLED
    return Outcome.FAILED if error else Outcome.COMPLETED


FORMAT: LogFormat[Log] = LogFormat(
    harness="opencode",
    home=_home,
    folders=("opencode*.db",),
    names=re.compile(r"opencode.*\.db$"),
    identify_named=lambda path: Log(path, "", ""),
    sessions=lambda databases, roots: [databases],  # any two may be copies
    read=each_once(_read_database),
)
