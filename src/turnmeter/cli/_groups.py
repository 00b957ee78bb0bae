"""Sums of records that keep their caveats, by period, session, project, harness or model."""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING

from .._values.money import to_dollars, to_units
from .._values.records import Caveat, InvocationUsage, ModelUsage
from .._values.sums import Tally, add_caveats, caveat_in_a_sum
from .._values.tokens import NO_TOKENS
from ._pricing import Price, Pricing, share_of, shares

if TYPE_CHECKING:
    from ..prices import CostEstimate

PERIODS: dict[str, Callable[[date], str]] = {
    "day": lambda day: day.isoformat(),
    "week": lambda day: (day - timedelta(day.weekday())).isoformat(),
    "month": lambda day: day.isoformat()[:7],
}
GROUPINGS = (*PERIODS, "session", "project", "harness", "model")

Key = tuple[str | None, ...]


def local_time(moment: datetime | None) -> datetime | None:
    try:
        return moment.astimezone() if moment else None
    except (OverflowError, ValueError):  # at the edge of the calendar
        return None


class Sum:
    def __init__(self) -> None:
        self.tally = Tally()
        self.first: InvocationUsage | None = None
        self.unpriced: set[str] = set()  # models that have tokens and no price
        self._amounts: list[CostEstimate] = []  # added up when they are asked for, or have become many
        self._price_caveat: Caveat | None = None
        self._flagged_costs: Counter[Caveat] = Counter()  # in units
        self._flagged_prices: Counter[Caveat] = Counter()

    def add(self, record: InvocationUsage, prices: list[Price]) -> None:
        self.tally.add(record)
        self.first = self.first or record
        if record.cost and record.cost_caveat:
            self._flagged_costs[record.cost_caveat] += to_units(record.cost)
        for model, amount in prices:
            caveat = caveat_in_a_sum(amount, amount.caveat if amount else record.tokens_caveat)
            self._price_caveat = add_caveats(self._price_caveat, caveat)
            if amount:
                self._amounts.append(amount)
            elif record.tokens:
                self.unpriced.add(model)
            if amount and amount.caveat:
                self._flagged_prices[amount.caveat] += to_units(amount.flagged)
        if len(self._amounts) > 100:
            self._add_up()

    @property
    def price(self) -> "CostEstimate | None":
        return self._add_up() if self._amounts else None

    def _add_up(self) -> "CostEstimate":
        from ..prices._charges import add_charges  # there are amounts only with the extra

        if len(self._amounts) > 1 or self._amounts[0].caveat is not self._price_caveat:
            self._amounts = [add_charges(self._amounts, self._price_caveat)]
        return self._amounts[0]

    @property
    def dollars(self) -> float | None:
        """The low end of the price or, where there is none, the reported cost."""
        return self.price.low if self.price else self.tally.cost

    def flagged(self, caveat: Caveat) -> float:
        """The part of `dollars` that has this caveat."""
        units = self._flagged_prices if self.price else self._flagged_costs
        return to_dollars(units[caveat])


class Groups:
    def __init__(self, by: list[str], pricing: Pricing, *, dearest_first: bool) -> None:
        self._dearest_first = dearest_first
        self.by = by
        self.total = Sum()
        self._pricing = pricing
        self._sums: defaultdict[Key, Sum] = defaultdict(Sum)

    def add(self, record: InvocationUsage) -> None:
        prices = self._pricing.of(record)
        self.total.add(record, prices)
        started = local_time(record.started_at)
        names = {"session": record.session_id, "project": record.project, "harness": record.harness}
        if started:
            names |= {period: PERIODS[period](started.date()) for period in self.by if period in PERIODS}
        if "model" not in self.by:
            self._sums[tuple(map(names.get, self.by))].add(record, prices)
            return
        # A fee that is no one model's has a price and no share.
        by_model = {model: share_of(record, ModelUsage(model=model, tokens=NO_TOKENS)) for model, _ in prices}
        for model, share in (by_model | shares(record)).items():
            names["model"] = model or None
            self._sums[tuple(map(names.get, self.by))].add(share, [price for price in prices if price.model == model])

    def in_order(self) -> list[tuple[Key, Sum]]:
        groups = self._by_name()
        if self._dearest_first:
            groups.sort(key=lambda group: group[1].dollars or 0, reverse=True)
        return groups

    def _by_name(self) -> list[tuple[Key, Sum]]:
        """By name, with what has none last. Sessions stay in the order in which they came, which for logs is time's."""
        arrival: dict[str | None, int] = {}
        if "session" in self.by:
            for key in self._sums:
                arrival.setdefault(key[self.by.index("session")], len(arrival))

        def place(key: Key) -> list[tuple[int, str]]:
            named = zip(self.by, key, strict=True)
            return [(arrival[name], "") if by == "session" else (name is None, name or "") for by, name in named]

        return [(key, self._sums[key]) for key in sorted(self._sums, key=place)]
