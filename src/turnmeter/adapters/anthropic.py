"""The Anthropic Messages API, whose counts are disjoint already."""

from .._reader import Adapter
from .._shapes import Fields, convention, counts_in, details, fields, items
from .._usage import Counts, TokenUsage, UsageError, disjoint_counts, token_usage

__all__: list[str] = []

_usage_fields = convention("cache_read_input_tokens", "cache_creation_input_tokens")
_NAMES = (
    *("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
    *("thinking_tokens", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens"),
)


def _flat(usage: object) -> Fields:
    raw = _usage_fields(usage)
    if "total_tokens" in raw and "cache_read_input_tokens" not in raw:
        raise UsageError(f"total_tokens={raw['total_tokens']!r} belongs to the usage of another harness or API")
    return {**raw, **details(raw, "cache_creation"), **details(raw, "output_tokens_details")}


def top_level(usage: object) -> Counts:
    """The counts outside `iterations`."""
    return disjoint_counts(*counts_in(_flat(usage), _NAMES, 2))


def after_delta(start: object, delta: object) -> Fields:
    """A stream's `message_delta` usage is cumulative: its non-null fields replace those of `message_start`."""
    return {**fields(start), **{name: value for name, value in fields(delta).items() if value is not None}}


def normalize(usage: object, *, start: object = None) -> TokenUsage:
    raw = _flat(usage if start is None else after_delta(start, usage))
    try:
        tokens = token_usage(*map(raw.get, _NAMES))
    except UsageError:
        counts_in(raw, _NAMES, 2)  # names the API's own field, if one is at fault
        raise
    for iteration in items(raw["iterations"]) if "iterations" in raw else ():
        if fields(iteration).get("type") in ("compaction", "advisor_message"):  # outside the top-level counts
            tokens += top_level(iteration).usage()
    return tokens


ADAPTER = Adapter("anthropic", normalize)
