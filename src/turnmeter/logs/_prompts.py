"""What is the same for every log that has a session's prompts in order, each followed by its requests."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import TypeVar

from turnmeter import Caveat, InvocationUsage, Outcome, SessionAccount
from turnmeter.kit import Fields

from .._values.records import keep_better
from ._files import lines, without_copies
from ._format import Log

L = TypeVar("L", bound=Log)


class Prompt(SessionAccount):
    def __init__(self, harness: str, session_id: str | None, ids: tuple[str | None, ...]) -> None:
        super().__init__(harness, session_id=session_id)
        self.outcome = Outcome.COMPLETED
        self.is_waiting = False  # for a request, which was billed even if the log never shows its answer
        self.may_be_local = False  # so that it is no invocation unless it shows a request
        self._ids = ids

    def record(self) -> InvocationUsage:
        self.identify(*self._ids)
        if self.outcome is Outcome.COMPLETED and not self.may_be_local:
            self.note_answer()
        if self.is_waiting and self.outcome is Outcome.COMPLETED:
            return self.end(Outcome.UNFINISHED)
        return self.end(self.outcome, cut_short=self.is_waiting)


class Prompts:
    """One session's."""

    def __init__(self, harness: str, session_id: str | None, project: str | None = None) -> None:
        self.all: list[Prompt] = []
        self._harness = harness
        self._session_id = session_id
        self.project = project

    def start(self, at: datetime | None, *ids: str | None, unprompted: bool = False) -> Prompt:
        """The last of `ids` is the record's. Together they are its key, unless it is given the stream's."""
        prompt = Prompt(self._harness, self._session_id, ids)
        prompt.begin(ids[-1], unprompted=unprompted)
        prompt.may_be_local = unprompted
        prompt.describe(started_at=at, project=self.project)
        self.all.append(prompt)
        return prompt

    def latest(self, at: datetime | None = None) -> Prompt:
        """The prompt at work at that time. What comes before any prompt is `unprompted`."""
        prompt = self.all[-1] if self.all else self.start(at, self._session_id, "before", unprompted=True)
        prompt.describe(started_at=at, ended_at=at)
        return prompt

    def entries(self, path: str, is_noise: Callable[[bytes], object] = lambda line: False) -> Iterator[Fields]:
        """A file's lines. Damage puts its caveat on the latest prompt."""
        for entry in lines(path, is_noise):
            if isinstance(entry, Caveat):
                self.latest().note(entry)
            else:
                yield entry

    def records(self) -> Iterator[InvocationUsage]:
        """A prompt that made no request, such as a local command, is no invocation."""
        records = (prompt.record() for prompt in self.all)
        return (record for record in records if record.tokens or record.tokens_caveat)


def by_session(found: list[L], roots: Sequence[str] = ()) -> list[list[L]]:
    sessions: dict[str, list[L]] = {}
    for log in sorted(found, key=lambda log: log.began):
        sessions.setdefault(log.session, []).append(log)
    return [*map(without_copies, sessions.values())]


def each_once(
    read_file: Callable[[L], Iterable[InvocationUsage]],
) -> Callable[[list[list[L]]], Iterator[InvocationUsage]]:
    """A format's `read`, where a session's files are all copies of one, which may have gone on in different ways."""

    def read(sessions: list[list[L]]) -> Iterator[InvocationUsage]:
        for copies in sessions:
            best: dict[object, InvocationUsage] = {}
            for record in (record for log in copies for record in read_file(log)):
                keep_better(best, record.key or object(), record)
            yield from best.values()

    return read
