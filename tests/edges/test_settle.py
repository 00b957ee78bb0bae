"""A stream's records, completed from the log that the same run left."""

import pytest
from corpus import PAIRS, four, judge
from helpers import metered, tokens

from turnmeter import InvocationUsage, logs


def each_invocation(pair, view):
    """Its bill, its records, and how many processes have ended with its own."""
    records, files = pair.replay(view), [stream["file"] for stream in pair.streams]
    for invocation in pair.invocations:
        own = [record for line in invocation["ends"] for record in records[invocation["stream"], line]]
        yield invocation, own, files.index(invocation["stream"]) + 1


each_view = pytest.mark.parametrize(("name", "view"), [(name, view) for name in PAIRS for view in PAIRS[name].views])


@each_view
def test_a_settled_record_is_the_bill_where_the_log_has_it_and_never_worse(name, view, tmp_path):
    for invocation, own, processes in each_invocation(PAIRS[name], view):
        home = PAIRS[name].home_after(processes, tmp_path)
        settled = [logs.settle(record, home) for record in own]
        for figure in ("tokens", "cost"):
            was_exact = judge(own, invocation, figure, "exact") == "exact"
            expect = "exact" if was_exact or invocation["expectFromLog"][figure] == "exact" else "flagged"
            verdict = judge(settled, invocation, figure, expect)
            assert verdict == "exact" or (expect != "exact" and not verdict.startswith("wrong")), (figure, settled)
        assert [(r.invocation_id, r.outcome) for r in settled] == [(r.invocation_id, r.outcome) for r in own]
        assert [logs.settle(record, home) for record in settled] == settled


@each_view
def test_a_log_that_is_a_process_behind_changes_nothing(name, view, tmp_path):
    for index, (_, own, processes) in enumerate(each_invocation(PAIRS[name], view)):
        home = PAIRS[name].home_after(processes - 1, tmp_path / str(index))
        known = [record for record in own if record.key or record.tokens]
        assert [logs.settle(record, home) for record in known] == known


@pytest.mark.parametrize("name", ["claude/killed-worker-v2.1.358", "codex/exec-killed-v0.177.3"])
def test_a_killed_worker_gets_every_finished_request_as_a_lower_bound(name, tmp_path):
    _, (invocation, [cut], processes), _ = each_invocation(PAIRS[name], "wire")
    settled = logs.settle(cut, PAIRS[name].home_after(processes, tmp_path))
    finished = [four(request) for request in invocation["requests"] if request["completed"]]
    for least, got, most in zip(
        map(sum, zip(*finished, strict=True)), four(settled.tokens), four(invocation["billed"]), strict=True
    ):
        assert least <= got <= most
    assert (settled.outcome, settled.tokens_caveat) == ("unfinished", "partial")


@pytest.mark.parametrize("name", [name for name in PAIRS if "websocket" in name])
def test_on_a_websocket_each_sign_of_a_cut_response_brings_a_caveat_and_no_other_turn_has_one(name):
    pair = PAIRS[name]
    assert [verdict for verdict in pair.verdicts("wire") if verdict.startswith(("wrong", "exact, with"))] == []
    assert {(r.outcome == "cancelled", r.tokens_caveat) for r in logs.read(pair.home)} == {
        (True, "partial"),
        (False, None),
    }


@pytest.mark.parametrize("name", [name for name in PAIRS if "exec" not in name])
def test_the_log_has_the_streams_keys(name):
    in_stream = [record.key for record in PAIRS[name].records() if not record.unprompted]
    assert [record.key for record in logs.read(PAIRS[name].home) if not record.unprompted] == in_stream


def test_what_no_log_can_add_to_comes_back_and_swapped_arguments_are_refused():
    home = PAIRS["claude/worker-v2.1.358"].home
    for fields in (
        {"harness": "claude"},
        {"harness": "acp", "session_id": "s"},
        {"harness": "claude", "session_id": "s"},
    ):
        record = InvocationUsage(tokens=tokens(1, 1), **fields)
        assert logs.settle(record, home) is record
    with pytest.raises(TypeError, match="record must be an InvocationUsage"):
        logs.settle(home, record)


@pytest.mark.parametrize("resumed", [True, None])
def test_a_dropped_response_stays_partial_when_the_log_gives_the_baseline(resumed, tmp_path):
    pair = PAIRS["codex/exec-websocket-v0.177.4"]
    [record] = metered("codex", *pair.messages("stream.4.jsonl"), resumed=resumed)
    settled = logs.settle(record, pair.home_after(4, tmp_path))
    [answered] = [request for request in pair.invocations[3]["requests"] if request["completed"]]
    assert (four(settled.tokens), settled.tokens_caveat) == (four(answered), "partial")
