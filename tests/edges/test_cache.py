"""The command's cache never changes a figure. Each report is held against `logs.read`, which has no cache."""

import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from itertools import count

import pytest
from corpus import LOGS
from log_lines import answered, asked, in_agent, tool_result, write

from turnmeter import InvocationUsage, logs
from turnmeter.cli import _cache

FOLDERS = {
    "claude": ".claude",
    "codex": ".codex",
    "opencode": ".local/share/opencode",
    "pi": ".pi/agent",
    "copilot": ".copilot",
    "qwen": ".qwen",
    "gemini-cli": ".gemini",
}
ONE_OF_EACH = ["claude/fork", "codex/subagent-forked", *(f"{name}/compact" for name in [*FOLDERS][2:])]
_past = count(1_700_000_000)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def report(run, home):
    """Checks that the command's records are those of `logs.read`, and returns its warnings."""

    def report(*options):
        _, out, err = run("--logs", "--json", *options)
        assert in_order(map(InvocationUsage.model_validate_json, out.splitlines())) == in_order(logs.read())
        return err

    return report


@pytest.fixture
def sessions_read(monkeypatch):
    read, read_files = [], _cache._read_files

    def spy(format, sessions):
        read.extend(session[0].session for session in sessions)
        return read_files(format, sessions)

    monkeypatch.setattr(_cache, "_read_files", spy)
    return read


def in_order(records):
    return sorted(record.model_dump_json() for record in records)


def at_rest(path):
    """The cache keeps nothing of a file that was written just now."""
    os.utime(path, (next(_past),) * 2)
    return path


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return at_rest(path)


def install(name, home):
    folder = shutil.copytree(LOGS[name].home, home / FOLDERS[name.partition("/")[0]])
    return [at_rest(path) for path in sorted(folder.rglob("*")) if path.is_file()]


def entries(home):
    return sorted(home.glob(".cache/turnmeter/sessions/*"))


def session(home, name, lines, agent=None):
    file = f"{name}/subagents/agent-{agent}.jsonl" if agent else f"{name}.jsonl"
    return at_rest(write(home / ".claude/projects/p" / file, [line | {"sessionId": name} for line in lines]))


def change_something(rng, originals, home):
    path = rng.choice([*originals])
    whole = originals[path]
    cut = rng.randrange(len(whole) + 1)
    match rng.choice(["grow", "grow", "restore", "restore", "delete", "cut", "copy", "damage the cache"]):
        case "grow":
            save(path, whole[: whole.rfind(b"\n", 0, cut) + 1])
        case "restore":
            save(path, whole)
        case "delete":
            path.unlink(missing_ok=True)
        case "cut":
            save(path, whole[:cut])
        case "copy":
            save(path.parent.with_name("backup") / path.name, whole[: whole.rfind(b"\n", 0, cut) + 1])
        case "damage the cache" if entries(home):
            entry = rng.choice(entries(home))
            entry.write_bytes(entry.read_bytes()[:cut].replace(b'"output":', b'"output":1'))


@pytest.mark.parametrize("name", LOGS)
def test_a_cached_report_equals_a_fresh_one_through_random_changes(name, home, report):
    originals = {path: path.read_bytes() for path in install(name, home)}
    rng = random.Random(name)
    report()
    for _ in range(2 * len(originals) + 2):
        change_something(rng, originals, home)
        report()


@pytest.mark.parametrize("seed", range(10))
def test_it_does_so_through_forks_late_subagents_and_cleared_sessions(seed, home, report):
    rng, clock = random.Random(seed), count(step=10)
    sessions, running = {"s0": []}, []
    for step in range(1, 16):
        name, now = rng.choice([*sessions]), next(clock)
        lines = sessions[name]
        match rng.choice(["launch", "launch", "notice", "subagent", "fork", "marked fork", "new"]):
            case "launch":
                running.append(f"a{step}")
                lines += [asked(now), answered(now + 1, step, 1), tool_result(now + 2, agentId=running[-1])]
            case "notice" if running:
                words = f"<task-notification><task-id>{rng.choice(running)}</task-id>"
                lines += [asked(now) | {"message": {"content": words}}, answered(now + 1, step, 2)]
            case "subagent" if running:
                agent = rng.choice(running)
                session(home, name, in_agent(agent, [asked(now), answered(now + 1, step, 3)]), agent)
            case "fork":
                name, lines = f"s{step}", [*lines, asked(now), answered(now + 1, step, 4)]
            case "marked fork":
                copies = [line | {"forkedFrom": {"sessionId": name}} for line in lines]
                name, lines = f"s{step}", [*copies, asked(now), answered(now + 1, step, 5)]
            case _:
                name, lines = f"s{step}", [asked(now), answered(now + 1, step, 6)]
        sessions[name] = lines
        session(home, name, lines)
        report()


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_an_unchanged_session_is_not_read_again_until_a_new_release(name, home, report, sessions_read, monkeypatch):
    install(name, home)
    report()
    first = [*sessions_read]
    report()
    assert sessions_read == first != []
    monkeypatch.setattr(_cache, "_stamps_of_the_code", lambda: [_cache._Stamp(size=1)])
    report()
    assert sessions_read == first * 2


def test_only_the_session_that_has_grown_is_read_again(home, report, sessions_read):
    lines = [asked(0), answered(1, 10, 1)]
    session(home, "grows", lines)
    session(home, "rests", [asked(2), answered(3, 20, 2)])
    report()
    sessions_read.clear()
    session(home, "grows", [*lines, asked(4), answered(5, 30, 3)])
    report()
    assert sessions_read == ["grows"]


def test_a_file_that_is_replaced_with_its_size_and_date_is_read_again(home, report):
    path = session(home, "s", [asked(0), answered(1, 1111, 1)])
    report()
    before = path.stat()
    save(home / "other", path.read_bytes().replace(b"1111", b"2222")).replace(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    report()


def test_rows_that_are_only_in_a_databases_write_ahead_log_count(home, run, report):
    install("copilot/tui-rewind-v1.0.102", home)
    store = home / ".copilot/session-store.db"
    with closing(sqlite3.connect(store, isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        at_rest(store)
        reports = set()
        for _ in range(2):
            database.execute("UPDATE assistant_usage_events SET output_tokens = output_tokens + 1 WHERE turn_index = 1")
            at_rest(home / ".copilot/session-store.db-wal")
            report()
            reports.add(run("--logs", "--json"))
    assert (len(reports), len(entries(home))) == (2, 1)


def test_a_file_that_was_written_just_now_is_not_kept(home, report, monkeypatch):
    monkeypatch.setattr(_cache, "_AT_REST_AFTER", 600)
    session(home, "s", [asked(0), answered(1, 10, 1)]).touch()
    report()
    assert entries(home) == []


def test_two_commands_at_once(home, report, sessions_read):
    for name in ONE_OF_EACH:
        install(name, home)
    line = [sys.executable, "-m", "turnmeter", "--logs", "--json"]
    commands = [subprocess.Popen(line, stdout=subprocess.PIPE) for _ in range(2)]
    for printed in [command.communicate()[0] for command in commands]:
        assert in_order(map(InvocationUsage.model_validate_json, printed.splitlines())) == in_order(logs.read())
    assert (report(), sessions_read) == ("", [])


def test_it_is_private_and_holds_no_text(home, report):
    session(home, "s", [asked(0) | {"message": {"content": "a secret"}}, answered(1, 10, 1)])
    report()
    [entry] = entries(home)
    assert (entry.parent.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)
    assert b"secret" not in entry.read_bytes()


def test_an_entry_is_deleted_after_30_days_without_use(home, report):
    gone = session(home, "gone", [asked(0), answered(1, 10, 1)])
    session(home, "stays", [asked(2), answered(3, 20, 2)])
    report()
    for entry in entries(home):
        os.utime(entry, (time.time() - 31 * 24 * 3600,) * 2)
    gone.unlink()
    session(home, "new", [asked(4), answered(5, 30, 3)])
    report()
    kept = [json.loads(entry.read_bytes().splitlines()[1])[0][0]["sessionId"] for entry in entries(home)]
    assert sorted(kept) == ["new", "stays"]


def test_a_cache_that_cannot_be_written_is_no_error(home, report):
    install("claude/one-shot", home)
    (home / ".cache").touch()
    assert report() == ""


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_full_disk_leaves_no_draft_behind(home):
    install("claude/one-shot", home)
    command = ["sh", "-c", 'ulimit -f 0 && exec "$@"', "sh", sys.executable, "-B", "-m", "turnmeter", "--logs"]
    done = subprocess.run(command, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert [*(home / ".cache/turnmeter/sessions").iterdir()] == []


def test_damage_is_named_once_in_every_run(home, report):
    lines = [asked(0), answered(1, 10, 1)]
    session(home, "fork", [*lines, asked(2), answered(3, 20, 2)])
    source = session(home, "source", lines)
    save(source, source.read_bytes() + b'{"type')
    assert [report().count("is read in part") for _ in range(2)] == [1, 1]


def test_only_a_report_on_the_default_folders_writes_it(home, run, report, monkeypatch):
    install("claude/one-shot", home)
    report("--no-cache")
    run(home / ".claude")
    assert [path.name for path in home.iterdir()] == [".claude"]
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "elsewhere"))
    report()
    assert sorted(path.name for path in home.iterdir()) == [".claude", "elsewhere"]
