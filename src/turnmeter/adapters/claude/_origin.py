"""Where a process's running totals may start. Nothing in the stream says, so each candidate needs a turn's proof."""

from collections.abc import Sequence

from turnmeter.kit import Baseline

from .usage import ZERO_TOTALS


class Origin:
    """The `fallbacks` are where the totals may start if not at the account's baseline, until a result settles that."""

    def __init__(self, sources: Sequence[Baseline]) -> None:
        self.resumed: bool | None = None
        self.fallbacks: Sequence[Baseline] = ()
        self.has_had_result = False
        self._sources = sources  # the sessions that this one may be a fork of
        self._result_index = 0

    @property
    def is_unstated(self) -> bool:
        """Whether neither the caller nor an earlier result has told anything."""
        return self.resumed is None and not self.has_had_result

    def on_start(self, *, resumed: bool | None, saved: Baseline | None) -> None:
        if resumed is None and saved:
            resumed = True
        self.resumed = resumed
        self.fallbacks = self._sources

    def on_another_process(self) -> None:
        self.fallbacks = [ZERO_TOTALS, *self._sources]

    def on_clear(self, kept_totals: Sequence[Baseline]) -> None:
        self.fallbacks = kept_totals

    def allow_a_restart(self) -> None:
        if not self.fallbacks:
            self.fallbacks = [ZERO_TOTALS]

    def on_result(self, index: object) -> None:
        self.has_had_result = True
        self._result_index = index if type(index) is int else 0

    def settle(self) -> None:
        self.fallbacks = ()

    def is_from_another_process(self, index: object) -> bool:
        """Each process numbers its results from 0, as `result_index`."""
        if type(index) is not int:
            return False
        return self.has_had_result and index <= self._result_index
