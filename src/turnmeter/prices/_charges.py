"""Amounts of money with their caveats, and their sums by model."""

from collections.abc import Collection, Iterable
from typing import Annotated, Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from .._values.money import add_costs, to_dollars, to_units
from .._values.records import NO_MODEL, Caveat, Cost, StoredTokens
from .._values.sums import add_caveats
from .._values.tokens import Maybe, Value, has_tokens, sum_tokens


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
        if not self.flagged and not (self.caveat and self.low):  # else it would be read back as all of `low`
            written.pop("flagged", None)
        return written

    def __add__(self, other: "CostEstimate") -> "CostEstimate":
        if not isinstance(other, CostEstimate):
            return NotImplemented
        return add_charges((self, other))

    def __radd__(self, other: int) -> "CostEstimate":
        return self if other == 0 else NotImplemented


class Line(Value):
    """One model's tokens and their charge, which is `None` if they have no price. Unnamed spend has the model `""`."""

    model: str
    tokens: Maybe[StoredTokens] = None
    charge: Maybe[CostEstimate] = None


def add_charges(charges: Collection[CostEstimate], caveat: Caveat | None = None) -> CostEstimate:
    for charge in charges:
        caveat = add_caveats(caveat, charge.caveat)
    return CostEstimate(
        low=add_costs(charge.low for charge in charges),
        high=add_costs(charge.high for charge in charges),
        caveat=caveat,
        reported=all(charge.reported for charge in charges),
        flagged=add_costs(charge.flagged for charge in charges),
    )


def total_charge(lines: Collection[Line]) -> CostEstimate | None:
    """The sum of the lines that have a charge. It is a lower bound if some have none."""
    charges = [line.charge for line in lines if line.charge]
    if not charges:
        return None
    if len(lines) == 1:
        return charges[0]
    return add_charges(charges, Caveat.PARTIAL if len(charges) < len(lines) else None)


def with_unsplit(lines: list[Line], charge: CostEstimate) -> list[Line]:
    """Add a charge that is no one model's to the only line, or else to the line `""`."""
    model = lines[0].model if len(lines) == 1 else NO_MODEL
    by_model = {line.model: line for line in lines}
    line = by_model.get(model)
    if line is None:
        by_model[model] = Line(model=model, charge=charge)
    elif line.charge:  # one that has no price stays so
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
    by_model: dict[str, list[Line]] = {}
    for line in filter(shows_spend, lines):
        parts = by_model.setdefault(line.model, [])
        parts.append(line)
        if len(parts) == 1000:  # so that a long history takes little memory
            parts[:] = [_as_one(parts)]
    return [_as_one(by_model[model]) for model in sorted(by_model)]


def shows_spend(line: Line) -> bool:
    if line.charge is None or has_tokens(line.tokens):
        return True
    return line.charge.high > 0 or line.charge.caveat is not None


def _as_one(parts: list[Line]) -> Line:
    tokens = [part.tokens for part in parts if part.tokens]
    return Line(model=parts[0].model, tokens=sum_tokens(tokens) if tokens else None, charge=total_charge(parts))
