"""One figure of an open invocation: its parts by model, and its caveat."""

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Generic, TypeVar

from .._values.records import Caveat
from .._values.sums import add_caveats, sum_by_model

V = TypeVar("V")

_VOIDING = (Caveat.INVALID, Caveat.COUNTER_RESET, Caveat.BASELINE_UNKNOWN)  # of two, the earlier one stands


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
                parts = sum_by_model([*parts.items(), (model, value)], self._add_up)
            self._sums.append((parts, has_blank))
        return parts, has_blank


class Book(Generic[V]):
    def __init__(self, add_up: Callable[[Collection[V]], V]) -> None:
        self._add_up = add_up
        self.counted: dict[str, V] = {}  # by model, and final
        self.requests: Requests[V] | None = None
        self.caveat: Caveat | None = None
        self.has_total = False  # a running total has come in this invocation
        self.revision = 0  # a counter that rises whenever the figure may have changed

    def count(self, parts: Mapping[str, V]) -> None:
        if self.counted:
            parts = sum_by_model([*self.counted.items(), *parts.items()], self._add_up)
        self.counted = dict(parts)
        self.revision += 1

    def count_for_now(self, key: Hashable, model: str, value: V | None) -> None:
        if self.requests is None:
            self.requests = Requests(self._add_up)
        self.requests.put(key, model, value)
        self.revision += 1

    def take_total(self, *, in_invocation: bool) -> None:
        """A running total has come, and it holds the requests so far."""
        self.requests = None
        self.has_total |= in_invocation
        self.revision += 1

    def note(self, caveat: Caveat | None) -> None:
        """A caveat that voids the figure overrules a bound, and two different bounds make it `approximate`."""
        if caveat is None or caveat is self.caveat:
            return
        self.revision += 1
        if caveat in _VOIDING or self.caveat in _VOIDING:
            self.caveat = next(voiding for voiding in _VOIDING if voiding in (caveat, self.caveat))
        else:
            self.caveat = add_caveats(self.caveat, caveat)

    def read(self, *, incomplete: bool) -> tuple[dict[str, V], Caveat | None]:
        """The figure's parts by model, which are none if it is absent, and its caveat."""
        parts = self.counted
        if self.requests:
            requests, has_blank = self.requests.sum()
            incomplete |= has_blank
            parts = sum_by_model([*parts.items(), *requests.items()], self._add_up)
        if self.caveat in _VOIDING:
            return {}, self.caveat
        if parts:
            return parts, add_caveats(self.caveat, Caveat.PARTIAL) if incomplete else self.caveat
        return parts, None if self.caveat in (None, Caveat.SHARED) else Caveat.PARTIAL
