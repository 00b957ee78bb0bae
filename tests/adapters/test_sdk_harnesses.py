"""What the recordings of OpenHands, Deep Agents, mini-swe-agent, Cline, Hermes and Droid do not show by themselves."""

import pytest
from corpus import RECORDINGS, four
from helpers import metered

from turnmeter import Meter, UsageTotal


def bills(name):
    return [four(invocation["billed"]) for invocation in RECORDINGS[name].invocations]


def figures(records):
    return [(record.tokens and four(record.tokens), record.tokens_caveat) for record in records]


def exact(name):
    return [(bill, None) for bill in bills(name)]


def test_openhands_knows_a_new_conversation_by_its_system_prompt_and_a_resumed_one_by_its_events():
    name = "openhands/subagent"
    first, second = (
        metered("openhands", *RECORDINGS[name].messages(file)) for file in ("stream.jsonl", "stream.2.jsonl")
    )
    assert figures(first + second) == exact(name)


def test_an_openhands_run_with_no_state_is_in_the_next_as_shared():
    name, meter = "openhands/turns", Meter("openhands")
    messages = RECORDINGS[name].messages()
    meter.feed(messages[:7])
    both = [*map(sum, zip(*bills(name)[:2], strict=True))]
    assert figures([meter.end("failed"), meter.feed(messages[8:13])]) == [(None, "partial"), (both, "shared")]


def test_openhands_stats_without_their_lists_give_no_figure():
    *events, state = RECORDINGS["openhands/turns"].messages()[:8]
    state["stats"]["usage_to_metrics"]["agent"] = {"accumulated_cost": 1.0}
    assert figures(metered("openhands", *events, state)) == [(None, "partial")]


@pytest.mark.parametrize("shape", [tuple, list])
def test_deep_agents_tuples_give_what_its_dicts_give_even_as_json_arrays(shape):
    name = "deepagents/subagent"
    parts = [
        shape((part["ns"], part["type"], part["data"])) if "ns" in part else part
        for part in RECORDINGS[name].messages()
    ]
    assert figures(metered("deepagents", *parts)) == exact(name)


def test_a_deep_agents_subagent_that_was_not_streamed_is_a_caveat():
    parts = [part for part in RECORDINGS["deepagents/subagent"].messages() if not part.get("ns")]
    assert [record.tokens_caveat for record in metered("deepagents", *parts)] == ["partial", None]


def test_a_trajectory_that_grows_and_keeps_its_runs_counts_each_request_once():
    name = "mini-swe-agent/format-error"
    messages = RECORDINGS[name].messages()
    saved = [{"trajectory_format": "x", "messages": messages[:size]} for size in range(len(messages) + 1)]
    for stream in (saved, saved[-1:], [*messages, saved[-1]]):
        assert figures(metered("mini-swe-agent", *stream)) == exact(name)


def test_clines_events_alone_are_exact_and_its_results_alone_are_lower_bounds():
    name = "cline/subagent"
    messages = RECORDINGS[name].messages()
    assert figures(metered("cline", *(message for message in messages if "payload" in message))) == exact(name)
    results = metered("cline", *(message for message in messages if "payload" not in message))
    assert [record.tokens_caveat for record in results] == ["partial", "partial"]


def test_a_new_hermes_agent_starts_at_zero_whatever_state_it_is_given():
    name, first = "hermes/resume", Meter("hermes", resumed=False)
    records = [*first.read(RECORDINGS[name].messages())]
    records += metered("hermes", *RECORDINGS[name].messages("stream.2.jsonl"), resumed=True, state=first.state())
    assert figures(records) == exact(name)


def test_hermes_joined_late_is_an_upper_bound():
    assert metered("hermes", RECORDINGS["hermes/turns"].messages()[1])[0].tokens_caveat == "shared"


def test_droid_shows_its_spend_before_the_turn_ends():
    recording = RECORDINGS["droid/turns-resume"]
    meter = Meter("droid", resumed=False)
    meter.feed(recording.messages()[: recording.invocations[0]["ends"][0] - 1])
    assert four(UsageTotal.of(meter.pending()).tokens) == bills(recording.name)[0]


@pytest.mark.parametrize("name", ["openhands/turns", "droid/errors-cancel", "deepagents/subagent"])
def test_a_stream_with_ids_that_is_delivered_again_counts_nothing_more(name):
    messages = RECORDINGS[name].messages()
    once, twice = (UsageTotal.of(metered(RECORDINGS[name].harness, *messages * times)) for times in (1, 2))
    assert four(twice.tokens) == four(once.tokens)
