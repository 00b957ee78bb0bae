"""The Anthropic Messages API, whose counts are disjoint already."""

from turnmeter import Adapter, TokenUsage, UsageError
from turnmeter.kit import (
    Fields,
    convention,
    details,
    dig,
    disjoint_tokens,
    fields,
    items,
    knows,
    read_counts,
    sum_tokens,
    text,
)

__all__: list[str] = []

_usage_fields = convention("cache_read_input_tokens", "cache_creation_input_tokens")
_NAMES = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "thinking_tokens",
    "ephemeral_5m_input_tokens",
    "ephemeral_1h_input_tokens",
)
COUNTS = (*_NAMES, "total_tokens")


def top_level(usage: object) -> TokenUsage:
    """The counts outside `iterations`."""
    raw = _usage_fields(usage)
    flat = {**raw, **details(raw, "cache_creation"), **details(raw, "output_tokens_details")}
    try:
        tokens = disjoint_tokens(*map(flat.get, _NAMES))
    except UsageError:  # read again, to take whole floats and to name the API's own field
        tokens = disjoint_tokens(*read_counts(flat, _NAMES, 2))
    if "total_tokens" in raw:
        _check_total(raw, tokens)
    return tokens


def _check_total(raw: Fields, tokens: TokenUsage) -> None:
    """Anthropic sends no total. Others do, with its names and the cache inside input."""
    (total,) = read_counts(raw, ("total_tokens",))
    if "cache_read_input_tokens" not in raw:
        raise UsageError(f"total_tokens={total} belongs to the usage of another harness or API")
    if total not in (None, tokens.total):
        raise UsageError(f"total_tokens={total} is not the sum of input_tokens, output_tokens and the cache's counts")


def after_delta(start: object, delta: object) -> Fields:
    """A stream's `message_delta` usage is cumulative: its non-null fields replace those of `message_start`."""
    return {**fields(start), **{name: value for name, value in fields(delta).items() if value is not None}}


@knows(*COUNTS)
def normalize(usage: object, *, start: object = None) -> TokenUsage:
    if start is not None:
        usage = after_delta(start, usage)
    tokens = top_level(usage)
    iterations = fields(usage).get("iterations")
    if not iterations:
        return tokens
    return sum_tokens([tokens, *(part for _, part in outside_the_top_level(iterations))])


def outside_the_top_level(iterations: object) -> list[tuple[str | None, TokenUsage]]:
    """Compaction, advisors, and the attempts that a fallback model took over, each with its model if it names one.

    Such an attempt is billed if it has output.
    """
    entries = [*map(fields, items(iterations))]
    kinds = [entry.get("type") for entry in entries]
    billed = []
    for index, entry in enumerate(entries):
        if kinds[index] in ("compaction", "advisor_message"):
            billed.append((text(entry.get("model")), top_level(entry)))
        elif kinds[index] == "message" and "fallback_message" in kinds[index:]:
            declined = top_level(entry)
            if declined.output:
                billed.append((text(entry.get("model")), declined))
    return billed


def service_tier(usage: object) -> str | None:
    """When fast mode reaches its rate limit, the same model goes on at the standard speed, and only `speed` tells."""
    raw = fields(usage)
    if raw.get("speed") == "fast":
        return "fast"
    return text(raw.get("service_tier")) or text(raw.get("speed"))


def searches_in(usage: object) -> int:
    """How many web searches the provider ran for a request."""
    count = dig(fields(usage), "server_tool_use").get("web_search_requests")
    return count if type(count) is int and 0 < count < 2**32 else 0


ADAPTER = Adapter("anthropic", normalize)
