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
        """A fork starts from its source's totals, and need not name it."""
        return self.session, os.path.dirname(self.path) if self.is_fork else None

    def side_files(self) -> tuple[str, ...]:
        """The file that names the call that launched a subagent."""
        return (self.path.rpartition(".jsonl")[0] + ".meta.json",) if self.agent else ()


def identify(path: str, head: Iterator[Fields]) -> ClaudeLog | None:
    name = os.path.basename(path).partition(".jsonl")[0]
    if name == "journal":
        return None
    began = None
    line: Fields = {}
    for line in head:
        began = began or text(line.get("timestamp"))
        if "parentUuid" in line:
            break
    agent = None
    if name.startswith("agent-") or line.get("isSidechain") is True:
        agent = text(line.get("agentId")) or name.removeprefix("agent-")
    # The lines that a fork copied may still name their source, so the path's word comes first.
    named = _NAMED_SESSION.search(path)
    session = named[1] if named else text(line.get("sessionId")) or name
    is_fork = "forkedFrom" in line or (text(line.get("timestamp")) or "~") < (began or "")
    return ClaudeLog(path, session, began or "", agent, text(line.get("cwd")) or "", is_fork)


def places_beside(found: list[ClaudeLog], roots: Sequence[str]) -> list[str]:
    """Where the subagents are of the sessions' files that were named alone, or reached by a link."""
    named = set(roots)
    alone = [log.path for log in found if not log.agent and (log.path in named or os.path.islink(log.path))]
    alone += [os.path.realpath(path) for path in alone if os.path.islink(path)]
    neighbours = (glob(os.path.join(escape(folder), "agent-*")) for folder in {*map(os.path.dirname, alone)})
    return [path.rpartition(".jsonl")[0] for path in alone] + [path for paths in neighbours for path in sorted(paths)]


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
    # A copy under a new id begins when its source does, and goes on further.
    return sorted(
        sessions.values(), key=lambda files: (files[0].cwd, files[0].began, _size(files[0]), files[0].session)
    )


def _size(log: ClaudeLog) -> int:
    try:
        return os.path.getsize(log.path)
    except OSError:  # reading it will say so
        return 0
