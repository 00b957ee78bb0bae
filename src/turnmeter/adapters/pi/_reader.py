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


class Phase(Enum):
    NO_PROMPT = auto()  # a retry has an `agent_start` too, so only a user message shows that none was missed
    WORKING = auto()
    ANSWERED = auto()  # or, with no `agent_settled`, stopped in any way
    COMPACTING_ALONE = auto()  # a manual compaction has no `agent_settled`


class PiReader(RequestReader):
    noise = re.compile(r'\{"type": ?+"(?:message_update|tool_execution_|turn_|queue_update|agent_end".*"willRetry")')

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._session: str | None = None  # a process runs one at a time, and events name none
        self._phase = Phase.NO_PROMPT
        self._last_time: datetime | None = None
        self._is_too_old = False

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        if message.get("type") == "session":
            return "version" in message and "cwd" in message
        is_response = message.get("type") == "response" and "command" in message
        return is_response or message.get("type") in ("agent_start", "agent_settled")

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
            case "session":  # another process begins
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
                self._phase, self.account(key).is_whole = Phase.WORKING, False
            case "agent_settled":
                self._is_too_old = False
                outcome = Outcome.CANCELLED if message.get("aborted") is True else None
                return self.on_end(key, outcome, at=self._last_time)
            case "message_start" | "message_end":
                return self._on_message(message["type"], fields(message.get("message")))
            case "compaction_start":
                return self._on_compaction_start(is_manual=message.get("reason", "manual") == "manual")
            case "summarization_retry_scheduled" | "auto_compaction_start":  # neither's request is counted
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
        return self.on_end(self._session, None if self._has_stopped() else Outcome.UNFINISHED)

    def _on_agent_start(self) -> None:
        if self.is_open(self._session):
            self.account(self._session).is_whole = False
        else:
            self._phase = Phase.NO_PROMPT
            self.on_start(self._session)

    def _on_old_agent_end(self, account: RequestAccount) -> None:
        self._is_too_old = True
        self._phase = Phase.ANSWERED
        account.is_whole = True
        account.note(Caveat.APPROXIMATE)

    def _on_response(self, response: Fields) -> InvocationUsage | None:
        command, data = response.get("command"), fields(response.get("data"))
        record = None
        if command == "compact" and data and "usage" not in data:
            return self._on_old_manual_compaction(data)
        if command in _CHANGE_SESSION and self._has_stopped():
            record = self._end_what_is_open()
        if session_id := text(data.get("sessionId")):
            self._name_session(session_id)
        elif command in _CHANGE_SESSION and not self.is_open(self._session):
            self._session = None  # it does not say to what
        return record

    def _on_message(self, event: str, message: Fields) -> InvocationUsage | None:
        key, role = self._session, text(message.get("role"))
        identity = tuple(repr(message.get(name)) for name in ("timestamp", "responseId", "toolCallId", "usage"))
        if self.is_repeat((event, role, identity)):  # events have no id
            return None
        # An extension's message is a prompt only if it starts the agent. Otherwise it is a note, which spends nothing.
        starts_the_agent = self.is_open(key) and self._phase is Phase.NO_PROMPT
        if event == "message_start":
            if role == "assistant":
                self.on_request_start(key)
        elif role == "user" or (role == "custom" and starts_the_agent):
            return self._on_prompt(message)
        elif role == "assistant":
            self._on_answer(message)
        elif role == "toolResult":
            self._on_tool_result(message)
        return None

    def _on_prompt(self, message: Fields) -> InvocationUsage | None:
        key, phase = self._session, self._phase
        self.on_work(key)
        self._phase = Phase.WORKING
        if phase is Phase.WORKING:  # it steers the running work
            return None
        at = as_time(message.get("timestamp"))
        invocation_id = at.isoformat(timespec="milliseconds") if at else None  # a prompt has no other
        return self.on_start(key, invocation_id, at=at, queued=phase is Phase.ANSWERED)

    def _on_answer(self, message: Fields) -> None:
        key, reason = self._session, text(message.get("stopReason"))
        account = self.on_work(key)
        account.identify(*ids_of(message, key))
        account.outcome = OUTCOMES.get(reason, Outcome.COMPLETED)
        if was_refused(message):
            self.on_refusal(key)
        else:
            self._count(key, message, model_of(message))
            if reason in OUTCOMES:  # it was cut, and has what had come, with an output of 1 at most
                self.on_uncounted_work(key)
        if self._phase is Phase.NO_PROMPT:
            self.on_uncounted_work(key)
        self._phase = Phase.ANSWERED if reason in ("stop", "length") else Phase.WORKING
        self._last_time = _end_of(message)

    def _on_tool_result(self, message: Fields) -> None:
        if message.get("usage") is not None:  # an extension's own model calls
            self.on_work(self._session).keep_unnamed()
            self._count(self._session, message, None, is_sum=True)
        elif hides_a_subagent(message):
            self.on_uncounted_work(self._session)

    def _on_compaction_start(self, *, is_manual: bool) -> InvocationUsage | None:
        record = self._end_what_is_open() if is_manual and self._has_stopped() else None
        if not is_manual:
            self.on_work(self._session)  # it is part of a prompt, whose start may have been missed
        elif not self.is_open(self._session):
            self._phase = Phase.COMPACTING_ALONE
            self.on_start(self._session)
        return record

    def _on_compaction_end(self, result: Fields) -> InvocationUsage | None:
        key = self._session
        if result and self.is_repeat(_compaction_ids(result)):
            return None
        is_alone = self._phase is Phase.COMPACTING_ALONE or not self.is_open(key)
        if result:
            self.on_work(key).identify(*_compaction_ids(result))
        if self.is_open(key):
            self._count(key, result, None, is_sum=True)  # a failed one has no usage, even for a request that finished
        if not is_alone:
            return None
        self._phase = Phase.NO_PROMPT
        return self.on_end(key, None if result else Outcome.FAILED)

    def _on_old_manual_compaction(self, result: Fields) -> InvocationUsage | None:
        if self.is_repeat(_compaction_ids(result)):  # 0.73.1 has had events for it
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
    """A fork keeps its entries' ids, so the sizes go with it."""
    sizes = result.get("tokensBefore"), dig(result, "usage").get("output")
    return text(result.get("firstKeptEntryId")), "-".join(str(size).removesuffix(".0") for size in sizes if size) or "0"


def _end_of(answer: Fields) -> datetime | None:
    started, took = as_seconds(answer.get("timestamp")), as_seconds(answer.get("durationMs"))
    return None if started is None or took is None else as_time(started + took, per_second=1)
