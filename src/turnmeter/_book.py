"""One figure of an open invocation: its parts, and the caveats that have been noted on it."""

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Generic, TypeVar

from ._invocation import Caveat

V = TypeVar("V")

_VOIDING = (Caveat.INVALID, Caveat.COUNTER_RESET, Caveat.BASELINE_UNKNOWN)


class Book(Generic[V]):
    def __init__(self, add_up: Callable[[Collection[V]], V]) -> None:
        self.add_up = add_up
        self.counted: dict[str, V] = {}  # by model, and final
        self.requests: dict[Hashable, tuple[str, V | None]] = {}  # until a running total replaces them
        self.caveats: set[Caveat] = set()
        self.observed = False  # a running total has come in this invocation
        self.behind = False  # the running total may have moved unseen
        self.was_reset = False  # which is why there is no baseline

    def count(self, parts: Mapping[str, V]) -> None:
        counted = self.counted
        for model, part in parts.items():
            counted[model] = self.add_up((counted[model], part)) if model in counted else part

    def rebase(self, observed: bool) -> None:
        self.requests.clear()
        self.observed |= observed
        self.behind = self.was_reset = False

    def read(self, cut_short: bool) -> tuple[dict[str, V], Caveat | None]:
        """The figure's parts by model, which are none if it is absent, and its one caveat."""
        parts, caveats = self.counted, self.caveats
        has_gaps = cut_short or (self.behind and self.observed)
        if self.requests:
            lists = {model: [part] for model, part in parts.items()}
            for model, value in self.requests.values():
                if value is None:
                    has_gaps = True
                else:
                    lists.setdefault(model, []).append(value)
            parts = {model: self.add_up(values) for model, values in lists.items()}
        if not caveats:
            return parts, Caveat.PARTIAL if has_gaps and parts else None
        for caveat in _VOIDING:
            if caveat in caveats:
                return {}, caveat
        may_be_low = Caveat.PARTIAL in caveats or Caveat.APPROXIMATE in caveats
        if not parts:
            return parts, Caveat.PARTIAL if may_be_low else None
        if Caveat.SHARED in caveats or Caveat.APPROXIMATE in caveats:
            return parts, Caveat.APPROXIMATE if may_be_low or has_gaps else Caveat.SHARED
        return parts, Caveat.PARTIAL

    def clear(self) -> None:
        self.counted = {}
        self.requests.clear()
        self.caveats.clear()
        self.observed = False
