"""The formats of logs, and which one a file is in. A new one needs a module, and a place in this list."""

from pathlib import Path

from . import _claude, _codex
from ._files import Log, identify_all, jsonl_files

FORMATS = (_claude.FORMAT, _codex.FORMAT)


def find_logs(root: Path) -> list[Log]:
    """The logs under `root`, oldest first, without those that are read with another."""
    paths = jsonl_files(root, dict.fromkeys(folder for format in FORMATS for folder in format.folders))
    found = set(paths)
    main_files = [path for path in paths if found.isdisjoint(format.main_file(path) for format in FORMATS)]
    return identify_all(main_files, FORMATS)
