"""Text as harnesses print it and people save it, cut into messages."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic_core import from_json

_OPENS_DOCUMENT = re.compile(r"\s*(\[|\{|\[\s*\{)\s*")
_STARTS_AS_JSON = re.compile(r'(\[\s*)?\{\s*("|\{"|$)')
_OPENS_MESSAGE = re.compile(r'(\[\s*)?\{\s*"[^"]*"\s*:')
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_LARGEST_DOCUMENT = 64 * 2**20  # beyond it, one is taken to have been cut off
_BYTE_ORDER_MARK = "\N{BYTE ORDER MARK}"


class BrokenMessage(ValueError):
    """Text that was a message, and cannot be read."""


def decode(data: bytes | bytearray) -> str:
    return data.decode(errors="replace")


def parse(line: str | bytes) -> Any:
    """A line's JSON, by the quick parser or, where that refuses it, leniently."""
    try:
        return from_json(line, cache_strings="keys")
    except (ValueError, TypeError):
        return _parse_leniently(line if isinstance(line, str) else decode(line))


def _parse_leniently(line: str) -> Any:
    """A line's JSON, also after a byte-order mark or other text. A line with none, such as a log's, is `None`."""
    line = line.lstrip(_BYTE_ORDER_MARK).removeprefix("data:").strip()
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        lost_its_start = '":' in line and line.count("}") > line.count("{")
        if lost_its_start or _STARTS_AS_JSON.match(line):
            raise BrokenMessage from None
    # With `2>&1`, standard error that has no line end lands in front of a message. So does a collector's timestamp.
    start = _OPENS_MESSAGE.search(line)
    if start is None:
        return None
    try:
        message, end = json.JSONDecoder().raw_decode(line, start.start())
    except (ValueError, RecursionError):
        raise BrokenMessage from None
    if '":' in line[: start.start()] or '":' in line[end:]:
        raise BrokenMessage
    return message


def messages_in(source: str | bytes | bytearray | Iterable[object]) -> Iterator[object]:
    """Each line or message of a whole output, with the lines of a pretty-printed document joined."""
    if isinstance(source, (bytes, bytearray)):
        source = decode(source)
    if isinstance(source, str):
        source = io.StringIO(source, newline=None)
    held: list[str] = []
    depth = size = 0
    for item in source:
        line = decode(item) if isinstance(item, (bytes, bytearray)) else item
        if not isinstance(line, str):
            yield line
            continue
        line = line.lstrip(_BYTE_ORDER_MARK)
        if held and held[0] == "{" and line.startswith("{"):  # the document was cut off, and this is the next
            yield "".join(held)
            held = []
        if not held:
            if not _OPENS_DOCUMENT.fullmatch(line):
                yield line
                continue
            depth = size = 0
        size += len(line)
        held.append(line.strip())
        bare = _STRING.sub("", line)
        depth += bare.count("{") + bare.count("[") - bare.count("}") - bare.count("]")
        if depth <= 0 or size > _LARGEST_DOCUMENT:
            yield "".join(held)
            held = []
    if held:
        yield "".join(held)
