"""Small logs of the forms that no recording has. Counts are written (input, output)."""

import json
from datetime import UTC, datetime, timedelta

from turnmeter import logs

START = datetime(2026, 11, 3, 9, tzinfo=UTC)


def at(second):
    return (START + timedelta(seconds=second)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def milliseconds(second):
    return int((START.timestamp() + second) * 1000)


def write(path, content):
    """A list is JSON Lines, and a dict is one document."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list):
        path.write_text("".join(json.dumps(line) + "\n" for line in content))
    else:
        path.write_text(json.dumps(content, indent=2))
    return path


def spend(*paths):
    """Each record's input, cache included, and its caveat: the prompts' by time, and then the `unprompted` ones."""
    records = sorted(logs.read(*paths), key=lambda record: (record.unprompted, record.started_at or START))
    return [(record.tokens and record.tokens.total_input, record.tokens_caveat) for record in records]
