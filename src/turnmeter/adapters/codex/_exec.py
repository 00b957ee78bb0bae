"""`codex exec --json`, which prints the thread's total, across processes, when a turn completes.

Nothing else in this format shows usage, so a saved baseline has no witness and is trusted.
"""

from turnmeter import Caveat, InvocationUsage, Outcome, Reader
from turnmeter.kit import Fields, fields, text

from ._thread import Thread
from .usage import normalize

EVENTS = ("thread.started", "turn.started", "turn.completed", "turn.failed", "item.started", "item.completed")


class Exec:
    """Follows the runs in one input. Only `thread.started` names the thread."""

    def __init__(self, reader: Reader[Thread]) -> None:
        self._reader = reader
        self._current: str | None = None
        self._is_unsure = False  # The next total that is printed may be another run's.

    def note_gap(self) -> None:
        self._is_unsure = True

    def read(self, event: Fields, session_id: str | None) -> InvocationUsage | None:
        if event["type"] == "thread.started":
            return self._on_run(event, session_id)
        thread = self._reader.account(session_id or self._current)
        match event["type"]:
            case "turn.started":
                thread.begin()
            case "turn.completed" | "turn.failed":
                return self._on_end(thread, event)
            case "error" if thread.is_open:
                thread.on_error(event)
            case "item.completed" if fields(event.get("item")).get("type") == "web_search":
                thread.on_search(fields(event["item"]))
            case _ if fields(event.get("item")).get("type") == "collab_tool_call":
                thread.on_uncounted_work()  # The total leaves subagents out.
        return None

    def _on_run(self, event: Fields, session_id: str | None) -> InvocationUsage | None:
        earlier = self._reader.accounts.get(session_id or self._current)
        self._current = text(event.get("thread_id"))
        if earlier is None:
            return None
        thread = self._reader.account(session_id or self._current)
        if earlier.session_id is None and thread is not earlier:
            thread.doubt()  # The earlier run lost its name, and may have been this thread's.
        if not earlier.is_open:
            return None
        if thread is not earlier:  # The earlier run was killed, or it still writes to the same pipe.
            thread.note(Caveat.APPROXIMATE, "tokens")
            self._is_unsure = True
        return earlier.close()

    def _on_end(self, thread: Thread, event: Fields) -> InvocationUsage | None:
        is_known = self._reader.is_repeat((thread.session_id, repr(event.get("usage"))))  # An end has no id.
        may_be_anothers = self._is_unsure
        if not thread.is_open:
            if is_known:
                return None
            thread.note(Caveat.APPROXIMATE, "tokens")  # The turn's start was missed, or this end is another run's.
            may_be_anothers = True
        self._is_unsure = False
        if event["type"] == "turn.failed":
            return _on_failure(thread, fields(event.get("error")))
        total = thread.read_tokens(normalize, event.get("usage"))
        thread.note_answer()  # Where the provider sends no usage, Codex prints zeros or the old total.
        if total and total.reasoning is None:
            # Up to 0.77.0 the total starts at zero in each process, and up to 0.104.0 the stream looks the same.
            if thread.first_step:
                thread.first_step.may_restart = True
            elif thread.last_token_total:
                thread.doubt("tokens")
        thread.observe_tokens(total)
        record = thread.end(Outcome.COMPLETED)
        if may_be_anothers:
            thread.doubt()
        return record


def _on_failure(thread: Thread, error: Fields) -> InvocationUsage:
    record = thread.end(Outcome.FAILED, cut_short=True)
    said = text(error.get("message")) or ""
    if "ran out of room" in said:  # An overflow zeroes the total, and only these words tell of it.
        thread.start(resumed=False)
    return record
