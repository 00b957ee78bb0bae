"""The protocol's `usage`, whose fields agents fill in different ways."""

from itertools import product
from typing import NamedTuple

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


class _Reported(NamedTuple):
    """The counts as the agent sent them, with zero for any that it left out."""

    input: int
    output: int
    read: int
    write: int
    thought: int


@knows(*_SNAKE, *_CAMEL)
def normalize(usage: object, *, agent: str | None = None, version: str | None = None) -> TokenUsage:
    tokens, _ = interpret(usage, find_profile(agent, version))
    return tokens


def interpret(usage: object, profile: AcpProfile) -> tuple[TokenUsage, bool]:
    """The tokens, and whether `totalTokens` agrees with them."""
    raw = _usage_fields(usage)
    names = _CAMEL if "inputTokens" in raw else _SNAKE
    counts = read_counts(raw, names, 2)
    _, _, read, write, thought, total = counts
    reported = _Reported(*(count or 0 for count in counts[:5]))
    if profile is UNKNOWN:
        in_input, beside_output = _infer(reported, total)
    else:
        in_input, beside_output = _by_profile(reported, profile)
    if in_input > reported.input:
        raise UsageError(f"cached input ({in_input}) exceeds the input that includes it ({reported.input})")
    tokens = disjoint_tokens(reported.input - in_input, reported.output + beside_output, read, write, thought)
    if total is None:
        return tokens, True
    return tokens, total in (tokens.total, tokens.total - beside_output)  # Gemini's total leaves thought out.


def _by_profile(reported: _Reported, profile: AcpProfile) -> tuple[int, int]:
    """How much cache is inside the input and how much thought is beside the output, as the profile says."""
    in_input = 0
    if profile.input_includes_reads:
        in_input += reported.read
    if profile.input_includes_writes:
        in_input += reported.write
    if profile.output_includes_thought:
        return in_input, 0
    return in_input, reported.thought


def _infer(reported: _Reported, total: int | None) -> tuple[int, int]:
    """The same two amounts for an unknown agent: the least that give its total, or else the least that can be."""
    cache = reported.read + reported.write
    in_inputs = [0]
    if cache <= reported.input:
        in_inputs.append(cache)
    beside_outputs = [reported.thought]
    if reported.thought <= reported.output:
        beside_outputs.insert(0, 0)
    for in_input, beside_output in product(in_inputs, beside_outputs):
        if total == reported.input + cache - in_input + reported.output + beside_output:
            return in_input, beside_output
    return in_inputs[0], beside_outputs[0]


def quota_rows(end: Fields) -> list[tuple[str, Fields]]:
    """Each model's counts in `_meta.quota`, which has another shape in each agent that sends it."""
    rows = map(fields, items(dig(end, "_meta", "quota").get("model_usage")))
    return [(text(row.get("model")) or "", fields(row.get("token_count"))) for row in rows]


@knows(*_FULLER_ROW, "cachedReadTokens", "totalTokens", "reasoningOutputTokens")
def fuller_row(row: Fields) -> TokenUsage:
    # Claude's reasoningOutputTokens is 0 whatever the model did.
    return disjoint_tokens(*read_counts(row, _FULLER_ROW, 4))
