"""A model's rates, from the table of `genai-prices` or from the caller."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from genai_prices import Usage, calc_price
from genai_prices.types import PriceCalculation, TieredPrices

from .._values.shapes import as_cost
from .._values.tokens import UsageError

# Where the table lacks a tier. Source: platform.claude.com/docs/en/build-with-claude/fast-mode, $30 and $150 against
# $5 and $25 while that model had a fast mode.
_TIER_FACTORS = {("claude-opus-4-6", "fast"): 6}


class Rates(NamedTuple):
    """USD for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float


class Tariff(NamedTuple):
    by_request_size: list[tuple[int, Rates]]  # each holds for a request whose input is above its start
    knows_tier: bool


def _rates(given: Mapping[str, float]) -> Rates:
    input = given.get("input", 0.0)
    write = given.get("cache_write", input)
    return Rates(
        input, given.get("output", 0.0), given.get("cache_read", input), write, given.get("cache_write_1h", write)
    )


def own_tariff(model: str, given: object) -> Tariff:
    if not isinstance(given, Mapping) or not given.keys() >= {"input", "output"}:
        raise UsageError(f"the rates of {model!r} need `input` and `output`, in USD for a million tokens")
    checked = {}
    for name, rate in given.items():
        if name not in Rates._fields:
            raise UsageError(f"{model!r} has a rate named {name!r}; the known ones are {', '.join(Rates._fields)}")
        if (amount := as_cost(rate)) is None:
            raise UsageError(f"the {name} rate of {model!r} must be a finite number of at least 0, not {rate!r}")
        checked[name] = amount
    return Tariff([(0, _rates(checked))], knows_tier=True)


def spellings(model: str) -> tuple[str, str, str]:
    """A name as the harness gave it, without Claude Code's `[1m]`, and without its provider too."""
    plain = model.removesuffix("[1m]")
    return model, plain, plain.rpartition("/")[2]


def listed_tariff(model: str, tier: str | None, at: datetime | None) -> Tariff | None:
    at = at or datetime.now(UTC)
    # Prices change at whole or half hours, and looking one up is slow.
    return _listed_tariff(model, tier, at.replace(minute=at.minute // 30 * 30, second=1, microsecond=0))


@lru_cache(maxsize=1024)
def _listed_tariff(model: str, tier: str | None, at: datetime) -> Tariff | None:
    standard = _look_up(model, None, at)
    if standard is None:
        return None
    price = (_look_up(model, tier, at) or standard).model_price if tier else standard.model_price
    listed = {name: rate for name in Rates._fields if (rate := vars(price).get(f"{name}_mtok")) is not None}
    starts = {step.start for rate in listed.values() if isinstance(rate, TieredPrices) for step in rate.tiers}
    is_listed = price != standard.model_price
    factor = 1 if is_listed else _TIER_FACTORS.get((standard.model.id, tier or ""), 1)
    by_size = [
        (start, _rates({name: factor * _rate_above(rate, start) for name, rate in listed.items()}))
        for start in sorted({0, *starts})
    ]
    return Tariff(by_size, knows_tier=is_listed or factor != 1)


def _look_up(model: str, tier: str | None, at: datetime) -> PriceCalculation | None:
    _, plain, bare = spellings(model)
    prefix, _, rest = plain.partition("/")
    places: list[tuple[str | None, str]] = [(None, bare), (None, plain)]
    if rest:
        places.insert(0, (prefix, rest))
    if "anthropic." in bare or "amazon." in bare:  # Bedrock's id
        places.insert(0, ("aws", bare))
    elif "@" in bare:  # Vertex's
        places.insert(0, ("google", bare))
    context = {"speed": tier} if tier == "fast" else {"service_tier": tier} if tier else None
    for provider, name in places:
        try:
            return calc_price(Usage(), name, provider_id=provider, genai_request_timestamp=at, price_context=context)
        except LookupError:
            continue
    return None


def _rate_above(rate: Decimal | TieredPrices, start: int) -> float:
    if not isinstance(rate, TieredPrices):
        return float(rate)
    reached = [step for step in rate.tiers if step.start <= start]
    return float(max(reached, key=lambda step: step.start).price if reached else rate.base)
