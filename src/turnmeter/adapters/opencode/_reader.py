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

from .usage import SUBAGENT_TOOLS, normalize, outcome_of, read_step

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

_FALL_OF_A_COMPACTION = 10_000  # Without a compaction, the tokens of input only grow within one prompt.


class UserMessage(Enum):
    """What a user message is. OpenCode makes up those that are no prompt."""

    PROMPT = auto()
    CONTINUATION = auto()  # It carries a prompt on, around an automatic compaction.
    NOTICE = auto()  # It brings a background subagent's result.


@dataclass(slots=True)
class _OpenCodeSession:
    parent: str | None = None
    is_known_idle: bool = False  # With no invocation open, the session is surely idle, and no start was missed.
    is_untitled: bool = False
    is_compacting: bool = False
    last_time: datetime | None = None
    last_input: int = 0  # the input of the latest step that `run` printed
    last_error_time: datetime | None = None  # the time of the latest error that `run` printed
    unended_texts: set[str | None] = field(default_factory=set)  # the running step's text parts that have no end
    # A user message is `None` until one of its parts tells what it is.
    user_messages: Recent[str | None, UserMessage | None] = field(default_factory=Recent)
    models: Recent[str | None, str | None] = field(default_factory=Recent)  # the model of each answer

    def learn(self, info: Fields) -> None:
        self.parent = text(info.get("parentID"))
        title = text(info.get("title")) or ""
        self.is_untitled = title.startswith("New session - ")

    def may_start_an_invocation(self, message: str | None) -> bool:
        """No user message does so in a subagent's session, and no continuation does in any."""
        if self.parent:
            return False
        return self.user_messages.get(message) is not UserMessage.CONTINUATION


class OpenCodeReader(RequestReader):
    noise = re.compile(
        r"""(?:data:\ )?+\{(?:"directory":[^{]*+\{)?+  # as `/global/event` wraps it
            (?:"id":[^,]*+,\ ?+)?+"type":\ ?+"(?:message\.part\.delta|session\.diff)\"""",
        re.VERBOSE,
    )

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._is_too_old = False
        self._sessions: Recent[str | None, _OpenCodeSession] = Recent(is_in_use=self.is_at_work)

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        if message.get("type") in _RUN_LINES:
            return "sessionID" in message
        event = _without_envelope(message)
        return event.get("type") in _SERVER_EVENTS and "properties" in event

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        message = _without_envelope(message)
        kind = message.get("type")
        if kind in _RUN_LINES and "sessionID" in message:
            self._on_run_line(text(message["sessionID"]), message)
            return None
        if kind not in _SERVER_EVENTS:
            return None
        event_id = text(message.get("id"))
        if event_id and self.is_repeat(event_id):
            return None
        if kind == "server.connected":
            if self._sessions:  # The server does not replay events to a client that reconnects.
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
        kind = line["type"]
        part = fields(line.get("part"))
        at = as_time(line.get("timestamp"))
        part_id = text(part.get("id")) or text(part.get("partID"))
        if self.is_repeat(part_id or (key, at, kind)):
            return
        answer = text(part.get("messageID"))
        if kind in ("step_start", "error") and not self.is_open(key):
            self.on_start(key, answer, at=at)
        account = self.on_work(key)
        session = self._session(key)
        is_late = _is_no_later(at, session.last_error_time)  # Version 2 prints an error before the steps up to it.
        if not is_late:
            account.describe(ended_at=at)
        account.identify(answer)
        if kind == "error" and at:  # A refused prompt prints no message id.
            account.identify(key, at.isoformat())
        self._on_step(key, part)
        if kind == "step_finish":
            self._on_run_step(key, session, part)
        if part.get("tool") in SUBAGENT_TOOLS:  # `run` does not print a subagent's steps.
            self.on_uncounted_work(key)
        if kind == "error":
            session.last_error_time = at
            account.is_whole = self._on_error(key, fields(line.get("error")))
        elif not is_late:
            account.is_whole = _is_a_final_step(kind, part)
            if kind == "step_start":  # The prompt goes on after any error.
                account.outcome = Outcome.COMPLETED

    def _on_run_step(self, key: str | None, session: _OpenCodeSession, step: Fields) -> None:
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
        """Return whether the error ends the prompt. An overflow is followed by a compaction."""
        if error.get("name") == "ContextOverflowError":
            return False
        self.on_work(key).outcome = outcome_of(error)
        if "type" in error:  # This is version 2, where it may be a compaction that failed.
            self.on_uncounted_work(key)
        else:
            self.on_refusal(key)  # A request that was billed has had a `step-start`.
        return True

    def _session(self, key: str | None) -> _OpenCodeSession:
        session = self._sessions.get(key) or _OpenCodeSession()
        self._sessions.put(key, session)
        return session

    def _on_event(self, key: str | None, kind: object, event: Fields) -> InvocationUsage | None:
        session = self._session(key)
        info = fields(event.get("info"))
        match kind:
            case "session.created":
                session.is_known_idle = True
                session.learn(info)
                if session.parent and key and self.is_open(session.parent):
                    self.on_child(key, session.parent, is_session=True)
            case "session.updated":
                session.learn(info)
            case "session.status" if dig(event, "status").get("type") == "idle":
                return self._on_idle(key, session)
            case "session.status":
                self._on_busy(key, session)
            case "session.error" if self.is_open(key):
                self._on_error(key, fields(event.get("error")))
            case "session.compacted":
                session.is_compacting = False
            case "message.updated" if info.get("role") == "assistant":
                return self._on_answer(key, session, info)
            case "message.updated":
                self._on_user_message(session, text(info.get("id")))
            case "message.part.updated":
                self._on_part(key, session, fields(event.get("part")))
        return None

    def _on_user_message(self, session: _OpenCodeSession, message: str | None) -> None:
        if message in session.user_messages:
            return
        if session.is_compacting:
            session.user_messages.put(message, UserMessage.CONTINUATION)
        else:
            session.user_messages.put(message, None)

    def _on_busy(self, key: str | None, session: _OpenCodeSession) -> None:
        if self.is_open(key):
            return
        if session.parent and key:
            self.on_child(key, session.parent, is_session=True)
        else:
            self.on_start(key)

    def _on_idle(self, key: str | None, session: _OpenCodeSession) -> InvocationUsage | None:
        if self.is_open(key) and self.account(key).invocation_id is None:  # No answer has named the prompt.
            self.on_uncounted_work(key)
        session.is_compacting = False
        session.is_known_idle = True
        record = self.on_end(key, at=session.last_time)
        if record is None or not session.parent:
            return record
        wakes_its_parent = record.outcome is Outcome.COMPLETED and not self.is_open(session.parent)
        if wakes_its_parent:
            self.on_notice(session.parent, record.parent_id)
        return record

    def _on_answer(self, key: str | None, session: _OpenCodeSession, info: Fields) -> InvocationUsage | None:
        times = fields(info.get("time"))
        if "completed" in times:  # A completed answer repeats its step, or is a fork's history.
            session.last_time = as_time(times["completed"])
            return None
        answer = text(info.get("id"))
        if answer in session.models:
            return None
        session.models.put(answer, text(info.get("modelID")))
        self._on_busy(key, session)
        account = self.account(key)
        prompt = text(info.get("parentID"))
        kind = session.user_messages.get(prompt)
        record = None
        if account.invocation_id is None:
            account.invocation_id = prompt
            account.describe(started_at=as_time(times.get("created")))
        elif prompt == account.invocation_id or not session.may_start_an_invocation(prompt):
            return None
        elif kind is None:  # No part has told whether this user message is another prompt.
            account.note(Caveat.APPROXIMATE)
        else:
            record = self.on_start(key, prompt, at=as_time(times.get("created")), queued=True)
        self.account(key).identify(answer)  # `run` and the log show the answer's id too.
        if not session.parent:
            if kind is UserMessage.NOTICE:
                self.on_notice(key)
            elif kind is UserMessage.PROMPT:
                self.account(key).begin(prompt)  # The invocation may have been opened for a notice that was expected.
        is_in_mid_stream = prompt not in session.user_messages or kind is UserMessage.CONTINUATION
        if is_in_mid_stream or session.is_untitled:  # The request for a title is in no part.
            self.on_uncounted_work(key)
        return record

    def _on_part(self, key: str | None, session: _OpenCodeSession, part: Fields) -> None:
        message = text(part.get("messageID"))
        kind = part.get("type")
        if kind == "compaction" and part.get("auto") is True:
            session.is_compacting = True
            session.user_messages.put(message, UserMessage.CONTINUATION)
        elif message in session.user_messages:
            self._on_user_part(session, message, part)
        elif kind == "text":
            self._on_text(session, part)
        elif kind in ("step-start", "step-finish"):
            self._on_server_step(key, session, part)

    def _on_server_step(self, key: str | None, session: _OpenCodeSession, part: Fields) -> None:
        if self.is_repeat(text(part.get("id"))):
            return
        if not self.is_open(key):
            if not session.is_known_idle:  # In a session that is known to be idle, steps are a fork's history.
                self.on_uncounted_work(key)
            return
        account = self.account(key)
        answer = text(part.get("messageID"))
        if answer not in session.models:  # The step's answer was missed, so it may be another prompt's.
            account.note(Caveat.APPROXIMATE)
        account.identify(answer)
        if part["type"] == "step-finish" and session.unended_texts:  # A response was dropped, and sent again.
            self.on_uncounted_work(key)
        session.unended_texts.clear()
        self._on_step(key, part, session.models.get(answer))

    def _on_text(self, session: _OpenCodeSession, part: Fields) -> None:
        times = fields(part.get("time"))
        if "start" in times and "end" not in times:
            session.unended_texts.add(text(part.get("id")))
        else:
            session.unended_texts.discard(text(part.get("id")))

    def _on_user_part(self, session: _OpenCodeSession, message: str | None, part: Fields) -> None:
        kind = session.user_messages[message]
        if kind is UserMessage.CONTINUATION or dig(part, "metadata").get("compaction_continue"):
            kind = UserMessage.CONTINUATION
        elif part.get("synthetic") is not True:
            kind = UserMessage.PROMPT
        elif kind is None:
            kind = UserMessage.NOTICE
        session.user_messages.put(message, kind)


def _is_no_later(time: datetime | None, other: datetime | None) -> bool:
    if time is None or other is None:
        return False
    return time <= other


def _is_a_final_step(kind: object, part: Fields) -> bool:
    """Whether the output of `run` could end with this line."""
    return kind == "step_finish" and part.get("reason") not in ("tool-calls", "unknown")


def _without_envelope(message: Fields) -> Fields:
    """`/global/event` wraps each event as a `payload`."""
    return fields(message.get("payload")) or message


def _session_inside(kind: object, event: Fields) -> str | None:
    """The session of an event that does not name it at the top."""
    if kind in ("session.created", "session.updated"):
        return text(dig(event, "info").get("id"))
    return text(dig(event, "info").get("sessionID")) or text(dig(event, "part").get("sessionID"))
