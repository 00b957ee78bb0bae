"""The ids by which `Credit` knows anything beyond one session. An id that it comes to use must be noted here too."""

from collections.abc import Iterable

from .._ties import Ties, fingerprint
from .events import Event, Launch, MarkedCopy, PromptStart, Response, Totals


class TieNotes:
    def __init__(self) -> None:
        self._ids: set[object] = set()
        self._launched: set[str | None] = set()
        self._continues: set[str | None] = set()

    def add(self, event: Event, agent: str | None, launched_by: tuple[str | None, ...]) -> None:
        """Note an event of a session's own file, or of the subagent `agent`."""
        self._ids.add(event.uuid)
        if agent:
            self._launched.add(agent)
            self._continues.update((agent, *launched_by))
        match event:
            case Response():
                self._ids.add(event.identity)
                self._launched.update(event.launching_calls)
            case MarkedCopy(response=Response() as copied):
                self._ids.add(copied.identity)
            case PromptStart():
                self._continues.add(event.task)
            case Launch():
                self._launched.update(event.names)
            case Totals():  # A fork keeps its source's `startTime`.
                self._ids.add(repr(event.line.get("startTime")))

    def ties(self) -> Ties:
        return Ties(_fingerprints(self._ids), _fingerprints(self._launched), _fingerprints(self._continues))


def _fingerprints(names: Iterable[object]) -> list[int]:
    return [fingerprint(name) for name in names if name is not None]
