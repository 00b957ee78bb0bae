"""Price tables for tests: the real one as of a day, and the real one with a made-up entry."""

from copy import copy
from dataclasses import replace
from datetime import date
from decimal import Decimal
from functools import cache

from genai_prices import data
from genai_prices.data_snapshot import DataSnapshot, set_custom_snapshot
from genai_prices.types import ClauseEquals, ModelInfo, ModelPrice

DAY_OF_THE_PRICES = date(2026, 12, 30)


@cache
def without_later_prices():
    """The table keeps a model's earlier prices, so this stays the same when a release of it reprices one."""
    sellers = [replace(seller, models=[*map(_as_of_the_day, seller.models)]) for seller in data.providers]
    return DataSnapshot(sellers, from_auto_update=False)


def reset():
    set_custom_snapshot(without_later_prices())


def _as_of_the_day(entry):
    entry = copy(entry)
    if isinstance(entry.prices, list):
        entry.prices = [entry.prices[0], *filter(_has_begun, entry.prices[1:])]
    entry.price_variants = [*filter(_has_begun, entry.price_variants or ())]
    return entry


def _has_begun(price):
    return getattr(price.constraint, "start_date", date.min) <= DAY_OF_THE_PRICES


def per_million(**rates):
    return ModelPrice(**{f"{name}_mtok": Decimal(rate) for name, rate in rates.items()})


def with_entry(model, prices, *, seller="openai", **more):
    entry = ModelInfo(**{"id": model, "match": ClauseEquals(model), "prices": prices} | more)
    sellers = [
        replace(each, models=[entry, *each.models]) if each.id == seller else each
        for each in without_later_prices().providers
    ]
    return DataSnapshot(sellers, from_auto_update=True)


def list_model(model, prices, **more):
    """Put a table with one more entry in force, as a refresh does. The next test starts without it."""
    set_custom_snapshot(with_entry(model, prices, **more))
