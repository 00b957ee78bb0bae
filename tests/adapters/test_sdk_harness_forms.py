"""Forms of the SDK harnesses that no recording has: other providers, commands and agents. The inputs are made up."""

import pytest
from corpus import RECORDINGS, four
from helpers import metered, of_cost, of_tokens
from simulators.renderers import DeepAgents, Droid, Kilo

from turnmeter import CacheUsage, TokenUsage, get_adapter

ONE_TOKEN = TokenUsage(input=1, output=0, cache=CacheUsage())


def cline_command(*events):
    ts = "2026-11-03T09:00:00.000Z"
    usage = {"inputTokens": 7000, "outputTokens": 100, "cacheReadTokens": 6000, "totalCost": 0.0063}
    return [
        {"ts": ts, "type": "hook_event", "hookEventName": "agent_start", "taskId": "conv_1", "parentAgentId": None},
        *({"ts": ts, "type": "agent_event", "event": event} for event in events),
        {"ts": ts, "type": "run_result", "finishReason": "completed", "usage": usage, "model": {"id": "gpt-5.5"}},
    ]


def test_the_cline_command_is_read_as_its_sdk_is():
    usage = {"type": "usage", "inputTokens": 7000, "outputTokens": 100, "cacheReadTokens": 6000, "cost": 0.0063}
    lines = cline_command({"type": "iteration_start"}, usage | {"reasoningTokenCount": 40})
    [record] = metered("cline", *lines)
    assert (four(record.tokens), record.tokens_caveat, record.cost) == ([1000, 140, 6000, 0], None, 0.0063)
    assert (record.models[0].model, record.key is None) == ("gpt-5.5", False)
    assert get_adapter("cline").reader.recognizes(lines[0])


def test_clines_result_stands_in_for_requests_that_were_not_shown():
    records = metered("cline", *cline_command({"type": "content_start"}))
    assert (of_tokens(records), of_cost(records)) == ([(1000, "partial")], [(0.0063, "partial")])


@pytest.mark.parametrize(("cache_read", "caveat"), [(0, "partial"), (500, None)])
def test_hermes_on_bedrock_is_exact_only_where_it_counts_the_cache(cache_read, caveat):
    result = {"final_response": "", "messages": [], "api_calls": 1, "completed": True, "provider": "bedrock"}
    result |= {"input_tokens": 30, "output_tokens": 2, "cache_read_tokens": cache_read}
    assert of_tokens(metered("hermes", result, resumed=False)) == [(30, caveat)]


def first_format(answers, **info):
    messages = [{"role": "system"}, {"role": "user"}]
    for n in range(1, answers + 1):
        response = {"id": f"chat-{n}", "usage": {"prompt_tokens": 1000 * n, "completion_tokens": 100}}
        messages += [{"role": "assistant", "extra": {"response": response}}, {"role": "user"}]
    return {"trajectory_format": "mini-swe-agent-1", "messages": messages, "info": info}


@pytest.mark.parametrize(("api_calls", "caveat"), [(2, None), (5, "approximate")])
def test_a_trajectory_of_the_first_format_is_one_run_however_often_it_is_fed(api_calls, caveat):
    whole = first_format(2, exit_status="Submitted", model_stats={"instance_cost": 0.0135, "api_calls": api_calls})
    records = metered("mini-swe-agent", first_format(1), whole, {"role": "system"}, whole)
    assert (of_tokens(records), of_cost(records)) == ([(3000, None)], [(0.0135, caveat)])
    assert records[0].outcome == "completed"


@pytest.mark.parametrize(("said", "caveat"), [(0.02, None), (0.03, "approximate")])
def test_a_trajectorys_own_sum_is_held_against_its_messages(said, caveat):
    answer = {
        "object": "response",
        "id": "r",
        "usage": {"input_tokens": 9, "output_tokens": 1},
        "extra": {"cost": 0.02},
    }
    messages = [{"role": "user"}, answer, {"role": "exit", "extra": {"exit_status": "Submitted"}}]
    info = {"model_stats": {"instance_cost": said, "api_calls": 1}}
    trajectory = {"trajectory_format": "mini-swe-agent-1.1", "messages": messages, "info": info}
    assert of_cost(metered("mini-swe-agent", trajectory)) == [(0.02, caveat)]


def test_an_answer_from_langchains_cache_is_no_request():
    agent = DeepAgents("s")
    cached = agent.answer(usage_metadata={"input_tokens": 20_000, "output_tokens": 900, "total_cost": 0})
    [record] = metered("deepagents", *agent.start(), cached, *agent.request(ONE_TOKEN, None), *agent.end())
    assert (record.tokens.total, record.tokens_caveat, record.requests) == (1, None, 1)


@pytest.mark.parametrize(("input", "caveat"), [(12, None), (99_000, "approximate")])
def test_an_entry_of_openhands_acp_agent_is_a_prompts_sum(input, caveat):
    usage = {"prompt_tokens": input, "completion_tokens": 1500, "cache_read_tokens": 90_000, "response_id": "acp"}

    def run(n):
        metrics = {"token_usages": [usage] * n, "response_latencies": [{"response_id": "acp"}] * n}
        yield {"kind": "MessageEvent", "id": f"prompt-{n}", "source": "user"}
        yield {"kind": "ActionEvent", "id": f"end-{n}", "source": "agent", "llm_response_id": f"made-up-{n}"}
        yield {"id": "c", "execution_status": "finished", "stats": {"usage_to_metrics": {"acp-managed": metrics}}}

    records = metered("openhands", {"kind": "SystemPromptEvent", "id": "s", "source": "agent"}, *run(1), *run(2))
    figures = [(four(record.tokens), record.tokens_caveat, record.requests) for record in records]
    assert figures == [([input, 1500, 90_000, 0], caveat, None)] * 2


def test_an_old_droids_prompts_are_told_apart_by_idle():
    records = RECORDINGS["droid/providers-v0.117.0"].records()
    assert [record.outcome for record in records] == ["completed"] * 4 + ["unfinished"]


def test_a_message_typed_while_droid_works_starts_no_prompt():
    droid = Droid("s")
    steering = droid.event("create_message", message={"role": "user", "id": "more"})
    messages = [*droid.start(), steering, *droid.request(ONE_TOKEN, None), *droid.end()]
    assert of_tokens(metered("droid", *messages)) == [(1, None)]


def test_kilos_reasoning_of_zero_is_unreported():
    kilo = Kilo("s")
    [record] = metered("kilo", *kilo.open(), *kilo.start(), *kilo.request(ONE_TOKEN, 0.01), *kilo.end())
    assert record.tokens.reasoning is None
