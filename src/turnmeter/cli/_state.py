"""The file behind `--state`."""

import os
from pathlib import Path

from pydantic import ValidationError

from .._meter import MeterState
from .._usage import UsageError, describe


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


def save_state(path: Path, state: MeterState) -> None:
    """Replace the file in one step, so that a kill leaves the old state or the new."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(state.model_dump_json() + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
