"""The logs that Claude Code and Codex keep on disk. They are only read, and no text from them is kept."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from turnmeter import InvocationUsage, MeterState, UsageError

from ._formats import FORMATS, find_logs

__all__ = ["read", "state"]


def read(path: str | PathLike[str]) -> Iterator[InvocationUsage]:
    """Yield a record for each invocation in a harness's home folder, a folder inside it, or one session's file.

    Each session's records come in order. A file that is damaged, or is no log, is named in a warning.
    """
    return _read(_existing(path))


def state(path: str | PathLike[str], session_id: str) -> MeterState:
    """The state from which a process that resumes this session really starts. For a fork, name its source.

    Call it before the process starts. It raises `UsageError` if `path` has no log of the session.
    """
    if not isinstance(session_id, str):
        raise TypeError(f"session_id must be a str, not {type(session_id).__name__}")
    root = _existing(path)
    for format in FORMATS:
        if baseline := format.baseline(root, session_id):
            return MeterState(harness=format.harness, sessions={session_id: baseline})
    raise UsageError(f"{root} has no log of session {session_id!r}")


def _existing(path: str | PathLike[str]) -> Path:
    root = Path(path).expanduser()
    if not root.exists():
        raise UsageError(f"{root}: no such file or folder")
    return root


def _read(root: Path) -> Iterator[InvocationUsage]:
    logs = find_logs(root)
    for format in FORMATS:
        yield from format.read([log for log in logs if log.harness == format.harness], root)
