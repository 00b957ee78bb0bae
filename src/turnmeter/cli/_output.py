"""Where records go: each invocation once, past the dates, to a row of its own or into its group."""

import sys
import time
from collections.abc import Hashable
from datetime import UTC, date, datetime

from .._values.records import InvocationUsage, keep_better
from ._groups import Groups, local_time
from ._pricing import Pricing
from ._text import complain
from ._views import View

_LAST = datetime.max.replace(tzinfo=UTC)


class Output:
    """Records wait until all inputs are read, since a better copy may follow. Those of one `is_live` stream do not."""

    def __init__(
        self,
        view: View,
        pricing: Pricing,
        by: list[str] | None,
        since: date | None,
        until: date | None,
        *,
        is_live: bool,
        by_time: bool,
    ) -> None:
        self.taken = 0
        self.has_printed = False  # any of the latest rows
        self._view = view
        self._groups = Groups(by, pricing) if by else None
        self._since = since
        self._until = until
        self._is_live = is_live
        self._by_time = by_time
        self._waiting: dict[Hashable, InvocationUsage] = {}
        self._older_names: dict[Hashable, Hashable] = {}
        self._passed_on: set[int] = set()  # the hashes of their keys
        self._rows: list[InvocationUsage] = []
        self._kept = 0
        self._read_ahead = 0
        self._undated = 0
        # Rows on a terminal are progress enough.
        self._wants_progress = sys.stderr.isatty() and not (is_live and not by and sys.stdout.isatty())
        self._progress_due = time.monotonic() + 0.5

    def add(self, record: InvocationUsage) -> None:
        """Take a record that a meter has just made."""
        self._note_progress()
        if not self._is_live:
            keep_better(self._waiting, record.key or object(), record)
        elif record.key is None or hash(record.key) not in self._passed_on:
            self._passed_on.add(hash(record.key))
            self._pass_on(record)

    def add_stored(self, record: InvocationUsage) -> None:
        """Take a log's record, or one that `--json` printed. Those of 0.2.0 have no key, and go by their ids."""
        self._note_progress()
        name: Hashable = record.key or object()
        if record.invocation_id and record.started_at:
            older_name = record.harness, record.session_id, record.invocation_id, record.started_at
            known = self._older_names.setdefault(older_name, name)
            if known in self._waiting and None in (record.key, self._waiting[known].key):
                name = known
        keep_better(self._waiting, name, record)

    @property
    def has_rows_to_print(self) -> bool:
        return bool(self._rows)

    def print_rows(self, *, are_all: bool = False) -> None:
        rows, self._rows, self.has_printed = self._rows, [], False
        if are_all:
            self._view.expect(rows, by_time=self._by_time)
        for record in rows:
            self._view.record(record)
            self.has_printed = True

    def finish(self) -> None:
        if self._wants_progress:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        waiting = [record for name, record in self._waiting.items() if hash(name) not in self._passed_on]
        if self._by_time:
            waiting.sort(key=lambda record: record.started_at or _LAST)
        for record in waiting:
            self._pass_on(record)
        self.print_rows(are_all=not self._is_live or bool(waiting))
        if self._groups:
            self._view.groups(self._groups)
        else:
            self._view.end_of_records()
        if self._undated:
            complain(f"{self._undated:,} with no time kept, whatever --since and --until say")
        elif self.taken and not self._kept:
            complain("no invocation started within those dates")

    def _pass_on(self, record: InvocationUsage) -> None:
        if self._since or self._until:
            started = local_time(record.started_at)
            self._undated += started is None
            if started and not (self._since or date.min) <= started.date() <= (self._until or date.max):
                return
        self._kept += 1
        if self._groups:
            self._groups.add(record)
        else:
            self._rows.append(record)

    def note_read_ahead(self, count: int) -> None:
        """So many more records have been read, and will be added later."""
        self._read_ahead += count
        self._show_progress()

    def _note_progress(self) -> None:
        self.taken += 1
        self._show_progress()

    def _show_progress(self) -> None:
        if self._wants_progress and time.monotonic() > self._progress_due:
            self._progress_due = time.monotonic() + 0.1
            print(f"\r{max(self.taken, self._read_ahead):,} invocations read", end="", file=sys.stderr, flush=True)
