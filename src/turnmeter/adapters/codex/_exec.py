"""`codex exec --json`, which prints the thread's total, across processes, when a turn completes."""

from ..._invocation import Caveat, InvocationUsage, Outcome
from ..._shapes import Fields, fields, text
from ._thread import Thread
from ._usage import readable


def read_event(thread: Thread, event: Fields) -> InvocationUsage | None:
    match event["type"]:
        case "turn.started":
            thread.begin()
        case "item.started" | "item.completed" if fields(event.get("item")).get("type") == "collab_tool_call":
            thread.lack()  # subagents are left out
        case "error":
            thread.error(event)
        case "turn.completed":
            total = readable(event.get("usage"))
            if total is None and event.get("usage") is not None:
                thread.note(Caveat.INVALID, "tokens")
            step = thread.observe_tokens(total)
            if total is None or step == 0:
                thread.lack()
            return thread.end(Outcome.COMPLETED)
        case "turn.failed":
            record = thread.end(Outcome.FAILED, cut_short=True)
            # A context overflow zeroes the total, and only the error's text tells.
            if "ran out of room" in (text(fields(event.get("error")).get("message")) or ""):
                thread.start(resumed=False)
            return record
    return None
