"""A limit in dollars or tokens, over finished and pending records of any harness."""

import math
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ._values.money import add_costs
from ._values.records import Caveat, InvocationUsage
from ._values.shapes import as_cost

if TYPE_CHECKING:
    from .prices import Prices

__all__ = ["Budget"]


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
        limit = tokens if dollars is None else dollars
        if limit is None or (dollars is not None and tokens is not None):
            raise TypeError("a budget needs either dollars= or tokens=")
        if not math.isfinite(limit):
            raise ValueError(f"the limit must be a finite number, not {limit!r}")
        if allowance is not None and not as_cost(allowance):
            raise ValueError(f"allowance must be a finite number above 0, not {allowance!r}")
        if dollars is not None and prices is None:
            from .prices import Prices

            prices = Prices()
        self.limit = limit
        self._prices = None if dollars is None else prices
        self._allowance = allowance
        self._finished = 0.0
        self._lock = threading.Lock()

    def add(self, record: InvocationUsage) -> None:
        """Count a finished record. It serves as a meter's `on_usage`."""
        amount = self._amount(record)
        if amount is None:
            amount = self._allowance or math.inf
        elif self._is_lower_bound(record):
            amount += self._allowance or 0
        with self._lock:
            self._finished = _add(self._finished, amount)

    def spent(self, pending: Iterable[InvocationUsage] = ()) -> float:
        """What the finished records and these pending ones have used. It is infinite if that cannot be bounded."""
        total = self._finished
        for record in pending:
            amount = self._amount(record)
            if amount is not None:
                total = _add(total, amount)
            elif record.tokens:  # one that has shown nothing yet is judged when it ends
                total = _add(total, self._allowance or math.inf)
        return total

    def is_used_up(self, pending: Iterable[InvocationUsage] = ()) -> bool:
        """Whether to stop: give it `meter.pending()` after each message."""
        return self.spent(pending) >= self.limit

    def _amount(self, record: InvocationUsage) -> float | None:
        if self._prices is None:
            return record.tokens.total if record.tokens else None
        charge = self._prices.charge(record)
        if charge is None or (charge.caveat and not charge.high):
            return None
        return max(charge.high, record.cost or 0.0)

    def _is_lower_bound(self, record: InvocationUsage) -> bool:
        has_exact_cost = self._prices is not None and record.cost is not None and record.cost_caveat is None
        return not has_exact_cost and Caveat.PARTIAL in (record.tokens_caveat, record.cost_caveat)


def _add(a: float, b: float) -> float:
    return math.inf if math.inf in (a, b) else add_costs((a, b))
