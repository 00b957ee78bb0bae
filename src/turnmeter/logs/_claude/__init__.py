"""Claude Code's logs: `transcript` reads a file as events, and `project` credits those to invocations."""

from collections.abc import Iterable
from pathlib import Path

from turnmeter.kit import Fields, text

from .._files import Log, LogFormat
from .project import FOLDERS, baseline, read

_TYPES = ("queue-operation", "api-request-route", "cost-state", "file-history-snapshot")


def _owns(line: Fields) -> bool:
    return ("sessionId" in line and "parentUuid" in line) or line.get("type") in _TYPES


def _identify(path: Path, head: Iterable[Fields]) -> Log:
    times = (text(line.get("timestamp")) for line in head)
    return Log(path, "claude", next(filter(None, times), ""), {})


def _session_file_of(path: Path) -> Path | None:
    if "subagents" not in path.parts:
        return None
    return next((Path(f"{folder.parent}.jsonl") for folder in path.parents if folder.name == "subagents"), None)


FORMAT = LogFormat("claude", "Claude Code", FOLDERS, _owns, _identify, read, baseline, _session_file_of)
