"""Ledgers that 0.3.0 wrote.

In `ledger-1.sql`, acme has a limit of $50 for all time, two prompts of Claude Code's session `s` ($0.10 and $0.20),
two of Codex's thread `t` ($1 and $2), 9 million tokens with no price, and a dead worker's $0.40. initech has a limit of
$7 a day, and $4 at its own rates.
"""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from itertools import count
from pathlib import Path

import pytest
import sqlalchemy
from spending import HAIKU, charged, deliver, exec_run, prompt, remaining

from turnmeter import UsageError
from turnmeter.ledger import Ledger, metadata
from turnmeter.prices import Prices

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def old(engine):
    with engine.begin() as connection:
        for statement in (STORED / "ledger-1.sql").read_text().split(";\n")[:-1]:
            connection.exec_driver_sql(statement)
    return engine


def shapes(tables):
    return {
        name: ({(each.name, each.nullable) for each in table.columns}, {each.name for each in table.indexes})
        for name, table in tables.tables.items()
    }


def test_it_opens_whole(old):
    with old.connect() as connection:
        written = (
            connection.exec_driver_sql("SELECT record FROM turnmeter_records WHERE tenant = 'acme'").scalars().all()
        )
    ledger = Ledger(old)
    assert sorted(record.model_dump_json() for record in ledger.records("acme")) == sorted(written)
    priced, unpriced = ledger.statement("acme")
    assert (priced.charge.low, priced.charge.flagged, unpriced.tokens.input, unpriced.charge) == (3.7, 0.4, 9e6, None)
    assert (charged(ledger, until=date(2026, 11, 3)), charged(ledger, "initech")) == (0.3, 4)
    balances = [(each.per, each.remaining) for tenant in ledger.tenants() for each in ledger.balance(tenant)]
    assert balances == [(None, 46.05), ("day", 7)]
    found = sqlalchemy.MetaData()
    found.reflect(old)
    assert shapes(found) == shapes(metadata)


def test_its_records_are_posted_as_of_their_use_and_later_changes_as_of_now(old):
    ledger = Ledger(old, prices=Prices({"in-house": {"input": 1, "output": 0}}))
    entries = ledger.entries("acme")
    assert sorted(entry.amount for entry in entries) == [0.1, 0.2, 0.4, 1, 2]
    assert {(entry.kind, entry.posted_at.month) for entry in entries[:3]} == {("migrated", 11)}
    for record in ledger.records("acme"):
        ledger.add(record, tenant="acme")
    assert [(entry.kind, entry.amount) for entry in ledger.entries("acme", after=5)] == [("usage", 9)]


def test_its_sessions_go_on_and_none_is_charged_from_zero(old):
    ledger = Ledger(old)
    [claude] = deliver(ledger, prompt(1, session="s", before=0.3))
    [codex] = deliver(ledger, exec_run(7_000_000), "codex", model=HAIKU)
    assert [(each.tokens.input, each.tokens_caveat) for each in (claude, codex)] == [(1e6, None), (4e6, None)]
    for again in (1_000_000, 3_000_000):
        deliver(ledger, exec_run(again), "codex", model=HAIKU)
    assert charged(ledger) == 8.7


def test_a_worker_that_was_left_running_cannot_write(old):
    Ledger(old)
    lock = "INSERT INTO turnmeter_tenants (tenant) VALUES ('acme') ON CONFLICT (tenant) DO UPDATE SET limit_per = 'day'"
    with pytest.raises(sqlalchemy.exc.DBAPIError, match="limit_per"), old.begin() as connection:
        connection.exec_driver_sql(lock)


def test_workers_may_open_it_at_once(old, url):
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(lambda _: len(Ledger(url).entries("acme")), range(4))] == [5] * 4


def test_a_migration_that_is_cut_off_changes_nothing(old):
    def fail_at_the_limit(*_):
        if next(statements) == allowed:
            raise ConnectionError

    sqlalchemy.event.listen(old, "before_cursor_execute", fail_at_the_limit)
    for allowed in count(0, 7):  # noqa: B007
        statements = count()
        with suppress(ConnectionError):
            ledger = Ledger(old)
            break
    sqlalchemy.event.remove(old, "before_cursor_execute", fail_at_the_limit)
    assert (allowed > 30, len(ledger.entries("acme")), charged(ledger)) == (True, 5, 3.7)


def test_a_file_of_format_1_opens_whole(tmp_path):
    """It has two prompts of session `s`, of $0.10 and $0.20, and a dead worker's $0.40, under a limit of $5."""
    ledger = Ledger(f"sqlite:///{shutil.copy(STORED / 'ledger-1.db', tmp_path)}")
    assert [record.outcome for record in ledger.records("acme")] == ["completed", "completed", "unfinished"]
    assert (charged(ledger), remaining(ledger)) == (0.7, 4.3)


def test_tables_that_alembic_made_from_the_metadata_work(engine):
    metadata.create_all(engine)
    ledger = Ledger(engine)
    deliver(ledger, prompt(0.1))
    assert charged(ledger) == 0.1


def test_a_newer_format_is_refused(engine, ledger):
    with engine.begin() as connection:
        connection.exec_driver_sql("UPDATE turnmeter_format SET version = 3")
    with pytest.raises(UsageError, match="format 2, not 3: upgrade it"):
        Ledger(engine)
