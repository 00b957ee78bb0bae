"""What Claude Code's stream and its logs have in common. Usage has two shapes: the API's, and a `modelUsage` row."""

import re

from turnmeter import CacheUsage, TokenUsage
from turnmeter.apis.anthropic import COUNTS as API_COUNTS
from turnmeter.apis.anthropic import top_level
from turnmeter.kit import Baseline, Fields, as_cost, disjoint_tokens, fields, knows, read_counts, readable, text

OLDEST_EXACT = (2, 1)  # Earlier versions make requests that they neither print nor log.
SYNTHETIC_MODEL = "<synthetic>"  # The CLI wrote a message with this model itself, and made no request for it.
ZERO_TOTALS = Baseline(tokens={}, cost=0.0, cost_by_model={})  # where a new session starts
NOTHING = disjoint_tokens(0, 0, 0, 0)

_ROW = (
    "inputTokens",
    "outputTokens",
    "cacheReadInputTokens",
    "cacheCreationInputTokens",
    "thinkingTokens",
    "cacheCreationEphemeral5mInputTokens",
    "cacheCreationEphemeral1hInputTokens",
)
_CLAUDE_MODEL = re.compile("claude-.*(opus|sonnet|haiku)")
_NOT_THE_USER = (
    "task-notification",
    "auto-continuation",
    "peer",
    "coordinator",
    "observer",
    "observer-activity",
    "channel",
)


@knows(*_ROW, *API_COUNTS)
def normalize(usage: object) -> TokenUsage:
    raw = fields(usage)
    if "cacheCreationInputTokens" in raw:
        return _row(raw)
    return _api(usage)


def _api(usage: object) -> TokenUsage:
    tokens = top_level(usage)
    if tokens.cache:
        return tokens
    return tokens.model_copy(update={"cache": CacheUsage()})


def _row(row: Fields) -> TokenUsage:
    return disjoint_tokens(*read_counts(row, _ROW, 4))


def api_tokens(usage: object) -> TokenUsage | None:
    """A result's or an assistant message's `usage`, or `None` if it is unreadable."""
    return readable(_api, usage)


def by_model(rows: object) -> tuple[dict[str, TokenUsage] | None, dict[str, float] | None]:
    """The tokens and the costs of `modelUsage`. Either is `None` if it is unreadable in any row."""
    if not isinstance(rows, dict):
        return None, None
    tokens, costs = {}, {}
    for name, row in rows.items():
        model = text(name) or ""
        if counts := readable(_row, fields(row)):
            tokens[model] = counts
        if (cost := as_cost(fields(row).get("costUSD"))) is not None:
            costs[model] = cost
    all_tokens = tokens if len(tokens) == len(rows) else None
    all_costs = costs if len(costs) == len(rows) else None
    return all_tokens, all_costs


def has_guessed_price(model: str, row: object) -> bool:
    """The CLI prices a model that it does not know as one that it does. Before 2.1.251 it does not say so."""
    basis: object = fields(row).get("costBasis")
    if basis is None:
        return not _CLAUDE_MODEL.search(model)
    return basis == "unknown"


def is_same_model(answered: str, priced: str) -> bool:
    """A row's key may be an alias or a cloud's id for the model that answered, and may end in `[1m]`."""
    if answered == priced:
        return True
    priced = priced.removesuffix("[1m]").replace("@", "-")
    return answered in priced or priced in answered


def is_not_the_users(origin: object) -> bool:
    """Whether a message's `origin` names another sender. With none, or one of an unknown kind, it is the user's."""
    return fields(origin).get("kind") in _NOT_THE_USER


def web_searches(rows: object) -> dict[str, int]:
    """The `webSearchRequests` of each row of `modelUsage` that has any."""
    counts = {model: fields(row).get("webSearchRequests") for model, row in fields(rows).items()}
    return {model: count for model, count in counts.items() if type(count) is int and 0 < count < 2**32}


def lacks_durations(tokens: TokenUsage) -> bool:
    cache = tokens.cache
    if cache is None or cache.write == 0:
        return False
    return cache.write_ephemeral_5m is None and cache.write_ephemeral_1h is None
