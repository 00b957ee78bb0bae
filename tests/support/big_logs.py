"""Logs of any size: a real session's lines, under new ids and times, with text put back until they average 3 KB."""

import json
import re
from datetime import UTC, datetime, timedelta

from corpus import LOGS

SOURCES = {"claude": "claude/shell-background", "codex": "codex/steer"}
AVERAGE = 3000
_ID = re.compile(r"[0-9a-f]{8}(?=-[0-9a-f]{4}-)|(?<=msg_)[0-9a-f]{6}|(?<=resp_)[0-9a-f]{6}")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d")
_TEXT = 'def main():\n    print("A line of source code, or of what a tool printed.")\n' * 1000


def _text_holder(line):
    """The dict that holds a line's prose in life, and how much of the session's text is there."""
    if line["type"] == "user" and "toolUseResult" in line:
        return line["message"]["content"][0], 10
    if line["type"] == "assistant":
        return line["message"]["content"][0], 1
    if line["type"] == "attachment":
        return line["attachment"], 1
    if line["type"] == "response_item":
        return line["payload"], 10 if "output" in line["payload"] else 1
    return None, 0


def session_text(harness, size=None):
    (file,) = LOGS[SOURCES[harness]].home.rglob("*.jsonl")
    lines = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
    holders = [*map(_text_holder, lines)]
    share = (
        ((size or AVERAGE * len(lines)) - file.stat().st_size) / sum(weight for _, weight in holders) / 1.06
    )  # escapes
    for holder, weight in holders:
        if weight:
            holder["padding"] = _TEXT[: int(share * weight)]
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


def write_logs(home, harness, size, *, file_size=None):
    """Write about `size` bytes of sessions, eight hours apart, and return how many."""
    text = session_text(harness, file_size)
    folder = home / ("projects/-project" if harness == "claude" else "sessions")
    folder.mkdir(parents=True)
    sessions = size // len(text)
    for n in range(sessions):
        minute = f"{datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=8 * n):%Y-%m-%dT%H:%M}"
        fresh = _ID.sub(lambda id, n=n: f"{(int(id[0], 16) + n) % 16 ** len(id[0]):0{len(id[0])}x}", text)
        (folder / f"rollout-{n}.jsonl").write_text(_TIME.sub(minute, fresh), encoding="utf-8")
    return sessions
