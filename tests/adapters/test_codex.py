"""Codex's rules that no recording pins down."""

from enum import Enum
from types import SimpleNamespace

import pytest
from corpus import RECORDINGS
from helpers import metered, of_tokens

from turnmeter import Meter


def counts(input):
    return {"inputTokens": input, "outputTokens": 0}


def say(method, thread="t", **params):
    return {"method": method, "params": {"threadId": thread, **params}}


def usage(total, last, thread="t", **more):
    return say("thread/tokenUsage/updated", thread, tokenUsage={"total": counts(total), "last": counts(last)}, **more)


def item(kind, thread="t", **fields):
    return say("item/started", thread, item={"type": kind, **fields})


def turn(id, *messages, thread="t", root=None):
    info = {"id": id, "rootTurnId": root or id}
    return [say("turn/started", thread, turn=info), *messages, say("turn/completed", thread, turn=info)]


NEW = {"method": "thread/started", "params": {"thread": {"id": "t"}}}
OUTPUT = item("agentMessage")


def figures(*messages, **options):
    return of_tokens(metered("codex", *messages, **options))


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([OUTPUT, usage(5, 5), usage(12, 7)], (12, "approximate")),
        ([usage(5, 5)], (5, "approximate")),
        ([OUTPUT, usage(30, 5), usage(37, 7)], (12, "approximate")),
        ([usage(30, 0)], (None, "baseline_unknown")),
    ],
)
def test_with_no_baseline_last_stands_in(messages, expected):
    assert figures(*turn("1", *messages)) == [expected]


def test_after_a_revert_a_known_total_is_a_repeat_and_a_step_from_one_is_proven():
    revert = say("thread/reverted")
    first = turn("1", usage(5, 5), usage(12, 7))
    later = [revert, *turn("2", usage(5, 5)), revert, *turn("3", usage(25, 20))]
    assert figures(NEW, *first, *later) == [(12, None), (None, None), (20, None)]


def test_a_fork_that_repeats_its_sources_total_counts_nothing():
    records = RECORDINGS["codex/app-fork-stale-first"].records()
    assert of_tokens(records)[1] == (0, None)


def test_after_a_fall_last_stands_in():
    assert figures(NEW, *turn("1", usage(30, 30)), *turn("2", usage(9, 4)))[1] == (4, "approximate")


def test_a_first_step_beyond_its_request_holds_work_from_outside_the_turn():
    assert figures(*turn("1", usage(30, 5)), *turn("2", usage(35, 5), usage(50, 7)), resumed=False) == [
        *((30, "shared"), (20, None))
    ]


def test_late_copies_add_nothing():
    first = turn("1", usage(5, 5, turnId="1"), usage(12, 7, turnId="1"), usage(5, 5, turnId="1"))
    assert figures(NEW, *first, *first, *turn("2", *first, usage(20, 8))) == [(12, None), (8, None)]


def test_a_lost_total_or_a_lost_end_is_flagged():
    lost_total = turn("1", usage(5, 5), '{"method":"thread/tokenUsage/updated","par')
    assert figures(NEW, *lost_total, *turn("2", usage(20, 8))) == [(5, "approximate"), (15, "approximate")]
    assert figures(NEW, *turn("1", usage(5, 5))[:-1], *turn("2", usage(9, 4))) == [(5, "partial"), (4, None)]
    assert figures(NEW, *turn("1", usage(5, 5))[1:], *turn("2", usage(9, 4))) == [(None, "partial"), (4, None)]


def test_a_response_with_no_usage_between_others_is_partial():
    assert figures(NEW, *turn("1", usage(5, 5), OUTPUT, usage(5, 5), usage(9, 4))) == [(9, "partial")]


@pytest.mark.parametrize(
    "message", [usage(-1, 5), say("rawResponse/completed", usage={}), {"type": "turn.completed", "usage": {}}]
)
def test_a_malformed_total_is_invalid(message):
    assert figures(NEW, *turn("1", message))[0] == (None, "invalid")


def test_raw_events_count_once_and_cover_a_review():
    raw = say("rawResponse/completed", responseId="r", usage=counts(5))
    assert figures(NEW, *turn("1", raw, item("exitedReviewMode"), raw, OUTPUT)) == [(5, None)]
    assert figures(NEW, *turn("1", item("exitedReviewMode"))) == [(None, "partial")]
    unknown = SimpleNamespace(method=raw["method"], payload=SimpleNamespace(params=raw["params"]))
    assert figures(NEW, *turn("1", unknown, usage(5, 5))) == [(5, None)]


def test_subagents_show_in_pending_and_pass_their_caveats_up():
    meter = Meter("codex")
    *child, child_ends = turn("c1", usage(7, 7, "c"), item("agentMessage", "c"), thread="c", root="1")
    for message in (NEW, turn("1")[0], usage(5, 5), *child):
        meter.feed(message)
    assert of_tokens(meter.pending()) == [(12, "partial")]
    assert meter.feed(child_ends) is None
    assert of_tokens([meter.feed(turn("1")[-1])]) == [(12, "partial")]


def test_a_subagent_that_is_used_again_goes_on_from_its_total():
    def child(id, root, total, last):
        return [item("subAgentActivity", agentThreadId="c"), *turn(id, usage(total, last, "c"), thread="c", root=root)]

    assert figures(NEW, *turn("1", *child("c1", "1", 7, 7)), *turn("2", *child("c2", "2", 10, 3))) == [
        (7, None),
        (3, None),
    ]


def test_a_subagent_that_starts_after_its_root_turn_has_a_record_only_if_it_spends():
    idle, busy = turn("c1", thread="c", root="1"), turn("d1", usage(7, 7, "d"), thread="d", root="1")
    _, record = metered("codex", NEW, *turn("1"), *idle, *busy)
    assert (record.session_id, record.invocation_id, record.parent_id, record.tokens.input) == ("d", "d1", "1", 7)


def test_a_subagent_that_is_never_heard_is_partial():
    assert figures(NEW, *turn("1", item("collabAgentToolCall", receiverThreadIds=["c"]), usage(5, 5))) == [
        (5, "partial")
    ]


def test_a_closed_thread_ends_its_turn_and_keeps_its_baseline():
    meter = Meter("codex")
    records = [meter.feed(m) for m in (NEW, *turn("1", usage(5, 5))[:-1], say("thread/closed"))]
    assert (records[-1].outcome, meter.pending()) == ("unfinished", [])
    assert figures(*turn("2", usage(9, 4)), state=meter.state(), resumed=False) == [(4, None)]


def test_a_turn_result_cannot_show_what_a_compaction_used():
    status = Enum("TurnStatus", {"interrupted": "interrupted", "completed": "completed"})
    pair = SimpleNamespace(total=counts(9), last=counts(4))
    meter = Meter("codex", resumed=False)
    compacted = SimpleNamespace(id="1", status=status.completed, usage=pair, items=[{"type": "contextCompaction"}])
    assert of_tokens([meter.feed(compacted, session_id="t")]) == [(9, "partial")]
    assert (
        meter.feed(SimpleNamespace(id="2", status=status.interrupted, usage=None), session_id="t").outcome
        == "cancelled"
    )


def test_exec_runs_that_are_appended_give_what_they_give_apart():
    recording = RECORDINGS["codex/exec-interrupt"]
    appended = [message for stream in recording.streams for message in recording.messages(stream["file"])]
    assert metered("codex", *appended, resumed=False) == recording.records()


def test_exec_total_that_did_not_move_is_absent():
    assert of_tokens(RECORDINGS["codex/exec-no-usage"].records())[::2] == [(None, "partial")] * 2


def test_interrupts_and_dropped_streams_are_partial():
    interrupted = turn("1", usage(5, 5))
    interrupted[-1] = say("turn/completed", turn={"id": "1", "status": "interrupted"})
    dropped = say("error", error={"message": "Reconnecting", "additionalDetails": "stream disconnected"})
    assert figures(NEW, *interrupted, *turn("2", dropped, usage(9, 4))) == [(5, "partial"), (4, "partial")]


def test_an_overflow_or_a_malformed_total_moves_the_baseline():
    turns = (
        *turn("1", usage(5, 5), usage(0, 0)),
        *turn("2", usage(9, 9)),
        *turn("3", usage(-1, 1)),
        *turn("4", usage(20, 4)),
    )
    assert figures(NEW, *turns) == [(5, None), (9, None), (None, "invalid"), (4, "approximate")]


@pytest.mark.parametrize("last", [5, 0, None])
def test_a_step_with_a_stale_or_unreadable_last_is_exact(last):
    assert figures(usage(30, 5), *turn("1", usage(33, last))) == [(3, None)]


def test_a_repeated_start_of_a_thread_or_turn_changes_nothing():
    messages = NEW, *turn("1", usage(5, 5)), NEW, *turn("2", usage(9, 4), turn("2")[0])
    assert figures(*messages) == [(5, None), (4, None)]


def test_a_total_from_an_earlier_turn_is_real_after_a_hidden_reset():
    turns = *turn("1", usage(5, 5), usage(10, 5)), *turn("2", usage(5, 5)), *turn("3", usage(10, 5))
    assert figures(NEW, *turns)[2] == (5, None)


def test_a_review_is_recorded_under_the_id_that_completes():
    records = metered("codex", NEW, turn("inner", root="1")[0], turn("1")[-1], *turn("2", usage(5, 5), root="1"))
    assert [(record.invocation_id, record.unprompted) for record in records] == [("1", False), ("2", False)]


def test_a_subagent_that_outlives_its_turn_and_the_connection():
    *child, ends = turn("c1", item("agentMessage", "c"), thread="c", root="1")
    for last in ([], [ends]):
        record = metered("codex", NEW, *turn("1"), *child, *last)[1]
        assert (record.unprompted, record.parent_id, record.tokens_caveat) == (True, "1", "partial")


def test_exec_events_go_to_the_session_that_the_caller_names():
    meter = Meter("codex", resumed=False)
    records = []
    for event in RECORDINGS["codex/exec-retry"].messages():
        records += [meter.feed({**event, "thread_id": name}, session_id=name) for name in "ab"]
    assert [(record.session_id, record.outcome) for record in records if record] == [
        ("a", "completed"),
        ("b", "completed"),
    ]


def test_exec_ends_that_say_nothing():
    started = {"type": "turn.started"}
    events = started, {"type": "turn.completed"}, started, {"type": "turn.failed"}, started, {"type": "turn.failed"}
    assert [(r.outcome, r.tokens_caveat) for r in metered("codex", *events)] == [
        ("completed", "partial"),
        *[("failed", "partial")] * 2,
    ]


def test_a_turn_result_with_no_items_is_still_a_response():
    def ran(id, pair):
        return meter.feed(SimpleNamespace(id=id, status="completed", usage=pair), session_id="t")

    meter = Meter("codex")
    pairs = {"total": counts(9), "last": counts(9)}, None, {"total": counts(7), "last": counts(4)}
    assert of_tokens(ran(str(n), pair) for n, pair in enumerate(pairs)) == [
        (9, None),
        (None, "partial"),
        (4, "partial"),
    ]


def test_a_repeat_after_a_revert_pays_for_no_response():
    repeated = turn("2", OUTPUT, usage(5, 5), usage(9, 4))
    assert figures(NEW, *turn("1", usage(5, 5)), say("thread/reverted"), *repeated)[1] == (4, "partial")


def test_a_subagent_that_inherits_its_parents_total_is_counted_from_its_own_requests():
    for first in (
        [usage(37, 7, "c")],
        [usage(30, 30, "c"), usage(37, 7, "c")],
        [item("agentMessage", "c"), usage(99, 7, "c")],
    ):
        child = turn("c1", *first, thread="c", root="1")
        assert figures(NEW, *turn("1", usage(30, 30), *child)) == [(37, None)]


def test_a_subagent_that_still_runs_at_the_end_is_unfinished():
    *child, _ = turn("c1", usage(7, 7, "c"), thread="c", root="1")
    records = metered("codex", NEW, *turn("1", *child))
    assert [(record.outcome, record.unprompted) for record in records] == [("completed", False), ("unfinished", True)]
    assert figures(NEW, *turn("1", *child)[:-1]) == [(7, "partial")]


def test_equal_requests_are_each_counted():
    [record] = metered("codex", NEW, *turn("1", usage(5, 5), usage(10, 5), usage(15, 5)))
    assert (record.requests, record.max_request_input) == (3, 5)


def test_a_refused_turn_bills_nothing():
    assert figures(NEW, turn("1")[0], say("turn/completed", turn={"id": "1", "status": "failed"})) == [(0, None)]


@pytest.mark.parametrize(
    ("kind", "expected"), [("agentMessage", (15, "approximate")), ("commandExecution", (65, "approximate"))]
)
def test_a_turn_result_holds_a_saved_baseline_against_last(kind, expected):
    def ran(meter, id, total, last):
        pair = {"total": counts(total), "last": counts(last)}
        return meter.feed(
            SimpleNamespace(id=id, status="completed", items=[{"type": kind}], usage=pair), session_id="t"
        )

    first = Meter("codex", resumed=False)
    ran(first, "1", 10, 10)
    assert of_tokens([ran(Meter("codex", state=first.state()), "3", 75, 15)]) == [expected]


def test_two_exec_runs_in_one_pipe_are_not_exact():
    def run(thread, input):
        end = {
            "type": "turn.completed",
            "usage": {"input_tokens": input, "output_tokens": 0, "reasoning_output_tokens": 0},
        }
        return {"type": "thread.started", "thread_id": thread}, {"type": "turn.started"}, end

    a, b = run("a", 10), run("b", 30)
    records = metered("codex", *a[:2], *b[:2], a[2], b[2], resumed=False)
    assert [record.tokens_caveat for record in records] == ["partial", "approximate", "approximate"]


def settings_of(*messages):
    return [([row.model for row in record.models], record.service_tier) for record in metered("codex", *messages)]


def test_the_tier_follows_the_clients_overrides():
    recording = RECORDINGS["codex/app-wire-models"]
    tiers = [record.service_tier for record in recording.records()]
    assert tiers == [None, None, None, "priority", None, "priority", "priority", "priority", "priority", None, None]
    first, second = recording.records()[1].models  # the turn that changes the model compacts on the old one
    assert [first.model, second.model] == [request["model"] for request in recording.invocations[1]["requests"]]


def test_a_model_is_named_only_where_it_cannot_be_stale():
    start = {"id": 1, "method": "thread/start", "params": {}}
    started = {"id": 1, "result": {"thread": {"id": "t"}, "model": "a", "serviceTier": "flex"}}
    override = {
        "id": 2,
        "method": "turn/start",
        "params": {"threadId": "t", "collaborationMode": {"settings": {"model": "b"}}},
    }
    spend = NEW, *turn("1", usage(5, 5))
    assert settings_of(started, *spend) == settings_of(start, started, '{"id":2,"met', *spend) == [([], None)]
    assert settings_of(start, started, override, *spend) == [(["b"], "flex")]
    assert settings_of(start, started, override, {"id": 2, "error": {}}, *spend) == [(["a"], "flex")]
    assert settings_of(say("thread/settings/updated", threadSettings={"model": "c"}), *spend) == [(["c"], None)]


def test_a_turns_times_are_codexs_own():
    recording = RECORDINGS["codex/app-two-threads"]
    turns = [message["params"]["turn"] for message in recording.messages() if message.get("method") == "turn/completed"]
    times = [(record.started_at.timestamp(), record.duration) for record in recording.records()]
    assert times == [(each["startedAt"], each["durationMs"] / 1000) for each in turns]


def exec_run(thread, total):
    completed = {
        "type": "turn.completed",
        "usage": {"input_tokens": total, "output_tokens": 0, "reasoning_output_tokens": 0},
    }
    return [{"type": "thread.started", "thread_id": thread}, {"type": "turn.started"}, completed]


def test_an_exec_total_that_may_be_another_threads_is_no_baseline():
    lost_its_name = ['{"type":"thread.st', *exec_run("b", 20)[1:]]
    records = figures(*exec_run("a", 5), *lost_its_name, *exec_run("a", 30), *exec_run("a", 31), resumed=False)
    assert [caveat for _, caveat in records] == [None, "approximate", "approximate", None]


def test_an_exec_turn_whose_start_was_missed_is_approximate():
    assert figures(exec_run("a", 5)[-1], resumed=False) == [(5, "approximate")]


def test_a_subagent_that_still_runs_at_the_end_of_input_is_in_its_root_turn():
    child = turn("2", item("agentMessage", "c"), usage(3, 3, "c"), item("agentMessage", "c"), thread="c", root="1")
    assert figures(NEW, *turn("1", OUTPUT, usage(5, 5))[:-1], *child[:-1]) == [(8, "partial")]


def test_a_turn_has_its_times():
    info = {"id": "1", "startedAt": 86400}
    started, completed = say("turn/started", turn=info), say("turn/completed", turn={**info, "durationMs": 1500})
    records = metered("codex", NEW, started) + metered("codex", NEW, completed)
    assert [(record.started_at.day, record.duration) for record in records] == [(2, None), (2, 1.5)]


def test_a_notification_that_names_no_thread_is_a_lost_message():
    assert figures(NEW, *turn("1", usage(5, 5), usage(12, 7, thread=None))) == [(5, "approximate")]


def test_a_turn_that_is_joined_in_mid_stream_is_pending():
    assert figures(NEW, item("agentMessage", turnId="1"), usage(5, 5)) == [(5, "partial")]
