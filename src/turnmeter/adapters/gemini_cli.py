"""Gemini CLI with `-p`: `--output-format stream-json` and `json`. Observed from 0.17.1 to 0.72.0.

One process is one prompt. Its usage comes once, at the end, as `stats` by model, which start at zero even after
`--resume` and include the router, subagents and compression. There is no cost.

| Version   | Difference                                                                 |
|-----------|----------------------------------------------------------------------------|
| to 0.17.1 | below the table: `stream-json` has no `cached`, and `json` no `session_id` |
| 0.28.2    | `stream-json` has no `models`, so its tokens have no name                  |
"""

import re
from typing import Any

from typing_extensions import override

from turnmeter import Adapter, Caveat, InvocationUsage, Outcome, SessionAccount, TokenUsage, UsageError
from turnmeter.kit import (
    Fields,
    RequestReader,
    as_time,
    convention,
    dig,
    fields,
    inclusive_tokens,
    knows,
    read_counts,
    text,
)

__all__: list[str] = []

_usage_fields = convention()
TOOLS_WITH_A_PROMPT = ("google_web_search", "web_fetch")


@knows("input_tokens", "output_tokens", "total_tokens")
def normalize(usage: object) -> TokenUsage:
    """A model's `tokens` in `json`, or its row or the whole `stats` in `stream-json`."""
    raw = _usage_fields(usage)
    if "prompt" in raw:
        names = ("prompt", "candidates", "cached", "thoughts", "tool", "total")
        prompt, candidates, cached, thoughts, tool, total = read_counts(raw, names, 5)
        tokens = inclusive_tokens(prompt + tool, candidates + thoughts, cached, None, thoughts)
        if total and total != tokens.total:
            raise UsageError(f"total={total} is not the sum of prompt, candidates, thoughts and tool")
        return tokens
    input, output, cached, total = read_counts(raw, ("input_tokens", "output_tokens", "cached", "total_tokens"), 4)
    if total < input + output:  # The provider left out its total, in some response or in all.
        return inclusive_tokens(input, output, cached)
    thoughts = total - input - output  # Thoughts have no field of their own.
    return inclusive_tokens(input, output + thoughts, cached, None, thoughts)


class GeminiCliReader(RequestReader):
    noise = re.compile(r'\{"type": ?+"message"')

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._session: str | None = None  # Only `init` names the session.
        self._has_searched = False

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        if "type" not in message:
            return _is_document(message)
        if message["type"] == "init":
            return "session_id" in message and "model" in message
        return message["type"] == "result" and "stats" in message

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        kind = text(message.get("type"))
        if kind is None and _is_document(message):
            return self._on_document(message)
        if kind not in ("init", "tool_use", "result") or self._is_delivered_again(kind, message):
            return None
        if kind == "init":
            return self._on_init(message, session_id)
        if not self._session:
            self._session = session_id
        if not self.is_open(self._session):  # The earlier lines were missed, and a search may have been among them.
            self.on_work(self._session).note(Caveat.APPROXIMATE, "tokens")
        if kind == "result":
            return self._on_result(self.account(self._session), message)
        if message.get("tool_name") in TOOLS_WITH_A_PROMPT:
            self._has_searched = True
        return None

    def _is_delivered_again(self, kind: str, message: Fields) -> bool:
        """Lines have no id, so each is known by its time."""
        at = as_time(message.get("timestamp"))
        if at is None:
            return False
        session = text(message.get("session_id")) or self._session
        return self.is_repeat((session, kind, at, text(message.get("tool_id"))))

    def _on_init(self, init: Fields, session_id: str | None) -> InvocationUsage | None:
        record = None
        if self.is_open(self._session):
            record = self.on_end(self._session, Outcome.UNFINISHED)
        self._session = text(init.get("session_id")) or session_id
        self._has_searched = False
        timestamp = init.get("timestamp")
        self.on_start(self._session, text(timestamp), at=as_time(timestamp))
        self.account(self._session).identify(self._session, text(timestamp))
        return record

    def _on_result(self, account: SessionAccount, result: Fields) -> InvocationUsage | None:
        self._count_stats(account, fields(result.get("stats")))
        if self._has_searched:  # The tool's prompt is input, and cannot be told from thoughts.
            account.note(Caveat.APPROXIMATE, "tokens")
        error = fields(result.get("error"))
        outcome = _outcome(error, failed=result.get("status") != "success")
        if outcome is Outcome.COMPLETED:
            account.note_answer()
        elif _may_have_cut_a_response(error):
            account.note(Caveat.PARTIAL, "tokens")
        return self.on_end(self._session, outcome, at=as_time(result.get("timestamp")))

    def _count_stats(self, account: SessionAccount, stats: Fields) -> None:
        if _lacks_cached(stats):
            stats = {**stats, "cached": 0}
            account.note(Caveat.APPROXIMATE, "tokens")
        rows = fields(stats.get("models"))
        if not rows:  # Up to 0.28.2 the stats are one row with no name.
            rows = {"": stats}
        for model, row in rows.items():
            tokens = self._count(account, model, row or None)
            if tokens and tokens.reasoning is None:  # The provider left out a total, and only that holds the thoughts.
                account.note(Caveat.PARTIAL, "tokens")

    def _on_document(self, document: Fields) -> InvocationUsage | None:
        """`--output-format json` prints one document for the whole run."""
        key = text(document.get("session_id"))
        error = fields(document.get("error"))
        models = dig(document, "stats", "models")
        if self.is_repeat(hash(repr((key, models, error)))):
            return None
        self.on_start(key)
        account = self.account(key)
        account.note_answer()
        if key is None:
            account.note(Caveat.APPROXIMATE, "tokens")
        for model, row in models.items():
            self._count(account, model, fields(row).get("tokens"))
            errors = dig(row, "api", "errorsByType")
            if errors.keys() - {"ApiError"}:  # An `ApiError` is a refusal. Any other was billed and left out.
                account.note(Caveat.PARTIAL, "tokens")
        return self.on_end(key, _outcome(error, failed=bool(error)))

    def _count(self, account: SessionAccount, model: object, row: object) -> TokenUsage | None:
        tokens = account.read_tokens(normalize, row)
        account.add_sum(tokens, model=text(model))
        return tokens


def _is_document(message: Fields) -> bool:
    has_stats = "models" in fields(message.get("stats"))
    if "session_id" in message:
        return has_stats or "type" in fields(message.get("error"))
    return has_stats and "response" in message


def _outcome(error: Fields, *, failed: bool) -> Outcome:
    if error.get("type") == "FatalCancellationError":
        return Outcome.CANCELLED
    if failed:
        return Outcome.FAILED
    return Outcome.COMPLETED


def _lacks_cached(stats: Fields) -> bool:
    """Up to 0.17.1 `stream-json` does not tell cached input from the rest."""
    if "cached" in stats or "models" in stats:
        return False
    return "input_tokens" in stats


def _may_have_cut_a_response(error: Fields) -> bool:
    """A dropped connection and a refusal are both an `Error`. Empty responses, which are counted, give none."""
    return bool(error) and error.get("type") != "FatalTurnLimitedError"


ADAPTER = Adapter("gemini-cli", normalize, GeminiCliReader)
