"""The Gemini API. The prompt includes the cache; thoughts and tool-use prompts are counted apart."""

import reprlib

from turnmeter import Adapter, TokenUsage, UsageError
from turnmeter.kit import camel, fields, inclusive_tokens, knows, read_counts

__all__: list[str] = []

_PARTS = ("prompt", "tool_use_prompt", "cached_content", "candidates", "response", "thoughts", "total")
_SDK_NAMES = tuple(f"{part}_token_count" for part in _PARTS)
_WIRE_NAMES = tuple(map(camel, _SDK_NAMES))


@knows(*_SDK_NAMES, *_WIRE_NAMES)
def normalize(usage: object) -> TokenUsage | None:
    raw = fields(usage)
    names = _WIRE_NAMES if raw.keys() & _WIRE_NAMES else _SDK_NAMES
    if not raw.keys() & {*names, "trafficType", "traffic_type"}:  # Vertex's early chunks have only the last
        raise UsageError(f"promptTokenCount is missing from {reprlib.repr([*raw] or usage)}")
    counts = read_counts(raw, names)
    if all(count is None for count in counts):
        return None
    prompt, tool_use, cached, candidates, response, thoughts, total = counts  # the Live API says `response`
    input = (prompt or 0) + (tool_use or 0)
    answer = candidates or response or 0
    thinking = thoughts or 0
    has_thoughts_inside = total == input + answer and thinking <= answer  # Some models count them as candidates.
    output = answer
    if not has_thoughts_inside:
        output += thinking
    if total and total != input + output:
        raise UsageError(f"{names[-1]}={total} is not the sum of {names[0]}, {names[3]} and {names[5]}")
    return inclusive_tokens(input, output, cached, None, thoughts)


ADAPTER = Adapter("gemini", normalize)
