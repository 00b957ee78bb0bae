"""One record in the making, and where it goes: to the nearest meter, the nearest run, and every budget around it."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from uuid import uuid4

from .._streams.meter import Meter
from .._values.records import Caveat, InvocationUsage, Outcome
from ..budget import Budget
from ._answer import Report
from ._limits import Limits, Run
from ._safety import harmless, logger

unended: dict[str, "Invocation"] = {}  # by key


class Invocation:
    """What a block gives. Only `record` is public."""

    def __init__(
        self,
        parent: "Invocation | None",
        *,
        meter: Meter | Run | None = None,
        budget: Budget | None = None,
        session_id: str | None = None,
        invocation_id: str | None = None,
        unprompted: bool = False,
    ) -> None:
        self.record: InvocationUsage | None = None
        self.key = uuid4().hex  # The caller's id will not do, since a job that is run again is billed again.
        self.lineage: tuple[str, ...] = (self.key,)  # with the keys of the blocks around it
        self.unprompted = unprompted
        self.stopped_by: str | None = None
        self.blind_requests = 0  # how many in a row have ended with no figure
        self._parent = parent
        self._id: str = invocation_id or self.key
        self._session_id: str | None = session_id
        self._meter: Meter | Run | None = meter
        self._run: Run | None = None
        self.limits: Limits = Limits()
        if parent:
            self._inherit(parent)
        if budget:
            self.limits = self.limits.with_budget(budget)
        if meter and not isinstance(meter, Meter):
            self._run = meter
            self.limits = self.limits.with_run(meter)
        self._own_meter = Meter("http")  # It makes `record`, whatever the caller does with a meter of theirs.
        self._callers_meters = [each for each in dict.fromkeys([self._meter, self._run]) if each]
        self._in_flight: dict[str, Callable[[], object]] = {}  # how each open request reports what it has read
        self._caveats: set[Caveat] = set()
        self._billable_requests = 0
        self._has_seen_a_request = False
        self._has_ended = False
        self._lock = threading.RLock()
        names = {"id": self._id, "session": self._session_id, "parent": parent._id if parent else None}
        self._say("start", unprompted=unprompted, at=datetime.now(UTC), **names)
        unended[self.key] = self

    def _inherit(self, parent: "Invocation") -> None:
        self.lineage += parent.lineage
        self._session_id = self._session_id or parent._session_id
        self._meter = self._meter or parent._meter
        self._run = parent._run
        self.limits = parent.limits

    # Requests

    @harmless
    def hold_back(self) -> str | None:
        """Why the next request must not be sent, if a limit says so."""
        reason = self.limits.reason_to_stop(self.blind_requests)
        if not reason:
            return None
        self._see_a_request()
        self.stopped_by = f"turnmeter held a request back: {reason}"
        return self.stopped_by

    def take(self, request: str, report_so_far: Callable[[], object]) -> "Invocation":
        """Count on a request, and return whose it is. After the block's end, it has a record of its own."""
        with self._lock:
            if not self._has_ended:
                self._see_a_request()
                self._billable_requests += 1
                self._in_flight[request] = report_so_far
                self._say("sent", request=request, at=datetime.now(UTC))
                return self
        return Invocation(self, unprompted=True).take(request, report_so_far)

    def report(self, request: str, report: Report) -> bool:
        """Count what a request has shown so far. Return whether it came in time for this record."""
        with self._lock:
            if self._has_ended:
                return False
            self._say("usage", request=request, report=report)
            for budget in self.limits.budgets:  # Other blocks may share it, and must know of this spend at once.
                (so_far,) = self._own_meter.pending()
                budget._hold(so_far)
            return True

    def refuse(self, request: str) -> None:
        with self._lock:
            self._billable_requests -= 1
            self._say("refused", request=request)

    def let_go(self, request: str) -> None:
        """A request will show no more. If it came after its block, that is the end of its record."""
        self._in_flight.pop(request, None)
        if self.unprompted:
            self.end(Outcome.COMPLETED)

    def note(self, caveat: Caveat) -> bool:
        """Put a caveat on the record, and return whether it is new."""
        if caveat in self._caveats:
            return False
        self._caveats.add(caveat)
        self._say("caveat", caveat=caveat)
        return True

    def _see_a_request(self) -> None:
        self._has_seen_a_request = True
        if self._parent:
            self._parent._see_a_request()

    def _say(self, event: str, **details: object) -> None:
        message = {"tap": event, "key": self.key, **details}
        with self._lock:
            if self._has_ended:
                return
            self._own_meter.feed(message)
            for meter in self._callers_meters:
                meter.feed(message)

    # The end

    def end(self, outcome: Outcome) -> None:
        with self._lock:
            if self._has_ended:
                return
            for report_so_far in [*self._in_flight.values()]:
                report_so_far()
            if not self._has_seen_a_request:  # A command or a native client may have made requests unseen.
                logger.warning("tap: a block saw no model request, so its record has no tokens")
                self.note(Caveat.PARTIAL)
            self._has_ended = True
        unended.pop(self.key, None)
        message = {"tap": "end", "key": self.key, "outcome": outcome, "at": datetime.now(UTC)}
        self.record = self._own_meter.feed(message)
        assert self.record
        with ExitStack() as deliveries:  # They are made in reverse, and each even if another raises.
            for meter in self._callers_meters:
                deliveries.callback(meter.feed, message)
            if self._billable_requests:  # A record with no figure would use a budget up, though it spent nothing.
                for budget in self.limits.budgets:
                    deliveries.callback(budget.add, self.record)
