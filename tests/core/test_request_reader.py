from datetime import UTC, datetime

import pytest
from helpers import of_tokens, tokens

from turnmeter import Adapter, Meter, Outcome, register_adapter
from turnmeter.kit import Recent, RequestReader


class Scripted(RequestReader):
    """Each message is a verb with its arguments."""

    def read(self, message, session_id):
        verb, *arguments = message["call"]
        return getattr(self, verb)(*arguments, **message["options"])


def call(*call, **options):
    return {"call": call, "options": options}


def start(id="i", key="s", **options):
    return call("on_start", key, id, **options)


def request(input, key="s", **options):
    return call("on_request", key, tokens(input, 0), **options)


def end(key="s", outcome=None):
    return call("on_end", key, outcome)


def child(key="c", parent="s", **options):
    return call("on_child", key, parent, **options)


BEGINS, GAP = call("on_request_start", "s"), '{"cut'


@pytest.fixture
def meter(own_adapters):
    register_adapter(Adapter("scripted", print, Scripted))
    return Meter("scripted", model="asked")


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([start(), BEGINS, request(1), request(2), end(), end()], [(3, None)]),
        ([request(1), end(), start(), request(2), end()], [(1, "partial"), (2, None)]),
        ([end(), end()], [(None, "partial")]),
        ([start(), request(1), start("j"), request(2), end()], [(1, "partial"), (2, None)]),
        ([start(), request(1), start("j", queued=True), request(2), end()], [(1, None), (2, None)]),
        ([start(), start(), request(1), end()], [(1, None)]),
        ([start(), BEGINS, BEGINS, request(1), end()], [(1, "partial")]),
        ([start(), request(1), BEGINS, end()], [(1, "partial")]),
        ([start(), BEGINS, call("on_refusal", "s"), end("s", Outcome.FAILED)], [(0, None)]),
        ([start(), BEGINS, call("on_refusal", "s"), end()], [(None, "partial")]),
        ([start(), request(1), request(0, is_sum=True), end()], [(1, "partial")]),
        ([start(), request(1), end("s", Outcome.CANCELLED)], [(1, "partial")]),
        ([start(), GAP, request(1), end(), start(), request(2), end()], [(1, "approximate"), (2, None)]),
        ([GAP, start(), request(1), end(), start(), request(2), end()], [(1, "approximate"), (2, None)]),
        ([start(), child(), child("g", "c"), request(1, "c"), request(2, "g"), end("g"), end("c"), end()], [(3, None)]),
        ([start(), child(), child("g", "c"), end("c"), request(2, "g"), end("g"), end()], [(2, None)]),
        ([start(), request(1), child(), call("on_request_start", "c"), end("c"), end()], [(1, "partial")]),
        ([start(), request(1), child(), request(2, "c")], [(3, "partial")]),
        ([start(), request(1), child(), end("s", Outcome.CANCELLED), end("c")], [(1, "partial")]),
        ([start(), request(1), child(), end()], [(1, None), (None, "partial")]),
        ([call("on_notice", "s"), request(1), end()], [(1, "partial")]),
    ],
)
def test_starts_requests_and_ends(meter, messages, expected):
    assert of_tokens(meter.read(messages)) == expected


@pytest.mark.parametrize(("is_session", "session_id"), [(True, "c"), (False, "s")])
def test_a_child_that_outlives_its_prompt_is_not_the_next_prompts(meter, is_session, session_id):
    messages = start(), child(is_session=is_session), request(1, "c"), end(), start("j"), request(2, "c"), end("c")
    first, late, _ = meter.read(messages)
    assert (of_tokens([first, late]), first.models) == ([(1, None), (2, None)], ())
    assert (late.unprompted, late.parent_id, late.session_id, late.models) == (True, "i", session_id, ())


def test_pending_has_a_childs_requests_and_end_means_the_prompt(meter):
    for message in (start(), request(1), child(), request(2, "c", model="small")):
        meter.feed(message)
    [pending] = meter.pending()
    assert [(row.model, row.tokens.input) for row in pending.models] == [("asked", 1), ("small", 2)]
    record = meter.end("cancelled")
    assert (record.invocation_id, of_tokens([record]), meter.close()) == ("i", [(3, "partial")], [])


def test_a_key_that_is_put_again_is_the_newest():
    recent = Recent()
    for key in range(1500):
        recent.put(key, None)
        recent.put("in use", None)
        assert next(reversed(recent)) == "in use"
    assert (len(recent), 476 in recent, 477 in recent) == (1024, False, True)


def test_a_prompt_that_the_caller_ends_is_a_lower_bound(meter):
    for message in start(), request(1):
        meter.feed(message)
    assert of_tokens([meter.end("failed")]) == [(1, "partial")]


def test_a_child_that_still_runs_makes_a_whole_invocation_unfinished(meter):
    for message in start(), request(1), child():
        meter.feed(message)
    meter._reader.account("s").is_whole = True
    assert [record.outcome for record in meter.close()] == ["unfinished"]


def test_a_notice_opens_an_unprompted_invocation_that_names_the_last(meter):
    _, record = meter.read([start("i"), request(1), end(), call("on_notice", "s"), request(2), end()])
    assert (record.tokens.input, record.tokens_caveat, record.unprompted, record.parent_id) == (2, None, True, "i")


def test_a_request_that_never_reported_ends_with_its_invocation(meter):
    records = meter.read([start("i"), BEGINS, start("j"), request(2), end()])
    assert of_tokens(records) == [(None, "partial"), (2, None)]


def test_a_lost_message_makes_the_total_inexact_and_an_end_frees_the_account(meter):
    [record] = meter.read([start(at=datetime(2026, 1, 2, tzinfo=UTC)), request(1), end(), GAP])
    assert (record.tokens_caveat, record.started_at.day, meter.total.tokens_exact) == (None, 2, False)
    assert meter._reader.accounts == {}


class Returning(RequestReader):
    """An SDK with no ids but a run's, and no message that ends a run."""

    drops_repeats = True

    def read(self, message, session_id):
        if "run" in message:
            return self.on_start(session_id, message["run"])
        if "runs" in message:
            return [self.read({"run": run}, session_id) or self.on_end(session_id) for run in message["runs"]]
        return self.on_request(session_id, tokens(message["used"], 1))


@pytest.fixture
def returning(own_adapters):
    register_adapter(Adapter("returning", lambda usage: None, Returning))
    return Meter("returning")


def test_two_ids_are_two_invocations(returning):
    records = [*returning.read([{"run": "1"}, {"run": "2"}, {"used": 9}])]
    assert [record.invocation_id for record in records] == ["1", "2"]
    assert of_tokens(records) == [(None, "partial"), (9, "partial")]


@pytest.mark.parametrize(("whole", "caveat"), [(True, None), (False, "partial")])
def test_the_caller_may_say_that_nothing_was_missed_and_name_the_session(returning, whole, caveat):
    returning.feed([{"run": "1"}, {"used": 9}])
    record = returning.end("completed", whole=whole, session_id="s")
    assert (of_tokens([record]), record.session_id, returning.pending()) == ([(9, caveat)], "s", [])


def test_a_whole_end_makes_no_figure_of_nothing_and_no_record_of_no_invocation(returning):
    returning.feed({"run": "1"})
    assert of_tokens([returning.end("completed", whole=True)]) == [(None, "partial")]
    returning.end("completed", whole=True)
    assert returning.total.invocations == 1


def test_only_the_very_message_before_is_a_repeat(returning):
    reused = {"used": 1}
    returning.feed([{"run": "1"}, reused, reused])
    reused["used"] = 10
    returning.feed([reused, {"used": 1}])
    assert returning.end("completed", whole=True).tokens.input == 12


def test_one_message_may_end_several_invocations(returning):
    assert [record.invocation_id for record in returning.read([{"runs": ["1", "2"]}])] == ["1", "2"]
