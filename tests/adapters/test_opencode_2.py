"""`run` of OpenCode 2, which prints no compaction, and whose errors come out of order."""

import pytest
from corpus import RECORDINGS
from helpers import metered, of_tokens


def line(time, kind, **more):
    return {"type": kind, "timestamp": 1_800_000_000_000 + time, "sessionID": "ses_1", **more}


def start(time):
    return line(time, "step_start", part={"id": f"start{time}", "messageID": f"msg{time}", "type": "step-start"})


def step(time, input, reason="stop", **total):
    tokens = {"input": input, "output": 5, "reasoning": 0, "cache": {"read": 0, "write": 0}, **total}
    part = {"id": f"end{time}", "messageID": f"msg{time}", "type": "step-finish", "reason": reason}
    return start(time), line(time + 1, "step_finish", part={**part, "tokens": tokens, "cost": 0.5})


def error(time, kind):
    return line(time, "error", error={"type": kind, "message": "Failed."})


@pytest.mark.parametrize(
    ("second", "caveat"), [(step(20, 160_000), None), (step(20, 149_000), None), (step(20, 20_000), "partial")]
)
def test_a_fall_in_the_input_is_a_compaction(second, caveat):
    [record] = metered("opencode", *step(10, 150_000, "tool-calls"), *second)
    assert (record.tokens_caveat, record.cost_caveat) == (caveat, caveat)


def test_version_1_prints_its_compaction_so_a_fall_hides_nothing():
    lines = *step(10, 150_000, total=150_005), *step(20, 20_000, total=20_005)
    assert of_tokens(metered("opencode", *lines)) == [(170_000, None)]


@pytest.mark.parametrize("kind", ["compaction.failed", "provider.transport"])
def test_a_compaction_that_fails_is_no_exact_zero(kind):
    [record] = metered("opencode", error(10, kind))
    assert (record.outcome, record.tokens, record.tokens_caveat) == ("failed", None, "partial")


def test_an_error_that_is_printed_before_its_steps_still_ends_the_prompt():
    [record] = metered("opencode", error(30, "provider.invalid-request"), *step(10, 700, "tool-calls"), start(20))
    assert (record.outcome, record.tokens.input) == ("failed", 700)


def test_a_dropped_response_that_is_retried_is_no_failure():
    records = RECORDINGS["opencode/run-compact-v2.2.5"].records()
    assert [(record.outcome, record.tokens_caveat) for record in records] == [("completed", "partial")] * 2
