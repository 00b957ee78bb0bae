import json
import os
import re
import signal
import subprocess
import sys

import pytest
from corpus import RECORDINGS

from turnmeter import InvocationUsage, MeterState
from turnmeter.cli import main

COMMAND = [sys.executable, "-m", "turnmeter"]
BUFFERED = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
PLAIN = RECORDINGS["claude/plain"]


def files_of(name):
    return [RECORDINGS[name].folder / stream["file"] for stream in RECORDINGS[name].streams]


@pytest.fixture
def run(capsys, tmp_path):
    """Runs the command. Bytes among the arguments stand for a file that holds them."""

    def run(*args):
        args = list(args)
        for index, arg in enumerate(args):
            if isinstance(arg, bytes):
                args[index] = tmp_path / f"input{index}"
                args[index].write_bytes(arg)
        return main([*map(str, args)]), *capsys.readouterr()

    return run


def records_in(out):
    return [InvocationUsage.model_validate_json(line) for line in out.splitlines()]


# A fork of `exec` has a new id, so it cannot share a flag with its source.
@pytest.mark.parametrize("name", sorted(RECORDINGS.keys() - {"codex/exec-fork"}))
def test_it_knows_the_harness_and_prints_the_librarys_records(run, name):
    start = "--resumed" if RECORDINGS[name].streams[0]["resumed"] else "--fresh"
    status, out, err = run("--json", start, *files_of(name))
    assert (status, records_in(out), err) == (0, RECORDINGS[name].records(), "")
    status, out, err = run("--estimate", *files_of(name))
    assert (status, err) == (0, "")
    assert max(map(len, out.splitlines())) <= 100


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
    "one-line array": lambda lines: f"[{','.join(lines)}]",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["claude/sdk-turns", "codex/app-subagent-outlives", "acp/claude-clear"])
def test_a_file_as_people_save_it(run, name, form):
    assert run(FORMS[form](RECORDINGS[name].lines()).encode()) == run(*files_of(name))


@pytest.mark.parametrize("name", [name for name, recording in RECORDINGS.items() if len(recording.streams) > 1])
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
    assert (record.cost, record.cost_caveat) == (3, "shared")


@pytest.mark.parametrize(
    ("input", "cause"),
    [
        ("no-such-file", "no-such-file: No such file"),
        (".", "Is a directory"),
        (b"", "is empty"),
        (b"\n \n", "is empty"),
        ("\n".join(PLAIN.lines()).encode("utf-16"), "line 1 is not UTF-8"),
        (b'hello\n{"a": 1}', "no invocation"),
        (b'{"type": "result",}', "no invocation.*broken JSON"),
        (b'{\n "type": "result",', "line 1 is cut off"),
        (b'{"type":"queue-operation"}\n{"parentUuid":null,"sessionId":"s","type":"user"}', "transcript.*stream-json"),
        (b'{"timestamp":"t","type":"session_meta","payload":{}}', "rollout.*codex exec --json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line(run, input, cause):
    status, out, err = run(input)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert re.search(cause, err)


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        (lambda: b"x" * (2**26 + 1), "longer than the limit of 64 MiB"),
        (lambda: b"[\n" + (b'"' + b"x" * 2**20 + b'",\n') * 65, "longer than the limit of 64 MiB"),
        (lambda: b'{"a":' * 10**6, "nested too deeply"),
    ],
)
def test_limits_keep_the_rows_so_far(run, tail, cause):
    clean = files_of("claude/plain")[0].read_bytes()
    status, out, err = run(clean + tail())
    assert (status, out, cause in err) == (1, run(clean)[1], True)


@pytest.mark.parametrize("flags", [["--model", "m"], ["--fresh", "--resumed"]])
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


def test_bounds_are_marked_and_explained(run):
    rows = run("--estimate", "--model", "gpt-5.5", *files_of("codex/exec-failed"))[1].splitlines()
    assert [row.split()[3] for row in rows[1:6:2]] == ["<=1,102", "-", "<=2,626"]
    assert rows[7].split()[:2] == ["total", "~3,728"]
    assert [row.partition(":")[0] for row in rows[9:] if ":" in row and row[0] != " "] == ["partial", "shared"]
    assert "--model" in run("--estimate", *files_of("codex/exec-failed"))[1]


def test_an_estimate_is_never_written_as_cost(run):
    line = json.loads(run("--json", "--estimate", "--model", "claude-sonnet-4-6", files_of("codex/exec-retry")[0])[1])
    assert ("cost" in line, line["estimate"].keys()) == (False, {"low", "high", "caveat"})


def test_huge_figures_and_hostile_text_stay_within_the_table(run):
    counts = dict.fromkeys(("input_tokens", "output_tokens", "cache_read_input_tokens"), 2**63 - 1)
    hostile = result(session_id="\x1b[2J\x9b\N{RIGHT-TO-LEFT OVERRIDE}\n", usage=counts, total_cost_usd=1e18)
    for flags in ([], ["--json"]):
        out = run(*flags, hostile)[1]
        assert out.isascii() and out.replace("\n", "").isprintable()
    assert max(map(len, run(hostile)[1].splitlines())) <= 100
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
        (b"", "Invalid JSON"),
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
        env=BUFFERED,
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
    done = subprocess.run([*COMMAND, *files_of("claude/plain")], stdout=writing, stderr=subprocess.PIPE, env=BUFFERED)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
