"""Which price the command shows beside a record's own figures."""

from typing import TYPE_CHECKING

from .._values.records import InvocationUsage

if TYPE_CHECKING:
    from ..prices import CostEstimate, Prices


class Pricing:
    """With `apart`, the estimate stands beside the reported cost. Otherwise the one figure to bill replaces it."""

    def __init__(self, *, apart: bool, model: str | None, default_model: str | None) -> None:
        self.apart = apart
        self._model = model
        self._prices: Prices | None = None
        try:
            from .. import prices
        except ImportError:
            if apart or default_model:  # only these options need the extra
                raise
        else:
            self._prices = prices.Prices(default_model=default_model)

    @property
    def is_installed(self) -> bool:
        return self._prices is not None

    def of(self, record: InvocationUsage) -> "CostEstimate | None":
        if self._prices is None:
            return None
        return self._prices.estimate(record, model=self._model) if self.apart else self._prices.charge(record)
