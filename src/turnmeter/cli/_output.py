"""Where records go: past the dates, to a row each or to a report, with progress beside them."""

import json
import sys
import time
from datetime import date

from .._values.records import InvocationUsage
from ._pricing import Pricing
from ._report import Report, local_time
from ._sums import Sum
from ._table import Table, label


class Rows:
    """A line for each record as it comes and, in a table, the total at the end."""

    def __init__(self, pricing: Pricing, *, as_json: bool, with_times: bool) -> None:
        self._pricing = pricing
        self._as_json = as_json
        self._with_times = with_times and not pricing.apart
        self._table = Table(pricing, (9, 11, 11, 9))
        self._total = Sum()
        self._rows = 0

    def add(self, record: InvocationUsage) -> None:
        if self._as_json:
            self._print_json(record)
            return
        if not self._rows:
            self._table.header(self._start("started" if self._with_times else "#", "session", "outcome"))
        self._rows += 1
        first = str(self._rows)
        if self._with_times:
            started = local_time(record)
            first = f"{started:%Y-%m-%d %H:%M}" if started else "no time"
        price = self._pricing.of(record)
        self._total.add(record, price)
        self._table.record(self._start(first, record.session_id or "-", record.outcome), record, price)

    def finish(self) -> None:
        if self._rows:
            self._table.sum(self._start("", "total", ""), self._total)
            self._table.legend()

    def _start(self, first: str, session: str, outcome: str) -> str:
        return f"{first.ljust(16) if self._with_times else first.rjust(3)} {label(session, 8)} {outcome:10}"

    def _print_json(self, record: InvocationUsage) -> None:
        fields = record.model_dump(mode="json")
        if self._pricing.apart and (estimate := self._pricing.of(record)):
            fields["estimate"] = estimate.model_dump(mode="json")
        print(json.dumps(fields, separators=(",", ":")), flush=True)


class Output:
    def __init__(self, view: Rows | Report, since: date | None, until: date | None) -> None:
        self._view = view
        self._since = since
        self._until = until
        self.prints_at_once = isinstance(view, Rows)
        self._read = 0
        self._shown = 0
        self._undated = 0
        # Rows on a terminal are progress enough.
        self._wants_progress = sys.stderr.isatty() and not (self.prints_at_once and sys.stdout.isatty())
        self._progress_due = time.monotonic() + 0.5

    def add(self, record: InvocationUsage) -> None:
        self._read += 1
        if self._is_in_range(record):
            self._shown += 1
            self._view.add(record)
        if self._wants_progress and time.monotonic() > self._progress_due:
            self._progress_due = time.monotonic() + 0.1
            print(f"\r{self._read:,} invocations read", end="", file=sys.stderr, flush=True)

    def clear_progress(self) -> None:
        if self._wants_progress:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def finish(self) -> None:
        self.clear_progress()
        self._view.finish()
        if self._undated:
            print(f"turnmeter: {self._undated:,} with no time kept, whatever --since and --until say", file=sys.stderr)
        elif self._read and not self._shown:
            print(f"turnmeter: none of the {self._read:,} invocations started within those dates", file=sys.stderr)

    def _is_in_range(self, record: InvocationUsage) -> bool:
        if not (self._since or self._until):
            return True
        started = local_time(record)
        if started is None:
            self._undated += 1
            return True
        return (self._since or date.min) <= started.date() <= (self._until or date.max)
