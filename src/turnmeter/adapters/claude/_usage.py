"""Claude Code's two shapes of usage: the API's own, and the rows of `modelUsage`."""

from dataclasses import replace

from ..._cumulative import NO_MODEL, as_cost
from ..._shapes import counts_in, fields, text
from ..._usage import Counts, TokenUsage, UsageError, disjoint_counts
from ..anthropic import top_level

_ROW = (
    *("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"),
    *("thinkingTokens", "cacheCreationEphemeral5mInputTokens", "cacheCreationEphemeral1hInputTokens"),  # not in 2.1.81
)


def normalize(usage: object) -> TokenUsage:
    raw = fields(usage)
    return (disjoint_counts(*counts_in(raw, _ROW, 4)) if "cacheCreationInputTokens" in raw else _api(usage)).usage()


def _api(usage: object) -> Counts:
    counts = top_level(usage)
    return counts if counts.has_cache else replace(counts, has_cache=True)


def main_loop(usage: object) -> Counts | None:
    """A result's or an assistant message's `usage`, or `None` if it is unreadable."""
    try:
        return _api(usage)
    except UsageError:
        return None


def by_model(rows: object) -> tuple[dict[str, Counts] | None, dict[str, float] | None]:
    """The tokens and the costs of `modelUsage`. Either is `None` if it is unreadable in any row."""
    if not isinstance(rows, dict):
        return None, None
    tokens, costs = {}, {}
    for name, row in rows.items():
        model, row = text(name) or NO_MODEL, fields(row)
        if (cost := as_cost(row.get("costUSD"))) is not None:
            costs[model] = cost
        try:
            tokens[model] = disjoint_counts(*counts_in(row, _ROW, 4))
        except UsageError:
            continue
    return tokens if len(tokens) == len(rows) else None, costs if len(costs) == len(rows) else None
