"""Real harnesses' output against the bill."""

import json
from types import SimpleNamespace

import pytest
from corpus import COUNTS, RECORDINGS, flat, four, score
from helpers import agents_side, metered

from turnmeter import InvocationUsage, Meter, TokenUsage, UsageTotal, get_adapter
from turnmeter.testing import check_adapter

FIRST_OF_EACH_HARNESS = {recording.harness: name for name, recording in reversed(RECORDINGS.items())}


@pytest.mark.parametrize(("name", "view"), [(name, view) for name, r in RECORDINGS.items() for view in r.views])
def test_no_figure_is_silently_wrong(name, view, caplog):
    assert [verdict for verdict in RECORDINGS[name].verdicts(view) if verdict.startswith("wrong")] == []
    has_malformed_counts = name.startswith(("pi/reasoning", "opencode/reasoning"))
    assert [line for line in caplog.messages if not (has_malformed_counts and "malformed tokens" in line)] == []


def test_few_exact_figures_carry_a_caveat():
    verdicts = score(RECORDINGS)
    assert verdicts["exact, with a caveat"] < 0.015 * verdicts["exact"]


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_adapter_keeps_the_contract(name, monkeypatch):
    if name not in FIRST_OF_EACH_HARNESS.values():  # a stricter test below breaks each line of them all
        monkeypatch.setattr("turnmeter.testing._check_lost_lines", lambda *arguments: None)
    check_adapter(RECORDINGS[name].harness, streams=[RECORDINGS[name].messages()])


@pytest.mark.parametrize("name", RECORDINGS)
def test_raw_lines_give_what_parsed_messages_give(name):
    recording = RECORDINGS[name]
    assert metered(recording.harness, *recording.lines()) == metered(recording.harness, *recording.messages())


@pytest.mark.parametrize(
    ("name", "outcomes"),
    [
        ("claude/api-error-400", "completed failed failed completed"),
        ("claude/max-budget", "completed failed failed"),
        ("claude/interrupt", "completed cancelled completed"),
        ("claude/interrupt-tool", "completed cancelled completed"),
        ("claude/interrupt-v2.1.81", "completed cancelled completed"),
        ("claude/killed", "completed completed unfinished completed"),
        ("claude/resume-missing", "failed"),
        ("codex/app-incomplete", "failed completed failed completed"),
        ("codex/app-interrupt", "completed cancelled completed cancelled completed cancelled completed"),
        ("codex/exec-failed", "completed failed completed"),
        ("codex/exec-interrupt", "completed unfinished completed"),
        ("acp/claude-cancel", "completed cancelled completed cancelled completed"),
        ("acp/claude-error", "completed failed completed failed completed"),
        ("acp/codex-error", "completed failed completed failed completed"),
        ("acp/codex-v2-error", "completed failed completed failed completed"),
        ("opencode/run-error", "failed failed"),
        ("opencode/server-overflow", "completed"),
        ("copilot/compact-manual", "completed completed completed"),
        ("opencode/run-overflow", "completed"),
        ("opencode/run-interrupt", "unfinished unfinished completed"),
        ("opencode/server-error", "failed failed completed"),
        ("opencode/server-abort-tool", "cancelled completed"),
        ("opencode/server-queued", "completed completed completed"),
        ("copilot/abort", "cancelled completed"),
        ("copilot/api-error", "failed completed"),
        ("copilot/queued", "completed completed"),
        ("pi/rpc-abort", "cancelled cancelled completed"),
        ("pi/rpc-api-error", "failed completed"),
        ("pi/rpc-compact-failed", "completed completed completed completed failed"),
        ("gemini-cli/stream-interrupt", "cancelled unfinished"),
        ("gemini-cli/json-error", "failed cancelled"),
        ("qwen/error", "completed failed completed"),
    ],
)
def test_outcomes(name, outcomes):
    assert [record.outcome for record in RECORDINGS[name].records()] == outcomes.split()


@pytest.mark.parametrize(
    ("name", "unprompted", "has_parent"),
    [
        ("claude/sdk-background", 1, True),
        ("claude/clear-background", 2, True),
        ("claude/subagent-background-stopped", 1, True),
        ("claude/json-background", None, False),
        ("codex/app-subagent-outlives", 1, True),
        ("acp/claude-v2-background", 2, False),
        ("pi/rpc-cache-warm", 1, True),
    ],
)
def test_work_outside_any_prompt(name, unprompted, has_parent):
    records = RECORDINGS[name].records()
    assert [record.unprompted for record in records] == [index == unprompted for index in range(len(records))]
    assert [record.parent_id for record in records if record.parent_id] == [records[0].invocation_id] * has_parent


@pytest.mark.parametrize("view", ["wire", "sdk"])
@pytest.mark.parametrize("name", ["claude/model-switch", "claude/sdk-turns", "acp/claude-subagent", "acp/gemini-tools"])
def test_rows_are_each_models_bill(name, view):
    for record, invocation in zip(RECORDINGS[name].records(view), RECORDINGS[name].invocations, strict=True):
        billed = {}
        for request in (request for request in invocation["requests"] if not request.get("unseen")):
            sums = billed.setdefault(request["model"], dict.fromkeys(COUNTS, 0))
            sums.update({count: sums[count] + flat(request)[count] for count in COUNTS})
        assert {row.model: {count: flat(row.tokens)[count] for count in COUNTS} for row in record.models} == billed
        assert all(row.cost for row in record.models) or record.harness == "acp"


def claude_objects(name):
    return [SimpleNamespace(**row["attributes"]) for row in RECORDINGS[name].messages("sdk.jsonl")]


@pytest.mark.parametrize("name", ["claude/sdk-turns", "claude/sdk-background"])
def test_claudes_sdk_objects_give_what_the_sdk_passes_on(name):
    assert metered("claude", *claude_objects(name), resumed=False) == RECORDINGS[name].records("sdk")


def test_an_old_claude_sdk_has_exact_costs_and_flags_subagents():
    name = "claude/sdk-turns-v2.1.81"
    records = metered("claude", *claude_objects(name), resumed=False)
    assert [(r.cost, r.cost_caveat) for r in records] == [(i["cost"], None) for i in RECORDINGS[name].invocations]
    assert [record.tokens_caveat for record in records] == [None, "partial", None, None]


def codex_objects(name, file):
    def revive(fields):
        return SimpleNamespace(**fields) if fields.pop("__type__", None) else fields

    return [json.loads(line, object_hook=revive) for line in RECORDINGS[name].lines(file)]


def test_codex_notifications_give_the_wires_figures_but_for_unseen_subagents():
    name, state, records = "codex/app-sdk-stream", None, []
    for file in ("sdk.jsonl", "sdk.2.jsonl", "sdk.3.jsonl"):
        meter = Meter("codex", state=state, on_usage=records.append)
        for row in codex_objects(name, file):
            meter.feed(row["event"])
        state = meter.state()
    wire = RECORDINGS[name].records()
    assert (records.pop(1).tokens_caveat, wire.pop(1).tokens_caveat) == ("partial", None)
    assert records == wire


def test_codex_turn_results():
    name, meter = "codex/app-sdk-run", Meter("codex")
    meter.start("t", resumed=False)
    rows = codex_objects(name, "sdk.jsonl") + codex_objects(name, "sdk.2.jsonl")
    records = [meter.feed(row["result"], session_id="t") if "result" in row else meter.end("failed") for row in rows]
    billed = [invocation["billed"]["input"] for invocation in RECORDINGS[name].invocations]
    assert [(record.tokens and record.tokens.input, record.tokens_caveat) for record in records] == [
        *((None, "partial"), (billed[1], None), (billed[2], None)),
        *((None, "partial"), (billed[3] + billed[4], "shared"), (None, "partial"), (billed[6], None)),
    ]
    assert meter.feed(rows[-1]["result"], session_id="t") is None
    with pytest.raises(TypeError, match="session_id"):
        meter.feed(rows[-1]["result"])
    cold = Meter("codex").feed(rows[-1]["result"], session_id="t")
    assert (cold.tokens.input, cold.tokens_caveat) == (
        RECORDINGS[name].invocations[-1]["requests"][-1]["input"],
        "partial",
    )


@pytest.mark.parametrize(
    "name",
    ["claude-subagent", "claude-error", "claude-compact", "claude-v2-background", "codex-error", "opencode-subagent"],
)
def test_the_agents_side_of_acp_is_enough_for_one_session(name):
    messages = RECORDINGS[f"acp/{name}"].messages()
    from_agent = agents_side(*messages)
    expected = metered("acp", *messages)
    if name == "claude-error":
        del expected[1]  # on this side, an error before any work cannot be told from that of another request
    assert metered("acp", *from_agent, resumed=False) == expected


@pytest.mark.parametrize(
    ("name", "unprompted"), [("opencode/server-subagent-background", [1, 2]), ("copilot/subagent-outlives", [1, 3])]
)
def test_a_background_subagent_and_the_answer_to_its_notice_name_their_prompt(name, unprompted):
    records = RECORDINGS[name].records()
    assert [index for index, record in enumerate(records) if record.unprompted] == unprompted
    assert {records[index].parent_id for index in unprompted} == {records[0].invocation_id} != {None}


def assert_no_new_exact_figure(record, sound, line, where):
    """It is held to the sound record that ends on its line or, if it ends elsewhere or at `close()`, to any."""
    rivals = sound.get(("stream.jsonl", line)) or [each for records in sound.values() for each in records]
    if record.tokens and not record.tokens_caveat:
        assert four(record.tokens) in [four(each.tokens) for each in rivals if each.tokens], where
    if record.cost and not record.cost_caveat:
        assert pytest.approx(record.cost) in [each.cost for each in rivals], where


def replay_against(sound, meter, numbered_messages, where):
    """Return how many records were judged."""
    found = [(line, meter.feed(message)) for line, message in numbered_messages]
    found = [(line, record) for line, record in found if record] + [(None, record) for record in meter.close()]
    for line, record in found:
        assert_no_new_exact_figure(record, sound, line, (where, line))
    return len(found)


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_broken_line_gives_no_new_figure_as_exact(name):
    recording = RECORDINGS[name]
    lines, sound, judged = recording.lines(), recording.replay(), 0
    for broken in range(len(lines)):
        meter = Meter(recording.harness, resumed=recording.streams[0]["resumed"])
        damaged = [*lines[:broken], '{"cut', *lines[broken + 1 :]]
        judged += replay_against(sound, meter, enumerate(damaged, 1), broken + 1)
        assert not meter.total.tokens_exact
    assert judged or len(lines) == 1


@pytest.mark.parametrize("name", [name for name in RECORDINGS if RECORDINGS[name].format != "run-json"])
def test_a_late_start_gives_no_new_figure_as_exact(name):
    """`opencode run` marks no start, so what is left of it can look whole."""
    recording = RECORDINGS[name]
    messages, sound = recording.messages(), recording.replay()
    bill = four(UsageTotal.of(recording.records()).tokens or TokenUsage(input=0, output=0))
    for start in range(1, len(messages)):
        records = []
        meter = Meter(recording.harness, on_usage=records.append)
        for line, message in enumerate(messages[start:], start + 1):
            if (record := meter.feed(message)) and ("stream.jsonl", line) in sound:
                assert_no_new_exact_figure(record, sound, line, start)
        meter.close()
        # A subagent whose parent's start was missed has a record of its own, so the others are judged by their sum.
        exact = [four(record.tokens) for record in records if record.tokens and not record.tokens_caveat]
        assert all(sum(counts) <= most for most, *counts in zip(bill, *exact, strict=True)), start


def test_a_new_exact_figure_is_noticed_wherever_its_record_ends():
    sound = RECORDINGS["claude/subagent"].replay()
    for line in (None, max(line for _, line in sound)):
        with pytest.raises(AssertionError):
            assert_no_new_exact_figure(InvocationUsage(harness="claude", cost=9), sound, line, "")


@pytest.mark.parametrize("name", RECORDINGS)
def test_asking_for_pending_records_and_state_changes_nothing(name):
    recording = RECORDINGS[name]
    meter, records = Meter(recording.harness, resumed=False), []
    for line in recording.lines():
        records += filter(None, [meter.feed(line)])
        assert {pending.outcome for pending in meter.pending()} <= {"unfinished"}
        assert meter.state().harness == recording.harness
    assert records + meter.close() == metered(recording.harness, *recording.lines(), resumed=False)


@pytest.mark.parametrize(
    "name", ["opencode/server-turns", "copilot/queued", "pi/rpc-turns", "gemini-cli/stream-router"]
)
def test_records_have_ids_and_times(name):
    records = RECORDINGS[name].records()
    assert len({record.invocation_id for record in records} - {None}) == len(records)
    assert all(record.started_at.year == 2026 and 0 < record.duration < 60 for record in records)


def test_no_harness_passes_over_a_line_by_which_another_is_recognised():
    """In a file with several harnesses' runs, the command skips what the running one calls noise."""
    readers = {harness: get_adapter(harness).reader for harness in FIRST_OF_EACH_HARNESS}
    for recording in RECORDINGS.values():
        own = readers[recording.harness]
        lines = zip(recording.lines(), recording.messages(), strict=True)
        opening = next((line for line, message in lines if isinstance(message, dict) and own.recognizes(message)), "{}")
        assert [name for name, reader in readers.items() if reader.noise.match(opening)] == [], recording.name
