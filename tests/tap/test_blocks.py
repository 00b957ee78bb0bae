"""A block's record, and where it goes."""

import asyncio
import gc
import threading
import weakref
from contextlib import suppress

import pytest
from exchanges import ask, ask_async, completion, open_stream, post, seen

from turnmeter import Meter, tap
from turnmeter.budget import Budget


def meter_and_records():
    records = []
    return Meter("http", on_usage=records.append), records


def test_a_block_counts_only_what_is_sent_inside_it():
    ask(1)
    with tap.invocation(session_id="chat", invocation_id="turn") as call:
        ask(2)
        ask(4)
        assert call.record is None
    ask(8)
    record = call.record
    assert (seen(record), record.requests, record.outcome) == ((6, None), 2, "completed")
    assert (record.harness, record.session_id, record.invocation_id) == ("http", "chat", "turn")


def test_a_block_may_be_async():
    async def prompt():
        async with tap.invocation() as call:
            await ask_async(2)
        return call.record

    assert seen(asyncio.run(prompt())) == (2, None)


@pytest.mark.parametrize(("error", "outcome"), [(OSError, "failed"), (KeyboardInterrupt, "cancelled")])
def test_a_block_that_raises_has_its_record(error, outcome):
    with pytest.raises(error), tap.invocation() as call:
        ask(2)
        raise error
    assert (seen(call.record), call.record.outcome) == ((2, None), outcome)


def test_a_block_that_saw_nothing_is_never_an_exact_zero():
    with tap.invocation() as outer, tap.invocation() as inner:
        pass
    assert seen(outer.record) == seen(inner.record) == (None, "partial")


def test_a_refused_request_is_an_exact_zero():
    with tap.invocation() as call:
        post({}, status=429)
    assert seen(call.record) == (0, None)


def test_an_inner_block_has_its_own_record_in_the_outer_meter():
    meter, records = meter_and_records()
    with tap.invocation(meter, session_id="chat") as outer:
        ask(1)
        with tap.invocation() as inner:
            ask(2)
    assert records == [inner.record, outer.record]
    assert [*map(seen, records)] == [(2, None), (1, None)]
    assert (inner.record.parent_id, inner.record.session_id) == (outer.record.invocation_id, "chat")


def test_a_job_that_is_run_again_is_counted_again():
    budget = Budget(tokens=99)
    for _ in range(2):
        with suppress(OSError), tap.invocation(invocation_id="job", budget=budget):
            ask(9)
            raise OSError
    assert budget.spent() == 20


def test_a_stream_that_is_read_after_its_block_has_a_record_of_its_own():
    meter, records = meter_and_records()
    with tap.invocation(meter):
        ask(1)
        stream = open_stream(completion(2))
    stream.read()
    assert [*map(seen, records)] == [(1, "partial"), (2, None)]
    assert (records[1].unprompted, records[1].parent_id) == (True, records[0].invocation_id)


def test_a_stream_that_its_block_has_counted_is_not_counted_again():
    meter, records = meter_and_records()
    with tap.invocation(meter):
        chunks = open_stream(completion(2), completion(3)).iter_bytes()
        next(chunks)
    assert len([*chunks]) == 1
    assert len(records) == 1


def test_a_late_response_that_is_dropped_unread_ends_its_record():
    has_ended = threading.Event()
    meter = Meter("http", on_usage=lambda record: record.unprompted and has_ended.set())
    with tap.invocation(meter):
        later = tap.carry(open_stream)
    later(completion(2))
    gc.collect()
    assert has_ended.wait(10)
    assert (meter.pending(), meter.total.tokens_exact) == ([], False)


def test_the_collector_may_close_a_stream_under_the_meters_lock():
    class CollectsWhenRead(dict):
        def __getitem__(self, name):
            gc.collect()

    def drop_a_stream_and_feed():
        with tap.invocation(meter):
            later = tap.carry(open_stream)
        cycle = [later({"choices": []}, completion(2)).iter_bytes()]
        next(cycle[0])
        cycle.append(cycle)
        del cycle
        meter.feed(CollectsWhenRead())

    meter, thread = Meter("http"), threading.Thread(target=drop_a_stream_and_feed, daemon=True)
    gc.disable()
    thread.start()
    thread.join(20)
    gc.enable()
    assert not thread.is_alive()


def test_requests_after_a_meter_was_closed_are_not_lost():
    meter, records = meter_and_records()
    with tap.invocation(meter) as call:
        ask(1)
        meter.close()
        ask(2)
    assert [*map(seen, records)] == [(1, "partial"), (2, None)]
    assert seen(call.record) == (3, None)


def test_a_callback_that_raises_does_not_reach_a_request():
    def store(record):
        if record.unprompted:
            raise OSError

    with tap.invocation(Meter("http", on_usage=store)):
        later = tap.carry(ask)
    assert later(2).json() == completion(2)


def test_nothing_of_a_block_is_kept():
    meter, budget = Meter("http"), Budget(tokens=99)
    with tap.invocation(meter, budget=budget) as call:
        ask(1)
    kept = [weakref.ref(each) for each in (meter, budget, call)]
    del meter, budget, call
    gc.collect()
    assert [each() for each in kept] == [None] * 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"meter": Meter("claude")}, "http"),
        ({"meter": Budget(tokens=1)}, "budget="),
        ({"budget": 5}, "must be a Budget"),
        ({"session_id": 5}, "session_id"),
    ],
)
def test_a_wrong_argument_is_named(arguments, cause):
    with pytest.raises(TypeError, match=cause):
        tap.invocation(**arguments)


def test_misuse_is_named():
    block = tap.invocation()
    with block, pytest.raises(RuntimeError, match="entered already"), block:
        pass
    with pytest.raises(TypeError, match="takes a function"):
        tap.carry(7)
    with pytest.raises(TypeError, match="inside the generator"):
        tap.carry(lambda: (yield))
