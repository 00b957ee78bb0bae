"""The logs of OpenCode, Pi, Copilot CLI, Qwen Code and Gemini CLI, as a real disk has them."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from corpus import LOGS, four

from turnmeter import UsageTotal, logs
from turnmeter.logs._reading import read_all

ONE_OF_EACH = ["opencode/subagent", "pi/resume", "copilot/subagent", "qwen/subagent", "gemini-cli/subagent"]
TIME = re.compile(r'"timestamp": ?"([^"]+)"')
each_harness = pytest.mark.parametrize("name", ONE_OF_EACH)


@pytest.fixture
def copy(tmp_path):
    return lambda name, to="home": shutil.copytree(LOGS[name].home, tmp_path / to)


def bill(name):
    return [*map(sum, zip(*(four(invocation["billed"]) for invocation in LOGS[name].invocations), strict=True))]


def total(*paths):
    summed = UsageTotal.of(logs.read(*paths))
    return four(summed.tokens), summed.tokens_exact


@each_harness
def test_copies_count_once_and_keep_their_keys_and_project(name, copy, tmp_path, caplog):
    first, second = copy(name, "a"), copy(name, "b")
    assert total(tmp_path) == total(first, second, first) == (bill(name), True)
    records = [*logs.read(first)]
    assert [record.key for record in records] == [record.key for record in logs.read(second)]
    assert len({record.key for record in records} - {None}) == len(records)
    assert ({record.project for record in records}, caplog.messages) == ({"/project"}, [])


@pytest.mark.parametrize(
    ("name", "usual", "variable", "moved"),
    [
        ("opencode/subagent", ".local/share/opencode", "XDG_DATA_HOME", "opencode"),
        ("pi/resume", ".pi/agent", "PI_CODING_AGENT_DIR", "."),
        ("copilot/subagent", ".copilot", "COPILOT_HOME", "."),
        ("qwen/subagent", ".qwen", "QWEN_RUNTIME_DIR", "."),
        ("gemini-cli/subagent", ".gemini", "GEMINI_CLI_HOME", ".gemini"),
    ],
)
def test_the_default_folder_and_the_variable_that_moves_it(name, usual, variable, moved, copy, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    copy(name, f"home/{usual}")
    assert total() == (bill(name), True)
    monkeypatch.setenv(variable, str(tmp_path / "elsewhere"))
    assert [*logs.read()] == []
    copy(name, f"elsewhere/{moved}")
    assert total() == (bill(name), True)


@pytest.mark.parametrize("name", ONE_OF_EACH[1:])
@pytest.mark.parametrize("line", [0, 4, -1])
def test_a_broken_line_leaves_no_exact_sum(name, line, copy):
    home = copy(name)
    file = max(home.rglob("*.jsonl"), key=lambda file: file.stat().st_size)
    lines = file.read_bytes().splitlines(keepends=True)
    lines[line] = lines[line][:30] + b"\n"
    file.write_bytes(b"".join(lines))
    assert not UsageTotal.of(logs.read(home)).tokens_exact


def test_opencodes_database_is_read_while_it_is_written(copy):
    home = copy("opencode/subagent")
    with closing(sqlite3.connect(home / "opencode.db", isolation_level=None)) as writer:
        writer.executescript("CREATE TABLE kept AS SELECT * FROM part; DELETE FROM part; PRAGMA journal_mode = WAL")
        writer.execute("INSERT INTO part SELECT * FROM kept")  # so that they are only in the write-ahead log
        writer.executescript("BEGIN IMMEDIATE; DELETE FROM part")
        before = (home / "opencode.db").read_bytes()
        assert (total(home), (home / "opencode.db").read_bytes()) == ((bill("opencode/subagent"), True), before)


def test_a_database_that_is_not_opencodes_is_named_and_makes_the_sum_inexact(tmp_path, caplog):
    (tmp_path / "opencode.db").write_text("not a database, though it is long enough to look for a header in")
    [record] = logs.read(tmp_path)
    assert (record.harness, record.tokens_caveat) == ("opencode", "partial")
    assert "file is not a database" in caplog.text


def test_a_subagent_that_is_missing_makes_its_prompt_partial(copy):
    gemini, opencode = copy("gemini-cli/subagent", "a"), copy("opencode/subagent", "b")
    [session] = gemini.glob("tmp/*/chats/*.jsonl")
    assert total(session) == (bill("gemini-cli/subagent"), True)
    next(gemini.glob("tmp/*/chats/*/*.jsonl")).unlink()
    with closing(sqlite3.connect(opencode / "opencode.db", isolation_level=None)) as database:
        database.execute("DELETE FROM session WHERE parent_id IS NOT NULL")
    assert [record.tokens_caveat for record in logs.read(gemini)] == ["partial"]
    assert [record.tokens_caveat for record in logs.read(opencode)] == [None, "partial", None]


def test_an_old_copilot_log_has_its_spend_only_in_the_shutdown(copy):
    home = copy("copilot/errors")
    [file] = home.rglob("events.jsonl")
    events = [event for event in map(json.loads, file.read_text().splitlines()) if "usage_record" not in event["type"]]
    events[-1]["data"]["modelMetrics"] = {"m": {"usage": {"inputTokens": 9, "outputTokens": 2}}}
    file.write_text("".join(json.dumps(event) + "\n" for event in events))
    *prompts, process = logs.read(home)
    assert {(record.tokens, record.tokens_caveat) for record in prompts} == {(None, "partial")}
    assert (process.unprompted, four(process.tokens), process.tokens_caveat) == (True, [9, 2, 0, 0], "approximate")


def test_a_pi_prompt_after_a_kill_in_a_tool_loop_does_not_steer_it(copy):
    home = copy("pi/compact")
    [file] = home.rglob("*.jsonl")
    lines = file.read_text().splitlines(keepends=True)
    result = next(number for number, line in enumerate(lines) if '"toolResult"' in line)
    file.write_text("".join(lines[: result + 1] + lines[-2:]))
    assert [record.outcome for record in logs.read(home)] == ["completed", "unfinished", "completed"]


@pytest.mark.parametrize("name", LOGS)
def test_leaving_out_the_files_that_ended_before_a_time_changes_no_later_record(name, monkeypatch):
    """The recorded homes span seconds, so a file counts as old here if its last line is before the record."""
    home = str(LOGS[name].home)
    records = [record for record in logs.read(home) if record.started_at]
    ends = {str(file): max(TIME.findall(file.read_text()), default="~") for file in LOGS[name].home.rglob("*.jsonl")}
    for start in {record.started_at for record in records}:
        cut = f"{start - timedelta(milliseconds=1):%Y-%m-%dT%H:%M:%S.%f}"[:-3]
        monkeypatch.setattr(
            "turnmeter.logs._search.last_day", lambda path, cut=cut: "0" if ends.get(path, "~") < cut else "~"
        )
        later = {
            record for record in read_all([home], start.date()) if record.started_at and record.started_at >= start
        }
        assert later == {record for record in records if record.started_at >= start}


def test_opencodes_variable_may_name_any_file(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCODE_DB", shutil.copy(LOGS["opencode/subagent"].home / "opencode.db", f"{tmp_path}/mine"))
    assert total() == (bill("opencode/subagent"), True)
