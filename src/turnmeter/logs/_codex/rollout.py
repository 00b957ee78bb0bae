"""One rollout, as its turns.

A turn runs from `task_started` to `task_complete` or `turn_aborted`, or before 0.104.0 from one `user_message` to the
next. Since 0.153 each request is a `token_usage_record`. Where there is none, a request is a `token_count` whose total
is new to the thread, and the step in that total is its witness.
"""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import cached_property, partial
from typing import TypeGuard

from turnmeter import Caveat, Outcome, TokenUsage
from turnmeter.adapters.codex.usage import normalize
from turnmeter.kit import (
    Fields,
    as_seconds,
    as_time,
    covers,
    dig,
    fields,
    four_counts,
    has_tokens,
    has_unknown_count,
    is_older,
    items,
    readable,
    text,
)

from .._files import lines
from .._prompts import step_between
from .files import CodexLog, kind_of
from .noise import ABORTED_TOOL, is_noise
from .turn import RolloutTurn

_FIRST_WITHOUT_OPENING_BLANKS = (0, 133)
_COPYING_TAKES = timedelta(seconds=1)


def _opens_a_response(line: Fields) -> bool:
    """Whether a line is the model's output, and the first item after all that its request held."""
    if "metadata" not in line:
        return False
    sent = dig(line, "metadata").get("sampled_through_sequence")
    if not isinstance(sent, int) or dig(line, "metadata").get("history_sequence") != sent + 1:
        return False
    item = dig(line, "payload")
    kind = text(item.get("type")) or ""
    if item.get("role") == "assistant":
        return True
    return kind == "reasoning" or kind.endswith("_call")


class Rollout:
    """Iterates over the turns that are a file's own."""

    def __init__(self, log: CodexLog) -> None:
        self.log = log
        self._turn: RolloutTurn | None = None
        self._previous: RolloutTurn | None = None
        self._ready: list[RolloutTurn] = []
        self._model: str | None = None
        self._tier: str | None = None
        self._is_reviewing = False
        self._total: TokenUsage | None = None  # as the last `token_count` had it
        self._seen_totals: set[tuple[int, ...]] = set()
        self.last_copied_request: str | None = None  # This is a time. A copy has the time at which the fork was made.
        self._has_base = False  # The rollout goes on from another file, as after a revert.
        self._has_copies = log.forked_from is not None
        self._record_explains_next_count = False
        self._compaction_explains_next_blank = False
        self._requests_open_with_a_blank = is_older(log.version, _FIRST_WITHOUT_OPENING_BLANKS)

    def __iter__(self) -> Iterator[RolloutTurn]:
        for line in lines(self.log.path, is_noise):
            if isinstance(line, Caveat):
                self._on_damage(line)
            else:
                self._read(line)
            if self._ready:
                yield from self._ready
                self._ready.clear()
        for turn in (self._previous, self._turn):
            if turn and turn.is_invocation:
                yield turn

    def _read(self, line: Fields) -> None:
        time = text(line.get("timestamp")) or self.log.began
        if turn := self._unended_turn():
            turn.last_time = time
            turn.tier = self._tier
        self._on_payload(kind_of(line), fields(line.get("payload")), time)
        if self._turn and _opens_a_response(line):
            self._turn.on_response()

    def _on_payload(self, kind: object, payload: Fields, time: str) -> None:
        match kind:
            case "token_count":
                self._on_count(fields(payload.get("info")), time)
            case "token_usage_record":
                self._on_record(self._running(time), payload)
            case "task_started":
                self._start(payload, time, is_marked=True)
            case "user_message" if not self._is_in_a_turn():
                self._start({}, time, is_marked=False)
            case "task_complete" | "turn_aborted":
                self._on_end(self._running(time), payload, is_aborted=kind == "turn_aborted")
            case "turn_context":
                self._on_context(payload)
            case "thread_settings_applied":
                settings = fields(payload.get("thread_settings"))
                self._model = text(settings.get("model"))
                self._tier = text(settings.get("service_tier")) or "default"
            case "response_item" if payload.get("type") == "web_search_call":  # An event may repeat it as an item.
                self._running(time).on_search(payload)
            case "compacted":
                self._on_compaction(self._running(time), payload)
            case "response_item" if self._record_explains_next_count and ABORTED_TOOL in str(payload.get("output")):
                self._running(time).was_aborted_in_a_tool = True
            case "entered_review_mode" | "EnteredReviewMode":
                self._is_reviewing = True
            case "exited_review_mode" | "ExitedReviewMode":
                self._is_reviewing = False
                self._running(time).is_review = True
            case "SubAgentActivity" | "CollabAgentToolCall" | "collab_agent_spawn_end":
                self._running(time).awaited_subagents.update(_spawned(payload))
            case "session_meta":
                self._has_base |= bool(payload.get("history_base"))
                self._has_copies |= payload.get("id") != self.log.session

    def _start(self, payload: Fields, time: str, *, is_marked: bool) -> None:
        if self._turn and self._turn.is_invocation:
            if self._previous:  # That turn was held back, since the first step of the turn after it may add to it.
                self._ready.append(self._previous)
            self._previous = self._turn
        turn = RolloutTurn(self.log, payload, time, is_marked=is_marked)
        turn.is_review = self._is_reviewing and not self.log.is_subagent
        if self._has_copies and _sorts_by_time(turn.id):
            turn.is_copy = turn.id < self.log.session  # A copied turn is older than the thread that it was copied to.
        self._turn = turn

    def _unended_turn(self) -> RolloutTurn | None:
        if self._turn is None or self._turn.has_ended:
            return None
        return self._turn

    def _is_in_a_turn(self) -> bool:
        """In a turn, a `user_message` starts no other: it steers the turn, or is a review's own prompt."""
        turn = self._unended_turn()
        if turn is None:
            return False
        is_a_running_review = turn.is_review and self._is_reviewing
        return turn.is_marked or is_a_running_review

    def _running(self, time: str) -> RolloutTurn:
        if self._turn is None:  # The turn's start is not in the file.
            self._turn = RolloutTurn(self.log, {}, time, is_marked=False)
        return self._turn

    def _on_damage(self, caveat: Caveat) -> None:
        turn = self._running(self.log.began)
        turn.is_copy = False
        turn.note(caveat, "tokens")
        turn.note_answer()

    def _on_end(self, turn: RolloutTurn, payload: Fields, *, is_aborted: bool) -> None:
        if is_aborted:
            turn.outcome = Outcome.CANCELLED
        elif payload.get("error"):
            turn.outcome = Outcome.FAILED
        else:
            turn.outcome = Outcome.COMPLETED
        turn.describe(duration=as_seconds(payload.get("duration_ms")))
        end_id = text(payload.get("turn_id"))
        if turn.is_anothers_id(end_id) and not self.log.is_subagent:  # Only a review ends under another id.
            turn.end_id = end_id
            turn.is_review = True
        self._is_reviewing = False

    def _on_context(self, context: Fields) -> None:
        self._model = text(context.get("model"))
        self._tier = text(context.get("service_tier", self._tier))
        if turn := self._unended_turn():
            turn.has_context = True
            turn.note_root(context)

    def _on_compaction(self, turn: RolloutTurn, compacted: Fields) -> None:
        self._compaction_explains_next_blank = True
        turn.on_compaction()
        is_server_side = not compacted.get("message")
        if is_server_side and not turn.has_records:  # The compaction's request is in no `token_count`.
            turn.mark_uncounted_work()

    def _on_record(self, turn: RolloutTurn, record: Fields) -> None:
        self._record_explains_next_count = True
        turn.has_records = True
        turn.note_root(record)
        tokens = turn.read_tokens(normalize, record.get("usage"))
        model = text(record.get("model")) or self._model
        turn.add(tokens, model=model, request_id=_request_id(record, tokens), apart=True, service_tier=self._tier)
        turn.on_request(opens_with_a_blank=False)

    def _on_count(self, info: Fields, time: str) -> None:
        """A `token_count` repeats a record, or is a copy, an overflow, a request or a blank."""
        has_record = self._record_explains_next_count
        follows_compaction = self._compaction_explains_next_blank
        self._record_explains_next_count = False
        self._compaction_explains_next_blank = False
        before = self._total
        total = readable(normalize, info.get("total_token_usage")) if info else None
        new_total = self._move_total_to(total)
        if self._turn and self._turn.is_copy:
            if new_total:
                self.last_copied_request = time
        elif has_record:
            return
        elif total and not total.total:
            self._on_overflow()
        elif new_total and not self._is_inherited(before):
            self._on_new_total(before, new_total, readable(normalize, info.get("last_token_usage")), time)
            if self._turn and has_unknown_count(normalize, info):
                self._turn.note(Caveat.APPROXIMATE, "tokens")
        elif not follows_compaction and (turn := self._unended_turn()):
            turn.on_blank(time)

    def _move_total_to(self, total: TokenUsage | None) -> TokenUsage | None:
        """Keep the thread's total, and return it if the thread has not had it before."""
        if total is None:
            return None
        self._total = total
        if self._turn:
            self._turn.total_after = total
        counts = four_counts(total)
        if counts in self._seen_totals:
            return None
        self._seen_totals.add(counts)
        return total

    def _on_overflow(self) -> None:
        """A request that overflows the context is refused. Codex writes a blank for it, and then zeroes the total."""
        self._seen_totals.clear()
        if turn := self._unended_turn():
            turn.on_overflow()

    def _is_inherited(self, before: TokenUsage | None) -> bool:
        """A fork or a revert that has records repeats the total that it goes on from, if its first request fails."""
        return self._has_base and before is None

    def _on_new_total(self, before: TokenUsage | None, total: TokenUsage, last: TokenUsage | None, time: str) -> None:
        if four_counts(total) in self._totals_of_source:
            self._on_total_of_source()
            return
        opens_the_file = before is None and self._turn is None
        has_no_request = last is not None and not last.total
        if opens_the_file and has_no_request:  # The thread has inherited this total.
            return
        turn = self._running(time)
        self._count_request(turn, before, total, last)
        if not turn.first_total:
            turn.first_total = total.total
        turn.on_request(opens_with_a_blank=self._requests_open_with_a_blank and not turn.has_records)
        if self._may_be_an_unmarked_copy(turn, time):
            turn.note(Caveat.APPROXIMATE, "tokens")

    def _on_total_of_source(self) -> None:
        """A turn whose id does not tell is a copy if its first total is one that the fork's source had."""
        turn = self._turn
        if turn is None or turn.counted_requests:
            return
        if not _sorts_by_time(turn.id):
            turn.is_copy = True

    def _count_request(
        self, turn: RolloutTurn, before: TokenUsage | None, total: TokenUsage, last: TokenUsage | None
    ) -> None:
        """Count `last`, and hold the step in the total against it."""
        # A review may run on another model, which only the reviewer's own file names.
        model = None if turn.is_review else self._model
        add = partial(turn.add, model=model, apart=True, service_tier=self._tier)
        if last and four_counts(last) == four_counts(total):  # Up to 0.77.0, the total restarts in each process.
            add(last)
            return
        if before is None:
            add(last)
            may_inherit_a_total = self._has_copies or self.log.is_subagent
            if not may_inherit_a_total:  # The thread's earlier requests are not in this file.
                turn.note(Caveat.APPROXIMATE, "tokens")
            return
        step = step_between(before, total)
        if step is None:  # The total has fallen, so it is no witness.
            add(last)
        elif has_tokens(last) and covers(step, last):
            add(last)
            excess = step_between(last, step)
            if has_tokens(excess):
                self._count_excess(turn, excess, model)
        else:  # An incomplete response moves the total, and leaves `last` stale or zero.
            add(step)

    def _count_excess(self, turn: RolloutTurn, excess: TokenUsage, model: str | None) -> None:
        """A step above `last` holds a request that had no `token_count`, as does the last one of an aborted turn."""
        previous = self._previous
        if turn.counted_requests:
            turn.add_sum(excess, model=model)
        elif previous and previous.outcome is not Outcome.COMPLETED:
            models = [*previous.counted_by_model]
            previous.add_sum(excess, model=models[-1] if models else model)
            previous.is_accounted_for = True
        else:
            turn.add_sum(excess, model=model)
            turn.note(Caveat.SHARED, "tokens")

    @cached_property
    def _totals_of_source(self) -> set[tuple[int, ...]]:
        """Where turns have no ids, only these totals tell a fork's copies, which get new timestamps."""
        totals: set[tuple[int, ...]] = set()
        for path in self.log.sources:
            for line in lines(path, is_noise, quietly=True):
                total = dig(line, "payload", "info").get("total_token_usage")
                if total and (tokens := readable(normalize, total)):
                    totals.add(four_counts(tokens))
        return totals

    def _may_be_an_unmarked_copy(self, turn: RolloutTurn, time: str) -> bool:
        """If neither the source nor the turn's id tells, a request that is written as the fork begins may be a copy."""
        if not self._has_copies or self.log.is_subagent:
            return False
        if self.log.sources or _sorts_by_time(turn.id):
            return False
        at, began = as_time(time), as_time(self.log.began)
        if at is None or began is None:
            return True
        return at - began < _COPYING_TAKES


def _sorts_by_time(turn_id: str | None) -> TypeGuard[str]:
    """Whether an id is a UUID of version 7."""
    if turn_id is None or len(turn_id) != 36:
        return False
    return turn_id[14] == "7"


def _request_id(record: Fields, tokens: TokenUsage | None) -> str | None:
    """Two responses may be given one id, so the size of the request is part of this."""
    if not record.get("response_id"):
        return None
    size = tokens.total if tokens else None
    return f"{record['response_id']} {size}"


def _spawned(payload: Fields) -> Iterable[str]:
    """The threads that an event says were started as subagents."""
    item = fields(payload.get("item"))
    threads = [payload.get("new_thread_id"), item.get("agent_thread_id")]
    if item.get("tool") == "spawn_agent":
        threads += items(item.get("receiver_thread_ids"))
    return filter(None, map(text, threads))
