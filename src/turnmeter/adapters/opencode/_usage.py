"""The `tokens` of a step. Its five counts are disjoint, so `output` leaves out `reasoning`."""

from turnmeter import TokenUsage, UsageError
from turnmeter.kit import convention, details, disjoint_tokens, read_counts

_usage_fields = convention("cache")


def normalize(usage: object) -> TokenUsage:
    raw = _usage_fields(usage)
    input, output, reasoning, total = read_counts(raw, ("input", "output", "reasoning", "total"), 3)
    read, write = read_counts(details(raw, "cache"), ("read", "write"), 2)
    tokens = disjoint_tokens(input, output + reasoning, read, write, reasoning)
    if total and total != tokens.total:
        raise UsageError(f"total={total} is not the sum of input, output, reasoning and cache")
    return tokens
