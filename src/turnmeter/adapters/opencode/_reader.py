"""What OpenCode's events mean. Observed from 1.0.185 to 2.2.5.

Each request is a step, from a `step-start` part to a `step-finish` part with its tokens and cost.

`run` prints the steps of one prompt and nothing that ends it: compaction and another answer can follow any of them.
On the server, a prompt runs from the session's `busy` to its `idle`, or until an answer names the next prompt.

| Version  | Difference                                                                                 |
|----------|--------------------------------------------------------------------------------------------|
| to 1.3.2 | below the table: a `message.*` event has no `properties.sessionID`, and `run` has no sign  |
| 1.14.34  | a dropped response is sent again inside one step, and its text part never gets `time.end`  |
| 2        | a step has no `total`, and the subagent's tool is `subagent`                               |
| 2        | `run` prints nothing of a compaction, and may print an error before the steps up to it     |
"""

import re
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Any

from typing_extensions import override

from turnmeter import Caveat, InvocationUsage, Outcome, SessionAccount, TokenUsage
from turnmeter.kit import Fields, Recent, RequestReader, as_time, dig, fields, readable, text

from .usage import normalize, read_step

_RUN_LINES = ("step_start", "step_finish", "text", "tool_use", "reasoning", "error")
_SERVER_EVENTS = (
    "server.connected",
    "session.created",
    "session.updated",
    "session.status",
    "session.error",
    "session.compacted",
    "message.updated",
    "message.part.updated",
)

_FALL_OF_A_COMPACTION = 10_000  # tokens of input. Within one prompt it otherwise only grows.


class Kind(Enum):
    """What a user message is. OpenCode makes up those that are no prompt."""

    PROMPT = auto()
    CONTINUATION = auto()  # of a prompt, around an automatic compaction
    NOTICE = auto()  # of a background subagent's result


@dataclass(slots=True)
class _Session:
    parent: str | None = None
    is_known_idle: bool = False  # while no invocation is open
    is_untitled: bool = False
    is_compacting: bool = False
    last_time: datetime | None = None
    last_input: int = 0  # of the latest step that `run` printed
    last_error_time: datetime | None = None  # as `run` printed it
    unended_texts: set[str | None] = field(default_factory=set)  # in the running step
    user_messages: Recent[str | None, Kind | None] = field(default_factory=Recent)  # `None` until a part tells
    models: Recent[str | None, str | None] = field(default_factory=Recent)  # of each answer


class OpenCodeReader(RequestReader):
    noise = re.compile(
        r"""(?:data:\ )?+\{(?:"directory":[^{]*+\{)?+  # as `/global/event` wraps it
            (?:"id":\ ?+"[^"]*+",\ ?+)?+"type":\ ?+"(?:message\.part\.delta|session\.diff)\"""",
        re.VERBOSE,
    )

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._is_too_old = False
        self._sessions: Recent[str | None, _Session] = Recent(is_in_use=self.is_at_work)

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        if message.get("type") in _RUN_LINES:
            return "sessionID" in message
        event = fields(message.get("payload")) or message
        return event.get("type") in _SERVER_EVENTS and "properties" in event

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        message = fields(message.get("payload")) or message
        kind = message.get("type")
        if kind in _RUN_LINES and "sessionID" in message:
            self._on_run_line(text(message["sessionID"]), message)
            return None
        event_id = text(message.get("id"))
        if kind not in _SERVER_EVENTS or (event_id and self.is_repeat(event_id)):
            return None
        if kind == "server.connected":
            if self._sessions:  # events are not replayed on reconnecting
                self.note_gap()
            return None
        event = fields(message.get("properties"))
        if kind in ("message.updated", "message.part.updated"):
            self._is_too_old = "sessionID" not in event and _session_inside(kind, event) is not None
        key = text(event.get("sessionID")) or _session_inside(kind, event) or session_id
        record = self._on_event(key, kind, event)
        if self._is_too_old and self.is_open(key):
            self.account(key).note(Caveat.APPROXIMATE)
        return record

    def read_step(self, account: SessionAccount, step: Fields) -> TokenUsage | None:
        """A step's tokens. A fork of OpenCode may count them in its own way."""
        return read_step(account, step)

    def _on_run_line(self, key: str | None, line: Fields) -> None:
        part, at = fields(line.get("part")), as_time(line.get("timestamp"))
        if self.is_repeat(text(part.get("id")) or text(part.get("partID")) or (key, at, line["type"])):
            return
        if line["type"] in ("step_start", "error") and not self.is_open(key):
            self.on_start(key, text(part.get("messageID")), at=at)
        account = self.on_work(key)
        session = self._session(key)
        is_late = _is_no_later(at, session.last_error_time)
        if not is_late:
            account.describe(ended_at=at)
        account.identify(text(part.get("messageID")))
        if line["type"] == "error" and at:  # a refused prompt prints no message id
            account.identify(key, at.isoformat())
        self._on_step(key, part)
        if line["type"] == "step_finish":
            self._on_run_step(key, session, part)
        if part.get("tool") in ("task", "subagent"):  # a subagent, whose steps are not printed
            self.on_uncounted_work(key)
        if line["type"] == "error":
            session.last_error_time = at
            account.is_whole = self._on_error(key, fields(line.get("error")))
        elif not is_late:
            account.is_whole = line["type"] == "step_finish" and part.get("reason") not in ("tool-calls", "unknown")
            if line["type"] == "step_start":  # The prompt goes on after any error.
                account.outcome = Outcome.COMPLETED

    def _on_run_step(self, key: str | None, session: _Session, step: Fields) -> None:
        """In version 2, the only sign of a compaction is that the next step has far less input."""
        tokens = readable(normalize, step.get("tokens"))
        if tokens is None or "total" in dig(step, "tokens"):
            return
        if session.last_input - tokens.total_input > _FALL_OF_A_COMPACTION:
            self.on_uncounted_work(key)
        session.last_input = tokens.total_input

    def _on_step(self, key: str | None, part: Fields, model: str | None = None) -> None:
        answer = text(part.get("messageID")) or ""
        if part.get("type") == "step-start":
            self.on_request_start(key, answer)
        elif part.get("type") == "step-finish":
            tokens = self.read_step(self.on_work(key), part)
            self.on_request(key, tokens, model=model, cost=part.get("cost"), request_id=answer)

    def _on_error(self, key: str | None, error: Fields) -> bool:
        """Return whether it ends the prompt. An overflow is followed by a compaction."""
        if error.get("name") == "ContextOverflowError":
            return False
        self.on_work(key).outcome = Outcome.CANCELLED if error.get("name") == "MessageAbortedError" else Outcome.FAILED
        if "type" in error:  # This is version 2, where it may be a compaction that failed.
            self.on_uncounted_work(key)
        else:
            self.on_refusal(key)  # a request that was billed has had a `step-start`
        return True

    def _session(self, key: str | None) -> _Session:
        session = self._sessions.get(key) or _Session()
        self._sessions.put(key, session)
        return session

    def _on_event(self, key: str | None, kind: object, event: Fields) -> InvocationUsage | None:
        session = self._session(key)
        info = fields(event.get("info"))
        match kind:
            case "session.created" | "session.updated":
                session.is_known_idle |= kind == "session.created"
                session.parent = text(info.get("parentID"))
                session.is_untitled = (text(info.get("title")) or "").startswith("New session - ")
                if kind == "session.created" and session.parent and key and self.is_open(session.parent):
                    self.on_child(key, session.parent, is_session=True)
            case "session.status" if fields(event.get("status")).get("type") == "idle":
                return self._on_idle(key, session)
            case "session.status":
                self._on_busy(key, session)
            case "session.error" if self.is_open(key):
                self._on_error(key, fields(event.get("error")))
            case "session.compacted":
                session.is_compacting = False
            case "message.updated" if info.get("role") == "assistant":
                return self._on_answer(key, session, info)
            case "message.updated" if text(info.get("id")) not in session.user_messages:
                session.user_messages.put(text(info.get("id")), Kind.CONTINUATION if session.is_compacting else None)
            case "message.part.updated":
                self._on_part(key, session, fields(event.get("part")))
        return None

    def _on_busy(self, key: str | None, session: _Session) -> None:
        if self.is_open(key):
            return
        if session.parent and key:
            self.on_child(key, session.parent, is_session=True)
        else:
            self.on_start(key)

    def _on_idle(self, key: str | None, session: _Session) -> InvocationUsage | None:
        if self.is_open(key) and self.account(key).invocation_id is None:  # no answer has named its prompt
            self.on_uncounted_work(key)
        session.is_compacting = False
        session.is_known_idle = True
        record = self.on_end(key, at=session.last_time)
        if record and session.parent and record.outcome == "completed" and not self.is_open(session.parent):
            self.on_notice(session.parent, record.parent_id)
        return record

    def _on_answer(self, key: str | None, session: _Session, info: Fields) -> InvocationUsage | None:
        times = fields(info.get("time"))
        if "completed" in times:  # a repeat of its step, or a fork's history
            session.last_time = as_time(times["completed"])
            return None
        answer, prompt = text(info.get("id")), text(info.get("parentID"))
        if answer in session.models:
            return None
        session.models.put(answer, text(info.get("modelID")))
        self._on_busy(key, session)
        account = self.account(key)
        kind = session.user_messages.get(prompt)
        record = None
        if account.invocation_id is None:
            account.invocation_id = prompt
            account.describe(started_at=as_time(times.get("created")))
        elif prompt == account.invocation_id or kind is Kind.CONTINUATION or session.parent:
            return None
        elif kind is None:  # nothing has told whether that is another prompt
            account.note(Caveat.APPROXIMATE)
        else:
            record = self.on_start(key, prompt, at=as_time(times.get("created")), queued=True)
        self.account(key).identify(answer)  # which `run` and the log show too
        if kind is Kind.NOTICE and not session.parent:
            self.on_notice(key)
        elif kind is Kind.PROMPT and not session.parent:
            self.account(key).begin(prompt)  # where a notice was expected
        is_in_mid_stream = prompt not in session.user_messages or kind is Kind.CONTINUATION
        if is_in_mid_stream or session.is_untitled:  # the request for a title is in no part
            self.on_uncounted_work(key)
        return record

    def _on_part(self, key: str | None, session: _Session, part: Fields) -> None:
        message = text(part.get("messageID"))
        if part.get("type") == "compaction" and part.get("auto") is True:
            session.is_compacting = True
            session.user_messages.put(message, Kind.CONTINUATION)
        elif message in session.user_messages:
            self._on_user_part(session, message, part)
        elif part.get("type") == "text":
            self._on_text(session, part)
        elif part.get("type") not in ("step-start", "step-finish") or self.is_repeat(text(part.get("id"))):
            return
        elif self.is_open(key):
            if message not in session.models:  # its answer was missed, so it may be another prompt's
                self.account(key).note(Caveat.APPROXIMATE)
            self.account(key).identify(message)
            if part["type"] == "step-finish" and session.unended_texts:
                self.on_uncounted_work(key)
            session.unended_texts.clear()
            self._on_step(key, part, session.models.get(message))
        elif not session.is_known_idle:  # where it is, these are a fork's history
            self.on_uncounted_work(key)

    def _on_text(self, session: _Session, part: Fields) -> None:
        times = fields(part.get("time"))
        if "start" in times and "end" not in times:
            session.unended_texts.add(text(part.get("id")))
        else:
            session.unended_texts.discard(text(part.get("id")))

    def _on_user_part(self, session: _Session, message: str | None, part: Fields) -> None:
        kind = session.user_messages[message]
        if kind is Kind.CONTINUATION or fields(part.get("metadata")).get("compaction_continue"):
            kind = Kind.CONTINUATION
        elif part.get("synthetic") is not True:
            kind = Kind.PROMPT
        session.user_messages.put(message, kind or Kind.NOTICE)


def _is_no_later(time: datetime | None, other: datetime | None) -> bool:
    return time is not None and other is not None and time <= other


def _session_inside(kind: object, event: Fields) -> str | None:
    """The session of an event that does not name it at the top."""
    if kind in ("session.created", "session.updated"):
        return text(dig(event, "info").get("id"))
    return text(dig(event, "info").get("sessionID")) or text(dig(event, "part").get("sessionID"))
