"""Qwen Code with `--output-format stream-json` or `json`, which imitate Claude Code's. Observed from 0.5.2 to 0.24.4.

A prompt runs from `init` to `result`, whose `usage` is the session's running total and goes on after `--resume`. It
includes subagents and memory extraction, which no `assistant` message counts, so those messages are only a witness.

| Version      | Difference                                                          |
|--------------|---------------------------------------------------------------------|
| before 0.5   | below the table                                                     |
| to 0.15.10   | an interrupted prompt has no `result`                               |
| to 0.21.10   | an API error is a `success`, and a dropped response has no `retry`  |
"""

import re
from dataclasses import dataclass, field
from typing import Any

from typing_extensions import override

from turnmeter import Adapter, Caveat, InvocationUsage, Outcome, Reader, SessionAccount, TokenUsage, UsageError
from turnmeter.kit import (
    Fields,
    as_seconds,
    convention,
    dig,
    fields,
    four_counts,
    has_tokens,
    inclusive_tokens,
    is_older,
    knows,
    read_counts,
    readable,
    sum_tokens,
    text,
)

__all__: list[str] = []

_OLDEST_EXACT = (0, 5)
_NAMES = ("input_tokens", "output_tokens", "cache_read_input_tokens", "total_tokens")
_usage_fields = convention("cache_read_input_tokens")
_API_ERROR = re.compile(r"\[API Error: (?P<status>.{0,60}?\b[45]\d\d\b)?")


@knows(*_NAMES)
def normalize(usage: object) -> TokenUsage:
    """Input includes cache reads, and cache writes too, which are not reported."""
    tokens = _read(usage)
    total = fields(usage).get("total_tokens")
    if tokens.total and total != tokens.total:
        raise UsageError(f"total_tokens={total} is not the sum of input_tokens and output_tokens")
    return tokens


@knows(*_NAMES)
def _read(usage: object) -> TokenUsage:
    """`total_tokens` sums the providers' own, so it stays short for good after a response that had none."""
    input, output, read, _ = read_counts(_usage_fields(usage), _NAMES, 2)
    return inclusive_tokens(input, output + _excess(usage), read)


def _excess(usage: object) -> int:
    """What only the total has: thoughts on Gemini's API, which are output, or a tool-use prompt, which is input."""
    input, output, _, total = read_counts(fields(usage), _NAMES, 2)
    if total is None:
        return 0
    return int(max(total - input - output, 0))


@dataclass(slots=True)
class _QwenPrompt:
    responses: list[TokenUsage] = field(default_factory=list)
    models: set[str] = field(default_factory=set)
    has_messages: bool = False
    ends_with_zeros: bool = False
    may_have_failed: bool = False


class QwenSession(SessionAccount):
    def __init__(self, harness: str, session_id: str | None) -> None:
        super().__init__(harness, session_id=session_id)
        self.prompt = _QwenPrompt()
        self._excess = 0  # the `_excess` of the last running total

    def on_init(self, message: Fields) -> InvocationUsage | None:
        record = None
        if self.prompt.has_messages:
            record = self.close()
        self.begin()
        if is_older(message.get("qwen_code_version"), _OLDEST_EXACT):
            self.note(Caveat.APPROXIMATE, "tokens")
        return record

    def on_assistant(self, message: Fields) -> None:
        """A request's usage is on its last message. Its earlier ones, and a subagent's, have zeros."""
        response = fields(message.get("message"))
        tokens = readable(_read, response.get("usage"))
        self._go_on(message)
        if has_tokens(tokens):
            model = text(response.get("model"))
            self.add(tokens, model=model)
            self.prompt.responses.append(tokens)
            self.prompt.models.add(model or "")
            if _excess(response["usage"]):
                self.note(Caveat.APPROXIMATE, "tokens")
        if message.get("parent_tool_use_id"):
            return
        self.prompt.ends_with_zeros = not has_tokens(tokens)
        if self.prompt.ends_with_zeros and response.get("stop_reason"):  # The provider sent no usage.
            self.note(Caveat.PARTIAL, "tokens")

    def on_retry(self, message: Fields) -> None:
        self._go_on(message)
        was_dropped = dig(message, "data").get("preserveText") is True
        if was_dropped:  # The total counts a response that Qwen Code rejected, but not one that was dropped.
            self.note(Caveat.PARTIAL, "tokens")

    def on_result(self, message: Fields) -> InvocationUsage:
        self._go_on(message)
        self.begin(text(message.get("uuid")))
        self.describe(duration=as_seconds(message.get("duration_ms")))
        self._count_step(message.get("usage"))
        is_error = message.get("is_error") is True
        if is_error and _words_of(message).startswith("Operation cancelled"):
            self.note(Caveat.PARTIAL, "tokens")
            return self.end(Outcome.CANCELLED)
        api_error = self._api_error(message)
        if self._lacks_last_response(message, api_error):
            self.note(Caveat.PARTIAL, "tokens")
        if is_error or api_error:
            return self.end(Outcome.FAILED)
        return self.end(Outcome.COMPLETED)

    def _api_error(self, result: Fields) -> re.Match[str] | None:
        """Up to 0.21.10 an API error is a `success`. It has no usage, unlike an answer that only quotes one."""
        if result.get("is_error") or self.prompt.ends_with_zeros:
            return _API_ERROR.search(_words_of(result))
        return None

    def _lacks_last_response(self, result: Fields, api_error: re.Match[str] | None) -> bool:
        if result.get("num_turns") == 0:  # A local command makes no request.
            return False
        if api_error:  # An error with a status is a refusal, which billed nothing.
            return api_error["status"] is None
        return self.prompt.ends_with_zeros

    @override
    def close(self) -> InvocationUsage | None:
        if self.is_open and self.prompt.may_have_failed:
            return self.end(Outcome.FAILED, cut_short=True)
        return super().close()

    @override
    def end(self, outcome: Outcome | str = "completed", *, cut_short: bool = False) -> InvocationUsage:
        self.prompt = _QwenPrompt()
        return super().end(outcome, cut_short=cut_short)

    def _go_on(self, message: Fields) -> None:
        self.is_open = True
        self.prompt.has_messages = True
        self.prompt.may_have_failed = False
        self.identify(text(message.get("uuid")))

    def _count_step(self, usage: object) -> None:
        total = self.read_tokens(_read, usage)
        witness = sum_tokens(self.prompt.responses)
        if self.observe_tokens(total, seen=witness) is None:
            self.note(Caveat.PARTIAL, "tokens")
        counted = self.counted_by_model.get("")
        is_all_shown = counted is not None and four_counts(counted) == four_counts(witness)
        if is_all_shown and len(self.prompt.models) == 1:
            self.name_model(*self.prompt.models)
        else:
            self.keep_unnamed()  # The step holds other work, on models that nothing names.
        excess_before = self._excess
        self._excess = _excess(usage) if total else 0
        if self._excess != excess_before and not is_all_shown:
            self.note(Caveat.APPROXIMATE, "tokens")
        if self.first_step:  # Only the ledger will know whether all was shown.
            self.first_step.hides_other_models = True
            if self._excess:
                self.first_step.caveat = Caveat.APPROXIMATE


class QwenReader(Reader[QwenSession]):
    noise = re.compile(r'\{"type": ?+"(?:stream_event|user)"')

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._last_started: str | None = None

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        if message.get("type") == "result":
            return "total_tokens" in fields(message.get("usage")) and "total_cost_usd" not in message
        return "qwen_code_version" in message

    @override
    def new_account(self, session_id: str | None) -> QwenSession:
        session = QwenSession(self.harness, session_id)
        if session_id != self._last_started:  # Only `/clear` gives a new id with no `init`.
            session.source_id = self._last_started
        return session

    @override
    def end_whole(self, session_id: str | None, outcome: Outcome) -> InvocationUsage | None:
        """Only the result has the subagents, so a prompt without one is never whole."""
        return self.abandon(session_id, outcome)

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        kind = message.get("type")
        if kind == "system":
            kind = message.get("subtype")
        session_id = text(message.get("session_id")) or session_id
        if kind == "init":  # The `uuid` of an `init` is the session's id, so it cannot show a repeat.
            self._last_started = session_id
            return self.account(session_id).on_init(message)
        if kind not in ("assistant", "retry", "result"):
            return None
        uuid = text(message.get("uuid"))
        if uuid and self.is_repeat(uuid):
            return None
        session = self.account(session_id)
        if kind == "assistant":
            session.on_assistant(message)
        elif kind == "retry":
            session.on_retry(message)
        elif _has_no_total(message):
            session.prompt.has_messages = session.is_open
            session.prompt.may_have_failed = session.is_open
        else:
            if session_id != self._last_started and _is_local_and_zero(message):
                self._on_clear(session)
            return session.on_result(message)
        return None

    def _on_clear(self, session: QwenSession) -> None:
        """The `init` of `/clear` has the old session's id, and its `result` a new one's, whose total is zero."""
        earlier = self.accounts.get(self._last_started)
        if earlier and earlier.is_open and not earlier.prompt.has_messages:
            earlier.end()
        session.start(resumed=False)


def _has_no_total(result: Fields) -> bool:
    """A failed subagent prints a `result` of two zeros, as the session's. So does an error that ends the process."""
    if "cache_read_input_tokens" in dig(result, "usage"):
        return False
    return result.get("is_error") is True and _is_local_and_zero(result)


def _words_of(result: Fields) -> str:
    """The text of a result's error, or else of its answer."""
    return text(dig(result, "error").get("message")) or text(result.get("result")) or ""


def _is_local_and_zero(result: Fields) -> bool:
    usage = fields(result.get("usage"))
    return result.get("num_turns") == 0 and usage.get("input_tokens") == usage.get("output_tokens") == 0


ADAPTER = Adapter("qwen", normalize, QwenReader)
