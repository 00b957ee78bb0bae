"""A history, streams and logs together: no spend is doubled or lost as exact."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from corpus import LOGS, RECORDINGS, Pair, four
from helpers import spend, stored
from log_lines import answered, asked, at, in_agent, tool_result, write

from turnmeter import InvocationUsage, logs
from turnmeter._values.sums import Tally

PAIRS = [Pair(folder) for folder in sorted(Path(__file__).parents[1].glob("pairs/*/*"))]
GROWING = [name for name in LOGS if not name.startswith("opencode/")]
THREE = [stored(spend(1000 * number, key=f"h:{number}")) + b"\n" for number in (1, 2, 3)]


@pytest.fixture
def total(run):
    """The sum of all four counts that the command reports, and its caveat."""

    def total(*args):
        return sum_of(map(InvocationUsage.model_validate_json, run("--json", *args)[1].splitlines()))

    return total


def sum_of(records):
    tally = Tally()
    for record in records:
        tally.add(record)
    return tally.tokens and tally.tokens.total, tally.tokens_caveat


def history_of(home):
    return "".join(record.model_dump_json() + "\n" for record in logs.read(home)).encode()


def time_of(line):
    return json.loads(line).get("timestamp")


@pytest.mark.parametrize("name", GROWING)
def test_a_history_that_was_saved_at_any_moment_changes_no_figure(name, tmp_path, run):
    home = shutil.copytree(LOGS[name].home, tmp_path / "home", ignore=shutil.ignore_patterns("*.db", "usage_record*"))
    files = {
        path: path.read_bytes().splitlines(keepends=True) for path in home.rglob("*.jsonl*") if path.suffix != ".zst"
    }
    moments = sorted({time_of(line) for lines in files.values() for line in lines} - {None})
    history = b""
    for moment in moments[:: len(moments) // 12 + 1]:
        for path, lines in files.items():
            written = [number for number, line in enumerate(lines, 1) if time_of(line) and time_of(line) <= moment]
            path.write_bytes(b"".join(lines[: max(written, default=0)]))
        history += history_of(home)
    for path, lines in files.items():
        path.write_bytes(b"".join(lines))

    def with_tokens(*inputs):
        return sorted(line for line in run("--json", *inputs)[1].splitlines() if '"tokens"' in line)

    assert with_tokens(history, home) == with_tokens(history + history_of(home)) == with_tokens(home)
    shrunk = run("--json", history)[1].encode()
    assert with_tokens(shrunk, home) == with_tokens(home)


def test_a_prompt_that_was_saved_while_it_waited_gives_way(tmp_path, total):
    lines = [asked(0), {"type": "api-request", "id": "r", "timestamp": at(0)}, answered(1, 100, 0, requestRef="r")]
    history = history_of(write(tmp_path / "s1.jsonl", lines[:-1]))
    assert total(history) == (None, "partial")
    assert total(history, write(tmp_path / "s1.jsonl", lines)) == (100, None)


@pytest.mark.parametrize("deleted", ["s1.jsonl", "s1/subagents/agent-a.jsonl"])
def test_a_subagent_is_not_doubled_as_exact_once_a_file_is_deleted(deleted, tmp_path, total):
    usage = {"inputTokens": 530, "outputTokens": 0, "cacheReadInputTokens": 0, "cacheCreationInputTokens": 0}
    totals = {"type": "cost-state", "totalCostUSD": 1, "modelUsage": {"claude-opus-4-6": usage | {"costUSD": 1}}}
    main = [asked(0), answered(1, 10, 0, tool="Agent"), tool_result(4, agentId="a"), answered(5, 20, 0), totals]
    home = tmp_path / "home"
    write(home / "s1.jsonl", main)
    write(home / "s1/subagents/agent-a.jsonl", in_agent("a", [asked(2), answered(3, 500, 0)]))
    history = history_of(home)
    assert total(history, home) == (530, None)
    (home / deleted).unlink()
    assert total(history, home) == total(history + history_of(home)) == (1030, "shared")


def test_a_prompt_that_its_log_now_shows_as_smaller_is_an_upper_bound(total):
    small, large = (spend(input, sessionId="s", key="h:1", project="/app") for input in (100, 150))
    assert total(stored(small, large, small, large)) == (150, None)
    assert total(stored(large, small)) == (150, "shared")


@pytest.mark.parametrize(("saved_lines", "caveat"), [(None, None), ("session.usage_record", "approximate")])
def test_a_copilot_prompt_that_was_saved_and_then_rewound(saved_lines, caveat, tmp_path, total):
    log = LOGS["copilot/tui-rewind-v1.0.102"]
    billed = sum(sum(four(invocation["billed"])) for invocation in log.invocations)
    home = shutil.copytree(log.home, tmp_path / "home", ignore=shutil.ignore_patterns("*.db"))
    [file] = home.rglob("events.jsonl")
    events = [event for event in map(json.loads, file.read_text().splitlines()) if event["type"] != "session.info"]
    kinds = [event["type"] for event in events]
    second_prompt = kinds.index("user.message", kinds.index("user.message") + 1)
    write(file, events[: saved_lines and kinds.index(saved_lines, second_prompt) + 1])
    history = history_of(home)
    write(file, events[:second_prompt])
    shutil.copy(log.home / "session-store.db", home)
    for tokens, found in (total(history, home), total(history + history_of(home))):
        assert (found, tokens == billed) == (caveat, caveat is None)


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.name)
def test_a_session_as_a_stream_and_a_log_is_not_doubled_as_exact(pair, run, total):
    streams = ["--fresh", *(pair.folder / stream["file"] for stream in pair.streams)]
    logged, _ = total(pair.home)
    both = total(*streams, pair.home)
    assert both[0] == logged or (both[0] > logged and both[1] in ("shared", "approximate"))
    assert total(run("--json", *streams)[1].encode() + history_of(pair.home)) == both
    one_input = b"".join(path.read_bytes() for path in streams[1:]) + history_of(pair.home)
    tokens, caveat = total("--fresh", one_input)
    assert tokens <= logged or caveat in ("shared", "approximate")


def test_a_streams_record_with_no_key_is_known_by_its_counts(run):
    logged = spend(5, sessionId="s", key="h:1", project="/app", startedAt=at(0))
    [record] = map(json.loads, run("--json", stored(spend(5, sessionId="s", cost=2), logged))[1].splitlines())
    assert (record["key"], record["project"], record["cost"], "tokensCaveat" in record) == ("h:1", "/app", 2, False)


def test_a_record_with_no_key_that_was_appended_twice_is_an_upper_bound(total):
    assert total(stored(*[spend(5, sessionId="s")] * 2)) == (10, "shared")


def test_an_append_that_was_cut_anywhere_loses_only_its_own_record(run, total):
    first, second, third = THREE
    for cut in range(1, len(second) - 1):
        assert total(first + second[:cut] + third) == (4000, "partial")
    assert total(first + second[:-1] + third) == (6000, None)
    status, _, err = run(first + second[:60] + third)
    assert (status, err.endswith(": line 2: it is broken JSON\n")) == (1, True)


@pytest.mark.parametrize(
    "damage",
    [THREE[1][:30] + b"\n", THREE[1].replace(b"completed", b"done"), THREE[1].decode().encode("utf-16") + b"\n"],
)
def test_a_history_is_read_on_after_a_damaged_line(damage, run, total):
    assert total(THREE[0] + damage + THREE[2]) == (4000, "partial")
    assert run(THREE[0] + damage + THREE[2])[0] == 1


@pytest.mark.parametrize(("field", "expected"), [("outcome", (6000, None)), ("harness", (4000, "partial"))])
def test_a_record_that_lacks_a_field_is_not_passed_over(field, expected, total):
    assert total(THREE[0] + THREE[1].replace(field.encode(), b"other") + THREE[2]) == expected


@pytest.mark.parametrize("name", ["history.jsonl", "history.jsonl.gz"])
def test_a_history_may_be_gzipped_or_in_a_folder(name, tmp_path, run, total):
    path = tmp_path / name
    path.write_bytes(b"".join(map(gzip.compress, THREE) if name.endswith(".gz") else THREE))
    assert total(path) == total(tmp_path) == total(tmp_path, path) == (6000, None)
    assert run(tmp_path)[::2] == (0, "")
    path.write_bytes(path.read_bytes()[:-40])
    assert total(path) == total(tmp_path) == (3000, "partial")
    assert run(path)[0] == run(tmp_path)[0] == 1


def test_a_gzipped_history_says_how_far_it_was_read(tmp_path, run, total):
    first, second, third = map(gzip.compress, THREE)
    path = tmp_path / "history.jsonl.gz"
    path.write_bytes(first + second[:10] + third)
    assert total(path) == (1000, "partial")
    assert "the history cannot be read beyond line 1: " in run(path)[2]


def test_a_history_is_shown_as_its_logs_were(run):
    home = LOGS["claude/fork"].home
    assert run(history_of(home)) == run(home)


def test_a_sum_takes_the_better_copy_in_one_stream(run):
    init = {"type": "system", "subtype": "init", "reasoning_effort": "none", "session_id": "s"}
    prompt = {"type": "message", "role": "user", "id": "m", "session_id": "s"}
    end = {"type": "completion", "session_id": "s", "usage": {"input_tokens": 3000, "output_tokens": 0}}
    cut_and_delivered_again = "\n".join(map(json.dumps, [init, prompt, init, prompt, end])).encode()
    row = json.loads(run("--json", "--fresh", "--by", "harness", cut_and_delivered_again)[1])
    assert (row["invocations"], row["tokens"]["input"], row["tokensExact"]) == (1, 3000, True)


@pytest.mark.parametrize("name", {each.harness: name for name, each in RECORDINGS.items()}.values())
def test_a_cut_last_document_shows_in_the_total(name, total):
    whole = (RECORDINGS[name].folder / RECORDINGS[name].streams[0]["file"]).read_bytes()
    cut = b'\n{\n  "session_id": "next",\n  "stats": {'
    tokens, _ = total("--fresh", whole)
    for inputs in ([whole + cut], [whole, cut]):
        assert total("--fresh", *inputs) in [(tokens, "partial"), (tokens, "approximate")]
