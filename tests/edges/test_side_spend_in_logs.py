"""Spend that lies outside a log's prompts or outside its file, and history whose own log is gone."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from corpus import LOGS, four
from made_up_logs import at, milliseconds, spend, write

from turnmeter import UsageTotal, logs
from turnmeter.logs._formats import FORMATS
from turnmeter.logs._search import Search


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(LOGS[name].home, tmp_path / "home")


def requests_in_log(name):
    requests = [request for invocation in LOGS[name].invocations for request in invocation["requests"]]
    return [request for request in requests if request.get("inLog")]


@pytest.mark.parametrize("name", [name for name in LOGS if requests_in_log(name)])
def test_side_requests_are_in_unprompted_records(name):
    total = UsageTotal.of(record for record in logs.read(LOGS[name].home) if record.unprompted)
    billed = [*map(sum, zip(*map(four, requests_in_log(name)), strict=True))]
    assert (four(total.tokens), total.tokens_exact) == (billed, True)


opened = []
sys.addaudithook(lambda event, arguments: opened and event == "open" and opened[-1].add(arguments[0]))


@pytest.mark.parametrize("name", LOGS)
def test_a_session_names_every_file_that_is_read_for_it(name):
    home, search = str(LOGS[name].home), Search(FORMATS)
    search.add(home)
    [format] = [format for format in FORMATS if search.logs[format.harness]]
    sessions = format.sessions(search.logs[format.harness], [home])
    opened.append(set())
    try:
        [*format.read(sessions)]
    finally:
        read = {str(path) for path in opened.pop() if str(path).startswith(home)}
    assert read
    assert read <= {path for session in sessions for log in session for path in (log.path, *log.side_files())}


@pytest.mark.parametrize(
    "name",
    ["claude/fork", "codex/app-fork-v0.98.0", "codex/legacy-history", "copilot/resume", "pi/resume", "qwen/resume"],
)
def test_a_fork_whose_source_is_gone_gives_no_exact_sum_below_its_history(name, copy):
    home = copy(name)
    assert "history" not in [record.invocation_id for record in logs.read(home)]
    source = LOGS[name].invocations[0]["session"]
    for path in [path for path in home.rglob("*.jsonl") if source in str(path)]:
        path.unlink()
    assert not UsageTotal.of(logs.read(home)).tokens_exact


@pytest.mark.parametrize("name", ["claude/subagent-continued", "codex/subagent-background", "gemini-cli/subagent"])
def test_a_subagent_whose_parent_is_gone_is_shared(name, copy):
    home, session = copy(name), LOGS[name].invocations[0]["session"]
    [parent] = [path for path in home.rglob("*.jsonl") if session in path.name or path.stem.endswith(session[:8])]
    parent.unlink()
    assert {(record.unprompted, record.tokens_caveat) for record in logs.read(home)} == {(True, "shared")}


@pytest.mark.parametrize(
    ("name", "folder", "settings"),
    [
        ("gemini-cli/turns", ".cache/.gemini", {}),
        ("pi/compact", "moved", {".pi/agent/settings.json": {"sessionDir": "~/moved"}}),
        ("qwen/subagent", "moved", {".qwen/settings.json": {"advanced": {"runtimeOutputDir": "~/moved"}}}),
    ],
)
def test_logs_are_found_where_a_setting_or_a_sandbox_puts_them(name, folder, settings, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(LOGS[name].home, tmp_path / folder)
    for path, content in settings.items():
        write(tmp_path / path, content)
    assert [*logs.read()] == [*logs.read(LOGS[name].home)]


# Copilot CLI


def test_a_copilot_rewind_with_no_database_is_absent_and_partial(copy):
    home = copy("copilot/tui-rewind-v1.0.102")
    whole = spend(home)
    (home / "session-store.db").unlink()
    assert spend(home) == [whole[0], *whole[3:], (None, "partial")]


def test_a_copilot_rewind_that_left_no_mark_is_read_from_the_database(copy):
    home = copy("copilot/tui-rewind-v1.0.102")
    whole = spend(home)
    [file] = home.rglob("events.jsonl")
    write(file, [event for event in map(json.loads, file.read_text().splitlines()) if event["type"] != "session.info"])
    assert spend(home) == whole


@pytest.mark.parametrize("name", ["copilot/tui-rewind-v1.0.102", "qwen/tui-fork-v0.24.4"])
def test_a_copy_that_lacks_the_side_files_takes_nothing_away(name, copy):
    backup = copy(name)
    for file in filter(Path.is_file, backup.iterdir()):
        file.unlink()
    assert spend(backup, LOGS[name].home) == spend(LOGS[name].home)


def test_a_damaged_copilot_database_is_named_and_the_events_are_still_read(copy, caplog):
    home = copy("copilot/tui-ask-v1.0.102")
    whole = spend(home)
    (home / "session-store.db").write_text("not a database, though it is long enough to look for a header in")
    assert sorted(spend(home), key=str) == sorted([*whole, (None, "partial")], key=str)
    assert "session-store.db' cannot be read" in caplog.text


def old_copilot(version, *processes):
    """A process is the output of each of its prompts, and its shutdown's counts."""
    events = [("session.start", {"sessionId": "s", "copilotVersion": version, "startTime": at(0)})]
    for outputs, (input, output) in processes:
        for tokens in outputs:
            events += [
                ("user.message", {}),
                ("assistant.turn_start", {}),
                ("assistant.message", {"outputTokens": tokens}),
            ]
        metrics = {"m": {"usage": {"inputTokens": input, "outputTokens": output}}}
        events += [("session.shutdown", {"modelMetrics": metrics}), ("session.resume", {})]
    return [{"type": kind, "data": data, "id": f"e{n}", "timestamp": at(n)} for n, (kind, data) in enumerate(events)]


@pytest.mark.parametrize(
    ("version", "second", "expected"),
    [
        ("1.0.14", ([400], (7000, 400)), [(5000, "approximate"), (7000, "approximate")]),
        ("1.0.63", ([400], (12_000, 700)), [(5000, None), (7000, None)]),
        ("1.0.63", ([100, 300], (12_000, 700)), [(5000, None), (None, "partial"), (None, "partial"), (7000, None)]),
    ],
)
def test_an_old_copilots_shutdowns_are_each_processes_own_or_run_on(version, second, expected, tmp_path):
    assert spend(write(tmp_path / "any-name.jsonl", old_copilot(version, ([300], (5000, 300)), second))) == expected


def test_rows_that_an_old_copilots_shutdown_holds_count_once(tmp_path):
    write(tmp_path / "session-state/s/events.jsonl", old_copilot("1.0.74", ([300], (5000, 300))))
    shutil.copy(LOGS["copilot/tui-rewind-v1.0.102"].home / "session-store.db", tmp_path)
    with closing(sqlite3.connect(tmp_path / "session-store.db")) as database, database:
        database.execute("UPDATE assistant_usage_events SET session_id = 's', created_at = ? WHERE id = 1", [at(3)])
    assert spend(tmp_path) == [(5000, None)]


# Qwen Code


def qwen(*lines):
    common = {"parentUuid": None, "sessionId": "s", "version": "0.24.4", "message": {"parts": []}}
    return [common | {"uuid": f"u{n}", "timestamp": at(n)} | line for n, line in enumerate(lines)]


def telemetry(kind="api_response", **event):
    return {"type": "system", "systemPayload": {"uiEvent": {"event.name": f"qwen-code.{kind}", "model": "m", **event}}}


def response(input, **more):
    return telemetry(input_token_count=input, output_token_count=0, **more)


def call(name):
    return {"type": "assistant", "message": {"parts": [{"functionCall": {"name": name, "id": "call_1"}}]}}


USER = {"type": "user"}


def test_a_qwen_background_task_and_its_notice_belong_to_the_prompt_that_launched_it(tmp_path):
    notice = USER | {"subtype": "notification", "message": {"parts": [{"text": "<task-id>general-call_1</task-id>"}]}}
    task = response(300, subagent_id="general-call_1")
    lines = qwen(USER, response(1), call("agent"), USER, response(20), task, notice, response(4000), USER, response(5))
    assert spend(write(tmp_path / "s.jsonl", lines)) == [(4301, None), (20, None), (5, None)]


@pytest.mark.parametrize(("version", "caveat"), [("0.12.6", None), ("0.24.4", "partial")])
def test_qwens_web_fetch_makes_a_request_that_newer_chats_lack(version, caveat, tmp_path):
    lines = qwen(USER, response(1), call("web_fetch") | {"version": version}, response(2))
    assert spend(write(tmp_path / "s.jsonl", lines)) == [(3, caveat)]


def test_an_abort_in_qwen_is_cancelled(tmp_path):
    lines = qwen(USER, response(1), telemetry("api_error", error_type="APIUserAbortError"))
    [record] = logs.read(write(tmp_path / "s.jsonl", lines))
    assert (record.outcome, record.tokens_caveat) == ("cancelled", "partial")


@pytest.mark.parametrize(
    ("requests", "input", "rest"), [(1, 130, []), (2, 130, [(30, None)]), (2, 100, []), (2, 60, [(None, "partial")])]
)
def test_qwens_saved_totals_add_only_the_requests_that_the_chat_lacks(requests, input, rest, tmp_path):
    write(tmp_path / "projects/p/chats/s.jsonl", qwen(USER, response(100), USER, response(7)))
    models = {"m": {"requests": requests, "inputTokens": input, "outputTokens": 0}}
    saved = {"sessionId": "s", "startTime": milliseconds(0), "timestamp": milliseconds(1.5), "models": models}
    write(tmp_path / "usage_record.jsonl", [saved, saved])
    assert spend(tmp_path) == [(100, None), (7, None), *rest]


# Pi

STEM = "sessions/--app--/2026-11-03T09-00-00-000Z_parent"


def pi(second, **message):
    entry = {"type": "message", "id": f"e{second}", "parentId": None, "timestamp": at(second)}
    return entry | {"message": message | {"timestamp": milliseconds(second)}}


def pi_usage(input):
    return {"input": input, "output": 0, "cacheRead": 0, "cacheWrite": 0}


def pi_turn(second, input, *results):
    answer = pi(second + 1, role="assistant", responseId=f"r{second}", usage=pi_usage(input), stopReason="stop")
    return [pi(second, role="user"), answer, *(pi(second + 5, role="toolResult", **result) for result in results)]


def pi_file(home, name, second, *entries, **header):
    header |= {"type": "session", "id": Path(name).name.rpartition("_")[2], "timestamp": at(second)}
    return write(home / f"{name}.jsonl", [header, *entries])


def pi_run(name, input):
    return {"sessionFile": f"C:\\another\\home/{STEM}/{name}/session.jsonl", "usage": pi_usage(input)}


@pytest.mark.parametrize("kept", ["ab", "a", ""])
def test_pis_subagents_count_once_whichever_of_their_files_are_left(kept, tmp_path):
    result = {
        "toolName": "subagent",
        "usage": pi_usage(4300),
        "details": {"results": [pi_run("a", 300), pi_run("b", 4000)]},
    }
    parent = pi_file(tmp_path, STEM, 0, *pi_turn(1, 1, result), *pi_turn(20, 20))
    for name in kept:
        second, input = {"a": (3, 300), "b": (4, 4000)}[name]
        pi_file(tmp_path, f"{STEM}/{name}/session", second, *pi_turn(second, input), parentSession=str(parent))
    assert spend(tmp_path) == spend(parent) == [(4301, None), (20, None)]


def test_pis_background_subagent_belongs_to_the_prompt_that_started_it(tmp_path, caplog):
    waited = {
        "toolName": "bg_wait",
        "usage": pi_usage(300),
        "details": {"completions": [{"results": [pi_run("a", 300)]}]},
    }
    first = pi_turn(1, 1, {"toolName": "subagent"})
    parent = pi_file(tmp_path, STEM, 0, *first, *pi_turn(20, 20, waited))
    assert spend(tmp_path) == [(1, "partial"), (320, None)]
    pi_file(tmp_path, f"{STEM}/a/session", 7, *first, *pi_turn(8, 300), parentSession=str(parent))
    write(parent.parent / "subagent-artifacts/a_transcript.jsonl", [{"recordType": "message"}])
    assert (spend(tmp_path), caplog.messages) == ([(301, None), (20, None)], [])
    parent.unlink()
    assert spend(tmp_path) == [(300, "shared")]


def test_pis_first_format_has_no_ids(tmp_path):
    entries = [
        {"type": "message", "timestamp": each["timestamp"], "message": each["message"]} for each in pi_turn(1, 9)
    ]
    source = pi_file(tmp_path, STEM, 2, *entries)
    pi_file(tmp_path, f"{STEM}2", 30, *entries, branchedFrom=str(source))
    assert spend(tmp_path) == [(9, None)]


# Gemini CLI

CHAT = "tmp/app/chats/session-2026-11-03T09-00-s"


def gemini(second, kind="user", content="go", **more):
    return {"id": f"m{second}", "timestamp": at(second), "type": kind, "content": content, **more}


def answer(second, input, tool=None, status="success"):
    tokens = input and {"input": input, "output": 0, "cached": 0, "thoughts": 0, "tool": 0}
    calls = [{"name": tool, "status": status, "timestamp": at(second + 10)}] if tool else []
    return gemini(second, "gemini", "", tokens=tokens, toolCalls=calls)


def chat(second, *messages, session="s", **more):
    return {"sessionId": session, "projectHash": "ab", "startTime": at(second), "messages": [*messages], **more}


CANCEL = gemini(30, "info", "Request cancelled.")


@pytest.mark.parametrize(
    ("messages", "outcome", "caveat"),
    [
        ([answer(2, 4, "read_file"), answer(20, 5)], "completed", None),
        ([answer(2, 4, "google_web_search"), answer(20, 5)], "completed", "partial"),
        ([answer(2, 4, "cli_help"), answer(20, 5)], "completed", "partial"),
        ([answer(2, 9, "read_file")], "unfinished", "partial"),
        ([answer(2, 9, "read_file"), CANCEL], "cancelled", "partial"),
        ([answer(2, 9, "read_file", "cancelled"), CANCEL], "cancelled", None),
        ([answer(2, 9), CANCEL, answer(31, None, "read_file", "cancelled")], "cancelled", None),
        ([answer(2, 9, "read_file"), gemini(20, "error", "[API Error: fetch failed]")], "failed", "partial"),
        ([answer(2, 9), gemini(20, "error", "Unknown command")], "completed", None),
    ],
)
def test_how_a_gemini_prompt_ends_and_whether_it_is_whole(messages, outcome, caveat, tmp_path):
    [record] = logs.read(write(tmp_path / f"{CHAT}.json", chat(0, gemini(1), *messages)))
    assert (record.tokens.input, record.outcome, record.tokens_caveat) == (9, outcome, caveat)


@pytest.mark.parametrize(
    ("file", "header"),
    [
        (f"{CHAT}2.json", {}),
        (f"{CHAT}2.json", {"kind": "subagent"}),
        ("tmp/app/chats/s/child.json", {"kind": "subagent", "session": "child"}),
    ],
)
def test_gemini_subagents_of_older_versions_are_in_their_prompts(file, header, tmp_path):
    write(
        tmp_path / f"{CHAT}.json",
        chat(0, gemini(1), answer(2, 1, "cli_help"), answer(20, 20), gemini(40), answer(41, 5)),
    )
    write(tmp_path / file, chat(3, gemini(3), answer(4, 300), **header))
    assert spend(tmp_path) == [(321, None), (5, None)]


@pytest.mark.parametrize(("state", "caveat"), [("completed", None), ("error", "partial"), ("cancelled", "partial")])
def test_a_gemini_subagent_that_broke_off_may_have_lost_a_response(state, caveat, tmp_path):
    call = answer(2, 1, "invoke_agent")
    call["toolCalls"][0] |= {"agentId": "child", "resultDisplay": {"isSubagentProgress": True, "state": state}}
    write(tmp_path / f"{CHAT}.json", chat(0, gemini(1), call, answer(20, 20)))
    write(tmp_path / "tmp/app/chats/s/child.json", chat(3, gemini(3), answer(4, 300), kind="subagent", session="child"))
    assert spend(tmp_path) == [(321, caveat)]


@pytest.mark.parametrize(("ending", "caveat"), [([answer(20, 20)], None), ([], "partial")])
def test_an_unmarked_gemini_subagent_is_not_doubled_as_exact_beside_a_history(ending, caveat, tmp_path, run):
    def report(*inputs):
        records = map(json.loads, run("--json", *inputs)[1].splitlines())
        return [(record["tokens"]["input"], record.get("tokensCaveat")) for record in records]

    home = tmp_path / "home"
    main = [gemini(1), answer(2, 1, "cli_help"), *ending, gemini(21), answer(22, 5)]
    parent = write(home / f"{CHAT}.json", chat(0, *main))
    write(home / f"{CHAT}2.json", chat(3, gemini(3), answer(4, 300)))
    (home / "tmp/app/.project_root").write_text("/app")
    first = (301 + 20 * len(ending), caveat)
    history = run("--json", home)[1].encode()
    assert report(history) == report(history, home) == [first, (5, None)]
    parent.unlink()
    longer = history + run("--json", home)[1].encode()
    assert set(report(history, home)) == set(report(longer)) == {first, (300, "shared"), (5, None)}
    assert (300, "shared") in report(longer.replace(b',"project":"/app"', b""))


def test_a_later_file_of_a_gemini_session_is_no_subagent(tmp_path):
    write(tmp_path / f"{CHAT}.json", chat(0, gemini(1), answer(2, 1)))
    write(tmp_path / f"{CHAT}2.json", chat(30, gemini(31), answer(32, 20)))
    assert spend(tmp_path) == [(1, None), (20, None)]


def test_what_gemini_imports_counts_in_its_source(tmp_path):
    first = [gemini(1), answer(2, 5000)]
    source = write(tmp_path / f"{CHAT}.jsonl", [chat(0), *first])
    imported = [chat(60, session="t"), gemini(60, "info", id="import-1"), *first, gemini(61), answer(62, 70)]
    write(source.with_name("session-1797000000060-t.jsonl"), imported)
    assert spend(tmp_path) == [(5000, None), (70, None)]
    source.unlink()
    assert spend(tmp_path) == [(70, None), (None, "partial")]
