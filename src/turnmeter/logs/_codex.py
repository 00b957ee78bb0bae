"""Codex's rollouts as invocations. Observed in 0.144.4 and 0.167.0.

Each thread has a file, and a turn runs from `task_started` to `task_complete` or `turn_aborted`. Its tokens are the
sum of its `token_usage_record`s, with those of the subagents' and reviewers' turns that name it as their root.
0.144.4 has neither records nor roots: there the steps in `token_count` are counted, and subagents go by their time.

A response that was cut has no record. Its only sign is a `token_count` with nothing new before it, which a compaction
and an overflow also write.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from turnmeter import Caveat, InvocationUsage, Outcome, SessionAccount, TokenUsage
from turnmeter.adapters.codex.usage import normalize
from turnmeter.kit import Baseline, Fields, as_seconds, as_time, fields, readable, text, token_steps

from ._files import Log, LogFormat, identify_all, jsonl_files, lines

_FOLDERS = ("sessions", "archived_sessions")
_is_noise = re.compile(
    rb"""\{"timestamp":\ ?"[^"]*+",\ ?(?:"ordinal":\ ?\d++,\ ?)?+"type":\ ?"(?:
        response_item | world_state
        | event_msg",\ ?"payload":\ ?\{"type":\ ?"(?!task_|turn_aborted|token_count|thread_settings)
    )""",
    re.VERBOSE,
).match


class Thread(NamedTuple):
    """A rollout's file, with the ids in its `session_meta`."""

    path: Path
    began: str
    thread: str | None
    top: str | None
    parent: str | None  # the one that spawned it
    is_subagent: bool


def _owns(line: Fields) -> bool:
    return "payload" in line and line.get("type") in ("session_meta", "event_msg", "response_item", "turn_context")


def _identify(path: Path, head: Iterable[Fields]) -> Log:
    first = next(iter(head))
    meta = fields(first["payload"]) if first["type"] == "session_meta" else {}
    source = fields(meta.get("source"))
    spawn = fields(fields(source.get("subagent")).get("thread_spawn"))
    thread, top = text(meta.get("id")), text(meta.get("session_id"))
    parent = text(meta.get("parent_thread_id")) or text(spawn.get("parent_thread_id"))
    is_subagent = "subagent" in source or parent is not None or top not in (None, thread)
    ids = {"thread": thread, "top": top, "parent": parent, "is_subagent": is_subagent}
    return Log(path, "codex", text(first.get("timestamp")) or "", ids)


def _threads(logs: list[Log]) -> list[Thread]:
    return [Thread(log.path, log.began, **log.opening) for log in logs]


class Turn(SessionAccount):
    def __init__(self, log: Thread, start: Fields, at: datetime | None) -> None:
        super().__init__("codex", session_id=log.thread)
        own_id, root_id = text(start.get("turn_id")), text(start.get("root_turn_id"))
        if log.is_subagent:
            self.begin(own_id, unprompted=True, parent_id=root_id)
        else:
            self.begin(root_id or own_id)  # a review starts under its child's id
        self.describe(started_at=at)
        self.began = at
        self.is_copy = False
        self.outcome = Outcome.UNFINISHED
        self.trail: list[str] = []  # "request", and "blank" for a `token_count` with nothing new

    def record(self) -> InvocationUsage:
        was_aborted_unseen = self.outcome is Outcome.CANCELLED and not self.trail
        if "blank" in self.trail or was_aborted_unseen:
            self.note(Caveat.PARTIAL, "tokens")
        if self.outcome is Outcome.FAILED:
            self.refuse()
        elif self.outcome is Outcome.COMPLETED:
            self.note_answer()
        return self.end(self.outcome)


class Rollout:
    """Iterates over the turns that are a file's own."""

    def __init__(self, log: Thread) -> None:
        self._log = log
        self._turn: Turn | None = None
        self._model: str | None = None
        self._tier: str | None = None
        self._total: object = None  # as the last `token_count` had it
        self._has_copies = False
        self._has_base = False
        self._has_records = False
        self._explains_next_count = False

    def __iter__(self) -> Iterator[Turn]:
        for line in lines(self._log.path, _is_noise):
            if isinstance(line, Caveat):
                self._running().note(line, "tokens")
                continue
            payload = fields(line.get("payload"))
            kind = payload.get("type") if line.get("type") == "event_msg" else line.get("type")
            if kind == "task_started":
                if self._turn and not self._turn.is_copy:
                    yield self._turn
                self._start(payload, as_time(line.get("timestamp")))
            else:
                self._read(kind, payload)
        if self._turn and not self._turn.is_copy:
            yield self._turn

    def _start(self, payload: Fields, at: datetime | None) -> None:
        self._turn = Turn(self._log, payload, at)
        # Ids sort by time, so a copied turn's is below that of the thread that it was copied to.
        if self._has_copies and (text(payload.get("turn_id")) or "") < (self._log.thread or ""):
            self._turn.is_copy = True

    def _running(self) -> Turn:
        if self._turn is None:  # its start is not in the file
            self._turn = Turn(self._log, {}, as_time(self._log.began))
        return self._turn

    def _read(self, kind: object, payload: Fields) -> None:
        match kind:
            case "token_usage_record":
                self._has_records = self._explains_next_count = True
                turn = self._running()
                self._add(turn.read_tokens(normalize, payload.get("usage")), text(payload.get("response_id")))
            case "token_count":
                self._on_count(fields(payload.get("info")))
            case "turn_context":
                self._model = text(payload.get("model"))
                self._tier = text(payload.get("service_tier", self._tier))
            case "thread_settings_applied":
                settings = fields(payload.get("thread_settings"))
                self._model = text(settings.get("model"))
                self._tier = text(settings.get("service_tier"))
            case "compacted":
                self._on_compaction()
            case "task_complete" | "turn_aborted":
                turn = self._running()
                turn.outcome = Outcome.FAILED if payload.get("error") else Outcome.COMPLETED
                if kind == "turn_aborted":
                    turn.outcome = Outcome.CANCELLED
                turn.describe(duration=as_seconds(payload.get("duration_ms")))
            case "session_meta":
                self._has_base |= bool(payload.get("history_base"))
                self._has_copies |= payload.get("id") != self._log.thread

    def _add(self, tokens: TokenUsage | None, request_id: str | None = None) -> None:
        turn = self._running()
        turn.add(tokens, model=self._model, request_id=request_id, apart=True)
        turn.describe(service_tier=self._tier)
        turn.trail.append("request")

    def _on_count(self, info: Fields) -> None:
        before, total = self._total, info.get("total_token_usage")
        self._total = total or before
        is_explained, self._explains_next_count = self._explains_next_count, False
        if is_explained or self._turn is None or self._turn.outcome is not Outcome.UNFINISHED:
            return
        tokens = readable(normalize, total)
        if tokens and not tokens.total:  # an overflow zeroes it, after a blank for the refused request
            if self._turn.trail[-1:] == ["blank"]:
                self._turn.trail.pop()
        elif tokens is None or total == before:
            self._turn.trail.append("blank")
        else:
            self._count_step(readable(normalize, before), tokens, readable(normalize, info.get("last_token_usage")))

    def _count_step(self, before: TokenUsage | None, total: TokenUsage, last: TokenUsage | None) -> None:
        steps = token_steps({"": before}, {"": total}) if before else None
        if steps:
            self._add(steps[""])
        elif last == total and not self._has_base:  # the first request of a thread
            self._add(last)
        elif self._has_base:  # a fork or a revert, which has records, repeats the total that it inherits
            self._running().trail.append("blank")
        else:
            self._add(last)
            self._running().note(Caveat.APPROXIMATE, "tokens")

    def _on_compaction(self) -> None:
        turn = self._running()
        self._explains_next_count = True
        if turn.trail[-2:] == ["blank", "request"]:
            del turn.trail[-2]
        if not self._has_records:  # server-side compaction is in no `token_count`
            turn.note(Caveat.PARTIAL, "tokens")


def read(found: list[Log], root: Path) -> Iterator[InvocationUsage]:
    everything = logs = _threads(found)
    if logs and not root.is_dir():  # its subagents' files are beside it, or in a later day's folder
        beside = _threads(identify_all([path for path in _rollouts_near(root) if path != root], [FORMAT]))
        everything = logs + [log for log in beside if log.is_subagent]
    parents = {log.thread: log.parent for log in everything}
    sessions: defaultdict[object, list[Thread]] = defaultdict(list)
    for log in everything:
        sessions[_top_thread(log, parents) or log.path].append(log)
    given = set(logs)
    for threads in sessions.values():
        if root.is_dir() or any(log in given and not log.is_subagent for log in threads):
            yield from _read_session(threads)
        else:
            yield from _read_session([log for log in threads if log in given])


def _rollouts_near(file: Path) -> list[Path]:
    homes = [folder.parent for folder in file.parents[:4] if folder.name in _FOLDERS]
    paths = jsonl_files(homes[0], _FOLDERS) if homes else file.parent.iterdir()
    return [path for path in paths if path.match("rollout-*.jsonl")]


def _top_thread(log: Thread, parents: dict[str | None, str | None]) -> str | None:
    if log.top and log.top != log.thread:
        return log.top
    chain = [log.thread]
    while (parent := parents.get(chain[-1])) and parent not in chain:
        chain.append(parent)
    return chain[-1]


def _read_session(threads: list[Thread]) -> Iterator[InvocationUsage]:
    by_root: defaultdict[str | None, list[InvocationUsage]] = defaultdict(list)
    for log in threads:
        for turn in Rollout(log) if log.is_subagent else ():
            record = turn.record()
            by_root[record.parent_id].append(record)
    previous: Turn | None = None
    for log in threads:
        for turn in () if log.is_subagent else Rollout(log):
            if previous:
                yield _with_subagents(previous, by_root, until=turn.began)
            previous = turn
    if previous:
        yield _with_subagents(previous, by_root, until=None)
    for records in by_root.values():
        yield from records


def _with_subagents(
    turn: Turn, by_root: defaultdict[str | None, list[InvocationUsage]], *, until: datetime | None
) -> InvocationUsage:
    rootless = by_root.pop(None, [])
    for record in rootless:
        if until and record.started_at and record.started_at >= until:
            by_root[None].append(record)
        else:
            turn.absorb(record)
    for record in by_root.pop(turn.invocation_id, ()) if turn.invocation_id else ():
        turn.absorb(record)
    return turn.record()


def baseline(root: Path, thread_id: str) -> Baseline | None:
    """A resumed thread starts from the last `token_count` of its latest file. A revert starts another file."""
    rollouts = jsonl_files(root, _FOLDERS) if root.is_dir() else [root, *_rollouts_near(root)]
    named = _threads(identify_all([path for path in rollouts if thread_id in path.name], [FORMAT]))
    own = [log for log in named if log.thread == thread_id]
    return _last_total(own[-1].path, None, rollouts) if own else None


def _last_total(path: Path, end: object, rollouts: list[Path]) -> Baseline:
    """The total before the ordinal `end`. A file with none starts from the one that its `history_base` points to."""
    total: object = None
    base: Fields = {}
    is_proven = True
    for line in lines(path, _is_noise):
        if isinstance(line, Caveat):
            is_proven = False
            continue
        ordinal, payload = line.get("ordinal"), fields(line.get("payload"))
        if isinstance(end, int) and isinstance(ordinal, int) and ordinal >= end:
            break
        base = base or fields(payload.get("history_base"))
        if payload.get("type") == "token_count" and payload.get("info"):
            total = fields(payload["info"]).get("total_token_usage")
            is_proven = True
    if total is None and base:
        others = [other for other in rollouts if other != path]
        sources = [other for other in others if other.stem.endswith(text(base.get("thread_id")) or "/")]
        return _last_total(sources[0], base.get("end_ordinal_exclusive"), others) if sources else Baseline()
    tokens = readable(normalize, total)
    if tokens is None and total is not None:
        return Baseline()
    totals = {"": tokens} if tokens else {}
    if not is_proven:
        return Baseline(tokens=totals, behind=("tokens",), doubted=("tokens",))
    return Baseline(tokens=totals, proven=True)


FORMAT = LogFormat("codex", "Codex", _FOLDERS, _owns, _identify, read, baseline)
