"""Meter Codex through `openai-codex`, by `run()` or by `stream()`. Run it with prompts as its arguments."""

import sys

from openai_codex import Codex, Thread

from turnmeter import InvocationUsage, Meter


def run(meter: Meter, thread: Thread, prompt: str) -> InvocationUsage | None:
    try:
        result = thread.run(prompt)
    except RuntimeError:  # a failed turn: the SDK keeps its usage, which the next total will hold
        return meter.end("failed", session_id=thread.id)
    return meter.feed(result, session_id=thread.id)


def stream(meter: Meter, thread: Thread, prompt: str) -> InvocationUsage | None:
    """The better route, as it is exact for failed turns too."""
    record = None
    for notification in thread.turn(prompt).stream():
        record = meter.feed(notification) or record
    return record


def main(prompts: list[str]) -> None:
    meter = Meter("codex")
    with Codex() as codex:
        thread = codex.thread_start()
        meter.start(thread.id, resumed=False)  # the SDK does not pass on that the thread is new
        for prompt in prompts:
            if record := stream(meter, thread, prompt):
                print(record.model_dump_json())


if __name__ == "__main__":
    main(sys.argv[1:])
