"""The Gemini API. The prompt includes the cache; thoughts and tool-use prompts are counted apart."""

import reprlib

from .._reader import Adapter
from .._shapes import counts_in, fields
from .._usage import TokenUsage, UsageError, camel

__all__: list[str] = []

_PARTS = ("prompt", "tool_use_prompt", "cached_content", "candidates", "response", "thoughts")
_SDK_NAMES = tuple(f"{part}_token_count" for part in _PARTS)
_WIRE_NAMES = tuple(map(camel, _SDK_NAMES))


def normalize(usage: object) -> TokenUsage | None:
    raw = fields(usage)
    names = _WIRE_NAMES if raw.keys() & _WIRE_NAMES else _SDK_NAMES
    if not raw.keys() & names:
        raise UsageError(f"promptTokenCount is missing from {reprlib.repr([*raw] or usage)}")
    counts = counts_in(raw, names)
    if all(n is None for n in counts):
        return None
    prompt, tool_use, cached, candidates, response, thoughts = counts  # the Live API says `response`
    return TokenUsage.from_inclusive(
        input=(prompt or 0) + (tool_use or 0),
        output=(candidates or response or 0) + (thoughts or 0),
        cache_read=cached,
        reasoning=thoughts,
    )


ADAPTER = Adapter("gemini", normalize)
