"""One rollout, as its turns.

A turn runs from `task_started` to `task_complete` or `turn_aborted`, or before 0.104.0 from one `user_message` to the
next. Since 0.153 each request is a `token_usage_record`. Where there is none, a request is a `token_count` whose total
is new to the thread, and the step in that total is its witness.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import cached_property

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
    has_unknown_count,
    is_older,
    items,
    readable,
    text,
    token_steps,
)

from .._files import lines
from .files import CodexLog, kind_of
from .turn import RolloutTurn

_FIRST_WITHOUT_OPENING_BLANKS = (0, 133)
_COPYING_TAKES = timedelta(seconds=1)

_ABORTED_TOOL = "aborted by user"  # in its output
_LONGEST_ABORT = 1000  # bytes of that line

# Since 0.177.4 an item has its place in the history, and the place up to which the latest request was sent.
_PLACES = re.compile(rb'"history_sequence": ?(\d{1,18}), ?"sampled_through_sequence": ?(\d{1,18})')
_LONGEST_METADATA = 600  # bytes at the end of a line

_is_never_read = re.compile(
    rb"""\{"timestamp":\ ?"[^"]*+",\ ?(?:"ordinal":\ ?\d++,\ ?)?+"type":\ ?"(?:
        response_item (?!",\ ?"payload":\ ?\{"type":\ ?"web_search_call") | world_state
        | event_msg",\ ?"payload":\ ?\{"type":\ ?"(?:
            item_completed",[^{]*+\{"type":\ ?"(?!SubAgent|CollabAgent|\w+ReviewMode)
            | (?!task_ | turn_aborted | token_count | thread_settings | user_message | item_completed
                | \w+_review_mode | collab_agent_spawn_end)
        )
    )""",
    re.VERBOSE,
).match


def is_noise(line: bytes) -> bool:
    may_be_an_abort = len(line) < _LONGEST_ABORT and _ABORTED_TOOL.encode() in line
    if may_be_an_abort or not _is_never_read(line):
        return False
    places = _PLACES.search(line, len(line) - _LONGEST_METADATA)
    return places is None or int(places[1]) != int(places[2]) + 1


def _opens_a_response(line: Fields) -> bool:
    """Whether a line is the model's output, and the first item after all that its request held."""
    sent = dig(line, "metadata").get("sampled_through_sequence")
    if not isinstance(sent, int) or dig(line, "metadata").get("history_sequence") != sent + 1:
        return False
    item = dig(line, "payload")
    kind = text(item.get("type")) or ""
    return item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")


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
        self.last_copied_request: str | None = None  # its time, which is the fork's own
        self._has_base = False  # it goes on from another file, as after a revert
        self._has_copies = log.forked_from is not None
        self._record_explains_next_count = False
        self._compaction_explains_next_blank = False
        self._requests_open_with_a_blank = is_older(log.version, _FIRST_WITHOUT_OPENING_BLANKS)

    def __iter__(self) -> Iterator[RolloutTurn]:
        for line in lines(self.log.path, is_noise):
            if isinstance(line, Caveat):
                self._on_damage(line)
            else:
                self._read(kind_of(line), fields(line.get("payload")), text(line.get("timestamp")) or self.log.began)
                if self._turn and "metadata" in line and _opens_a_response(line):
                    self._turn.on_response()
            if self._ready:
                yield from self._ready
                self._ready.clear()
        yield from (turn for turn in (self._previous, self._turn) if turn and turn.is_invocation)

    def _read(self, kind: object, payload: Fields, time: str) -> None:
        if self._turn and not self._turn.has_ended:
            self._turn.last_time = time
            self._turn.tier = self._tier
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
            case "response_item" if self._record_explains_next_count and _ABORTED_TOOL in str(payload.get("output")):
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
            if self._previous:  # it was held back, since the first step of the turn after it may add to it
                self._ready.append(self._previous)
            self._previous = self._turn
        turn = self._turn = RolloutTurn(self.log, payload, time, is_marked=is_marked)
        turn.is_review = self._is_reviewing and not self.log.is_subagent
        # Ids sort by time, so a copied turn's is below that of the thread that it was copied to.
        turn.is_copy = self._has_copies and _sorts_by_time(turn.id) and (turn.id or "") < self.log.session

    def _is_in_a_turn(self) -> bool:
        """If so, a `user_message` steers that turn, or is a review's own prompt."""
        turn = self._turn
        return turn is not None and not turn.has_ended and (turn.is_marked or (turn.is_review and self._is_reviewing))

    def _running(self, time: str) -> RolloutTurn:
        if self._turn is None:  # its start is not in the file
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
        else:
            turn.outcome = Outcome.FAILED if payload.get("error") else Outcome.COMPLETED
        turn.describe(duration=as_seconds(payload.get("duration_ms")))
        end_id = text(payload.get("turn_id"))
        if turn.id and end_id and end_id != turn.id and not self.log.is_subagent:
            turn.end_id, turn.is_review = end_id, True
        self._is_reviewing = False

    def _on_context(self, context: Fields) -> None:
        self._model = text(context.get("model"))
        self._tier = text(context.get("service_tier", self._tier))
        if self._turn and not self._turn.has_ended:
            self._turn.has_context = True
            self._turn.root_id = self._turn.root_id or text(context.get("root_turn_id"))

    def _on_compaction(self, turn: RolloutTurn, compacted: Fields) -> None:
        self._compaction_explains_next_blank = True
        turn.on_compaction()
        is_server_side = not compacted.get("message")
        if is_server_side and not turn.has_records:  # its request is in no `token_count`
            turn.mark_uncounted_work()

    def _on_record(self, turn: RolloutTurn, record: Fields) -> None:
        self._record_explains_next_count = turn.has_records = True
        turn.root_id = turn.root_id or text(record.get("root_turn_id"))
        tokens = turn.read_tokens(normalize, record.get("usage"))
        request_id = f"{record['response_id']} {tokens and tokens.total}" if record.get("response_id") else None
        model = text(record.get("model")) or self._model
        turn.add(tokens, model=model, request_id=request_id, apart=True, service_tier=self._tier)
        turn.on_request(opens_with_a_blank=False)

    def _on_count(self, info: Fields, time: str) -> None:
        has_record, self._record_explains_next_count = self._record_explains_next_count, False
        follows_compaction, self._compaction_explains_next_blank = self._compaction_explains_next_blank, False
        before, total = self._total, readable(normalize, info.get("total_token_usage")) if info else None
        is_new = total is not None and four_counts(total) not in self._seen_totals
        turn = self._turn
        if total:
            self._total = total
            self._seen_totals.add(four_counts(total))
            if turn:
                turn.total_after = total
        if is_new and turn and turn.is_copy:
            self.last_copied_request = time
        if has_record or (turn and turn.is_copy):
            return
        is_running = turn is not None and not turn.has_ended
        if total and not total.total:  # an overflow zeroes it, after a blank for the refused request
            self._seen_totals.clear()
            if turn and is_running:
                turn.on_overflow()
        elif total and is_new and not self._is_inherited(before):
            self._on_new_total(before, total, readable(normalize, info.get("last_token_usage")), time)
            if self._turn and has_unknown_count(normalize, info):
                self._turn.note(Caveat.APPROXIMATE, "tokens")
        elif turn and is_running and not follows_compaction:
            turn.on_blank(time)

    def _is_inherited(self, before: TokenUsage | None) -> bool:
        """A fork or a revert that has records repeats the total that it goes on from, if its first request fails."""
        return self._has_base and before is None

    def _on_new_total(self, before: TokenUsage | None, total: TokenUsage, last: TokenUsage | None, time: str) -> None:
        if four_counts(total) in self._totals_of_source:
            if self._turn and not (self._turn.counted_requests or _sorts_by_time(self._turn.id)):
                self._turn.is_copy = True
            return
        if before is None and self._turn is None and last and not last.total:  # the total that it inherits
            return
        turn = self._running(time)
        self._count_request(turn, before, total, last)
        turn.first_total = turn.first_total or total.total
        turn.on_request(opens_with_a_blank=self._requests_open_with_a_blank and not turn.has_records)
        if self._may_be_an_unmarked_copy(turn, time):
            turn.note(Caveat.APPROXIMATE, "tokens")

    def _count_request(
        self, turn: RolloutTurn, before: TokenUsage | None, total: TokenUsage, last: TokenUsage | None
    ) -> None:
        """Count `last`, and hold the step in the total against it."""
        model = None if turn.is_review else self._model  # a review may run on another, which only its own file names
        step = _minus(total, before) if before else None
        is_restart = last is not None and four_counts(last) == four_counts(total)  # up to 0.77.0, in each process
        if is_restart or step is None:
            turn.add(last, model=model, apart=True, service_tier=self._tier)
            if not (is_restart or before or self._has_copies or self.log.is_subagent):
                turn.note(Caveat.APPROXIMATE, "tokens")  # earlier requests are not in this file
        elif last and last.total and covers(step, last):
            turn.add(last, model=model, apart=True, service_tier=self._tier)
            if (excess := _minus(step, last)) and excess.total:
                self._count_excess(turn, excess, model)
        else:  # an incomplete response moves the total, and leaves `last` stale or zero
            turn.add(step, model=model, apart=True, service_tier=self._tier)

    def _count_excess(self, turn: RolloutTurn, excess: TokenUsage, model: str | None) -> None:
        """A step above `last` holds a request that had no `token_count`, as does the last one of an aborted turn."""
        previous = self._previous
        if turn.counted_requests:
            turn.add_sum(excess, model=model)
        elif previous and previous.outcome is not Outcome.COMPLETED:
            previous.add_sum(excess, model=next(reversed([*previous.counted_by_model]), model))
            previous.is_accounted_for = True
        else:
            turn.add_sum(excess, model=model)
            turn.note(Caveat.SHARED, "tokens")

    @cached_property
    def _totals_of_source(self) -> set[tuple[int, ...]]:
        """Where turns have no ids, only these tell a fork's copies, which get new timestamps."""
        counts = (line for path in self.log.sources for line in lines(path, is_noise, quietly=True))
        totals = (dig(line, "payload", "info").get("total_token_usage") for line in counts)
        return {four_counts(tokens) for total in totals if total and (tokens := readable(normalize, total))}

    def _may_be_an_unmarked_copy(self, turn: RolloutTurn, time: str) -> bool:
        if not self._has_copies or self.log.sources or self.log.is_subagent or _sorts_by_time(turn.id):
            return False
        at, began = as_time(time), as_time(self.log.began)
        return at is None or began is None or at - began < _COPYING_TAKES


def _sorts_by_time(turn_id: str | None) -> bool:
    """Whether it is a UUID of version 7."""
    return turn_id is not None and len(turn_id) == 36 and turn_id[14] == "7"


def _minus(tokens: TokenUsage, other: TokenUsage) -> TokenUsage | None:
    steps = token_steps({"": other}, {"": tokens})
    return steps[""] if steps else None


def _spawned(payload: Fields) -> Iterable[str]:
    """The threads that an event says were started as subagents."""
    item = fields(payload.get("item"))
    threads = [payload.get("new_thread_id"), item.get("agent_thread_id")]
    if item.get("tool") == "spawn_agent":
        threads += items(item.get("receiver_thread_ids"))
    return filter(None, map(text, threads))
