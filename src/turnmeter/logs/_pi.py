"""Pi's session files. Observed from December 2025, when entries had no ids, to 1.11.0.

After a header, each entry has one of the stream's messages, a compaction, or other usage. Nothing marks a prompt's end:
a user's message starts the next, unless it was typed during a tool call, and so steers the work. A compaction does not
say whether it was manual, so it goes to the prompt before it. A fork starts with copies that are older than its header.

The extension pi-subagents keeps each child's session under a folder that is named as its parent's file is. It copies
the child's usage to a tool's result too, but only if the parent waits for it, so the child's own file is what counts.
"""

import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from turnmeter import Caveat, InvocationUsage, Outcome
from turnmeter.adapters.pi.usage import OUTCOMES, cost_of, hides_a_subagent, ids_of, model_of, normalize, was_refused
from turnmeter.kit import Fields, as_time, dig, fields, items, text

from ._files import Unreadable, head
from ._format import Log, LogFormat, absolute_folder, folder_from, settings_in
from ._prompts import LoggedPrompt, LoggedPrompts, best_of, by_session
from ._search import logs_beside

_TYPES = ("message", "model_change", "thinking_level_change", "compaction")
_STEM = r"\d{4}-\d\d-\d\dT[\d-]+Z_"  # of a session's file, before its id
_IN_A_SESSIONS_FOLDER = re.compile(rf"{_STEM}(?P<session>[^/]+)/(?P<child>.+)\.jsonl")
_SESSION_FILE = re.compile(rf"{_STEM}(?P<session>[^/]+)\.jsonl$")


@dataclass(frozen=True, slots=True)
class PiLog(Log):
    """In a subagent's file, `session` is its parent's."""

    child: str | None  # the file's path from the parent's folder down
    has_copies: bool


def _home() -> Path:
    if os.environ.get("PI_CODING_AGENT_SESSION_DIR"):
        return folder_from("PI_CODING_AGENT_SESSION_DIR", "")
    return folder_from("PI_CODING_AGENT_DIR", "~/.pi/agent")


def _home_by_its_settings() -> list[Path]:
    if os.environ.get("PI_CODING_AGENT_SESSION_DIR"):
        return []
    return absolute_folder(text(settings_in(_home()).get("sessionDir")))


def _owns(line: Fields) -> bool:
    """The header does not tell, since Pi's stream starts with it too."""
    if "recordType" in line:  # pi-subagents keeps one more copy of a child, as a transcript.
        return True
    if line.get("type") not in _TYPES or "timestamp" not in line:
        return False
    return "parentId" in line or {"role", "timestamp"} <= dig(line, "message").keys()


def _with_slashes(path: object) -> str:
    return (text(path) or "").replace("\\", "/")


def _identify(path: str, lines: Iterator[Fields]) -> PiLog | None:
    if "recordType" in next(lines):
        return None
    header = _header_of(path)
    began = text(header.get("timestamp")) or ""
    parent = _with_slashes(header.get("parentSession") or header.get("branchedFrom"))
    if place := _IN_A_SESSIONS_FOLDER.search(_with_slashes(os.path.abspath(path))):
        return PiLog(path, place["session"], began, place["child"], has_copies=bool(parent))
    session = text(header.get("id")) or path
    name = os.path.basename(path)
    return PiLog(path, session, began, None, has_copies=bool(parent), source=_source_of(parent), alias=name)


def _header_of(path: str) -> Fields:
    header = next(filter(None, head(path)), None)
    if not header or header.get("type") != "session":
        raise Unreadable("its first line, which names the session, is missing")
    return header


def _source_of(parent: str) -> str | None:
    """A fork names its source by path. The file's name has the session's id, unless the user chose that name."""
    if named := _SESSION_FILE.search(parent):
        return named["session"]
    return os.path.basename(parent) or None


def _sessions(found: list[PiLog], roots: Sequence[str]) -> list[list[PiLog]]:
    folders = [log.path.rpartition(".jsonl")[0] for log in found if log.path in roots and not log.child]
    return by_session([*found, *logs_beside(folders, FORMAT, lambda name: True)])


def _read(sessions: list[list[PiLog]]) -> Iterator[InvocationUsage]:
    for logs in sessions:
        files = {log.child for log in logs if log.child}
        own = [log for log in logs if not log.child]
        children = (_File(log, files).prompts.records(parent_is_gone=not own) for log in logs if log.child)
        of_children = [*best_of(children)]
        if own:
            yield from best_of(_File(log, files).with_subagents(of_children) for log in own)
        else:
            yield from (record.model_copy(update={"unprompted": True}) for record in of_children)


class _File:
    """The prompts in one file. `children` are the subagents of its session whose files were found."""

    def __init__(self, log: PiLog, children: set[str]) -> None:
        self.prompts = LoggedPrompts("pi", log.session)
        self._log = log
        self._children = set(children)
        self._starts: list[tuple[datetime, LoggedPrompt]] = []
        self._unreported: Counter[LoggedPrompt] = (
            Counter()
        )  # These count each prompt's subagents whose results have no usage.
        self._tools_ended_at: datetime | None = None  # This is set until the model answers the tools.
        for entry in self.prompts.entries(log.path):
            self._on_entry(entry)
        if log.child:  # Nothing ties the files of a subagent's own subagents to it.
            self._flag_unreported()

    def with_subagents(self, records: list[InvocationUsage]) -> Iterator[InvocationUsage]:
        """The file's records, with each subagent's in the prompt that was at work when it began."""
        times = [time for time, _ in self._starts]
        for record in records:
            earlier = bisect_right(times, record.started_at) if record.started_at else len(times)
            if earlier:
                _, prompt = self._starts[earlier - 1]
            else:
                prompt = self.prompts.aside(record.started_at, record.key)
            prompt.absorb(record)
            self._unreported[prompt] -= 1
        self._flag_unreported()
        return self.prompts.records()

    def _flag_unreported(self) -> None:
        for prompt, missing in self._unreported.items():
            if missing > 0:
                prompt.note(Caveat.PARTIAL)

    def _on_entry(self, entry: Fields) -> None:
        time = text(entry.get("timestamp")) or self._log.began
        message = dig(entry, "message")
        at = as_time(time)
        if entry.get("type") == "session":
            self.prompts.project = text(entry.get("cwd"))
        elif self._log.has_copies and time < self._log.began:
            if message.get("role") == "assistant":
                self.prompts.pass_over_copy(self._log, time)
        elif message.get("role") == "user":
            prompt = self._on_user(entry, at)
            prompt.is_waiting = True
        elif message.get("role") == "assistant":
            self._tools_ended_at = None
            _on_answer(self.prompts.latest(at), message)
        elif message.get("role") == "toolResult":
            self._tools_ended_at = at
            self._on_tool_result(self.prompts.latest(at), message)
        # Older versions log a compaction or a summary with no usage.
        elif "usage" in entry or entry.get("type") in ("compaction", "branch_summary"):
            _count_sum(self.prompts.latest(), entry)

    def _on_user(self, entry: Fields, at: datetime | None) -> LoggedPrompt:
        if self._steers(dig(entry, "message")):
            return self.prompts.latest(at)
        prompt = self.prompts.start(at, self._log.session, text(entry.get("id") or entry.get("timestamp")))
        if at:
            self._starts.append((at, prompt))
        return prompt

    def _steers(self, message: Fields) -> bool:
        """A user's message joins the running prompt if it was typed before that prompt's tools ended."""
        typed_at = as_time(message.get("timestamp"))
        if typed_at is None or self._tools_ended_at is None:
            return False
        return typed_at <= self._tools_ended_at

    def _on_tool_result(self, prompt: LoggedPrompt, result: Fields) -> None:
        runs = _runs_in(result)
        unread = [run for run in runs if _child_of(run) not in self._children]
        self._children.update(filter(None, map(_child_of, unread)))  # A second wait for a child repeats its usage.
        if len(unread) < len(runs):
            for run in unread:
                tokens = prompt.read_tokens(normalize, run.get("usage"))
                prompt.add_sum(tokens, cost=dig(run, "usage").get("cost"))
        elif result.get("usage") is not None:
            _count_sum(prompt, result)
        elif runs and hides_a_subagent(result):
            prompt.note(Caveat.PARTIAL)
        elif hides_a_subagent(result):
            self._unreported[prompt] += 1


def _runs_in(result: Fields) -> list[Fields]:
    """The children that a tool has run, or has waited for."""
    details = dig(result, "details")
    holders = [details, *map(fields, items(details.get("completions")))]
    return [fields(run) for holder in holders for run in items(holder.get("results"))]


def _child_of(run: Fields) -> str | None:
    """A home may have moved since, so only the end of the path counts."""
    place = _IN_A_SESSIONS_FOLDER.search(_with_slashes(run.get("sessionFile")))
    return place["child"] if place else None


def _on_answer(prompt: LoggedPrompt, answer: Fields) -> None:
    prompt.identify(*ids_of(answer, prompt.session_id))
    prompt.outcome = OUTCOMES.get(text(answer.get("stopReason")), Outcome.COMPLETED)
    prompt.is_waiting = answer.get("stopReason") == "toolUse"
    if was_refused(answer):
        prompt.refuse()
        return
    tokens = prompt.read_tokens(normalize, answer.get("usage"))
    prompt.add(tokens, model=model_of(answer), cost=cost_of(answer), apart=True)
    if prompt.outcome is not Outcome.COMPLETED:  # The response was cut, and has only the counts that had come.
        prompt.note(Caveat.PARTIAL)


def _count_sum(prompt: LoggedPrompt, holder: Fields) -> None:
    tokens = prompt.read_tokens(normalize, holder.get("usage"))
    prompt.add_sum(tokens, model=text(holder.get("model")), cost=cost_of(holder))


FORMAT: LogFormat[PiLog] = LogFormat(
    harness="pi",
    home=_home,
    other_homes=_home_by_its_settings,
    variables=("PI_CODING_AGENT_SESSION_DIR", "PI_CODING_AGENT_DIR"),
    folders=("sessions",),
    names=re.compile(rf"{_STEM}.+\.jsonl(\.gz|\.zst)?$"),
    owns=_owns,
    identify=_identify,
    sessions=_sessions,
    read=_read,
)
