"""Amazon Bedrock's Converse API, whose counts are disjoint already."""

from collections import Counter

from turnmeter import Adapter, TokenUsage, UsageError
from turnmeter.kit import convention, disjoint_tokens, fields, items, knows, read_counts

__all__: list[str] = []

_CACHE = ("cacheReadInputTokens", "cacheWriteInputTokens")
_usage_fields = convention(*_CACHE)


@knows("inputTokens", "outputTokens", "totalTokens", *_CACHE, "cacheReadInputTokenCount", "cacheWriteInputTokenCount")
def normalize(usage: object) -> TokenUsage:
    raw = _usage_fields(usage)
    input, output, total, read, write = read_counts(raw, ("inputTokens", "outputTokens", "totalTokens", *_CACHE), 2)
    written = Counter[str]()
    for entry in map(fields, items(raw.get("cacheDetails"))):
        written[str(entry.get("ttl"))] += read_counts(entry, ("inputTokens",), 1)[0]
    tokens = disjoint_tokens(input, output, read, write, None, written.get("5m"), written.get("1h"))
    if total and total != tokens.total:
        raise UsageError(f"totalTokens={total} is not the sum of inputTokens, outputTokens and the cache's counts")
    return tokens


ADAPTER = Adapter("bedrock", normalize)
