"""Pi's session files. Observed in 1.10.0.

After a header, each entry has one of the stream's messages, a compaction, or other usage. Nothing marks a prompt's end:
a user's message starts the next, unless it was typed during a tool call, and so steers the work. A compaction does not
say whether it was manual, so it goes to the prompt before it. A fork starts with copies that are older than its header.
"""

import os
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from turnmeter import Caveat, InvocationUsage, Outcome
from turnmeter.adapters.pi.usage import OUTCOMES, cost_of, hides_a_subagent, ids_of, model_of, normalize, was_refused
from turnmeter.kit import Fields, as_time, dig, text

from ._files import Unreadable, head
from ._format import Log, LogFormat, folder_from
from ._prompts import Prompt, Prompts, by_session, each_once

_TYPES = ("message", "model_change", "thinking_level_change", "compaction")


def _home() -> Path:
    if os.environ.get("PI_CODING_AGENT_SESSION_DIR"):
        return folder_from("PI_CODING_AGENT_SESSION_DIR", "")
    return folder_from("PI_CODING_AGENT_DIR", "~/.pi/agent")


def _owns(line: Fields) -> bool:
    """Not the header, with which the stream starts too."""
    return line.get("type") in _TYPES and "parentId" in line and "timestamp" in line


def _identify(path: str, lines: Iterator[Fields]) -> Log:
    header = next(filter(None, head(path)), None)
    if not header or header.get("type") != "session":
        raise Unreadable("its first line, which names the session, is missing")
    return Log(path, text(header.get("id")) or path, text(header.get("timestamp")) or "")


def _read_file(log: Log) -> Iterator[InvocationUsage]:
    prompts, is_fork = Prompts("pi", log.session), False
    tools_ended_at: datetime | None = None  # while the model has not answered them
    for entry in prompts.entries(log.path):
        time, message = text(entry.get("timestamp")) or log.began, dig(entry, "message")
        at = as_time(time)
        if entry.get("type") == "session":
            prompts.project, is_fork = text(entry.get("cwd")), "parentSession" in entry
        elif is_fork and time < log.began:
            continue
        elif message.get("role") == "user":
            typed_at = as_time(message.get("timestamp"))
            steers = typed_at and tools_ended_at and typed_at <= tools_ended_at
            prompt = prompts.latest(at) if steers else prompts.start(at, log.session, text(entry.get("id")))
            prompt.is_waiting = True
        elif message.get("role") == "assistant":
            tools_ended_at = None
            _on_answer(prompts.latest(at), message)
        elif message.get("role") == "toolResult":
            tools_ended_at = at
            _on_tool_result(prompts.latest(at), message)
        elif "usage" in entry or entry.get("type") in ("compaction", "branch_summary"):  # older ones have no usage
            _count_sum(prompts.latest(), entry)
    return prompts.records()


def _on_answer(prompt: Prompt, answer: Fields) -> None:
    prompt.identify(*ids_of(answer, prompt.session_id))
    prompt.outcome = OUTCOMES.get(text(answer.get("stopReason")), Outcome.COMPLETED)
    prompt.is_waiting = answer.get("stopReason") == "toolUse"
    if was_refused(answer):
        prompt.refuse()
        return
    tokens = prompt.read_tokens(normalize, answer.get("usage"))
    prompt.add(tokens, model=model_of(answer), cost=cost_of(answer), apart=True)
    if prompt.outcome is not Outcome.COMPLETED:  # it was cut, and has what had come
        prompt.note(Caveat.PARTIAL)


def _on_tool_result(prompt: Prompt, result: Fields) -> None:
    if result.get("usage") is not None:
        _count_sum(prompt, result)
    elif hides_a_subagent(result):
        prompt.note(Caveat.PARTIAL)


def _count_sum(prompt: Prompt, holder: Fields) -> None:
    tokens = prompt.read_tokens(normalize, holder.get("usage"))
    prompt.add_sum(tokens, model=text(holder.get("model")), cost=cost_of(holder))


FORMAT: LogFormat[Log] = LogFormat(
    harness="pi",
    home=_home,
    folders=("sessions",),
    names=re.compile(r"\d{4}-\d\d-\d\dT[\d-]+Z_.+\.jsonl(\.gz|\.zst)?$"),
    owns=_owns,
    identify=_identify,
    sessions=by_session,
    read=each_once(_read_file),
)
