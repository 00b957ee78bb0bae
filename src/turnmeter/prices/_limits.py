"""What a record counts against a limit in dollars. A budget and a ledger both go by this."""

from collections.abc import Collection
from typing import NamedTuple

from .._values.records import Caveat, InvocationUsage, has_exact_cost
from ._charges import Line, is_unpriced, total_charge


class Counted(NamedTuple):
    dollars: float
    """The top of the charge."""
    is_priced: bool
    """Whether all that was spent has an amount. A limit must not take the rest for $0."""
    is_lower_bound: bool
    """Whether the harness did work that the charge leaves out."""


def against_a_limit(record: InvocationUsage, lines: Collection[Line]) -> Counted:
    """Count a record whose `Prices.lines` are `lines`."""
    charge = total_charge(lines)
    if charge is None:
        return Counted(0.0, is_priced=False, is_lower_bound=True)
    if has_exact_cost(record) and charge.caveat is None:
        is_lower_bound = False
    else:
        is_lower_bound = Caveat.PARTIAL in (record.tokens_caveat, record.cost_caveat)
    return Counted(charge.high, not is_unpriced(lines), is_lower_bound)
