"""A sum of records that keeps their caveats."""

from typing import TYPE_CHECKING, Any

from .._values.records import Caveat, InvocationUsage, Tally, add_caveats

if TYPE_CHECKING:
    from ..prices import CostEstimate


def _effect(figure: object, caveat: Caveat | None) -> Caveat | None:
    """What a figure does to a sum. An absent one makes it a lower bound, but a total that fell may be out of order."""
    if caveat is Caveat.COUNTER_RESET:
        return Caveat.APPROXIMATE
    return Caveat.PARTIAL if figure is None else caveat


class Sum:
    def __init__(self) -> None:
        self.tally = Tally()
        self.price: CostEstimate | None = None
        self.tokens_caveat: Caveat | None = None
        self.cost_caveat: Caveat | None = None
        self.price_caveat: Caveat | None = None

    def add(self, record: InvocationUsage, price: "CostEstimate | None") -> None:
        self.tally.add(record)
        self.tokens_caveat = add_caveats(self.tokens_caveat, _effect(record.tokens, record.tokens_caveat))
        self.cost_caveat = add_caveats(self.cost_caveat, _effect(record.cost, record.cost_caveat))
        price_caveat = price.caveat if price else record.tokens_caveat
        self.price_caveat = add_caveats(self.price_caveat, _effect(price, price_caveat))
        if price:
            self.price = self.price + price if self.price else price

    def as_json(self, price_name: str) -> dict[str, Any]:
        total = self.tally.total()
        fields = total.model_dump(mode="json")
        if self.tokens_caveat:
            fields["tokensCaveat"] = self.tokens_caveat
        if self.cost_caveat and total.cost is not None:
            fields["costCaveat"] = self.cost_caveat
        if self.price:
            fields[price_name] = self.price.model_copy(update={"caveat": self.price_caveat}).model_dump(mode="json")
        return fields
