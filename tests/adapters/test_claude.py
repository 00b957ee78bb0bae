"""Claude Code's rules that no recording pins down."""

from types import SimpleNamespace

import pytest
from corpus import RECORDINGS
from helpers import metered, of_cost, of_tokens, tokens
from simulators.claude import api_usage

from turnmeter import Meter

SINCE = "model_usage_since_last_result"
MAIN, SIDE = "claude-sonnet-4-6", "claude-haiku-4-5"


def rows(input, model=MAIN, **more):
    counts = {"inputTokens": input, "outputTokens": 0, "cacheReadInputTokens": 0, "cacheCreationInputTokens": 0}
    return {model: {**counts, "costUSD": input, **more}}


def result(main, total, **more):
    """A result in which each token costs a dollar."""
    usage = api_usage(tokens(main, 0, 0, 0))
    return {"type": "result", "usage": usage, "modelUsage": rows(total), "total_cost_usd": total, **more}


def system(subtype, **more):
    return {"type": "system", "subtype": subtype, **more}


def init(version="2.1.358"):
    return system("init", claude_code_version=version)


def assistant(input, id="a", **more):
    return {
        "type": "assistant",
        "message": {"id": id, "model": MAIN, "usage": api_usage(tokens(input, 1, 0, 0))},
        **more,
    }


def probe(total):
    session = {"total_cost_usd": total, "model_usage": rows(total)}
    return {"type": "control_response", "response": {"response": {"session": session}}}


COMPACTED = system("compact_boundary")  # so a step may be larger than `usage`


def figures(*messages, resumed=False):
    """Each record's figure and caveat, where tokens and cost agree."""
    records = metered("claude", *messages, resumed=resumed)
    assert of_tokens(records) == of_cost(records)
    return of_tokens(records)


@pytest.mark.parametrize(("version", "starts_at_zero"), [("2.1.276", True), ("2.1.277", False), ("next", False)])
def test_the_baseline_after_a_resume_goes_by_version(version, starts_at_zero):
    turn = init(version), COMPACTED
    records = metered("claude", *turn, result(3, 10), *turn, result(3, 15), resumed=True)
    assert of_tokens(records) == [(10, None) if starts_at_zero else (3, "partial"), (5, None)]
    assert of_cost(records) == [(10, None) if starts_at_zero else (None, "baseline_unknown"), (5, None)]


def test_get_usage_gives_the_baseline_only_before_the_first_turn():
    assert figures(
        probe(7), init(), COMPACTED, result(1, 10), probe(12), init(), COMPACTED, result(1, 15), resumed=True
    ) == [(3, None), (5, None)]
    assert figures(init(), probe(7), COMPACTED, result(1, 10)) == [(10, None)]


def test_zero_is_a_proven_baseline_if_the_totals_are_this_turn():
    assert figures(result(10, 10), resumed=True) == figures(result(10, 10), resumed=None) == [(10, None)]
    assert figures(result(3, 10), resumed=None) == [(10, "shared")]


def test_another_process_in_the_same_input_must_prove_its_baseline():
    first = result(10, 10, result_index=0)
    assert figures(first, result(2, 15, result_index=1)) == [(10, None), (5, None)]
    assert of_tokens(metered("claude", first, result(2, 15, result_index=0)))[1] == (5, "approximate")
    assert figures(init("2.1.81"), result(3, 3), init("2.1.81"), result(10, 10)) == [(3, None), (10, None)]


def test_a_turn_that_starts_while_another_is_open_ends_it():
    records = metered("claude", init(), assistant(4), init(), result(2, 9), resumed=False)
    assert [record.outcome for record in records] == ["unfinished", "completed"]
    assert of_tokens(records) == [(4, "partial"), (2, "partial")]


def test_an_unfinished_turn_counts_each_response_once_with_its_final_output():
    delta = {"type": "stream_event", "event": {"type": "message_delta", "usage": {"output_tokens": 50}}}
    synthetic = {"type": "assistant", "message": {"model": "<synthetic>", "usage": api_usage(tokens(99, 0, 0, 0))}}
    meter = Meter("claude")
    for message in (
        init(),
        delta,
        assistant(4),
        assistant(4),
        SimpleNamespace(event=delta["event"]),
        synthetic,
        assistant(5, "b"),
    ):
        meter.feed(message)
    [pending], [record] = meter.pending(), meter.close()
    assert pending.tokens == record.tokens == record.models[0].tokens == tokens(9, 51, 0, 0)
    assert (record.tokens_caveat, record.cost, record.cost_caveat) == ("partial", None, "partial")


def test_a_result_after_close_is_flagged_as_holding_what_was_counted():
    meter = Meter("claude", resumed=False)
    meter.feed(init())
    meter.feed(assistant(4))
    meter.close()
    assert of_tokens([meter.feed(result(4, 4, **{SINCE: rows(4)}))]) == [(4, "shared")]


def test_the_zeroed_result_of_a_crash_is_not_believed():
    crash = {**result(0, 0), "modelUsage": {}, "is_error": True}
    [record] = metered("claude", init(), assistant(4), crash, resumed=False)
    assert (record.outcome, of_tokens([record]), of_cost([record])) == ("failed", [(4, "partial")], [(None, "partial")])


def test_a_step_below_usage_is_partial_and_usage_does_not_replace_it():
    assert figures(result(9, 4), result(9, 8, **{SINCE: rows(4)})) == [(4, "partial")] * 2


def test_a_reset_has_no_cost_without_the_since_key():
    reset, cleared = (
        {"type": "conversation_reset", "session_id": "a"},
        {**result(0, 0, session_id="b"), "modelUsage": {}},
    )
    messages = result(5, 5, session_id="a"), reset, cleared, result(1, 3, session_id="b"), result(2, 2, session_id="c")
    records = metered("claude", *messages)
    assert [record.session_id for record in records] == ["a", "b", "b", "c"]
    assert of_cost(records) == [(5, None), (None, "counter_reset"), (3, None), (2, None)]


@pytest.mark.parametrize(
    ("task", "caveat"), [({}, "shared"), ({"task_type": "local_bash"}, None), ({"is_backgrounded": False}, None)]
)
def test_an_earlier_prompts_background_task_makes_a_larger_step_shared(task, caveat):
    started, none_left = system("task_started", task_id="t", **task), system("background_tasks_changed", tasks=[])
    messages = started, result(1, 1), result(1, 2), none_left, result(1, 5), result(1, 9)
    assert figures(*messages) == [(1, None), (1, None), (3, caveat), (4, None)]


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ([assistant(1, aborted=True)], None),
        ([system("api_retry", error_status=None)], None),
        (
            [
                system("background_tasks_changed", tasks=[{"task_id": "t"}]),
                system("task_notification", task_id="t", status="stopped"),
            ],
            None,
        ),
        ([assistant(1, parent_tool_use_id="t")], "aborted_tools"),
        ([], "aborted_streaming"),
    ],
)
def test_an_aborted_request_is_approximate(before, reason):
    assert figures(*before, result(1, 3, terminal_reason=reason), result(1, 4)) == [(3, "approximate"), (1, None)]


def test_a_guessed_price_marks_only_the_turns_that_used_that_model():
    guessed = rows(5, "new", costBasis="unknown")
    first, second = {**result(5, 5), "modelUsage": guessed}, {**result(2, 7), "modelUsage": guessed | rows(2)}
    assert of_cost(metered("claude", first, second)) == [(5, "approximate"), (2, None)]


def test_plain_results():
    def plain(main, total):
        return {**result(main, total), "modelUsage": {}}

    assert figures(plain(3, 3), plain(4, 7)) == [(3, None), (4, None)]
    assert of_cost(metered("claude", plain(3, 3))) == [(3, "shared")]
    assert of_cost(metered("claude", plain(3, 3), plain(4, 7), resumed=True)) == [(None, "baseline_unknown"), (4, None)]
    records = metered(
        "claude",
        system("compact_boundary"),
        plain(3, 9),
        system("task_started"),
        plain(1, 10),
        plain(1, 20),
        resumed=False,
    )
    assert of_tokens(records) == [(3, "partial"), (1, "partial"), (1, "partial"), (None, "partial")]
    assert of_cost(records) == [(9, None), (1, None), (10, "shared"), (None, "partial")]
    assert of_tokens(metered("claude", init(), assistant(4), {"type": "result"})) == [(4, "partial")]


@pytest.mark.parametrize(
    ("fault", "figure"),
    [
        ({"modelUsage": rows(3, outputTokens="a secret")}, "tokens"),
        ({"modelUsage": None, "usage": {"input_tokens": -1}}, "tokens"),
        ({SINCE: rows(3, thinkingTokens=1)}, "tokens"),
        ({"total_cost_usd": "a secret"}, "cost"),
        ({SINCE: rows(3, costUSD=None)}, "cost"),
    ],
)
def test_a_malformed_figure_is_invalid_and_the_other_is_kept(fault, figure, caplog):
    records = metered("claude", {**result(3, 3), **fault}, resumed=False)
    expected = {"tokens": [(None, "invalid"), (3, "approximate")], "cost": [(3, None), (None, "invalid")]}
    assert of_tokens(records) + of_cost(records) == expected[figure]
    assert caplog.messages == [f"claude session None: malformed {figure} left out"]


def test_a_whole_stream_delivered_again_adds_nothing():
    messages = RECORDINGS["claude/sdk-background"].messages()
    assert metered("claude", *messages, *messages) == metered("claude", *messages)


def test_end_means_the_session_in_progress():
    meter = Meter("claude")
    meter.feed(result(1, 1, session_id="a"))
    meter.feed(result(1, 1), session_id="b")
    assert meter.end("failed").session_id == "b"


@pytest.mark.parametrize(
    "subset", ["thinkingTokens", "cacheCreationEphemeral5mInputTokens", "cacheCreationEphemeral1hInputTokens"]
)
def test_a_total_whose_subset_exceeds_its_whole_is_no_baseline(subset):
    meter = Meter("claude", resumed=False)
    assert meter.feed({**result(3, 3, session_id="s"), "modelUsage": rows(3, **{subset: 1})}).tokens_caveat == "invalid"
    assert meter.state().sessions["s"].tokens is None


def test_the_since_key_moves_the_baselines_for_a_result_without_it():
    messages = result(1, 7, **{SINCE: rows(1)}), result(0, 7, **{SINCE: {}}), result(1, 10, **{SINCE: None})
    assert figures(*messages, resumed=True) == [(1, None), (0, None), (3, None)]


def test_a_local_command_costs_nothing():
    assert figures({**result(0, 0), "modelUsage": {}}, result(0, 3)) == [(0, None), (3, None)]


def test_a_saved_baseline_must_be_proven_with_or_without_the_flag():
    first = Meter("claude")
    first.feed(result(5, 5, session_id="s"))
    for resumed in (True, None):
        for beside, expected in (([], (1, "partial")), ([COMPACTED], (4, "approximate"))):
            messages = ({**message, "session_id": "s"} for message in (init(), *beside, result(1, 9)))
            assert of_tokens(metered("claude", *messages, state=first.state(), resumed=resumed)) == [expected]
    plain = {"type": "result", "session_id": "s", "total_cost_usd": 9}
    assert of_cost(metered("claude", plain, state=first.state())) == [(4, "approximate")]
    assert of_cost(metered("claude", plain, state=first.state(), resumed=False)) == [(9, None)]


def test_a_fall_in_the_totals_is_a_reset_even_if_they_equal_this_turn():
    assert of_cost(metered("claude", init(), result(9, 9), init(), result(2, 2)))[1] == (None, "counter_reset")


def test_a_reset_within_a_turn_leaves_one_record_and_one_session():
    meter = Meter("claude", resumed=False)
    meter.feed({**init(), "session_id": "a"})
    messages = assistant(4, session_id="a"), {"type": "conversation_reset"}, {**init(), "session_id": "b"}, result(9, 5)
    *others, record = map(meter.feed, messages)
    assert (others, of_tokens([record]), of_cost([record])) == ([None] * 3, [(9, "partial")], [(None, "counter_reset")])
    assert meter.state().sessions.keys() == {"b"}


def test_a_reset_that_keeps_its_id_does_not_claim_a_later_session():
    reset = {"type": "conversation_reset", "session_id": "a"}
    assert figures(reset, result(1, 1, **{SINCE: rows(1)}), result(1, 5, session_id="b")) == [(1, None), (5, None)]


def test_a_probe_serves_one_session():
    messages = probe(7), {"type": "control_response"}, result(1, 10, session_id="a"), result(1, 10, session_id="b")
    assert of_cost(metered("claude", *messages, resumed=True)) == [(3, None), (None, "baseline_unknown")]


def test_the_sdks_responses_count_by_id_or_else_by_their_usage():
    def response(input, **more):
        return SimpleNamespace(content=[], model=MAIN, usage=api_usage(tokens(input, 1, 0, 0)), **more)

    responses = response(1), response(1), response(2), response(10, message_id="a"), response(10, message_id="b")
    assert of_tokens(metered("claude", init(), *responses)) == [(23, "partial")]


def test_an_error_subtype_is_a_failure_and_unreadable_usage_spoils_nothing_else():
    failed = {**result(1, 3), "subtype": "error_max_turns", "usage": {"input_tokens": "x"}}
    assert [record.outcome for record in metered("claude", failed, resumed=True)] == ["failed"]
    assert figures(failed, {**failed, "modelUsage": rows(3), SINCE: rows(2)}) == [(3, None), (2, None)]


def test_a_guessed_price_marks_a_record_that_has_no_rows():
    messages = {**result(1, 5), "modelUsage": rows(None, costBasis="unknown")}
    assert of_cost(metered("claude", messages, resumed=False)) == [(5, "approximate")]


def test_a_fork_finds_its_source_among_the_saved_baselines():
    first = Meter("claude")
    for total in (3, 5, 8):
        first.feed(result(total, total, session_id=f"s{total}"))
    forks = result(4, 9, session_id="fork"), result(2, 9, session_id="with a subagent")
    assert of_cost(metered("claude", *forks, state=first.state(), resumed=True)) == [
        (4, None),
        (None, "baseline_unknown"),
    ]


def test_a_repeat_is_known_however_long_the_session_has_run():
    results = [result(1, n, uuid=str(n)) for n in range(1, 1200)]
    assert len(metered("claude", *results, *results[-1000:])) == len(results)


def test_a_plain_result_after_its_responses_is_exact_and_leaves_no_token_baseline():
    records = metered("claude", init(), assistant(3), {**result(3, 3), "modelUsage": {}}, result(1, 9), resumed=False)
    assert of_tokens(records) == [(3, None), (1, "partial")]


def test_a_background_task_may_hold_a_result_back_over_the_next_init():
    messages = system("task_started", task_id="t"), result(1, 1), init(), assistant(1), init(), result(1, 2)
    assert figures(*messages) == [(1, None), (1, None), (None, "partial")]


def test_the_main_models_row_proves_a_saved_baseline_beside_a_subagent():
    first = Meter("claude")
    first.feed(result(5, 5, session_id="s"))
    end = {**result(2, 17), "modelUsage": rows(7) | rows(10, SIDE)}
    turn = init(), assistant(2), system("task_started", task_id="t", is_backgrounded=False), end
    records = metered("claude", *({**message, "session_id": "s"} for message in turn), state=first.state())
    assert of_tokens(records) == of_cost(records) == [(12, None)]


def test_a_step_above_usage_with_no_other_work_in_sight_refutes_a_fresh_start():
    assert figures(init(), assistant(3), result(3, 10)) == [(10, "shared")]
    side_request = {**result(3, 10), "modelUsage": rows(3) | rows(7, SIDE)}
    assert figures(init(), assistant(3), side_request) == [(10, None)]


def test_a_start_in_mid_stream_flags_only_that_turn():
    assert figures(assistant(3), result(3, 3), init(), assistant(2), result(2, 5)) == [(3, "approximate"), (2, None)]
    subagent = assistant(4, "b", parent_tool_use_id="unseen")
    assert figures(init(), subagent, assistant(3), result(3, 7)) == [(7, "shared")]


@pytest.mark.parametrize(
    "stream",
    [
        [system("init"), result(3, 3)],
        [{**result(3, 3), "total_cost_usd": 0, "modelUsage": None}],
        [{"type": "result", "usage": result(3, 3)["usage"]}],
    ],
)
def test_another_products_stream_is_never_exact(stream):
    assert of_tokens(metered("claude", *stream, resumed=False)) == [(3, "approximate")]


def test_qwen_codes_stream_is_never_exact_as_claudes():
    records = metered("claude", *RECORDINGS["qwen/error"].lines(), resumed=False)
    assert [record.tokens_caveat for record in records] == ["invalid"] * 3


def test_counts_that_a_gateway_sends_late_are_exact():
    assert figures(init(), assistant(0), result(5, 5)) == [(5, None)]


def test_a_background_task_that_still_runs_has_an_unfinished_record():
    started = system("task_started", task_id="t", is_backgrounded=True)
    _, task = metered("claude", init(), assistant(1), started, result(1, 1, uuid="r"), resumed=False)
    assert (task.outcome, task.unprompted, task.invocation_id, task.parent_id) == ("unfinished", True, "t", "r")


@pytest.mark.parametrize(
    ("version", "caveat"), [("2.1.285", "partial"), ("2.1.358", "approximate"), ("9.0.0", "approximate")]
)
def test_a_killed_task_needs_no_notification(version, caveat):
    started, killed = (
        system("task_started", task_id="t"),
        system("task_updated", task_id="t", patch={"status": "killed"}),
    )
    assert figures(init(version), started, killed, result(1, 3)) == [(3, caveat)]
    shell = system("task_started", task_id="t", task_type="local_bash")
    assert figures(init(version), shell, killed, result(3, 3)) == [(3, None)]


@pytest.mark.parametrize(
    ("more", "unprompted"),
    [
        ({"origin": {"kind": "peer"}}, True),
        ({"origin": {"kind": "peer"}, "user_message_uuids": ["folded in"]}, False),
        ({"origin": {"kind": "human"}}, False),
    ],
)
def test_a_turn_that_no_user_started(more, unprompted):
    assert metered("claude", init(), result(1, 1, **more))[0].unprompted is unprompted


def test_end_after_a_failed_result_adds_nothing_once():
    delivered = []
    meter = Meter("claude", resumed=False, on_usage=delivered.append)
    meter.feed(result(3, 3, is_error=True))
    nothing = meter.end("failed")
    assert (nothing.tokens.total, nothing.cost, len(delivered), meter.total.cost_exact) == (0, 0, 1, True)
    assert (meter.end("failed").tokens_caveat, len(delivered)) == ("partial", 2)


def test_a_run_that_fails_to_start_leaves_the_saved_baseline():
    first = Meter("claude")
    first.feed(result(5, 5, session_id="s"))
    meter = Meter("claude", state=first.state())
    assert of_cost([meter.feed({**result(0, 0, session_id="s"), "modelUsage": {}, "is_error": True})]) == [(0, None)]
    assert meter.state().sessions["s"].cost == 5


@pytest.mark.parametrize(
    "priced", [f"{MAIN}[1m]", f"us.anthropic.{MAIN}-20260101-v1:0", f"{MAIN}@20260101", "claude-sonnet-4"]
)
def test_another_spelling_of_the_model_that_answered_is_no_other_model(priced):
    assert figures(init(), assistant(3), {**result(3, 3), "modelUsage": rows(3, priced)}) == [(3, None)]


def test_times_and_tier():
    records = RECORDINGS["claude/fast-mode"].records()
    results = [message for message in RECORDINGS["claude/fast-mode"].messages() if message["type"] == "result"]
    assert [record.service_tier for record in records] == ["fast", "fast", None]
    assert [record.duration for record in records] == [message["duration_ms"] / 1000 for message in results]
    [alone] = metered("claude", result(1, 1, duration_ms=1500, written_at="2026-01-01T00:00:02Z"))
    assert alone.started_at.isoformat() == "2026-01-01T00:00:00.500000+00:00"


def test_a_total_that_is_not_the_sum_of_its_rows_is_approximate():
    [record] = metered("claude", init(), result(5, 5, total_cost_usd=4), resumed=False)
    assert of_cost([record]) == [(4, "approximate")]


def test_a_web_search_explains_a_step_beyond_the_main_loop():
    searching = assistant(3)
    searching["message"]["content"] = [{"type": "tool_use", "name": "WebSearch"}]
    assert figures(init(), searching, result(3, 10)) == [(10, None)]
    assert figures(init(), assistant(3), result(3, 10)) == [(10, "shared")]


def test_a_subagent_whose_start_was_not_in_this_turn_is_shared():
    subagent = assistant(7, "b", parent_tool_use_id="tool")
    started = system("task_started", task_id="t", is_backgrounded=False)
    assert figures(init(), assistant(3), started, subagent, result(3, 10)) == [(10, None)]
    assert figures(init(), assistant(3), subagent, result(3, 10)) == [(10, "shared")]


def test_an_aborted_response_is_approximate():
    assert figures(init(), assistant(3, aborted=True), result(3, 5)) == [(5, "approximate")]


def test_a_response_with_no_counts_is_partial():
    uncounted = {"type": "assistant", "message": {"id": "b", "model": MAIN}}
    assert figures(init(), assistant(3), uncounted, result(3, 3)) == [(3, "partial")]


def test_usage_alone_is_named_after_the_model_that_answered():
    [record] = metered("claude", init(), assistant(3), result(3, 3, modelUsage=None), resumed=False)
    assert [(row.model, row.tokens.input) for row in record.models] == [(MAIN, 3)]


def test_a_result_with_no_rows_may_be_a_clear_in_mid_stream():
    assert of_cost(metered("claude", result(0, 0, modelUsage={}))) == [(0, "partial")]


def test_a_failed_turn_may_have_spent_more_than_its_usage():
    assert figures(init(), assistant(3), result(3, 10, is_error=True)) == [(10, None)]


def test_the_end_of_a_task_whose_start_was_missed_explains_a_larger_step():
    assert figures(init(), assistant(3), system("task_notification", task_id="t"), result(3, 10)) == [(10, None)]
