"""The rules of OpenCode, Copilot, Pi, Gemini CLI and Qwen Code that no recording pins down."""

from types import SimpleNamespace

import pytest
from corpus import RECORDINGS
from helpers import metered, of_cost, of_tokens

from turnmeter import Meter


def test_a_run_of_opencode_ends_normally_only_after_a_last_step():
    *before, last = RECORDINGS["opencode/run-overflow"].messages()
    assert [record.outcome for record in metered("opencode", *before)] == ["unfinished"]
    assert [record.outcome for record in metered("opencode", *before, last)] == ["completed"]


def test_opencodes_unmarked_copy_of_a_prompt_after_compaction_is_no_prompt():
    messages = RECORDINGS["opencode/server-compact-auto"].messages()
    for part in (message["properties"].get("part", {}) for message in messages):
        part.pop("synthetic", None)
        part.pop("metadata", None)
    assert metered("opencode", *messages) == RECORDINGS["opencode/server-compact-auto"].records()


def test_opencodes_sessions_may_interleave():
    one, other = (RECORDINGS[f"opencode/{name}"].messages() for name in ("server-turns", "server-subagent"))
    mixed = [message for pair in zip(one, other[1:], strict=False) for message in pair] + other[len(one) + 1 :]
    apart = metered("opencode", *one) + metered("opencode", *other)
    assert sorted(map(repr, metered("opencode", *mixed))) == sorted(map(repr, apart))


def test_a_cost_of_zero_for_a_model_with_no_price_is_a_lower_bound():
    assert of_cost(RECORDINGS["opencode/run-unknown-price"].records()) == [(0, "partial")]
    assert of_cost(RECORDINGS["pi/json-unknown-model"].records())[0] == (0, "partial")


def test_copilots_credits_are_not_dollars():
    messages = RECORDINGS["copilot/queued"].messages()
    for message in messages:
        message["params"]["event"]["data"]["cost"] = 3.0
    assert of_cost(metered("copilot", *messages)) == [(None, None)] * 2


def test_copilots_objects_need_their_session():
    recording = RECORDINGS["copilot/subagent"]
    meter, session = Meter("copilot"), recording.messages()[0]["params"]["sessionId"]
    events = [message["params"]["event"] for message in recording.messages()]
    objects = [SimpleNamespace(type=SimpleNamespace(value=event["type"]), to_dict=event.copy) for event in events]
    assert [*filter(None, (meter.feed(each, session_id=session) for each in objects))] == recording.records()
    with pytest.raises(TypeError, match="session_id"):
        meter.feed(objects[0])


def test_copilots_json_output_names_its_session_last():
    recording = RECORDINGS["copilot/json-single"]
    [record] = metered("copilot", *recording.lines())
    assert (record.session_id, record.outcome) == (recording.messages()[-1]["sessionId"], "completed")


def test_a_notice_in_the_midst_of_another_copilot_prompt_is_shared():
    messages = RECORDINGS["copilot/subagent-outlives"].messages()
    del messages[33]  # the second prompt's `assistant.idle`
    assert metered("copilot", *messages)[-1].tokens_caveat == "shared"


def test_pi_names_its_session_in_a_header_or_a_response_until_it_changes():
    *turn, settled = RECORDINGS["pi/json-unknown-model"].messages()[1:]
    state = {"type": "response", "command": "get_state", "data": {"sessionId": "late"}}
    again = {"type": "response", "command": "new_session"}, {"type": "agent_start"}, {"type": "session", "id": "next"}
    records = metered("pi", *turn, state, settled, *again, {"type": "agent_start"})
    assert [(record.session_id, record.outcome) for record in records] == [
        *(("late", "completed"), (None, "unfinished"), ("next", "unfinished"))
    ]


def test_pis_compaction_within_a_prompt_is_part_of_it():
    *turn, settled = RECORDINGS["pi/json-unknown-model"].messages()
    usage = {"input": 3, "output": 0, "cacheRead": 0, "cacheWrite": 0}
    compaction = {"type": "compaction_start"}, {"type": "compaction_end", "result": {"usage": usage}}
    billed = RECORDINGS["pi/json-unknown-model"].invocations[0]["billed"]["input"]
    assert of_tokens(metered("pi", *turn, *compaction, settled)) == [(billed + 3, None)]


def test_a_gemini_run_that_was_killed_ends_when_the_next_begins():
    recording = RECORDINGS["gemini-cli/stream-interrupt"]
    records = metered("gemini-cli", *recording.lines("stream.2.jsonl"), *RECORDINGS["gemini-cli/stream-router"].lines())
    assert [(record.outcome, record.tokens_caveat) for record in records] == [
        ("unfinished", "partial"),
        ("completed", None),
    ]


def test_qwens_rows_are_named_only_if_its_messages_show_the_whole_step():
    assert [row.model for row in RECORDINGS["qwen/tool-loop"].records()[0].models] == ["mock-model"]
    assert metered("qwen", *RECORDINGS["qwen/defaults"].lines(), model="asked")[0].models == ()


def test_qwens_saved_baseline_needs_proof():
    messages = RECORDINGS["qwen/defaults"].messages()
    first = Meter("qwen", resumed=False)
    for message in messages[:4]:
        first.feed(message)
    assert [record.tokens_caveat for record in metered("qwen", *messages[4:], state=first.state())] == [
        "approximate",
        None,
    ]


def copilot(type, agent=None, **data):
    return {"type": type, "data": data, "agentId": agent}


def call(input, agent=None):
    return copilot("model.call_start", agent), copilot("assistant.usage", agent, inputTokens=input, outputTokens=0)


def compacted(input, **more):
    used = {"inputTokens": input, "outputTokens": 0, "requestCount": 1}
    return copilot("session.compaction_complete", compactionTokensUsed=used, **more)


ASKED, IDLE = copilot("user.message", interactionId="first"), copilot("session.idle")
COMPACTING = copilot("session.compaction_start")
SIDE_REQUEST = copilot("model.model_call_success", responseUsage={"prompt_tokens": 7, "completion_tokens": 0})


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([copilot("model.call_start"), copilot("model.call_failure", statusCode=500), *call(2)], (2, None)),
        ([copilot("model.call_start"), copilot("model.call_failure"), *call(2)], (2, "partial")),
        ([*call(2), SIDE_REQUEST], (9, None)),
        ([*call(2), COMPACTING, SIDE_REQUEST, compacted(7)], (9, None)),
        ([*call(2), compacted(7)], (9, "partial")),
        ([*call(2), SIDE_REQUEST, compacted(7)], (9, "partial")),
        ([COMPACTING, copilot("model.model_call_failure", modelCall={"status": 500}), compacted(7)], (7, None)),
        ([COMPACTING, copilot("model.model_call_failure"), compacted(7)], (7, "partial")),
        ([*call(2), copilot("subagent.started", "a"), *call(3, "a"), copilot("subagent.failed", "a")], (5, None)),
        ([*call(2), *call(3, "a"), copilot("subagent.completed", "a")], (5, "approximate")),
    ],
)
def test_what_a_copilot_prompt_holds(messages, expected):
    assert of_tokens(metered("copilot", ASKED, *messages, IDLE)) == [expected]


def test_a_copilot_compaction_that_never_reports_is_not_lost():
    assert of_tokens(metered("copilot", ASKED, *call(2), COMPACTING, IDLE)) == [(2, None), (None, "partial")]


@pytest.mark.parametrize(
    ("work", "outcome"),
    [
        ([SIDE_REQUEST], "completed"),
        ([COMPACTING, compacted(7)], "completed"),
        ([COMPACTING, compacted(7, success=False)], "failed"),
        ([copilot("subagent.started", "a"), *call(7, "a"), copilot("subagent.completed", "a")], "completed"),
        ([copilot("subagent.started", "a"), *call(7, "a"), copilot("subagent.failed", "a")], "failed"),
    ],
)
def test_copilots_work_after_a_prompt_is_a_record_that_names_it(work, outcome):
    _, record = metered("copilot", ASKED, *call(2), IDLE, *work)
    assert (record.tokens.input, record.tokens_caveat, record.requests) == (7, None, 1)
    assert (record.outcome, record.unprompted, record.parent_id) == (outcome, True, "first")


def test_copilots_exit_code_is_the_outcome():
    assert metered("copilot", ASKED, {"type": "result", "exitCode": 1})[0].outcome == "failed"


def test_a_queued_copilot_prompt_shows_that_one_was_missed():
    records = metered("copilot", copilot("user.message", delivery="queued"), *call(2), IDLE)
    assert of_tokens(records) == [(None, "partial"), (2, None)]


def pi(role, input=None, **more):
    usage = input and {"input": input, "output": 0, "cacheRead": 0, "cacheWrite": 0}
    return {"type": "message_end", "message": {"role": role, "usage": usage, **more}}


PI_START, PI_END = {"type": "agent_start"}, {"type": "agent_settled"}


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([pi("user"), pi("assistant", stopReason="error", errorMessage="529 Overloaded")], (0, None)),
        ([pi("user"), pi("assistant", 2), {"type": "message_start", "message": {"role": "assistant"}}], (2, "partial")),
        ([pi("assistant", 2)], (2, "partial")),
    ],
)
def test_what_a_pi_prompt_holds(messages, expected):
    assert of_tokens(metered("pi", PI_START, *messages, PI_END)) == [expected]


def test_the_calls_of_a_pi_extension_have_no_model_and_no_count():
    [record] = metered(
        "pi", PI_START, pi("user"), pi("assistant", 2, model="m"), pi("toolResult", 3), PI_END, model="x"
    )
    assert [(row.model, row.tokens.input) for row in record.models] == [("m", 2), ("", 3)]
    assert record.requests is None


def test_a_pi_compaction_whose_start_was_missed_ends_at_once():
    usage = {"input": 3, "output": 0, "cacheRead": 0, "cacheWrite": 0}
    record = Meter("pi").feed({"type": "compaction_end", "result": {"usage": usage}}, session_id="mine")
    assert (record.session_id, record.tokens.input, record.tokens_caveat) == ("mine", 3, "partial")


def gemini_run(session, *messages, **result):
    stats = {"input_tokens": 5, "output_tokens": 1, "cached": 0, "total_tokens": 6}
    return {"type": "init", "session_id": session}, *messages, {"type": "result", "stats": stats, **result}


def test_a_gemini_search_or_a_missed_start_touches_only_its_own_run():
    search = {"type": "tool_use", "tool_name": "google_web_search"}
    records = metered("gemini-cli", *gemini_run("a")[1:], *gemini_run("b", search), *gemini_run("c"))
    assert of_tokens(records) == [(5, "approximate"), (5, "approximate"), (5, None)]
    assert [record.session_id for record in records] == [None, "b", "c"]


@pytest.mark.parametrize(
    ("error", "caveat"), [({"type": "Error"}, "partial"), ({"type": "FatalTurnLimitedError"}, None)]
)
def test_a_gemini_error_may_have_cut_a_response(error, caveat):
    assert of_tokens(metered("gemini-cli", *gemini_run("a", error=error))) == [(5, caveat)]


def test_a_gemini_document_with_no_stats_is_no_zero():
    assert of_tokens(metered("gemini-cli", {"session_id": "a", "error": {"type": "Error"}})) == [(None, "partial")]


def test_an_opencode_server_that_reconnects_has_lost_events():
    *before, last = RECORDINGS["opencode/server-tool-loop"].messages()[:25]
    [record] = metered("opencode", *before, {"type": "server.connected", "properties": {}}, last)
    assert record.tokens_caveat == "approximate"


def test_an_opencode_run_that_stops_after_a_tool_call_is_unfinished():
    step = {"type": "step-finish", "reason": "tool-calls"}
    assert metered("opencode", {"type": "step_finish", "sessionID": "s", "part": step})[0].outcome == "unfinished"


def test_a_qwen_prompt_that_lost_its_result_keeps_its_responses():
    usage = {"input_tokens": 5, "output_tokens": 0, "total_tokens": 5}
    init, answer = {"type": "system", "subtype": "init"}, {"type": "assistant", "message": {"usage": usage}}
    result = {
        "type": "result",
        "uuid": "u",
        "duration_ms": 1500,
        "usage": {**usage, "input_tokens": 10, "total_tokens": 10},
    }
    records = metered("qwen", init, answer, init, answer, result, resumed=False)
    assert of_tokens(records) == [(5, "partial"), (10, "shared")]
    assert (records[1].invocation_id, records[1].duration) == ("u", 1.5)


def qwen(kind, **more):
    return {"type": kind, "session_id": "s", **more}


def qwen_usage(input, **more):
    return {"input_tokens": input, "output_tokens": 0, "cache_read_input_tokens": 0, "total_tokens": input, **more}


def qwen_prompt(own, total, *between):
    answer = qwen("assistant", message={"usage": own})
    return qwen("system", subtype="init"), answer, *between, qwen("result", usage=total, num_turns=1)


FAILED_SUBAGENT = qwen("result", is_error=True, num_turns=0, usage={"input_tokens": 0, "output_tokens": 0})


def test_a_failed_qwen_subagents_result_ends_nothing_unless_the_input_ends_there():
    first, second = (
        qwen_prompt(qwen_usage(50), qwen_usage(50)),
        qwen_prompt(qwen_usage(5), qwen_usage(55), FAILED_SUBAGENT),
    )
    assert of_tokens(metered("qwen", *first, *second, resumed=False)) == [(50, None), (5, None)]
    last = metered("qwen", *first, *second[:-1], resumed=False)[-1]
    assert (last.outcome, last.tokens.input, last.tokens_caveat) == ("failed", 5, "partial")
    assert metered("qwen", FAILED_SUBAGENT) == []


@pytest.mark.parametrize(("total", "first"), [(None, (0, None)), (57, (7, "approximate"))])
def test_a_qwen_total_that_is_off_once_spoils_no_later_step(total, first):
    odd, later = qwen_usage(50, total_tokens=total), qwen_usage(55, total_tokens=(total or 0) + 5)
    records = metered("qwen", *qwen_prompt(odd, odd), *qwen_prompt(qwen_usage(5), later), resumed=False)
    assert [(record.tokens.output, record.tokens_caveat) for record in records] == [first, (0, None)]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (pi("assistant", stopReason="error", errorMessage="OpenAI API error (429): slow down"), (2, None)),
        (pi("assistant", stopReason="error", errorMessage="Timed out: 500 ms"), (2, "partial")),
        (pi("toolResult", toolName="subagent"), (2, "partial")),
        (pi("custom"), (2, None)),
    ],
)
def test_what_else_a_pi_prompt_may_hold(message, expected):
    assert of_tokens(metered("pi", PI_START, pi("user"), pi("assistant", 2, stopReason="stop"), message, PI_END)) == [
        expected
    ]


def test_a_pi_note_is_a_prompt_only_if_it_starts_the_agent_and_a_router_names_who_answered():
    answer = pi("assistant", 2, model="openrouter/auto", responseModel="m")
    [record] = metered(
        "pi", pi("custom", timestamp=5), PI_START, pi("custom"), answer, PI_END, pi("custom", timestamp=9)
    )
    assert (record.tokens_caveat, record.models[0].model) == (None, "m")


def test_a_pi_with_no_agent_settled_has_a_record_for_each_prompt():
    records = RECORDINGS["pi/tour-v0.52.12"].records()
    assert len(records) == len(RECORDINGS["pi/tour-v0.52.12"].invocations)
    assert (records[-1].outcome, records[-1].tokens_caveat, records[-1].cost_caveat) == (
        "completed",
        *["approximate"] * 2,
    )


@pytest.mark.parametrize(
    "name", ["claude/brisk-v2.0.77", "codex/app-subagents-v0.98.0", "copilot/tour-v1.0.24", "opencode/tour-v1.2.27"]
)
def test_below_an_adapters_table_no_figure_is_exact(name):
    assert {record.tokens_caveat for record in RECORDINGS[name].records() if record.tokens} == {"approximate"}


def test_opencode_2_has_no_total_and_another_name_for_its_subagent():
    counts = {"input": 5, "output": 2, "reasoning": 1, "cache": {"read": 0, "write": 0}}
    start, end = {"id": "a", "type": "step-start"}, {"id": "b", "type": "step-finish", "tokens": counts}
    run = [
        {"type": kind, "sessionID": "s", "part": part} for kind, part in (("step_start", start), ("step_finish", end))
    ]
    assert [(r.tokens.output, r.tokens_caveat) for r in metered("opencode", *run)] == [(3, None)]
    tool = {"type": "tool_use", "sessionID": "s", "part": {"partID": "c", "tool": "subagent"}}
    assert of_tokens(metered("opencode", run[0], tool, run[1])) == [(5, "partial")]
