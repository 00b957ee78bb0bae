"""A file that has no end costs its own records, and no others."""

import gzip
import os
import shutil

import pytest
from corpus import LOGS
from made_up_logs import spend

from turnmeter.logs._gemini_cli import files

ROLLOUT = "sessions/rollout-2026-09-10T12-00-00-a.jsonl"
ABSENT = (None, "partial")


def copy(name, tmp_path):
    return shutil.copytree(LOGS[name].home, tmp_path / "home")


def test_a_line_above_the_limit(tmp_path, caplog):
    home = copy("codex/steer", tmp_path)
    whole = spend(home)
    (home / f"{ROLLOUT}.gz").write_bytes(gzip.compress(b"a" * 2**22) * 1024)
    assert spend(home) == [*whole, ABSENT]
    assert "longer than the limit of 64 MiB" in caplog.text


def test_a_document_above_the_limit(monkeypatch, caplog):
    monkeypatch.setattr(files, "_LARGEST_DOCUMENT", 100)
    assert set(spend(LOGS["gemini-cli/turns-v0.38.2"].home)) == {ABSENT}
    assert "larger than any document" in caplog.text


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("codex/steer", ROLLOUT),
        ("opencode/resume", "opencode-dev.db"),
        ("copilot/resume", "session-store.db"),
        ("qwen/resume", "usage_record.jsonl.gz"),
    ],
)
def test_a_named_pipe_is_not_waited_for(name, file, tmp_path, run):
    home = copy(name, tmp_path)
    (home / file).unlink(missing_ok=True)
    whole = spend(home)
    os.mkfifo(home / file)
    assert [each for each in spend(home) if each in whole] == whole
    assert ABSENT in spend(home)
    assert "cannot be read" in run("--since", "2020-01-01", home)[2]
