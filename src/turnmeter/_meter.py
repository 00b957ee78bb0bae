"""One connection: messages in, records out."""

import json
import logging
import re
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Literal

from pydantic import field_validator
from pydantic_core import from_json

from ._cumulative import Baseline
from ._invocation import InvocationUsage, Outcome, Tally, UsageTotal
from ._reader import SessionRequired
from ._registry import get_adapter
from ._usage import UsageError, Value

logger = logging.getLogger("turnmeter")

_STARTS_AS_JSON = re.compile(r'(\[\s*)?\{\s*("|$)')


class MeterState(Value):
    """The baselines that a meter hands to the next process's meter. It holds ids and totals, and no text."""

    version: Literal[1] = 1
    harness: str
    sessions: dict[str, Baseline]

    @field_validator("version", mode="before")
    @classmethod
    def _is_readable(cls, version: object) -> object:
        if version != 1:
            raise ValueError(f"this turnmeter reads state of format version 1, not {version!r}: upgrade it")
        return version


class Meter:
    """Turns everything that one harness connection says into a record for each invocation.

    `resumed` is for streams that do not say whether they continue a session: `False` means that its totals start
    at zero. `state` is an earlier meter's `state()`. `on_usage` gets every record, outside the meter's lock.
    Sessions may interleave, and any thread may call any method.
    """

    def __init__(
        self,
        harness: str,
        *,
        resumed: bool | None = None,
        state: MeterState | None = None,
        on_usage: Callable[[InvocationUsage], object] | None = None,
    ) -> None:
        reader = get_adapter(harness).reader
        if reader is None:
            raise UsageError(f"{harness!r} has no stream to meter: use normalize() with a SessionAccount")
        if state is not None and not isinstance(state, MeterState):
            raise TypeError("state must be a MeterState: read stored JSON with MeterState.model_validate_json()")
        if state is not None and state.harness != harness:
            raise UsageError(f"the state was saved by a {state.harness!r} meter, and this one is for {harness!r}")
        self._reader = reader(harness, resumed, state.sessions if state else {})
        self._is_noise = reader.noise.match
        self._on_usage = on_usage
        self._tally = Tally()
        self._lock = threading.Lock()

    def feed(self, message: object, *, session_id: str | None = None) -> InvocationUsage | None:
        """Take one message, parsed, as a line of JSON or as the SDK's object. Return the record that it ends.

        Nothing that a harness sends makes this raise. `session_id` is required for objects that name no session.
        """
        if isinstance(message, str):
            if self._is_noise(message):
                return None
            try:
                message = from_json(message, cache_strings="keys")
            except (ValueError, TypeError):
                message = self._salvage(message)
        elif isinstance(message, (bytes, bytearray)):
            return self.feed(message.decode(errors="replace"), session_id=session_id)
        if isinstance(message, list):
            raise TypeError("feed() takes one message, not a list: feed each item")
        reader = self._reader
        with self._lock:
            try:
                fields = message if isinstance(message, dict) else reader.unwrap(message, session_id)
                record = reader.read(fields, session_id)
            except SessionRequired:
                raise
            except Exception as error:  # accounting must not take an agent down
                self._lose(type(error).__name__)
                return None
            if record is None:
                return None
            self._tally.add(record)
        return self._emit(record)

    def start(self, session_id: str, *, resumed: bool) -> None:
        """Say whether a session is new or continues an earlier one, where an SDK hides that."""
        with self._lock:
            self._reader.start(session_id, resumed=resumed)

    def end(self, outcome: Outcome | str, *, session_id: str | None = None) -> InvocationUsage:
        """End an invocation whose result will not come, as when the SDK's call raised.

        `session_id` may be left out where only one session can be meant.
        """
        outcome = Outcome(outcome)
        with self._lock:
            account = self._reader.account(session_id or self._reader.implied_session())
            record = account.end(outcome, cut_short=True)
            self._tally.add(record)
        return self._emit(record)

    def close(self) -> list[InvocationUsage]:
        """End every open invocation as `unfinished`. Feeding may go on."""
        with self._lock:
            records = [a.end(Outcome.UNFINISHED) for a in self._reader.accounts.values() if a.is_open]
            for record in records:
                self._tally.add(record)
        if self._on_usage is not None:
            with ExitStack() as deliveries:  # each is made even if `on_usage` raises on another
                for record in reversed(records):
                    deliveries.callback(self._on_usage, record)
        return records

    def forget(self, session_id: str) -> InvocationUsage | None:
        """Drop a session and its baseline. An invocation that is open in it ends as `unfinished`."""
        with self._lock:
            record = self._reader._forget(session_id)
            if record is None:
                return None
            self._tally.add(record)
        return self._emit(record)

    @property
    def total(self) -> UsageTotal:
        """The sum of all records so far."""
        with self._lock:
            return self._tally.total()

    def pending(self) -> list[InvocationUsage]:
        """The open invocations so far, which are not yet in `total`."""
        with self._lock:
            return [record for account in self._reader.accounts.values() if (record := account.pending())]

    def state(self) -> MeterState:
        """The baselines, for the meter of the next process. Open invocations count as unfinished."""
        with self._lock:
            return MeterState(harness=self._reader.harness, sessions=self._reader._baselines())

    def _salvage(self, line: str) -> Any:
        """A line that pydantic's parser refuses: valid JSON with half a surrogate pair, a log line, or broken."""
        line = line.lstrip("\N{BYTE ORDER MARK}").strip()
        try:
            return json.loads(line)
        except (ValueError, RecursionError):
            if _STARTS_AS_JSON.match(line):
                with self._lock:
                    self._lose("broken JSON")
            return None

    def _lose(self, cause: str) -> None:
        logger.warning("%s: unreadable message (%s) passed over", self._reader.harness, cause)
        self._reader._miss()

    def _emit(self, record: InvocationUsage) -> InvocationUsage:
        if self._on_usage is not None:
            self._on_usage(record)
        return record
