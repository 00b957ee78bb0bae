"""One figure of an open invocation: its parts, its caveats, and how far its baseline can be trusted."""

from collections.abc import Callable, Collection, Hashable, Mapping
from enum import IntEnum
from typing import Generic, TypeVar

from .._values.records import Caveat

V = TypeVar("V")

_VOIDING = (Caveat.INVALID, Caveat.COUNTER_RESET, Caveat.BASELINE_UNKNOWN)


class Trust(IntEnum):
    """What is known of a baseline, from best to worst. Each running total that arrives makes it `SURE` again."""

    SURE = 0
    SAVED = 1  # it comes from another process
    STALE = 2  # the total may have risen unseen, so the next step is `shared`
    DOUBTED = 3  # it may have moved either way, so the next step is `approximate`
    RESET = 4  # there is none, because the total was reset


class Requests(Generic[V]):
    """Requests that a later copy or a running total may replace, and their sum by model.

    The sum after each request is kept, so asking again costs only the requests since the first one that changed.
    """

    def __init__(self, add_up: Callable[[Collection[V]], V]) -> None:
        self._add_up = add_up
        self.positions: dict[Hashable, int] = {}
        self.entries: list[tuple[str, V | None]] = []
        self._sums: list[tuple[dict[str, V], bool]] = []

    def put(self, key: Hashable, model: str, value: V | None) -> None:
        position = self.positions.setdefault(key, len(self.entries))
        self.entries[position : position + 1] = [(model, value)]
        del self._sums[position:]

    def rename(self, key: Hashable, model: str) -> None:
        if key in self.positions:
            self.put(key, model, self.entries[self.positions[key]][1])

    def sum(self) -> tuple[dict[str, V], bool]:
        """The sum by model, and whether any request has no value."""
        parts, has_blank = self._sums[-1] if self._sums else ({}, False)
        for model, value in self.entries[len(self._sums) :]:
            if value is None:
                has_blank = True
            else:
                parts = {**parts, model: self._add_up((parts[model], value)) if model in parts else value}
            self._sums.append((parts, has_blank))
        return parts, has_blank


class Book(Generic[V]):
    def __init__(self, add_up: Callable[[Collection[V]], V]) -> None:
        self._add_up = add_up
        self.trust = Trust.SURE
        self.clear()

    def clear(self) -> None:
        """Start the next invocation. Trust belongs to the session, and stays."""
        self.counted: dict[str, V] = {}  # by model, and final
        self.requests: Requests[V] | None = None
        self.caveats: set[Caveat] = set()
        self.has_total = False  # a running total has come in this invocation

    def count(self, parts: Mapping[str, V]) -> None:
        self._add_into(self.counted, parts)

    def count_for_now(self, key: Hashable, model: str, value: V | None) -> None:
        if self.requests is None:
            self.requests = Requests(self._add_up)
        self.requests.put(key, model, value)

    def distrust(self, trust: Trust) -> None:
        self.trust = max(self.trust, trust)

    def rebase(self, *, in_invocation: bool) -> None:
        self.requests = None
        self.has_total |= in_invocation
        self.trust = Trust.SURE

    def note_trust(self) -> None:
        """Give a step the caveat that its baseline calls for."""
        if self.trust is Trust.STALE:
            self.caveats.add(Caveat.SHARED)
        elif self.trust is Trust.DOUBTED:
            self.caveats.add(Caveat.APPROXIMATE)

    def read(self, *, incomplete: bool) -> tuple[dict[str, V], Caveat | None]:
        """The figure's parts by model, which are none if it is absent, and its one caveat."""
        parts = self.counted
        if self.has_total and self.trust is not Trust.SURE:  # the total moved on after the last one that came
            incomplete = True
        if self.requests:
            requests, has_blank = self.requests.sum()
            incomplete |= has_blank
            parts = dict(parts)
            self._add_into(parts, requests)
        if not (self.caveats or incomplete):
            return parts, None
        for caveat in _VOIDING:
            if caveat in self.caveats:
                return {}, caveat
        return parts, self._bound(present=bool(parts), incomplete=incomplete)

    def _bound(self, *, present: bool, incomplete: bool) -> Caveat | None:
        may_be_low = not self.caveats.isdisjoint((Caveat.PARTIAL, Caveat.APPROXIMATE))
        may_be_high = not self.caveats.isdisjoint((Caveat.SHARED, Caveat.APPROXIMATE))
        if not present:
            return Caveat.PARTIAL if may_be_low else None
        if not may_be_high:
            return Caveat.PARTIAL
        return Caveat.APPROXIMATE if may_be_low or incomplete else Caveat.SHARED

    def _add_into(self, sums: dict[str, V], parts: Mapping[str, V]) -> None:
        for model, part in parts.items():
            sums[model] = self._add_up((sums[model], part)) if model in sums else part
