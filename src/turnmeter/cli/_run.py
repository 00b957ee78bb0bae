"""Meters one file after another, each as a process of its own."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from .._invocation import InvocationUsage
from .._meter import Meter
from .._registry import adapter_names, get_adapter
from .._usage import UsageError
from ._input import Signals, read_messages
from ._state import load_state, save_state

_HARNESSES = ("claude", "codex", "acp")


class Run:
    def __init__(
        self,
        show: Callable[[InvocationUsage], None],
        harness: str | None,
        resumed: bool | None,
        state_file: Path | None,
    ) -> None:
        if harness:
            Meter(harness)  # an unknown name fails before any input is read
        self._show, self._harness, self._resumed, self._state_file = show, harness, resumed, state_file
        self._loaded = load_state(state_file) if state_file else None
        self._states = {self._loaded.harness: self._loaded} if self._loaded else {}

    def meter_file(self, name: str, signals: Signals) -> None:
        meters: dict[str, Meter] = {}
        harness, broken_line = self._harness, None
        try:
            for message in read_messages(name, signals):
                if isinstance(message, str):
                    broken_line = message
                elif not self._harness:
                    harness = _recognize(message, harness)
                if not harness:
                    continue
                if harness not in meters:
                    meters[harness] = self._new_meter(harness)
                    if broken_line and broken_line is not message:  # it came before the harness was known
                        meters[harness].feed(broken_line)
                meters[harness].feed(message)
        finally:
            for harness, meter in meters.items():
                self._states[harness] = meter.state()
                meter.close()
        if not any(meter.total.invocations for meter in meters.values()):
            found = "only broken JSON" if broken_line else "expected the output of Claude Code, Codex or an ACP agent"
            raise UsageError(f"no invocation found: {found}")

    def save(self) -> None:
        for state in self._states.values():
            if self._state_file and state is not self._loaded:
                save_state(self._state_file, state)

    def _new_meter(self, harness: str) -> Meter:
        state = self._states.get(harness)
        if self._state_file and self._states and state is None:
            raise UsageError(f"this is {harness} output, but {self._state_file} holds the state of {min(self._states)}")
        meter = Meter(harness, resumed=self._resumed, state=state, on_usage=self._show)
        if state is None:
            self._states[harness] = meter.state()
        elif self._resumed is False:  # --fresh cannot be true of a session that was seen before
            for session_id in state.sessions:
                meter.start(session_id, resumed=True)
        return meter


def _recognize(message: dict[str, object], current: str | None) -> str | None:
    """The harness that sent a message. Plug-ins are asked only while no harness is known."""
    for name in (current, *_HARNESSES) if current else (*_HARNESSES, *_working_adapters()):
        reader = get_adapter(name).reader
        if reader and reader.recognizes(message):
            return name
    return current


@cache
def _working_adapters() -> list[str]:
    working = []
    for name in adapter_names():
        with suppress(UsageError):  # --harness NAME shows what is wrong with it
            working.append(get_adapter(name).name)
    return working
