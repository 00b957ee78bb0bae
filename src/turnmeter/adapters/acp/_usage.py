"""The protocol's `usage`, whose fields agents fill in different ways."""

from turnmeter import TokenUsage, UsageError
from turnmeter.kit import Fields, camel, convention, dig, disjoint_tokens, fields, items, knows, read_counts, text

from ._profiles import UNKNOWN, AcpProfile, find_profile

_SNAKE = (
    "input_tokens",
    "output_tokens",
    "cached_read_tokens",
    "cached_write_tokens",
    "thought_tokens",
    "total_tokens",
)
_CAMEL = tuple(map(camel, _SNAKE))
_FULLER_ROW = ("inputTokens", "outputTokens", "cachedInputTokens", "cachedWriteTokens")
_usage_fields = convention(*_SNAKE, *_CAMEL)


@knows(*_SNAKE, *_CAMEL)
def normalize(usage: object, *, agent: str | None = None, version: str | None = None) -> TokenUsage:
    return interpret(usage, find_profile(agent, version))[0]


def interpret(usage: object, profile: AcpProfile) -> tuple[TokenUsage, bool]:
    """The tokens, and whether `totalTokens` agrees with them."""
    raw = _usage_fields(usage)
    input, output, read, write, thought, total = read_counts(raw, _CAMEL if "inputTokens" in raw else _SNAKE, 2)
    if profile is UNKNOWN:
        in_input, beside_output = _infer(input, output, (read or 0) + (write or 0), thought or 0, total)
    else:
        in_input = (read or 0) * profile.input_includes_reads + (write or 0) * profile.input_includes_writes
        beside_output = 0 if profile.output_includes_thought else thought or 0
    if in_input > input:
        raise UsageError(f"cached input ({in_input}) exceeds the input that includes it ({input})")
    tokens = disjoint_tokens(input - in_input, output + beside_output, read, write, thought)
    return tokens, total is None or tokens.total - total in (0, beside_output)  # Gemini's total leaves thought out


def _infer(input: int, output: int, cache: int, thought: int, total: int | None) -> tuple[int, int]:
    """How much cache is inside the input and how much thought is beside the output, judging by the total."""
    possible = [
        (in_input, beside_output)
        for in_input in {0, cache if cache <= input else 0}
        for beside_output in {thought, 0 if thought <= output else thought}
    ]
    fitting = [way for way in possible if total == input + cache - way[0] + output + way[1]]
    return min(fitting or possible)


def quota_rows(end: Fields) -> list[tuple[str, Fields]]:
    """Each model's counts in `_meta.quota`, which has another shape in each agent that sends it."""
    rows = map(fields, items(dig(end, "_meta", "quota").get("model_usage")))
    return [(text(row.get("model")) or "", fields(row.get("token_count"))) for row in rows]


@knows(*_FULLER_ROW, "cachedReadTokens", "totalTokens", "reasoningOutputTokens")
def fuller_row(row: Fields) -> TokenUsage:
    # Claude's reasoningOutputTokens is 0 whatever the model did.
    return disjoint_tokens(*read_counts(row, _FULLER_ROW, 4))
