"""Which of Codex's rollouts make up a session: a thread, and the subagents and reviewers under it."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from glob import escape, glob
from pathlib import Path
from typing import NamedTuple

from turnmeter import Caveat
from turnmeter.kit import Fields, dig, fields, text

from .._files import lines, without_copies
from .._format import Log

FOLDERS = ("sessions", "archived_sessions")

_DATED = re.compile(r"rollout-\d{4}-\d\d-\d\d")


@dataclass(frozen=True, slots=True)
class CodexLog(Log):
    """A rollout, whose `session` is its own thread."""

    top: str | None  # the thread at the top of its session, in the versions that name it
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
    thread = text(meta.get("id")) or _id_in_the_name(path)
    forked_from = text(meta.get("forked_from_id"))
    parent = _parent_in(meta)
    is_subagent = _is_a_subagent(thread, meta)
    if is_subagent and not parent:  # The reviewers of 0.135.0 name their parent as a fork names its source.
        parent = forked_from
    return CodexLog(
        path,
        session=thread,
        began=text(first.get("timestamp")) or "",
        top=text(meta.get("session_id")),
        parent=parent,
        forked_from=forked_from,
        is_subagent=is_subagent,
        is_reviewer=dig(meta, "source").get("subagent") == "review",
        version=text(meta.get("cli_version")),
        cwd=text(meta.get("cwd")),
    )


def _id_in_the_name(path: str) -> str:
    """A rollout's name ends in its thread's UUID."""
    return os.path.basename(path).partition(".jsonl")[0][-36:]


def _parent_in(meta: Fields) -> str | None:
    spawn = dig(meta, "source", "subagent", "thread_spawn")
    return text(meta.get("parent_thread_id")) or text(spawn.get("parent_thread_id"))


def _is_a_subagent(thread: str, meta: Fields) -> bool:
    if "subagent" in dig(meta, "source"):
        return True
    if _parent_in(meta) is not None:
        return True
    return text(meta.get("session_id")) not in (None, thread)


def places_beside(found: list[CodexLog], roots: Sequence[str]) -> list[str]:
    """Where related threads are, if only a part of a home was named. A subagent may be in a later day's folder."""
    places: set[str] = set()
    files = {log.path for log in found}
    lone_folders = set()
    for root in roots:
        path = Path(root).absolute()
        if home := _home_around(path):
            places.update(str(home / name) for name in FOLDERS)
        elif root in files:
            lone_folders.add(str(path.parent))
    places.update(path for folder in lone_folders for path in glob(os.path.join(escape(folder), "rollout-*")))
    return sorted(places)


def _home_around(path: Path) -> Path | None:
    for folder in [path, *path.parents[:4]]:
        if folder.name in FOLDERS:
            return folder.parent
    return None


def may_go_with(found: list[CodexLog]) -> Callable[[str], bool]:
    """Whether a file with that name may be a subagent of these, or a fork's source. Its name has its day and its id."""
    names = {os.path.basename(log.path) for log in found}
    first_day = min(map(_up_to_the_day, names), default="")
    sources = {log.forked_from for log in found if log.forked_from}

    def wants(name: str) -> bool:
        if name in names:
            return False
        may_be_a_subagent = name >= first_day
        return may_be_a_subagent or any(source in name for source in sources)

    return wants


def _up_to_the_day(name: str) -> str:
    """The start of a rollout's name, such as `rollout-2026-01-31`. A file that was renamed may be of any day."""
    dated = _DATED.match(name)
    return dated[0] if dated else ""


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
        is_wanted = top in prompted or thread in asked_for
        if not is_wanted and not _is_orphan(logs[0]):
            continue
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
    """Whether a rollout is a reviewer's that names no thread above it."""
    names_no_other = log.parent is None and log.top in (None, log.session)
    return log.is_reviewer and names_no_other


class _Review(NamedTuple):
    began: str
    thread: str
    ended: str | None

    def was_running_at(self, time: str) -> bool:
        if self.ended is None:
            return self.began <= time
        return self.began <= time <= self.ended


def _adopt_orphans(sessions: defaultdict[str, list[CodexLog]], asked_for: set[str]) -> None:
    """Up to 0.125.0 an inline reviewer names no parent. That is a thread in its folder that was reviewing just then."""
    orphans = [logs[0] for logs in sessions.values() if _is_orphan(logs[0])]
    if not orphans:
        return
    latest = {orphan.cwd: orphan.began for orphan in sorted(orphans, key=lambda log: log.began)}
    prompted = (log for logs in sessions.values() for log in logs if not log.is_subagent)
    candidates = [log for log in prompted if log.began <= latest.get(log.cwd, "")]
    reviews = [review for log in candidates for review in _reviews_in(log)]
    for orphan in orphans:
        running = [review for review in reviews if review.was_running_at(orphan.began)]
        if running:
            last_begun = max(running, key=lambda review: (review.began, review.thread))
            sessions[last_begun.thread] += sessions.pop(orphan.session)
        elif orphan.session not in asked_for:
            del sessions[orphan.session]


def _reviews_in(log: CodexLog) -> Iterator[_Review]:
    """A thread's inline reviews."""
    began = None
    for line in lines(log.path, _is_of_no_review, quietly=True):
        if isinstance(line, Caveat):
            continue
        kind, time = kind_of(line), text(line.get("timestamp")) or ""
        if kind in ("entered_review_mode", "EnteredReviewMode"):
            began = time
        elif kind in ("exited_review_mode", "ExitedReviewMode") and began:
            yield _Review(began, log.session, ended=time)
            began = None
    if began:
        yield _Review(began, log.session, ended=None)


def _is_of_no_review(line: bytes) -> bool:
    return b"_review_mode" not in line and b"ReviewMode" not in line


def kind_of(line: Fields) -> object:
    """A line's type, or that of the event or the item in it."""
    if line.get("type") != "event_msg":
        return line.get("type")
    payload = fields(line.get("payload"))
    if payload.get("type") == "item_completed":
        return dig(payload, "item").get("type")
    return payload.get("type")
