"""The logs that harnesses keep on disk. They are only read, and no text from them is kept."""

from collections.abc import Iterator
from os import PathLike

from turnmeter import InvocationUsage, MeterState, UsageError

from .._values.records import require_record
from ._formats import FORMATS
from ._reading import counterparts, existing, existing_default_folders, named_after, read_all
from ._settle import settled

__all__ = ["read", "settle", "state"]


def read(path: str | PathLike[str] | None = None, *more: str | PathLike[str]) -> Iterator[InvocationUsage]:
    """Yield a record for each invocation under these paths, or with none in each harness's default folder.

    A path is a harness's home folder, a folder inside it or around it, or one session's file. Each request counts
    once, whatever copies the paths hold. What cannot be read is named in a warning, and has a `partial` record.
    """
    if path is None and not more:
        return read_all(existing_default_folders())
    return read_all([existing(each) for each in (path, *more) if each is not None])


def settle(record: InvocationUsage, path: str | PathLike[str]) -> InvocationUsage:
    """A stream's record, completed from the log with what the stream hid or a killed worker never saw.

    A record with no id in the log is taken to be its session's latest, so call this before that session's next process
    starts. If the log does not bear that out, or lacks the session, the record comes back as it was.
    """
    require_record(record)
    root = existing(path)
    if record.session_id is None:
        return record
    return settled(record, counterparts(record.harness, record.session_id, root))


def state(path: str | PathLike[str], session_id: str) -> MeterState:
    """The state from which a process that resumes this session really starts. For a fork, name its source.

    Call it before the process starts. It raises `UsageError` if `path` has no log of the session.
    """
    if not isinstance(session_id, str):
        raise TypeError(f"session_id must be a str, not {type(session_id).__name__}")
    root = existing(path)
    for format in FORMATS:
        if format.baseline is None:
            continue
        baseline = format.baseline(named_after(session_id, format, root), session_id)
        if baseline:
            return MeterState(harness=format.harness, sessions={session_id: baseline})
    raise UsageError(f"{root} has no log of session {session_id!r}")
