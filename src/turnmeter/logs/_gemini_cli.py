"""Gemini CLI's chat files. Observed from 0.17.1 to 0.72.0.

Each request is a message of the type `gemini`, with `tokens`. Up to 0.38.2 a file is one JSON document. Later ones have
a header and a line for each message, which is written again when it changes. A message that a `$patch` removes was
billed all the same. A subagent has a file of its own, in a folder that is named after its session.

Compression has no counts. It writes a made-up user message, and then the kept history again, all at one time.
"""

import os
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from turnmeter import Caveat, InvocationUsage
from turnmeter.adapters.gemini_cli import normalize
from turnmeter.kit import Fields, as_time, dig, fields, items, text

from ._files import Unreadable, head, lines, parse_entry, raw_lines
from ._format import Log, LogFormat, folder_from
from ._prompts import Prompt, Prompts, by_session
from ._search import logs_beside


@dataclass(frozen=True, slots=True)
class GeminiLog(Log):
    subagent: str | None  # its id, in a subagent's file


class Kind(Enum):
    PROMPT = auto()
    TOOL_RESULT = auto()
    SUMMARY = auto()
    ANSWER = auto()
    DAMAGE = auto()


class Message(NamedTuple):
    kind: Kind
    time: str
    model: str | None = None
    tokens: Fields | None = None
    subagents: frozenset[str | None] = frozenset()


def _owns(line: Fields) -> bool:
    return "projectHash" in line and "sessionId" in line and "startTime" in line


def _identify(path: str, lines: Iterator[Fields]) -> GeminiLog:
    header = next(lines)
    own_id, began = text(header.get("sessionId")) or path, text(header.get("startTime")) or ""
    if header.get("kind") == "subagent":
        return GeminiLog(path, Path(path).absolute().parent.name, began, own_id)
    return GeminiLog(path, own_id, began, None)


def _identify_named(path: str) -> GeminiLog:
    header = _document(path) if _is_a_document(path) else next(filter(None, head(path)), None)
    if not header or not _owns(header):
        raise Unreadable("it does not start with a session's header")
    return _identify(path, iter([header]))


def _is_a_document(path: str) -> bool:
    return ".jsonl" not in os.path.basename(path)


def _document(path: str) -> Fields | None:
    return parse_entry(b"".join(raw_lines(path)))


def _sessions(found: list[GeminiLog], roots: Sequence[str]) -> list[list[GeminiLog]]:
    named = (log for log in found if log.path in roots and not log.subagent)
    folders = [os.path.join(os.path.dirname(log.path), log.session) for log in named]
    return by_session([*found, *logs_beside(folders, FORMAT, lambda name: True)])


def _entries(path: str) -> Iterator[Fields | Caveat]:
    if not _is_a_document(path):
        return lines(path, lambda line: line.startswith(b'{"$'))
    with suppress(Unreadable):
        if document := _document(path):
            return map(fields, items(document.get("messages")))
    return iter([Caveat.PARTIAL])  # it has changed since it was found


def _messages(logs: list[GeminiLog]) -> dict[str, Message]:
    """The last form of each message by its id, in the order in which they first came."""
    messages: dict[str, Message] = {}
    for log in logs:
        time = log.began
        for entry in _entries(log.path):
            if isinstance(entry, Caveat):
                messages[f"{log.path} {len(messages)}"] = Message(Kind.DAMAGE, time)
            elif (kind := _kind_of(entry)) and (message_id := text(entry.get("id"))):
                time = text(entry.get("timestamp")) or time
                if entry.get("tokens") or message_id not in messages:
                    launched = frozenset(text(fields(call).get("agentId")) for call in items(entry.get("toolCalls")))
                    tokens = dig(entry, "tokens") or None
                    messages[message_id] = Message(kind, time, text(entry.get("model")), tokens, launched)
    return messages


def _kind_of(entry: Fields) -> Kind | None:
    if entry.get("type") != "user":
        return Kind.ANSWER if entry.get("type") == "gemini" or entry.get("tokens") else None
    parts = [*map(fields, items(entry.get("content")))]
    said = text(entry.get("content")) or "".join(text(part.get("text")) or "" for part in parts)
    if any("functionResponse" in part for part in parts):
        return Kind.TOOL_RESULT
    if said.startswith("<session_context>"):
        return None
    return Kind.SUMMARY if "<state_snapshot>" in said else Kind.PROMPT


def _read(sessions: list[list[GeminiLog]]) -> Iterator[InvocationUsage]:
    for logs in sessions:
        prompts = Prompts("gemini-cli", logs[0].session, _project(logs[0]))
        main = _messages([log for log in logs if not log.subagent])
        starts = _read_main_agent(prompts, main, found={None, *(log.subagent for log in logs)})
        times = [time for time, _ in starts]
        for message in _messages([log for log in logs if log.subagent]).values():
            before = bisect_right(times, message.time)
            _count(starts[before - 1][1] if before else prompts.latest(as_time(message.time)), message)
        yield from prompts.records()


def _read_main_agent(
    prompts: Prompts, messages: dict[str, Message], found: set[str | None]
) -> list[tuple[str, Prompt]]:
    """Return each prompt with its time. `found` are the subagents whose files are there."""
    starts, compressed_at = [], None
    for message_id, message in messages.items():
        if message.kind is Kind.SUMMARY:
            compressed_at = message.time
        elif message.time == compressed_at and message.kind is not Kind.DAMAGE and not message.tokens:
            continue
        if message.kind is Kind.PROMPT:
            starts.append((message.time, prompts.start(as_time(message.time), message_id)))
        prompt = prompts.latest(as_time(message.time))
        if message.kind in (Kind.PROMPT, Kind.TOOL_RESULT, Kind.ANSWER):  # errors are not logged
            prompt.is_waiting = message.kind is not Kind.ANSWER
        if not message.subagents <= found:
            prompt.note(Caveat.PARTIAL, "tokens")
        _count(prompt, message)
    return starts


def _count(prompt: Prompt, message: Message) -> None:
    if message.kind is Kind.SUMMARY:
        prompt.note(Caveat.PARTIAL, "tokens")
    elif message.kind is Kind.DAMAGE:
        prompt.note(Caveat.APPROXIMATE, "tokens")
    elif message.kind is Kind.ANSWER:
        counts = message.tokens
        usage = counts and {**counts, "prompt": counts.get("input"), "candidates": counts.get("output")}
        prompt.add(prompt.read_tokens(normalize, usage), model=message.model, apart=True)


def _project(log: GeminiLog) -> str | None:
    """0.17.1 keeps only a hash of it."""
    with suppress(OSError, IndexError):
        marker = Path(log.path).absolute().parents[2 if log.subagent else 1] / ".project_root"
        return marker.read_text(encoding="utf-8-sig", errors="replace").strip()
    return None


FORMAT: LogFormat[GeminiLog] = LogFormat(
    harness="gemini-cli",
    home=lambda: folder_from("GEMINI_CLI_HOME", "~") / ".gemini",
    folders=("tmp/*/chats",),
    names=re.compile(r"session-\d{4}-\d\d-\d\dT\d\d-\d\d-\w+\.jsonl?(\.gz|\.zst)?$"),
    owns=_owns,
    identify=_identify,
    identify_named=_identify_named,
    sessions=_sessions,
    read=_read,
)
