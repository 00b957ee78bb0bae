"""Meters one path after another, each as a process of its own, and keeps the baselines between them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import filterfalse
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from .. import logs
from .._streams.lines import BrokenMessage, messages_in, parse
from .._streams.meter import Meter, MeterState
from .._streams.registry import HARNESSES, adapter_names, get_adapter
from .._values.records import InvocationUsage
from .._values.tokens import UsageError, describe
from ..logs._formats import FORMATS
from ._input import Signals, Stopped, read_lines
from ._output import Output
from ._state import load_state, save_state


class Run:
    def __init__(
        self, output: Output, harness: str | None, resumed: bool | None, state_file: Path | None, signals: Signals
    ) -> None:
        if harness:
            Meter(harness)  # an unknown name fails before any input is read
        self._output = output
        self._harness = harness
        self._resumed = resumed
        self._signals = signals
        self._state_file = state_file
        self._loaded = load_state(state_file) if state_file else None
        self._states = {self._loaded.harness: self._loaded} if self._loaded else {}
        self._to_save: MeterState | None = None  # as of the last row that was written
        self._records = 0

    def meter(self, name: str) -> None:
        before = self._records
        expected = self._meter_stream(messages_in(read_lines(name, self._signals)))
        if self._records == before:
            raise UsageError(f"no invocation found: {expected}")

    def read_logs(self, paths: list[str]) -> None:
        before = self._records
        records = logs.read(*paths)
        while record := self._signals.wait_for(next, records, None):
            self._show(record)
        if self._records == before:
            raise UsageError("no invocation found: no session in it made a request")

    def finish(self) -> None:
        """Print what is left. Only when that has worked is the state saved to the very end."""
        try:
            self._output.finish()
            self._to_save = next((state for state in self._states.values() if state is not self._loaded), None)
        finally:
            self.save()

    def save(self) -> None:
        if self._state_file and self._to_save:
            save_state(self._state_file, self._loaded, self._to_save)

    def _show(self, record: InvocationUsage) -> None:
        self._records += 1
        self._output.add(record)

    def _meter_stream(self, lines: Iterable[object]) -> str:
        """Return what to say if it held no invocation."""
        meters: dict[str, Meter] = {}
        try:
            cause = self._feed(meters, lines)
        except (Stopped, UsageError):
            self._close(meters)
            raise
        self._close(meters)
        return cause

    def _feed(self, meters: dict[str, Meter], lines: Iterable[object]) -> str:
        harness, broken_line = self._harness, None
        cause = "expected a harness's output or logs, as UTF-8 JSON"

        def is_noise(line: object) -> bool:
            """Whether the running harness's meter would pass over the line unparsed, as it does a text delta."""
            reader = get_adapter(harness).reader if harness and harness in meters else None
            return bool(reader and reader.noise.match(str(line)))

        for message in _parsed(filterfalse(is_noise, lines)):
            if isinstance(message, str):
                broken_line, cause = message, "only broken JSON, or a document that is cut off"
            elif record := _own_record(message):
                self._show(record)
                continue
            elif not self._harness:
                harness = _recognize(message, harness)
            if not harness:
                continue
            if harness not in meters:
                meters[harness] = self._new_meter(harness)
                if broken_line and broken_line is not message:  # it came before the harness was known
                    meters[harness].feed(broken_line)
            if record := meters[harness].feed(message):
                self._show(record)
                if self._state_file and self._output.prints_at_once:
                    self._to_save = meters[harness].state()
        return cause

    def _close(self, meters: dict[str, Meter]) -> None:
        for harness, meter in meters.items():
            self._states[harness] = meter.state()
            for record in meter.close():
                self._show(record)

    def _new_meter(self, harness: str) -> Meter:
        state = self._states.get(harness)
        if self._state_file and self._states and state is None:
            raise UsageError(f"this is {harness} output, but {self._state_file} holds the state of {min(self._states)}")
        meter = Meter(harness, resumed=self._resumed, state=state)
        if state is None:
            self._states[harness] = meter.state()
        elif self._resumed is False:  # --fresh cannot be true of a session that was seen before
            for session_id in state.sessions:
                meter.start(session_id, resumed=True)
        return meter


def _parsed(lines: Iterable[object]) -> Iterator[dict[str, Any] | str]:
    """Each JSON object in the input, and the text of each that is broken. Log lines are passed over."""
    for line in map(str, lines):
        try:
            parsed = parse(line)
        except BrokenMessage:
            yield line
            continue
        for message in parsed if isinstance(parsed, list) else [parsed]:
            if not isinstance(message, dict):
                continue
            if any(format.owns(message) for format in FORMATS):
                raise UsageError("a log is read only from disk, with an object on each line: name its path or folder")
            yield message


def _own_record(message: dict[str, Any]) -> InvocationUsage | None:
    """A line that `--json` printed."""
    if not ("harness" in message and "outcome" in message and "unprompted" in message):
        return None
    try:
        return InvocationUsage.model_validate(message)
    except ValidationError as error:
        raise UsageError(f"a record is malformed ({describe(error)})") from None


def _recognize(message: dict[str, object], current: str | None) -> str | None:
    """The harness that sent a message. Plug-ins are asked only while no harness is known."""
    for name in (current, *HARNESSES) if current else _working_adapters():
        reader = get_adapter(name).reader
        if reader and reader.recognizes(message):
            return name
    return current


@cache
def _working_adapters() -> list[str]:
    working = []
    for name in dict.fromkeys([*HARNESSES, *adapter_names()]):
        with suppress(UsageError):  # --harness NAME shows what is wrong with it
            working.append(get_adapter(name).name)
    return working
