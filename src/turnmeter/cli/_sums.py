"""A sum of records that keeps their caveats."""

from typing import TYPE_CHECKING, Any

from .._values.records import Caveat, InvocationUsage
from .._values.sums import Tally, add_caveats, caveat_in_a_sum

if TYPE_CHECKING:
    from ..prices import CostEstimate


class Sum:
    def __init__(self) -> None:
        self.tally = Tally()
        self.price: CostEstimate | None = None
        self.price_caveat: Caveat | None = None

    def add(self, record: InvocationUsage, price: "CostEstimate | None") -> None:
        self.tally.add(record)
        price_caveat = price.caveat if price else record.tokens_caveat
        self.price_caveat = add_caveats(self.price_caveat, caveat_in_a_sum(price, price_caveat))
        if price:
            self.price = self.price + price if self.price else price

    def as_json(self, price_name: str) -> dict[str, Any]:
        total = self.tally.total()
        fields = total.model_dump(mode="json")
        if self.tally.tokens_caveat:
            fields["tokensCaveat"] = self.tally.tokens_caveat
        if self.tally.cost_caveat and total.cost is not None:
            fields["costCaveat"] = self.tally.cost_caveat
        if self.price:
            fields[price_name] = self.price.model_copy(update={"caveat": self.price_caveat}).model_dump(mode="json")
        return fields
