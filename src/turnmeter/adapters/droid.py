"""Factory's Droid: `droid exec --output-format stream-jsonrpc`, `stream-json` and `json`. Observed in 0.225.2.

In JSON-RPC, a prompt runs from a user's message to `agent_turn_completed`, which has its own tokens. On the way, the
session's running total moves after each answer or two, and its steps show the spend so far. The other two formats have
usage only in their last line, under Anthropic's names. There is no cost in USD, and no provider's name for a model.

0.117.0 is below the table: it has no `agent_turn_completed`, and a prompt's last totals follow the state `idle`.
"""

from typing import Any

from typing_extensions import override

from turnmeter import Adapter, Caveat, InvocationUsage, Outcome, TokenUsage, get_adapter
from turnmeter.kit import (
    Fields,
    Recent,
    RequestAccount,
    RequestReader,
    as_seconds,
    as_time,
    convention,
    dig,
    disjoint_tokens,
    has_tokens,
    knows,
    read_counts,
    readable,
    text,
    token_steps,
)

__all__: list[str] = []

_NAMES = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheCreationTokens", "thinkingTokens")
_usage_fields = convention(*_NAMES)
_OUTCOMES: dict[str | None, Outcome] = {"completed": Outcome.COMPLETED, "cancelled": Outcome.CANCELLED}
_ZERO = TokenUsage(input=0, output=0)


@knows(*_NAMES)
def normalize(usage: object) -> TokenUsage:
    return _as_reported(_read(usage))


@knows(*_NAMES)
def _read(usage: object) -> TokenUsage:
    return disjoint_tokens(*read_counts(_usage_fields(usage), _NAMES, 2))


def _as_reported(tokens: TokenUsage) -> TokenUsage:
    """`thinkingTokens` is 0 too where Droid did not look, as in Chat Completions."""
    if tokens.reasoning:
        return tokens
    return tokens.model_copy(update={"reasoning": None})


class DroidTurn(RequestAccount):
    def __init__(self, harness: str, *, session_id: str | None = None) -> None:
        super().__init__(harness, session_id=session_id)
        self.answer: str | None = None  # the id of the latest answer that began
        self.answers_not_in_total = 0
        self.steps = _ZERO
        self.has_gone_idle = False


class DroidReader(RequestReader[DroidTurn]):
    drops_repeats = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._totals: Recent[str | None, TokenUsage | None] = Recent(is_in_use=self.is_open)

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        if message.get("subtype") == "init":
            return "reasoning_effort" in message and "permissionMode" not in message
        return "factoryApiVersion" in message or "factory_credits" in dig(message, "usage")

    @override
    def new_account(self, session_id: str | None) -> DroidTurn:
        return DroidTurn(self.harness, session_id=session_id)

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        if "params" not in message:
            return self._on_exec_line(text(message.get("session_id")) or session_id, message)
        event = dig(message, "params", "notification")
        key = text(dig(message, "params").get("sessionId")) or text(event.get("sessionId")) or session_id
        said = dig(event, "message")
        if said.get("parentId") == "root" and key not in self._totals:  # This is a new session's first message.
            self._totals.put(key, _ZERO)
        match event.get("type"):
            case "create_message":
                return self._on_message(key, said)
            case "assistant_text_delta":
                self._on_answer(key, text(event.get("messageId")))
            case "assistant_message_retracted" if self.is_open(key):  # The answer's retry will have the same id.
                self.on_work(key).answer = None
            case "droid_working_state_changed" if event.get("newState") == "idle" and self.is_open(key):
                self.on_work(key).has_gone_idle = True
            case "session_token_usage_changed":
                self._on_total(key, readable(_read, event.get("tokenUsage")))
            case "agent_turn_completed" if not self.is_repeat(("end", text(event.get("turnId")))):
                return self._on_turn_completed(key, event)
        return None

    def _on_message(self, key: str | None, message: Fields) -> InvocationUsage | None:
        role = message.get("role")
        if role == "user" and "visibility" not in message:
            return self._on_prompt(key, text(message.get("id")), message.get("createdAt"))
        if role == "assistant":
            self._on_answer(key, text(message.get("id")))
        return None

    def _on_prompt(self, key: str | None, turn_id: str | None, time: object) -> InvocationUsage | None:
        steers = self.is_open(key) and not self.on_work(key).has_gone_idle
        if steers or self.is_repeat(turn_id):
            return None
        record = None
        if self.is_open(key):  # No end has given the earlier turn's tokens, so it has only the steps of the total.
            self.on_work(key).note(Caveat.APPROXIMATE, "tokens")
            record = self.on_end(key)
        self.on_start(key, turn_id, at=as_time(time))
        self.account(key).identify(turn_id)
        return record

    def _on_answer(self, key: str | None, answer: str | None) -> None:
        if self.is_repeat(("answer", answer)) and not self.is_open(key):
            return
        turn = self.on_work(key)
        turn.note_answer()
        if answer != turn.answer:
            turn.answer = answer
            turn.answers_not_in_total += 1

    def _on_total(self, key: str | None, total: TokenUsage | None) -> None:
        before = self._totals.get(key)
        self._totals.put(key, total)
        if total == before or not self.is_open(key):
            return
        turn = self.on_work(key)
        turn.answers_not_in_total = max(turn.answers_not_in_total - 1, 0)
        if step := _step(before, total):
            turn.steps += step
            self.on_request(key, _as_reported(step), is_sum=True)

    def _on_turn_completed(self, key: str | None, event: Fields) -> InvocationUsage | None:
        turn = self.on_work(key)
        if not turn.invocation_id:
            turn.invocation_id = text(event.get("turnId"))
        turn.identify(turn.invocation_id)
        tokens = turn.read_tokens(_read, event.get("tokenUsage"))
        if rest := _step(turn.steps, tokens):
            turn.add_sum(_as_reported(rest))
        else:
            turn.note(Caveat.APPROXIMATE, "tokens")
        children = readable(normalize, event.get("childTokenUsage"))
        if has_tokens(children):  # No subagent could be recorded, so these may not be all of their tokens.
            turn.add_sum(children)
            turn.note(Caveat.APPROXIMATE, "tokens")
        if turn.answers_not_in_total:  # These answers were dropped, or came without usage.
            self.on_uncounted_work(key)
        self._totals.put(key, readable(_read, event.get("cumulativeTokenUsage")))
        turn.describe(duration=as_seconds(event.get("durationMs")))
        return self.on_end(key, _OUTCOMES.get(text(event.get("reason")), Outcome.FAILED))

    def _on_exec_line(self, key: str | None, line: Fields) -> InvocationUsage | None:
        kind = line.get("type")
        record = None
        if line.get("subtype") == "init":
            if self.is_open(key):
                record = self.on_end(key, Outcome.UNFINISHED)
            self.on_start(key)
        elif kind == "message" and line.get("role") == "user":
            self.on_work(key).identify(text(line.get("id")))
        elif kind in ("result", "completion"):
            record = self._on_exec_end(key, line)
        return record

    def _on_exec_end(self, key: str | None, line: Fields) -> InvocationUsage | None:
        if not self.is_open(key):
            self.on_start(key)
        turn = self.on_work(key)
        tokens = turn.read_tokens(get_adapter("anthropic").normalize, line.get("usage"))
        self.on_request(key, tokens, is_sum=True)
        if self.resumed is not False:  # No resumed run could be recorded, and one may print the session's total.
            turn.note(Caveat.SHARED, "tokens")
        turn.describe(duration=as_seconds(line.get("duration_ms", line.get("durationMs"))))
        if line.get("is_error"):
            return self.on_end(key, Outcome.FAILED)
        return self.on_end(key, Outcome.COMPLETED)


def _step(before: TokenUsage | None, now: TokenUsage | None) -> TokenUsage | None:
    if before is None or now is None:
        return None
    if steps := token_steps({"": before}, {"": now}):
        return steps[""]
    return None


ADAPTER = Adapter("droid", normalize, DroidReader)
