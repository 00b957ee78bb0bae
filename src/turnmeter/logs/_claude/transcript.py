"""One of Claude Code's transcripts, as the events that bear on spend. Observed in 2.1.81 and 2.1.358.

Times stay the log's own text, which sorts as they do.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

from turnmeter import Caveat, Outcome, TokenUsage
from turnmeter.adapters.claude.usage import api_tokens, service_tier
from turnmeter.kit import Fields, fields, items, text

from .._files import lines

_TASK_ID = re.compile("<task-id>(.*?)</task-id>")
_OUTPUT = ("<local-command-", "<bash-stdout>", "<bash-stderr>")
_NO_PROMPT = ("isMeta", "isCompactSummary", "noCommandRan", "isSidechain")
_NOISE = re.compile(
    rb"""\{"type":\ ?"(?:api-request-|last-prompt|file-history|atis-latch|tools-used)
    | \{"parentUuid":[^,]*+,\ ?"isSidechain":\ ?\w++,\ ?(?:"type":\ ?"(?:attachment|progress)"|"attachment")""",
    re.VERBOSE,
)


class Kind(Enum):
    PROMPT = auto()  # its value is the line's session, uuid, and whether no user sent it
    NOTICE = auto()  # a task's id: the turn that follows belongs to the invocation that launched it
    LAUNCH = auto()  # the id of a tool call, a background shell or a resumed subagent
    WEB_TOOL = auto()  # its name: it makes a request that has no line
    ATTEMPT = auto()  # an id: a request begins
    REFUSAL = auto()  # the ids of the attempts that it covers
    RESPONSE = auto()  # a `Response`
    COMPACTION = auto()  # 1 for its boundary, and -1 for its request
    OUTCOME = auto()
    CAVEAT = auto()
    COPY = auto()  # history from another session, and whether this one's totals go on from that one's
    TOTALS = auto()  # a `cost-state` line


@dataclass(slots=True)
class Event:
    time: str
    kind: Kind
    value: Any
    agent: str | None = None


@dataclass(slots=True)
class Response:
    id: str | None
    model: str | None
    tokens: TokenUsage | None
    stop_reason: str | None  # without one, its output is a placeholder
    tier: str | None = None
    is_compaction: bool = False


class Transcript:
    """Iterates over the events of a session's file, or of a subagent's."""

    def __init__(self, path: Path, agent: str | None = None) -> None:
        self._path = path
        self._agent = agent
        self._events: list[Event] = []
        self._time = ""
        self._forked_at: str | None = None
        self._response: Fields | None = None  # each block repeats it, and only the last has the final usage
        self._attempts: list[str] = []
        self._compacted_by_hand = False

    def __iter__(self) -> Iterator[Event]:
        for line in lines(self._path, self._is_noise):
            if isinstance(line, Caveat):
                self._emit(Kind.CAVEAT, line)
            else:
                self._read(line)
            if self._events:
                yield from self._events
                self._events.clear()
        self._end_response()
        yield from self._events

    def _is_noise(self, line: bytes) -> bool:
        if _NOISE.match(line):
            return True
        if line.startswith(b'{"type":"queue-operation"'):  # it matters only as a file's first line
            return self._forked_at is not None
        if b'"tool_use_id":' in line[:400]:  # a tool's result matters only if it names a task
            return b'"backgroundTaskId"' not in line and b'"resumedAgentId"' not in line
        return False

    def _emit(self, kind: Kind, value: object) -> None:
        self._events.append(Event(self._time, kind, value, self._agent))

    def _read(self, line: Fields) -> None:
        kind, time = line.get("type"), text(line.get("timestamp"))
        if time and self._forked_at is None:  # a headless fork opens with its own line, and older ones are copies
            self._forked_at = time if kind == "queue-operation" else ""
        is_anothers = line.get("requestSessionId") not in (None, line.get("sessionId"))
        if "forkedFrom" in line or (time and self._forked_at and time < self._forked_at) or is_anothers:
            self._emit(Kind.COPY, "forkedFrom" not in line)
        elif kind == "assistant":
            self._on_assistant(line, time)
        elif kind in ("user", "system", "api-request", "cost-state"):
            if kind != "user" or "toolUseResult" not in line:  # a tool may run between the blocks of a response
                self._end_response()
            self._time = time or self._time
            self._on_other(kind, line)

    def _on_other(self, kind: object, line: Fields) -> None:
        if kind == "user":
            self._on_user(line)
        elif kind == "cost-state":
            self._emit(Kind.TOTALS, line)
        elif kind == "api-request":
            self._attempts.append(text(line.get("id")) or "")
            self._emit(Kind.ATTEMPT, self._attempts[-1])
        elif line.get("subtype") == "api_error" and fields(line.get("error")).get("status"):
            self._refuse()
        elif line.get("subtype") == "api_error":  # the connection dropped
            self._emit(Kind.CAVEAT, Caveat.PARTIAL)
        elif line.get("subtype") == "compact_boundary":
            # The line of `/compact` follows its boundary.
            self._compacted_by_hand = fields(line.get("compactMetadata")).get("trigger") == "manual"
            if not self._compacted_by_hand:
                self._emit(Kind.COMPACTION, 1)

    def _on_user(self, line: Fields) -> None:
        result = fields(line.get("toolUseResult"))
        for name in ("backgroundTaskId", "resumedAgentId"):
            if task := text(result.get(name)):
                self._emit(Kind.LAUNCH, task)
        words = _first_words(fields(line.get("message")).get("content"))
        if words is None or words.startswith(_OUTPUT):
            return
        if words.startswith("[Request interrupted by user"):
            self._emit(Kind.OUTCOME, Outcome.CANCELLED)
            if "for tool use]" not in words:
                self._emit(Kind.CAVEAT, Caveat.PARTIAL)
        elif not (self._agent or any(map(line.get, _NO_PROMPT))):
            self._on_prompt(line, words)

    def _on_prompt(self, line: Fields, words: str) -> None:
        self._attempts.clear()
        is_notice = words.startswith("<task-notification>")
        unprompted = is_notice or fields(line.get("origin")).get("kind") not in (None, "human")
        self._emit(Kind.PROMPT, (text(line.get("sessionId")), text(line.get("uuid")), unprompted))
        if is_notice and (task := _TASK_ID.search(words)):
            self._emit(Kind.NOTICE, task[1])
        if self._compacted_by_hand:
            self._compacted_by_hand = False
            self._emit(Kind.COMPACTION, 1)
            self._emit(Kind.OUTCOME, Outcome.COMPLETED)

    def _on_assistant(self, line: Fields, time: str | None) -> None:
        message = fields(line.get("message"))
        if self._response and fields(self._response.get("message")).get("id") != message.get("id"):
            self._end_response()
        self._time = time or self._time
        if message.get("model") == "<synthetic>":
            if line.get("apiErrorStatus"):
                self._refuse()
            if line.get("isApiErrorMessage"):
                self._emit(Kind.OUTCOME, Outcome.FAILED)
            return
        self._response = line
        for block in map(fields, items(message.get("content"))):
            if block.get("name") in ("Agent", "Task"):
                self._emit(Kind.LAUNCH, text(block.get("id")))
            elif block.get("name") in ("WebSearch", "WebFetch"):
                self._emit(Kind.WEB_TOOL, block["name"])

    def _end_response(self) -> None:
        line, self._response = self._response, None
        if line is None:
            return
        self._attempts.clear()
        message = fields(line.get("message"))
        usage, reason = message.get("usage"), message.get("stop_reason")
        request_id = text(line.get("requestRef")) or text(message.get("id"))
        model = text(message.get("model"))
        self._emit(Kind.RESPONSE, Response(request_id, model, api_tokens(usage), text(reason), service_tier(usage)))

    def _refuse(self) -> None:
        """A refused request can be retried with no line between, so one status covers all the attempts."""
        self._emit(Kind.REFUSAL, self._attempts)
        self._attempts = []


def _first_words(content: object) -> str | None:
    """The text that a user line starts with, or `None` for a tool's result."""
    if isinstance(content, str):
        return content
    blocks = [*map(fields, items(content))]
    if not blocks or any(block.get("type") == "tool_result" for block in blocks):
        return None
    return text(blocks[0].get("text")) or ""


def side_events(session_file: Path) -> tuple[list[Event], dict[str, str | None]]:
    """The events of a session's subagents and compactions, by time, and the tool call that launched each subagent."""
    folder = session_file.with_suffix("") / "subagents"
    events: list[Event] = []
    launches = {}
    for path in folder.rglob("*.jsonl") if folder.is_dir() else ():
        agent = path.stem.removeprefix("agent-")
        launches[agent] = _launch_of(path.with_suffix(".meta.json"))
        events += Transcript(path, agent)
    calls = folder / "model-calls" / "calls.jsonl.record"
    if calls.exists():
        events += _model_calls(calls)
    return sorted(events, key=lambda event: event.time), launches


def _launch_of(meta: Path) -> str | None:
    try:
        return text(fields(json.loads(meta.read_bytes())).get("toolUseId"))
    except (OSError, ValueError):  # 2.1.81 names none either
        return None


def _model_calls(path: Path) -> Iterator[Event]:
    """Compaction's usage is only here: a line for what was `sent`, and a later one for what `came`."""
    waiting: list[tuple[str | None, str | None, str | None]] = []  # the id, model and subagent of each that was sent
    time = ""
    for line in lines(path, lambda line: False):
        if isinstance(line, Caveat):
            yield Event(time, Kind.CAVEAT, line)
            continue
        call, time = fields(line.get("attachment")), text(line.get("timestamp")) or time
        if sent := fields(call.get("sent")):
            first_run = fields(next(iter(items(fields(sent.get("from")).get("runs"))), None))
            waiting.append((text(line.get("uuid")), text(sent.get("model")), text(first_run.get("agentId"))))
            yield Event(time, Kind.ATTEMPT, waiting[-1][0], waiting[-1][2])
        elif came := fields(call.get("came")):
            request_id, model, agent = waiting.pop() if waiting else (None, None, None)
            reason = None if came.get("isAborted") else text(came.get("stop_reason"))
            yield Event(
                time,
                Kind.RESPONSE,
                Response(request_id, model, api_tokens(came.get("usage")), reason, is_compaction=True),
                agent,
            )
            if call.get("source") == "compact":
                yield Event(time, Kind.COMPACTION, -1, agent)
