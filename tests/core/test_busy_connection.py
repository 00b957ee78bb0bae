"""A slow session's records do not depend on how much the other sessions of its connection say meanwhile."""

from itertools import count

import pytest
from simulators.renderers import MODEL, Copilot, OpenCode
from traffic import INTERLEAVING, TRAFFIC, play

from turnmeter import CacheUsage, Meter, TokenUsage
from turnmeter.kit import Recent

CROWD = 1100  # more than a `Recent` holds
ONE_TOKEN = TokenUsage(input=1, output=0, cache=CacheUsage())
others = (f"other-{n}" for n in count())


def with_a_crowd_between(harness, *stretches):
    """The records of these stretches of messages, between which many other sessions each run a prompt."""
    meter, records = Meter(harness, resumed=False), []
    for index, messages in enumerate(stretches):
        for _ in range(CROWD if index else 0):
            play(meter, TRAFFIC[harness](next(others)), 2)
        records += filter(None, map(meter.feed, messages))
    return records


def test_a_key_that_is_in_use_outlasts_newer_ones_and_no_longer():
    in_use = set(range(2000))
    recent = Recent(is_in_use=in_use.__contains__)
    for key in range(5000):
        recent.put(key, None)
    assert in_use <= recent.keys()
    in_use.clear()
    for key in range(5000, 10_000):
        recent.put(key, None)
    assert [*recent] == [*range(10_000 - 1024, 10_000)]


@pytest.mark.parametrize("harness", INTERLEAVING)
def test_a_prompt_is_exact_whatever_comes_before_its_last_messages(harness):
    session = TRAFFIC[harness]("slow")
    messages = [*next(session), *next(session)]
    [record] = with_a_crowd_between(harness, messages[:-2], messages[-2:])
    assert (record.tokens.input, record.tokens_caveat, record.cost_caveat) == (1, None, None)


def test_opencode_remembers_a_slow_prompt_and_its_model():
    slow = OpenCode("slow")
    start, request = [*slow.open(), *slow.start()], slow.request(ONE_TOKEN, 0.01)
    [record] = with_a_crowd_between("opencode", start, request[:-1], [request[-1], *slow.end()])
    assert (record.tokens_caveat, [row.model for row in record.models]) == (None, [MODEL])


def test_copilot_remembers_which_prompt_launched_a_slow_subagent():
    slow = Copilot("slow")

    def of_the_subagent(kind):
        message = slow.event(kind)
        message["params"]["event"]["agentId"] = "helper"
        return message

    prompt = [*slow.start(), of_the_subagent("subagent.started"), *slow.request(ONE_TOKEN, None), *slow.end()]
    notice = slow.event("system.notification")
    notice["params"]["event"]["data"]["kind"] = {"agentId": "helper"}
    woken = [of_the_subagent("subagent.completed"), notice, *slow.request(ONE_TOKEN, None), *slow.end()]
    first, *_, last = with_a_crowd_between("copilot", prompt, woken)
    assert (last.unprompted, last.parent_id, last.tokens_caveat) == (True, first.invocation_id, None)


def test_codex_credits_a_late_subagent_to_its_slow_root():
    root, child = TRAFFIC["codex"]("root"), TRAFFIC["codex"]("child")
    opening, (started, *rest) = next(root), next(root)
    next(child)
    subagents_turn = next(child)
    subagents_turn[0]["params"]["turn"]["rootTurnId"] = "root-1"
    [record] = with_a_crowd_between("codex", [*opening, started], [*subagents_turn, *rest])
    assert (record.session_id, record.tokens.input, record.tokens_caveat) == ("root", 2, None)
