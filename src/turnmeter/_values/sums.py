"""Sums of caveats, of parts by model, and of records."""

from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from .money import to_dollars, to_units
from .records import Caveat, Cost, InvocationUsage, StoredTokens
from .tokens import Count, Maybe, TokenUsage, UsageError, Value, sum_tokens

V = TypeVar("V")


def add_caveats(a: Caveat | None, b: Caveat | None) -> Caveat | None:
    """The caveat of the sum of two figures. It keeps its direction unless they err in different ones."""
    if a is None:
        return b
    if b is None or b is a:
        return a
    return Caveat.APPROXIMATE


def caveat_in_a_sum(figure: object, caveat: Caveat | None) -> Caveat | None:
    """What a figure does to a sum of records. An absent one makes it a lower bound."""
    if caveat is Caveat.COUNTER_RESET:  # a total that fell may have come out of order, and then others are too high
        return Caveat.APPROXIMATE
    return Caveat.PARTIAL if figure is None else caveat


def sum_by_model(parts: Iterable[tuple[str, V]], add_up: Callable[[Collection[V]], V]) -> dict[str, V]:
    """The sum of each model's parts, in the order in which the models first come."""
    sums: dict[str, V] = {}
    for model, part in parts:
        sums[model] = add_up((sums[model], part)) if model in sums else part
    return sums


class UsageTotal(Value):
    """A sum of records. A figure is exact only if it was present, with no caveat, in every one of them."""

    invocations: Count = 0
    tokens: Maybe[StoredTokens] = None
    cost: Maybe[Cost] = None
    tokens_exact: bool = True
    cost_exact: bool = True

    @classmethod
    def of(cls, records: "Iterable[InvocationUsage | UsageTotal]") -> "UsageTotal":
        """Sum records, other totals, or both."""
        tally = Tally()
        for record in records:
            tally.add(record)
        return tally.total()

    def __add__(self, other: "InvocationUsage | UsageTotal") -> "UsageTotal":
        if not isinstance(other, InvocationUsage | UsageTotal):
            return NotImplemented
        return self.of((self, other))


class Tally:
    """A `UsageTotal` in the making, with the direction in which each of its figures may be off."""

    def __init__(self) -> None:
        self.invocations = 0
        self.cost_caveat: Caveat | None = None
        self._cost_units: int | None = None
        self._tokens: list[TokenUsage] = []  # summed when asked for, since one sum of many is quicker than many of two
        self._tokens_caveat: Caveat | None = None

    def add(self, item: InvocationUsage | UsageTotal) -> None:
        if isinstance(item, InvocationUsage):
            self.invocations += 1
            of_tokens = caveat_in_a_sum(item.tokens, item.tokens_caveat)
            of_cost = caveat_in_a_sum(item.cost, item.cost_caveat)
        else:
            self.invocations += item.invocations
            of_tokens = None if item.tokens_exact else Caveat.APPROXIMATE
            of_cost = None if item.cost_exact else Caveat.APPROXIMATE
        self._tokens_caveat = add_caveats(self._tokens_caveat, of_tokens)
        self.cost_caveat = add_caveats(self.cost_caveat, of_cost)
        if item.cost is not None:
            self._cost_units = (self._cost_units or 0) + to_units(item.cost)
        if item.tokens is not None:
            self._tokens.append(item.tokens)
        if len(self._tokens) > 16:
            self._sum_tokens()

    @property
    def tokens(self) -> TokenUsage | None:
        self._sum_tokens()
        return self._tokens[0] if self._tokens else None

    @property
    def tokens_caveat(self) -> Caveat | None:
        self._sum_tokens()
        return self._tokens_caveat

    def _sum_tokens(self) -> None:
        while len(self._tokens) > 1:
            try:
                self._tokens = [sum_tokens(self._tokens)]
            except UsageError:  # a sum that overflows leaves out what came last
                self._tokens.pop()
                self._tokens_caveat = add_caveats(self._tokens_caveat, Caveat.PARTIAL)

    @property
    def cost(self) -> float | None:
        return None if self._cost_units is None else to_dollars(self._cost_units)

    def total(self) -> UsageTotal:
        return UsageTotal(
            invocations=self.invocations,
            tokens=self.tokens,
            cost=self.cost,
            tokens_exact=self.tokens_caveat is None,
            cost_exact=self.cost_caveat is None,
        )
