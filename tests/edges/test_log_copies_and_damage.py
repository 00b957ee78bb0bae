"""Copies, links, side files, old versions and damage. Figures are (input, output) and their caveat."""

import gzip
import random
import shutil
import sys

import pytest
from corpus import LOGS
from log_lines import answered, asked, entry, event, in_agent, line, meta, token_count, tool_result, turn, write

from turnmeter import UsageTotal, logs

MAIN, AGENT = "projects/p/s1.jsonl", "projects/p/s1/subagents/agent-a1.jsonl"
ROLLOUT, CHILD = "sessions/2026/06/01/rollout-a.jsonl", "sessions/2026/06/02/rollout-b.jsonl"


@pytest.fixture
def home(tmp_path):
    def home(files):
        for name, lines in files.items():
            write(tmp_path / name, lines)
        return tmp_path

    return home


def figures(*paths):
    records = logs.read(*paths)
    return [(each.tokens and (each.tokens.total_input, each.tokens.output), each.tokens_caveat) for each in records]


def scatter(source, target, draw):
    """Put each file under one or more of three paths, as a copy, a link or a gzip, and some as a stale copy too."""
    roots = [target / name for name in "abc"]
    for root in roots:
        root.mkdir()
    for file in sorted(path for path in source.rglob("*") if path.is_file()):
        is_of_the_whole_home = file.parent == source and file.name != "opencode.db"
        first, *others = draw.sample(roots, 3 if is_of_the_whole_home else draw.randint(1, 3))
        for root in (first, *others):
            place = root / file.relative_to(source)
            place.parent.mkdir(parents=True, exist_ok=True)
            way = draw.choice(["copy", "link", "gzip", "stale"] if file.suffix == ".jsonl" else ["copy", "link"])
            data = file.read_bytes()
            if way == "link":
                place.symlink_to(file)
            elif way == "gzip":
                place.with_name(f"{place.name}.gz").write_bytes(gzip.compress(data))
            elif way == "stale" and root != first and not is_of_the_whole_home:
                lines = data.splitlines(keepends=True)
                place.write_bytes(b"".join(lines[: draw.randint(1, len(lines))]))
            else:
                place.write_bytes(data)
    (target / "link").symlink_to(roots[0])
    (roots[1] / "loop").symlink_to(roots[1])
    paths = [*roots, *draw.sample([target / "link", target, *roots], 2)]
    draw.shuffle(paths)
    return paths


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", LOGS)
def test_however_a_home_is_copied_linked_split_or_reordered_its_total_is_the_same(name, seed, tmp_path):
    paths = scatter(LOGS[name].home, tmp_path, random.Random(f"{name} {seed}"))
    scattered, whole = [*logs.read(*paths)], [*logs.read(LOGS[name].home)]
    assert UsageTotal.of(scattered) == UsageTotal.of(whole)
    assert sorted(record.key for record in scattered) == sorted({record.key for record in whole})


def test_a_side_file_replays_its_session_and_the_copy_with_the_most_output_stands(home):
    history = [asked(0), answered(1, 100, 1, id="m", stop=None), asked(5), answered(6, 200, 20)]
    fuller = history[1] | {"message": answered(1, 100, 10, id="m")["message"]}
    aside = in_agent("a1", [history[0], fuller, *history[2:], asked(10), answered(11, 30, 3)])
    assert figures(home({MAIN: history, AGENT: aside})) == [((100, 10), None), ((230, 23), None)]


def test_copies_that_went_on_apart_share_only_their_history(home):
    history = [asked(0), answered(1, 100, 10)]
    here, there = [asked(10), answered(11, 200, 20)], [asked(20, cwd="/moved"), answered(21, 400, 40)]
    folder = home({MAIN: history + here, "projects/moved/s1.jsonl": history + there})
    assert figures(folder) == [((100, 10), None), ((200, 20), None), ((400, 40), None)]
    assert [record.project for record in logs.read(folder)] == ["/app", "/app", "/moved"]


def test_a_copy_under_a_new_id_has_only_its_own_prompts(home):
    history = [asked(0), answered(1, 100, 10)]
    copy = [each | {"sessionId": "a0"} for each in [*history, asked(9, cwd="/app/src"), answered(10, 7, 1)]]
    records = [*logs.read(home({MAIN: history, "projects/q/a0.jsonl": copy}))]
    assert [(r.session_id, r.tokens.input, r.project) for r in records] == [("s1", 100, "/app"), ("a0", 7, "/app")]


def test_behind_a_gateway_an_id_is_a_new_request_only_after_a_stop_reason_and_with_other_input(home):
    early, final = answered(1, 0, 1, id="relay", stop=None), answered(1, 100, 10, id="relay", stop="tool_use")
    lines = [asked(0), early, final, tool_result(2), answered(3, 150, 5, id="relay")]
    assert figures(home({MAIN: lines})) == [((250, 15), None)]


def test_a_response_that_was_written_before_its_prompt(home):
    [record] = logs.read(home({MAIN: [answered(1, 100, 10), asked(0)]}))
    assert (record.unprompted, record.tokens.input, record.duration) == (False, 100, 1)


@pytest.mark.parametrize(
    ("kept", "right"), [(0, ((300, 30), "partial")), (2, ((340, 34), "partial")), (3, ((840, 84), None))]
)
def test_a_tools_result_is_the_witness_of_its_subagents_file(home, kept, right):
    told = tool_result(6, agentId="a1", totalTokens=550, usage={"input_tokens": 500, "output_tokens": 50})
    files = {MAIN: [asked(0), answered(1, 100, 10, tool="Agent"), told, answered(7, 200, 20)]}
    if kept:
        files[AGENT] = in_agent("a1", [asked(2), answered(3, 40, 4), answered(4, 500, 50)])[:kept]
    assert figures(home(files)) == [right]


@pytest.mark.parametrize(("took", "saved_input", "caveat"), [(900, 150, "partial"), (900, 100, None), (20, 150, None)])
def test_a_stop_hook_is_suspect_only_if_it_took_long_enough_and_the_totals_hold_more(home, took, saved_input, caveat):
    hook = line("system", 2, subtype="stop_hook_summary", hookInfos=[{"command": "check", "durationMs": took}])
    row = {"inputTokens": saved_input, "outputTokens": 10, "cacheReadInputTokens": 0, "cacheCreationInputTokens": 0}
    saved = {"type": "cost-state", "totalCostUSD": 1, "modelUsage": {"claude-opus-4-6": row | {"costUSD": 1}}}
    records = [*logs.read(home({MAIN: [asked(0), answered(1, 100, 10), hook, saved]}))]
    assert (records[0].tokens_caveat, UsageTotal.of(records).tokens.input) == (caveat, saved_input)


def test_a_region_and_web_searches_are_on_the_record(home):
    usages = [{"inference_geo": "us"}, {"inference_geo": "global"}]
    lines = [each for n, usage in enumerate(usages) for each in (asked(n), answered(n, 9, 1, usage=usage))]
    assert [record.inference_geo for record in logs.read(home({MAIN: lines}))] == ["us", None]
    assert [record.web_searches for record in logs.read(LOGS["claude/web-search"].home)] == [None, 2, None]


@pytest.mark.parametrize(
    ("version", "blanks", "caveat"),
    [("0.125.0", [1], None), ("0.106.0", [1, 1.01], None), ("0.125.0", [1, 2], "partial"), ("0.141.0", [1], "partial")],
)
def test_before_0_133_one_blank_count_opens_a_request(home, version, blanks, caveat):
    lines = [meta(version), *turn(1, "t", *map(token_count, blanks), token_count(3, (100, 10)))]
    assert figures(home({ROLLOUT: lines})) == [((100, 10), caveat)]


def test_an_aborted_turns_last_request_is_taken_from_the_next_step(home):
    aborted = turn(1, "t1", token_count(2, (100, 10)), end="turn_aborted")
    following = turn(10, "t2", token_count(11, (700, 70), last=(400, 40)))
    assert figures(home({ROLLOUT: [meta("0.141.0"), *aborted]})) == [((100, 10), "partial")]
    assert figures(home({ROLLOUT: [meta("0.141.0"), *aborted, *following]})) == [((300, 30), None), ((400, 40), None)]


def test_imported_turns_and_an_inherited_total_are_no_invocations(home):
    imported = turn(1, "external-import-turn-1")
    lines = [meta("0.148.0"), token_count(0, (900, 90), last=(0, 0)), *imported]
    lines += turn(10, "t", token_count(11, (1000, 100), last=(100, 10)))
    assert figures(home({ROLLOUT: lines})) == [((100, 10), None)]


def test_a_codex_subagent_is_found_in_a_later_day_or_its_turn_is_partial(home):
    spawned = event(2, "item_completed", item={"type": "SubAgentActivity", "agent_thread_id": "b"})
    parent = [meta("0.160.0"), *turn(1, "t1", spawned, token_count(3, (100, 10)))]
    child = [
        meta("0.160.0", "b", 2, parent_thread_id="a"),
        *turn(2, "t2", token_count(3, (500, 50)), root_turn_id="t1"),
    ]
    assert figures(home({ROLLOUT: parent})) == [((100, 10), "partial")]
    folder = home({CHILD: child})
    assert figures((folder / ROLLOUT).parent) == figures(folder / CHILD, folder / ROLLOUT) == [((600, 60), None)]


def test_rollouts_that_went_on_apart_share_only_their_history(home):
    history = [meta("0.160.0"), *turn(1, "t1", token_count(2, (100, 10)))]
    here, there = (turn(n, f"t{n}", token_count(n, (100 + n, 11), last=(n, 1))) for n in (20, 30))
    folder = home({ROLLOUT: history + here, "archived_sessions/rollout-a.jsonl": history + there})
    assert figures(folder) == [((100, 10), None), ((20, 1), None), ((30, 1), None)]


def test_an_old_fork_whose_source_is_gone_is_not_exact_about_what_may_be_copies(tmp_path):
    folder = shutil.copytree(LOGS["codex/app-fork-v0.98.0"].home, tmp_path / "home")
    source, fork = sorted(folder.rglob("*.jsonl"))
    own = [each for each in LOGS["codex/app-fork-v0.98.0"].invocations if each["session"] in fork.name]
    assert [tokens[1] for tokens, _ in figures(fork)] == [each["billed"]["output"] for each in own]
    source.unlink()
    assert [caveat for _, caveat in figures(fork)][:2] == ["approximate", "approximate"]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("rollout-b.jsonl.gz", b"no gzip", "Not a gzipped file"),
        ("rollout-b.jsonl.zst", b"no zstd at all", "decompress"),
        ("rollout-b.jsonl", '{"a": 1}\n'.encode("utf-16"), "UTF-8"),
        ("rollout-b.jsonl", b'{"id": "b", "instructions": null}\n', "no line that is known"),
    ],
)
def test_what_cannot_be_read_is_named_and_leaves_the_sum_inexact(home, caplog, name, data, cause):
    folder = home({ROLLOUT: [meta("0.160.0"), *turn(1, "t", token_count(2, (100, 10)))]})
    (folder / ROLLOUT).with_name(name).write_bytes(data)
    assert figures(folder) == [((100, 10), None), (None, "partial")]
    assert name in caplog.text and cause in caplog.text


def test_a_gzip_that_is_cut_off_is_read_as_far_as_it_goes(tmp_path, caplog):
    padding = [entry(9, "response_item", text=random.Random(n).randbytes(500).hex()) for n in range(200)]
    plain = write(tmp_path / "plain", [meta("0.160.0"), *turn(1, "t", token_count(2, (100, 10))), *padding])
    (tmp_path / "rollout-a.jsonl.gz").write_bytes(gzip.compress(plain.read_bytes())[:-2000])
    assert (figures(tmp_path), "read in part" in caplog.text) == ([((100, 10), "partial")], True)


def test_without_the_extra_a_compressed_rollout_names_it(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "backports", None)
    monkeypatch.setitem(sys.modules, "compression", None)
    assert not UsageTotal.of(logs.read(LOGS["codex/compressed-v0.177.3"].home)).tokens_exact
    assert "turnmeter[zstd]" in caplog.text


def test_with_no_path_it_reads_each_default_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert figures() == []
    write(tmp_path / ".claude" / MAIN, [asked(0), answered(1, 100, 10)])
    write(tmp_path / "elsewhere" / ROLLOUT, [meta("0.160.0"), *turn(1, "t", token_count(2, (7, 1)))])
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "elsewhere"))
    assert figures() == [((100, 10), None), ((7, 1), None)]
