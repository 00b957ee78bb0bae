"""Qwen Code's chat files, and the `usage_record.jsonl` of its home. Observed from 0.12.6 to 0.24.4.

`chat` reads the first, and `side_queries` takes from the second what no chat shows. `counts` reads the tokens of both.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from turnmeter import Caveat, InvocationUsage
from turnmeter.kit import Fields, dig, text

from .._files import COMPRESSED, lines
from .._format import Log, LogFormat, absolute_folder, folder_from, settings_in
from .._prompts import best_of, by_session
from .._search import lost
from .chat import Chat
from .side_queries import count_side_queries


@dataclass(frozen=True, slots=True)
class QwenLog(Log):
    saved_totals: str | None  # where its home has that file, if it lies in a home

    def side_files(self) -> tuple[str, ...]:
        if self.saved_totals is None:
            return ()
        return tuple(self.saved_totals + ending for ending in ("", *COMPRESSED))


def _home() -> Path:
    if os.environ.get("QWEN_RUNTIME_DIR"):
        return folder_from("QWEN_RUNTIME_DIR", "")
    return folder_from("QWEN_HOME", "~/.qwen")


def _home_by_its_settings() -> list[Path]:
    if os.environ.get("QWEN_RUNTIME_DIR"):
        return []
    settings = settings_in(_home())
    folder = text(dig(settings, "advanced").get("runtimeOutputDir") or settings.get("runtimeOutputDir"))
    return absolute_folder(folder)


def _owns(line: Fields) -> bool:
    return "parentUuid" in line and ("systemPayload" in line or "parts" in dig(line, "message"))


def _identify(path: str, lines: Iterator[Fields]) -> QwenLog | None:
    first = next(lines)
    if first.get("isSidechain"):
        return None
    session = text(first.get("sessionId")) or path
    began = text(first.get("timestamp")) or ""
    source = text(dig(first, "forkedFrom").get("sessionId"))
    return QwenLog(path, session, began, _saved_totals_of(path), source=source)


def _saved_totals_of(chat: str) -> str | None:
    for folder in Path(chat).absolute().parents[:4]:
        if folder.name == "projects":
            return str(folder.parent / "usage_record.jsonl")
    return None


def _read_file(log: QwenLog, saved: list[Fields]) -> Iterator[InvocationUsage]:
    chat = Chat(log)
    chat.read()
    for totals in saved:
        count_side_queries(chat, totals)
    return chat.prompts.records()


def _read(sessions: list[list[QwenLog]]) -> Iterator[InvocationUsage]:
    saved: defaultdict[str | None, list[Fields]] = defaultdict(list)
    paths = {path for logs in sessions for log in logs for path in log.side_files()}
    for path in sorted(paths):
        if not os.path.exists(path):
            continue
        entries = [*lines(path, lambda line: False, quietly=True)]
        if any(isinstance(entry, Caveat) for entry in entries):
            yield lost("qwen", path, "some of its lines are broken")
        for entry in entries:
            if not isinstance(entry, Caveat):
                saved[text(entry.get("sessionId"))].append(entry)
    for copies in sessions:
        yield from best_of(_read_file(log, saved[log.session]) for log in copies)


FORMAT: LogFormat[QwenLog] = LogFormat(
    harness="qwen",
    home=_home,
    other_homes=_home_by_its_settings,
    variables=("QWEN_RUNTIME_DIR", "QWEN_HOME"),
    folders=("projects",),
    names=re.compile(r"(?!)"),  # No name tells, since the chats are named as Claude Code's files are.
    owns=_owns,
    identify=_identify,
    sessions=by_session,
    read=_read,
    is_read_at_once=True,
)
