"""One process's output: telling whose it is, and metering it."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import ValidationError

from .._streams.lines import BrokenMessage, parse
from .._streams.meter import Meter
from .._streams.reader import Reader
from .._streams.registry import HARNESSES, adapter_names, get_adapter
from .._values.records import InvocationUsage
from .._values.tokens import UsageError, describe
from ..logs._formats import FORMATS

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
        self._is_named = harness is not None
        self._harness = harness
        self._new_meter = new_meter
        self._on_usage = on_usage
        self._on_stored = on_stored
        self._opening: deque[object] | None = deque(maxlen=1000)
        self._is_noise: Callable[[str], object] = lambda line: False

    def feed(self, line: str) -> None:
        if self._is_noise(line):  # such as a text delta, which is not worth parsing
            return
        try:
            parsed = parse(line)
        except BrokenMessage:
            self.has_broken_json = True
            self._pass_on(line)
            return
        for message in parsed if isinstance(parsed, list) else [parsed]:
            if isinstance(message, dict):
                self._take(message)

    def _take(self, message: dict[str, Any]) -> None:
        if any(format.owns(message) for format in FORMATS):
            raise UsageError("a log is read only from disk, with an object on each line: name its path or folder")
        if "harness" in message and "outcome" in message and "unprompted" in message:
            self._on_stored(_stored_record(message))
            return
        harness = self._harness if self._is_named else _sender(message, self._harness)
        if harness and (harness != self._harness or harness not in self.meters):
            self._turn_to(harness)
        self._pass_on(message)

    def _turn_to(self, harness: str) -> None:
        previous, self._harness = self._harness, harness
        self._is_noise = _reader(harness).noise.match
        if harness in self.meters:
            return
        is_its_opening = not self.meters or (previous is not None and _is_a_fork(harness, previous))
        opening = self._opening if is_its_opening else None
        if opening is not None:
            self.meters.clear()
        self.meters[harness] = self._new_meter(harness, self._on_record)
        for message in [*(opening or ())]:
            self.meters[harness].feed(message)

    def _pass_on(self, message: object) -> None:
        if self._opening is not None:
            self._opening.append(message)
        if self._harness in self.meters:
            self.meters[self._harness].feed(message)

    def _on_record(self, record: InvocationUsage) -> None:
        self._opening = None
        self._on_usage(record)


def _stored_record(message: dict[str, Any]) -> InvocationUsage:
    """A line that `--json` printed."""
    try:
        return InvocationUsage.model_validate(message)
    except ValidationError as error:
        raise UsageError(f"a record is malformed ({describe(error)})") from None


def _sender(message: dict[str, Any], current: str | None) -> str | None:
    return next((name for name, reader in _candidates(current) if reader.recognizes(message)), current)


def _reader(harness: str) -> type[Reader[Any]]:
    reader = get_adapter(harness).reader
    assert reader
    return reader


def _is_a_fork(harness: str, original: str) -> bool:
    return _reader(original) in _reader(harness).__mro__[1:]


@cache
def _candidates(current: str | None) -> list[tuple[str, type[Reader[Any]]]]:
    """Whom to ask about a message, in order: forks before their originals. Plug-ins are asked only at the start."""
    names = []
    for name in dict.fromkeys([current, *HARNESSES] if current else [*HARNESSES, *adapter_names()]):
        with suppress(UsageError):  # --harness NAME shows what is wrong with it
            if get_adapter(name).reader and not (current and _is_a_fork(current, name)):
                names.append(name)
    forks = [name for name in names if name in HARNESSES and any(_is_a_fork(name, other) for other in names)]
    return [(name, _reader(name)) for name in dict.fromkeys(forks + names)]
