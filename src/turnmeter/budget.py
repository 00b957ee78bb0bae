"""A limit in dollars or tokens, over finished and pending records of any harness."""

import math
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, SupportsFloat

from ._values.money import to_dollars, to_units
from ._values.records import Caveat, InvocationUsage, Merit, merit, require_record
from ._values.shapes import as_cost

if TYPE_CHECKING:
    from .prices import Prices

__all__ = ["Budget"]


class _Spend(NamedTuple):
    units: int
    unbounded: int = 0  # how many records have spend with no figure

    def plus(self, other: "_Spend", *, less: "_Spend") -> "_Spend":
        return _Spend(self.units + other.units - less.units, self.unbounded + other.unbounded - less.unbounded)


def _the_one_limit(dollars: float | None, tokens: int | None) -> float:
    given = [limit for limit in (dollars, tokens) if limit is not None]
    if len(given) != 1:
        raise TypeError("a budget needs either dollars= or tokens=")
    [limit] = given
    if not isinstance(limit, SupportsFloat):
        raise TypeError(f"the limit must be a number, not {type(limit).__name__}")
    if not math.isfinite(limit):
        raise ValueError(f"the limit must be a finite number, not {limit!r}")
    return limit


def _list_prices() -> "Prices":
    from .prices import Prices  # Only dollars need the extra.

    return Prices()


class Budget:
    """A limit in `dollars`, which needs the `prices` extra, or in `tokens`, cache included.

    Where a price is a range, its top counts. Spend with no figure, or with no price, uses up the whole budget, unless
    `allowance` says how much to count for it. The allowance is added to a finished record that is `partial` too.
    """

    def __init__(
        self,
        *,
        dollars: float | None = None,
        tokens: int | None = None,
        prices: "Prices | None" = None,
        allowance: float | None = None,
    ) -> None:
        self.limit = _the_one_limit(dollars, tokens)
        if allowance is not None and not as_cost(allowance):
            raise ValueError(f"allowance must be a finite number above 0, not {allowance!r}")
        if prices is not None and not hasattr(prices, "charge"):
            raise TypeError(f"prices must be a Prices, not {type(prices).__name__}: pass your rates as Prices(rates)")
        self._prices: Prices | None = None
        if dollars is not None:
            self._prices = prices or _list_prices()
        self._allowance = None if allowance is None else to_units(allowance)
        self._counted = _Spend(0)
        self._held: dict[str | None, _Spend] = {}  # the open blocks of the tap, by key. `_counted` includes them.
        self._by_key: dict[str, tuple[Merit, _Spend]] = {}  # with the merit of the record that stands
        self._lock = threading.Lock()

    def add(self, record: InvocationUsage) -> None:
        """Count a finished record. It serves as a meter's `on_usage`. Of two with one key, the better counts."""
        spend = self._spend(record, is_finished=True)
        with self._lock:
            if (replaced := self._replaces(record)) is not None:
                self._counted = self._counted.plus(spend, less=replaced)
                self._held.pop(record.key, None)
                if record.key:
                    self._by_key[record.key] = merit(record), spend

    def spent(self, pending: Iterable[InvocationUsage] = ()) -> float:
        """What the finished records, the tap's open blocks and these pending ones have used. It may be infinite."""
        if isinstance(pending, InvocationUsage) or not isinstance(pending, Iterable):
            raise TypeError(f"pending must be a list of records, not {type(pending).__name__}: pass meter.pending()")
        spends = [(record, self._spend(record, is_finished=False)) for record in pending]
        with self._lock:
            total = self._counted
            for record, spend in spends:
                if (replaced := self._replaces(record)) is not None:
                    total = total.plus(spend, less=replaced)
        return math.inf if total.unbounded else to_dollars(total.units)

    def is_used_up(self, pending: Iterable[InvocationUsage] = ()) -> bool:
        """Whether to stop: give it `meter.pending()` after each message."""
        return self.spent(pending) >= self.limit

    def _hold(self, record: InvocationUsage) -> None:
        """Count an open record until a later one with its key is held or added, so that it is priced only once."""
        spend = self._spend(record, is_finished=False)
        with self._lock:
            self._counted = self._counted.plus(spend, less=self._held.get(record.key, _Spend(0)))
            self._held[record.key] = spend

    def _replaces(self, record: InvocationUsage) -> _Spend | None:
        """What was counted under the record's key, or `None` if that stands."""
        if record.key in self._held:
            return self._held[record.key]
        if record.key not in self._by_key:
            return _Spend(0)
        standing, spend = self._by_key[record.key]
        return spend if merit(record).beats(standing) else None

    def _spend(self, record: InvocationUsage, *, is_finished: bool) -> _Spend:
        require_record(record)
        amount, is_bounded, is_lower_bound = self._amount(record)
        if not is_finished and record.tokens is None:  # an open record that has shown nothing is judged when it ends
            return _Spend(amount)
        if not is_bounded and not self._allowance:
            return _Spend(amount, unbounded=1)
        needs_the_allowance = not is_bounded or (is_finished and is_lower_bound)
        if needs_the_allowance and self._allowance:
            return _Spend(amount + self._allowance)
        return _Spend(amount)

    def _amount(self, record: InvocationUsage) -> tuple[int, bool, bool]:
        """The units known to be spent, whether every part of the spend has a figure, and whether work is left out."""
        if self._prices is not None:
            from .prices._limits import against_a_limit  # Only dollars need the extra.

            counted = against_a_limit(record, self._prices.lines(record))
            return to_units(counted.dollars), counted.is_priced, counted.is_lower_bound
        if record.tokens is None:
            return 0, False, True
        return to_units(record.tokens.total), True, Caveat.PARTIAL in (record.tokens_caveat, record.cost_caveat)
