"""LangChain's `usage_metadata`. Input includes the cache."""

from turnmeter import Adapter, TokenUsage, UsageError
from turnmeter.kit import Fields, convention, details, inclusive_tokens, knows, read_counts

__all__: list[str] = []

_usage_fields = convention("input_token_details")
_DURATIONS = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")


@knows("input_tokens", "output_tokens", "total_tokens", *_DURATIONS)
def normalize(usage: object) -> TokenUsage:
    raw = _usage_fields(usage)
    input, output, total = read_counts(raw, ("input_tokens", "output_tokens", "total_tokens"), 2)
    of_input = details(raw, "input_token_details")
    write = _in_any_tier(of_input, "cache_creation")
    write_5m, write_1h = read_counts(of_input, _DURATIONS)
    if timed := sum(filter(None, (write_5m, write_1h))):  # langchain-anthropic then sets `cache_creation` to 0
        write = max(write or 0, timed)
    reasoning = _in_any_tier(details(raw, "output_token_details"), "reasoning")
    if reasoning and total == input + output + reasoning:  # passed on from a provider that counts it apart
        output += reasoning
    if total and total != input + output:
        raise UsageError(f"total_tokens={total} is not the sum of input_tokens and output_tokens")
    return inclusive_tokens(input, output, _in_any_tier(of_input, "cache_read"), write, reasoning, write_5m, write_1h)


def _in_any_tier(group: Fields, name: str) -> int | None:
    """langchain-openai puts the service tier before a detail's name."""
    counts = read_counts(group, (name, f"priority_{name}", f"flex_{name}"))
    reported = [count for count in counts if count is not None]
    return sum(reported) if reported else None


ADAPTER = Adapter("langchain", normalize)
