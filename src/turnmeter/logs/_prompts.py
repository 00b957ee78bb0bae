"""What is the same for every log that has a session's prompts in order, each followed by its requests."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from turnmeter import Caveat, InvocationUsage, Outcome, SessionAccount, TokenUsage
from turnmeter.kit import Fields, as_time, token_steps

from .._values.records import keep_better
from ._files import lines, without_copies
from ._format import L, Log


class LoggedPrompt(SessionAccount):
    """One prompt's requests, as its log shows them."""

    def __init__(self, harness: str, session_id: str | None, ids: tuple[str | None, ...]) -> None:
        super().__init__(harness, session_id=session_id)
        self.outcome = Outcome.COMPLETED
        self.is_waiting = False  # A request was sent. It was billed even if the log never shows its answer.
        self.may_be_local = False  # A local command is no invocation, so this one must show a request.
        self._ids = ids

    def record(self) -> InvocationUsage:
        self.identify(*self._ids)
        if self.outcome is Outcome.COMPLETED and not self.may_be_local:
            self.note_answer()
        if self.is_waiting and self.outcome is Outcome.COMPLETED:
            return self.end(Outcome.UNFINISHED)
        return self.end(self.outcome, cut_short=self.is_waiting)


class LoggedPrompts:
    """The prompts of one session, and the spend that is outside them."""

    def __init__(self, harness: str, session_id: str | None, project: str | None = None) -> None:
        self.all: list[LoggedPrompt] = []
        self._asides: list[LoggedPrompt] = []
        self._last_uncounted_copy: datetime | None = None
        self._harness = harness
        self._session_id = session_id
        self.project = project

    def start(self, at: datetime | None, *ids: str | None, unprompted: bool = False) -> LoggedPrompt:
        """Begin a prompt. The last of `ids` is its id. All of them make its key, unless it is given the stream's."""
        self.all.append(self._new(at, ids, unprompted=unprompted))
        return self.all[-1]

    def aside(self, at: datetime | None, *ids: str | None, unprompted: bool = True) -> LoggedPrompt:
        """A record for spend outside the order of the prompts. It never becomes the latest."""
        self._asides.append(self._new(at, ids, unprompted=unprompted))
        return self._asides[-1]

    def _new(self, at: datetime | None, ids: tuple[str | None, ...], *, unprompted: bool) -> LoggedPrompt:
        prompt = LoggedPrompt(self._harness, self._session_id, ids)
        prompt.begin(ids[-1], unprompted=unprompted)
        prompt.may_be_local = unprompted
        prompt.describe(started_at=at, project=self.project)
        return prompt

    def pass_over_copy(self, log: Log, time: object) -> None:
        """A fork has copied a request, which counts in its source."""
        if log.lacks_source:
            self._last_uncounted_copy = as_time(time) or as_time(log.began)

    def latest(self, at: datetime | None = None) -> LoggedPrompt:
        """The prompt at work at that time. What comes before any prompt is `unprompted`."""
        if not self.all:
            self.start(at, self._session_id, "before", unprompted=True)
        prompt = self.all[-1]
        prompt.describe(started_at=at, ended_at=at)
        return prompt

    def entries(self, path: str, is_noise: Callable[[bytes], object] = lambda line: False) -> Iterator[Fields]:
        """A file's lines. Damage puts its caveat on the latest prompt."""
        for entry in lines(path, is_noise):
            if isinstance(entry, Caveat):
                self.latest().note(entry)
            else:
                yield entry

    def records(self, *, parent_is_gone: bool = False) -> Iterator[InvocationUsage]:
        """A prompt that made no request, such as a local command, is no invocation.

        A subagent whose parent's log is gone is `shared`: a history may have the parent's record, which holds it.
        """
        for prompt in self.all + self._asides:
            if parent_is_gone:
                prompt.note(Caveat.SHARED)
            record = prompt.record()
            if record.tokens or record.tokens_caveat:
                yield record
        if self._last_uncounted_copy:
            yield uncounted_history(self._harness, self._session_id, self._last_uncounted_copy, self.project)


def uncounted_history(harness: str, fork: str | None, at: datetime | None, project: str | None) -> InvocationUsage:
    """The record of requests that only a fork's copies tell of. It is dated as they are, and not as the fork is."""
    history = LoggedPrompts(harness, fork, project).aside(at, fork, "history")
    history.note(Caveat.PARTIAL)
    return history.record()


def step_between(before: TokenUsage, after: TokenUsage) -> TokenUsage | None:
    """What one total holds beyond another, or `None` if it does not cover that."""
    steps = token_steps({"": before}, {"": after})
    return steps[""] if steps else None


def by_session(found: list[L], roots: Sequence[str] = ()) -> list[list[L]]:
    """Each session's files, where a fork knows whether its source is among them all."""
    names = {name for log in found for name in (log.session, log.alias)}
    sessions: dict[str, list[L]] = {}
    for log in sorted(found, key=_rank):
        if log.source and log.source not in names:
            log = replace(log, lacks_source=True)
        sessions.setdefault(log.session, []).append(log)
    return [*map(without_copies, sessions.values())]


def _rank(log: Log) -> tuple[str, bool]:
    """The first of two equal copies is read, so a copy that was taken without its side files comes last."""
    has_side_files = any(os.path.exists(path) for path in log.side_files())
    return log.began, not has_side_files


def best_of(copies: Iterable[Iterable[InvocationUsage]]) -> Iterable[InvocationUsage]:
    """One record for each key, from the records of the copies of a file, which may have gone on in different ways."""
    best: dict[object, InvocationUsage] = {}
    for records in copies:
        for record in records:
            key = record.key or object()  # A record with no key is a copy of no other.
            keep_better(best, key, record)
    return best.values()


def each_once(
    read_file: Callable[[L], Iterable[InvocationUsage]],
) -> Callable[[list[list[L]]], Iterator[InvocationUsage]]:
    """A format's `read`, where a session's files are all copies of one."""

    def read(sessions: list[list[L]]) -> Iterator[InvocationUsage]:
        for copies in sessions:
            yield from best_of(map(read_file, copies))

    return read
