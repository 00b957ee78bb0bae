"""What is said under a table about its total."""

from collections.abc import Iterator
from datetime import date

from .._values.records import NO_MODEL, Caveat
from ..logs._formats import FORMATS
from ._cells import dollars
from ._groups import Sum
from ._pricing import Pricing
from ._text import printable

_DIRECTIONS = {Caveat.PARTIAL: "too low", Caveat.SHARED: "too high", Caveat.APPROXIMATE: "off either way"}
_MODELS_NAMED = 3
_IDLE_DAYS = 5  # The oldest log that is left may be younger than the limit by a long weekend.


def remarks(total: Sum, pricing: Pricing, places: int) -> Iterator[str]:
    yield from _on_uncertainty(total, places)
    if total.price and not total.price.reported and not pricing.apart:
        yield "Where the harness gave no exact cost, it is estimated from the tokens."
    yield from _on_missing_prices(total.unpriced)
    lacks_costs = total.tally.tokens is not None and total.tally.cost_caveat is not None
    if lacks_costs and not pricing.is_installed:
        yield "Some costs were not reported. To estimate them, install turnmeter[cli]."


def on_deleted_logs(first_days: dict[str, date], since: date | None) -> Iterator[str]:
    """Advice for each harness whose logs, which start on that day, may have lost some of the report's days."""
    today = date.today()
    for format in FORMATS:
        if format.expiry is None or format.harness not in first_days:
            continue
        expiry = format.expiry()
        if since:
            reaches_back = (today - since).days >= expiry.days
        else:
            reaches_back = (today - first_days[format.harness]).days >= expiry.days - _IDLE_DAYS
        if reaches_back:
            yield expiry.advice


def _on_uncertainty(total: Sum, places: int) -> Iterator[str]:
    parts = [
        (dollars(total.flagged(caveat), places), way) for caveat, way in _DIRECTIONS.items() if total.flagged(caveat)
    ]
    if parts:
        (amount, way), *others = parts
        clauses = [f"{amount} may be {way}", *map(" ".join, others)]
        yield f"Of the total, {_listed(clauses)}."
    price = total.price
    if price and price.high > price.low:
        yield f"Some prices are a range, and their top would add {dollars(price.high - price.low, places)}."


def _on_missing_prices(unpriced: set[str]) -> Iterator[str]:
    if not unpriced:
        return
    from ..prices._table import is_local  # Models are priced only with the extra.

    named = sorted(unpriced - {NO_MODEL})
    if hosted := [model for model in named if not is_local(model)]:
        yield f"No price for {_some_of(hosted)}: try today's list with --online, or give one with --rates."
    if local := [model for model in named if is_local(model)]:
        yield f"A local model has no list price: give one for {_some_of(local)} with --rates."
    if NO_MODEL in unpriced:
        yield "Some tokens name no model: price them with --default-model."


def _some_of(models: list[str]) -> str:
    names = printable(", ".join(models[:_MODELS_NAMED]))
    if len(models) > _MODELS_NAMED:
        return f"{names} and {len(models) - _MODELS_NAMED} more"
    return names


def _listed(clauses: list[str]) -> str:
    *others, last = clauses
    if others:
        return f"{', '.join(others)} and {last}"
    return last
