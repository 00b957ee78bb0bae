"""Readers pass on what a price depends on: each request's tier and size, regions, searches and iterations."""

import pytest
from helpers import tokens
from log_lines import answered, asked, entry, event, meta, token_count, turn, write

from turnmeter import InvocationUsage, Meter, logs
from turnmeter.prices import CostEstimate, Prices

# USD for a million tokens of input and of output:
# claude-opus-4-6 has 5 and 25, and six times that in fast mode.
# gpt-5.5 has 5 and 30, and 10 and 45 above 272,000 tokens. At the priority tier it has 12.5 and 75.
LATE = 200 * 86400  # seconds after the lines' first day, when the table has OpenAI's tiers


def exactly(dollars):
    return CostEstimate(low=dollars, high=dollars)


def fast_and_then_standard():
    speeds = enumerate(("fast", "standard"))
    return [answered(n, 10_000, 1000, usage={"speed": speed, "service_tier": "standard"}) for n, speed in speeds]


def test_a_logged_prompt_that_falls_back_from_fast_mode_is_priced_at_both_speeds(tmp_path):
    [record] = logs.read(write(tmp_path / "s1.jsonl", [asked(0), *fast_and_then_standard()]))
    assert Prices().charge(record) == exactly(0.45 + 0.075)


def test_so_is_a_stream_that_was_cut():
    meter = Meter("claude", resumed=False)
    meter.feed({"type": "system", "subtype": "init", "claude_code_version": "2.1.358", "fast_mode_state": "on"})
    for answer in fast_and_then_standard():
        meter.feed(answer)
    assert Prices().charge(*meter.pending()) == CostEstimate(low=0.525, high=0.525, caveat="partial")


def test_an_advisor_is_priced_as_its_own_model(tmp_path):
    advice = {"type": "advisor_message", "model": "claude-haiku-4-5", "input_tokens": 40_000, "output_tokens": 2000}
    lines = [asked(0), answered(1, 10_000, 1000, usage={"iterations": [advice]})]
    [record] = logs.read(write(tmp_path / "s1.jsonl", lines))
    assert [line.charge for line in Prices().lines(record)] == [exactly(0.075), exactly(0.05)]


def tier(name):
    return event(LATE, "thread_settings_applied", thread_settings={"model": "gpt-5.5", "service_tier": name})


def rollout(folder, *lines, thread="a", **more):
    return write(folder / f"rollout-{thread}.jsonl", [meta("0.144.4", thread, LATE, **more), *lines])


def test_a_codex_turn_with_a_long_request_has_one_price(tmp_path):
    counts = token_count(LATE, (100_000, 1000)), token_count(LATE, (400_000, 2000), (300_000, 1000))
    [record] = logs.read(rollout(tmp_path, *turn(LATE, "t", *counts)))
    assert Prices().charge(record) == exactly(0.53 + 3.045)


def two_tiers():
    first, second = token_count(LATE, (10_000, 0)), token_count(LATE, (30_000, 0), (20_000, 0))
    return [tier("priority"), *turn(LATE, "t", first, tier(None), second)]


def test_a_codex_turn_that_changes_its_tier(tmp_path):
    [record] = logs.read(rollout(tmp_path, *two_tiers()))
    assert Prices().charge(record) == exactly(0.125 + 0.1)


@pytest.mark.parametrize(("model", "caveat"), [("gpt-5.5", None), (None, "approximate")])
def test_a_settled_record_takes_the_logs_groups_or_says_that_its_tiers_are_mixed(tmp_path, model, caveat):
    rollout(tmp_path / "sessions", *two_tiers())
    rows = [{"model": model, "tokens": tokens(30_000, 0)}] if model else []
    streamed = InvocationUsage(harness="codex", session_id="a", key="codex:a:t", tokens=tokens(30_000, 0), models=rows)
    charge = Prices(default_model="gpt-5.5").charge(logs.settle(streamed, tmp_path))
    assert (charge.low, charge.caveat) == (0.15 if caveat else 0.225, caveat)


@pytest.mark.parametrize(("settings", "dollars"), [([], 0.25), ([tier("default")], 0.175)])
def test_a_logged_codex_subagent_has_its_own_tier_or_else_its_parents(tmp_path, settings, dollars):
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "a"}}}
    rollout(tmp_path, tier("priority"), *turn(LATE, "t", token_count(LATE, (10_000, 0))))
    work = turn(LATE + 1, "u", token_count(LATE + 1, (10_000, 0)), root_turn_id="t")
    rollout(tmp_path, *settings, *work, thread="b", source=source)
    [record] = logs.read(tmp_path)
    assert Prices().charge(record) == exactly(dollars)


def test_a_rollouts_searches_count_once_and_opening_a_page_is_free(tmp_path):
    def call(action, **more):
        return entry(LATE, "response_item", type="web_search_call", action={"type": action}, **more)

    repeated_as_an_item = event(LATE, "item_completed", item={"type": "WebSearch", "id": "w1"})
    calls = call("search", id="w1"), repeated_as_an_item, call("search"), call("search"), call("open_page")
    [record] = logs.read(rollout(tmp_path, *turn(LATE, "t", *calls, token_count(LATE, (10_000, 0)))))
    assert (record.web_searches, Prices().charge(record)) == (3, exactly(0.05 + 0.03))


def test_codex_exec_counts_each_turns_searches():
    meter, records = Meter("codex", resumed=False), []
    for total, ids in [(100, "aab"), (200, "a"), (300, "")]:
        items = [{"type": "web_search", "id": id} for id in ids]
        events = [
            {"type": "thread.started", "thread_id": "a"},
            {"type": "turn.started"},
            *({"type": f"item.{phase}", "item": item} for item in items for phase in ("started", "completed")),
            {"type": "turn.completed", "usage": {"input_tokens": total, "cached_input_tokens": 0, "output_tokens": 1}},
        ]
        records += meter.read(events)
    assert [record.web_searches for record in records] == [2, 1, None]


def test_the_codex_app_server_counts_a_search_when_it_completes():
    def item(phase, id, action):
        searched = {"type": "webSearch", "id": id, "action": {"type": action}}
        return {"method": f"item/{phase}", "params": {"threadId": "a", "turnId": "t", "item": searched}}

    meter = Meter("codex", resumed=False)
    meter.feed({"method": "turn/started", "params": {"threadId": "a", "turn": {"id": "t"}}})
    for each in [("started", "1", "search"), ("completed", "2", "search"), ("completed", "3", "openPage")]:
        meter.feed(item(*each))
    assert meter.pending()[0].web_searches == 1


def deep_agents(*answers):
    """Each answer has 10,000 tokens of input and 1000 of output, and is given by its model and its other fields."""
    meter = Meter("deepagents")
    meter.feed({"Start.before_agent": None})
    for model, metadata, content in answers:
        answer = {"type": "ai", "content": content, "usage_metadata": {"input_tokens": 10_000, "output_tokens": 1000}}
        meter.feed({"model": {"messages": [answer | {"response_metadata": {"model_name": model} | metadata}]}})
    return meter.end("completed", whole=True)


SEARCHED = {"usage": {"server_tool_use": {"web_search_requests": 2}}}
CALLS = [{"type": "web_search_call", "action": {"type": action}} for action in ("search", "open_page")]
APART = {"input_tokens": 40_000, "output_tokens": 2000}
COMPACTED = {"type": "compaction", **APART}
ADVISED = {"type": "advisor_message", "model": "claude-opus-5", **APART}


@pytest.mark.parametrize(
    ("answers", "dollars", "caveat"),
    [
        ([("gpt-5.5", {"service_tier": tier}, "") for tier in ("priority", "default")], 0.2 + 0.08, None),
        ([("gpt-5.5", {}, CALLS)], 0.08 + 0.01, None),
        ([("claude-opus-4-6", SEARCHED, "")] * 2, 0.15 + 0.04, None),
        ([("claude-opus-4-6", {"usage": {"inference_geo": "us"}}, "")], 0.075, "approximate"),
        ([("claude-opus-4-6", {"usage": {"speed": "fast", "iterations": [COMPACTED]}}, "")], 0.45 + 1.5, None),
        ([("claude-opus-4-6", {"usage": {"speed": "fast", "iterations": [ADVISED]}}, "")], 0.45 + 0.25, None),
        ([("claude-haiku-4-5", {"usage": {"iterations": [ADVISED]}}, "")], 0.015 + 0.25, None),
        ([("claude-opus-4-6", {"usage": {"iterations": [{"type": "compaction"}]}}, "")], 0.075, "partial"),
    ],
)
def test_deep_agents_has_the_terms_in_the_providers_own_fields(answers, dollars, caveat):
    found = Prices().charge(deep_agents(*answers))
    assert (found.low, found.high, found.caveat) == (pytest.approx(dollars), pytest.approx(dollars), caveat)


def test_hermes_and_mini_swe_agent_name_their_tier():
    result = {"final_response": "", "api_calls": 1, "messages": [], "input_tokens": 5, "output_tokens": 1}
    response = {"usage": {"prompt_tokens": 5, "completion_tokens": 1}, "service_tier": "flex"}
    [of_hermes] = Meter("hermes").read([result | {"service_tier": "priority"}])
    [of_mini] = Meter("mini-swe-agent").read([{"role": "assistant", "extra": {"response": response, "cost": 1}}])
    assert (of_hermes.service_tier, of_mini.service_tier) == ("priority", "flex")
