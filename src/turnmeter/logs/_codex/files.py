"""Which of Codex's rollouts make up a session: a thread, and the subagents and reviewers under it."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from glob import escape, glob
from pathlib import Path

from turnmeter import Caveat
from turnmeter.kit import Fields, dig, fields, text

from .._files import lines, without_copies
from .._format import Log

FOLDERS = ("sessions", "archived_sessions")

_DATED = re.compile(r"rollout-\d{4}-\d\d-\d\d")


@dataclass(frozen=True, slots=True)
class CodexLog(Log):
    """A rollout, whose `session` is its own thread."""

    top: str | None
    parent: str | None
    forked_from: str | None
    is_subagent: bool
    is_reviewer: bool
    version: str | None
    cwd: str | None
    sources: tuple[str, ...] = ()  # the files of the thread that it was forked from

    def needs(self) -> tuple[str | None, ...]:
        return self.session, self.forked_from, self.parent

    def side_files(self) -> tuple[str, ...]:
        return self.sources


def identify(path: str, head: Iterator[Fields]) -> CodexLog:
    first = next(head)
    meta = fields(first["payload"]) if first["type"] == "session_meta" else {}
    thread = text(meta.get("id")) or os.path.basename(path).partition(".jsonl")[0][-36:]
    top, forked_from = text(meta.get("session_id")), text(meta.get("forked_from_id"))
    spawn = dig(meta, "source", "subagent", "thread_spawn")
    parent = text(meta.get("parent_thread_id")) or text(spawn.get("parent_thread_id"))
    is_subagent = "subagent" in dig(meta, "source") or parent is not None or top not in (None, thread)
    if is_subagent:
        parent = parent or forked_from  # as 0.135.0's reviewers name theirs
    began, version, cwd = text(first.get("timestamp")) or "", text(meta.get("cli_version")), text(meta.get("cwd"))
    is_reviewer = dig(meta, "source").get("subagent") == "review"
    return CodexLog(path, thread, began, top, parent, forked_from, is_subagent, is_reviewer, version, cwd)


def places_beside(found: list[CodexLog], roots: Sequence[str]) -> list[str]:
    """Where related threads are, if only a part of a home was named. A subagent may be in a later day's folder."""
    places: set[str] = set()
    files = {log.path for log in found}
    lone_folders = set()
    for root in roots:
        path = Path(root).absolute()
        home = next((folder.parent for folder in [path, *path.parents[:4]] if folder.name in FOLDERS), None)
        if home:
            places.update(str(home / name) for name in FOLDERS)
        elif root in files:
            lone_folders.add(str(path.parent))
    places.update(path for folder in lone_folders for path in glob(os.path.join(escape(folder), "rollout-*")))
    return sorted(places)


def may_go_with(found: list[CodexLog]) -> Callable[[str], bool]:
    """Whether a file with that name may be a subagent of these, or a fork's source. Its name has its day and its id."""
    names = {os.path.basename(log.path) for log in found}
    first_day = min((dated[0] if (dated := _DATED.match(name)) else "" for name in names), default="")
    sources = {log.forked_from for log in found if log.forked_from}
    return lambda name: name not in names and (name >= first_day or any(source in name for source in sources))


def by_session(found: list[CodexLog], beside: list[CodexLog]) -> list[list[CodexLog]]:
    """Each session's files, oldest first. Of those `beside`, only the subagents of a thread that was found count."""
    threads = defaultdict(list)
    for log in found + [log for log in beside if log.is_subagent]:
        threads[log.session].append(log)
    parents = {thread: logs[0].parent for thread, logs in threads.items()}
    files = defaultdict(list)
    for log in found + beside:
        files[log.session].append(log.path)
    asked_for = {log.session for log in found}
    prompted = {log.session for log in found if not log.is_subagent}
    sessions = defaultdict(list)
    for thread, logs in threads.items():
        top = _top_thread(logs[0], parents)
        if top in prompted or thread in asked_for or _is_orphan(logs[0]):
            for log in without_copies(logs):
                if log.forked_from:
                    log = replace(log, sources=tuple(files.get(log.forked_from, ())))
                sessions[top].append(log)
    _adopt_orphans(sessions, asked_for)
    ordered = [sorted(logs, key=lambda log: (log.is_subagent, log.began)) for logs in sessions.values()]
    return sorted(ordered, key=lambda logs: (logs[0].began, logs[0].session))


def _top_thread(log: CodexLog, parents: dict[str, str | None]) -> str:
    if log.top and log.top != log.session:
        return log.top
    chain = [log.session]
    while (parent := parents.get(chain[-1])) and parent not in chain:
        chain.append(parent)
    return chain[-1]


def _is_orphan(log: CodexLog) -> bool:
    return log.is_reviewer and log.parent is None and log.top in (None, log.session)


def _adopt_orphans(sessions: defaultdict[str, list[CodexLog]], asked_for: set[str]) -> None:
    """Up to 0.125.0 an inline reviewer names no parent. That is a thread in its folder that was reviewing just then."""
    orphans = [logs[0] for logs in sessions.values() if _is_orphan(logs[0])]
    if not orphans:
        return
    latest = {orphan.cwd: orphan.began for orphan in sorted(orphans, key=lambda log: log.began)}
    prompted = (log for logs in sessions.values() for log in logs if not log.is_subagent)
    candidates = [log for log in prompted if log.began <= latest.get(log.cwd, "")]
    reviews = [(start, end, log.session) for log in candidates for start, end in _review_times(log.path)]
    for orphan in orphans:
        running = [(start, thread) for start, end, thread in reviews if start <= orphan.began <= end]
        if running:
            sessions[max(running)[1]] += sessions.pop(orphan.session)
        elif orphan.session not in asked_for:
            del sessions[orphan.session]


def _review_times(path: str) -> Iterator[tuple[str, str]]:
    """When each of a thread's inline reviews began and ended."""
    start = None
    for line in lines(path, lambda line: b"_review_mode" not in line and b"ReviewMode" not in line, quietly=True):
        if isinstance(line, Caveat):
            continue
        kind, time = kind_of(line), text(line.get("timestamp")) or ""
        if kind in ("entered_review_mode", "EnteredReviewMode"):
            start = time
        elif kind in ("exited_review_mode", "ExitedReviewMode") and start:
            yield start, time
            start = None
    if start:
        yield start, "~"  # which sorts after every time


def kind_of(line: Fields) -> object:
    """A line's type, or that of the event or the item in it."""
    if line.get("type") != "event_msg":
        return line.get("type")
    payload = fields(line.get("payload"))
    return dig(payload, "item").get("type") if payload.get("type") == "item_completed" else payload.get("type")
