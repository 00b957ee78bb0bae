"""Lines from a file or a pipe, as they arrive."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Self, TypeVar

from .._streams.lines import decode
from .._values.tokens import UsageError
from ..logs._files import COMPRESSED, LINE_TOO_LONG, LONGEST_LINE, Unreadable, opened
from ..logs._formats import FORMATS
from ..logs._search import identify
from ._history import is_a_history

T = TypeVar("T")

_PIECE = 2**20


class Stopped(BaseException):
    def __init__(self, signal: int) -> None:
        self.signal = signal


class Signals:
    """Lets a signal stop the command only while it waits for input, when no record is half made."""

    def __enter__(self) -> Self:
        self._received: int | None = None
        self._waiting = False
        names = {"SIGINT", "SIGTERM", "SIGHUP"}
        numbers = [n for n in signal.Signals if n.name in names and signal.getsignal(n) != signal.SIG_IGN]
        self._handlers = {number: signal.signal(number, self._receive) for number in numbers}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _receive(self, number: int, frame: object) -> None:
        self._received = number
        if self._waiting:
            raise Stopped(number)

    def wait_for(self, read: Callable[..., T], *arguments: object) -> T:
        self._waiting = True
        try:
            if self._received:
                raise Stopped(self._received)
            return read(*arguments)
        finally:
            self._waiting = False


def is_log(name: str) -> bool:
    """Whether a path is a log or a folder. Nothing is read from a pipe, which could not be read again."""
    if name == "-":
        return False
    path = Path(name)
    try:
        if not path.is_file():
            return path.is_dir()
        format, _ = identify(name, FORMATS)
    except (OSError, Unreadable):
        return name.endswith(COMPRESSED) and not is_a_history(name)
    return format is not None


class EmptyInput(UsageError):
    pass


def read_pieces(name: str, signals: Signals) -> Iterator[str]:
    """The input's text as it arrives, in pieces of whole lines."""
    rest = bytearray()
    is_empty = True
    for arrived in _arrivals(name, signals):
        is_empty = is_empty and arrived.isspace()
        end = max(arrived.rfind(b"\n"), arrived.rfind(b"\r")) + 1
        if end:
            yield decode(rest + arrived[:end])
            rest.clear()
        rest += arrived[end:]
        if len(rest) > LONGEST_LINE:
            raise UsageError(LINE_TOO_LONG)
    if is_empty:
        raise EmptyInput("the input is empty")
    yield decode(rest)


def _arrivals(name: str, signals: Signals) -> Iterator[bytes]:
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else opened(name) as file:
            while arrived := signals.wait_for(file.read1, _PIECE):  # type: ignore[union-attr]
                yield arrived
    except (OSError, Unreadable) as error:
        raise UsageError(str(error)) from None
