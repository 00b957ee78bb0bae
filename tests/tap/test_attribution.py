"""Each request goes to its own block, or the records that it may belong to say so."""

import asyncio
import contextvars
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
from exchanges import ask, ask_async, seen

from turnmeter import Meter, tap


def as_it_is(function):
    return function


def in_a_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def test_threads_and_tasks_follow_their_block():
    async def subagents():
        await asyncio.gather(ask_async(2), asyncio.to_thread(ask, 4))

    with tap.invocation() as call:
        in_a_thread(partial(ask, 1))
        asyncio.run(subagents())
    assert seen(call.record) == (7, None)


def test_tenants_share_a_pool_of_threads():
    def prompt(input):
        with tap.invocation() as call:
            all_are_open.wait(20)
            [*shared.map(ask, [input] * 3)]
        return seen(call.record)

    all_are_open = threading.Barrier(4)
    with ThreadPoolExecutor(2) as shared, ThreadPoolExecutor(4) as tenants:
        assert [*tenants.map(prompt, [1, 10, 100, 1000])] == [(3, None), (30, None), (300, None), (3000, None)]


def test_concurrent_blocks_with_subagents_and_a_shared_pool_of_keys_are_exact():
    async def subagent(keys, input):
        for _ in range(input):
            key = await keys.get()
            await asyncio.sleep(0)
            await ask_async(input)
            keys.put_nowait(key)

    async def prompt(keys, input):
        with tap.invocation() as call:
            await asyncio.gather(subagent(keys, input), subagent(keys, input))
        return seen(call.record)

    async def tenants():
        keys = asyncio.Queue()
        keys.put_nowait("key")
        return await asyncio.gather(*(prompt(keys, input) for input in (1, 2, 3)))

    assert asyncio.run(tenants()) == [(2, None), (8, None), (18, None)]


def test_an_inner_block_may_stream_its_events_to_the_outer_one():
    async def listen(events):
        await events.get()
        await ask_async(1)

    async def prompt():
        events = asyncio.Queue()
        with tap.invocation() as outer:
            listener = asyncio.create_task(listen(events))
            with tap.invocation() as inner:
                await ask_async(2)
                events.put_nowait("done")
                await listener
        return seen(outer.record), seen(inner.record)

    assert asyncio.run(prompt()) == ((1, None), (2, None))


def test_a_request_with_no_block_makes_the_open_ones_partial():
    with tap.invocation() as call:
        ask(1)
        contextvars.Context().run(ask, 2)
    assert seen(call.record) == (1, "partial")


@pytest.mark.parametrize(("hand_over", "caveats"), [(as_it_is, ["shared", "partial"]), (tap.carry, [None, None])])
def test_work_that_outlives_its_block_may_be_anyones_unless_it_is_carried(hand_over, caveats):
    async def two_prompts():
        with tap.invocation(meter):
            ask(1)
            title = asyncio.create_task(hand_over(ask_async)(2))
        with tap.invocation(meter):
            ask(4)
            await title

    records = []
    meter = Meter("http", on_usage=records.append)
    asyncio.run(two_prompts())
    assert [*map(seen, records)] == [(1, None), *zip([2, 4], caveats, strict=True)]
    assert records[1].unprompted


SERVED = pytest.mark.parametrize(
    ("hand_over", "expected"), [(as_it_is, [(5, "shared"), (2, "partial")]), (tap.carry, [(1, None), (6, None)])]
)


@SERVED
def test_a_task_of_one_block_serves_another_that_ends_first(hand_over, expected):
    async def work(jobs):
        job = await asyncio.wait_for(jobs.get(), 20)
        await job()
        jobs.task_done()

    async def first(jobs):
        with tap.invocation() as call:
            await ask_async(1)
            await asyncio.create_task(work(jobs))
            await has_ended.wait()
        return seen(call.record)

    async def second(jobs):
        with tap.invocation() as call:
            await ask_async(2)
            await jobs.put(hand_over(partial(ask_async, 4)))
            await jobs.join()
        has_ended.set()
        return seen(call.record)

    async def both():
        jobs = asyncio.Queue()
        return await asyncio.gather(first(jobs), second(jobs))

    has_ended = asyncio.Event()
    assert asyncio.run(both()) == expected


@SERVED
def test_a_thread_of_one_block_serves_another_that_ends_first(hand_over, expected):
    def second():
        with tap.invocation() as call:
            ask(2)
            jobs.put(hand_over(partial(ask, 4)))
            worker.join()
        return call

    jobs = queue.Queue()
    worker = threading.Thread(target=lambda: jobs.get()())
    with tap.invocation() as first:
        ask(1)
        worker.start()
        other = contextvars.Context().run(second)
    assert [seen(first.record), seen(other.record)] == expected


def test_a_worker_that_outlives_its_block_may_have_served_another():
    async def work(has_asked):
        await ask_async(4)
        has_asked.set()
        await asyncio.sleep(60)

    async def first(has_asked, has_ended):
        with tap.invocation() as call:
            workers.append(asyncio.create_task(work(has_asked)))
            await has_asked.wait()
        has_ended.set()
        return seen(call.record)

    async def second(has_ended):
        with tap.invocation() as call:
            await ask_async(2)
            await has_ended.wait()
        return seen(call.record)

    async def both():
        has_ended = asyncio.Event()
        return await asyncio.gather(first(asyncio.Event(), has_ended), second(has_ended))

    workers = []
    assert asyncio.run(both()) == [(4, "shared"), (2, "partial")]


@pytest.mark.parametrize("order", ["abab", "abba"])
def test_generators_that_take_turns_in_one_thread_are_approximate(order):
    def agent(name):
        with tap.invocation() as calls[name]:
            yield ask(1)
            ask(1)

    def in_turns():
        agents = {name: agent(name) for name in "ab"}
        for name in order:
            next(agents[name], None)

    calls = {}
    contextvars.Context().run(in_turns)
    assert [call.record.tokens_caveat for call in calls.values()] == ["approximate"] * 2


def test_generators_inside_one_another_or_inside_a_context_manager_are_exact():
    def subagent():
        with tap.invocation():
            yield ask(4)

    def agent():
        with tap.invocation():
            yield from subagent()
            yield ask(2)

    @contextmanager
    def metered():
        with tap.invocation(Meter("http", on_usage=records.append)):
            yield

    records = []
    with metered():
        assert len([*agent()]) == 2
        ask(1)
    assert [*map(seen, records)] == [(4, None), (2, None), (1, None)]


def test_an_async_generator_whose_tasks_run_others_is_exact():
    async def subagent():
        async with tap.invocation():
            yield await ask_async(2)

    async def drain(events):
        return [event async for event in events]

    async def agent():
        async with tap.invocation(Meter("http", on_usage=records.append)):
            await asyncio.gather(drain(subagent()), drain(subagent()))
            yield await ask_async(1)

    records = []
    asyncio.run(drain(agent()))
    assert [*map(seen, records)] == [(2, None), (2, None), (1, None)]
