import json
import shutil

import pytest
from corpus import LOGS, four

from turnmeter import Meter, UsageError, UsageTotal, logs


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(LOGS[name].home, tmp_path / "home")


def figures(path):
    return [(four(record.tokens) if record.tokens else None, record.tokens_caveat) for record in logs.read(path)]


def bills(name):
    return [four(invocation["billed"]) for invocation in LOGS[name].invocations]


def rewrite(file, change):
    entries = [json.loads(line) for line in file.read_text().splitlines()]
    file.write_text("".join(json.dumps(entry) + "\n" for entry in change(entries)))


@pytest.mark.parametrize("name", LOGS)
def test_no_figure_is_silently_wrong_or_needlessly_flagged(name, caplog):
    assert [verdict for verdict in LOGS[name].verdicts() if verdict.startswith(("wrong", "exact, with"))] == []
    assert caplog.messages == []


@pytest.mark.parametrize("name", LOGS)
def test_a_log_as_people_save_it_or_in_another_key_order(name, copy):
    home = copy(name)
    for file in [*home.rglob("*.jsonl"), *home.rglob("*.record")]:
        lines = [json.dumps(json.loads(line), sort_keys=True) for line in file.read_text().splitlines()]
        file.write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    assert [*logs.read(home)] == [*logs.read(LOGS[name].home)]


@pytest.mark.parametrize("name", ["claude/subagent-continued", "codex/subagent-background"])
def test_one_file_finds_its_subagents(name):
    file = next(file for file in LOGS[name].home.rglob(f"*{LOGS[name].invocations[0]['session']}.jsonl"))
    for path in (file, file.parent, str(LOGS[name].home)):
        assert figures(path) == [(bill, None) for bill in bills(name)]


@pytest.mark.parametrize("name", ["claude/custom-command", "codex/auto-review"])
def test_a_subagents_file_alone_is_unprompted(name):
    session = LOGS[name].invocations[0]["session"]
    [file] = [file for file in LOGS[name].home.rglob("*.jsonl") if session not in file.name]
    assert [(record.unprompted, record.requests) for record in logs.read(file)] == [(True, 1)]


@pytest.mark.parametrize(("kind", "unprompted"), [("human", False), ("unclassified", False), ("peer", True)])
def test_a_prompt_is_the_users_unless_its_origin_names_another_sender(kind, unprompted, copy):
    home = copy("claude/killed")
    for file in home.rglob("*.jsonl"):
        rewrite(file, lambda entries: [entry | {"origin": {"kind": kind}} for entry in entries])
    assert {record.unprompted for record in logs.read(home)} == {unprompted}


def test_spend_that_only_the_saved_totals_hold_is_unprompted():
    records = [*logs.read(LOGS["claude/tui-commands"].home)]
    requests = [request for invocation in LOGS["claude/tui-commands"].invocations for request in invocation["requests"]]
    unseen = [four(request) for request in requests if request.get("inCostState")]
    assert four(UsageTotal.of(record for record in records if record.unprompted).tokens) == [
        *map(sum, zip(*unseen, strict=True))
    ]


@pytest.mark.parametrize(
    "name", ["claude/concurrent-resume", "claude/killed", "claude/fork", "claude/clear-background"]
)
def test_totals_of_other_processes_are_not_counted_again(name):
    assert not any(record.unprompted for record in logs.read(LOGS[name].home))


def test_a_copy_with_no_mark_is_known_by_its_prompt(copy):
    home = copy("claude/compact-manual-v2.1.81")
    [file] = home.rglob("*.jsonl")
    shutil.copy(file, file.with_name("zz-fork.jsonl"))
    assert [tokens for tokens, _ in figures(home) if tokens] == [tokens for tokens, _ in figures(file) if tokens]


def test_a_web_search_is_partial_until_the_totals_are_saved(copy):
    [file] = copy("claude/web-search").rglob("*.jsonl")
    rewrite(file, lambda entries: [entry for entry in entries if entry["type"] != "cost-state"])
    assert [caveat for _, caveat in figures(file)] == [None, "partial", None]


def test_a_guessed_price_is_approximate(copy):
    home = copy("claude/one-shot")
    rewrite(
        next(home.glob("projects/*/*.jsonl")),
        lambda entries: [{**each, "hasUnknownModelCost": True} for each in entries],
    )
    assert {record.cost_caveat for record in logs.read(home)} == {"approximate"}


@pytest.mark.parametrize(
    ("name", "outcomes"),
    [
        ("claude/api-error", "completed failed failed completed"),
        ("claude/interrupt", "completed cancelled cancelled cancelled completed completed"),
        ("claude/killed", "completed completed unfinished completed"),
        ("codex/api-error", "completed failed completed failed completed"),
        ("codex/killed", "completed unfinished completed"),
        ("codex/interrupt", "completed cancelled completed cancelled completed cancelled completed"),
    ],
)
def test_outcomes_ids_and_times(name, outcomes):
    records = [*logs.read(LOGS[name].home)]
    assert [record.outcome for record in records] == outcomes.split()
    assert len({(record.session_id, record.invocation_id) for record in records}) == len(records)
    assert (records[0].started_at.year, 0 < records[0].duration < 60) == (2026, True)


@pytest.mark.parametrize("name", ["claude/shell-background", "codex/revert"])
def test_damage_is_named_taints_what_it_touches_and_stops_nothing(name, copy, caplog):
    home = copy(name)
    first, last = min(home.rglob("*.jsonl")), max(home.rglob("*.jsonl"))
    lines = first.read_bytes().splitlines(keepends=True)
    spend = next(index for index, line in enumerate(lines) if b'"input_tokens"' in line)
    lines[spend] = lines[spend][:100] + b"\n"
    first.write_bytes(b"".join(lines))
    last.write_bytes(last.read_bytes() + b'{"type":"user","text":"\xe2\x80')
    first.with_name("notes.jsonl").write_text('{"a": 1}\n')
    first.with_name("gone.jsonl").symlink_to("nowhere")
    caveats = [record.tokens_caveat for record in logs.read(home) if not record.unprompted]
    assert caveats == ["approximate", *[None] * (len(bills(name)) - 2), "partial"]
    assert all(file in caplog.text for file in (first.name, last.name, "notes.jsonl", "gone.jsonl"))


def test_other_json_lines_in_a_home_are_left_alone(copy, caplog):
    home = copy("codex/archived")
    (home / "history.jsonl").write_text('{"text": "hello"}\n')
    assert (len(figures(home)), caplog.messages) == (2, [])


def test_a_path_or_a_session_that_does_not_exist():
    with pytest.raises(UsageError, match="nowhere: no such file"):
        logs.read("nowhere")
    for name in ("claude/killed", "codex/killed"):
        with pytest.raises(UsageError, match="no log of session '0'"):
            logs.state(LOGS[name].home, "0")


def test_claudes_state_is_its_last_saved_totals_and_serves_a_fork_once():
    log = LOGS["claude/killed"]
    state = logs.state(log.home, log.invocations[0]["session"])
    [baseline] = state.sessions.values()
    survivors = [bills("claude/killed")[index] for index in (0, 3)]  # SIGKILL loses the second process's spend
    assert four(baseline.tokens["claude-sonnet-4-6"]) == [*map(sum, zip(*survivors, strict=True))]
    meter = Meter("claude", state=state)
    assert not next(iter(meter.state().sessions.values())).proven
    record = meter.feed({"type": "result", "session_id": "fork", "total_cost_usd": baseline.cost + 0.5})
    assert (record.cost, record.cost_caveat) == (0.5, None)


def test_claudes_state_keeps_1m_starts_at_zero_and_is_not_proven_by_a_cut_file(copy):
    log = LOGS["claude/custom-command"]
    session = log.invocations[0]["session"]
    assert "claude-sonnet-4-6[1m]" in logs.state(log.home, session).sessions[session].tokens
    [file] = copy("claude/custom-command").glob("projects/*/*.jsonl")
    file.write_bytes(file.read_bytes()[:-20])
    assert not logs.state(file, session).sessions[session].proven
    old = LOGS["claude/compact-manual-v2.1.81"]
    [baseline] = logs.state(old.home, old.invocations[0]["session"]).sessions.values()
    assert (baseline.tokens, baseline.cost, baseline.proven) == ({}, 0, True)


@pytest.mark.parametrize(("turns_kept", "counted"), [(True, (0, 3, 4)), (False, (0,))])
def test_codexs_state_follows_a_revert(copy, turns_kept, counted):
    home, session = copy("codex/revert"), LOGS["codex/revert"].invocations[0]["session"]
    if not turns_kept:
        rewrite(max(home.rglob("*.jsonl")), lambda entries: entries[:1])
    baseline = logs.state(home, session).sessions[session]
    kept = [bills("codex/revert")[index] for index in counted]
    assert (four(baseline.tokens[""]), baseline.proven) == ([*map(sum, zip(*kept, strict=True))], True)


def test_a_subagent_of_a_codex_with_no_records_goes_by_its_time(copy):
    def without_records(entries):
        for entry in entries:
            for name in ("root_turn_id", "session_id"):
                entry["payload"].pop(name, None)
        return [entry for entry in entries if entry["type"] != "token_usage_record"]

    home = copy("codex/subagent-background")
    for file in home.rglob("*.jsonl"):
        rewrite(file, without_records)
    assert figures(home) == [(bill, None) for bill in bills("codex/subagent-background")]
