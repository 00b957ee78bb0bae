"""One record for each invocation, from all that streams, histories and logs hold of it.

Records with one key are copies. Of a stream's the better stands, of a log's the later unless it is smaller, and of the
two the larger. But one invocation can have two keys, so each session is then gone through:

- A prompt that was saved while it waited for its first response gives way to the record with the same id and start.
- A prompt that was undone, and restored under a new key, gives way to its saved record. If their counts differ, the
  smaller is `shared`.
- Where a log has less of a prompt than it once had, the rest may have moved. If the log knows that it lacks something,
  the `unprompted` records are `shared`. So is the prompt, unless it was exact and that explains it.
- Where a subagent's file can pass for a prompt's, a prompt that starts within another is `shared`.
- Beside its session's log, a stream's record is joined with one that has the same counts. Otherwise it is `shared`.
- The second of two equal records with no key is `shared`.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import chain, permutations

from .._values.records import Caveat, InvocationUsage, Outcome, is_better
from .._values.sums import add_caveats
from .._values.tokens import four_counts
from ..logs._formats import FORMATS
from ..logs._settle import completed

_IS_RESTORED = {format.harness: format.is_restored for format in FORMATS if format.is_restored}
_HAVE_UNMARKED_SUBAGENTS = {format.harness for format in FORMATS if format.has_unmarked_subagents}
_WRITTEN_WITHIN = 1  # A harness's database may get a request a second later than its log does.

Session = tuple[str, str | None]  # the harness and the id


@dataclass(slots=True, eq=False)
class _Invocation:
    record: InvocationUsage  # It is the larger of the next two.
    streamed: InvocationUsage | None = None
    logged: InvocationUsage | None = None  # A log gave it, today or for a history.
    is_in_a_log: bool = False  # today
    shrunk_to: InvocationUsage | None = None  # the last reading, if it had finished and was smaller
    is_doubled: bool = False  # Another invocation's record stands for it.
    may_be_doubled: bool = False

    def take_streamed(self, record: InvocationUsage) -> None:
        if self.streamed is None or is_better(record, self.streamed):
            self.streamed = record
        self._choose()

    def take_logged(self, record: InvocationUsage) -> None:
        """A later reading knows more, even of a prompt that had looked finished and exact, unless a file has gone."""
        earlier = self.logged or record
        is_smaller = _size(record) < _size(earlier)
        self.shrunk_to = None
        if is_smaller and _has_finished(record):
            self.shrunk_to = record
        is_newly_shared = record.tokens_caveat is Caveat.SHARED and earlier.tokens_caveat is not Caveat.SHARED
        if not is_smaller and not is_newly_shared:
            self.logged = record
        self._choose()

    def _choose(self) -> None:
        """Where both are of one size, `max` takes the stream's, which may have a cost."""
        self.record = max(filter(None, [self.streamed, self.logged]), key=_size)


class Copies:
    def __init__(self) -> None:
        self._invocations: dict[Hashable, _Invocation] = {}
        self._names_by_ids: dict[Hashable, Hashable] = {}
        self._sessions_beyond_the_logs: set[Session] = set()  # Logs alone count each request once already.
        # One stream's records may go out before anything else is read. Only hashes are kept of those.
        self._keys_gone_out: set[int] = set()
        self._sessions_gone_out: set[int] = set()

    def add_streamed(self, record: InvocationUsage) -> None:
        self._invocation(record.key or object(), record).take_streamed(record)
        self._sessions_beyond_the_logs.add(_session_of(record))

    def add_stored(self, record: InvocationUsage) -> None:
        """Take a record that `--json` printed. Only a log's record has a project."""
        invocation = self._invocation(self._name_of(record), record)
        if record.project is None:
            invocation.take_streamed(record)
        else:
            invocation.take_logged(record)
        self._sessions_beyond_the_logs.add(_session_of(record))

    def add_logged(self, record: InvocationUsage) -> None:
        invocation = self._invocation(self._name_of(record), record)
        invocation.take_logged(record)
        invocation.is_in_a_log = True

    def let_out(self, record: InvocationUsage) -> bool:
        """Note a stream's record that does not wait for a better copy. Return whether it is the first with its key."""
        if self._has_gone_out(record):
            return False
        self._keys_gone_out.add(hash(record.key))
        self._sessions_gone_out.add(hash(_session_of(record)))
        return True

    def records(self) -> list[InvocationUsage]:
        """Once all inputs are read, the records that have not gone out, in the order in which they came."""
        waiting = [each for each in self._invocations.values() if not self._has_gone_out(each.record)]
        sessions: defaultdict[Session, list[_Invocation]] = defaultdict(list)
        for invocation in waiting:
            if invocation.record.session_id:
                sessions[_session_of(invocation.record)].append(invocation)
        for session, invocations in sessions.items():
            if session in self._sessions_beyond_the_logs:
                _find_doubles(invocations)
            if hash(session) in self._sessions_gone_out:
                _doubt([each for each in invocations if each.logged])
        return [_final_record(each) for each in waiting if not each.is_doubled]

    def _invocation(self, name: Hashable, record: InvocationUsage) -> _Invocation:
        return self._invocations.setdefault(name, _Invocation(record))

    def _has_gone_out(self, record: InvocationUsage) -> bool:
        return record.key is not None and hash(record.key) in self._keys_gone_out

    def _name_of(self, record: InvocationUsage) -> Hashable:
        """Its key. The records of 0.2.0 have none, and go by their ids."""
        name: Hashable = record.key or object()
        if record.invocation_id is None or record.started_at is None:
            return name
        first_name = self._names_by_ids.setdefault(_ids_of(record), name)
        first = self._invocations.get(first_name)
        if first and None in (record.key, first.record.key):
            return first_name
        return name


def _find_doubles(session: list[_Invocation]) -> None:
    _drop_answered_prompts(session)
    _match_restored_prompts(session)
    _doubt_moved_spend(session)
    if session[0].record.harness in _HAVE_UNMARKED_SUBAGENTS:
        _doubt_inner_prompts(session)
    if any(each.logged for each in session):
        _match_streamed_prompts(session)
    _doubt_repeats(session)


def _drop_answered_prompts(session: list[_Invocation]) -> None:
    """Some harnesses' keys come from the first response, so a prompt that waits for that has another."""
    by_ids = defaultdict(list)
    for invocation in session:
        if invocation.record.started_at:
            by_ids[_ids_of(invocation.record)].append(invocation)
    for alike in by_ids.values():
        furthest = max(alike, key=lambda each: (_size(each.record), _has_finished(each.record), each.is_in_a_log))
        for invocation in alike:
            if invocation is not furthest and _may_be_waiting(invocation):
                invocation.is_doubled = True


def _may_be_waiting(invocation: _Invocation) -> bool:
    """Its subagents may have spent already. But without an id, only a record with no tokens is safe to leave out."""
    record = invocation.record
    if _has_finished(record) or invocation.is_in_a_log:
        return False
    return record.tokens is None or record.invocation_id is not None


def _match_restored_prompts(session: list[_Invocation]) -> None:
    """A restored prompt starts with its first request, which is within the time of the prompt as it was saved."""
    is_restored = _IS_RESTORED.get(session[0].record.harness)
    if is_restored is None:
        return
    restored = [each for each in session if is_restored(each.record)]
    saved = [each for each in session if not each.is_in_a_log and each not in restored]
    for new in restored:
        for old in saved:
            if not _starts_during(new.record, old.record):
                continue
            if _counts(new.record) == _counts(old.record):
                new.is_doubled = True
            else:
                min(old, new, key=lambda each: _size(each.record)).may_be_doubled = True


def _doubt_moved_spend(session: list[_Invocation]) -> None:
    for invocation in session:
        if invocation.shrunk_to is None:
            continue
        lacks_a_file = invocation.shrunk_to.tokens_caveat is Caveat.PARTIAL  # such as a subagent's
        if lacks_a_file:
            _doubt([each for each in session if each.record.unprompted])
        if not lacks_a_file or invocation.record.tokens_caveat:
            invocation.may_be_doubled = True


def _doubt_inner_prompts(session: list[_Invocation]) -> None:
    """A subagent looks like a prompt while its parent's file is gone, or does not yet tell of it.

    A history's records with no project pass for a stream's, so those are also compared with each other.
    """
    logged = [each for each in session if each.logged and not each.is_doubled]
    streamed = [each for each in session if not each.logged and not each.is_doubled]
    for inner, outer in chain(permutations(logged, 2), permutations(streamed, 2)):
        are_of_one_reading = inner.is_in_a_log and outer.is_in_a_log
        if not are_of_one_reading and _starts_within(inner.record, outer.record):
            inner.may_be_doubled = True


def _match_streamed_prompts(session: list[_Invocation]) -> None:
    """A stream and a log credit background work and titles differently, and may have no id in common."""
    standing = [each for each in session if not each.is_doubled]
    only_logged = defaultdict(list)
    for invocation in standing:
        if invocation.streamed is None:
            only_logged[_counts(invocation.record)].append(invocation)
    for invocation in standing:
        record = invocation.record
        if record is not invocation.streamed:
            continue
        alike = only_logged[_counts(record)]
        if invocation.logged is None and record.tokens and alike:
            twin = alike.pop(0)
            twin.is_doubled = True
            invocation.logged = twin.record
        if invocation.logged and _counts(invocation.logged) == _counts(record):
            invocation.record = completed(record, invocation.logged)
        else:
            invocation.may_be_doubled = True


def _doubt_repeats(session: list[_Invocation]) -> None:
    seen = set()
    for invocation in session:
        if invocation.record.key is None:
            invocation.may_be_doubled |= invocation.record in seen
            seen.add(invocation.record)


def _doubt(invocations: list[_Invocation]) -> None:
    for invocation in invocations:
        invocation.may_be_doubled = True


def _final_record(invocation: _Invocation) -> InvocationUsage:
    record = invocation.record
    if not invocation.may_be_doubled:
        return record
    caveats = {}
    if _size(record):
        caveats["tokens_caveat"] = add_caveats(record.tokens_caveat, Caveat.SHARED)
    if record.cost:
        caveats["cost_caveat"] = add_caveats(record.cost_caveat, Caveat.SHARED)
    return record.model_copy(update=caveats)


def _starts_during(record: InvocationUsage, other: InvocationUsage) -> bool:
    if record.started_at is None or other.started_at is None:
        return False
    seconds = (record.started_at - other.started_at).total_seconds()
    return 0 <= seconds <= (other.duration or 0) + _WRITTEN_WITHIN


def _starts_within(record: InvocationUsage, other: InvocationUsage) -> bool:
    """Unlike `_starts_during`, it is false of a prompt that follows the other at once."""
    if record.started_at is None or other.started_at is None:
        return False
    return 0 < (record.started_at - other.started_at).total_seconds() < (other.duration or 0)


def _has_finished(record: InvocationUsage) -> bool:
    return record.outcome is not Outcome.UNFINISHED


def _session_of(record: InvocationUsage) -> Session:
    return record.harness, record.session_id


def _ids_of(record: InvocationUsage) -> Hashable:
    return record.harness, record.session_id, record.invocation_id, record.started_at


def _size(record: InvocationUsage) -> int:
    return record.tokens.total if record.tokens else 0


def _counts(record: InvocationUsage) -> tuple[int, ...] | None:
    return four_counts(record.tokens) if record.tokens else None
