"""Messages from a file or a pipe, as they arrive."""

import json
import re
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO, Self

from .._usage import UsageError

_LIMIT = 64 * 2**20
_OPENS_DOCUMENT = re.compile(r"\s*(\[|\{|\[\s*\{)\s*")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_ROLLOUT_TYPES = ("session_meta", "event_msg", "response_item")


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

    def readline(self, file: BinaryIO) -> bytes:
        self._waiting = True
        try:
            if self._received:
                raise Stopped(self._received)
            return file.readline(_LIMIT + 1)
        finally:
            self._waiting = False


def read_messages(name: str, signals: Signals) -> Iterator[dict[str, Any] | str]:
    """Each JSON object in the input, and the text of each that is broken. Log lines are passed over."""
    for number, text in _documents(_lines(name, signals)):
        try:
            parsed = json.loads(text)
        except RecursionError:
            raise UsageError(f"line {number} is nested too deeply") from None
        except ValueError:
            if text.lstrip("[ \t\r\n").startswith("{"):
                yield text
            continue
        for message in parsed if isinstance(parsed, list) else [parsed]:
            if isinstance(message, dict):
                _refuse_history(message)
                yield message


def _lines(name: str, signals: Signals) -> Iterator[tuple[int, str]]:
    number, empty = 0, True
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as file:
            while raw := signals.readline(file):
                number += 1
                if len(raw) > _LIMIT:
                    raise UsageError(f"line {number} is longer than the limit of 64 MiB")
                for part in raw.splitlines():
                    if line := part.decode("utf-8-sig").rstrip():
                        empty = False
                        yield number, line
    except UnicodeDecodeError:
        raise UsageError(f"line {number} is not UTF-8 text") from None
    except OSError as error:
        raise UsageError(error.strerror) from None
    if empty:
        raise UsageError("the input is empty")


def _documents(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """The lines, with those of a pretty-printed document joined."""
    held: list[str] = []
    first = size = depth = 0
    for number, line in lines:
        if held and held[0] == "{" and line.startswith("{"):  # the document was cut off, and this is the next
            yield first, "".join(held)
            held = []
        if not held:
            if not _OPENS_DOCUMENT.fullmatch(line):
                yield number, line
                continue
            first, size, depth = number, 0, 0
        held.append(line.lstrip())
        size += len(line)
        if size > _LIMIT:
            raise UsageError(f"the document that starts on line {first} is longer than the limit of 64 MiB")
        bare = _STRING.sub("", line)
        depth += bare.count("{") + bare.count("[") - bare.count("}") - bare.count("]")
        if depth <= 0:
            yield first, "".join(held)
            held = []
    if held:
        raise UsageError(f"the document that starts on line {first} is cut off")


def _refuse_history(message: dict[str, Any]) -> None:
    if "parentUuid" in message and "sessionId" in message:
        raise UsageError(
            "this is a Claude Code transcript, which holds no results; "
            "meter what `claude -p --output-format stream-json --verbose` prints"
        )
    if "payload" in message and message.get("type") in _ROLLOUT_TYPES:
        raise UsageError("this is a Codex rollout, not a stream; meter what `codex exec --json` prints")
