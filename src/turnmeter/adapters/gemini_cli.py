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
from turnmeter.kit import Fields, RequestReader, as_time, convention, fields, inclusive_tokens, knows, read_counts, text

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
    if total < input + output:  # the provider left out its total, in some response or in all
        return inclusive_tokens(input, output, cached)
    thoughts = total - input - output  # they have no field
    return inclusive_tokens(input, output + thoughts, cached, None, thoughts)


class GeminiCliReader(RequestReader):
    noise = re.compile(r'\{"type": ?+"message"')

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._session: str | None = None  # only `init` names it
        self._has_searched = False

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        if "type" not in message:
            return _is_document(message)
        is_init = message["type"] == "init" and "session_id" in message and "model" in message
        return is_init or (message["type"] == "result" and "stats" in message)

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        kind, at = text(message.get("type")), as_time(message.get("timestamp"))
        if kind is None and _is_document(message):
            return self._on_document(message)
        if kind not in ("init", "tool_use", "result"):
            return None
        session = text(message.get("session_id")) or self._session
        if at and self.is_repeat((session, kind, at, text(message.get("tool_id")))):
            return None
        if kind == "init":
            record = self.on_end(self._session, Outcome.UNFINISHED) if self.is_open(self._session) else None
            self._session = text(message.get("session_id")) or session_id
            self._has_searched = False
            self.on_start(self._session, text(message.get("timestamp")), at=at)
            self.account(self._session).identify(self._session, text(message.get("timestamp")))
            return record
        self._session = self._session or session_id
        if not self.is_open(self._session):  # the signs that came earlier were missed
            self.on_work(self._session).note(Caveat.APPROXIMATE, "tokens")
        if kind == "tool_use":
            self._has_searched |= message.get("tool_name") in TOOLS_WITH_A_PROMPT
            return None
        return self._on_result(self.account(self._session), message)

    def _on_result(self, account: SessionAccount, result: Fields) -> InvocationUsage | None:
        stats, error = fields(result.get("stats")), fields(result.get("error"))
        if "input_tokens" in stats and "cached" not in stats and "models" not in stats:
            stats = {**stats, "cached": 0}
            account.note(Caveat.APPROXIMATE, "tokens")
        for model, row in (fields(stats.get("models")) or {"": stats}).items():
            tokens = self._count(account, model, row or None)
            if tokens and tokens.reasoning is None:
                account.note(Caveat.PARTIAL, "tokens")
        if self._has_searched:  # the tool's prompt is input, and cannot be told from thoughts
            account.note(Caveat.APPROXIMATE, "tokens")
        outcome = _outcome(error, failed=result.get("status") != "success")
        if outcome is Outcome.COMPLETED:
            account.note_answer()
        elif _may_have_cut_a_response(error):
            account.note(Caveat.PARTIAL, "tokens")
        return self.on_end(self._session, outcome, at=as_time(result.get("timestamp")))

    def _on_document(self, document: Fields) -> InvocationUsage | None:
        key, error = text(document.get("session_id")), fields(document.get("error"))
        models = fields(fields(document.get("stats")).get("models"))
        if self.is_repeat(hash(repr((key, models, error)))):
            return None
        self.on_start(key)
        account = self.account(key)
        account.note_answer()
        if key is None:
            account.note(Caveat.APPROXIMATE, "tokens")
        for model, row in models.items():
            self._count(account, model, fields(row).get("tokens"))
            errors = fields(fields(fields(row).get("api")).get("errorsByType"))
            if errors.keys() - {"ApiError"}:  # that is a refusal, and any other was billed and left out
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
    return Outcome.FAILED if failed else Outcome.COMPLETED


def _may_have_cut_a_response(error: Fields) -> bool:
    """A dropped connection and a refusal are both an `Error`. Empty responses, which are counted, give none."""
    return bool(error) and error.get("type") != "FatalTurnLimitedError"


ADAPTER = Adapter("gemini-cli", normalize, GeminiCliReader)
