"""A run of `Ledger.track("http")` bills a block's requests, and its limits hold them back."""

import asyncio
import threading
from contextlib import suppress

import pytest
import sqlalchemy
from exchanges import ask, ask_async, open_stream, post, seen

from turnmeter import tap
from turnmeter.ledger import Ledger
from turnmeter.prices import Prices


@pytest.fixture
def engine(tmp_path):
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/usage.db")
    yield engine
    engine.dispose()


@pytest.fixture
def ledger(engine):
    """A token of input costs a dollar, and the tenant has 25."""
    ledger = Ledger(engine, prices=Prices({"gpt-4.1": {"input": 10**6, "output": 0}}))
    ledger.set_limit("acme", 25)
    yield ledger
    ledger.close()


def charged(ledger):
    return sum(line.charge.low for line in ledger.statement("acme") if line.charge)


def test_each_request_is_stored_at_once_and_the_limit_stops_the_next(ledger):
    stored = []
    with pytest.raises(tap.Stopped, match="ledger"), ledger.track("http", tenant="acme") as run, tap.invocation(run):
        for _ in range(9):
            ask(9)
            stored.append(charged(ledger))
    assert stored == [9, 18, 27]
    assert [(seen(record), record.outcome) for record in ledger.records("acme")] == [((27, None), "cancelled")]


async def ask_in_a_thread(input):
    await asyncio.to_thread(ask, input)


each_way = pytest.mark.parametrize("send", [ask_async, ask_in_a_thread])


@each_way
def test_an_async_run_is_stopped_and_its_loop_never_touches_the_database(ledger, engine, send):
    async def prompt():
        async with ledger.track("http", tenant="acme") as run, tap.invocation(run):
            for _ in range(9):
                await send(9)

    threads = set()
    sqlalchemy.event.listen(engine, "before_cursor_execute", lambda *_: threads.add(threading.current_thread()))
    with pytest.raises(tap.Stopped):
        asyncio.run(prompt())
    assert threads and threading.current_thread() not in threads
    assert charged(ledger) == 27


@each_way
def test_an_async_run_learns_of_others_spend_before_its_next_request(ledger, send):
    async def prompt():
        async with ledger.track("http", tenant="acme") as run, tap.invocation(run):
            await send(1)
            await run.flush()
            ledger.adjust("acme", 30, key="spent elsewhere")
            await send(2)

    with pytest.raises(tap.Stopped):
        asyncio.run(prompt())
    assert charged(ledger) == 1


def test_a_loop_that_reports_no_usage_is_stopped_only_under_a_limit(ledger):
    def statuses(tenant):
        with suppress(tap.Stopped), ledger.track("http", tenant=tenant) as run, tap.invocation(run):
            sent = [post({"choices": []}).status_code for _ in range(5)]
        return sent

    assert (statuses("acme").count(200), statuses("unlimited").count(200)) == (3, 5)


def test_a_refused_request_leaves_the_limit(ledger):
    with ledger.track("http", tenant="acme", reserve=5) as run, tap.invocation(run):
        post({}, status=429)
    assert ledger.balance("acme")[0].remaining == 25


def test_work_after_the_run_is_billed_and_limited(ledger):
    with ledger.track("http", tenant="acme") as run, tap.invocation(run):
        ask(9)
        later, stream_later = tap.carry(ask), tap.carry(open_stream)
    later(20)
    assert (charged(ledger), stream_later().status_code) == (29, 402)


def test_work_after_an_async_run_is_billed(ledger):
    async def prompt():
        async with ledger.track("http", tenant="acme") as run, tap.invocation(run):
            await ask_async(9)
            title = tap.carry(ask_async)
        await title(2)
        await run.flush()

    asyncio.run(prompt())
    assert [*map(seen, ledger.records("acme"))] == [(9, None), (2, None)]


def test_a_run_of_another_harness_is_refused(ledger):
    with ledger.track("claude", tenant="acme") as run, pytest.raises(TypeError, match="http"):
        tap.invocation(run)
