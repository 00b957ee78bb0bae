"""Pi: `--mode json` and `--mode rpc`, which print the same events. Observed in 1.10.0.

A prompt runs from `agent_start` to `agent_settled`, and each request is an assistant's `message_end`. A user message
that follows a final answer starts the next prompt. Compaction, cache warming and extensions report usage of their own.
"""

import re
from datetime import datetime
from enum import Enum, auto
from typing import Any

from typing_extensions import override

from turnmeter import Adapter, InvocationUsage, Outcome, TokenUsage, UsageError
from turnmeter.kit import Fields, RequestReader, as_time, convention, disjoint_tokens, fields, items, read_counts, text

__all__: list[str] = []

_NAMES = ("input", "output", "cacheRead", "cacheWrite", "reasoning", "cacheWrite1h", "totalTokens")
_usage_fields = convention()
_OUTCOMES: dict[str | None, Outcome] = {"error": Outcome.FAILED, "aborted": Outcome.CANCELLED}
_HTTP_STATUS = re.compile(r"[45]\d\d\b")
_CHANGE_SESSION = ("new_session", "switch_session", "fork", "clone")


def normalize(usage: object) -> TokenUsage:
    input, output, read, write, reasoning, write_1h, total = read_counts(_usage_fields(usage), _NAMES, 4)
    # `cacheWrite1h` is also 0 where the provider gave no durations.
    tokens = disjoint_tokens(input, output, read, write, reasoning, None, write_1h or None)
    if total and total != tokens.total:
        raise UsageError(f"totalTokens={total} is not the sum of input, output, cacheRead and cacheWrite")
    return tokens


class Phase(Enum):
    NO_PROMPT = auto()  # a retry has an `agent_start` too, so only a user message shows that none was missed
    WORKING = auto()
    ANSWERED = auto()
    COMPACTING_ALONE = auto()  # a manual compaction has no `agent_settled`


class PiReader(RequestReader):
    noise = re.compile(r'\{"type": ?+"(?:message_update|tool_execution_|turn_|agent_end|queue_update)')

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._session: str | None = None  # a process runs one at a time, and events name none
        self._phase = Phase.NO_PROMPT
        self._last_time: datetime | None = None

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
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        if session_id:
            self._name_session(session_id)
        key = self._session
        match message.get("type"):
            case "session":  # another process begins
                record = self.on_end(key, Outcome.UNFINISHED) if self.is_open(key) else None
                self._session = session_id or text(message.get("id"))
                return record
            case "response":
                self._on_response(message)
            case "agent_start" if not self.is_open(key):
                self._phase = Phase.NO_PROMPT
                self.on_start(key)
            case "agent_settled":
                return self.on_end(
                    key, Outcome.CANCELLED if message.get("aborted") is True else None, at=self._last_time
                )
            case "message_start" | "message_end":
                return self._on_message(message["type"], fields(message.get("message")))
            case "compaction_start":
                if not self.is_open(key):
                    self._phase = Phase.COMPACTING_ALONE
                    self.on_start(key)
            case "summarization_retry_scheduled":  # the dropped attempt is not counted
                self.on_uncounted_work(key)
            case "compaction_end":
                return self._on_compaction_end(message)
            case "entry_appended":
                return self._on_entry(fields(message.get("entry")))
        return None

    def _name_session(self, session_id: str) -> None:
        if self._session is None:
            self.rename(None, session_id)
        self._session = session_id

    def _on_response(self, response: Fields) -> None:
        if session_id := text(fields(response.get("data")).get("sessionId")):
            self._name_session(session_id)
        elif response.get("command") in _CHANGE_SESSION and not self.is_open(self._session):
            self._session = None  # it does not say to what

    def _on_message(self, event: str, message: Fields) -> InvocationUsage | None:
        key, role = self._session, text(message.get("role"))
        identity = tuple(repr(message.get(name)) for name in ("timestamp", "responseId", "toolCallId", "usage"))
        if self.is_repeat((event, role, identity)):  # events have no id
            return None
        if event == "message_start":
            if role == "assistant":
                self.on_request_start(key)
        elif role in ("user", "custom"):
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
        # Some providers' ids are short, so the time goes with it. A refusal has none, nor has 0.52.12.
        account.identify(text(message.get("responseId")) or key, str(message.get("timestamp")))
        account.outcome = _OUTCOMES.get(reason, Outcome.COMPLETED)
        was_refused = "responseId" not in message and _HTTP_STATUS.match(text(message.get("errorMessage")) or "")
        if was_refused:
            self.on_refusal(key)
        else:
            self._count(message, text(message.get("model")))
        was_cut = reason in _OUTCOMES and not was_refused  # it has what had come, and an output of 1 at most
        if was_cut or self._phase is Phase.NO_PROMPT:
            self.on_uncounted_work(key)
        self._phase = Phase.ANSWERED if reason in ("stop", "length") else Phase.WORKING
        self._last_time = _end_of(message)

    def _on_tool_result(self, message: Fields) -> None:
        if message.get("usage") is not None:  # an extension's own model calls
            self.on_work(self._session).keep_unnamed()
            self._count(message, None, is_sum=True)
        elif any("usage" in fields(each) for each in items(fields(message.get("details")).get("results"))):
            self.on_uncounted_work(self._session)  # the example extension's subagent, in a shape of its own

    def _on_compaction_end(self, event: Fields) -> InvocationUsage | None:
        key, result = self._session, fields(event.get("result"))
        if result and self.is_repeat(repr((result.get("firstKeptEntryId"), result.get("usage")))):
            return None
        is_alone = self._phase is Phase.COMPACTING_ALONE or not self.is_open(key)
        if is_alone and result:
            self.on_work(key).identify(text(result.get("firstKeptEntryId")), str(result.get("tokensBefore")))
        if result or self.is_open(key):
            self._count(result, None, is_sum=True)  # a failed one has no usage, even for a request that finished
        return self.on_end(key, None if result else Outcome.FAILED) if is_alone else None

    def _on_entry(self, entry: Fields) -> InvocationUsage | None:
        """Cache warming and extensions' calls come during a prompt, or up to 30 minutes after it."""
        if entry.get("type") != "usage" or self.is_repeat(("entry", text(entry.get("id")))):
            return None
        side = f"{self._session}/side"
        self.on_child(side, self._session)
        self.account(side).identify(text(entry.get("id")), text(entry.get("timestamp")))
        self.account(side).describe(started_at=as_time(entry.get("timestamp")))
        self._count(entry, text(entry.get("model")), key=side, is_sum=entry.get("kind") != "cache_warm")
        return self.on_end(side)

    def _count(self, holder: Fields, model: str | None, *, key: str | None = None, is_sum: bool = False) -> None:
        key, usage = key or self._session, holder.get("usage")
        tokens = self.on_work(key).read_tokens(normalize, usage)
        cost = fields(fields(usage).get("cost")).get("total")
        self.on_request(key, tokens, model=model, cost=cost, is_sum=is_sum)


def _end_of(answer: Fields) -> datetime | None:
    started, took = answer.get("timestamp"), answer.get("durationMs")
    return as_time(started + took) if isinstance(started, int) and isinstance(took, int) else None


ADAPTER = Adapter("pi", normalize, PiReader)
