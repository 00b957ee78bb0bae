"""ACP's rules that no recording pins down."""

from types import SimpleNamespace

import pytest
from corpus import RECORDINGS
from helpers import agents_side, metered, of_cost, of_tokens, tokens

from turnmeter import Meter, UsageError, normalize
from turnmeter.adapters.acp import AcpProfile, register_agent

CLAUDE, CODEX = "@agentclientprotocol/claude-agent-acp", "@agentclientprotocol/codex-acp"


@pytest.fixture(autouse=True)
def known_agent(own_adapters):
    register_agent(AcpProfile("known"))


def connect(name="known", version="9.0.0", protocol=1, method="session/new"):
    return [
        {"id": 0, "result": {"protocolVersion": protocol, "agentInfo": {"name": name, "version": version}}},
        {"id": 1, "method": method, "params": {} if method == "session/new" else {"sessionId": "s"}},
        {"id": 1, "result": {"sessionId": "s"}},
    ]


def update(kind, session="s", **fields):
    return {"method": "session/update", "params": {"sessionId": session, "update": {"sessionUpdate": kind, **fields}}}


def cost(amount, currency="USD"):
    return update("usage_update", used=1, size=9, cost={"amount": amount, "currency": currency})


def usage(input, **more):
    return {"inputTokens": input, "outputTokens": 0, "totalTokens": input, **more}


def prompt(id, input, *messages, words="go", reason="end_turn", **end):
    request = {"id": id, "method": "session/prompt", "params": {"sessionId": "s", "prompt": [{"text": words}]}}
    counts = usage(input) if isinstance(input, int) else input
    return [request, *messages, {"id": id, "result": {"stopReason": reason, "usage": counts, **end}}]


def prompts(*inputs):
    return [message for id, input in enumerate(inputs, 2) for message in prompt(id, input)]


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"totalTokens": 160}, tokens(100, 20, 30, 10, 5)),
        ({"totalTokens": 165}, tokens(100, 25, 30, 10, 5)),
        ({"totalTokens": 120}, tokens(60, 20, 30, 10, 5)),
        ({"totalTokens": 125}, tokens(60, 25, 30, 10, 5)),
        ({"totalTokens": 999}, tokens(100, 20, 30, 10, 5)),
        ({}, tokens(100, 20, 30, 10, 5)),
        ({"cachedReadTokens": 0, "cachedWriteTokens": 5, "totalTokens": 125}, tokens(100, 20, 0, 5, 5)),
        ({"cachedReadTokens": 91, "thoughtTokens": 21}, tokens(100, 41, 91, 10, 21)),
        ({"cachedReadTokens": 90, "thoughtTokens": 20, "totalTokens": 120}, tokens(0, 20, 90, 10, 20)),
    ],
)
def test_an_unknown_agents_total_settles_what_includes_what(more, expected):
    raw = {"inputTokens": 100, "outputTokens": 20, "cachedReadTokens": 30, "cachedWriteTokens": 10, "thoughtTokens": 5}
    [record] = metered("acp", *connect("other"), *prompts(raw | more))
    assert (record.tokens, record.tokens_caveat) == (expected, "approximate")
    assert normalize("acp", raw | more) == expected


def test_an_agent_with_no_profile_is_approximate_and_named():
    meter = Meter("acp")
    *before, answer = *connect("other"), *prompt(2, 5, cost(3))
    for message in before:
        meter.feed(message)
    [pending], record = meter.pending(), meter.feed(answer)
    assert (of_tokens([record]), of_cost([pending, record])) == ([(5, "approximate")], [(3, "approximate")] * 2)
    assert pending.agent == record.agent == "other"


@pytest.mark.parametrize(("name", "raw"), [("known", usage(5, totalTokens=9)), ("codex-acp", usage(5))])
def test_usage_that_contradicts_the_profile_is_approximate(name, raw):
    assert of_tokens(metered("acp", *connect(name), *prompts(raw))) == [(5, "approximate")]


def test_a_cumulative_agent(own_adapters):
    register_agent(AcpProfile("known", counts="session"))
    records = metered("acp", *connect(), *prompts(5, 12, None, 20, 25, {"inputTokens": "x"}, 40))
    assert of_tokens(records) == [
        *(
            (5, None),
            (7, None),
            (None, "partial"),
            (8, "shared"),
            (5, None),
            (None, "invalid"),
            (None, "baseline_unknown"),
        )
    ]


def test_profiles_go_by_version(own_adapters):
    raw = usage(100, cachedReadTokens=30, cachedWriteTokens=10)
    assert normalize("acp", raw, agent=CODEX, version="2.1.1") == tokens(90, 0, 30, 10)
    assert (
        normalize("acp", raw, agent=CODEX, version="2.2.1")
        == normalize("acp", raw, agent=CODEX)
        == tokens(100, 0, 30, 10)
    )
    assert normalize("acp", usage(30, cachedReadTokens=30), agent="gemini-cli") == tokens(0, 0, 30, 0)
    with pytest.raises(UsageError, match="cached input"):
        normalize("acp", usage(29, cachedReadTokens=30), agent="gemini-cli")
    tool_loop = prompt(2, 5, update("tool_call"))
    assert of_tokens(metered("acp", *connect(CODEX, "2.1.1"), *tool_loop)) == [(5, "partial")]
    register_agent(AcpProfile(CODEX, since="2.0"))
    assert of_tokens(metered("acp", *connect(CODEX, "2.1.1"), *tool_loop)) == [(5, None)]


def test_the_gauge_is_not_spend_and_other_currencies_are_not_cost():
    [record] = metered(
        "acp", *connect("other"), *prompt(2, None, update("usage_update", used=500, size=900), cost(3, "credits"))
    )
    assert (record.tokens, record.tokens_caveat, record.cost, record.cost_caveat) == (None, None, None, None)


@pytest.mark.parametrize("junk", [cost("3"), cost(None), cost(3, None)])
def test_a_malformed_cost_is_invalid_and_leaves_no_baseline(junk):
    records = metered("acp", *connect(), *prompt(2, 5, junk), *prompt(3, 4, cost(9)))
    assert (of_cost(records), records[0].tokens.input) == ([(None, "invalid"), (None, "baseline_unknown")], 5)


def test_cost_outside_a_prompt_is_a_baseline_after_a_load_and_otherwise_a_record():
    messages = (
        *connect(method="session/load"),
        cost(7),
        *prompt(2, 5, cost(8)),
        cost(8),
        cost(10),
        *prompt(3, 4, cost(13)),
    )
    records = metered("acp", *messages)
    assert of_cost(records) == [(1, None), (2, None), (3, None)]
    assert [record.unprompted for record in records] == [False, True, False]


def test_cost_that_follows_each_response_is_not_lost():
    records = metered("acp", *connect(), *prompt(2, 5), cost(3), *prompt(3, 4), cost(7))
    assert [record.cost for record in records] == [None, 3, None, 4]


def test_a_saved_cost_holds_only_if_the_profile_says_so():
    assert of_cost(RECORDINGS["acp/opencode-load"].records())[2] == (0.0082821, None)
    assert of_cost(RECORDINGS["acp/claude-killed"].records())[2] == (None, "baseline_unknown")
    assert of_cost(RECORDINGS["acp/opencode-fork"].records())[2] == (None, "baseline_unknown")


def test_clearing():
    def after(clear):
        return of_cost(metered("acp", *connect(CLAUDE), *prompt(2, 5, cost(3)), *clear, *prompt(4, 5, cost(9))))[1:]

    assert after(prompt(3, 0, words=" /new a name")) == [(None, "counter_reset"), (9, None)]
    assert after(prompt(3, 0, words="/clear", reason="cancelled")) == [(None, "counter_reset")] * 2
    assert after(prompt(3, 0, words="/clearly not")) == [(None, None), (6, None)]
    from_agent = agents_side(*RECORDINGS["acp/claude-clear"].messages())
    assert of_cost(metered("acp", *from_agent, resumed=False))[3] == (None, "counter_reset")


def test_the_agents_requests_have_ids_of_their_own():
    asks = {"id": 2, "method": "fs/read_text_file", "params": {"sessionId": "s"}}
    request, response = prompt(2, 5)
    answered = {"id": 2, "result": {"content": ""}}
    messages = request, asks, {"id": 2, "error": {"code": 1}}, asks, answered, answered, asks, response, answered
    [record] = metered("acp", *connect(), *messages)
    assert (record.outcome, record.tokens.input) == ("completed", 5)


def test_a_lost_response_or_request_is_flagged_and_then_forgotten():
    messages = (
        *connect(CLAUDE),
        prompt(2, 1)[0],
        *prompt(3, 5),
        *prompt(4, 6, cost(1))[1:],
        *prompts(None, None, None, 7, 8)[6:],
    )
    records = [
        record for record in metered("acp", *messages) if record.outcome == "completed" and not record.unprompted
    ]
    assert of_tokens(records) == [(5, "approximate"), (6, "approximate"), (7, "approximate"), (8, None)]


def test_claudes_rows_are_whole_only_if_they_exist_and_do_not_follow_a_reload():
    def subagent(id, **end):
        return prompt(id, 5, update("tool_call", title="Task"), **end)

    def rows(input):
        counts = usage(input, cachedInputTokens=0, cachedWriteTokens=0)
        return {"_meta": {"quota": {"model_usage": [{"model": "m", "token_count": counts}]}}}

    turns = *subagent(2, **rows(5)), *subagent(3, **rows(9)), *subagent(4), *prompt(5, 5, **rows(4))
    records = metered("acp", *connect(CLAUDE, method="session/load"), *turns)
    assert of_tokens(records) == [(5, "partial"), (9, None), (5, "partial"), (4, "partial")]


def v2(id, input, *messages):
    running, idle = update("state_update", state="running"), update("state_update", state="idle", usage=usage(input))
    return [prompt(id, 0)[0], {"id": id, "result": {"messageId": "m"}}, running, *messages, idle]


def test_protocol_2_counts_no_snapshot_and_no_history():
    hello, load, loaded = connect(protocol=2, method="session/resume")
    history = v2(0, 99)[2:]
    assert of_tokens(metered("acp", hello, load, *history, loaded, history[1], *v2(2, 5), *v2(3, 9))) == [
        (5, None),
        (9, None),
    ]


def test_protocol_2_refusals():
    refused = {"id": 3, "error": {"code": 1}}
    records = metered(
        "acp", *connect(protocol=2), prompt(3, 0)[0], refused, *v2(2, 5, prompt(3, 0)[0], refused), *v2(4, 6)
    )
    assert [record.outcome for record in records] == ["failed", "completed", "completed"]
    assert of_tokens(records) == [(None, None), (5, "approximate"), (6, None)]


@pytest.mark.parametrize(
    "done",
    [update("state_update", "c", state="idle"), update("subagent_update", sessionId="c", state={"state": "idle"})],
)
def test_a_prompt_sent_while_a_background_subagent_runs_is_shared(done):
    spawn = update("subagent_update", sessionId="c")
    records = metered("acp", *connect(CLAUDE, protocol=2), *v2(2, 5, spawn), *v2(3, 6, done), *v2(4, 7))
    assert [record.tokens_caveat for record in records[1:]] == ["shared", None]


def test_closing_or_reloading_a_session_ends_its_prompt():
    for method in ("session/close", "session/load"):
        meter = Meter("acp")
        request, response = prompt(2, 5)
        again = {"id": 3, "method": method, "params": {"sessionId": "s"}}, {"id": 3, "result": {}}
        records = [record for m in (*connect(), request, *again) if (record := meter.feed(m))]
        assert ([record.outcome for record in records], meter.pending()) == (["unfinished"], [])
        assert method == "session/load" or meter.feed(response) is None


def test_sdk_objects_need_their_session():
    meter = Meter("acp")
    hello = SimpleNamespace(protocol_version=1, agent_info=SimpleNamespace(name="gemini-cli", version="1"))
    spent = SimpleNamespace(session_update="usage_update", cost=SimpleNamespace(amount=0.5, currency="USD"))
    counts = SimpleNamespace(input_tokens=10, output_tokens=2, cached_read_tokens=4, thought_tokens=1)
    response = SimpleNamespace(
        stop_reason="end_turn", usage=counts, field_meta={"quota": {"model_usage": [{"model": "m"}]}}
    )
    meter.feed(hello)
    meter.start("s", resumed=False)
    meter.feed(SimpleNamespace(session_id="s", update=spent))
    record = meter.feed(response, session_id="s")
    assert (record.tokens, record.cost, record.cost_caveat, record.models[0].model) == (
        tokens(6, 3, 4, 0, 1),
        0.5,
        None,
        "m",
    )
    for nameless in (spent, response):
        with pytest.raises(TypeError, match="session_id"):
            meter.feed(nameless)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("claude-cancel", [(3115, None), (None, "partial"), (1241, None), (1637, "partial"), (1331, None)]),
        ("claude-error", [(3115, None), (None, None), (1474, None), (None, "partial"), (1534, None)]),
        ("opencode-compact", [(1137, None), (1978, None), (None, "partial"), (1241, None)]),
        ("opencode-queued", [(1137, None), (None, "partial"), (1241, "approximate"), (1637, None)]),
        ("claude-queued", [(3115, None), (None, "partial"), (4121, "approximate"), (1812, None)]),
    ],
)
def test_work_that_goes_unreported_is_flagged_and_a_request_reported_twice_counts_once(name, expected):
    assert of_tokens(RECORDINGS[f"acp/{name}"].records()) == expected


def test_an_unreported_subagent_leaves_the_cost_partial_too():
    assert RECORDINGS["acp/opencode-subagent"].records()[1].cost_caveat == "partial"


def test_an_unknown_agent_that_usually_reports_usage_is_partial_when_it_does_not():
    gauge = update("usage_update", used=1, size=9)
    messages = *prompt(2, None, gauge, reason="error"), *prompt(3, 5), *prompt(4, None, gauge)
    assert of_tokens(metered("acp", *connect("other"), *messages)) == [
        (None, "partial"),
        (5, "approximate"),
        (None, "partial"),
    ]
    assert of_tokens(metered("acp", *connect(CODEX), *prompt(2, None, gauge))) == [(None, "partial")]


def test_the_agents_side_of_two_processes():
    run = agents_side(*connect("OpenCode"), *prompt(2, 5), {"id": 9, "error": {}}, *prompt(3, 6))
    twice = [message for message in run for _ in range(2)]
    records = metered("acp", *twice, *run, update("tool_call"))
    assert [(record.session_id, record.outcome) for record in records] == [
        *[("s", "completed")] * 4,
        ("s", "unfinished"),
    ]


@pytest.mark.parametrize(("name", "expected"), [("OpenCode", (2, None)), (CLAUDE, (None, "baseline_unknown"))])
def test_a_saved_cost_on_the_agents_side(name, expected):
    hello, *_ = connect(name)
    first = Meter("acp", resumed=False)
    for message in (hello, *prompt(2, 5, cost(3))):
        first.feed(message)
    messages = agents_side(hello, *prompt(2, 5, cost(5)))
    assert of_cost(metered("acp", *messages, state=first.state())) == [expected]
    assert of_cost(metered("acp", *messages, state=first.state(), resumed=False)) == [(5, None)]
    assert of_cost(metered("acp", *messages)) == [(5, "shared")]
    meter = Meter("acp", state=first.state())
    meter.start("s", resumed=True)
    assert of_cost([[*map(meter.feed, messages)][-1]]) == [expected]


def test_protocol_2_is_known_without_its_handshake():
    assert of_tokens(metered("acp", *v2(2, 5), *v2(3, 9), resumed=False)) == [(5, "approximate"), (9, "approximate")]
    gauge = update("usage_update", used=1, size=9)
    assert of_tokens(metered("acp", *v2(2, 5)[2:], gauge, resumed=False)) == [(5, "approximate")]


def test_a_prompt_during_unprompted_work_overlaps_it():
    running, idle = v2(0, 3)[2:]
    request, *rest = v2(2, 5)
    records = metered("acp", *connect(CLAUDE, protocol=2), running, request, running, idle, *rest)
    assert [(record.unprompted, record.tokens_caveat) for record in records] == [
        (True, "approximate"),
        (False, "approximate"),
    ]


def test_a_fall_or_another_currency_outside_a_prompt_is_no_spend():
    messages = *prompt(2, 5, cost(8)), cost(99, "credits"), cost("x"), cost(1), *prompt(3, 4, cost(3))
    assert of_cost(metered("acp", *connect(), *messages)) == [(8, None), (2, None)]


def test_an_error_of_another_request_ends_no_prompt_and_closes_no_session():
    close = {"id": 8, "method": "session/close", "params": {"sessionId": "s"}}
    messages = prompt(2, 5, close, {"id": 8, "error": {}}, {"id": 9, "error": {}})
    assert of_tokens(metered("acp", *connect(), *messages)) == [(5, None)]


def test_a_response_object_goes_to_the_session_that_the_caller_names():
    meter = Meter("acp", resumed=False)
    meter.feed(cost(3))
    record = meter.feed(SimpleNamespace(stop_reason="end_turn", usage=usage(5)), session_id="other")
    assert (record.session_id, record.cost, len(meter.pending())) == ("other", None, 1)


def test_work_that_follows_a_load_with_no_prompt_is_counted():
    [record] = metered("acp", *connect(CLAUDE, protocol=2, method="session/resume"), *v2(0, 5)[2:])
    assert (record.unprompted, record.tokens.input) == (True, 5)


def test_zero_answers_a_command_and_no_prompt():
    records = metered("acp", *connect(), *prompt(2, 0), *prompt(3, 0, words="/help"))
    assert of_tokens(records) == [(None, "partial"), (0, None)]


@pytest.mark.parametrize("work", [update("tool_call_update"), update("compaction_update")])
def test_protocol_2_shows_more_requests_only_as_updates(work):
    register_agent(AcpProfile("known", counts="last_request"))
    assert of_tokens(metered("acp", *connect(protocol=2), *v2(2, 5, work), *v2(3, 6))) == [(5, "partial"), (6, None)]


def test_the_work_of_a_lost_prompt_stays_one_invocation():
    _, *rest = prompt(2, 5, cost(1), cost(3))
    records = metered("acp", *connect(), '{"id":2,"meth', *rest, *prompt(3, 4, cost(4)))
    assert of_cost(records) == [(3, "approximate"), (1, None)]


def test_a_cancelled_request_and_an_unknown_state():
    [record] = metered("acp", *connect(), prompt(2, 5)[0], {"id": 2, "error": {"code": -32800}})
    assert (record.outcome, record.tokens_caveat) == ("cancelled", "partial")
    states = [update("state_update", state=state) for state in ("unknown", "idle")]
    assert metered("acp", *connect(protocol=2), *states) == []


def test_a_child_session_may_run_again_and_outlive_the_connection():
    runs, rests = (update("subagent_update", sessionId="c", state={"state": state}) for state in ("running", "idle"))
    turns = *v2(2, 5, runs, rests, cost(1)), *v2(3, 6, runs, cost(3)), *v2(4, 7, cost(6))
    records = metered("acp", *connect(CLAUDE, protocol=2), *turns)
    assert of_cost(records[:3]) == [(1, None), (2, None), (3, "shared")]
    assert (records[3].outcome, records[3].unprompted) == ("unfinished", True)


def test_rows_with_one_name_are_summed():
    row = {"model": "", "token_count": usage(4, cachedInputTokens=0, cachedWriteTokens=0)}
    answered = prompt(2, 5, _meta={"quota": {"model_usage": [row, row]}})
    assert of_tokens(metered("acp", *connect(CLAUDE), *answered)) == [(8, None)]


def test_a_prompt_and_its_answer_delivered_again_add_nothing_but_an_id_may_be_reused():
    assert of_tokens(metered("acp", *connect(), *prompt(2, 5), *prompt(2, 5), *prompt(2, 6))) == [(5, None), (6, None)]


def test_a_plan_approved_with_a_cleared_context_is_never_silently_wrong_from_the_agents_side():
    recording = RECORDINGS["acp/claude-plan-clear"]
    records = metered("acp", *agents_side(*recording.messages()), resumed=False)
    assert [record.cost_caveat is None for record in records] == [True, False, True, False, True]


def test_usage_in_chunks_outside_a_prompt_is_a_record_unless_it_is_history():
    def chunk(**meta):
        return update("agent_message_chunk", _meta={"usage": usage(4), **meta})

    records = metered(
        "acp", *connect("qwen-code"), chunk(qwenTranscript={}), chunk(), *prompt(2, 4, chunk(durationMs=1))
    )
    assert (of_tokens(records), records[0].unprompted) == ([(4, None), (4, None)], True)


def test_each_process_of_an_agent_that_restarts_its_totals_starts_from_zero():
    first, second = (*connect("Copilot"), *prompts(5)), (*connect("Copilot", method="session/load"), *prompts(9))
    assert of_tokens(metered("acp", *first, *second)) == [(5, None), (9, None)]


def test_a_prompt_that_was_delivered_again_leaves_nothing_open():
    meter = Meter("acp")
    for message in *connect(), *prompt(2, 5), *prompt(2, 5):
        meter.feed(message)
    assert (meter.pending(), meter.total.invocations) == ([], 1)


def test_an_update_that_names_no_session_is_a_lost_message():
    [record] = metered("acp", *connect(), *prompt(2, 5, update("usage_update", session=None)))
    assert record.tokens_caveat == "approximate"


def test_an_agent_that_lags_after_a_cancel_may_do_so_after_any_lost_message():
    records = metered("acp", *connect("@zed-industries/claude-agent-acp"), '{"cut', *prompts(5, 6, 7))
    assert [record.tokens_caveat for record in records] == ["approximate"] * 3


def test_a_load_in_the_same_process_keeps_totals_that_restart_with_the_process():
    load = {"id": 8, "method": "session/load", "params": {"sessionId": "s"}}, {"id": 8, "result": {}}
    assert of_tokens(metered("acp", *connect("Copilot"), *prompt(2, 5), *load, *prompt(3, 12))) == [
        (5, None),
        (7, None),
    ]


def test_a_malformed_row_makes_claudes_tokens_invalid():
    meta = {"quota": {"model_usage": [{"model": "m", "token_count": {"inputTokens": -1}}]}}
    assert of_tokens(metered("acp", *connect(CLAUDE), *prompt(2, 5, _meta=meta))) == [(None, "invalid")]
