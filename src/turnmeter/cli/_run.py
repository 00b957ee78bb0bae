"""Reads one input after another. Each stream is a process of its own, and the baselines pass from each to the next."""

import io
import os
from collections.abc import Iterator
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .._streams.lines import messages_in
from .._streams.meter import Meter
from .._values.tokens import UsageError
from ..logs._reading import read_found, search_all
from ._cache import Cache
from ._history import is_a_history
from ._input import EmptyInput, Signals, Stopped, read_pieces
from ._output import Output
from ._state import Baselines
from ._stream import OnRecord, Stream
from ._text import complain


class _Problem(NamedTuple):
    words: str | None
    lost_input: bool = False


class Run:
    def __init__(
        self, output: Output, harness: str | None, resumed: bool | None, state_file: Path | None, signals: Signals
    ) -> None:
        if harness:
            Meter(harness)  # An unknown name fails before any input is read.
        self._output = output
        self._harness = harness
        self._resumed = resumed
        self._signals = signals
        self._baselines = Baselines(state_file)
        self._is_utf_8 = True  # This is of the input that is being read.

    def meter(self, name: str) -> bool:
        """Read a stream or a history, and return whether it worked. If not, the others are still worth reading."""
        output = self._output
        stream = Stream(self._harness, partial(self._new_meter, name), output.add_streamed, output.add_stored)
        problem = self._read(stream, name)
        if problem.lost_input or stream.has_untold_loss:
            output.add_loss(stream.harness)
        if problem.words is None:
            return True
        shown_name = "standard input" if name == "-" else name
        complain(f"{shown_name}: {problem.words}")
        return False

    def read_logs(self, paths: list[str], since: date | None, looked_in: list[str], cache: Path | None) -> bool:
        """Read the logs under the paths, and the histories that lie among them. Return whether it worked."""
        before = self._output.taken
        search = self._signals.wait_for(search_all, paths, since, is_a_history)
        worked = [self.meter(history) for history in search.others]
        records = read_found(search, paths, Cache(cache, self._output.progress.add).read)
        while record := self._signals.wait_for(next, records, None):
            self._output.add_logged(record)
        if self._output.taken > before:
            return all(worked)
        if paths and since:
            complain(f"no invocation in the logs since {since}")
            return all(worked)
        complain(f"no invocation found: no session made a request in {', '.join(looked_in)}")
        return False

    def finish(self) -> None:
        with self._baselines.moving_on(has_printed=lambda: self._output.has_printed):
            self._output.finish()

    def _read(self, stream: Stream, name: str) -> _Problem:
        before = self._output.taken
        try:
            self._feed(stream, name)
        except EmptyInput as error:
            if name == "-":  # So it is under cron, where there is no terminal to imply the option.
                return _Problem(f"{error}. To report on this machine's logs, add --logs --by day")
            return _Problem(str(error))
        except UsageError as error:
            exists = name == "-" or os.path.exists(name)  # noqa: PTH110
            words = str(error)
            if stream.has_stored_records:
                words = f"the history cannot be read beyond line {stream.line_number}: {error}"
            return _Problem(words, lost_input=exists)
        if stream.damage_to_records:
            return _Problem(stream.damage_to_records, lost_input=True)
        if self._output.taken == before:
            return _Problem(f"no invocation found: {self._why_none(stream)}", lost_input=not self._is_utf_8)
        return _Problem(None)

    def _feed(self, stream: Stream, name: str) -> None:
        self._is_utf_8 = True
        try:
            for line in messages_in(self._lines(stream, name)):
                stream.feed(str(line))
        except (Stopped, UsageError):
            self._close(stream)
            raise
        self._close(stream)

    def _lines(self, stream: Stream, name: str) -> Iterator[str]:
        for piece in read_pieces(name, self._signals):
            self._is_utf_8 &= "\0" not in piece and "\N{REPLACEMENT CHARACTER}" not in piece
            for line in io.StringIO(piece, newline=None):
                stream.line_number += 1
                yield line
            if self._output.has_rows_to_print:  # They are printed before the command waits for more.
                self._print_rows(stream)

    def _print_rows(self, stream: Stream) -> None:
        if self._baselines.has_a_file:
            for meter in stream.meters.values():
                self._baselines.take(meter.state())
        with self._baselines.moving_on(has_printed=lambda: self._output.has_printed):
            self._output.print_rows()

    def _close(self, stream: Stream) -> None:
        states = [meter.state() for meter in stream.meters.values()]
        for meter in stream.meters.values():
            meter.close()
        for state in states:
            self._baselines.take(state)

    def _new_meter(self, name: str, harness: str, on_usage: OnRecord) -> Meter:
        state, seen_before = self._baselines.for_input(name, harness)
        meter = Meter(harness, resumed=self._resumed, state=state, on_usage=on_usage)
        if self._resumed is False:  # --fresh cannot be true of a session that was seen before
            for session_id in seen_before:
                meter.start(session_id, resumed=True)
        return meter

    def _why_none(self, stream: Stream) -> str:
        if not self._is_utf_8:
            return "it is not UTF-8 text, so save it as that"
        if stream.has_broken_json:
            return "only broken JSON, or a document that is cut off"
        return "expected a harness's output or logs, as JSON"
