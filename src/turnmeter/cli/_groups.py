"""Sums of records that keep their caveats, by period, session, project, harness or model."""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING

from .._values.money import to_dollars, to_units
from .._values.records import Caveat, InvocationUsage, ModelUsage
from .._values.sums import Tally, caveat_in_a_sum
from .._values.tokens import NO_TOKENS
from ._pricing import Pricing, share_of, shares

if TYPE_CHECKING:
    from ..prices import CostEstimate, Line
    from ..prices._charges import ChargeSum

PERIODS: dict[str, Callable[[date], str]] = {
    "day": lambda day: day.isoformat(),
    "week": lambda day: (day - timedelta(day.weekday())).isoformat(),
    "month": lambda day: day.isoformat()[:7],
}
GROUPINGS = (*PERIODS, "session", "project", "harness", "model")

Key = tuple[str | None, ...]


def local_time(moment: datetime | None) -> datetime | None:
    if moment is None:
        return None
    try:
        return moment.astimezone()
    except (OverflowError, ValueError):  # The moment is at the edge of the calendar.
        return None


class Sum:
    def __init__(self) -> None:
        self.tally = Tally()
        self.first: InvocationUsage | None = None
        self.unpriced: set[str] = set()  # models that have tokens and no price
        self._charges: ChargeSum | None = None
        self._flagged_costs: Counter[Caveat] = Counter()  # in units
        self._flagged_prices: Counter[Caveat] = Counter()

    def add(self, record: InvocationUsage, lines: "list[Line]") -> None:
        self.tally.add(record)
        self.first = self.first or record
        if record.cost and record.cost_caveat:
            self._flagged_costs[record.cost_caveat] += to_units(record.cost)
        for line in lines:
            self._add_line(line, record)

    def _add_line(self, line: "Line", record: InvocationUsage) -> None:
        if self._charges is None:
            from ..prices._charges import ChargeSum  # There are lines only with the extra.

            self._charges = ChargeSum()
        charge = line.charge
        self._charges.add(charge)
        if charge is None:
            self._charges.note(caveat_in_a_sum(None, record.tokens_caveat))
            if record.tokens:
                self.unpriced.add(line.model)
        elif charge.caveat:
            self._charges.note(caveat_in_a_sum(charge, charge.caveat))
            self._flagged_prices[charge.caveat] += to_units(charge.flagged)

    @property
    def cost_caveat(self) -> Caveat | None:
        """The caveat of the reported cost. Where no record had a cost, there is no figure to flag."""
        if self.tally.cost is None:
            return None
        return self.tally.cost_caveat

    @property
    def price(self) -> "CostEstimate | None":
        return self._charges.total() if self._charges else None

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
        lines = self._pricing.of(record)
        self.total.add(record, lines)
        started = local_time(record.started_at)
        names = {"session": record.session_id, "project": record.project, "harness": record.harness}
        if started:
            names |= {period: PERIODS[period](started.date()) for period in self.by if period in PERIODS}
        if "model" not in self.by:
            self._sums[tuple(map(names.get, self.by))].add(record, lines)
            return
        # A fee that is no one model's has a price and no share.
        by_model = {line.model: share_of(record, ModelUsage(model=line.model, tokens=NO_TOKENS)) for line in lines}
        for model, share in (by_model | shares(record)).items():
            names["model"] = model or None
            self._sums[tuple(map(names.get, self.by))].add(share, [line for line in lines if line.model == model])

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

        def place(by: str, name: str | None) -> tuple[int, str]:
            if by == "session":
                return arrival[name], ""
            if name is None:
                return 1, ""
            return 0, name

        return sorted(self._sums.items(), key=lambda group: [*map(place, self.by, group[0])])
