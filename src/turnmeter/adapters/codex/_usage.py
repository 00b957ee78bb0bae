"""Codex's counts: camelCase from the app-server, snake_case from `exec` and the SDK. Input includes the cache."""

from ..._shapes import convention, counts_in
from ..._usage import Counts, TokenUsage, UsageError, camel, inclusive_counts

_SNAKE = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens", "reasoning_output_tokens")
_CAMEL = tuple(map(camel, _SNAKE))
_usage_fields = convention(*_SNAKE, *_CAMEL)


def normalize(usage: object) -> TokenUsage:
    return _counts(usage).usage()


def _counts(usage: object) -> Counts:
    raw = _usage_fields(usage)
    if "total" in raw and "last" in raw:
        raise UsageError("`total` is the whole thread and `last` one request: feed the message to a Meter")
    return inclusive_counts(*counts_in(raw, _CAMEL if "inputTokens" in raw else _SNAKE, 2))


def readable(usage: object) -> Counts | None:
    """The counts, or `None` if they are malformed."""
    try:
        return _counts(usage)
    except UsageError:
        return None
