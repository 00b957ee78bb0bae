import asyncio
import functools
import threading

import pytest
import sqlalchemy
from spending import HAIKU, charged, deliver, eventually, exec_run, feed, prompt, record_of

from turnmeter import Meter
from turnmeter.ledger import LimitReached

DELTA = {"type": "stream_event", "event": {"type": "content_block_delta"}}


def in_a_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


async def soon(is_true):
    await asyncio.to_thread(eventually, is_true)


@in_a_loop
async def test_the_loop_never_uses_the_database(ledger, database):
    ledger.set_limit("acme", 1)
    database.threads.clear()
    async with ledger.track("claude", tenant="acme", session_id="s") as run:
        for message in prompt(0.1, 0.2, session="s"):
            run.feed(message)
            assert not run.is_over
        await run.flush()
    assert run.remaining == 0.7
    with pytest.raises(LimitReached):
        await ledger.track("claude", tenant="acme", reserve=0.8).__aenter__()
    assert database.threads
    assert threading.current_thread() not in database.threads


@in_a_loop
async def test_a_text_delta_rebuilds_no_record(ledger, monkeypatch):
    async with ledger.track("claude", tenant="acme") as run:
        feed(run, prompt(0.1)[:2])
        with monkeypatch.context() as patched:
            patched.setattr(Meter, "pending", lambda _: pytest.fail("it was rebuilt"))
            run.feed(DELTA)


@in_a_loop
async def test_a_run_counts_its_own_spend_while_a_write_hangs(ledger, database):
    ledger.set_limit("acme", 1)
    init, first, second, third, result = prompt(0.1, 0.3, 0.6)
    async with ledger.track("claude", tenant="acme") as run:
        with database.holding():
            feed(run, [init, first])
            await soon(database.is_holding.is_set)
            run.feed(second)
            assert (run.remaining, run.is_over) == (0.6, False)
            feed(run, [third, result])
            assert run.is_over
        await run.flush()
        assert (charged(ledger), run.remaining) == (1, 0)


@in_a_loop
async def test_a_sessions_earlier_spend_is_not_taken_for_this_runs(ledger, database):
    deliver(ledger, exec_run(5_000_000), "codex", model=HAIKU)
    async with ledger.track("codex", tenant="acme", model=HAIKU, limit=1) as run:
        with database.holding():
            feed(run, exec_run(5_100_000))
            assert not run.is_over
        await run.flush()
        assert run.remaining == 0.9


@in_a_loop
async def test_flush_reads_what_others_have_spent_and_raises_when_the_database_is_down(ledger, database):
    ledger.set_limit("acme", 1)
    async with ledger.track("claude", tenant="acme") as run:
        ledger.add(record_of(0.25), tenant="acme")
        await run.flush()
        assert run.remaining == 0.75
        database.is_down = True
        feed(run, prompt(0.1))
        with pytest.raises(sqlalchemy.exc.OperationalError):
            await run.flush()
        assert run.is_over
        database.is_down = False
        await soon(lambda: not run.is_over)
        assert charged(ledger) == 0.35


@in_a_loop
async def test_a_run_is_over_while_the_database_is_silent_for_its_lease(ledger, database):
    async with ledger.track("claude", tenant="acme", lease=0.2) as run:
        with database.holding():
            feed(run, prompt(0.1)[:2])
            await soon(lambda: run.is_over)
        await soon(lambda: not run.is_over)


@in_a_loop
async def test_a_task_that_is_cancelled_again_and_again_waits_for_its_last_write(ledger, database):
    ledger.set_limit("acme", 10)
    admitted, may_go_on = asyncio.Event(), asyncio.Event()

    async def work():
        async with ledger.track("claude", tenant="acme", reserve=5) as run:
            admitted.set()
            await may_go_on.wait()
            feed(run, prompt(0.1)[:2])
            await asyncio.Event().wait()

    task = asyncio.create_task(work())
    await admitted.wait()
    with database.holding():
        may_go_on.set()
        await soon(database.is_holding.is_set)
        for _ in range(3):
            task.cancel()
            await asyncio.sleep(0.01)
        assert not task.done()
    await asyncio.wait([task])
    assert (task.cancelled(), charged(ledger), ledger.balance("acme")[0].reserved) == (True, 0.1, 0)


@in_a_loop
async def test_a_task_that_is_cancelled_at_admission_keeps_no_reserve(ledger, database):
    ledger.set_limit("acme", 10)
    with database.holding():
        tasks = [asyncio.create_task(ledger.track("claude", tenant="acme").__aenter__()) for _ in range(2)]
        await soon(database.is_holding.is_set)
        for task in tasks:
            task.cancel()
        await asyncio.sleep(0.01)
    await asyncio.wait(tasks)
    assert ([task.cancelled() for task in tasks], ledger.balance("acme")[0].reserved) == ([True, True], 0)


@in_a_loop
async def test_a_hundred_runs_share_four_threads_which_close_ends(ledger, database):
    everyone = asyncio.Barrier(100)

    async def work(tenant):
        async with ledger.track("claude", tenant=tenant) as run:
            await everyone.wait()
            feed(run, prompt(0.01))

    database.threads.clear()
    await asyncio.gather(*(work(f"t{number % 50}") for number in range(100)))
    assert len(database.threads) <= 4
    ledger.close()
    assert not any(thread.is_alive() for thread in database.threads)
    assert {charged(ledger, tenant) for tenant in ledger.tenants()} == {0.02}


def test_a_block_is_entered_once(ledger):
    block = ledger.track("claude", tenant="acme")
    with block, pytest.raises(RuntimeError, match="entered already"), block:
        pass
