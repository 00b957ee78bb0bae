"""A model's rates, from the table of `genai-prices` or from the caller."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from genai_prices import Usage, calc_price
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from .._values.shapes import as_cost
from .._values.tokens import UsageError
from ._names import is_a_variant

# Where the table lacks a tier. Source: platform.claude.com/docs/en/build-with-claude/fast-mode, $30 and $150 against
# $5 and $25 while that model had a fast mode.
_TIER_FACTORS = {("claude-opus-4-6", "fast"): 6}
_OTHER_FEES = frozenset({"requests_kcount", "output_reasoning_mtok"})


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
    web_search: float | None = None  # USD for one
    is_whole_price: bool = True  # no fee or suffix changes it


class Listing(NamedTuple):
    entry: ModelInfo
    tariffs: dict[int, Tariff]  # made so far, by the `id` of the entry's price for some period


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


def listed_tariff(model: str, tier: str | None, at: datetime | None) -> Tariff | None:
    listing = _look_up(model)
    if listing is None:
        return None
    at = at or datetime.now(UTC)
    standard = listing.entry.get_prices(at)
    if tier:
        price = listing.entry.get_prices(at, {"speed": tier} if tier == "fast" else {"service_tier": tier})
        factor = _TIER_FACTORS.get((listing.entry.id, tier), 1) if price == standard else 1
        return _tariff(model, listing.entry, price, factor)._replace(knows_tier=price != standard or factor != 1)
    if id(standard) not in listing.tariffs:
        listing.tariffs[id(standard)] = _tariff(model, listing.entry, standard, 1)
    return listing.tariffs[id(standard)]


def _tariff(model: str, entry: ModelInfo, price: ModelPrice, factor: int) -> Tariff:
    listed = {name: rate for name, rate in vars(price).items() if rate is not None}
    by_token = {name: listed[f"{name}_mtok"] for name in Rates._fields if f"{name}_mtok" in listed}
    starts = {step.start for rate in by_token.values() if isinstance(rate, TieredPrices) for step in rate.tiers}
    by_size = [
        (start, _rates({name: factor * _rate_above(rate, start) for name, rate in by_token.items()}))
        for start in sorted({0, *starts})
    ]
    return Tariff(
        by_size,
        knows_tier=False,
        web_search=_rate_above(listed["web_searches_kcount"], 0) / 1000 if "web_searches_kcount" in listed else None,
        is_whole_price=_OTHER_FEES.isdisjoint(listed) and not is_a_variant(model, entry.id),
    )


@lru_cache(maxsize=1024)
def _look_up(model: str) -> Listing | None:
    plain = model.removesuffix("[1m]")
    bare = plain.rpartition("/")[2]
    prefix, _, rest = plain.partition("/")
    places: list[tuple[str | None, str]] = [(None, bare), (None, plain)]
    if rest:
        places.insert(0, (prefix, rest))
    if "anthropic." in bare or "amazon." in bare:  # Bedrock's id
        places.insert(0, ("aws", bare))
    elif "@" in bare:  # Vertex's
        places.insert(0, ("google", bare))
    for provider, name in places:
        try:
            return Listing(calc_price(Usage(), name, provider_id=provider).model, {})
        except LookupError:
            continue
    return None


def _rate_above(rate: Decimal | TieredPrices, start: int) -> float:
    if not isinstance(rate, TieredPrices):
        return float(rate)
    reached = [step for step in rate.tiers if step.start <= start]
    return float(max(reached, key=lambda step: step.start).price if reached else rate.base)
