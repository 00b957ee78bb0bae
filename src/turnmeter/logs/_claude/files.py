"""Which of Claude Code's files make up a session.

A session's own file is `<session>.jsonl`. Its subagents are lines of that file in 1.0, `agent-<id>.jsonl` beside it in
2.0, and under `<session>/subagents/` in 2.1.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from glob import escape, glob

from turnmeter.kit import Fields, text

from .._files import without_copies
from .._format import UUID, Log

MODEL_CALLS = "model-calls"

_NAMED_SESSION = re.compile(rf"({UUID})(?:\.jsonl[.a-z]*$|[/\\]subagents[/\\])")


@dataclass(frozen=True, slots=True)
class ClaudeLog(Log):
    agent: str | None  # a subagent's id
    cwd: str
    is_fork: bool

    def needs(self) -> tuple[str | None, ...]:
        """A fork starts from its source's totals, and need not name the source, so it needs its whole folder."""
        if self.is_fork:
            return self.session, os.path.dirname(self.path)
        return (self.session,)

    def side_files(self) -> tuple[str, ...]:
        """The file that names the call that launched a subagent."""
        if not self.agent:
            return ()
        return (_stem(self.path) + ".meta.json",)


def identify(path: str, head: Iterator[Fields]) -> ClaudeLog | None:
    name = os.path.basename(path).partition(".jsonl")[0]
    if name == "journal":
        return None
    began, message = _opening(head)
    session = _session_of(path, message) or name
    cwd = text(message.get("cwd")) or ""
    return ClaudeLog(path, session, began, _agent_of(name, message), cwd, is_fork=_is_a_copy(message, began))


def _opening(head: Iterator[Fields]) -> tuple[str, Fields]:
    """A file's first timestamp and its first message. If no message has come yet, the last line stands in for one."""
    began = ""
    line: Fields = {}
    for line in head:
        if not began:
            began = text(line.get("timestamp")) or ""
        if "parentUuid" in line:
            break
    return began, line


def _session_of(path: str, message: Fields) -> str | None:
    """The lines that a fork copied may still name their source, so an id in the path comes first."""
    if named := _NAMED_SESSION.search(path):
        return named[1]
    return text(message.get("sessionId"))


def _agent_of(file_name: str, message: Fields) -> str | None:
    is_a_subagents = file_name.startswith("agent-") or message.get("isSidechain") is True
    if not is_a_subagents:
        return None
    return text(message.get("agentId")) or file_name.removeprefix("agent-")


def _is_a_copy(message: Fields, file_began: str) -> bool:
    """A fork starts with its source's messages. They are marked, or else older than the file's first line."""
    if "forkedFrom" in message:
        return True
    written = text(message.get("timestamp"))
    if not written:
        return False
    return written < file_began


def _stem(path: str) -> str:
    return path.rpartition(".jsonl")[0]


def places_beside(found: list[ClaudeLog], roots: Sequence[str]) -> list[str]:
    """Where to look for the subagents of a session whose file was named alone, or was reached by a link."""
    named = set(roots)
    own = [log.path for log in found if not log.agent]
    alone = [path for path in own if path in named or os.path.islink(path)]
    alone += [os.path.realpath(path) for path in alone if os.path.islink(path)]
    places = [_stem(path) for path in alone]
    for folder in {os.path.dirname(path) for path in alone}:
        places += sorted(glob(os.path.join(escape(folder), "agent-*")))
    return places


def by_session(logs: list[ClaudeLog]) -> list[list[ClaudeLog]]:
    """Each session's files, its own first. Sessions are in order of their project, and then of time."""
    copies = defaultdict(list)
    for log in logs:
        copies[log.session, log.agent].append(log)
    sessions: defaultdict[str, list[ClaudeLog]] = defaultdict(list)
    for (session, _), alike in copies.items():
        sessions[session] += without_copies(alike)
    for files in sessions.values():
        files.sort(key=lambda log: (log.agent is not None, log.began, log.agent))
    return sorted(sessions.values(), key=_rank)


def _rank(files: list[ClaudeLog]) -> tuple[str, str, int, str]:
    """A copy under a new id begins when its source does and goes on further, so the smaller file comes first."""
    first = files[0]
    return first.cwd, first.began, _size(first), first.session


def _size(log: ClaudeLog) -> int:
    try:
        return os.path.getsize(log.path)
    except OSError:  # The failure is reported when the file is read.
        return 0
