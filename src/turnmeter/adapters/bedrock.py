"""Amazon Bedrock's Converse API, whose counts are disjoint already."""

from collections import Counter

from .._reader import Adapter
from .._shapes import convention, counts_in, fields, items
from .._usage import TokenUsage, token_usage

__all__: list[str] = []

_CACHE = ("cacheReadInputTokens", "cacheWriteInputTokens")
_usage_fields = convention(*_CACHE)


def normalize(usage: object) -> TokenUsage:
    raw = _usage_fields(usage)
    input, output, read, write = counts_in(raw, ("inputTokens", "outputTokens", *_CACHE), 2)
    written = Counter[str]()
    for entry in map(fields, items(raw.get("cacheDetails"))):
        written[str(entry.get("ttl"))] += counts_in(entry, ("inputTokens",), 1)[0]
    return token_usage(input, output, read, write, None, written.get("5m"), written.get("1h"))


ADAPTER = Adapter("bedrock", normalize)
