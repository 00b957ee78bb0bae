"""Cline's SDK: the events of `ClineCore.subscribe`, and the result that `send` returns. Seen to 0.2.2.

A prompt runs from the status `running` to `idle`, and its result follows. Each request is an iteration, with a `usage`
event. A subagent's events look just like its parent's, and the result leaves them out, so the events are what counts.
No event has an id. Only the result names the model, and it names no session.

The `cline --json` command prints the same events with no `payload`, between a `hook_event` and a `run_result`.
From 0.2.2 `outputTokens` leaves reasoning out, and only a `usage` event has it, as `reasoningTokenCount`.
"""

import re
from typing import Any

from typing_extensions import override

from turnmeter import Adapter, InvocationUsage, Outcome, TokenUsage
from turnmeter.kit import (
    Fields,
    RequestAccount,
    RequestReader,
    as_time,
    convention,
    dig,
    inclusive_tokens,
    knows,
    read_counts,
    text,
)

__all__: list[str] = []

_NAMES = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens", "reasoningTokenCount")
_RUNNING_TOTALS = ("totalInputTokens", "totalOutputTokens", "totalCacheReadTokens", "totalCacheWriteTokens")
_usage_fields = convention(*_NAMES)
_OUTCOMES: dict[str | None, Outcome] = {"completed": Outcome.COMPLETED, "aborted": Outcome.CANCELLED}


@knows(*_NAMES, *_RUNNING_TOTALS)
def normalize(usage: object) -> TokenUsage:
    input, output, read, write, reasoning = read_counts(_usage_fields(usage), _NAMES, 2)
    return inclusive_tokens(input, output + (reasoning or 0), read, write, reasoning)


class ClinePrompt(RequestAccount):
    def __init__(self, harness: str, *, session_id: str | None = None) -> None:
        super().__init__(harness, session_id=session_id)
        self.iterations_without_usage = 0
        self.has_content = False  # The latest iteration has streamed something.
        self.has_events = False
        self.has_usage = False
        self.has_subagent = False


class ClineReader(RequestReader[ClinePrompt]):
    noise = re.compile(r'\{"type": ?+"chunk"')
    drops_repeats = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._last_idle: str | None = None  # the session whose result comes next

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        if message.get("type") in ("hook_event", "agent_event") and "ts" in message:
            return True
        if message.get("type") in ("status", "agent_event"):
            return "sessionId" in dig(message, "payload")
        return "finishReason" in message and "totalCost" in dig(message, "usage")

    @override
    def new_account(self, session_id: str | None) -> ClinePrompt:
        return ClinePrompt(self.harness, session_id=session_id)

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        if "finishReason" in message:
            return self._on_result(session_id or self._last_idle, message)
        payload = dig(message, "payload") or message
        key = text(payload.get("sessionId")) or session_id
        if message.get("type") == "agent_event":
            self._on_event(key, dig(payload, "event"))
        elif message.get("type") == "status":
            return self._on_status(key, payload.get("status"))
        elif message.get("hookEventName") == "agent_start" and not message.get("parentAgentId"):
            return self._on_command_start(key, message)
        return None

    def _on_command_start(self, key: str | None, hook: Fields) -> InvocationUsage | None:
        record = self.on_start(key, at=as_time(hook.get("ts")))
        self.account(key).identify(text(hook.get("taskId")), text(hook.get("ts")))
        return record

    def _on_status(self, key: str | None, status: object) -> InvocationUsage | None:
        if status == "running":
            has_no_result = self.is_open(key) and self.on_work(key).is_whole
            return self.on_start(key, queued=has_no_result)
        if status == "idle":
            self._last_idle = key
            if self.is_open(key):
                self._stop(key).is_whole = True
        return None

    def _on_event(self, key: str | None, event: Fields) -> None:
        prompt = self.on_work(key)
        prompt.has_events = True
        if not self._last_idle:
            self._last_idle = key
        match event.get("type"):
            case "iteration_start":
                prompt.iterations_without_usage += 1
                prompt.has_content = False
            case "content_start":
                prompt.has_content = True
                if event.get("toolName") == "spawn_agent":  # Nothing names a subagent's model.
                    prompt.has_subagent = True
                    prompt.keep_unnamed()
            case "usage":  # Cline leaves out a cost of 0.
                prompt.has_usage = True
                prompt.iterations_without_usage -= 1
                tokens = prompt.read_tokens(normalize, event)
                self.on_request(key, tokens, cost=event.get("cost", 0))
            case "error":
                prompt.outcome = Outcome.FAILED
                if not prompt.has_content:  # An answer that was dropped would have had some content.
                    prompt.iterations_without_usage -= 1
                    self.on_refusal(key)
            case "done":
                prompt.outcome = _OUTCOMES.get(text(event.get("reason")), Outcome.FAILED)
            case "notice" if event.get("reason") in ("auto_compaction", "manual_compaction"):
                self.on_uncounted_work(key)

    def _stop(self, key: str | None) -> ClinePrompt:
        prompt = self.on_work(key)
        if prompt.iterations_without_usage > 0:
            self.on_uncounted_work(key)
        return prompt

    def _on_result(self, key: str | None, result: Fields) -> InvocationUsage | None:
        prompt = self._stop(key)
        usage = dig(result, "usage")
        has_unshown_requests = not prompt.has_usage and usage.get("inputTokens")
        if has_unshown_requests or not prompt.has_events:
            tokens = prompt.read_tokens(normalize, result.get("usage"))
            self.on_request(key, tokens, cost=usage.get("totalCost"), is_sum=True)
            self.on_uncounted_work(key)  # The result leaves out subagents, compaction and reasoning.
        if not prompt.has_subagent:
            prompt.name_model(text(dig(result, "model").get("id")) or "")
        if started_at := as_time(result.get("startedAt")):
            prompt.identify(key, started_at.isoformat())
            prompt.describe(started_at=started_at)
        outcome = _OUTCOMES.get(text(result["finishReason"]), Outcome.FAILED)
        ended_at = as_time(result.get("endedAt") or result.get("ts"))
        return self.on_end(key, outcome, at=ended_at)


ADAPTER = Adapter("cline", normalize, ClineReader)
