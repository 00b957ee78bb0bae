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
