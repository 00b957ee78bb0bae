"""Dollars are added as whole units of 10^-10, so that no sum drifts."""

from collections.abc import Iterable

COST_PLACES = 10
_UNITS_IN_A_DOLLAR: int = 10**COST_PLACES


def to_units(dollars: float) -> int:
    # The whole dollars are taken apart, since a float has too few digits for them and ten places.
    return int(dollars) * _UNITS_IN_A_DOLLAR + round(dollars % 1 * _UNITS_IN_A_DOLLAR)


def to_dollars(units: int) -> float:
    return units / _UNITS_IN_A_DOLLAR


def add_costs(costs: Iterable[float]) -> float:
    return to_dollars(sum(map(to_units, costs)))
