import json
import os
import pty
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from corpus import LOGS, RECORDINGS, four
from helpers import spend, stored

from turnmeter import InvocationUsage, MeterState

COMMAND = [sys.executable, "-m", "turnmeter"]
PLAIN = RECORDINGS["claude/plain"]
LOST = InvocationUsage(
    harness="claude", outcome="unfinished", unprompted=True, tokens_caveat="partial", cost_caveat="partial"
)


def files_of(name):
    return [RECORDINGS[name].folder / stream["file"] for stream in RECORDINGS[name].streams]


RESUMED_UNDER_A_NEW_ID = {"codex/exec-fork", "claude/resume-once-v1.0.60"}  # so `--fresh` is not true of them all


def problems_in(err):
    return [line for line in err.splitlines() if "malformed tokens" not in line]


def records_in(out):
    return [InvocationUsage.model_validate_json(line) for line in out.splitlines()]


# A fork of `exec` has a new id, so it cannot share a flag with its source.
@pytest.mark.parametrize("name", sorted(RECORDINGS.keys() - RESUMED_UNDER_A_NEW_ID))
def test_it_knows_the_harness_and_prints_the_librarys_records(run, name):
    start = "--resumed" if RECORDINGS[name].streams[0]["resumed"] else "--fresh"
    status, out, err = run("--json", start, *files_of(name))
    assert (status, records_in(out), problems_in(err)) == (0, RECORDINGS[name].records(), [])
    status, out, err = run("--estimate", *files_of(name))
    assert (status, problems_in(err)) == (0, [])
    assert max(map(len, out.splitlines())) <= 80


def pretty(lines):
    return [json.dumps(json.loads(line), indent=2) for line in lines]


FORMS = {
    "crlf": lambda lines: "\r\n".join(lines),
    "cr": lambda lines: "\r".join(lines),
    "byte-order mark": lambda lines: "\N{BYTE ORDER MARK}" + "\n".join(lines),
    "blank lines": lambda lines: "\n  \n\n".join(["", *lines, ""]),
    "log lines": lambda lines: '\n[12:00] warn: {odd} "quote\n{"level":"info"}\n[1]\n'.join(["up", *lines, "bye"]),
    "pretty documents": lambda lines: "\n".join(pretty(lines)),
    "pretty array": lambda lines: json.dumps([*map(json.loads, lines)], indent=1).replace("\n", "\r\n"),
    "array of lines": lambda lines: "[\n" + ",\n".join(lines) + "\n]",
    "server-sent events": lambda lines: "".join(f"event: message\ndata: {line}\n\n" for line in lines),
    "a time in front": lambda lines: "".join(f"2026-01-01T00:00:00Z stdout F {line}\n" for line in lines),
    "one-line array": lambda lines: f"[{','.join(lines)}]",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["claude/sdk-turns", "codex/app-subagent-outlives", "acp/claude-clear"])
def test_a_file_as_people_save_it(run, name, form):
    assert run(FORMS[form](RECORDINGS[name].lines()).encode()) == run(*files_of(name)[:1])


def marks_its_start(recording):
    return recording.harness not in ("opencode", "kilo", "hermes") and recording.version not in ("2.1.81", "2.1.178")


@pytest.mark.parametrize(
    "name", [name for name, each in RECORDINGS.items() if each.streams[1:] and marks_its_start(each)]
)
def test_runs_appended_to_one_file(run, name):
    appended = b"".join("\N{BYTE ORDER MARK}".encode() + file.read_bytes() for file in files_of(name))
    assert run("--json", appended) == run("--json", *files_of(name))


def test_runs_of_different_harnesses_in_one_file(run):
    files = [files_of(name)[0] for name in ("codex/exec-resume", "acp/gemini-tools", "claude/json-single")]
    assert run("--json", b"".join(file.read_bytes() for file in files)) == run("--json", *files)


@pytest.mark.parametrize("cut", [lambda line: line[:-9], lambda line: "\n".join(pretty([line])[0].split("\n")[:5])])
def test_a_broken_message_flags_the_next_figure(run, cut):
    first, second = (
        json.dumps({"type": "result", "session_id": "s", "is_error": False, "uuid": str(n), "total_cost_usd": n})
        for n in (1, 3)
    )
    [record] = records_in(run("--json", "--fresh", f"{cut(first)}\n{second}".encode())[1])
    assert (record.cost, record.cost_caveat) == (3, "approximate")


@pytest.mark.parametrize(
    ("input", "cause"),
    [
        ("no-such-file", "no-such-file: No such file"),
        (b"", "is empty"),
        (b"\n \n", "is empty"),
        ("\n".join(PLAIN.lines()).encode("utf-16"), "not UTF-8"),
        (b'hello\n{"a": 1}', "no invocation"),
        (b'{"type": "result",}', "no invocation.*broken JSON"),
        (b'{\n "type": "result",', "cut off"),
        (b'{"timestamp":"t","type":"session_meta","payload":{}}', "no session made a request"),
        (b'{"harness":"h","outcome":"done","unprompted":false}', "a record is malformed.*outcome"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line(run, input, cause):
    status, out, err = run(input)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert re.search(cause, err)


def test_a_line_above_the_limit_keeps_the_rows_so_far(run):
    clean = files_of("claude/plain")[0].read_bytes()
    status, out, err = run("--json", clean + b"x" * (2**26 + 1))
    assert (status, "longer than the limit of 64 MiB" in err) == (1, True)
    assert records_in(out) == [*records_in(run("--json", clean)[1]), LOST]


@pytest.mark.parametrize("tail", [b'{"a":' * 10**6, b'{"text":"\xe2\x80', b'{\n "a": "' + b'\\"' * 200_000], ids=len)
def test_a_last_line_that_cannot_be_read_loses_no_row(run, tail):
    clean = files_of("claude/plain")[0].read_bytes()
    status, out, _ = run("--json", clean + tail)
    assert (status, records_in(out)) == (0, [*records_in(run("--json", clean)[1]), LOST])


def test_a_bad_file_does_not_stop_the_rest(run):
    status, out, err = run("--json", b"", "no-such-file", *files_of("claude/plain"))
    assert (status, out, err.count("\n")) == (1, run("--json", *files_of("claude/plain"))[1], 2)


@pytest.mark.parametrize(
    "flags",
    [
        ["--model", "m"],
        ["--fresh", "--resumed"],
        ["--since", "last week"],
        ["--since", "0d"],
        ["--since", "9999999999d"],
        ["--sort", "cost"],
        ["--markup", "nan"],
        ["--by", "day,hour"],
        ["--json", "--csv"],
        ["--since", "2026-02-02", "--until", "2026-02-01"],
    ],
)
def test_flags_that_do_not_go_together(run, flags):
    with pytest.raises(SystemExit, match="2"):
        run(*flags, "file")


def test_harness_overrides(run):
    assert "no invocation" in run("--harness", "codex", *files_of("claude/plain"))[2]
    assert "known ones are" in run("--harness", "cluade", "file")[2]


def result(**fields):
    return json.dumps({"type": "result", "total_cost_usd": 0, **fields}).encode()


def test_absent_is_not_zero(run):
    assert run("--fresh", result())[1].splitlines()[1].split() == ["1", "-", "completed", *"----", "$0.0000"]


def test_an_estimate_is_never_written_as_cost(run):
    line = json.loads(run("--json", "--estimate", "--model", "claude-sonnet-4-6", files_of("codex/exec-retry")[0])[1])
    assert ("cost" in line, line["estimate"].keys()) == (False, {"low", "high", "caveat", "flagged"})


def test_huge_figures_and_hostile_text_stay_within_the_table(run):
    counts = dict.fromkeys(("input_tokens", "output_tokens", "cache_read_input_tokens"), 2**63 - 1)
    hostile = result(session_id="\x1b[2J\x9b\N{RIGHT-TO-LEFT OVERRIDE}\n", usage=counts, total_cost_usd=1e18)
    for flags in ([], ["--json"]):
        out = run(*flags, hostile)[1]
        assert out.replace("\n", "").isprintable()
    assert max(map(len, run(hostile)[1].splitlines())) <= 80
    assert run("\x1b[2J")[2].startswith("turnmeter: \\x1b[2J: ")


def test_state_carries_baselines_from_run_to_run(run, tmp_path):
    state = tmp_path / "state.json"
    outs = [run("--json", "--fresh", "--state", state, file)[1] for file in files_of("codex/exec-context-exceeded")]
    assert records_in("".join(outs)) == RECORDINGS["codex/exec-context-exceeded"].records()
    assert [*tmp_path.iterdir()] == [state]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"harness": "cla', "Invalid JSON"),
        (b"\xff\xfe", "not UTF-8"),
        (b"{}", "harness"),
        (b'{"version": 2}', "version 1, not 2"),
        (b'{"version": 1, "harness": "codex", "sessions": {}}', "state of codex"),
    ],
)
def test_unusable_state_is_an_error_and_is_left_alone(run, tmp_path, content, cause):
    state = tmp_path / "state.json"
    state.write_bytes(content)
    status, out, err = run("--state", state, *files_of("claude/plain"))
    assert (status, out, err.count("\n"), cause in err, state.read_bytes()) == (1, "", 1, True, content)


def test_state_in_a_missing_folder_fails_before_any_input_is_read(run, tmp_path):
    assert run("--state", tmp_path / "no" / "state.json", *files_of("claude/plain"))[:2] == (1, "")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_rows_come_as_invocations_end_and_a_signal_saves_the_state(tmp_path, stop):
    state, pipe = tmp_path / "state.json", subprocess.PIPE
    with subprocess.Popen(
        [*COMMAND, "--json", "--state", state],
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it as ignored
    ) as process:
        process.stdin.write(result(session_id="s", total_cost_usd=0.5) + b"\n")
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["cost"] == 0.5
        process.send_signal(stop)
        assert (process.wait(30), process.stderr.read()) == (128 + stop, b"")
    assert MeterState.model_validate_json(state.read_text()).sessions["s"].cost == 0.5


def test_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, *files_of("claude/plain")], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_to_a_full_disk_is_one_error():
    with Path("/dev/full").open("wb") as full:
        command = [*COMMAND, *files_of("claude/plain")]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, env=os.environ | {"PYTHONUNBUFFERED": ""})
    assert (done.returncode, done.stderr) == (1, b"turnmeter: [Errno 28] No space left on device\n")


def test_the_state_is_saved_only_for_rows_that_were_written(run, tmp_path):
    state, (first, second, _) = tmp_path / "state.json", files_of("codex/exec-resume")
    run("--fresh", "--state", state, first)
    saved = state.read_bytes()
    for view in (["--json"], ["--by", "day"]):
        reading, writing = os.pipe()
        os.close(reading)
        assert subprocess.run([*COMMAND, *view, "--state", state, second], stdout=writing).returncode == 141
        os.close(writing)
        assert state.read_bytes() == saved


@pytest.mark.parametrize(("its_session", "caveat"), [(False, None), (True, "approximate")])
def test_two_commands_share_a_state_file(run, tmp_path, its_session, caveat):
    state, (first, second, third) = tmp_path / "state.json", files_of("codex/exec-resume")
    run("--fresh", "--state", state, first)
    with subprocess.Popen(
        [*COMMAND, "--json", "--state", state], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as slow:
        slow.stdin.write(files_of("codex/exec-retry")[0].read_bytes())
        slow.stdin.flush()
        slow.stdout.readline()  # By its first row it has loaded the state, which the other command now moves on.
        run("--state", state, second)
        slow.communicate((second if its_session else files_of("codex/exec-interrupt")[0]).read_bytes())
    [record] = records_in(run("--json", "--state", state, third)[1])
    assert (four(record.tokens), record.tokens_caveat) == (
        four(RECORDINGS["codex/exec-resume"].invocations[2]["billed"]),
        caveat,
    )


def test_files_out_of_order_give_no_bound(run):
    first, second, third = files_of("codex/exec-resume")
    total = next(row for row in run("--fresh", first, third, second)[1].splitlines() if " total " in row)
    assert total.split()[-1] == "~"


def test_it_reads_its_own_records_and_logs_but_no_log_from_a_pipe(run):
    status, out, err = run("--json", LOGS["claude/fork"].home, LOGS["codex/steer"].home)
    assert (status, err, len(records_in(out))) == (0, "", 7)
    assert run("--json", out.encode())[1] == out
    log = next(LOGS["codex/steer"].home.rglob("*.jsonl")).read_bytes()
    assert b"name its path" in subprocess.run(COMMAND, input=log, capture_output=True).stderr


WEEK = stored(
    spend(1, "claude-haiku-4-5", startedAt="2026-03-01T23:30:00Z", sessionId="a", cost=0.5),
    spend(1_000_000, "claude-haiku-4-5", startedAt="2026-03-02T01:00:00Z", sessionId="a", tokensCaveat="partial"),
    spend(2_000_000, sessionId="b"),
)


def report(*args, zone="UTC"):
    done = subprocess.run([*COMMAND, "--json", *args], input=WEEK, capture_output=True, env={**os.environ, "TZ": zone})
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr.decode()


def test_days_are_local_and_totals_keep_their_caveats():
    def days(zone):
        return [
            (row["day"], row["invocations"], row.get("tokensCaveat")) for row in report("--by", "day", zone=zone)[0]
        ]

    assert days("UTC") == [("2026-03-01", 1, None), ("2026-03-02", 1, "partial"), (None, 1, None)]
    assert days("EST5") == [("2026-03-01", 2, "partial"), (None, 1, None)]


def test_dates_are_inclusive_and_drop_no_record_without_a_time():
    for dates, inputs in (
        (["--since", "2026-03-02"], [1_000_000, 2_000_000]),
        (["--until", "2026-03-01"], [1, 2_000_000]),
    ):
        rows, err = report(*dates)
        assert ([row["tokens"]["input"] for row in rows], "1 with no time kept" in err) == (inputs, True)


def test_a_report_has_the_one_figure_to_bill(tmp_path):
    rates = tmp_path / "rates.json"
    rates.write_text('{"mine": {"input": 1, "output": 0}}')
    rows, _ = report("--by", "session", "--rates", str(rates), "--default-model", "mine")
    assert [(row["session"], row["charge"]) for row in rows] == [
        ("a", {"low": 1.5, "high": 1.5, "caveat": "partial", "flagged": 1.0}),
        ("b", {"low": 2.0, "high": 2.0}),
    ]


def test_rows_by_model_are_the_bill(run):
    rows = map(json.loads, run("--json", "--by", "model", LOGS["claude/one-shot"].home)[1].splitlines())
    requests = [request for invocation in LOGS["claude/one-shot"].invocations for request in invocation["requests"]]
    billed = {
        model: sum(each["output"] for each in requests if each["model"] == model)
        for model in {each["model"] for each in requests}
    }
    assert {row["model"]: row["tokens"]["output"] for row in rows} == billed


def test_without_the_extra_a_report_says_how_to_get_costs():
    code = "import sys; sys.modules['genai_prices'] = None; import turnmeter.cli as cli; cli.main(['--by', 'day'])"
    assert b"turnmeter[cli]" in subprocess.check_output([sys.executable, "-c", code], input=WEEK)


def test_progress_shows_only_on_a_terminal():
    def stderr_of(stream):
        with subprocess.Popen(
            [*COMMAND, "--by", "day"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=stream
        ) as process:
            process.stdin.write((WEEK + b"\n") * 1000)  # more than a pipe holds, so it is being read by now
            time.sleep(0.6)
            return process.communicate(WEEK)[1]

    ours, terminal = pty.openpty()
    stderr_of(terminal)
    assert b"invocations read" in os.read(ours, 10_000)
    os.close(ours)
    os.close(terminal)
    assert stderr_of(subprocess.PIPE) == b""


def test_the_state_file_may_be_empty_and_keeps_its_mode(run, tmp_path):
    state = tmp_path / "state.json"
    state.touch(0o600)
    assert run("--state", state, *files_of("claude/plain"))[0] == 0
    assert (state.stat().st_mode & 0o777, len(MeterState.model_validate_json(state.read_text()).sessions)) == (0o600, 1)


def test_a_kill_right_after_a_row_never_counts_it_again_as_exact(run, tmp_path):
    state, (first, second, third) = tmp_path / "state.json", files_of("codex/exec-resume")
    run("--fresh", "--state", state, first)
    with subprocess.Popen(
        [*COMMAND, "--json", "--state", state], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as live:
        live.stdin.write(second.read_bytes())
        live.stdin.flush()
        live.stdout.readline()
        live.kill()
    [record] = records_in(run("--json", "--state", state, third)[1])
    assert four(record.tokens) == four(RECORDINGS["codex/exec-resume"].invocations[2]["billed"])


def test_a_session_goes_on_after_hundreds_of_others(run):
    first, second, _ = (file.read_bytes() for file in files_of("codex/exec-resume"))
    thread = RECORDINGS["codex/exec-resume"].records()[0].session_id.encode()
    others = b"".join(first.replace(thread, b"other %d" % number) for number in range(300))
    *_, last = records_in(run("--json", "--fresh", first, others, second)[1])
    assert last == RECORDINGS["codex/exec-resume"].records()[1]


def test_a_record_that_is_in_several_inputs_counts_once(run):
    home, whole = LOGS["claude/fork"].home, files_of("claude/plain")[0].read_bytes()
    history = run("--json", home)[1]
    keyless = "".join(record.model_dump_json(exclude={"key"}) + "\n" for record in records_in(history))
    assert run("--json", (history * 2).encode(), home)[1] == history
    assert len(records_in(run("--json", keyless.encode(), home)[1])) == len(records_in(history))
    cut = "\n".join(PLAIN.lines()[: PLAIN.invocations[0]["ends"][0] - 1]).encode()
    outcomes = [record.outcome for record in records_in(run("--json", "--fresh", cut, whole)[1])]
    assert outcomes == ["completed"] * len(PLAIN.invocations)
