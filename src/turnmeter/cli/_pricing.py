"""What each model's share of a record costs, as the command shows it."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._values.records import NO_MODEL, InvocationUsage, ModelUsage
from .._values.tokens import NO_TOKENS, UsageError
from ._text import complain

if TYPE_CHECKING:
    from ..prices import CostEstimate, Line, Prices


class Pricing:
    """With `apart`, the estimate stands beside the reported cost. Otherwise the one figure to bill replaces it."""

    def __init__(
        self, rates: Path | None, *, apart: bool, model: str | None, default_model: str | None, markup: float
    ) -> None:
        self.apart = apart
        self.name = "estimate" if apart else "charge"
        self._model = model
        self._prices: Prices | None = None
        try:
            from .. import prices
        except ImportError:
            if apart or default_model or rates or markup != 1:  # only these options need the extra
                raise
            return
        try:
            self._prices = prices.Prices(
                _read_rates(rates) if rates else None, default_model=default_model, markup=markup
            )
        except (UsageError, TypeError) as error:
            raise UsageError(f"{rates}: {error}") from None

    @property
    def is_installed(self) -> bool:
        return self._prices is not None

    def estimate(self, record: InvocationUsage) -> "CostEstimate | None":
        return self._prices.estimate(record, model=self._model) if self._prices else None

    def of(self, record: InvocationUsage) -> "list[Line]":
        """A line for each model. There are none without the `prices` extra."""
        if self._prices is None:
            return []
        if self.apart and self._model:
            from ..prices import Line  # The extra is known to be there.

            return [Line(model=model, charge=self.estimate(share)) for model, share in shares(record).items()]
        if self.apart:
            record = record.model_copy(update={"cost": None})
        return self._prices.lines(record)


def download_prices() -> None:
    """Put today's list prices in force. If that fails, the installed ones stay."""
    from ..prices._table import fetch_table  # Only now is the extra needed.

    try:
        fetch_table()
    except Exception as error:  # Which errors there are is up to genai-prices and its HTTP client.
        complain(f"could not download prices, so the installed ones are used ({type(error).__name__}: {error})")


def shares(record: InvocationUsage) -> dict[str, InvocationUsage]:
    """The record as one for each model. A cost that its rows do not split is that of the model with no name."""
    if not record.models:
        return {NO_MODEL: record}
    if len(record.models) == 1:
        return {record.models[0].model: record}
    rows = {row.model: row for row in record.models}
    if record.cost is not None and all(row.cost is None for row in record.models):
        unnamed = rows[NO_MODEL].tokens if NO_MODEL in rows else NO_TOKENS
        rows[NO_MODEL] = ModelUsage(model=NO_MODEL, tokens=unnamed, cost=record.cost)
    return {model: share_of(record, row) for model, row in rows.items()}


def share_of(record: InvocationUsage, row: ModelUsage) -> InvocationUsage:
    figures = {"tokens": row.tokens, "cost": row.cost, "models": (row,), "requests": None, "web_searches": None}
    return record.model_copy(update=figures)


def _read_rates(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(error.strerror) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"it is not JSON ({error})") from None
