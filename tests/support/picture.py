"""The README's picture, from the command's real output: `python tests/support/picture.py` writes it again.

The recorded logs are all of one or two days, so each home is moved to a day of its own.
"""

import os
import pty
import re
import shutil
import subprocess
import sys
import tempfile
from html import escape
from pathlib import Path

from corpus import LOGS

PICTURE = Path(__file__).parents[2] / "docs" / "report.svg"
WEEK = {
    "2026-11-30": ["claude/one-shot", "claude/fork"],
    "2026-12-01": ["copilot/compact"],
    "2026-12-02": ["claude/shell-background", "codex/subagent-forked"],
    "2026-12-03": ["pi/compact", "pi/errors"],
    "2026-12-04": ["gemini-cli/subagent", "pi/resume"],
}
STYLES = {"": "", "1": 'font-weight="bold"', "2": 'fill="#9198a1"', "33": 'fill="#e3b341"', "36": 'fill="#39c5cf"'}
COLUMN, LINE, MARGIN = 8.4, 20, 16


def report():
    with tempfile.TemporaryDirectory() as home:
        for day, names in WEEK.items():
            for name in names:
                for file in shutil.copytree(LOGS[name].home, Path(home, name)).rglob("*.jsonl"):
                    file.write_bytes(re.sub(rb"2026-12-\d\dT", f"{day}T".encode(), file.read_bytes()))
        ours, terminal = pty.openpty()
        command = [sys.executable, "-m", "turnmeter", "--by", "day", home]
        environment = {"HOME": home, "TZ": "UTC", "COLUMNS": "80", "PYTHONUTF8": "1"}
        subprocess.run(command, stdout=terminal, stderr=subprocess.PIPE, env=environment, check=True)
        printed = os.read(ours, 2**16).decode()
        os.close(ours)
        os.close(terminal)
    return printed


def spans(line):
    """Each word is put at its column, so that the picture does not depend on the reader's font."""
    column = 0
    for style, styled, plain in re.findall(r"\x1b\[(\d+)m(.*?)\x1b\[0m|([^\x1b]+)", line):
        for word in re.finditer(r"\S+(?: \S+)*", styled or plain):
            place = f'x="{MARGIN + (column + word.start()) * COLUMN:.1f}" textLength="{len(word[0]) * COLUMN:.1f}"'
            yield f"{place} {STYLES[style]}".strip(), escape(word[0])
        column += len(styled or plain)


def svg():
    lines = ["$ turnmeter", *report().splitlines()]
    width, height = round(80 * COLUMN + 2 * MARGIN), len(lines) * LINE + 2 * MARGIN
    texts = (
        f'<text y="{MARGIN + 14 + number * LINE}" {attributes}>{words}</text>'
        for number, line in enumerate(lines)
        for attributes, words in spans(line)
    )
    font = 'font-family="ui-monospace, Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="14" fill="#e6edf3"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {font}>'
    return "\n".join([start, '<rect width="100%" height="100%" rx="8" fill="#0d1117"/>', *texts, "</svg>\n"])


if __name__ == "__main__":
    PICTURE.write_text(svg(), encoding="utf-8")
