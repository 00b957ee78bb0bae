"""What Pi's events mean. Observed from 0.52.12 to 1.10.0.

A prompt runs from `agent_start` to `agent_settled`, and each request is an assistant's `message_end`. A user message
that follows a final answer starts the next prompt. Compaction, cache warming and extensions report usage of their own.

| Version   | Difference                                                                                              |
|-----------|---------------------------------------------------------------------------------------------------------|
| to 0.80.3 | below the table: there is no `agent_settled`, so a prompt is over only when something else begins.      |
|           | The sign is an `agent_end` with no `willRetry`. Compaction has no usage, and some providers count twice |
| 0.52.12   | compaction is `auto_compaction_start` and `_end`, and a manual one is only the `compact` response       |
"""

import re
from datetime import datetime
from enum import Enum, auto
from typing import Any

from typing_extensions import override

from turnmeter import Caveat, InvocationUsage, Outcome
from turnmeter.kit import Fields, RequestAccount, RequestReader, as_seconds, as_time, dig, fields, text

from .usage import OUTCOMES, cost_of, hides_a_subagent, ids_of, model_of, normalize, was_refused

_CHANGE_SESSION = ("new_session", "switch_session", "fork", "clone")


class PromptPhase(Enum):
    NO_PROMPT = auto()  # A retry has an `agent_start` too, so only a user message shows that a prompt began.
    WORKING = auto()
    ANSWERED = auto()  # In versions with no `agent_settled`, the agent may have stopped in any way.
    COMPACTING_ALONE = auto()  # A manual compaction has no `agent_settled`.


class PiReader(RequestReader):
    noise = re.compile(r'\{"type": ?+"(?:message_update|tool_execution_|turn_|queue_update|agent_end".*"willRetry")')

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._session: str | None = None  # A process runs one session at a time, and its events name none.
        self._phase = PromptPhase.NO_PROMPT
        self._last_time: datetime | None = None
        self._is_too_old = False

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        kind = message.get("type")
        if kind == "session":
            return "version" in message and "cwd" in message
        if kind == "response":
            return "command" in message
        return kind in ("agent_start", "agent_settled")

    @override
    def implied_session(self) -> str | None:
        return self._session

    @override
    def new_account(self, session_id: str | None) -> RequestAccount:
        account = super().new_account(session_id)
        if self._is_too_old:
            account.note(Caveat.APPROXIMATE)
        return account

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        if session_id:
            self._name_session(session_id)
        key = self._session
        match message.get("type"):
            case "session":  # Another process begins.
                record = self._end_what_is_open()
                self._session = session_id or text(message.get("id"))
                self._is_too_old = False
                return record
            case "response":
                return self._on_response(message)
            case "agent_start":
                self._on_agent_start()
            case "agent_end" if "willRetry" not in message and self.is_open(key):
                self._on_old_agent_end(self.account(key))
            case "auto_retry_start" if self.is_open(key):
                self._phase = PromptPhase.WORKING
                self.account(key).is_whole = False
            case "agent_settled":
                self._is_too_old = False
                if message.get("aborted") is True:
                    return self.on_end(key, Outcome.CANCELLED, at=self._last_time)
                return self.on_end(key, at=self._last_time)
            case "message_start" | "message_end":
                return self._on_message(message["type"], fields(message.get("message")))
            case "compaction_start":
                return self._on_compaction_start(is_manual=message.get("reason", "manual") == "manual")
            case "summarization_retry_scheduled" | "auto_compaction_start":  # Pi counts the request of neither.
                self.on_uncounted_work(key)
            case "compaction_end":
                return self._on_compaction_end(fields(message.get("result")))
            case "entry_appended":
                return self._on_entry(fields(message.get("entry")))
        return None

    def _name_session(self, session_id: str) -> None:
        if self._session is None:
            self.rename(None, session_id)
        self._session = session_id

    def _has_stopped(self) -> bool:
        """Whether the open prompt is over, in a version that has no `agent_settled` to say so."""
        return self.is_open(self._session) and self.account(self._session).is_whole

    def _end_what_is_open(self) -> InvocationUsage | None:
        if not self.is_open(self._session):
            return None
        if self._has_stopped():
            return self.on_end(self._session)
        return self.on_end(self._session, Outcome.UNFINISHED)

    def _on_agent_start(self) -> None:
        if self.is_open(self._session):
            self.account(self._session).is_whole = False
        else:
            self._phase = PromptPhase.NO_PROMPT
            self.on_start(self._session)

    def _on_old_agent_end(self, account: RequestAccount) -> None:
        self._is_too_old = True
        self._phase = PromptPhase.ANSWERED
        account.is_whole = True
        account.note(Caveat.APPROXIMATE)

    def _on_response(self, response: Fields) -> InvocationUsage | None:
        command = response.get("command")
        data = fields(response.get("data"))
        lacks_usage = bool(data) and "usage" not in data
        if command == "compact" and lacks_usage:
            return self._on_old_manual_compaction(data)
        record = None
        if command in _CHANGE_SESSION and self._has_stopped():
            record = self._end_what_is_open()
        if session_id := text(data.get("sessionId")):
            self._name_session(session_id)
        elif command in _CHANGE_SESSION and not self.is_open(self._session):
            self._session = None  # The response does not name the new session.
        return record

    def _on_message(self, event: str, message: Fields) -> InvocationUsage | None:
        role = text(message.get("role"))
        identity = tuple(repr(message.get(name)) for name in ("timestamp", "responseId", "toolCallId", "usage"))
        if self.is_repeat((event, role, identity)):  # Events have no id.
            return None
        if event == "message_start":
            if role == "assistant":
                self.on_request_start(self._session)
        elif self._is_a_prompt(role):
            return self._on_prompt(message)
        elif role == "assistant":
            self._on_answer(message)
        elif role == "toolResult":
            self._on_tool_result(message)
        return None

    def _is_a_prompt(self, role: str | None) -> bool:
        """An extension's message is a prompt only if it starts the agent. Otherwise it is a note, which is free."""
        if role == "custom":
            return self.is_open(self._session) and self._phase is PromptPhase.NO_PROMPT
        return role == "user"

    def _on_prompt(self, message: Fields) -> InvocationUsage | None:
        self.on_work(self._session)
        if self._phase is PromptPhase.WORKING:  # The message steers the running work.
            return None
        follows_an_answer = self._phase is PromptPhase.ANSWERED
        self._phase = PromptPhase.WORKING
        at = as_time(message.get("timestamp"))
        invocation_id = None
        if at:  # A prompt has no id but its time.
            invocation_id = at.isoformat(timespec="milliseconds")
        return self.on_start(self._session, invocation_id, at=at, queued=follows_an_answer)

    def _on_answer(self, message: Fields) -> None:
        key, reason = self._session, text(message.get("stopReason"))
        account = self.on_work(key)
        account.identify(*ids_of(message, key))
        account.outcome = OUTCOMES.get(reason, Outcome.COMPLETED)
        if was_refused(message):
            self.on_refusal(key)
        else:
            self._count(key, message, model_of(message))
            if reason in OUTCOMES:  # The answer was cut. Its usage is what had come, with an output of 1 at most.
                self.on_uncounted_work(key)
        if self._phase is PromptPhase.NO_PROMPT:  # The user message was missed, and perhaps requests with it.
            self.on_uncounted_work(key)
        if reason in ("stop", "length"):
            self._phase = PromptPhase.ANSWERED
        else:
            self._phase = PromptPhase.WORKING
        self._last_time = _end_of(message)

    def _on_tool_result(self, message: Fields) -> None:
        if message.get("usage") is not None:  # An extension has called a model itself.
            self.on_work(self._session).keep_unnamed()
            self._count(self._session, message, None, is_sum=True)
        elif hides_a_subagent(message):
            self.on_uncounted_work(self._session)

    def _on_compaction_start(self, *, is_manual: bool) -> InvocationUsage | None:
        if not is_manual:
            self.on_work(self._session)  # The compaction is part of a prompt, whose start may have been missed.
            return None
        record = None
        if self._has_stopped():
            record = self._end_what_is_open()
        if not self.is_open(self._session):
            self._phase = PromptPhase.COMPACTING_ALONE
            self.on_start(self._session)
        return record

    def _on_compaction_end(self, result: Fields) -> InvocationUsage | None:
        """A compaction that failed has no result, and so no usage, even for a request that finished."""
        key = self._session
        is_alone = self._phase is PromptPhase.COMPACTING_ALONE or not self.is_open(key)
        if result:
            ids = _compaction_ids(result)
            if self.is_repeat(ids):
                return None
            self.on_work(key).identify(*ids)
        if self.is_open(key):
            self._count(key, result, None, is_sum=True)
        if not is_alone:
            return None
        self._phase = PromptPhase.NO_PROMPT
        if not result:
            return self.on_end(key, Outcome.FAILED)
        return self.on_end(key)

    def _on_old_manual_compaction(self, result: Fields) -> InvocationUsage | None:
        if self.is_repeat(_compaction_ids(result)):  # 0.73.1 has sent events for this compaction already.
            return None
        side = f"{self._session}/side"
        self.on_start(side)
        account = self.account(side)
        account.session_id = self._session
        account.identify(*_compaction_ids(result))
        self.on_uncounted_work(side)
        return self.on_end(side)

    def _on_entry(self, entry: Fields) -> InvocationUsage | None:
        """Cache warming and extensions' calls come during a prompt, or up to 30 minutes after it."""
        if entry.get("type") != "usage" or self.is_repeat(("entry", text(entry.get("id")))):
            return None
        side = f"{self._session}/side"
        self.on_child(side, self._session)
        self.account(side).identify(text(entry.get("id")), text(entry.get("timestamp")))
        self.account(side).describe(started_at=as_time(entry.get("timestamp")))
        self._count(side, entry, text(entry.get("model")), is_sum=entry.get("kind") != "cache_warm")
        return self.on_end(side)

    def _count(self, key: str | None, holder: Fields, model: str | None, *, is_sum: bool = False) -> None:
        tokens = self.on_work(key).read_tokens(normalize, holder.get("usage"))
        self.on_request(key, tokens, model=model, cost=cost_of(holder), is_sum=is_sum)


def _compaction_ids(result: Fields) -> tuple[str | None, str]:
    """A fork keeps its entries' ids, so a compaction is known by its entry and its sizes."""
    sizes = result.get("tokensBefore"), dig(result, "usage").get("output")
    spelled = [str(size).removesuffix(".0") for size in sizes if size]
    return text(result.get("firstKeptEntryId")), "-".join(spelled) or "0"


def _end_of(answer: Fields) -> datetime | None:
    started = as_seconds(answer.get("timestamp"))
    took = as_seconds(answer.get("durationMs"))
    if started is None or took is None:
        return None
    return as_time(started + took, per_second=1)
