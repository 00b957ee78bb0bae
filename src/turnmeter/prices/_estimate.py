"""The estimate of a record's rows: each group of requests at its own tier and size, and the fee for searches.

What the record leaves open makes a range. A seller, a model or a rate that is not known makes it `approximate`.
"""

from collections.abc import Sequence

from .._values.money import to_dollars, to_units
from .._values.records import MIXED_TIERS, Caveat, InvocationUsage, ModelUsage, RequestGroup, groups_of
from .._values.sums import add_caveats
from ._charges import CostEstimate, Line, with_unsplit
from ._listing import Listing
from ._rates import OwnRates, Tariff
from ._table import look_up


class _Sum:
    """The price of one row, as its groups are added."""

    def __init__(self) -> None:
        self.low = self.high = 0  # in units
        self.is_known = True
        self.has_fast_price = False
        self.lacks_fast_price = False

    def add(self, group: RequestGroup, tariffs: list[Tariff]) -> None:
        """Add a group that had one of these tariffs."""
        possible = []
        for tariff in tariffs:
            possible += tariff.possible_prices(group)
            self.is_known &= tariff.is_whole_price_of(group.tokens)
        self.low += to_units(min(possible))
        self.high += to_units(max(possible))


def estimated_lines(
    record: InvocationUsage, rows: Sequence[ModelUsage], own: OwnRates, default_model: str | None
) -> list[Line]:
    if record.tokens is None:
        return [Line(model=row.model, tokens=row.tokens) for row in rows]
    if not record.tokens.total:
        nothing = CostEstimate(low=0, high=0, caveat=record.tokens_caveat)
        return [Line(model=row.model, tokens=row.tokens, charge=nothing) for row in rows]

    models = [row.model or default_model or "" for row in rows]
    sums = [_sum_of(row, model, record, own) for row, model in zip(rows, models, strict=True)]
    fees = _fees_for_searches(record, models)
    caveat = record.tokens_caveat
    if not fees:
        caveat = add_caveats(caveat, Caveat.PARTIAL)
    # In fast mode, the models that have none go on at their standard price. So one row with a fast price is enough.
    is_fast_known = any(each.has_fast_price for each in sums if each)
    lines = [_line(row, each, caveat, is_fast_known=is_fast_known) for row, each in zip(rows, sums, strict=True)]
    if any(fees):
        return with_unsplit(lines, CostEstimate(low=min(fees), high=max(fees), caveat=caveat))
    return lines


def _line(row: ModelUsage, price: _Sum | None, caveat: Caveat | None, *, is_fast_known: bool) -> Line:
    if price is None:
        return Line(model=row.model, tokens=row.tokens)
    lacks_its_tier = price.lacks_fast_price and not is_fast_known
    if lacks_its_tier or not price.is_known:
        caveat = Caveat.APPROXIMATE
    charge = CostEstimate(low=to_dollars(price.low), high=to_dollars(price.high), caveat=caveat)
    return Line(model=row.model, tokens=row.tokens, charge=charge)


def _sum_of(row: ModelUsage, model: str, record: InvocationUsage, own: OwnRates) -> _Sum | None:
    """A row's price, or `None` if it has no tokens or its model has no price."""
    groups = groups_of(row, record)
    if not model or not groups:
        return None
    price = _Sum()
    if tariff := own.tariff(model):
        for group in groups:
            price.add(group, [tariff])
        price.has_fast_price = True
        return price
    listing = look_up(model)
    if listing is None:
        return None
    price.is_known = not record.inference_geo  # The table has no prices by region.
    for group in groups:
        if group.service_tier == MIXED_TIERS:
            _add_mixed(price, group, listing, record)
        else:
            price.add(group, _tariffs_at(group.service_tier or None, price, listing, record))
    return price


def _add_mixed(price: _Sum, group: RequestGroup, listing: Listing, record: InvocationUsage) -> None:
    """Add tokens that may be of any of the record's tiers. That matters only if the model's prices differ by tier."""
    tiers = _tiers_of(record)
    standard = _tariffs_at(None, price, listing, record)
    others = [tariff for tier in tiers for tariff in _tariffs_at(tier, price, listing, record)]
    price.add(group, standard + others)
    if not tiers or any(tariff.knows_tier for tariff in others):
        price.is_known = False


def _tariffs_at(tier: str | None, price: _Sum, listing: Listing, record: InvocationUsage) -> list[Tariff]:
    """The model's tariffs at a tier. Whether it has a price there is noted in `price`."""
    tariffs = listing.tariffs(tier, record.started_at, record.duration)
    if tier is None:
        return tariffs
    is_listed = all(tariff.knows_tier for tariff in tariffs)
    if tier == "fast":
        price.has_fast_price |= is_listed
        price.lacks_fast_price |= not is_listed
    elif not is_listed:
        price.is_known = False
    return tariffs


def _tiers_of(record: InvocationUsage) -> set[str]:
    tiers = [record.service_tier, *(group.service_tier for row in record.models for group in row.groups)]
    return {tier for tier in tiers if tier and tier != MIXED_TIERS}


def _fees_for_searches(record: InvocationUsage, models: list[str]) -> list[float]:
    """The fee at the rate of each model that has one. A record does not tell which of its models searched."""
    if not record.web_searches:
        return [0.0]
    fees = []
    for listing in filter(None, map(look_up, models)):
        rate = listing.tariffs(None, record.started_at, None)[0].web_search
        if rate is not None:
            fees.append(to_dollars(record.web_searches * to_units(rate)))
    return fees
