"""Amounts of money with their caveats, and their sums by model."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Annotated, Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from .._values.money import to_dollars, to_units
from .._values.records import NO_MODEL, Caveat, Cost, StoredTokens
from .._values.sums import add_caveats
from .._values.tokens import Maybe, TokenUsage, Value, has_tokens


class CostEstimate(Value):
    """A range of USD, with the caveat of the figure that it came from. They add up, also with `sum`."""

    low: Cost
    high: Cost
    caveat: Maybe[Caveat] = None
    reported: Annotated[bool, Field(exclude_if=lambda reported: not reported)] = False
    """Whether all of it is the harness's own cost, and none an estimate."""
    flagged: Cost = 0.0
    """The part of `low` that has a caveat. Unless it is given, that is all of `low` if there is a caveat."""

    @model_validator(mode="before")
    @classmethod
    def _flag_all_by_default(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("caveat"):
            return {"flagged": given.get("low"), **given}
        return given

    @model_serializer(mode="wrap")
    def _leave_out_a_zero(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        written: dict[str, Any] = serialize(self)
        is_needed = self.caveat is not None and self.low > 0  # Without it, all of `low` would be read back as flagged.
        if not self.flagged and not is_needed:
            written.pop("flagged", None)
        return written

    def __add__(self, other: "CostEstimate") -> "CostEstimate":
        if not isinstance(other, CostEstimate):
            return NotImplemented
        both = ChargeSum()
        both.add(self)
        both.add(other)
        return both.estimate()

    def __radd__(self, other: int) -> "CostEstimate":
        return self if other == 0 else NotImplemented


class Line(Value):
    """One model's tokens and their charge, which is `None` if they have no price. Unnamed spend has the model `""`."""

    model: str
    tokens: Maybe[StoredTokens] = None
    charge: Maybe[CostEstimate] = None


class ChargeSum:
    """A sum of charges in the making. It is kept in whole units, so it neither drifts nor grows with their number."""

    def __init__(self) -> None:
        self._charges = 0
        self._last: CostEstimate | None = None
        self._low = self._high = self._flagged = 0
        self._caveat: Caveat | None = None
        self._is_reported = True

    def add(self, charge: CostEstimate | None) -> None:
        """Spend that has no charge makes the sum a lower bound."""
        if charge is None:
            self.note(Caveat.PARTIAL)
            return
        self._charges += 1
        self._last = charge
        self._low += to_units(charge.low)
        self._high += to_units(charge.high)
        self._flagged += to_units(charge.flagged)
        self._is_reported &= charge.reported
        self.note(charge.caveat)

    def note(self, caveat: Caveat | None) -> None:
        self._caveat = add_caveats(self._caveat, caveat)

    def total(self) -> CostEstimate | None:
        """The sum, or `None` if nothing had a charge."""
        if self._last is None:
            return None
        if self._charges == 1 and self._last.caveat is self._caveat:  # A harness's cost keeps all its digits.
            return self._last
        return self.estimate()

    def estimate(self) -> CostEstimate:
        low, high, flagged = to_dollars(self._low), to_dollars(self._high), to_dollars(self._flagged)
        return CostEstimate(low=low, high=high, flagged=flagged, caveat=self._caveat, reported=self._is_reported)


def total_charge(lines: Collection[Line]) -> CostEstimate | None:
    """The sum of the lines that have a charge. It is a lower bound if some have none."""
    charges = ChargeSum()
    for line in lines:
        charges.add(line.charge)
    return charges.total()


def with_unsplit(lines: list[Line], charge: CostEstimate) -> list[Line]:
    """Add a charge that is no one model's to the only line, or else to the line `""`."""
    model = lines[0].model if len(lines) == 1 else NO_MODEL
    by_model = {line.model: line for line in lines}
    line = by_model.get(model)
    if line is None:
        by_model[model] = Line(model=model, charge=charge)
    elif line.charge:  # A line that has no price stays without one.
        by_model[model] = Line(model=model, tokens=line.tokens, charge=line.charge + charge)
    return [*by_model.values()]


def marked_up(lines: list[Line], factor: float) -> list[Line]:
    if factor == 1:
        return lines
    return [Line(model=line.model, tokens=line.tokens, charge=_times(line.charge, factor)) for line in lines]


def _times(charge: CostEstimate | None, factor: float) -> CostEstimate | None:
    """The product is no longer the harness's own cost, so it is not `reported`."""
    if charge is None:
        return None
    low, high, flagged = (to_dollars(to_units(part * factor)) for part in (charge.low, charge.high, charge.flagged))
    return CostEstimate(low=low, high=high, flagged=flagged, caveat=charge.caveat)


def is_unpriced(lines: Collection[Line]) -> bool:
    """Whether something was spent for which no amount is known. A limit must not take that for $0."""
    total = total_charge(lines)
    if total is None or not all(line.charge for line in lines):
        return True
    return total.caveat is not None and not total.high


def add_lines(lines: Iterable[Line]) -> list[Line]:
    """One line for each model, in the order of their names. A model that spent nothing at all has none."""
    charges: defaultdict[str, ChargeSum] = defaultdict(ChargeSum)
    tokens: dict[str, TokenUsage] = {}
    for line in filter(shows_spend, lines):
        charges[line.model].add(line.charge)
        if line.tokens is None:
            continue
        if line.model in tokens:
            tokens[line.model] += line.tokens
        else:
            tokens[line.model] = line.tokens
    return [Line(model=model, tokens=tokens.get(model), charge=charges[model].total()) for model in sorted(charges)]


def shows_spend(line: Line) -> bool:
    if line.charge is None or has_tokens(line.tokens):
        return True
    return line.charge.high > 0 or line.charge.caveat is not None
