"""GitHub Copilot CLI: session events from the wire or the Python SDK, and `--output-format json`. Seen to 1.0.102.

A prompt runs from a `user.message` to `session.idle`, and each request is an `assistant.usage`. Subagents' events
have an `agentId`. Compaction and side requests have no `assistant.usage`, and are read from events of their own.
Copilot's `cost` is a premium-request multiplier and its credits are not dollars, so records have no cost.

| Version   | Difference                                                                            |
|-----------|---------------------------------------------------------------------------------------|
| to 1.0.24 | below the table: cache writes stay in the input, and only `session.start` shows that  |
| 1.0.60    | a dropped request fails with status 503, as a refusal does, and says `connection_error` |
| 1.0.83    | it calls itself 0.0.0, and `model.model_call_success` has the provider's own usage    |
"""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from typing_extensions import override

from turnmeter import Adapter, Caveat, InvocationUsage, Outcome, TokenUsage, UsageError
from turnmeter.apis import openai
from turnmeter.kit import (
    Fields,
    Recent,
    RequestAccount,
    RequestReader,
    SessionRequired,
    as_time,
    camel,
    convention,
    dig,
    fields,
    four_counts,
    has_unknown_count,
    inclusive_tokens,
    is_older,
    knows,
    read_counts,
    readable,
    text,
)

__all__: list[str] = []

_SNAKE = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
_CAMEL = tuple(map(camel, _SNAKE))
_HARMLESS = (
    *("toolTokenCount", "acceptedPredictionTokens", "rejectedPredictionTokens"),  # These are parts of other counts.
    *("lastCallInputTokens", "lastCallOutputTokens"),  # These repeat other counts.
)
_usage_fields = convention(*_SNAKE, *_CAMEL)
OLDEST_EXACT = (1, 0, 60)
_EVENTS = frozenset(
    {
        "session.start",
        "user.message",
        "assistant.usage",
        "assistant.idle",
        "session.idle",
        "session.error",
        "result",
        "model.call_start",
        "model.call_failure",
        "model.model_call_success",
        "model.model_call_failure",
        "subagent.started",
        "subagent.completed",
        "subagent.failed",
        "system.notification",
        "session.compaction_start",
        "session.compaction_complete",
    }
)


@knows(*_SNAKE, *_CAMEL, *_HARMLESS)
def normalize(usage: object) -> TokenUsage | None:
    """An `assistant.usage` event's data. Input includes the cache."""
    raw = _usage_fields(usage)
    names = _SNAKE if "input_tokens" in raw else _CAMEL
    input_name, output_name = names[:2]
    lacks_counts = raw.get(input_name) is None and raw.get(output_name) is None
    if lacks_counts and "model" in raw:  # The provider sent no usage.
        return None
    if "total_tokens" in raw or "totalTokens" in raw:
        raise UsageError("a total belongs to the usage of another harness or API")
    return inclusive_tokens(*read_counts(raw, names, 2))


@dataclass(slots=True)
class _CopilotSession:
    is_resting: bool = False  # The main agent only waits for subagents.
    # Each call has the key of the agent that made it, and the tokens that were counted for it.
    calls: Recent[str | None, tuple[str | None, TokenUsage | None]] = field(default_factory=Recent)
    launchers: Recent[str, str | None] = field(default_factory=Recent)  # the invocation that started each subagent
    side_requests: Recent[tuple[int, ...]] = field(default_factory=Recent)  # the counts of each side request


class CopilotReader(RequestReader):
    noise = re.compile(
        r"""\{(?:"jsonrpc":\ ?+"2\.0",\ ?+"method":\ ?+"session\.event",\ ?+
                "params":\ ?+\{"sessionId":\ ?+"[^"]*+",\ ?+"event":\ ?+\{)?+
            "type":\ ?+"(?:tool\.|assistant\.(?:message|reasoning|streaming|tool_call|turn))""",
        re.VERBOSE,
    )

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._event_id: str | None = None  # the id of the event that is being read
        self._session = _CopilotSession()  # the session of that event
        self._sessions: Recent[str | None, _CopilotSession] = Recent(is_in_use=self.is_at_work)
        self._is_too_old = False

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        if message.get("method") == "session.event":
            return True
        if message.get("type") == "result":
            return "premiumRequests" in dig(message, "usage")
        return message.get("type") in ("user.message", "session.start") and "data" in message

    @override
    def unwrap(self, message: object, session_id: str | None) -> Fields:
        if not hasattr(message, "to_dict"):
            return fields(message)
        if session_id is None:
            raise SessionRequired("A SessionEvent")
        kind = _type_of(message)
        if kind is not None and kind not in _EVENTS:  # An event that is not read is not worth converting.
            return {}
        return fields(message.to_dict())

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        event = message
        if message.get("method") == "session.event":
            params = fields(message.get("params"))
            event = fields(params.get("event"))
            session_id = text(params.get("sessionId")) or session_id
        kind = text(event.get("type"))
        if kind not in _EVENTS:
            return None
        event_id = text(event.get("id"))
        if event_id and self.is_repeat(event_id):
            return None
        if kind == "session.start":
            self._is_too_old = is_older(dig(event, "data").get("copilotVersion"), OLDEST_EXACT)
            return None
        self._event_id = event_id
        self._session = self._sessions.get(session_id) or _CopilotSession()
        self._sessions.put(session_id, self._session)
        if kind.startswith(("session.compaction", "model.model_call")):
            return self._on_side_work(session_id, kind, event)
        if agent := text(event.get("agentId")):
            return self._on_subagent(session_id, f"{session_id}/{agent}", kind, fields(event.get("data")))
        return self._on_main_agent(session_id, kind, event)

    @override
    def new_account(self, session_id: str | None) -> RequestAccount:
        """Each invocation has a new account, and its key is the id of the event that opens it."""
        account = super().new_account(session_id)
        account.identify(self._event_id)
        self._event_id = None
        if self._is_too_old:
            account.note(Caveat.APPROXIMATE, "tokens")
        return account

    def _on_main_agent(self, session_id: str | None, kind: str, event: Fields) -> InvocationUsage | None:
        if kind == "system.notification":
            return self._on_notification(session_id, event)
        data = fields(event.get("data"))
        at = as_time(event.get("timestamp"))
        was_resting = self._session.is_resting
        self._session.is_resting = kind == "assistant.idle" and self.is_open(session_id)
        match kind:
            case "user.message":
                return self._on_user_message(session_id, data, at, was_resting=was_resting)
            case "session.error" if self.is_open(session_id):
                self.account(session_id).outcome = Outcome.FAILED
            case "session.idle" if data.get("aborted") is True:
                return self.on_end(session_id, Outcome.CANCELLED, at=at)
            case "session.idle":
                return self.on_end(session_id, at=at)
            case "result":
                return self._on_result(session_id, event, at)
            case _:
                self._on_call(session_id, kind, data)
        return None

    def _on_user_message(
        self, session_id: str | None, data: Fields, at: datetime | None, *, was_resting: bool
    ) -> InvocationUsage | None:
        if steers(data):
            self.on_work(session_id)
            return None
        prompt_id = text(data.get("interactionId"))
        is_queued = data.get("delivery") == "queued"
        if is_queued and not self.is_open(session_id):  # The prompt that this one waited for was missed.
            missed = self.on_end(session_id)
            self.on_start(session_id, prompt_id, at=at)
            return missed
        return self.on_start(session_id, prompt_id, at=at, queued=is_queued or was_resting)

    def _on_result(self, session_id: str | None, result: Fields, at: datetime | None) -> InvocationUsage | None:
        """With `-p`, only the last line names the session."""
        if self.is_repeat(text(result.get("timestamp"))):
            return None
        named = text(result.get("sessionId")) or session_id
        self.rename(session_id, named)
        if result.get("exitCode"):
            return self.on_end(named, Outcome.FAILED, at=at)
        return self.on_end(named, at=at)

    def _on_call(self, key: str | None, kind: str, data: Fields) -> None:
        if kind == "model.call_start":
            self.on_request_start(key)
        elif kind == "model.call_failure" and _is_refusal(data):
            self.on_refusal(key)
        elif kind == "model.call_failure":  # The call was dropped, and billed.
            self.on_uncounted_work(key)
        elif kind == "assistant.usage":
            tokens = self.on_work(key).read_tokens(normalize, data)
            self.on_request(key, tokens, model=text(data.get("model")))
            self._session.calls.put(text(data.get("apiCallId")), (key, tokens))

    def _check_against_provider(self, success: Fields) -> None:
        """`assistant.usage` misreads some providers' dialects, such as reasoning that is outside the output."""
        call = text(dig(success, "modelCall").get("api_id"))
        if not call or call not in self._session.calls:
            return
        key, counted = self._session.calls.pop(call)
        if counted is None or not success.get("responseUsage") or not self.is_open(key):
            return
        said = readable(openai.normalize, success["responseUsage"])
        if said is None or four_counts(said) != four_counts(counted):
            self.account(key).note(Caveat.APPROXIMATE, "tokens")

    def _on_subagent(self, session_id: str | None, key: str, kind: str, data: Fields) -> InvocationUsage | None:
        match kind:
            case "subagent.completed":
                return self.on_end(key)
            case "subagent.failed":
                return self.on_end(key, Outcome.FAILED)
            case "subagent.started" | "user.message" if not self.is_open(key):
                self._launch(session_id, key)
            case "model.call_start" | "assistant.usage" if not self.is_open(key):
                payer = self._launch(session_id, key)
                payer.note(Caveat.APPROXIMATE, "tokens")  # Its start was missed, and may be an earlier prompt's.
        self._on_call(key, kind, data)
        return None

    def _launch(self, session_id: str | None, key: str) -> RequestAccount:
        """Open a subagent, and return the account that pays for it."""
        self.on_child(key, session_id)
        if not self.is_open(session_id):
            self._session.launchers.put(key, None)
            return self.account(key)
        launcher = self.account(session_id)
        self._session.launchers.put(key, launcher.invocation_id)
        return launcher

    def _on_notification(self, session_id: str | None, event: Fields) -> InvocationUsage | None:
        """A subagent's end wakes the main agent, which may have been given another prompt since."""
        agent = text(dig(event, "data", "kind").get("agentId"))
        if agent is None:
            return None
        launcher = self._session.launchers.get(f"{session_id}/{agent}")
        record = None
        if self.is_open(session_id):
            if launcher == self.account(session_id).invocation_id:
                return None
            if not self._session.is_resting:
                self.account(session_id).note(Caveat.SHARED)
                return None
            record = self.on_end(session_id, at=as_time(event.get("timestamp")))
        self.on_notice(session_id, launcher)
        return record

    def _on_side_work(self, session_id: str | None, kind: str, event: Fields) -> InvocationUsage | None:
        """Compaction runs beside the prompt, or with none. `model.model_call_*` events are undocumented."""
        data = fields(event.get("data"))
        agent = event.get("agentId") or ""
        key = f"{session_id}/compaction/{agent}"
        if kind == "session.compaction_start":
            self.on_child(key, session_id)
            self.on_request_start(key)
        elif kind == "session.compaction_complete":
            return self._on_compaction_end(session_id, key, data)
        elif event.get("ephemeral") or agent:  # Such an event repeats an `assistant.usage`.
            self._check_against_provider(data)
        elif self.is_open(key):  # The compaction's end repeats a success, and leaves a failure out.
            if kind == "model.model_call_failure" and not fields(data.get("modelCall")).get("status"):
                self.on_uncounted_work(key)
        elif kind == "model.model_call_success":
            return self._on_side_request(session_id, data)
        return None

    def _on_compaction_end(self, session_id: str | None, key: str, data: Fields) -> InvocationUsage | None:
        used = fields(data.get("compactionTokensUsed"))
        tokens = readable(normalize, used)
        if not self.is_open(key):  # The compaction's start was missed, so it may have passed for a side request.
            if tokens and four_counts(tokens) in self._session.side_requests:
                tokens = None
            self.on_child(key, session_id)
            self.on_uncounted_work(key)
        if has_unknown_count(normalize, used):
            self.account(key).note(Caveat.APPROXIMATE, "tokens")
        self.on_request(key, tokens, model=text(used.get("model")), is_sum=not is_one_request(used))
        if data.get("success") is False:
            return self.on_end(key, Outcome.FAILED)
        return self.on_end(key)

    def _on_side_request(self, session_id: str | None, data: Fields) -> InvocationUsage | None:
        key = f"{session_id}/side"
        self.on_child(key, session_id)
        tokens = self.account(key).read_tokens(openai.normalize, data.get("responseUsage"))
        if tokens:
            self._session.side_requests.put(four_counts(tokens), None)
        self.on_request(key, tokens, model=text(fields(data.get("modelCall")).get("model")))
        return self.on_end(key)


def steers(message: Fields) -> bool:
    """Whether a `user.message` joins the prompt that is running."""
    return message.get("delivery") == "steering" or bool(message.get("isAutopilotContinuation"))


def is_one_request(used: Fields) -> bool:
    """Whether a compaction's `compactionTokensUsed` is known to be of one request, and not a sum of several."""
    return used.get("requestCount") == 1


def _is_refusal(failure: Fields) -> bool:
    if not failure.get("statusCode"):
        return False
    said = text(failure.get("errorMessage")) or ""
    return "connection_error" not in said


def _type_of(sdk_event: object) -> object:
    """The SDK keeps the name of a type that it does not know as `raw_type`."""
    if raw_type := getattr(sdk_event, "raw_type", None):
        return raw_type
    return getattr(getattr(sdk_event, "type", None), "value", None)


ADAPTER = Adapter("copilot", normalize, CopilotReader)
