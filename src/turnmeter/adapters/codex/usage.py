"""Codex's counts: camelCase from the app-server, snake_case from `exec` and the SDK. Input includes the cache."""

from turnmeter import TokenUsage, UsageError
from turnmeter.kit import Fields, camel, convention, dig, inclusive_tokens, knows, read_counts

_SNAKE = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens", "reasoning_output_tokens")
_CAMEL = tuple(map(camel, _SNAKE))
_usage_fields = convention(*_SNAKE, *_CAMEL)


@knows(*_SNAKE, *_CAMEL, "total_tokens", "totalTokens")
def normalize(usage: object) -> TokenUsage:
    # `totalTokens` is no witness: Codex puts an estimate in it after compaction, and the window after an overflow.
    raw = _usage_fields(usage)
    if "total" in raw and "last" in raw:
        raise UsageError("`total` is the whole thread and `last` one request: feed the message to a Meter")
    return inclusive_tokens(*read_counts(raw, _CAMEL if "inputTokens" in raw else _SNAKE, 2))


def is_a_billed_search(call: Fields) -> bool:
    """The web search tool also opens pages and looks in them, but only a search has a fee."""
    if call.get("status") == "failed":
        return False
    return dig(call, "action").get("type") not in ("open_page", "openPage", "find_in_page", "findInPage")
