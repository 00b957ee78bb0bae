"""The protocol's `usage`, whose fields agents fill in different ways."""

from ..._cumulative import NO_MODEL
from ..._shapes import Fields, convention, counts_in, fields, items, text
from ..._usage import Counts, TokenUsage, camel, disjoint_counts, uncached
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


def normalize(usage: object, *, agent: str | None = None, version: str | None = None) -> TokenUsage:
    return interpret(usage, find_profile(agent, version))[0].usage()


def interpret(usage: object, profile: AcpProfile) -> tuple[Counts, bool]:
    """The tokens, and whether it is certain which count includes which."""
    raw = _usage_fields(usage)
    input, output, read, write, thought, total = counts_in(raw, _CAMEL if "inputTokens" in raw else _SNAKE, 2)
    if profile is not UNKNOWN:
        in_input = (read or 0) * profile.input_includes_reads + (write or 0) * profile.input_includes_writes
        beside_output, certain = 0 if profile.output_includes_thought else thought or 0, True
    else:
        in_input, beside_output, certain = _infer(input, output, (read or 0) + (write or 0), thought or 0, total)
    return disjoint_counts(uncached(input, in_input), output + beside_output, read, write, thought), certain


def _infer(input: int, output: int, cache: int, thought: int, total: int | None) -> tuple[int, int, bool]:
    """How much cache is inside the input and how much thought is beside the output, judging by the total."""
    possible = [
        (in_input, beside_output)
        for in_input in {0, cache if cache <= input else 0}
        for beside_output in {thought, 0 if thought <= output else thought}
    ]
    fitting = [way for way in possible if total in (None, input + cache - way[0] + output + way[1])]
    return *min(fitting or possible), len(fitting) == 1


def quota_rows(end: Fields) -> dict[str, Fields]:
    """Each model's counts in `_meta.quota`, which has another shape in each agent that sends it."""
    rows = {}
    for row in map(fields, items(fields(fields(end.get("_meta")).get("quota")).get("model_usage"))):
        rows[text(row.get("model")) or NO_MODEL] = fields(row.get("token_count"))
    return rows


def fuller_row(row: Fields) -> Counts:
    # Claude's reasoningOutputTokens is 0 whatever the model did.
    return disjoint_counts(*counts_in(row, _FULLER_ROW, 4))
