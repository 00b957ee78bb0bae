"""What a later version of a harness may do: count tokens under a new name, or report its requests in a new way."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from corpus import LOGS, RECORDINGS
from helpers import metered, of_tokens
from simulators.renderers import Cline, Copilot, DeepAgents, MiniSweAgent, OpenCode, Pi

from turnmeter import Meter, SessionAccount, TokenUsage, logs
from turnmeter.kit import knows

OUTPUT_NAMES = {"output", "output_tokens", "outputTokens", "completion_tokens", "output_token_count", "candidates"}


def with_a_new_count(value):
    """`value`, with one more count in each of its usage objects."""
    if isinstance(value, list):
        return [*map(with_a_new_count, value)]
    if not isinstance(value, dict):
        return value
    changed = {name: with_a_new_count(item) for name, item in value.items()}
    if any(type(value.get(name)) is int and value[name] for name in OUTPUT_NAMES):
        changed["dreamTokens"] = 7
    return changed


def spending(records):
    return [record for record in records if record.tokens and record.tokens.total]


def first_recording_of_each_format():
    found = {}
    for name, recording in RECORDINGS.items():
        if {record.tokens_caveat for record in recording.records()} == {None}:
            found.setdefault((recording.harness, recording.format), name)
    return [*found.values()]


@pytest.mark.parametrize("name", first_recording_of_each_format())
def test_an_unknown_count_in_a_stream_is_never_exact(name):
    recording = RECORDINGS[name]
    stream = recording.streams[0]
    messages = with_a_new_count(recording.messages(stream["file"]))
    records = spending(Meter(recording.harness, resumed=stream["resumed"]).read(messages))
    assert {record.tokens_caveat for record in records} == {"approximate"}


@pytest.mark.parametrize("name", {name.partition("/")[0]: name for name in reversed(LOGS)}.values())
def test_an_unknown_count_in_a_log_is_never_exact(name, tmp_path):
    def changed(line):
        return json.dumps(with_a_new_count(json.loads(line)))

    home = shutil.copytree(LOGS[name].home, tmp_path / "home")
    for path in home.rglob("*.jsonl"):
        path.write_text("".join(f"{changed(line)}\n" for line in path.read_text().splitlines()))
    for path in home.rglob("*.json"):
        path.write_text(changed(path.read_text()))
    for path in home.glob("opencode.db"):
        with closing(sqlite3.connect(path)) as database, database:
            database.create_function("changed", 1, changed)
            database.execute("UPDATE part SET data = changed(data)")
    prompted = [record for record in spending(logs.read(home)) if not record.unprompted]
    assert {record.tokens_caveat for record in prompted} == {"approximate"}


@pytest.mark.parametrize(
    ("more", "caveat"),
    [
        ({"vision_tokens": 5}, "approximate"),
        ({"details": {"visionTokenCount": 5.0}}, "approximate"),
        ({"vision_tokens": 0}, None),
        ({"total_tokens": 11}, None),
        ({"maxTokens": 4096, "token_limit": 9, "timeToFirstTokenMs": 80}, None),
        ({"tokens_per_second": 41.5, "token_based": True, "tokenizer": "o200k", "seconds": 3}, None),
    ],
)
def test_only_a_count_of_tokens_that_is_not_known_brings_a_caveat(more, caveat):
    @knows("in_tokens", "total_tokens")
    def normalize(usage):
        return TokenUsage(input=usage["in_tokens"], output=0)

    account = SessionAccount("acme")
    account.add(account.read_tokens(normalize, {"in_tokens": 11, **more}))
    assert of_tokens([account.end()]) == [(11, caveat)]


def test_an_unknown_count_is_named_in_one_warning(caplog):
    account, normalize = SessionAccount("acme"), knows()(lambda usage: None)
    for _ in range(3):
        account.read_tokens(normalize, {"unheard_of_tokens": 1})
    assert caplog.text.count("unheard_of_tokens") == 1


@pytest.mark.parametrize("kind", [OpenCode, Copilot, Pi, Cline, DeepAgents, MiniSweAgent])
def test_a_prompt_that_completed_with_no_request_is_absent_and_partial(kind):
    harness = kind("s")
    records = metered(kind.HARNESS, *harness.open(), *harness.start(), *harness.end())
    assert of_tokens(records) == [(None, "partial")]


def test_a_prompt_that_completed_with_only_a_refusal_is_absent_and_partial():
    copilot = Copilot("s")
    refusal = [copilot.event("model.call_start"), copilot.event("model.call_failure", statusCode=429)]
    failure = copilot.event("session.error")
    assert of_tokens(metered("copilot", *copilot.start(), *refusal, *copilot.end())) == [(None, "partial")]
    assert of_tokens(metered("copilot", *copilot.start(), *refusal, failure, *copilot.end())) == [(0, None)]


def test_a_logged_prompt_whose_requests_are_not_understood_is_absent_and_partial(tmp_path):
    kinds = ("session.start", "user.message", "assistant.request_of_a_new_kind")
    events = [{"type": kind, "id": kind, "data": {"sessionId": "s"}} for kind in kinds]
    (tmp_path / "events.jsonl").write_text("".join(f"{json.dumps(event)}\n" for event in events))
    assert of_tokens(logs.read(tmp_path)) == [(None, "partial")]
