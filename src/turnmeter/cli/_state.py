"""The file behind `--state`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from .._accounting.steps import in_doubt
from .._streams.meter import MeterState
from .._values.tokens import UsageError, describe


def load_state(path: Path) -> MeterState | None:
    """The saved state, or `None` before the first run."""
    try:
        return MeterState.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        if not path.parent.is_dir():
            raise UsageError(f"{path}: its folder does not exist") from None
        return None
    except (ValidationError, UnicodeDecodeError) as error:
        cause = describe(error) if isinstance(error, ValidationError) else "not UTF-8 text"
        raise UsageError(f"{path}: cannot read this state file, and left it alone ({cause})") from None


def save_state(path: Path, loaded: MeterState | None, state: MeterState) -> None:
    """Save what has changed since `loaded`, and keep what other commands have saved in the meantime."""
    path = path.resolve()
    before = loaded.sessions if loaded else {}
    with _locked(path.parent):
        current = load_state(path)
        if current and current.harness != state.harness:
            raise UsageError(f"{path}: another command has saved the state of {current.harness} there")
        sessions = dict(current.sessions) if current else {}
        for name, baseline in state.sessions.items():
            if baseline == before.get(name):
                continue
            if sessions.get(name) != before.get(name):  # both have metered this session, in an order that is unknown
                baseline = in_doubt(baseline)
            sessions[name] = baseline
        _replace(path, MeterState(harness=state.harness, sessions=sessions))


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The folder is locked and not the file, which is replaced. Windows has no such lock."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _replace(path: Path, state: MeterState) -> None:
    """In one step, so that a kill leaves the old state or the new."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(state.model_dump_json() + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
