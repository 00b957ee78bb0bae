"""Qwen Code with `--output-format stream-json`, which imitates Claude Code's stream. Observed in 0.24.4.

A prompt runs from `init` to `result`, whose `usage` is the session's running total and goes on after `--resume`. It
includes subagents and memory extraction, which no `assistant` message counts, so those messages are only a witness.
"""

import re

from typing_extensions import override

from turnmeter import Adapter, Caveat, InvocationUsage, Outcome, Reader, SessionAccount, TokenUsage, UsageError
from turnmeter.kit import (
    Fields,
    as_seconds,
    convention,
    fields,
    four_counts,
    inclusive_tokens,
    read_counts,
    readable,
    sum_tokens,
    text,
)

__all__: list[str] = []

_usage_fields = convention("cache_read_input_tokens")


def normalize(usage: object) -> TokenUsage:
    """Input includes cache reads, and cache writes too, which are not reported."""
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "total_tokens")
    input, output, read, total = read_counts(_usage_fields(usage), names, 2)
    if (input or output) and total != input + output:
        raise UsageError(f"total_tokens={total} is not the sum of input_tokens and output_tokens")
    return inclusive_tokens(input, output, read)


class Session(SessionAccount):
    def __init__(self, harness: str, session_id: str | None) -> None:
        super().__init__(harness, session_id=session_id)
        self._responses: list[TokenUsage] = []
        self._models: set[str] = set()

    def on_init(self) -> InvocationUsage | None:
        record = self.close() if self._responses else None
        self.begin()
        return record

    def on_assistant(self, message: Fields) -> None:
        """A request's usage is on its last message. Its earlier ones, and a subagent's, have zeros."""
        response = fields(message.get("message"))
        tokens, model = readable(normalize, response.get("usage")), text(response.get("model"))
        self.note_answer()
        self.identify(text(message.get("uuid")))
        if tokens and tokens.total:
            self.add(tokens, model=model)
            self._responses.append(tokens)
            self._models.add(model or "")

    def on_result(self, message: Fields) -> InvocationUsage:
        self.begin(text(message.get("uuid")))
        self.identify(text(message.get("uuid")))
        self.describe(duration=as_seconds(message.get("duration_ms")))
        witness = sum_tokens(self._responses)
        step = self.observe_tokens(self.read_tokens(normalize, message.get("usage")), seen=witness)
        counted = self.counted_by_model.get("")
        if counted and len(self._models) == 1 and four_counts(counted) == four_counts(witness):
            self.name_model(*self._models)
        else:
            self.keep_unnamed()  # it holds other work, on models that nothing names
        if step is None:
            self.note(Caveat.PARTIAL, "tokens")
        return self.end(Outcome.FAILED if message.get("is_error") is True else Outcome.COMPLETED)

    @override
    def end(self, outcome: Outcome | str = "completed", *, cut_short: bool = False) -> InvocationUsage:
        self._responses = []
        self._models = set()
        return super().end(outcome, cut_short=cut_short)


class QwenReader(Reader[Session]):
    noise = re.compile(r'\{"type": ?+"(?:stream_event|user)"')

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        if message.get("type") == "result":
            return "total_tokens" in fields(message.get("usage")) and "total_cost_usd" not in message
        return "qwen_code_version" in message

    @override
    def new_account(self, session_id: str | None) -> Session:
        return Session(self.harness, session_id)

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        kind, uuid = message.get("type"), text(message.get("uuid"))
        session_id = text(message.get("session_id")) or session_id
        if kind == "system" and message.get("subtype") == "init":  # its `uuid` is the session's id
            return self.account(session_id).on_init()
        if kind not in ("assistant", "result") or (uuid and self.is_repeat(uuid)):
            return None
        if kind == "result":
            return self.account(session_id).on_result(message)
        self.account(session_id).on_assistant(message)
        return None


ADAPTER = Adapter("qwen", normalize, QwenReader)
