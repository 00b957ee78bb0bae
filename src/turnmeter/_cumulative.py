"""Running totals, turned into steps."""

import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Literal

from ._invocation import COST_PLACES, Cost, StoredTokens
from ._usage import Counts, Maybe, UsageError, Value

Figure = Literal["tokens", "cost"]

_LARGEST_FLOAT = sys.float_info.max

NO_MODEL = ""
"""The key of a figure that the source does not split by model."""


class Baseline(Value):
    """The last running totals of a session, by model. An absent figure is unknown."""

    tokens: Maybe[dict[str, StoredTokens]] = None
    cost: Maybe[Cost] = None
    cost_by_model: Maybe[dict[str, Cost]] = None
    behind: tuple[Figure, ...] = ()
    """The figures whose total may since have moved unseen."""


def as_cost(value: object) -> float | None:
    """`value` as an amount of money, or `None` if it is not one."""
    if isinstance(value, (float, int)) and 0.0 <= value <= _LARGEST_FLOAT and type(value) is not bool:
        return value + 0.0  # a float, and not -0.0
    return as_cost(float(value)) if isinstance(value, Decimal) and value.is_finite() else None


class CumulativeCostTracker:
    """Turns a running cost total into the cost of each step. A baseline of `None` is unknown."""

    _baseline: float | None

    def __init__(self, baseline: float | None = 0.0) -> None:
        self.reset(baseline)

    @property
    def baseline(self) -> float | None:
        """The last total, unrounded."""
        return self._baseline

    def observe(self, total: object) -> float | None:
        """The step from the last total, to 10 places; `None` if either is unusable or the total fell."""
        before = self._baseline
        now = self._baseline = as_cost(total)
        if before is None or now is None or now < before:
            return None
        return round(now - before, COST_PLACES)

    def reset(self, baseline: float | None = None) -> None:
        """Say that the counter was reset, to `baseline` if that is known."""
        checked = as_cost(baseline)
        if checked is None and baseline is not None:
            raise UsageError(f"baseline must be None or a finite number of at least 0, not {baseline!r}")
        self._baseline = checked


def token_steps(before: Mapping[str, Counts] | None, now: Mapping[str, Counts]) -> dict[str, Counts] | None:
    """Each model's growth. `None` if `before` is unknown or any count fell."""
    if before is None:
        return None
    steps = dict(now)
    for model, old in before.items():
        if model not in now or not (new := now[model]).covers(old):
            return None
        write, output = new.write - old.write, new.output - old.output
        write_5m = _subset_step(old.write_5m, new.write_5m, old.write, write)
        steps[model] = Counts(
            new.input - old.input,
            new.read - old.read,
            write,
            output,
            _subset_step(old.reasoning, new.reasoning, old.output, output),
            write_5m,
            _subset_step(old.write_1h, new.write_1h, old.write, write - (write_5m or 0)),
            new.has_cache,
        )
    return steps


def _subset_step(before: int | None, now: int | None, whole_before: int, room: int) -> int | None:
    """A subset's growth, or `None` if either end is unreported or the growth does not fit its whole's."""
    if now is None or (before is None and whole_before):
        return None
    step = now - (before or 0)
    return step if 0 <= step <= room else None
