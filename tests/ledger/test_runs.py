from contextlib import suppress
from datetime import datetime

import pytest
import sqlalchemy
from spending import HAIKU, charged, deliver, exec_run, feed, prompt, record_of, remaining

from turnmeter import InvocationUsage
from turnmeter.ledger import Ledger


def test_a_text_delta_touches_no_database(ledger, database):
    delta = {"type": "stream_event", "event": {"type": "content_block_delta"}}
    with ledger.track("claude", tenant="acme") as run:
        feed(run, prompt(0.1)[:2])
        before = database.statements
        feed(run, [delta] * 100)
        assert database.statements == before


def test_it_fails_closed_and_catches_up(ledger, database, caplog):
    database.is_down = True
    with pytest.raises(sqlalchemy.exc.OperationalError):
        deliver(ledger, [])
    database.is_down = False
    with ledger.track("claude", tenant="acme") as run:
        database.is_down = True
        feed(run, prompt(0.1))
        assert (run.is_over, run.remaining, len(caplog.messages)) == (True, 0, 1)
        database.is_down = False
        assert (run.is_over, charged(ledger)) == (False, 0.1)


@pytest.mark.parametrize(("harness", "messages"), [("claude", prompt(0.4)), ("codex", exec_run(400_000))])
def test_what_could_not_be_written_can_be_added_later(ledger, database, harness, messages):
    block = ledger.track(harness, tenant="acme", model=HAIKU)
    with pytest.raises(sqlalchemy.exc.OperationalError), block as run:
        feed(run, messages[:-1])
        database.is_down = True
        run.feed(messages[-1])
    database.is_down = False
    for record in run.records * 2:
        ledger.add(InvocationUsage.model_validate_json(record.model_dump_json()), tenant="acme")
    [stored] = ledger.records("acme")
    assert (stored.key, stored.unwritten, charged(ledger)) == (run.records[0].key, None, 0.4)
    assert len(stored.key) < 60


def test_an_error_in_the_block_keeps_the_spend_and_frees_the_reserve(ledger):
    ledger.set_limit("acme", 1)
    with suppress(ZeroDivisionError), ledger.track("claude", tenant="acme", reserve=1) as run:
        feed(run, prompt(0.1)[:2])
        raise ZeroDivisionError
    assert (ledger.records("acme"), remaining(ledger)) == (run.records, 0.9)
    with pytest.raises(RuntimeError, match="has left its `with` block"):
        run.feed({})


def test_a_tenants_name_is_only_text(ledger):
    names, messages = ["a", "A", "a ", "%", "'; DROP TABLE turnmeter_records; --", '" :name ?', "é株🙂"], prompt(0.25)
    for limit, name in enumerate(names, 1):
        ledger.set_limit(name, limit)
        deliver(ledger, messages, tenant=name)
    assert [remaining(ledger, name) for name in names] == [limit - 0.25 for limit in range(1, 8)]


def test_amounts_do_not_drift_or_overflow(ledger):
    ledger.set_limit("acme", 1)
    for cost in [0.1] * 9:
        ledger.add(record_of(0, cost=cost), tenant="acme")
    assert remaining(ledger) == 0.1
    ledger.add(record_of(0, cost=1e18), tenant="acme")
    assert charged(ledger) == 10_000_000.9


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda ledger: Ledger("usage.db"), "such as 'sqlite:///usage.db'"),
        (lambda ledger: Ledger("mysql://localhost/usage"), "SQLite or PostgreSQL, not in mysql"),
        (lambda ledger: ledger.set_limit("acme", "50"), "dollars must be a number"),
        (lambda ledger: ledger.set_limit("acme", float("nan")), "dollars must be from 0"),
        (lambda ledger: ledger.set_limit("acme", 5, per="week"), "per must be"),
        (lambda ledger: ledger.set_limit(7, 5), "tenant must be a str"),
        (lambda ledger: deliver(ledger, [], "clod"), "unknown adapter"),
        (lambda ledger: deliver(ledger, [], lease=0), "lease must be"),
        (lambda ledger: deliver(ledger, [], logs=True), "logs must be the path"),
        (lambda ledger: deliver(ledger, [], tenant="x" * 1001), "at most 1,000 bytes"),
        (lambda ledger: deliver(ledger, [], limit=-1), "limit must be from 0"),
        (lambda ledger: ledger.set_limit("acme", 5, tag={"user": "ann"}), "tag must be a name and a value"),
        (lambda ledger: ledger.adjust("acme", "1", key="k"), "dollars must be a number"),
        (lambda ledger: ledger.adjust("acme", 1, key=""), "key cannot be empty"),
        (lambda ledger: ledger.entries("acme", after="3"), "after must be the number"),
        (lambda ledger: ledger.add({}, tenant="acme"), "must be an InvocationUsage"),
        (lambda ledger: ledger.statement("acme", since=datetime(2026, 1, 1)), "since needs a time zone"),
    ],
)
def test_a_wrong_argument_is_named(ledger, call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call(ledger)
