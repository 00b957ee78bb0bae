"""pydantic-ai's `RequestUsage` and `RunUsage`. Input includes the cache, and an unset count reads as 0."""

import reprlib

from turnmeter import Adapter, TokenUsage, UsageError
from turnmeter.kit import Fields, convention, details, disjoint_tokens, fields, inclusive_tokens, read_counts

__all__: list[str] = []

_NAMES = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_REASONING = ("reasoning_tokens", "thoughts_tokens", "thinking_tokens")  # `details` keeps each provider's name
# Anthropic's advisor is billed, and is only in `details`, in Anthropic's own disjoint counts.
_OF_AN_ADVISOR = tuple(
    f"advisor_{part}_tokens" for part in ("input", "output", "cache_read_input", "cache_creation_input")
)
_usage_fields = convention(*_NAMES)


def normalize(usage: object) -> TokenUsage | None:
    raw = {**_usage_fields(usage), **getattr(usage, "__dict__", {})}  # counts beyond its fields are attributes
    if raw.keys().isdisjoint(_NAMES):
        raise UsageError(f"input_tokens is missing from {reprlib.repr([*fields(usage)])}")
    input, output, read, write = read_counts(raw, _NAMES)
    if not any((input, output, read, write)):  # the provider sent no usage
        return None
    write_5m, write_1h = read_counts(raw, ("cache_write_5m_tokens", "cache_write_1h_tokens"))
    reported = [count or None for count in (read, write, _reasoning(raw), write_5m, write_1h)]  # 0 is unset
    return inclusive_tokens(input or 0, output or 0, *reported) + _of_an_advisor(raw)


def _reasoning(raw: Fields) -> int | None:
    [reasoning] = read_counts(raw, ("output_reasoning_tokens",))
    if reasoning:
        return int(reasoning)
    return next(filter(None, read_counts(details(raw, "details"), _REASONING)), None)


def _of_an_advisor(raw: Fields) -> TokenUsage:
    input, output, read, write = read_counts(details(raw, "details"), _OF_AN_ADVISOR)
    return disjoint_tokens(input or 0, output or 0, read, write)


ADAPTER = Adapter("pydantic-ai", normalize)
