"""A key names one invocation, however much of its stream a meter has seen."""

import json
import re

import pytest
from corpus import RECORDINGS
from helpers import metered, tokens

from turnmeter import Meter, SessionAccount

WITHOUT_IDS = ("acp", "exec-json")
each_recording = pytest.mark.parametrize("name", RECORDINGS)


def keys_of(records):
    return [record.key for record in records if record.key]


def counts(record):
    return bool(record.cost or (record.tokens and record.tokens.total))


@each_recording
def test_keys_are_unique_and_the_same_in_every_view(name):
    recording = RECORDINGS[name]
    keys = keys_of(recording.records())
    assert len(set(keys)) == len(keys)
    assert all(keys_of(recording.records(view)) == keys for view in recording.views)
    if recording.harness in WITHOUT_IDS or recording.format in WITHOUT_IDS:
        assert keys == []


@pytest.mark.parametrize(
    "name",
    [
        "claude/subagent",
        "claude/json-single",
        "claude/clear-background",
        "codex/app-subagent-outlives",
        "opencode/run-overflow",
        "opencode/server-subagent-background",
        "copilot/subagent-outlives",
        "pi/rpc-cache-warm",
        "gemini-cli/stream-router",
        "qwen/error",
    ],
)
def test_every_record_has_a_key_that_a_twin_at_the_same_time_does_not_share(name):
    recording = RECORDINGS[name]
    records = metered(recording.harness, *recording.lines())
    twin = metered(recording.harness, *(re.sub(r'((?i:id)": ?")', r"\1x", line) for line in recording.lines()))
    assert len(keys_of(records)) == len(keys_of(twin)) == len(records) > 0
    assert set(keys_of(records)).isdisjoint(keys_of(twin))


@each_recording
def test_an_open_invocation_has_the_key_that_it_ends_with(name):
    recording = RECORDINGS[name]
    meter, open_keys, has_keys = Meter(recording.harness), set(), keys_of(recording.records())
    has_keys = has_keys and recording.harness != "cline"  # only its result has anything to make one from
    for line in recording.lines():
        if record := meter.feed(line):
            open_keys.discard(record.key)
        pending = meter.pending()
        assert open_keys <= set(keys_of(pending))
        assert not has_keys or all(record.key for record in pending if counts(record))
        open_keys = set(keys_of(pending))
    assert set(keys_of(meter.close())) == open_keys


def test_a_claude_turn_that_goes_on_after_close_keeps_its_key_and_the_next_has_another():
    *turn, result = RECORDINGS["claude/resume-one-shot"].messages()
    meter = Meter("claude", resumed=False)
    [cut] = meter.read(turn)
    assert meter.feed(result).key == cut.key == f"claude:{next(m['uuid'] for m in turn if m['type'] == 'assistant')}"
    meter = Meter("claude", resumed=False)
    [cut] = meter.read(turn)
    [following] = meter.read(RECORDINGS["claude/resume-one-shot"].messages("stream.2.jsonl"))
    assert following.key not in (None, cut.key)


def test_a_turns_number_is_no_key():
    turn = {"threadId": "t", "turn": {"id": "0"}}
    lines = [json.dumps({"method": method, "params": turn}) for method in ("turn/started", "turn/completed")]
    assert [record.key for record in metered("codex", *lines)] == [None]


def test_the_first_whole_set_of_ids_makes_the_key_and_ends_with_its_invocation():
    account = SessionAccount("mine")
    for ids in ((), ("s", None), ("s", "a"), ("s", "b")):
        account.identify(*ids)
    account.add(tokens(1, 1))
    assert [account.pending().key, account.end().key, account.end().key] == ["mine:s:a", "mine:s:a", None]
