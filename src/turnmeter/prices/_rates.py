"""Rates, what a group of requests costs at them, and the caller's own."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._values.records import RequestGroup
from .._values.shapes import as_cost
from .._values.tokens import NO_CACHE, TokenUsage, UsageError
from ._names import parse_name


class Rates(NamedTuple):
    """USD for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float

    def price(self, tokens: TokenUsage, hour_writes: int) -> float:
        cache = tokens.cache or NO_CACHE
        millionths = (
            tokens.input * self.input
            + tokens.output * self.output
            + cache.read * self.cache_read
            + (cache.write - hour_writes) * self.cache_write
            + hour_writes * self.cache_write_1h
        )
        return millionths / 1_000_000


class Tariff(NamedTuple):
    """What a model costs at one tier and one time."""

    by_size: Sequence[Rates]
    steps: Sequence[int] = ()  # A request whose input is above a step has the next rates.
    knows_tier: bool = True
    web_search: float | None = None  # USD for one
    is_known: bool = True  # The tariff is the model's own at its seller, and has no fee that cannot be applied.
    lacks_hour_rate: bool = False

    def possible_prices(self, group: RequestGroup) -> list[float]:
        """The lowest and the highest that the group may have cost are among these."""
        first, last = bisect_left(self.steps, group.min_input), bisect_left(self.steps, group.max_input)
        reached = self.by_size[min(first, last) : last + 1]
        # Writes of unreported duration were all for 5 minutes, or all for an hour, or something between.
        cache = group.tokens.cache or NO_CACHE
        fewest_for_an_hour = cache.write_ephemeral_1h or 0
        most_for_an_hour = cache.write - (cache.write_ephemeral_5m or 0)
        hour_writes = {fewest_for_an_hour, most_for_an_hour}
        return [rates.price(group.tokens, written) for rates in reached for written in hour_writes]

    def is_whole_price_of(self, tokens: TokenUsage) -> bool:
        cache = tokens.cache or NO_CACHE
        if self.lacks_hour_rate and cache.write_ephemeral_1h:
            return False
        return self.is_known


def rates_from(given: Mapping[str, float]) -> Rates:
    input = given.get("input", 0.0)
    write = given.get("cache_write", input)
    return Rates(
        input, given.get("output", 0.0), given.get("cache_read", input), write, given.get("cache_write_1h", write)
    )


class OwnRates:
    """The caller's rates, which hold at every tier, size and time."""

    def __init__(self, rates: Mapping[str, Mapping[str, float]]) -> None:
        if not isinstance(rates, Mapping) or not all(isinstance(model, str) for model in rates):
            raise TypeError('rates must map models to their rates, as in {"my-model": {"input": 2, "output": 10}}')
        self._tariffs = {model: Tariff([_checked(model, given)]) for model, given in rates.items()}

    def tariff(self, model: str) -> Tariff | None:
        """The model's rates under any spelling. Of several, those whose name agrees in the most parts."""
        if not self._tariffs or model in self._tariffs:
            return self._tariffs.get(model)
        name = parse_name(model)
        spellings = [own for own in self._tariffs if name.may_be(parse_name(own))]
        if not spellings:
            return None
        closest = max(spellings, key=lambda own: name.equal_parts(parse_name(own)))
        return self._tariffs[closest]


def _checked(model: str, given: object) -> Rates:
    if not isinstance(given, Mapping) or not given.keys() >= {"input", "output"}:
        raise UsageError(f"the rates of {model!r} need `input` and `output`, in USD for a million tokens")
    checked = {}
    for name, rate in given.items():
        if name not in Rates._fields:
            raise UsageError(f"{model!r} has a rate named {name!r}; the known ones are {', '.join(Rates._fields)}")
        if (amount := as_cost(rate)) is None:
            raise UsageError(f"the {name} rate of {model!r} must be a finite number of at least 0, not {rate!r}")
        checked[name] = amount
    return rates_from(checked)
