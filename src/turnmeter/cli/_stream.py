"""One process's output: telling whose it is, and metering it."""

from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any

from .._streams.lines import BrokenMessage, parse
from .._streams.meter import Meter
from .._streams.reader import Reader
from .._streams.registry import HARNESSES, adapter_names, get_adapter
from .._values.records import Caveat, InvocationUsage
from .._values.sums import caveat_in_a_sum
from .._values.tokens import UsageError
from ..logs._formats import FORMATS
from ._history import appends_in, is_a_record, stored_record

OnRecord = Callable[[InvocationUsage], None]


class Stream:
    """Feeds each message to its harness's meter. A file may hold the runs of several, and records of our own.

    A stream may not say whose it is at once, and a fork's looks like its original's at first. So the messages before
    the first record are kept, and are fed again when the harness turns out to be another.
    """

    def __init__(
        self, harness: str | None, new_meter: Callable[[str, OnRecord], Meter], on_usage: OnRecord, on_stored: OnRecord
    ) -> None:
        self.meters: dict[str, Meter] = {}
        self.has_broken_json = False
        self.has_stored_records = False
        self.line_number = 0  # The caller counts, since it joins the lines of a document.
        self._is_named = harness is not None
        self.harness = harness
        self._new_meter = new_meter
        self._on_usage = on_usage
        self._on_stored = on_stored
        self._opening: deque[object] | None = deque(maxlen=1000)
        self._is_noise: Callable[[str], object] = lambda line: False
        self._has_inexact_record = False
        self._first_damage: str | None = None
        self._awaits_a_caveat = False  # Input was lost, and no record since then may be too low.

    def feed(self, line: str) -> None:
        if self._is_noise(line):  # A text delta, for one, is not worth parsing.
            return
        try:
            parsed = parse(line)
        except BrokenMessage:
            self._on_broken_line(line)
            return
        if self.has_stored_records and "\0" in line:  # A crash leaves these, and so does `>>` in Windows PowerShell.
            self._note_damage("it is not UTF-8 text")
        for message in parsed if isinstance(parsed, list) else [parsed]:
            if isinstance(message, dict):
                self._take(message)

    @property
    def damage_to_records(self) -> str | None:
        """The first line of a history that could not be read, and why."""
        if self.has_stored_records:
            return self._first_damage
        return None

    @property
    def has_untold_loss(self) -> bool:
        """Once the meters are closed, whether input was lost that no record's caveat tells of."""
        if self._awaits_a_caveat:
            return True
        totals = [meter.total for meter in self.meters.values()]
        has_had_a_gap = any(total.invocations and not total.tokens_exact for total in totals)
        return has_had_a_gap and not self._has_inexact_record

    def _on_broken_line(self, line: str) -> None:
        appends = appends_in(line)
        if len(appends) > 1 and not self.meters:
            for append in appends:
                self.feed(append)
            return
        self.has_broken_json = True
        self._note_damage("it is broken JSON")
        self._pass_on(line)

    def _note_damage(self, cause: str) -> None:
        self._awaits_a_caveat = True
        self._first_damage = self._first_damage or f"line {self.line_number}: {cause}"

    def _take(self, message: dict[str, Any]) -> None:
        if any(format.owns(message) for format in FORMATS):
            raise UsageError("a log is read only from disk, with an object on each line: name its path or folder")
        if is_a_record(message):
            self._take_stored(message)
            return
        sender = self.harness if self._is_named else _sender(message, self.harness)
        is_being_metered = sender == self.harness and sender in self.meters
        if sender and not is_being_metered:
            self._turn_to(sender)
        self._pass_on(message)

    def _take_stored(self, message: dict[str, Any]) -> None:
        self.has_stored_records = True
        try:
            record = stored_record(message)
        except UsageError as error:
            self._note_damage(str(error))
            return
        self._on_stored(record)

    def _turn_to(self, harness: str) -> None:
        previous, self.harness = self.harness, harness
        self._is_noise = _reader(harness).noise.match
        if harness in self.meters:
            return
        opening = []
        is_its_opening = not self.meters or _is_a_fork(harness, previous)
        if is_its_opening and self._opening is not None:
            opening = [*self._opening]
            self.meters.clear()
        self.meters[harness] = self._new_meter(harness, self._on_record)
        for message in opening:
            self.meters[harness].feed(message)

    def _pass_on(self, message: object) -> None:
        if self._opening is not None:
            self._opening.append(message)
        if self.harness in self.meters:
            self.meters[self.harness].feed(message)

    def _on_record(self, record: InvocationUsage) -> None:
        self._opening = None
        caveat = caveat_in_a_sum(record.tokens, record.tokens_caveat)
        self._has_inexact_record |= caveat is not None
        if caveat in (Caveat.PARTIAL, Caveat.APPROXIMATE):
            self._awaits_a_caveat = False
        self._on_usage(record)


def _sender(message: dict[str, Any], current: str | None) -> str | None:
    return next((name for name, reader in _candidates(current) if reader.recognizes(message)), current)


def _reader(harness: str) -> type[Reader[Any]]:
    reader = get_adapter(harness).reader
    assert reader
    return reader


def _is_a_fork(harness: str, original: str | None) -> bool:
    if original is None:
        return False
    return _reader(original) in _reader(harness).__mro__[1:]


@cache
def _candidates(current: str | None) -> list[tuple[str, type[Reader[Any]]]]:
    """Whom to ask about a message, in order: forks before their originals. Plug-ins are asked only at the start."""
    if current is None:
        names = [*filter(_has_a_reader, [*HARNESSES, *adapter_names()])]
    else:
        names = [name for name in filter(_has_a_reader, [current, *HARNESSES]) if not _is_a_fork(current, name)]
    built_in = [name for name in names if name in HARNESSES]
    forks = [name for name in built_in if any(_is_a_fork(name, other) for other in names)]
    return [(name, _reader(name)) for name in dict.fromkeys(forks + names)]


def _has_a_reader(harness: str) -> bool:
    try:
        return get_adapter(harness).reader is not None
    except UsageError:  # `--harness NAME` shows what is wrong with that adapter.
        return False
