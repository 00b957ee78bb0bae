"""The sessions' baselines as they pass from input to input, and the file behind `--state`."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from .._accounting.steps import Baseline, in_doubt
from .._streams.meter import MeterState
from .._values.tokens import UsageError, describe

_ID = re.compile(r'(?:id|Id|ID)": ?"([^"]*)"')
_FEW = 10
_LATEST = 100  # sessions from which a fork may start without naming them


class Baselines:
    def __init__(self, file: Path | None) -> None:
        self.has_a_file = file is not None
        self._file = file
        self._by_harness: dict[str, dict[str, Baseline]] = {}
        self._saved: dict[str, Baseline] = {}  # as this command last read or wrote them
        self._moved: dict[str, Baseline] = {}  # since then
        self._shared: set[str] = set()  # another command has metered them too, in an order that is unknown
        self._is_on_disk = False
        if file and (loaded := _load(file)):
            self._by_harness[loaded.harness] = dict(loaded.sessions)
            self._saved = dict(loaded.sessions)
            self._is_on_disk = True

    def for_input(self, name: str, harness: str) -> tuple[MeterState, list[str]]:
        """The state for an input, and the sessions that it may continue.

        So that time is linear in files, a file gets only the sessions that it names, and the latest for a fork.
        """
        self._require_one_harness(harness)
        sessions = self._by_harness.get(harness, {})
        if len(sessions) <= _FEW or name == "-" or not Path(name).is_file():
            return MeterState(harness=harness, sessions=sessions), [*sessions]
        named = sorted(session_id for session_id in _ids_in(Path(name)) if session_id in sessions)
        latest = [*islice(reversed(sessions), _LATEST)]
        wanted = {session_id: sessions[session_id] for session_id in [*named, *reversed(latest)]}
        return MeterState(harness=harness, sessions=wanted), named

    def take(self, state: MeterState) -> None:
        self._require_one_harness(state.harness)
        sessions = self._by_harness.setdefault(state.harness, {})
        for session_id, baseline in state.sessions.items():
            known = sessions.get(session_id)
            if known is not baseline and known != baseline:
                sessions.pop(session_id, None)
                sessions[session_id] = self._moved[session_id] = baseline

    @contextmanager
    def moving_on(self, has_printed: Callable[[], bool]) -> Iterator[None]:
        """Around printing rows. A kill may come before a row or after it, so until then they are in doubt."""
        moved, self._moved = self._moved, {}
        before = {session_id: self._saved.get(session_id) for session_id in moved}
        self._save({session_id: in_doubt(baseline) for session_id, baseline in moved.items()})
        try:
            yield
        except OSError:
            if not has_printed():
                self._save(before)
            raise
        self._save(moved)

    def _require_one_harness(self, harness: str) -> None:
        if self._file and self._by_harness and harness not in self._by_harness:
            raise UsageError(f"this is {harness} output, but {self._file} holds the state of {min(self._by_harness)}")

    def _save(self, changes: Mapping[str, Baseline | None]) -> None:
        """Keep what other commands have saved in the meantime."""
        if self._file is None or not self._by_harness:
            return
        if self._is_on_disk and not changes:
            return
        path = self._file.resolve()
        [harness] = self._by_harness
        with _locked(path.parent):
            current = _load(path) or MeterState(harness=harness, sessions={})
            if current.harness != harness:
                raise UsageError(f"{path}: another command has saved the state of {current.harness} there")
            sessions = dict(current.sessions)
            for session_id, baseline in changes.items():
                if sessions.get(session_id) != self._saved.get(session_id):
                    self._shared.add(session_id)
                if baseline is None:
                    sessions.pop(session_id, None)
                elif session_id in self._shared:
                    sessions[session_id] = in_doubt(baseline)
                else:
                    sessions[session_id] = baseline
            _replace(path, MeterState(harness=harness, sessions=sessions))
        self._saved |= {session_id: sessions[session_id] for session_id in changes.keys() & sessions.keys()}
        self._is_on_disk = True


def _ids_in(path: Path) -> set[str]:
    with path.open(encoding="utf-8", errors="replace") as lines:
        return {found for line in lines for found in _ID.findall(line)}


def _load(path: Path) -> MeterState | None:
    """The saved state, or `None` before the first run, when the file may be missing or empty."""
    try:
        saved = path.read_text(encoding="utf-8-sig")
        return MeterState.model_validate_json(saved) if saved.strip() else None
    except FileNotFoundError:
        if not path.parent.is_dir():
            raise UsageError(f"{path}: its folder does not exist") from None
        return None
    except (ValidationError, UnicodeDecodeError) as error:
        cause = describe(error) if isinstance(error, ValidationError) else "not UTF-8 text"
        raise UsageError(f"{path}: cannot read this state file, and left it alone ({cause})") from None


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
            with suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            file.write(state.model_dump_json() + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
