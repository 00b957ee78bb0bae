"""What tokens would cost at list prices, from the table that `genai-prices` ships. It uses no network."""

from decimal import Decimal

from ._extras import needs_extra
from ._invocation import COST_PLACES, Caveat, Cost, InvocationUsage
from ._usage import CacheUsage, Maybe, TokenUsage, Value

with needs_extra("prices"):
    from genai_prices import Usage, calc_price
    from genai_prices.types import ModelPrice, TieredPrices

__all__ = ["CostEstimate", "estimate_cost"]


class CostEstimate(Value):
    """A range of USD at list prices, with the caveat of the tokens that were priced."""

    low: Cost
    high: Cost
    caveat: Maybe[Caveat] = None


def estimate_cost(usage: InvocationUsage | TokenUsage, *, model: str | None = None) -> CostEstimate | None:
    """Price each model's row, or else everything as `model`. `None` if a model or the tokens are unknown.

    `low` and `high` differ only where the record leaves the price open: its requests may or may not have crossed a
    long-context tier, or its cache writes are of unreported duration.
    """
    record = usage if isinstance(usage, InvocationUsage) else InvocationUsage(harness="", tokens=usage)
    rows = [(model, record.tokens)] if model else [(row.model, row.tokens) for row in record.models]
    if record.tokens is None or (not rows and record.tokens.total):
        return None
    low = high = Decimal()
    for name, tokens in rows:
        prices = _possible_prices(tokens, name) if tokens else []
        if not prices:
            return None
        low, high = low + min(prices), high + max(prices)
    return CostEstimate(
        low=round(float(low), COST_PLACES), high=round(float(high), COST_PLACES), caveat=record.tokens_caveat
    )


def _possible_prices(tokens: TokenUsage, model: str) -> list[Decimal]:
    try:
        rates = vars(calc_price(Usage(), model).model_price)
    except LookupError:
        return []
    cache = tokens.cache or CacheUsage()
    # Writes of unreported duration were all for 5 minutes, or all for an hour, or something between.
    hour_writes = {cache.write_ephemeral_1h or 0, cache.write - (cache.write_ephemeral_5m or 0)}
    # A tier goes by the input of one request. That is anything up to the record's, which sums its requests.
    starts = {tier.start for rate in rates.values() if isinstance(rate, TieredPrices) for tier in rate.tiers}
    request_sizes = {0, *(start + 1 for start in starts if start < tokens.total_input)}
    return [
        ModelPrice(**{name: _rate_at(rate, size) for name, rate in rates.items()}).calc_price(
            Usage(
                input_tokens=tokens.total_input,
                cache_read_tokens=cache.read,
                cache_write_tokens=cache.write,
                cache_write_1h_tokens=written,
                output_tokens=tokens.output,
            )
        )["total_price"]
        for size in request_sizes
        for written in hour_writes
    ]


def _rate_at(rate: Decimal | TieredPrices | None, request_size: int) -> Decimal | None:
    if not isinstance(rate, TieredPrices):
        return rate
    reached = [tier for tier in rate.tiers if tier.start < request_size]
    return max(reached, key=lambda tier: tier.start).price if reached else rate.base
