"""The ledger under a service's load: `.ci/with-postgres python tests/support/ledger_benchmark.py`.

It needs the `bench` extra, and exits 1 if a figure is above its limit. Without a server, only SQLite is measured.
"""

import asyncio
import math
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from statistics import mean
from uuid import uuid4

import sqlalchemy
from proxy import Proxy
from spending import deliver, feed, prompt

from turnmeter import Meter
from turnmeter.ledger import Ledger, metadata

DELTA = {"type": "stream_event", "event": {"type": "content_block_delta"}}
LATENCY = 0.005
TAGS = {"user": "ann"}


def limited(url, tenants):
    ledger, names = Ledger(url), [uuid4().hex for _ in range(tenants)]
    for name in names:
        ledger.set_limit(name, 10**6)
        ledger.set_limit(name, 10**6, per="day", tag=("user", "ann"))
    return ledger, names


async def answer(tell):
    """A prompt of three requests, each of which streams 100 text deltas over 3 seconds."""
    init, *requests, result = prompt(0.01, 0.01, 0.01)
    tell(init)
    for request in requests:
        for _ in range(100):
            await asyncio.sleep(0.03)
            tell(DELTA)
        tell(request)
    tell(result)


async def twenty_at_once(work):
    """The mean seconds of 20 prompts that start together, and the longest that the event loop was held up."""

    async def timed(number):
        started = time.monotonic()
        await work(number)
        return time.monotonic() - started

    prompts, stall = asyncio.gather(*map(timed, range(20))), 0
    while not prompts.done():
        asleep = time.monotonic()
        await asyncio.sleep(0.005)
        stall = max(stall, time.monotonic() - asleep - 0.005)
    return mean(prompts.result()), stall


async def beside_the_meter(url, tenants):
    ledger, names = limited(url, tenants)

    async def tracked(number):
        async with ledger.track("claude", tenant=names[number % tenants], tags=TAGS) as run:
            await answer(lambda message: run.feed(message) or run.is_over)

    async with ledger.track("claude", tenant=names[0]) as first:  # it loads the price table
        feed(first, prompt(0.01))
    alone, _ = await twenty_at_once(lambda _: answer(Meter("claude", resumed=False).feed))
    seconds, stall = await twenty_at_once(tracked)
    return seconds / alone, stall * 1000


async def runs_a_second(url, tenants):
    """Each run waits for each of its writes, as it would if its requests were seconds apart."""
    ledger, names = limited(url, tenants)

    async def one(number):
        async with ledger.track("claude", tenant=names[number % tenants], tags=TAGS) as run:
            for message in prompt(0.01, 0.01, 0.01):
                run.feed(message)
                await run.flush()

    started = time.monotonic()
    await asyncio.gather(*map(one, range(40)))
    return 40 / (time.monotonic() - started)


@contextmanager
def with_a_history(count):
    """A ledger in SQLite with that many records. They are copies of one, which is much quicker than `add`."""
    with tempfile.TemporaryDirectory() as folder:
        engine = sqlalchemy.create_engine(f"sqlite:///{folder}/usage.db")
        sqlalchemy.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous = OFF"))
        ledger = Ledger(engine)
        ledger.set_limit("acme", 10**6)
        deliver(ledger, prompt(0.01), tags=TAGS | {"job": "7"})
        changed = {"id": "id || n", "name": "name || n", "session": "session || n", "number": "number + n"}
        with engine.begin() as connection:
            for table in ("turnmeter_records", "turnmeter_lines", "turnmeter_names", "turnmeter_entries"):
                columns = ", ".join(changed.get(name, name) for name in metadata.tables[table].c.keys())  # noqa: SIM118
                copies = f"copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {count - 1})"
                connection.exec_driver_sql(
                    f"WITH RECURSIVE {copies} INSERT INTO {table} SELECT {columns} FROM {table}, copies"
                )
        assert ledger.statement("acme")[0].tokens.input == count * 10_000
        yield ledger


def cpu_seconds(work, rounds=5):
    def once():
        started = time.process_time()
        work()
        return time.process_time() - started

    return min(once() for _ in range(rounds))


def figures():
    with with_a_history(100_000) as large, with_a_history(10_000) as small:
        yield "SQLite: a statement of 100,000 records, s of CPU", cpu_seconds(lambda: large.statement("acme")), 0.5
        yield "SQLite: the same by a tag", cpu_seconds(lambda: large.statement("acme", by="user")), 0.5
        runs = [cpu_seconds(lambda each=each: deliver(each, prompt(0.01, 0.02)), 50) for each in (large, small)]
        yield "SQLite: a run after 100,000 records, against 10,000", runs[0] / runs[1], 1.3
    server = os.environ.get("TURNMETER_POSTGRES")
    if not server:
        return
    with Proxy(server, latency=LATENCY) as proxy:
        for tenants, limit in [(20, 1.1), (1, math.inf)]:
            ratio, stall = asyncio.run(beside_the_meter(proxy.url, tenants))
            yield f"5 ms away, 20 runs of {tenants} tenants: against the meter", ratio, limit
            yield "and the loop's worst stall, ms", stall, 50
        for where, url in {"5 ms away": proxy.url, "on the same machine": server}.items():
            for tenants in (1, 40):
                yield f"{where}: runs a second, {tenants} tenants", asyncio.run(runs_a_second(url, tenants)), math.inf


def main():
    missed = False
    for what, figure, limit in figures():
        print(f"{what:58}{figure:8.2f}{limit:6}", flush=True)
        missed |= figure > limit
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
