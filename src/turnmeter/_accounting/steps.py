"""Running totals, turned into steps."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from .._values.money import COST_PLACES
from .._values.records import Cost, StoredTokens
from .._values.shapes import as_cost
from .._values.tokens import NO_CACHE, Maybe, TokenUsage, UsageError, Value, covers, disjoint_tokens

Figure = Literal["tokens", "cost"]

FIGURES: tuple[Figure, Figure] = ("tokens", "cost")


class Baseline(Value):
    """The last running totals of a session, by model. An absent figure is unknown."""

    tokens: Maybe[dict[str, StoredTokens]] = None
    cost: Maybe[Cost] = None
    cost_by_model: Maybe[dict[str, Cost]] = None
    behind: tuple[Figure, ...] = ()
    """The figures whose total may since have moved unseen. Loaded, they are `STALE` or `DOUBTED`."""
    doubted: Annotated[tuple[Figure, ...], Field(exclude_if=lambda figures: not figures)] = ()
    """Those of them whose total may have moved either way."""
    proven: Annotated[bool, Field(exclude_if=lambda proven: not proven)] = False
    """Whether these are the very totals that the next process starts from, as the harness's log has them."""


def in_doubt(baseline: Baseline) -> Baseline:
    """The baseline of totals that may since have moved either way."""
    if baseline.doubted == FIGURES:
        return baseline
    return baseline.model_copy(update={"behind": FIGURES, "doubted": FIGURES})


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


def token_steps(before: Mapping[str, TokenUsage] | None, now: Mapping[str, TokenUsage]) -> dict[str, TokenUsage] | None:
    """Each model's growth. `None` if `before` is unknown or any count fell."""
    if before is None:
        return None
    steps = dict(now)
    for model, old in before.items():
        if model not in now or not covers(now[model], old):
            return None
        steps[model] = _step(old, now[model])
    return steps


def _step(old: TokenUsage, new: TokenUsage) -> TokenUsage:
    output = new.output - old.output
    reasoning = _subset_step(old.reasoning, new.reasoning, old.output, output)
    if new.cache is None:
        return disjoint_tokens(new.input - old.input, output, reasoning=reasoning)
    old_cache, cache = old.cache or NO_CACHE, new.cache
    write = cache.write - old_cache.write
    write_5m = _subset_step(old_cache.write_ephemeral_5m, cache.write_ephemeral_5m, old_cache.write, write)
    room = write - (write_5m or 0)
    write_1h = _subset_step(old_cache.write_ephemeral_1h, cache.write_ephemeral_1h, old_cache.write, room)
    return disjoint_tokens(
        new.input - old.input, output, cache.read - old_cache.read, write, reasoning, write_5m, write_1h
    )


def _subset_step(before: int | None, now: int | None, whole_before: int, room: int) -> int | None:
    """A subset's growth, or `None` if either end is unreported or the growth does not fit its whole's."""
    if now is None:
        return None
    if before is None and whole_before:  # The subset's share of the earlier whole is unknown.
        return None
    step = now - (before or 0)
    return step if 0 <= step <= room else None
