"""The ledger where services put it: on their Engines, across forks, and beside others that hold it up."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest
import sqlalchemy
from proxy import Proxy
from spending import charged, deliver, feed, prompt, record_of

from turnmeter import UsageError
from turnmeter.ledger import Ledger, _database, _engine


def with_the_drivers_autocommit(url):
    setting = {"isolation_level": None} if url.startswith("sqlite") else {"autocommit": True}
    return sqlalchemy.create_engine(url, connect_args=setting)


AUTOCOMMIT = {
    "the driver's": with_the_drivers_autocommit,
    "the Engine's": lambda url: sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT"),
    "an option": lambda url: sqlalchemy.create_engine(url).execution_options(isolation_level="AUTOCOMMIT"),
}


@pytest.mark.parametrize("setting", AUTOCOMMIT)
def test_with_autocommit_a_failed_write_leaves_nothing_and_the_callers_writes_still_last(url, setting):
    def break_at_the_totals(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO turnmeter_totals"):
            raise ConnectionError

    engine = AUTOCOMMIT[setting](url)
    ledger = Ledger(engine)
    sqlalchemy.event.listen(engine, "before_cursor_execute", break_at_the_totals)
    with pytest.raises(ConnectionError):
        ledger.add(record_of(1), tenant="acme")
    assert ledger.records("acme") == []
    with engine.connect() as connection:
        connection.exec_driver_sql("INSERT INTO turnmeter_tenants VALUES ('never committed')")
    assert Ledger(url).tenants() == ["never committed"]
    engine.dispose()


FORKS = """
import asyncio, os, sys, sqlalchemy
from turnmeter import InvocationUsage
from turnmeter.ledger import Ledger

born_in, used = {}, set()
sqlalchemy.event.listen(sqlalchemy.Pool, "connect", lambda raw, _: born_in.update({id(raw): os.getpid()}))
sqlalchemy.event.listen(sqlalchemy.Pool, "checkout", lambda raw, *_: used.add(born_in[id(raw)]))
ledger = Ledger(sys.argv[1])

async def work():
    async with ledger.track("claude", tenant="acme") as run:
        run.feed({"type": "result", "session_id": os.urandom(8).hex(), "total_cost_usd": 1})

asyncio.run(work())
child = os.fork()
used.clear()
asyncio.run(work())
assert used == {os.getpid()}
sys.exit(child and os.waitpid(child, 0)[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
def test_a_forked_worker_has_its_own_connections_and_threads(url):
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORKS, url], check=True, timeout=120)
    assert charged(Ledger(url)) == 3


def test_a_long_reader_of_sqlite_holds_up_no_write(tmp_path):
    ledger = Ledger(f"sqlite:///{tmp_path}/usage.db")
    with closing(sqlite3.connect(tmp_path / "usage.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM turnmeter_format").fetchall()
        deliver(ledger, prompt(0.1))
    assert charged(ledger) == 0.1


def test_nothing_is_left_in_a_session_as_pgbouncer_needs(postgres):
    engine = sqlalchemy.create_engine(postgres, pool_size=1, max_overflow=0)
    ledger = Ledger(engine)
    for _ in range(10):
        deliver(ledger, prompt(0.1))
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT name FROM pg_prepared_statements").all() == []
        assert connection.exec_driver_sql("SHOW lock_timeout").scalar() == "0"
    engine.dispose()


def test_the_server_ends_a_frozen_workers_transaction(postgres, ledger):
    with ledger._database.writing("acme") as tx:
        limits = [
            tx.run(sqlalchemy.text(f"SHOW {name}_timeout")).scalar() for name in ("idle_in_transaction_session", "lock")
        ]
    assert limits == ["10s", "20s"]


def test_a_pooled_connection_that_died_is_replaced(postgres):
    with Proxy(postgres) as proxy:
        ledger = Ledger(proxy.url)
        for call in (lambda: deliver(ledger, prompt(0.1)), lambda: charged(ledger), lambda: ledger.entries("acme")):
            proxy.drop_connections()
            assert call()


def test_a_silent_database_fails_one_wait_and_then_all_that_queued_behind_it(postgres, monkeypatch):
    async def leave_five_runs():
        blocks = [ledger.track("claude", tenant="acme") for _ in range(5)]
        runs = [await block.__aenter__() for block in blocks]
        monkeypatch.setattr(_engine, "PATIENCE", 0)
        monkeypatch.setattr(_database, "_LONG_WAIT", 0)
        has_begun = threading.Event()
        sqlalchemy.event.listen(ledger._database._engine, "checkout", lambda *_: has_begun.set())
        proxy.is_silent = True
        for run in runs:
            feed(run, prompt(0.1))
        assert has_begun.wait(30)  # Leaving drops a write that has not begun, and would then be the one wait itself.
        errors = await asyncio.gather(*(block.__aexit__() for block in blocks), return_exceptions=True)
        assert {type(error) for error in errors} == {sqlalchemy.exc.TimeoutError}
        return runs

    with Proxy(postgres) as proxy:
        ledger = Ledger(proxy.url)
        runs = asyncio.run(leave_five_runs())
    monkeypatch.undo()
    ledger = Ledger(postgres)
    for run in runs:
        ledger.add(*run.records, tenant="acme")
    assert charged(ledger) == 0.5


def test_a_hosts_url_is_taken(postgres):
    assert Ledger("postgres://" + postgres.partition("://")[2]).tenants() == []


@pytest.mark.parametrize("url", ["postgresql+asyncpg://", "postgresql+psycopg_async://", "sqlite+aiosqlite://"])
def test_an_async_driver_is_explained(url):
    with pytest.raises(UsageError, match="needs a blocking driver"):
        Ledger(url)


def test_close_ends_its_own_connections_and_not_those_of_the_callers_engine(url, engine, ledger):
    own = Ledger(url)
    for each in (own, ledger):
        each.set_limit("acme", 1)
        each.close()
    assert (own._database._engine.pool.checkedin(), engine.pool.checkedin(), own.tenants()) == (0, 1, ["acme"])
