"""Where records go: each invocation once, past the dates, to a row of its own or into its group."""

from datetime import UTC, date, datetime
from typing import NamedTuple

from .._values.records import Caveat, InvocationUsage, Outcome
from ._copies import Copies
from ._groups import Groups, local_time
from ._remarks import on_deleted_logs
from ._text import Progress, complain
from ._views import View

_LAST = datetime.max.replace(tzinfo=UTC)


class Dates(NamedTuple):
    since: date | None
    until: date | None

    def include(self, day: date) -> bool:
        if self.since and day < self.since:
            return False
        return self.until is None or day <= self.until


class Output:
    """Records wait until all inputs are read, since a better copy may follow. Those of one `is_live` stream do not.

    With `groups`, records are summed there. Otherwise each is a row.
    """

    def __init__(
        self, view: View, groups: Groups | None, dates: Dates, progress: Progress, *, is_live: bool, by_time: bool
    ) -> None:
        self.taken = 0
        self.has_printed = False  # any of the latest rows
        self.progress = progress
        self._view = view
        self._has_a_history = False
        self._first_logged: dict[str, datetime] = {}  # by harness
        self._groups = groups
        self._dates = dates
        self._is_live = is_live
        self._by_time = by_time
        self._copies = Copies()
        self._losses: list[InvocationUsage] = []
        self._rows: list[InvocationUsage] = []
        self._kept = 0
        self._undated = 0

    def add_streamed(self, record: InvocationUsage) -> None:
        """Take a record that a meter has just made."""
        self.taken += 1
        self.progress.add(1)
        if self._must_wait(record):
            self._copies.add_streamed(record)
        elif self._copies.let_out(record):
            self._pass_on(record)

    def add_stored(self, record: InvocationUsage) -> None:
        """Take a record of a history."""
        self.taken += 1
        self.progress.add(1)
        self._is_live = False
        self._has_a_history = True
        self._by_time |= record.project is not None  # A log gave it, so it is shown as a log's is.
        self._copies.add_stored(record)

    def add_logged(self, record: InvocationUsage) -> None:
        self.taken += 1
        self._copies.add_logged(record)
        if record.started_at:
            first = self._first_logged.get(record.harness, _LAST)
            self._first_logged[record.harness] = min(first, record.started_at)

    def advise_on_deleted_logs(self) -> None:
        """Call it once the default folders are read. Whoever keeps a history needs no advice."""
        if not self._has_a_history:
            first_days = {harness: first.date() for harness, first in self._first_logged.items()}
            self._view.footnotes += on_deleted_logs(first_days, self._dates.since)

    def add_loss(self, harness: str | None) -> None:
        """Some input was lost. An absent record for it keeps the total from being exact."""
        loss = InvocationUsage(
            harness=harness or "unknown",
            outcome=Outcome.UNFINISHED,
            unprompted=True,
            tokens_caveat=Caveat.PARTIAL,
            cost_caveat=Caveat.PARTIAL,
        )
        self._losses.append(loss)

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
        self.progress.erase()
        waiting = self._copies.records()
        if self.taken:  # Otherwise there is no total.
            waiting += self._losses
        if self._by_time:
            waiting.sort(key=lambda record: record.started_at or _LAST)
        for record in waiting:
            self._pass_on(record)
        self.print_rows(are_all=not self._is_live)
        if self._groups:
            self._view.groups(self._groups)
        else:
            self._view.end_of_records()
        if self._undated:
            complain(f"{self._undated:,} with no time kept, whatever --since and --until say")
        elif self.taken and not self._kept:
            complain("no invocation started within those dates")

    def _must_wait(self, record: InvocationUsage) -> bool:
        """A sum is printed only at the end, so under `--by` a record can wait that a better copy may replace."""
        if not self._is_live:
            return True
        if self._groups is None or record.key is None:
            return False
        has_a_caveat = record.tokens_caveat is not None or record.cost_caveat is not None
        return has_a_caveat or record.outcome is Outcome.UNFINISHED

    def _pass_on(self, record: InvocationUsage) -> None:
        if any(self._dates):
            started = local_time(record.started_at)
            if started is None:
                self._undated += 1
            elif not self._dates.include(started.date()):
                return
        self._kept += 1
        if self._groups:
            self._groups.add(record)
        else:
            self._rows.append(record)
