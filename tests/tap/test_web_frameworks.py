"""A web framework runs each step of a response's generator, and of a dependency, wherever it likes."""

import asyncio
import contextvars
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anyio.to_thread
import pytest
from exchanges import ask, ask_async, seen

from turnmeter import Meter, tap
from turnmeter.budget import Budget


async def drain_in_threads(steps):
    """Starlette does this with a plain generator."""
    while await anyio.to_thread.run_sync(next, steps, None):
        pass


@contextmanager
def metered():
    with tap.invocation() as call:
        yield call


@contextmanager
def metered_through_a_helper():
    with metered() as call:
        yield call


def ask_in_a_copied_context(input):
    """LangGraph runs a node so."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, ask, input).result()


def ask_as_a_carried_job(input):
    job = tap.carry(ask)
    return contextvars.Context().run(job, input)


@pytest.mark.parametrize("send", [ask, ask_in_a_copied_context, ask_as_a_carried_job])
@pytest.mark.parametrize("block", [tap.invocation, metered_through_a_helper])
def test_tenants_plain_generators_keep_their_blocks(block, send):
    def events(input):
        with block() as calls[input]:
            for _ in range(3):
                yield send(input)

    async def tenants():
        await asyncio.gather(drain_in_threads(events(1)), drain_in_threads(events(10)))

    calls = {}
    asyncio.run(tenants())
    assert [seen(calls[1].record), seen(calls[10].record)] == [(3, None), (30, None)]


def test_a_limit_stops_a_plain_generator():
    def events():
        with tap.invocation(budget=budget):
            for _ in range(9):
                yield ask(9)

    budget = Budget(tokens=25)
    with pytest.raises(tap.Stopped):
        asyncio.run(drain_in_threads(events()))
    assert budget.spent() == 30


def test_a_generator_keeps_its_block_inside_a_middlewares_and_around_a_subagents():
    def events():
        with tap.invocation():
            yield ask(1)
            yield ask(2)
            with tap.invocation():
                yield ask(4)
            yield "a step with no request"
            yield ask(8)

    async def middleware():
        with tap.invocation(Meter("http", on_usage=records.append)):
            await drain_in_threads(events())
            ask(16)

    records = []
    asyncio.run(middleware())
    assert [*map(seen, records)] == [(4, None), (11, None), (16, None)]
    assert records[0].parent_id == records[1].invocation_id


def test_a_generator_that_a_disconnect_drops_ends_its_block():
    def events(cycle):
        with tap.invocation(Meter("http", on_usage=lambda record: has_ended.set())):
            yield ask(1)

    has_ended, cycle = threading.Event(), []
    cycle.append(events(cycle))
    contextvars.Context().run(next, cycle[0])
    del cycle
    gc.collect()
    assert has_ended.wait(10)


def test_async_generators_keep_their_blocks_with_a_task_for_each_step():
    async def events(input, last):
        async with tap.invocation() as calls[input]:
            for _ in range(last):
                yield await ask_async(input)
            await ask_async(input)

    async def drain_in_tasks(steps):
        while await asyncio.ensure_future(anext(steps, None)):
            pass

    async def tenants():
        await asyncio.gather(drain_in_tasks(events(1, 2)), drain_in_tasks(events(10, 4)))

    calls = {}
    asyncio.run(tenants())
    assert [seen(calls[1].record), seen(calls[10].record)] == [(3, None), (50, None)]


@pytest.mark.parametrize("dependency", [metered, metered_through_a_helper])
def test_a_plain_dependency_is_refused_and_the_same_in_a_plain_endpoint_works(dependency):
    def endpoint():
        with dependency() as call:
            ask(1)
        return call.record

    with pytest.raises(RuntimeError, match="async def"):
        asyncio.run(anyio.to_thread.run_sync(dependency().__enter__))  # FastAPI enters it so.
    assert seen(asyncio.run(anyio.to_thread.run_sync(endpoint))) == (1, None)
