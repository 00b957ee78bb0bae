"""From the bytes of a response, in pieces of any size, to the JSON objects that may tell its usage."""

import json
import re
from base64 import b64decode
from collections.abc import Iterator

from ..kit import Fields

# Most events of a stream are text, and are not worth parsing. A quote inside a model's text is escaped.
_tells_usage = re.compile(
    rb'"(?:usage(?:Metadata)?"\s*:\s*\{|(?:finish_r|finishR|stopR)eason"\s*:\s*"|done"\s*:\s*true|amazon-bedrock-inv)'
).search

# A frame of AWS is its length, its headers' length and a checksum, then the headers, the payload and a checksum.
_PRELUDE, _CHECKSUM = 12, 4


class Body:
    """One JSON value, server-sent events, lines of JSON, or the frames of AWS. Only an unfinished one is held."""

    def __init__(self, content_type: str) -> None:
        self._has_frames = "amazon.eventstream" in content_type
        self._has_lines = "ndjson" in content_type
        self._is_first = True  # The first event is always parsed, since it names the model.
        self._buffer = bytearray()

    def take(self, chunk: bytes) -> list[Fields]:
        """The events that this piece completes."""
        self._buffer += chunk
        pieces = self._whole_frames() if self._has_frames else self._whole_lines(chunk)
        events = []
        for data in pieces:
            events += self._parse(data)
        return events

    def rest(self) -> list[Fields]:
        """The events in what is left: a body that is one value, or a last line that has no end."""
        return [] if self._has_frames else self._parse(bytes(self._buffer))

    def _whole_lines(self, chunk: bytes) -> list[bytearray]:
        if not self._has_lines:  # Not every server names the type of a stream, so its first byte decides.
            first = bytes(self._buffer[:64]).lstrip()[:1]
            self._has_lines = first not in (b"", b"{", b"[")
        if not self._has_lines or b"\n" not in chunk:
            return []
        lines, _, self._buffer = self._buffer.rpartition(b"\n")
        if self._is_first or _tells_usage(lines):
            return lines.split(b"\n")
        return []

    def _whole_frames(self) -> Iterator[bytes | bytearray]:
        buffer = self._buffer
        while True:
            length = max(int.from_bytes(buffer[:4]), _PRELUDE + _CHECKSUM)
            if len(buffer) < length:
                return
            headers_length = int.from_bytes(buffer[4:8])
            payload = buffer[_PRELUDE + headers_length : length - _CHECKSUM]
            del buffer[:length]
            if b'"bytes":' in payload:  # InvokeModel wraps the model's own event.
                yield b64decode(json.loads(payload).get("bytes", ""))
            else:
                yield payload

    def _parse(self, data: bytes | bytearray) -> list[Fields]:
        if not self._is_first and not _tells_usage(data):
            return []
        try:
            value = json.loads(data.removeprefix(b"data:"))
        except ValueError:  # This is an event's name, a comment, or a value that was cut.
            return []
        self._is_first = False
        values = value if isinstance(value, list) else [value]
        return [event for event in values if isinstance(event, dict)]
