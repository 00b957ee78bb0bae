"""Gemini CLI's chat files. Observed from 0.17.1 to 0.72.0.

`files` groups them into sessions, `messages` reads them, and `credit` gives each message to its prompt.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from .._format import LogFormat, folder_from
from .._prompts import by_session
from .._search import logs_beside
from .credit import read
from .files import GeminiLog, identify, identify_named, owns, subagent_documents


def _user_folder() -> Path:
    return folder_from("GEMINI_CLI_HOME", "~")


def _sessions(found: list[GeminiLog], roots: Sequence[str]) -> list[list[GeminiLog]]:
    own = [log for log in found if not log.subagent]
    folders = [log.folder_of_subagents for log in own if log.path in roots]
    documents = [document for log in own for document in subagent_documents(log)]
    return by_session([*found, *documents, *logs_beside(folders, FORMAT, lambda name: True)])


FORMAT: LogFormat[GeminiLog] = LogFormat(
    harness="gemini-cli",
    home=lambda: _user_folder() / ".gemini",
    other_homes=lambda: [_user_folder() / ".cache" / ".gemini"],  # in its macOS sandbox
    variables=("GEMINI_CLI_HOME",),
    folders=("tmp/*/chats",),
    names=re.compile(r"session-(\d{4}-\d\d-\d\dT\d\d-\d\d|\d{13})-\w+\.jsonl?(\.gz|\.zst)?$"),
    owns=owns,
    identify=identify,
    identify_named=identify_named,
    sessions=_sessions,
    read=read,
    has_unmarked_subagents=True,  # In February 2026, only its parent's file told that a file was a subagent's.
)
