"""One turn of one thread, and the signs that it lacks a request.

A response that was cut has no counts. Its only sign is a *blank*: a `token_count` with nothing new. A compaction and
an overflow write one too, and before 0.133 so does the start of a request. On a WebSocket there are no blanks, so an
interrupt has cut a response unless it is seen to have stopped a tool. There a dropped response shows only if it
had finished an item: another response then begins, or the turn ends, with no counts in between.
"""

from datetime import datetime, timedelta

from turnmeter import Caveat, InvocationUsage, Outcome, SessionAccount, TokenUsage
from turnmeter.adapters.codex.usage import is_a_billed_search
from turnmeter.kit import Fields, as_time, text

from .files import CodexLog

_ONE_MOMENT = timedelta(milliseconds=100)  # 0.106 writes each blank twice, and a retry waits longer than this


class RolloutTurn(SessionAccount):
    def __init__(self, log: CodexLog, start: Fields, time: str, *, is_marked: bool) -> None:
        super().__init__("codex", session_id=log.session)
        self.log = log
        self.began = self.last_time = time
        self.is_marked = is_marked  # The turn began with `task_started`, which rollouts have since 0.104.0.
        self.id = text(start.get("turn_id"))
        if self.id and self.id.startswith("rollout-"):  # A migration has made this id up.
            self.id = None
        self.root_id = text(start.get("root_turn_id"))
        self.end_id: str | None = None  # A review ends under its root's id.
        self.outcome = Outcome.UNFINISHED
        self.tier: str | None = None
        self.is_copy = False
        self.has_context = False
        self.has_records = False
        self.is_review = False
        self.counted_requests = 0
        self.first_total: int | None = None
        self.total_after: TokenUsage | None = None  # the thread's total, as `exec` prints it
        self.awaited_subagents: set[str] = set()
        self.has_subagent_work = False
        self.was_aborted_in_a_tool = False  # A tool was aborted after the last request that has a record.
        self.is_accounted_for = False  # The next turn's first step has shown what this one hid.
        self._blanks = 0  # since the last request
        self._last_blank: datetime | None = None
        self._lost_responses = 0
        self._awaits_counts = False  # A response has finished an item, and its counts have not come.
        self._searches: set[object] = set()
        self._blanks_before_last_request = 0
        self.describe(started_at=as_time(time), project=log.cwd)

    @property
    def ids(self) -> tuple[str, str]:
        """A turn with no id is known by the total after its first request, which copies and migrations keep."""
        return self.log.session, self.id or str(self.first_total or self.began)

    @property
    def has_ended(self) -> bool:
        return self.outcome is not Outcome.UNFINISHED

    @property
    def is_invocation(self) -> bool:
        """A shell command is a turn too, and so is what Codex imported from another agent. Neither asks a model."""
        is_imported = self.id is not None and self.id.startswith("external-import-")
        if self.is_copy or is_imported:
            return False
        if self.is_open or self._blanks:  # A request was counted, or has left a sign.
            return True
        if self.has_context or self.is_review:
            return True
        return self.is_marked and self.outcome is not Outcome.COMPLETED

    def is_anothers_id(self, turn_id: str | None) -> bool:
        if not self.id or not turn_id:
            return False
        return turn_id != self.id

    def note_root(self, payload: Fields) -> None:
        if not self.root_id:
            self.root_id = text(payload.get("root_turn_id"))

    def mark_uncounted_work(self) -> None:
        self.note_answer()
        self.note(Caveat.PARTIAL, "tokens")

    def on_blank(self, time: str) -> None:
        at = as_time(time)
        if not self._repeats_the_last_blank(at):
            self._blanks += 1
        self._last_blank = at

    def _repeats_the_last_blank(self, at: datetime | None) -> bool:
        if self.has_records or not self._blanks:
            return False
        if at is None or self._last_blank is None:
            return False
        return at - self._last_blank < _ONE_MOMENT

    def on_response(self) -> None:
        if self._awaits_counts:
            self.mark_uncounted_work()
        self._awaits_counts = True

    def on_request(self, *, opens_with_a_blank: bool) -> None:
        self._awaits_counts = False
        if opens_with_a_blank and self._blanks:
            self._blanks -= 1
        self._blanks_before_last_request = self._blanks
        self._lost_responses += self._blanks_before_last_request
        self._blanks = 0
        self.counted_requests += 1
        self.was_aborted_in_a_tool = False

    def on_search(self, call: Fields) -> None:
        if is_a_billed_search(call):
            self._searches.add(text(call.get("id")) or object())  # Not every version keeps the id.
            self.describe(web_searches=len(self._searches))

    def on_overflow(self) -> None:
        """The last blank was for a request that was refused, and so not billed."""
        self._blanks = max(self._blanks - 1, 0)

    def on_compaction(self) -> None:
        """Codex's estimate of the context comes before the compaction's own request."""
        if self._blanks_before_last_request and not self._blanks:
            self._lost_responses -= 1
            self._blanks_before_last_request = 0

    def record(self) -> InvocationUsage:
        is_answered = self.counted_requests > 0 and not self._blanks
        has_no_marks = not self.is_marked and not self.has_ended
        if has_no_marks and is_answered:
            self.outcome = Outcome.COMPLETED  # Old turns have no line for their end.
        if self._lacks_a_request():
            self.note(Caveat.PARTIAL, "tokens")
        if self.outcome is Outcome.FAILED:
            self.refuse()
        elif self.outcome is Outcome.COMPLETED:
            self.note_answer()
        if self.log.is_subagent:
            self.begin(self.id, unprompted=True, parent_id=self.root_id)
        else:
            self.begin(self.root_id or self.end_id or self.id)
        self.identify(*self.ids)
        return self.end(self.outcome)

    def _lacks_a_request(self) -> bool:
        if self._lost_responses or self._blanks:
            return True
        if self._awaits_counts or self.awaited_subagents:
            return True
        shows_work = self.has_subagent_work or self.counted_requests > 0
        if self.is_review and not shows_work:
            return True
        if self.outcome is not Outcome.CANCELLED:
            return False
        if self.has_records:
            return not self.was_aborted_in_a_tool
        # Without records, an abort during a tool leaves the last request out until the next total.
        return not (self.counted_requests and self.is_accounted_for)
