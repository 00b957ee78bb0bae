"""Finding log files, and reading the lines of them that matter."""

import json
import logging
import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json

from turnmeter import Caveat
from turnmeter.kit import Fields, fields, text

logger = logging.getLogger("turnmeter")

_LOG_FOLDERS = ("projects", "sessions", "archived_sessions")  # a home has other JSON Lines beside them
_HEAD = 50  # lines in which a log has shown what it is
_BUFFER = 2**16
_WHOLE_ENDINGS = (b"}\n", b"}\r\n")
_CLAUDE_TYPES = ("queue-operation", "api-request-route", "cost-state", "file-history-snapshot")


class Log(NamedTuple):
    path: Path
    harness: str
    began: str  # its first timestamp
    thread: str | None = None  # Codex: its own thread, the top one, and the one that spawned it
    top: str | None = None
    parent: str | None = None
    is_subagent: bool = False


def lines(path: Path, is_noise: Callable[[bytes], object]) -> Iterator[Fields | Caveat]:
    """Each line that is no noise, parsed. Damage is named in a warning, and yields the caveat that it calls for."""
    damage = None
    try:
        with path.open("rb", buffering=_BUFFER) as file:
            for line in file:
                if is_noise(line) and line.endswith(_WHOLE_ENDINGS):
                    continue
                entry = _parse(line)
                if isinstance(entry, dict):
                    yield entry
                elif line.strip():
                    is_last = not line.endswith(b"\n")
                    damage = damage or ("its last line is cut off" if is_last else "it has a broken line")
                    yield Caveat.PARTIAL if is_last else Caveat.APPROXIMATE
    except OSError as error:
        damage = error.strerror
        yield Caveat.PARTIAL
    if damage:
        logger.warning("%r is read in part: %s", str(path), damage)


def _parse(line: bytes) -> object:
    try:
        return from_json(line, cache_strings="keys")
    except ValueError:
        pass
    try:  # a byte-order mark, or text that is no Unicode
        return json.loads(line.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return None


def is_claude_line(entry: Fields) -> bool:
    return ("sessionId" in entry and "parentUuid" in entry) or entry.get("type") in _CLAUDE_TYPES


def is_codex_line(entry: Fields) -> bool:
    return "payload" in entry and entry.get("type") in ("session_meta", "event_msg", "response_item", "turn_context")


def identify(path: Path) -> Log | None:
    """What a file's first lines say that it is."""
    is_claudes = False
    with path.open("rb") as file:
        for entry in map(fields, map(_parse, islice(filter(bytes.strip, file), _HEAD))):
            began = text(entry.get("timestamp"))
            if is_codex_line(entry):
                return _rollout(path, began or "", fields(entry["payload"]) if entry["type"] == "session_meta" else {})
            is_claudes |= is_claude_line(entry)
            if is_claudes and began:
                return Log(path, "claude", began)
    return Log(path, "claude", "") if is_claudes else None


def _rollout(path: Path, began: str, meta: Fields) -> Log:
    source = fields(meta.get("source"))
    spawn = fields(fields(source.get("subagent")).get("thread_spawn"))
    thread, top = text(meta.get("id")), text(meta.get("session_id"))
    parent = text(meta.get("parent_thread_id")) or text(spawn.get("parent_thread_id"))
    is_subagent = "subagent" in source or parent is not None or top not in (None, thread)
    return Log(path, "codex", began, thread, top, parent, is_subagent)


def jsonl_files(root: Path) -> list[Path]:
    if not root.is_dir():
        return [root]

    def warn(error: OSError) -> None:
        logger.warning("%r is passed over: %s", error.filename, error.strerror)

    folders = [root / name for name in _LOG_FOLDERS if (root / name).is_dir()] or [root]
    walked = (each for folder in folders for each in os.walk(folder, onerror=warn))
    return sorted(Path(folder, name) for folder, _, names in walked for name in names if name.endswith(".jsonl"))


def find_logs(root: Path) -> list[Log]:
    """The logs under `root`, oldest first. A Claude Code subagent's file is left to its session's."""
    paths = jsonl_files(root)
    found = set(paths)
    return identify_all([path for path in paths if _session_file_of(path) not in found])


def _session_file_of(path: Path) -> Path | None:
    if "subagents" not in path.parts:
        return None
    return next((Path(f"{folder.parent}.jsonl") for folder in path.parents if folder.name == "subagents"), None)


def identify_all(paths: list[Path]) -> list[Log]:
    logs = []
    for path in paths:
        try:
            if log := identify(path):
                logs.append(log)
            else:
                logger.warning("%r is passed over: it is no log of Claude Code or Codex", str(path))
        except OSError as error:
            logger.warning("%r is passed over: %s", str(path), error.strerror)
    return sorted(logs, key=lambda log: log.began)
