"""Which of Gemini CLI's files make up a session.

Up to 0.38.2 a file is one JSON document. Later ones have a header, and then a line for each message.

| A subagent's file is                        | In versions      | Its sign                                          |
|---------------------------------------------|------------------|---------------------------------------------------|
| beside its parent's, with the same id       | of February 2026 | none: it starts inside a prompt of its parent     |
| beside its parent's                         | 0.33.0 to 0.35.3 | `kind`                                            |
| in a folder that is named after its session | later ones       | `kind`, and in 0.72.0 its call names it           |
"""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from glob import escape, glob
from itertools import chain
from pathlib import Path

from turnmeter import Caveat
from turnmeter.kit import Fields, fields, items, text

from .._files import Unreadable, head, lines, parse_entry, raw_lines, small_file
from .._format import Log

logger = logging.getLogger("turnmeter")

_LARGEST_DOCUMENT = 2**29  # A string in Node.js cannot be longer.


@dataclass(frozen=True, slots=True)
class GeminiLog(Log):
    subagent: str | None  # its id, in a subagent's file

    @property
    def folder_of_subagents(self) -> str:
        return os.path.join(os.path.dirname(self.path), self.session)

    def side_files(self) -> tuple[str, ...]:
        """The file that names the session's project. 0.17.1 keeps only a hash of the project's path."""
        chats = Path(self.path).absolute().parent
        if chats.name == self.session:
            chats = chats.parent
        return (str(chats.parent / ".project_root"),)

    def project(self) -> str | None:
        [marker] = self.side_files()
        return small_file(marker).decode("utf-8-sig", errors="replace").strip() or None


def owns(line: Fields) -> bool:
    return "projectHash" in line and "sessionId" in line and "startTime" in line


def is_an_import(entry: Fields) -> bool:
    """After this notice, `--session-file` copies another session's messages, with their ids, times and tokens."""
    return entry.get("type") == "info" and (text(entry.get("id")) or "").startswith("import-")


def identify(path: str, lines: Iterator[Fields]) -> GeminiLog:
    header = next(lines)
    own_id = text(header.get("sessionId")) or path
    began = text(header.get("startTime")) or ""
    if header.get("kind") == "subagent":
        folder = Path(path).absolute().parent.name
        is_beside_its_parent = folder == "chats"
        session = own_id if is_beside_its_parent else folder
        return GeminiLog(path, session, began, own_id)
    # An import does not name its source, but the two share the id of their first answer.
    in_the_document = [fields(message) for message in items(header.get("messages"))]
    has_imported = False
    for entry in in_the_document or lines:
        has_imported |= is_an_import(entry)
        if not entry.get("tokens"):
            continue
        if has_imported:
            return GeminiLog(path, own_id, began, None, source=text(entry.get("id")))
        return GeminiLog(path, own_id, began, None, alias=text(entry.get("id")))
    return GeminiLog(path, own_id, began, None)


def identify_named(path: str) -> GeminiLog:
    first_entries = [_document(path)] if _is_a_document(path) else head(path)
    opening = filter(None, first_entries)
    header = next(opening, None)
    if not header or not owns(header):
        raise Unreadable("it does not start with a session's header")
    return identify(path, chain([header], opening))


def subagent_documents(parent: GeminiLog) -> Iterator[GeminiLog]:
    """The subagents' JSON documents. Their names are bare ids, so only their folder tells them from other JSON."""
    for path in sorted(glob(os.path.join(escape(parent.folder_of_subagents), "*.json"))):
        began = parent.began
        with suppress(Unreadable):  # The damage is reported when the file is read.
            began = identify_named(path).began
        yield GeminiLog(path, parent.session, began, Path(path).stem)


def entries(path: str) -> Iterable[Fields | Caveat]:
    """A file's messages. One that a `$patch` removes was billed all the same."""
    if not _is_a_document(path):
        return lines(path, lambda line: line.startswith(b'{"$'))
    with suppress(Unreadable):
        if document := _document(path):
            return map(fields, items(document.get("messages")))
    logger.warning("%r cannot be read: it is not a JSON document", path)
    return [Caveat.PARTIAL]


def _is_a_document(path: str) -> bool:
    return ".jsonl" not in os.path.basename(path)


def _document(path: str) -> Fields | None:
    document = bytearray()
    for line in raw_lines(path):
        document += line
        if len(document) > _LARGEST_DOCUMENT:
            raise Unreadable("it is larger than any document that Gemini CLI can write")
    return parse_entry(bytes(document))
