"""What one entry of the table charges, at a tier and a time."""

import re
from collections.abc import Hashable
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

from genai_prices.types import ModelInfo, ModelPrice, TieredPrices, TimeOfDateConstraint

from ._rates import Rates, Tariff, rates_from

# Where the table lacks a tier. Source: platform.claude.com/docs/en/build-with-claude/fast-mode, $30 and $150 against
# $5 and $25 while that model had a fast mode.
_TIER_FACTORS = {("claude-opus-4-6", "fast"): 6}
_TIER_KEYS = ("speed", "service_tier", "processing")  # The table files a tier under any of these.
# A record does not tell what these apply to. Rates for audio or images as input are left out, since everyday models
# have them, and their agents send text.
_CANNOT_BE_APPLIED = re.compile(r"output_.+_mtok|requests_kcount|.+_(hours|kpages|mchars|messages_kcount)")
_DAY = timedelta(days=1)


class Listing:
    """An entry, and whether it `is_known` to be the model's own at its seller."""

    def __init__(self, entry: ModelInfo, *, is_known: bool, has_tiers: bool) -> None:
        self._entry = entry
        self._is_known = is_known
        self._variants = entry.price_variants or []
        if not has_tiers:
            self._variants = []
        dated = entry.prices if isinstance(entry.prices, list) else []
        self._constraints = [price.constraint for price in dated if price.constraint]
        self._tier_constraints = [variant.constraint for variant in self._variants if variant.constraint]
        self._hours: list[time] = []  # the times of day at which a price changes
        for constraint in (*self._constraints, *self._tier_constraints):
            if isinstance(constraint, TimeOfDateConstraint):
                self._hours += [constraint.start_time, constraint.end_time]
        self._tariffs: dict[Hashable, Tariff] = {}

    def tariffs(self, tier: str | None, started_at: datetime | None, duration: float | None) -> list[Tariff]:
        """Each tariff that held during an invocation or, if it has no start, at some hour of today."""
        constraints = [*self._constraints, *self._tier_constraints] if tier else self._constraints
        if not constraints and (tier,) in self._tariffs:  # Most prices are the same at any time.
            return [self._tariffs[tier,]]
        tariffs = {}
        for moment in self._moments(started_at, duration):
            period = tier, *(constraint.active(moment) for constraint in constraints)
            if period not in self._tariffs:
                self._tariffs[period] = self._tariff(tier, moment)
            tariffs[period] = self._tariffs[period]
        return [*tariffs.values()]

    def _moments(self, start: datetime | None, duration: float | None) -> list[datetime]:
        """The start, the end, and each time of day between them at which the price changes."""
        if start is None:
            start = datetime.combine(datetime.now(UTC), time(), UTC)
            duration = _DAY.total_seconds() - 1
        moments = [start]
        if not duration:
            return moments
        with suppress(OverflowError):  # An end beyond the calendar is no time.
            end = start + timedelta(seconds=duration)
            moments.append(end)
            for hour in self._hours:
                change = datetime.combine(start, hour, hour.tzinfo or UTC)
                next_change = start + (change - start) % _DAY
                if next_change < end:
                    moments.append(next_change)
        return moments

    def _tariff(self, tier: str | None, at: datetime) -> Tariff:
        if tier and self._lists(tier, at):
            return self._as_tariff(self._entry.get_prices(at, dict.fromkeys(_TIER_KEYS, tier)), 1, knows_tier=True)
        factor = _TIER_FACTORS.get((self._entry.id, tier or ""), 1)
        return self._as_tariff(self._entry.get_prices(at), factor, knows_tier=factor != 1)

    def _lists(self, tier: str, at: datetime) -> bool:
        asked = dict.fromkeys(_TIER_KEYS, tier).items()
        of_tier = [variant for variant in self._variants if variant.when.items() <= asked]
        return any(variant.constraint is None or variant.constraint.active(at) for variant in of_tier)

    def _as_tariff(self, price: ModelPrice, factor: int, *, knows_tier: bool) -> Tariff:
        listed = {name: rate for name, rate in vars(price).items() if rate is not None}
        by_token = {name: listed[f"{name}_mtok"] for name in Rates._fields if f"{name}_mtok" in listed}
        steps = sorted({step for rate in by_token.values() for step in _steps_of(rate)})
        by_size = []
        for size in (0, *steps):
            rates = {name: factor * _rate_above(rate, size) for name, rate in by_token.items()}
            by_size.append(rates_from(rates))
        has_other_fees = any(_CANNOT_BE_APPLIED.fullmatch(name) for name in listed)
        searches = listed.get("web_searches_kcount")
        return Tariff(
            by_size,
            steps,
            knows_tier=knows_tier,
            web_search=None if searches is None else _rate_above(searches, 0) / 1000,
            is_known=self._is_known and not has_other_fees,
            lacks_hour_rate="cache_write" in by_token and "cache_write_1h" not in by_token,
        )


def _steps_of(rate: Decimal | TieredPrices) -> list[int]:
    return [step.start for step in rate.tiers] if isinstance(rate, TieredPrices) else []


def _rate_above(rate: Decimal | TieredPrices, size: int) -> float:
    if not isinstance(rate, TieredPrices):
        return float(rate)
    reached = [step for step in rate.tiers if step.start <= size]
    if not reached:
        return float(rate.base)
    highest = max(reached, key=lambda step: step.start)
    return float(highest.price)
